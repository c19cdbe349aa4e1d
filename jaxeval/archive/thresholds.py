"""Thresholds as users give them: numbers, values of ε, or a file."""

import csv
import math
import os
import re
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxeval.archive.archive import fold, open_archive
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.paths import is_parquet
from jaxeval.archive.tasks import plan
from jaxeval.errors import InputError

Numbers = ArrayLike | None

MOST_THRESHOLDS = 1_000_000

_HEADER = re.compile(r"thresholds?|(log[ _]?)?(eps|epsilons?|ε)")


def _require_few(count: int, place: str) -> None:
    if count > MOST_THRESHOLDS:
        raise InputError(
            f"{place} has {count:,} thresholds, and the limit is {MOST_THRESHOLDS:,}. "
            "Give fewer: the areas and rules use every distinct score anyway."
        )


def as_threshold(value: float | str, place: str = "--threshold") -> float:
    try:
        number = float(value.replace("−", "-") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = math.nan
    if math.isnan(number):
        raise InputError(f"{place}: {value!r} is not a number. Give one number, written like -1234.5.")
    return number


def log_epsilon(value: float | str, place: str = "--epsilon") -> float:
    """log ε. Text is read as a decimal, so that 1e-600 works although no float holds it."""
    try:
        epsilon = Decimal(value if isinstance(value, str) else float(value))
        if epsilon > 0:
            return math.log(epsilon) if 1e-300 < epsilon < 1e300 else float(epsilon.ln())
    except (InvalidOperation, TypeError):
        pass
    raise InputError(f"{place}: {value!r} is not a positive number. Give a density such as 1e-9.")


def one_threshold(threshold: float | str | None, epsilon: float | str | None) -> float | None:
    if threshold is not None and epsilon is not None:
        raise InputError("--threshold and --epsilon say the same thing. Give one of them.")
    if epsilon is not None:
        return log_epsilon(epsilon)
    return None if threshold is None else as_threshold(threshold)


def _find_header(lines: list[str]) -> tuple[int, str, int, str]:
    """The first line of values, their separator, and their column's place and name.

    Without a header, or under one that stands alone, a comma separates nothing: `-2,5` is not read as -2.
    """
    for number, line in enumerate(lines, 1):
        separator = next((mark for mark in "\t;," if mark in line), "\t")
        for column, cell in enumerate(line.split(separator)):
            if _HEADER.fullmatch(name := fold(cell).strip('"')):
                return number, separator, column, name
    return 0, "\t", 0, ""


def _from_text(path: str) -> list[float]:
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(f"Cannot read {path}: {cause}. Give --thresholds a file with one number a line.") from error
    lines = [re.sub(r"#(\s.*|$)", "", line) for line in lines]  # A comment, but not a spreadsheet's #N/A.
    _require_few(sum(map(bool, lines[_find_header(lines[:100])[0] :])), path)
    first, separator, column, name = _find_header(lines)
    convert = log_epsilon if name.startswith(("eps", "ε")) else as_threshold
    try:
        rows = list(csv.reader(lines[first:], delimiter=separator))
    except csv.Error as error:
        raise InputError(f"Cannot read {path}: {error}. Write one number a line.") from error
    width = lines[first - 1].count(separator) + 1 if first else 1
    if any("".join(cells[width:]).strip() for cells in rows):
        raise InputError(f"{path} has more cells in a row than in its header. Name the columns; use decimal points.")
    hint = "" if first else " (no header says `threshold` or `epsilon`)"
    return [
        convert("".join(cells[column : column + 1]).strip(), f"{path}, line {number}{hint}")
        for number, cells in enumerate(rows, first + 1)
        if "".join(cells).strip()
    ]


def _from_file(path: str) -> list[float]:
    if is_parquet(path):
        archive, _ = open_archive(path)
        _require_few(archive.rows, path)
        name = archive.column("threshold", "--thresholds")
        archive.require_numeric(name, "Store the thresholds as numbers.")
        values = [as_threshold(value, path) for task in plan(archive, 1, 1) for value in task.numbers(name).tolist()]
    else:
        values = _from_text(path)
    if not values:
        raise InputError(f"{path} holds no thresholds. Write one number a line.")
    return values


def _each(values: Numbers) -> list[float | str]:
    given = np.asarray([] if values is None else values, None if isinstance(values, np.ndarray) else object)
    _require_few(given.size, "The list")
    return given.ravel().tolist()


def gather(threshold: Numbers, epsilon: Numbers, thresholds: PathLike | Numbers) -> NDArray[np.float64]:
    """Every given threshold, in the order of the arguments."""
    values = [*map(as_threshold, _each(threshold)), *map(log_epsilon, _each(epsilon))]
    if isinstance(thresholds, str | os.PathLike):
        values += _from_file(os.fspath(thresholds))
    else:
        values += map(as_threshold, _each(thresholds))
    return np.array(values, np.float64)
