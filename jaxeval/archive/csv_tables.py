"""CSV files through DuckDB's reader, as parts of an archive."""

import glob
import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxeval.archive.csv_header import Header, find_header
from jaxeval.archive.csv_types import TextColumn
from jaxeval.archive.part import Layout, Part, fold
from jaxeval.archive.shelves import Scratch, ScratchPart
from jaxeval.archive.sql import literal
from jaxeval.archive.stores import File, blaming
from jaxeval.errors import InputError

_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
_BLOCK, _BATCH_CELLS = 1 << 22, 4_000_000
#: Columns beyond the header's, which show up a row that is too long.
_SPARE = 3
#: A decimal that cannot be an integer with its thousands set apart.
_DECIMAL = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))([eE][-+]?\d+)?")
_NUMBER = re.compile(r"(-?\d+\.?\d*([eE][-+]?\d+)?)?")
_TOTAL = re.compile(r'[\s,;|"]*((?:grand )?totals?|sum|average|mean):?[\s"]*[,;|\t]', re.IGNORECASE)
#: Spreadsheets count days from 1900, and these fall from 1982 to 2064.
_SERIAL = re.compile(r"[3-5]\d{4}([.,]\d+)?")


@dataclass(frozen=True)
class Hints:
    """What a job knows of its columns before it reads them."""

    times: Sequence[str] = ()
    texts: Sequence[str] = ()
    time_format: str | None = None

    @property
    def names(self) -> Collection[str]:
        return {fold(name) for name in (*self.times, *self.texts)}


def _text(file: File, skipped: int = 0) -> Iterator[str]:
    """In blocks, after so many lines."""
    with blaming(file.name, "CSV in UTF-8"):
        stream = pa.input_stream(file.open(mapped=False), _CODECS.get(Path(file.name).suffix.lower()))
        with io.TextIOWrapper(stream, "utf-8-sig") as text:
            for _ in range(skipped):
                text.readline()
            yield from iter(lambda: text.read(_BLOCK), "")


def read_header(file: File, hints: Hints) -> Header | None:
    return find_header(next(_text(file), ""), file.name, hints.names)


class Converter:
    """Columns that start as plain decimals go straight through. The others are first looked at whole, as text."""

    def __init__(self, connection: Any, folder: Path, scratch: Scratch, hints: Hints) -> None:
        self._connection, self._copy, self._scratch, self._hints = connection, folder / "copy.csv", scratch, hints
        #: For each column, how many words were read as missing numbers, and the first file's example.
        self.blanked: dict[str, tuple[int, str]] = {}

    def part(self, file: File, header: Header, keys: dict[str, str | None]) -> Part:
        import duckdb

        self._copy_rows(file, header)
        try:
            try:
                part = self._convert(file.name, header, keys, self._decimals(header), parallel=True)
            except (duckdb.Error, OSError, pa.ArrowException):  # A later value is no decimal, or has several lines.
                part = self._convert(file.name, header, keys, set(), parallel=False)
        except (duckdb.InvalidInputException, duckdb.NotImplementedException, duckdb.ConversionException) as error:
            cause = " ".join(str(error).split("Possible")[0].split())
            raise InputError(f"Cannot read {file.name} as CSV: {cause[:400]}") from None
        part.version = (*file.version, *keys.items(), repr(self._hints))
        return part

    def _copy_rows(self, file: File, header: Header) -> None:
        """Unpacked, and with one kind of line end: where they are mixed, DuckDB loses characters."""
        tail = ""
        with self._copy.open("w", encoding="utf-8", newline="") as copy:
            for block in _text(file, header.lines):
                copy.write(block)
                tail = tail[-_BLOCK // 4 :] + block
        last = tail.rpartition("\n")[2]
        total = _TOTAL.match(tail.rstrip("\n \t,;").rpartition("\n")[2])
        if total and not any(total[1] in cells for cells in header.rows[:-1]):
            raise InputError(f"The last row of {file.name} says {total[1]!r}, so it is no window. Remove it.")
        if last.strip(" \t,;") and last.count(header.separator) + 1 < min(map(len, [header.names, *header.rows[:-1]])):
            raise InputError(
                f"{file.name} ends in the middle of a row, at {last[-40:]!r}: it may be cut short. "
                "Restore the file, or remove that line."
            )

    def _decimals(self, header: Header) -> set[int]:
        rows = [cells for cells in header.rows if len(cells) >= len(header.names)]
        return {
            place
            for place, (name, *cells) in enumerate(zip(header.names, *rows, strict=False))
            if name
            and fold(name) not in self._hints.names
            and any(map(_DECIMAL.fullmatch, cells))
            and all(map(_NUMBER.fullmatch, cells))
        }

    def _convert(
        self, name: str, header: Header, keys: dict[str, str | None], decimals: set[int], *, parallel: bool
    ) -> Part:
        width = len(header.names)
        types = {f"c{place}": "DOUBLE" if place in decimals else "VARCHAR" for place in range(width + _SPARE)}
        texts = [column for column, kind in types.items() if kind == "VARCHAR"]
        cells = (f"nullif(trim({each}, ' \u00a0\t'), '') AS {each}" if each in texts else each for each in types)
        source = (
            f"(SELECT {', '.join(cells)} FROM read_csv({literal(glob.escape(str(self._copy)))}, auto_detect = false, "
            f"header = false, parallel = {parallel}, delim = {literal(header.separator)}, quote = '\"', escape = '\"', "
            f"strict_mode = false, null_padding = true, hive_partitioning = false, columns = {types}))"
        )
        self._connection.execute(f"CREATE OR REPLACE TEMP TABLE cells AS SELECT {', '.join(texts)} FROM {source}")
        self._check_rows(name, header, texts)
        own = {each: f"c{place}" for place, each in enumerate(header.names) if each}
        found = Layout()
        readings = own | self._readings({key: own[key] for key in own if own[key] in texts}, name, header, found)
        filled = " OR ".join(f"{column} IS NOT NULL" for column in own.values())
        reader = self._connection.sql(f"SELECT {', '.join(readings.values())} FROM {source} WHERE {filled}")
        reader = reader.to_arrow_reader(max(_BATCH_CELLS // width, 2048))
        kinds = [
            pa.null() if sql == "NULL" else kind
            for sql, kind in zip(readings.values(), reader.schema.types, strict=True)
        ]
        part = ScratchPart(name, keys, pa.schema(zip(own, kinds, strict=True)), reader, self._scratch)
        for each, *first in zip(header.names, *header.rows[:20], strict=False):
            dated = fold(each) in {"time", "timestamp", "date", "datetime"}.difference(self._hints.names)
            if dated and first and all(map(_SERIAL.fullmatch, first)):
                found.identifiers[each] = "time"
                found.unclear_times[each] = (
                    f"Column {each!r} of {name} holds {first[0]}, which may be a spreadsheet's date. Save it as dates."
                )
        part.layout.identifiers |= found.identifiers
        part.layout.unclear_numbers, part.layout.unclear_times = found.unclear_numbers, found.unclear_times
        return part

    def _check_rows(self, name: str, header: Header, texts: list[str]) -> None:
        # Only the first column may have values and no name, as pandas and R write an index.
        spare = [f"c{place}" for place, own in enumerate(header.names + [""] * _SPARE) if place and not own]
        rows = literal(f"\\n([^\\n]*[{header.separator}]){{{min(len(header.names) - 1, 100)}}}")
        joined = ", ".join(f"CASE WHEN regexp_matches({each}, {rows}) THEN {each} END" for each in texts)
        query = f"SELECT min(coalesce({', '.join(spare)})), min(coalesce({joined})) FROM cells"
        extra, swallowed = self._connection.execute(query).fetchall()[0]
        if swallowed is not None:
            raise InputError(f"A cell of {name} holds whole rows: {swallowed[:100]!r}. Close or remove its quote.")
        if extra is not None:
            raise InputError(
                f"A row of {name} has more cells than its header's {sum(map(bool, header.names))} names, such as "
                f"{extra!r}. Name every column, and quote the values that hold {header.separator!r}."
            )

    def _readings(self, own: dict[str, str], file: str, header: Header, found: Layout) -> dict[str, str]:
        """The SQL for each column of text. What is odd about them goes into `found`."""
        hints, readings = self._hints, dict(own)
        columns = {name: TextColumn(self._connection, own[name], f"Column {name!r} of {file}") for name in own}
        for name, column in columns.items():
            if fold(name) in map(fold, hints.times):
                readings[name] = column.times(hints.time_format)
            elif fold(name) not in hints.names:
                readings[name] = column.numbers()
                if readings[name] == column.column and column.looks_like_times():
                    try:
                        column.doubt, readings[name] = None, column.dated(column.times(None))
                    except InputError as error:
                        column.doubt, found.unclear_times[name] = None, str(error)
        commas = header.separator == ";" or any(column.has_commas for column in columns.values())
        for name, column in columns.items():
            if commas and fold(name) not in hints.names and not column.doubt:
                column.doubt_points()
            if column.doubt:
                readings[name], found.unclear_numbers[name] = column.column, column.doubt
            elif column.code:
                found.identifiers[name] = f"codes such as {column.code}"
            elif column.blanked[0]:
                count, example = self.blanked.get(name, (0, f"{column.blanked[1]!r} in {file}"))
                self.blanked[name] = count + column.blanked[0], example
        return readings
