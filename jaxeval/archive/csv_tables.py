"""CSV files as Parquet, with each column's type settled from all its values and never guessed from a few."""

import csv
import glob
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxeval.archive.archive import fold
from jaxeval.archive.part import require_distinct
from jaxeval.archive.sql import literal, quoted
from jaxeval.errors import InputError

#: The `--time-format` of numbers that are seconds from any origin.
SECONDS = "seconds"
_SUFFIXES = (".csv", ".tsv")
_HEAD_BYTES, _HEAD_LINES = 1 << 22, 100
_NULLS = "('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '-')"
#: What a person would take for a number, with its separators or its unit.
_NUMBERLIKE = r"[-+−(]?[$€£]?\s?\d[\d.,'\s\x{a0}\x{202f}]*[^\d\s]{0,4}"
_OFFSET = r":\d\d(\.\d+)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_YEAR_FIRST = r"^\d{4}[-/][^a-zA-Z]*(T[^a-zA-Z]*)?(Z|UTC)?$"
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_NAMED_MONTHS = ["%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y", "%Y.%m.%d", "%Y-%m-%d", "%Y/%m/%d"]


def is_csv(path: str) -> bool:
    return path.lower().removesuffix(".gz").removesuffix(".zst").endswith(_SUFFIXES)


def _header(path: str, wanted: str) -> tuple[int, str, list[str]]:
    """The lines above the first one that names the `wanted` column, its separator, and its names."""
    with pa.input_stream(path) as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in head:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
    lines = list(islice(io.StringIO(head, newline=None), _HEAD_LINES))
    for number, text in enumerate(lines):
        tried = [
            (separator, next(csv.reader([text], delimiter=separator, skipinitialspace=True), []))
            for separator in ",;\t|"
        ]
        if found := [each for each in tried if fold(wanted) in map(fold, each[1]) and len(each[1]) > 1]:
            return number, *max(found, key=lambda each: len(each[1]))
    raise InputError(
        f"{path} has no header with a column {wanted!r} among others: it starts {''.join(lines).strip()[:100]!r}. "
        "Give a table with named columns, separated by commas, semicolons or tabs."
    )


def _formats(dates: Sequence[str]) -> str:
    return f"[{', '.join(literal(date + clock) for date, clock in product(dates, _CLOCKS))}]"


@dataclass
class Converter:
    connection: Any
    #: Names of the columns that are times, of which the first marks the header; and of those that stay text.
    times: Sequence[str]
    texts: Collection[str]
    time_format: str | None
    #: Why each column that looks like numbers could not be read as such.
    suspects: dict[str, str] = field(default_factory=dict)

    def _one(self, sql: str) -> Any:
        return self.connection.execute(f"SELECT {sql} FROM cells").fetchone()

    def _stray(self, column: str, reading: str) -> str | None:
        return self._one(f"first({column}) FILTER ({column} IS NOT NULL AND ({reading}) IS NULL)")[0]

    def _time(self, column: str, place: str) -> str:
        if self.time_format not in (None, SECONDS):
            given = f"try_strptime({column}, {literal(str(self.time_format))})"
            if (stray := self._stray(column, given)) is None:
                return given
            raise InputError(f"{place} holds {stray!r}, which does not match --time-format {self.time_format!r}.")
        zoned, others = self._one(
            ", ".join(f"first({column}) FILTER ({no} regexp_matches({column}, '{_OFFSET}'))" for no in ("", "NOT"))
        )
        if zoned and others and self._stray(column, f"try_cast({column} AS TIMESTAMPTZ)") is None:
            raise InputError(f"{place} has times with an offset ({zoned!r}) and without ({others!r}). Write all alike.")
        kind = "TIMESTAMPTZ" if zoned else "TIMESTAMP"
        iso = f"CASE WHEN regexp_matches({column}, '{_YEAR_FIRST}') THEN try_cast({column} AS {kind}) END"
        readings = [iso, f"try_cast({column} AS DOUBLE)", f"try_strptime({column}, {_formats(_NAMED_MONTHS)})"]
        if reading := next((each for each in readings if self._stray(column, each) is None), None):
            return reading
        orders = (["%d", "%m", "%Y"], ["%m", "%d", "%Y"])
        readings = [
            f"CASE WHEN regexp_matches({column}, '^\\d\\d?\\D\\d\\d?\\D\\d{{4}}') THEN "
            f"try_strptime({column}, {_formats([sign.join(order) for sign in '/.-'])}) END"
            for order in orders
        ]
        if not (readings := [each for each in readings if self._stray(column, each) is None]):
            raise InputError(
                f"{place} holds {self._stray(column, iso)!r}, which cannot be read as a time. Write times as "
                "2026-01-31 23:55:00, or give their layout with --time-format, such as '%d/%m/%y %H:%M'."
            )
        if unclear := self._one(f"first({column}) FILTER ({readings[0]} != {readings[-1]})")[0]:
            raise InputError(
                f"{place} holds {unclear!r}, which may have the day or the month first. "
                "Say which with --time-format, such as '%d/%m/%Y %H:%M'."
            )
        return readings[0]

    def _number(self, column: str, name: str, place: str) -> str:
        """The column as numbers if all its values are, and else as it is."""
        cell = f"CASE WHEN lower({column}) NOT IN {_NULLS} THEN {column} END"
        point, comma = f"try_cast({cell} AS DOUBLE)", f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"
        count, points = self._one(f"count({cell}), count({point})")
        if points == count:
            return point
        switches = f"try_cast(CASE WHEN lower({column}) IN ('true', 'false') THEN {column} END AS BOOLEAN)"
        if self._stray(cell, switches) is None:
            return switches
        grouped = f"regexp_full_match({column}, '[-+]?[1-9]\\d{{0,2}},\\d{{3}}')"
        commas, decimals, dotted, alike = self._one(
            f"count({comma}), count(*) FILTER (contains({column}, ',') AND NOT {grouped}), "
            f"count(*) FILTER (contains({column}, '.')), "
            f"count(*) FILTER (regexp_full_match({column}, {literal(_NUMBERLIKE)}))"
        )
        if commas == count and decimals and not dotted:
            return comma
        if 2 * max(alike, points) >= count:
            stray = self._stray(cell, point if commas == count or not decimals else comma)
            self._suspect(name, place, stray)
        return column

    def _suspect(self, name: str, place: str, example: str | None) -> None:
        self.suspects[fold(name)] = (
            f"{place} is mostly numbers, but holds {example!r}. "
            "Write plain numbers, without units or thousands separators, or leave the column out with --exclude."
        )

    def _load(self, path: str) -> tuple[dict[str, str], str]:
        """Into the table `cells`, as text. Returns the columns' names there and in the file, and the separator."""
        skip, separator, names = _header(path, self.times[0])
        require_distinct([name.strip() for name in names if name.strip()], path)
        own = {f"c{place}": name.strip() for place, name in enumerate(names) if name.strip()}
        # One column more than the header has, which shows up a row that is too long.
        columns = {f"c{place}": "VARCHAR" for place in range(len(names) + 1)}
        cells = ", ".join(f"nullif(trim({column}, ' \u00a0\t'), '') AS {column}" for column in columns)
        self.connection.execute(
            f"CREATE OR REPLACE TEMP TABLE cells AS SELECT * FROM (SELECT {cells} "
            f"FROM read_csv({literal(glob.escape(path))}, auto_detect = false, header = false, skip = {skip + 1}, "
            f"delim = {literal(separator)}, quote = '\"', escape = '\"', strict_mode = false, null_padding = true, "
            f"hive_partitioning = false, columns = {columns})) WHERE coalesce({', '.join(own)}) IS NOT NULL"
        )
        if (extra := self._stray(f"c{len(names)}", "NULL")) is not None:
            raise InputError(
                f"A row of {path} has more cells than its header's {len(names)}, such as {extra!r}. "
                f"Quote the values that hold {separator!r}."
            )
        return own, separator

    def _doubt_points(self, own: dict[str, str], path: str) -> None:
        """Where decimals take a comma, 1.200 may be twelve hundred."""
        for column, name in own.items():
            grouped = f"regexp_full_match({column}, '[-+]?[1-9]\\d{{0,2}}\\.\\d{{3}}')"
            example, others = self._one(
                f"first({column}) FILTER ({grouped}), count(*) FILTER (contains({column}, '.') AND NOT {grouped})"
            )
            if example and not others:
                self._suspect(name, f"Column {name!r} of {path}", example)

    def convert(self, path: str, to: Path) -> None:
        import duckdb

        try:
            (own, separator), readings = self._load(path), {}
            for column, name in own.items():
                place = f"Column {name!r} of {path}"
                if fold(name) in map(fold, self.times):
                    readings[name] = self._time(column, place)
                else:
                    readings[name] = (
                        column if fold(name) in map(fold, self.texts) else self._number(column, name, place)
                    )
            if separator == ";" or any(each.startswith("try_cast(replace") for each in readings.values()):
                self._doubt_points(own, path)
            columns = ", ".join(f"{reading} AS {quoted(name)}" for name, reading in readings.items())
            self.connection.execute(f"COPY (SELECT {columns} FROM cells) TO {literal(str(to))} (FORMAT parquet)")
            self.connection.execute("DROP TABLE cells")
        except (
            duckdb.InvalidInputException,
            duckdb.NotImplementedException,
            duckdb.IOException,
            csv.Error,
            OSError,
        ) as error:
            cause = " ".join(str(error).split("Possible")[0].split())
            raise InputError(f"Cannot read {path} as CSV: {cause[:400]}") from None
