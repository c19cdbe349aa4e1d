"""What a CSV column holds, settled from all its values and never guessed from a few."""

import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from jaxeval.archive.csv_header import SECONDS
from jaxeval.archive.sql import literal
from jaxeval.errors import InputError

NOTHING = "CAST(NULL AS BOOLEAN)"
_NULLS = "('na', 'n/a', '#n/a', 'nan', 'null', 'none', '-', '\\n')"
#: What a person would take for a number, with its separators or its unit.
_NUMBERLIKE = r"[-+−(]?[$€£]?\s?[-+−]?\d[\d.,'\x{2019}\s\x{a0}\x{202f}]*([eE][-+]?\d+)?[^\d\s]{0,5}"
_DATELIKE = r"^(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}($|[ T,])|\d\d?[ -]\pL{3,9}[ -]\d{2,4}\b|\pL{3,9} \d\d?,? \d{4}\b)"
_OFFSET = r":\d\d(\.\d+)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_YEAR_FIRST = r"^\d{4}[-/][^a-zA-Z]*(T[^a-zA-Z]*)?(Z|UTC)?$"
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_NAMED_MONTHS = ["%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y", "%Y.%m.%d", "%Y-%m-%d", "%Y/%m/%d"]
#: A decimal that cannot be an integer with its thousands set apart.
_DECIMAL = r"^-?(0{0}\d+|\d+{0}(\d\d?|\d{{4,}}))([eE][-+]?\d+)?$"
_NO_WORD = rf"(?i)^(\PL|(na|n/a|nan|null|none|true|false|inf|infinity)$)|{_DATELIKE}"


def _require(condition: Any) -> None:
    if not pc.all(condition, min_count=0).as_py():
        raise pa.ArrowInvalid


def _integers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    _require(pc.equal((found := text.cast(pa.int64())).cast(text.type), text))
    return found


def _commas(text: pa.ChunkedArray) -> pa.ChunkedArray:
    _require(pc.invert(pc.match_substring(text, ".")))
    return pc.replace_substring(text, ",", ".").cast(pa.float64())


def _words(text: pa.ChunkedArray) -> pa.ChunkedArray:
    _require(pc.invert(pc.match_substring_regex(pc.unique(text), _NO_WORD)))
    return text


class Plain(NamedTuple):
    """How to read a column whose values are all written in one plain way. Any other raises `pa.ArrowInvalid`."""

    #: One of the first values must be like this.
    sign: re.Pattern[str]
    read: Callable[[pa.ChunkedArray], pa.ChunkedArray]


ISO_TIMES = Plain(re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:"), lambda text: text.cast(pa.timestamp("us")))
COMMAS = Plain(re.compile(_DECIMAL.format(",")), _commas)
#: These give what `TextColumn` would, many times sooner.
PLAIN = [
    Plain(re.compile(_DECIMAL.format(r"\.")), lambda text: text.cast(pa.float64())),
    COMMAS,
    Plain(re.compile(r"-?\d+$"), _integers),
    ISO_TIMES,
    Plain(re.compile(r"[^\W\d]"), _words),
]


def _formats(dates: Sequence[str]) -> str:
    return f"[{', '.join(literal(date + clock) for date, clock in product(dates, _CLOCKS))}]"


class TextColumn:
    """The one column of the table `cells`. Its methods give the SQL that reads it."""

    column = "cell"

    def __init__(self, connection: Any, place: str) -> None:
        self._connection, self._place = connection, place
        #: Why it could not be read as the numbers that it looks like.
        self.doubt: str | None = None
        #: A value that shows it to hold codes, whose digits are no number.
        self.code: str | None = None
        #: How many of its cells are words for a missing number, and one of those.
        self.blanked: tuple[int, str | None] = 0, None
        self.has_commas = False

    def _one(self, sql: str) -> Any:
        return self._connection.execute(f"SELECT {sql} FROM cells").fetchall()[0]

    def _stray(self, reading: str, cell: str | None = None) -> str | None:
        return self._one(f"first({self.column}) FILTER ({cell or self.column} IS NOT NULL AND ({reading}) IS NULL)")[0]

    def _like(self, pattern: str) -> str:
        return f"regexp_full_match({self.column}, {literal(pattern)})"

    def looks_like_times(self) -> bool:
        count, dates = self._one(f"count({self.column}), count_if(regexp_matches({self.column}, '{_DATELIKE}'))")
        return count > 0 and 2 * dates >= count

    def dated(self, times: str) -> str:
        """Dates, if there is no time of day."""
        return times if self._one(f"bool_or(contains({self.column}, ':'))")[0] else f"CAST({times} AS DATE)"

    def times(self, layout: str | None) -> str:
        column, place = self.column, self._place
        if layout not in (None, SECONDS):
            given = f"try_strptime({column}, {literal(str(layout))})"
            if (stray := self._stray(given)) is None:
                return given
            raise InputError(f"{place} holds {stray!r}, which does not match --time-format {layout!r}.")
        zoned, others = self._one(
            ", ".join(f"first({column}) FILTER ({no} regexp_matches({column}, '{_OFFSET}'))" for no in ("", "NOT"))
        )
        if zoned and others and self._stray(f"try_cast({column} AS TIMESTAMPTZ)") is None:
            raise InputError(f"{place} has times with an offset ({zoned!r}) and without ({others!r}). Write all alike.")
        kind = "TIMESTAMPTZ" if zoned else "TIMESTAMP"
        iso = f"CASE WHEN regexp_matches({column}, '{_YEAR_FIRST}') THEN try_cast({column} AS {kind}) END"
        readings = [iso, f"try_cast({column} AS DOUBLE)", f"try_strptime({column}, {_formats(_NAMED_MONTHS)})"]
        if reading := next((each for each in readings if self._stray(each) is None), None):
            return reading
        orders = (["%d", "%m", "%Y"], ["%m", "%d", "%Y"])
        readings = [
            f"CASE WHEN regexp_matches({column}, '^\\d\\d?\\D\\d\\d?\\D\\d{{4}}') THEN "
            f"try_strptime({column}, {_formats([sign.join(order) for sign in '/.-'])}) END"
            for order in orders
        ]
        remedy = "Write times as 2026-01-31 23:55:00, or give `jaxeval windows` their layout with --time-format."
        if not (readings := [each for each in readings if self._stray(each) is None]):
            raise InputError(f"{place} holds {self._stray(iso)!r}, which cannot be read as a time. {remedy}")
        if unclear := self._one(f"first({column}) FILTER ({readings[0]} != {readings[-1]})")[0]:
            raise InputError(f"{place} holds {unclear!r}, which may have the day or the month first. {remedy}")
        return readings[0]

    def numbers(self) -> str:
        """As numbers or booleans if all its values are, and else as it is."""
        column = self.column
        cell = f"CASE WHEN lower({column}) NOT IN {_NULLS} THEN replace({column}, '−', '-') END"
        point, comma = f"try_cast({cell} AS DOUBLE)", f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"
        filled, count, points, word = self._one(
            f"count({column}), count({cell}), count(*) FILTER ({point} IS NOT NULL AND NOT contains({column}, '_')), "
            f"min(lower({column})) FILTER ({cell} IS NULL)"
        )
        if not count:  # These words may also be a region, or a kind of fault.
            return column if word in ("na", "none") else NOTHING
        reading = self._whole(cell) or point if points == count else None
        switches = f"try_cast(CASE WHEN lower({column}) IN ('true', 'false') THEN {column} END AS BOOLEAN)"
        if reading is None and not points and self._stray(switches, cell) is None:
            reading = switches
        if reading is None:
            commas, decimals, dotted, alike = self._one(
                f"count({comma}), count(*) FILTER (contains({column}, ',') AND NOT {self._grouped(',')}), "
                f"count(*) FILTER (contains({column}, '.')), count(*) FILTER ({self._like(_NUMBERLIKE)})"
            )
            self.has_commas = commas == count and decimals > 0 and not dotted
            if self.has_commas:
                reading = comma
            elif 2 * max(alike, points) >= count:
                self.doubt = self._doubt(self._stray(point if commas == count or not decimals else comma, cell))
        if reading is None or self.code or self.doubt:
            return column
        self.blanked = filled - count, word
        return reading

    def _whole(self, cell: str) -> str | None:
        """As integers, which keep every digit."""
        others, code = self._one(
            f"count(*) FILTER ({cell} IS NOT NULL AND NOT {self._like('[-+]?[0-9]+')}), first({self.column}) "
            f"FILTER ({self._like('0[0-9]+')} OR ({cell} IS NOT NULL AND try_cast({cell} AS BIGINT) IS NULL))"
        )
        self.code = None if others else code
        return None if others else f"CAST({cell} AS BIGINT)"

    def _grouped(self, mark: str) -> str:
        return self._like(f"[-+]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}")

    def grouped_points(self) -> str | None:
        """Where decimals take a comma, 1.200 may be twelve hundred. This is the doubt, if so."""
        grouped = self._grouped(".")
        example, others = self._one(
            f"first({self.column}) FILTER ({grouped}), count(*) FILTER (contains({self.column}, '.') AND NOT {grouped})"
        )
        return None if others else self._doubt(example)

    def _doubt(self, example: str | None) -> str | None:
        return example and (
            f"{self._place} is mostly numbers, but holds {example!r}. "
            "Write plain numbers, without units or thousands separators, or leave the column out with --exclude."
        )
