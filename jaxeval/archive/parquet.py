"""Parquet files as parts of an archive."""

import json
import socket
import threading
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, lru_cache
from itertools import groupby, starmap
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxeval.archive.nested import lengths_of, vectors
from jaxeval.archive.outputs import parquet_role
from jaxeval.archive.part import Bounds, Layout, Part
from jaxeval.archive.paths import PARQUET
from jaxeval.archive.stores import File, blaming
from jaxeval.errors import InputError, listing

#: Footers are kept for reuse up to this many bytes as stored; parsed, they take about ten times that.
_FOOTER_BYTES = 8 << 20
#: Cells decoded by one call. Long columns decode fastest one at a time, reusing the same scratch memory.
_READ_CELLS = 500_000
#: About how much is read before the file is mapped afresh, because mapped pages stay resident until then.
_MAP_BYTES = 150_000_000
#: About how much is fetched from a store at once, since each request is slow to start.
_FETCH_BYTES = 32_000_000
#: A file up to this size is read whole, which is quicker than mapping it.
_SMALL_BYTES = 1 << 20
#: Opening a file of up to this many rows costs about as much as decoding it. Where there are many, each is opened
#: only once and decoded with its footer, until this many bytes are held.
_TINY_ROWS, _MANY_FILES, _DECODED_BYTES = 2000, 200, 200_000_000
#: With its size, this much of a file's end tells a worker that it sees the file that the job was planned on.
_TAIL_BYTES = 1 << 16
_NANOSECONDS = {"milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}


def _open(source: Any, footer: pq.FileMetaData | None, **options: Any) -> pq.ParquetReader:
    reader, options = pq.ParquetReader(), {"pre_buffer": False} | options
    reader.open(source, metadata=footer, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options)
    return reader


@contextmanager
def _reader(file: File, footer: pq.FileMetaData | None) -> Iterator[pq.ParquetReader]:
    with file.open(mapped=file.size > _SMALL_BYTES) as source:
        yield _open(source, footer, pre_buffer=file.system is not None)


def _read_whole(file: File, footer: pq.FileMetaData | None) -> pq.ParquetReader:
    with file.open(mapped=False) as source:
        return _open(pa.BufferReader(source.read_buffer(file.size)), footer)


def _ahead(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Decodes the next while this one is in use, for a task that has the cores to itself."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, tables, None)
        while (table := coming.result()) is not None:
            coming = pool.submit(next, tables, None)
            yield table


def _end(file: File) -> tuple[int, int]:
    """Its size as it is now, and the checksum of its tail."""
    with file.open(mapped=False) as source:
        size = source.size()
        return size, zlib.crc32(source.read_at(min(size, _TAIL_BYTES), max(size - _TAIL_BYTES, 0)))


@lru_cache(maxsize=2)
def _recent(*_version: Any) -> list[pq.FileMetaData]:
    """A worker's tasks come file by file, and a large footer costs more to parse than a task to read."""
    return []


def _bounds(chunk: pq.ColumnChunkMetaData, rows: int) -> Bounds:
    if (known := chunk.statistics) is None:
        return Bounds()
    if not known.has_min_max or chunk.physical_type == "INT96":
        return Bounds(all_null=known.has_null_count and known.null_count == rows)
    if (logical := known.logical_type.type) in ("TIMESTAMP", "DATE"):
        unit = (
            86_400 * 10**9 if logical == "DATE" else _NANOSECONDS[json.loads(known.logical_type.to_json())["timeUnit"]]
        )
        return Bounds(known.min_raw * unit, known.max_raw * unit)
    if logical == "STRING":  # As bytes, since a writer may cut them short within a character.
        return Bounds(known.min_raw, known.max_raw)
    plain = logical in ("NONE", "INT") and chunk.physical_type in ("BOOLEAN", "INT32", "INT64", "FLOAT", "DOUBLE")
    return Bounds(known.min, known.max) if plain else Bounds()


class ParquetPart(Part):
    #: The Parquet leaf columns behind each top-level column.
    leaves: dict[str, list[int]]

    def __init__(self, file: File, keys: dict[str, str | None], footer: pq.FileMetaData) -> None:
        self.name, self.file, self.keys, self.version = file.name, file, keys, (*file.version, *keys.items())
        self.footer: pq.FileMetaData | None = footer
        self.role, self.groups = parquet_role(footer), []
        for group in map(footer.row_group, range(footer.num_row_groups)):
            self.groups.append(group.num_rows)
        if self.groups and self.groups[-1] and group.num_columns:
            last = group.column(group.num_columns - 1)
            start = min(filter(None, (last.dictionary_page_offset, last.data_page_offset)), default=0)
            if start + last.total_compressed_size > file.size - footer.serialized_size:
                raise OSError("it is shorter than its footer says")

    @cached_property
    def _end(self) -> tuple[int, int]:
        with blaming(self.name, PARQUET):
            return self.file.size, _end(self.file)[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"footer": None, "decoded": None, "_end": self._end}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a worker, which reads the footer itself."""
        vars(self).update(state)
        who, place = f"A worker on {socket.gethostname()}", self.file.version[0]
        try:
            same = _end(self.file) == self._end
        except OSError as error:
            remedy = "Give it the same credentials." if self.file.system else "Mount it there under the same path."
            raise InputError(f"{who} cannot see {place}: {error.strerror or error}. {remedy}") from error
        if not same:
            raise InputError(f"{who} sees another file at {place}. Give all machines the same, unchanging archive.")
        if not (recent := _recent(*self.file.version, self._end)):
            recent.append(self._footer())
        self.footer = recent[0]

    def _footer(self) -> pq.FileMetaData:
        if self.footer is not None:
            return self.footer
        with blaming(self.name, PARQUET), _reader(self.file, None) as reader:
            return reader.metadata

    def _decode(self, reader: pq.ParquetReader, groups: range, names: Sequence[str], threads: bool) -> pa.Table:
        try:
            leaves = [leaf for name in names for leaf in self.leaves[name]]
            table = reader.read_row_groups(groups, column_indices=leaves, use_threads=threads)
            if table.num_rows != (rows := sum(self.groups[groups.start : groups.stop])):
                raise OSError(f"{table.num_rows} rows where the footer says {rows}")
        except Exception:
            with blaming(f"{self.name}, column {listing(names, 3)}", PARQUET):
                raise
        return table

    def read(self, groups: range, names: Sequence[str], *, threads: bool) -> Iterator[pa.ChunkedArray]:
        rows = sum(self.groups[groups.start : groups.stop])
        tables = self._tables(groups, rows, names, threads)
        for table in _ahead(tables) if threads and rows * len(names) > 16 * _READ_CELLS else tables:
            yield from table.columns
            del table  # The next one can then reuse its memory.

    def _tables(self, groups: range, rows: int, names: Sequence[str], threads: bool) -> Iterator[pa.Table]:
        column_bytes = self.file.size * rows / sum(self.groups) / len(self.leaves)
        step = max(_READ_CELLS // rows, min(8, 2 * pa.cpu_count()) if threads else 1)
        # Very long columns take much memory once decoded, so each call maps only its own.
        stretch = max(int(_MAP_BYTES / column_bytes), step) if rows <= 2 * _READ_CELLS else step
        if self.file.system:
            step = stretch = max(int(_FETCH_BYTES / max(column_bytes, rows)), 1)
        footer = self.footer
        for first in range(0, len(names), stretch):
            mapped = names[first : first + stretch]
            with blaming(self.name, PARQUET), _reader(self.file, footer) as reader:
                footer = reader.metadata
                for start in range(0, len(mapped), step):
                    yield self._decode(reader, groups, mapped[start : start + step], threads)

    def table(self, groups: range, names: Sequence[str], readers: dict[Part, Any]) -> pa.Table | None:
        if self.file.size > _SMALL_BYTES:
            return None
        if self not in readers:
            with blaming(self.name, PARQUET):
                readers[self] = _read_whole(self.file, self.footer)
        return self._decode(readers[self], groups, names, threads=False)

    def slices(self, group: int, name: str, rows: int) -> Iterator[pa.ChunkedArray]:
        with blaming(f"{self.name}, column {name!r}", PARQUET), self.file.open(mapped=False) as source:
            reader, left = _open(source, self.footer, buffer_size=1 << 20), self.groups[group]
            for batch in reader.iter_batches(rows, [group], self.leaves[name], use_threads=False):
                if batch.num_rows != min(rows, left):
                    break
                left -= batch.num_rows
                yield pa.chunked_array(batch.columns)
            if left:
                raise OSError("other rows than the footer says")

    def bounds(self, name: str) -> list[Bounds] | None:
        if name not in self.leaves or pa.types.is_nested(self.layout.types[name]):
            return None
        footer, (leaf,) = self._footer(), self.leaves[name]
        return [_bounds(footer.row_group(group).column(leaf), rows) for group, rows in enumerate(self.groups)]


class Footers:
    """Reads every footer, so that a truncated file is found first and no file's types are assumed."""

    def __init__(self, files: int, *, all_rows: bool) -> None:
        self._lock, self._footer_bytes = threading.Lock(), 0
        self._room = _DECODED_BYTES if all_rows and files >= _MANY_FILES else 0
        self._shapes: dict[object, tuple[Any, dict[str, list[int]]]] = {}
        self._layouts: dict[object, Layout] = {}

    def _part(self, file: File, keys: dict[str, str | None], reader: pq.ParquetReader) -> ParquetPart:
        schema = reader.schema_arrow
        part, shape = ParquetPart(file, keys, reader.metadata), schema.remove_metadata().serialize().to_pybytes()
        if shape not in self._shapes:
            leaves: dict[str, list[int]] = {}
            for leaf, (name, *_) in enumerate(reader.column_paths):
                leaves.setdefault(name, []).append(leaf)
            self._shapes[shape] = vectors(schema), leaves
        lists, part.leaves = self._shapes[shape]
        lengths = lengths_of(lists, part.peek)
        if (key := (shape, *lengths.values(), *keys)) not in self._layouts:
            self._layouts.setdefault(key, Layout.of(schema, file.name, lengths, keys))
        part.layout = self._layouts[key]
        return part

    def _one(self, file: File, keys: dict[str, str | None]) -> tuple[ParquetPart, pa.Table | None]:
        table, whole = None, self._room > 0 and file.size <= _SMALL_BYTES
        with (
            blaming(file.name, PARQUET),
            nullcontext(_read_whole(file, None)) if whole else _reader(file, None) as reader,
        ):
            part = self._part(file, keys, reader)
            if whole and 0 < sum(part.groups) <= _TINY_ROWS and not part.layout.members:
                with suppress(pa.ArrowException, OSError):  # A job that needs the damaged column will say so.
                    table = reader.read_all(use_threads=False)
                    table = table if table.num_rows == sum(part.groups) else None
            with self._lock:
                if table is not None or self._footer_bytes > _FOOTER_BYTES:
                    part.footer = None
                else:
                    self._footer_bytes += reader.metadata.serialized_size
        return part, table

    def parts(self, files: Sequence[tuple[File, dict[str, str | None]]]) -> list[ParquetPart]:
        """Of neighbouring files, each with its partition keys."""
        parts: list[ParquetPart] = []
        for layout, alike in groupby(starmap(self._one, files), lambda each: each[1] is not None and each[0].layout):
            own, tables = zip(*alike, strict=True)
            parts += own
            if layout:
                table, start = pa.concat_tables(tables).combine_chunks(), 0
                for part in own:
                    part.decoded, start = (table, start), start + sum(part.groups)
                with self._lock:
                    self._room -= table.get_total_buffer_size()
        return parts
