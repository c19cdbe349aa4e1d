"""Where a CSV file's table starts, and what separates its cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from jaxeval.archive.part import fold, require_distinct
from jaxeval.archive.stores import File, blaming
from jaxeval.errors import InputError

#: The `--time-format` of numbers that are seconds from any origin.
SECONDS = "seconds"
_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
_BLOCK, _HEAD_ROWS = 1 << 22, 200
#: A number, a date or a time of day.
_VALUE = re.compile(r"[-+]?\.?\d[\d.,:/ TZ+-]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Hints:
    """What a job knows of its columns before it reads them."""

    times: Sequence[str] = ()
    texts: Sequence[str] = ()
    time_format: str | None = None
    label: str | None = None

    @property
    def names(self) -> Collection[str]:
        return {fold(name) for name in (*self.times, *self.texts, self.label) if name}


def text_of(file: File, skipped: int = 0) -> Iterator[str]:
    """In blocks, after so many lines."""
    with blaming(file.name, "CSV in UTF-8"):
        stream = pa.input_stream(file.open(mapped=False), _CODECS.get(Path(file.name).suffix.lower()))
        with io.TextIOWrapper(stream, "utf-8-sig") as text:
            for _ in range(skipped):
                text.readline()
            yield from iter(lambda: text.read(_BLOCK), "")


class Header(NamedTuple):
    #: The lines before the first row of values.
    lines: int
    separator: str
    #: Empty for a column without one.
    names: list[str]
    #: The first rows that are not blank.
    rows: list[list[str]]


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line that it ends on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells


def _reach(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells, 1) if cell)


def _are_names(cells: list[str]) -> bool:
    """pandas names the columns of an array 0, 1, 2."""
    values = [cell for cell in cells if _VALUE.fullmatch(cell)]
    return not values or (len(values) > 1 and values == list(map(str, range(len(values)))))


def _place(rows: list[tuple[int, list[str]]], known: Collection[str]) -> int | None:
    """The first row of names that spans the table. Titles above it are narrower, or a blank line parts them from it."""
    reach = Counter(_reach(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    for place, (line, cells) in enumerate(rows):
        if _reach(cells) < reach or 2 * sum(map(bool, cells)) < reach:
            continue
        if any(fold(cell) in known for cell in cells):
            return place
        next_line, following = rows[min(place + 1, len(rows) - 1)]
        titled = (next_line > line + 1 or cells[0].startswith("#")) and _reach(following) >= reach
        if titled and _are_names(following) and not all(_are_names(later) for _, later in rows[place + 2 :]):
            continue
        if _are_names(cells):
            return place
        if not any(_are_names(later) and _reach(later) >= reach for _, later in rows[place + 1 : place + 6]):
            break
    # Rows that are too long for their header are refused later, with their cause.
    return next((place for place, (_, cells) in enumerate(rows) if cells[1:] and {*map(fold, cells)} & {*known}), None)


def read_header(file: File, hints: Hints) -> Header | None:
    """None if the file is blank."""
    text, name, known = next(text_of(file), ""), file.name, hints.names
    if "\0" in text:
        raise InputError(f"{name} is not UTF-8 text, Parquet or Arrow IPC. Save it as Parquet, or as CSV in UTF-8.")
    if not text.strip(" \t\r\n,;"):
        return None
    found = []
    for separator in ";\t|,":
        rows = list(islice(_rows(text, separator), _HEAD_ROWS))
        if rows and (place := _place(rows, known)) is not None:
            (line, names), body = rows[place], [cells for _, cells in rows[place + 1 :]]
            alike = sum(len(cells) == len(names) for cells in body)
            found.append(((len(names) > 1, alike, len(names)), Header(line, separator, names, body)))
    if (
        not found
        or (header := max(found, key=lambda each: each[0])[1]).names[0].count(",") > 0 == len(header.names) - 1
    ):
        raise InputError(
            f"{name} has no header that names all its columns: it starts {text.strip()[:100]!r}. "
            "Give a table with named columns, separated by commas, semicolons or tabs."
        )
    require_distinct([each for each in header.names if each], name)
    return header
