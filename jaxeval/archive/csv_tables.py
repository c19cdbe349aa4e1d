"""CSV files as parts of an archive. DuckDB cuts them into cells of text, and then each column gets its type."""

import glob
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from jaxeval.archive.columns import empty_as_null, is_text
from jaxeval.archive.csv_header import Header, Hints, text_of
from jaxeval.archive.csv_types import COMMAS, ISO_TIMES, NOTHING, PLAIN, TextColumn
from jaxeval.archive.part import Part, fold
from jaxeval.archive.shelves import Place, Scratch, ScratchPart
from jaxeval.archive.sql import database, literal
from jaxeval.archive.stores import File
from jaxeval.errors import InputError

#: DuckDB's memory, beyond which it spills; and what it needs more for each column.
_MEMORY, _COLUMN_MEMORY = 500_000_000, 300_000
_BATCH_CELLS, _TAIL = 2_000_000, 1 << 20
#: Columns beyond the header's, which show up a row that is too long.
_SPARE = 3
_CELLS = pa.schema([(TextColumn.column, pa.string())])
_TOTAL = re.compile(r'[\s,;|"]*((?:grand )?totals?|sum|average|mean):?[\s"]*[,;|\t]', re.IGNORECASE)
#: Spreadsheets count days from 1900, and these fall from 1982 to 2064.
_SERIAL, _TIME_NAMES = re.compile(r"[3-5]\d{4}([.,]\d+)?"), ("time", "timestamp", "date", "datetime")


def _trimmed(text: Any) -> Any:
    """Null where nothing is left."""
    return empty_as_null(pc.utf8_trim(text, " \u00a0\t"))


def _example(text: Any) -> str | None:
    return next((value.as_py() for value in text.drop_null()[:1]), None)


def _filled(batch: pa.RecordBatch, name: str, header: Header) -> pa.RecordBatch:
    """The named columns, without blank rows. Only the first may have values and no name, as a pandas index does."""
    named = [place for place, own in enumerate(header.names) if own]
    for place in set(range(1, batch.num_columns)).difference(named):
        if extra := _example(_trimmed(batch.column(place))):
            raise InputError(
                f"A row of {name} has more cells than its header's {len(named)} names, such as {extra!r}. "
                f"Name every column, and quote the values that hold {header.separator!r}."
            )
    batch, kept = batch.select(named), None
    for column in batch.columns:
        filled = _trimmed(column).is_valid()
        if not (kept := filled if kept is None else pc.or_(kept, filled)).false_count:
            break
    batch = batch.filter(kept) if kept is not None and kept.false_count else batch
    if (last := batch.column(len(named) - 1)).null_count:  # An empty cell is not null.
        cells = batch.filter(last.is_null()).slice(0, 1).to_pylist()[0].values()
        row = header.separator.join(cell for cell in cells if cell is not None)
        raise InputError(
            f"A row of {name} has fewer cells than its header's {len(named)} names: {row[:100]!r}. "
            "The file may be cut short, or a quote left open. Mend or remove that row."
        )
    return batch


@dataclass
class _Column:
    name: str
    text: list[Place]
    #: Its values in the first rows.
    first: list[str]
    kind: pa.DataType | None = None
    has_commas: bool = False
    identifier: str | None = None
    unclear_numbers: str | None = None
    unclear_times: str | None = None
    #: What makes its numbers unclear if other columns have decimal commas.
    grouped_points: str | None = None

    def texts(self) -> Iterator[pa.ChunkedArray]:
        return (_trimmed(place.get()) for place in self.text)


class Converter:
    def __init__(self, connection: Any, folder: Path, pool: ThreadPoolExecutor, scratch: Scratch, hints: Hints) -> None:
        self._connection, self._copy, self._pool = connection, folder / "copy.csv", pool
        self._scratch, self._hints, self._times = scratch, hints, set(map(fold, hints.times))
        #: For each column, how many words were read as missing numbers, and the first file's example.
        self.blanked: dict[str, tuple[int, str]] = {}

    def part(self, file: File, header: Header, keys: dict[str, str | None]) -> Part:
        import duckdb

        self._copy_rows(file, header)
        self._connection.execute(f"SET memory_limit = '{_MEMORY + _COLUMN_MEMORY * len(header.names)}B'")
        text = Scratch()
        try:
            try:
                groups, texts = self._cells(file.name, header, text, parallel=True)
            except (duckdb.Error, OSError):  # Only one thread can read cells of several lines.
                groups, texts = self._cells(file.name, header, text, parallel=False)
            first = [
                [cells[place] for cells in header.rows if cells[place:]]
                for place, own in enumerate(header.names)
                if own
            ]
            columns = list(map(_Column, filter(None, header.names), texts, first))
            plain = list(self._pool.map(self._plain, columns))
            places = [own or self._careful(each, file.name, groups) for each, own in zip(columns, plain, strict=True)]
        except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
            cause = " ".join(str(error).split("Possible")[0].split())
            raise InputError(f"Cannot read {file.name} as CSV: {cause[:400]}") from None
        for column in columns:
            _refuse_rows_in_cells(column, file.name, header)
        schema = pa.schema([(column.name, column.kind) for column in columns])
        part = ScratchPart(file.name, keys, schema, self._scratch, groups, places)
        part.version, part.parsed = (*file.version, *keys.items(), repr(self._hints)), True
        self._note(part, columns, commas=header.separator == ";" or any(column.has_commas for column in columns))
        return part

    def _copy_rows(self, file: File, header: Header) -> None:
        """Unpacked, and with one kind of line end: where they are mixed, DuckDB loses characters."""
        tail = ""
        with self._copy.open("w", encoding="utf-8", newline="") as copy:
            for block in text_of(file, header.lines):
                copy.write(block)
                tail = tail[-_TAIL:] + block
        total = _TOTAL.match(tail.rstrip("\n \t,;").rpartition("\n")[2])
        if total and not any(total[1] in cells for cells in header.rows[:-1]):
            raise InputError(f"The last row of {file.name} says {total[1]!r}, so it is no window. Remove it.")

    def _cells(
        self, name: str, header: Header, text: Scratch, *, parallel: bool
    ) -> tuple[list[int], list[list[Place]]]:
        types = {f"c{place}": "VARCHAR" for place in range(len(header.names) + _SPARE)}
        rows = self._connection.sql(
            f"FROM read_csv({literal(glob.escape(str(self._copy)))}, auto_detect = false, header = false, "
            f"delim = {literal(header.separator)}, quote = '\"', escape = '\"', strict_mode = false, "
            f"null_padding = true, nullstr = chr(1), hive_partitioning = false, "
            f"parallel = {parallel}, columns = {types})"
        )
        with rows.to_arrow_reader(max(_BATCH_CELLS // len(types), 2048)) as batches:
            filled = (_filled(batch, name, header) for batch in batches)
            return text.put_all((batch for batch in filled if len(batch)), sum(map(bool, header.names)))

    def _put(self, column: _Column, values: Iterator[Any]) -> list[Place]:
        places = []
        for some in values:
            column.kind = some.type
            places.append(self._scratch.put(some))
        return places

    def _plain(self, column: _Column) -> list[Place] | None:
        if (timed := fold(column.name) in self._times) and self._hints.time_format:
            return None
        if not timed and fold(column.name) in map(fold, self._hints.texts):
            return self._put(column, column.texts())
        for plain in [ISO_TIMES] if timed else PLAIN:
            if any(map(plain.sign.match, column.first)):
                with suppress(pa.ArrowInvalid):
                    places, column.has_commas = self._put(column, map(plain.read, column.texts())), plain is COMMAS
                    return places
        return None

    def _careful(self, column: _Column, file: str, groups: list[int]) -> list[Place]:
        if not groups:
            column.kind = pa.null()
            return []
        batches = (pa.record_batch([text.combine_chunks()], [TextColumn.column]) for text in column.texts())
        self._connection.register("given", pa.RecordBatchReader.from_batches(_CELLS, batches))
        self._connection.execute("CREATE OR REPLACE TEMP TABLE cells AS FROM given")
        cells = TextColumn(self._connection, f"Column {column.name!r} of {file}")
        if fold(column.name) in self._times:
            reading = cells.times(self._hints.time_format)
        elif (reading := cells.numbers()) != cells.column:
            column.has_commas, column.grouped_points = cells.has_commas, cells.grouped_points()
            if cells.blanked[0]:
                count, example = self.blanked.get(column.name, (0, f"{cells.blanked[1]!r} in {file}"))
                self.blanked[column.name] = count + cells.blanked[0], example
        elif cells.looks_like_times():
            try:
                reading = cells.dated(cells.times(None))
            except InputError as error:
                column.unclear_times = str(error)
        else:
            column.unclear_numbers, column.identifier = cells.doubt, cells.code and f"codes such as {cells.code}"
        if reading == NOTHING:
            return self._put(column, map(pa.nulls, groups))
        ends = zip(groups, accumulate(groups), strict=True)
        query = f"SELECT {reading} FROM cells WHERE rowid >= "
        spans = (f"{query}{end - rows} AND rowid < {end} ORDER BY rowid" for rows, end in ends)
        tables = (self._connection.sql(span).to_arrow_table() for span in spans)
        return self._put(column, (table.column(0) for table in tables))

    def _note(self, part: Part, columns: list[_Column], *, commas: bool) -> None:
        for column in columns:
            name, first = column.name, column.first[:20]
            dated = fold(name) in _TIME_NAMES and fold(name) not in self._hints.names
            if dated and first and all(map(_SERIAL.fullmatch, first)):
                column.identifier, column.unclear_times = (
                    "time",
                    (
                        f"Column {name!r} of {part.name} holds {first[0]}, which may be a spreadsheet's date. "
                        "Save it as dates."
                    ),
                )
            for known, found in (
                (part.layout.identifiers, column.identifier),
                (part.layout.unclear_times, column.unclear_times),
                (part.layout.unclear_numbers, column.unclear_numbers or (column.grouped_points if commas else None)),
            ):
                if found:
                    known[name] = found


def _refuse_rows_in_cells(column: _Column, file: str, header: Header) -> None:
    """A quote that is never closed takes the following rows into its cell."""
    rows = f"\\n([^\\n]*[{header.separator}]){{{min(len(header.names) - 1, 100)}}}"
    for text in column.texts() if is_text(column.kind) else ():
        if found := _example(text.filter(pc.match_substring_regex(text, rows))):
            raise InputError(f"A cell of {file} holds whole rows: {found[:100]!r}. Close or remove its quote.")


@contextmanager
def converting(scratch: Scratch, hints: Hints) -> Iterator[Converter]:
    with database(_MEMORY, pa.cpu_count()) as (connection, folder), ThreadPoolExecutor(pa.cpu_count()) as pool:
        yield Converter(connection, folder, pool, scratch, hints)
