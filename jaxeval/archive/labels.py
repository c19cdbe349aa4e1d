"""A label column as healthy, fault or unverified."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive, Where, fold, open_archive
from jaxeval.archive.columns import Column, distinct_text, is_numeric, is_text, numbers, plain_type
from jaxeval.archive.pieces import Piece
from jaxeval.archive.tasks import Task
from jaxeval.errors import InputError, listing

HEALTHY, FAULT, UNVERIFIED = range(3)
_UNKNOWN = 3

Codes = NDArray[np.int8]
Positive = str | float | Sequence[str | float] | None

_WORDS: dict[str | float, int] = {
    **dict.fromkeys([0.0, "no", "normal", "healthy"], HEALTHY),
    **dict.fromkeys([1.0, "yes", "anomaly", "fault"], FAULT),
}


def _canonical(value: object) -> str | float:
    """One spelling for True, "TRUE", "1" and 1.0."""
    text = fold(str(value))
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text


def _is_blank(value: str | float) -> bool:
    return value == "" or value != value


def _holds_text(column: Column) -> bool:
    return isinstance(column, pa.ChunkedArray) and is_text(plain_type(column.type))


class Labels:
    def __init__(self, archive: Archive, name: str, positive: Positive) -> None:
        self.name = archive.column(name, "--label")
        self._place = archive.name
        if not all(is_numeric(kind) or is_text(kind) for kind in archive.types[self.name]):
            raise InputError(
                f"Label column {self.name!r} is {archive.describe(self.name)}. "
                "Name a column of booleans, numbers or text with --label."
            )
        archive.note_absent([self.name])
        if isinstance(positive, str):
            positive = [positive, *positive.split(",")]
        self._given = None if positive is None else np.atleast_1d(np.asarray(positive, object)).tolist()
        self._positive = None if self._given is None else set(map(_canonical, self._given))
        self.has_positive = positive is not None

    def read(self, task: Task) -> Codes:
        """Labels that are on a GPU are decoded there, and stay."""
        codes = task.convert(self.name, self._decode)
        return codes[0] if len(codes) == 1 else np.concatenate(codes)

    def _decode(self, column: Column, piece: Piece) -> Codes:
        codes, unknown = (self._from_text if _holds_text(column) else self._from_numbers)(column)
        if unknown:
            raise InputError(
                f"Label column {self.name!r} of {piece.part.name} holds {listing(unknown)}. Known labels are "
                "true/false, 1/0, yes/no, anomaly/normal and fault/healthy. "
                "Name the value that marks a fault with --positive."
            )
        return codes

    def _from_text(self, column: Column) -> tuple[Codes, list[Any]]:
        values, index = distinct_text(column)
        codes = [self._code(_canonical(value)) for value in values]
        unknown = [value for value, code in zip(values, codes, strict=True) if code == _UNKNOWN]
        return np.array(codes, np.int8)[index], unknown

    def _code(self, value: str | float) -> int:
        if _is_blank(value):
            return UNVERIFIED
        if self._positive is None:
            return _WORDS.get(value, _UNKNOWN)
        return FAULT if value in self._positive else HEALTHY

    def _from_numbers(self, column: Column) -> tuple[Codes, list[Any]]:
        values = numbers([column], floats=False)
        if values.dtype == np.bool_ and self._positive is None:
            return values.view(np.int8), []
        fault = values.__array_namespace__().zeros_like(values, dtype=np.bool_)
        for value in self._positive or [1]:
            if not isinstance(value, str):
                fault |= values == value
        blank = values != values
        unknown = []
        if not self._positive and (odd := ~(fault | blank) & (values != 0)).any():
            unknown = np.unique(np.asarray(values)[np.asarray(odd)]).tolist()
        return fault.view(np.int8) + blank.view(np.int8) * np.int8(UNVERIFIED), unknown

    def values(self, task: Task, _device: object) -> list[Any]:
        """The distinct labels of each of a task's pieces."""
        return [
            value
            for column in next(task.columns([self.name]))
            for value in (distinct_text(column)[0] if _holds_text(column) else np.unique(numbers([column])).tolist())
        ]

    def explain_no_faults(self, found: Iterable[list[Any]]) -> None:
        """Refuses a `--positive` that matched nothing in a column that does tell windows apart."""
        assert self._given is not None
        seen: dict[str | float, Any] = {}
        for values in found:
            seen |= {_canonical(value): value for value in values if not _is_blank(_canonical(value))}
            if len(seen) > 1:
                raise InputError(
                    f"No label in column {self.name!r} of {self._place} is {self._given[0]!r}; it holds "
                    f"{listing(list(seen.values()))}. Name the value that marks a fault with --positive."
                )


def labels_of(archive: Archive, name: str | None, positive: Positive) -> Labels | None:
    if name is None and positive is not None:
        raise InputError("--positive names a value of the label column. Give --label too.")
    return None if name is None else Labels(archive, name, positive)


def open_labelled(data: Any, label: Any, positive: Positive, where: Where = None) -> tuple[Archive, Labels | None]:
    """Opens data that is to be judged, and so needs rows."""
    archive, name = open_archive(data, label, where)
    if not archive.rows:
        raise InputError(f"{archive.name} has no rows. Give data with some windows.")
    return archive, labels_of(archive, name, positive)
