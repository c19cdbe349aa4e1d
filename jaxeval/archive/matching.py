"""One test of `--where` on a column. The column's type says how its values are read."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxeval.archive.columns import (
    NANOSECONDS,
    Column,
    as_arrow,
    cast,
    distinct_text,
    empty_as_null,
    instants,
    is_numeric,
    is_text,
    numbers,
    texts,
    values_of,
)
from jaxeval.archive.conditions import Test
from jaxeval.archive.part import Bounds
from jaxeval.errors import InputError

Passed = NDArray[np.bool_]
_ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _number(text: str) -> int | float | None:
    for read in (int, float):
        with suppress(ValueError):
            return read({"true": "1", "false": "0", "yes": "1", "no": "0"}.get(text.lower(), text))
    return None


def _moment(text: str) -> datetime | None:
    if not (found := re.fullmatch(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)(?:[ T](\d\d?)(.*?))?)? ?(UTC)?", text.strip())):
        return None
    year, month, day, hour, rest, utc = found.groups("")
    with suppress(ValueError):
        return datetime.fromisoformat(f"{year}-{month:0>2}-{day or 1:0>2}T{hour:0>2}{rest or ':00'}{'Z' * bool(utc)}")
    return None


def _nanoseconds(moment: datetime, zone: str | None) -> int:
    """A time without an offset is on the column's own clock."""
    micros = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    if zone and not moment.tzinfo:
        wall = pa.scalar(micros, pa.timestamp("us"))
        micros = pc.assume_timezone(wall, zone, ambiguous="earliest", nonexistent="latest").value
    return micros * 1000


def _is_time(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def _compare(values: NDArray[Any], sign: str, wanted: list[Any]) -> Passed:
    if sign in _ORDERS:
        return _ORDERS[sign](values, wanted[0])
    if values.dtype.kind in "iu":  # A list with a fraction in it would make floats of them all.
        limits = np.iinfo(values.dtype)
        wanted = [int(each) for each in wanted if limits.min <= each <= limits.max and each == int(each)]
    return np.isin(values, np.array(wanted, values.dtype), invert=sign == "not in")


class Matcher:
    def __init__(self, test: Test, kind: pa.DataType) -> None:
        self._test, self._kind, self._sign = test, kind, test.operator
        #: The values of a test for equal text that some row has had.
        self.seen: set[str] = set()
        #: How the values are compared: as `number`, `time` or `text`.
        self._as = "time" if _is_time(kind) else "number" if is_numeric(kind) else "text"
        if test.values and not (self._as != "text" or is_text(kind) or pa.types.is_binary(kind)):
            raise InputError(f"--where cannot compare column {test.column!r}, which is {kind}. Name a plain column.")
        if self._sign.endswith("like") and self._as != "text":
            raise InputError(f"--where has `like` for column {test.column!r}, which is {kind}. Use it on text.")
        if self._as == "text" and self._sign in _ORDERS:  # month=10 comes after month=3.
            value = test.values[0]
            self._as = "number" if _number(value) is not None else "time" if _moment(value) else "text"
        self._wanted = list(map(self._read, test.values))

    @property
    def by_text(self) -> bool:
        return self._as == "text"

    def _read(self, text: str) -> Any:
        if self._as == "text":
            return text
        if self._as == "time" and (moment := _moment(text)):
            return _nanoseconds(moment, getattr(self._kind, "tz", None))
        if self._as == "number" and (number := _number(text)) is not None and number == number and abs(number) < 1e308:
            with np.errstate(over="ignore"):  # 0.1 means the 0.1 of the column's own type.
                narrow = pa.types.is_floating(self._kind) and np.dtype(f"f{self._kind.byte_width}").type(number)
            return float(narrow) if narrow else number
        example = "a time such as 2026-03-01 or 2026-03-01 14:30" if self._as == "time" else "a number"
        raise InputError(f"--where compares column {self._test.column!r} ({self._kind}) with {text!r}. Give {example}.")

    def possible(self, bounds: Bounds) -> bool:
        """False if no row within these bounds can pass."""
        if bounds.all_null or self._sign == "null":
            return self._sign == "null"
        low, high, wanted = bounds.low, bounds.high, self._wanted
        if low is None or low != low or high != high or isinstance(low, bytes) != (self._as == "text"):
            return True
        if self._as == "text":
            wanted = [each.encode(errors="replace") for each in wanted]
        if self._sign in _ORDERS:
            return bool(_ORDERS[self._sign](low if "<" in self._sign else high, wanted[0]))
        return self._sign != "in" or any(low <= each <= high for each in wanted)

    def passes(self, column: Column) -> Passed:
        """It raises `pa.ArrowInvalid` for text that is not the numbers or times that it is compared with."""
        column = cast(as_arrow(column), self._kind)
        if self._sign.endswith("null"):
            missing = numbers([pc.is_null(column, nan_is_null=True)], floats=False) != 0
            return missing == (self._sign == "null")
        if self._as == "text" or not (is_numeric(self._kind) or _is_time(self._kind)):
            return self._text(column)
        wanted = self._wanted
        if self._as == "time":
            column = column if pa.types.is_timestamp(self._kind) else column.cast(pa.timestamp("ms"))
            unit = NANOSECONDS[column.type.unit]
            column, wanted = column.cast(pa.int64()), [each / unit if each % unit else each // unit for each in wanted]
        found = []
        for values, present in (values_of(chunk) for chunk in column.chunks if len(chunk)):
            passed = _compare(values.view(np.uint8) if values.dtype == np.bool_ else values, self._sign, wanted)
            found.append(passed & (values == values) & (True if present is None else present))
        return np.concatenate(found)

    def _text(self, column: pa.ChunkedArray) -> Passed:
        (*values, _), index = distinct_text(column)
        distinct = pa.chunked_array([texts(values)])
        if not self.by_text:  # Among numbers or times, empty text is missing.
            distinct = empty_as_null(distinct)
        if self._sign.endswith("like"):
            passed = numbers([pc.match_like(distinct, self._wanted[0])], floats=False) == (self._sign == "like")
        elif self._as == "number":
            passed = _compare(numbers([distinct.cast(pa.float64())]), self._sign, self._wanted)
        elif self._as == "time":
            passed = _compare(instants(distinct), self._sign, [self._wanted[0] // 1000])
        elif self._sign in _ORDERS:
            passed = _compare(np.array(values, object), self._sign, self._wanted)
        else:
            self.seen |= (met := set(self._wanted).intersection(values))
            passed = np.array([value in met for value in values], np.bool_) == (self._sign == "in")
        return np.append(passed, False)[index]
