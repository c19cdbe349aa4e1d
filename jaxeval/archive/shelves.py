"""Decoded columns set aside in a file that has no name, and so is private and outlives no process."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from jaxeval.archive.nested import lengths_of, vectors
from jaxeval.archive.part import Layout, Part

#: Where a column lies, and its type.
_Place = tuple[int, int, pa.DataType]


class Scratch:
    def __init__(self) -> None:
        self._file, self._lock, self._size = tempfile.TemporaryFile(), threading.Lock(), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, column: pa.ChunkedArray) -> _Place:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, pa.schema([("", column.type)])) as writer:
            writer.write_table(pa.table([column], [""]))
        stored = sink.getvalue()
        with self._lock:
            start, self._size = self._size, self._size + stored.size
        done = 0
        while done < stored.size:
            done += os.pwrite(self._file.fileno(), stored[done:], start + done)
        return start, stored.size, column.type

    def get(self, place: _Place) -> pa.ChunkedArray:
        stored, done = pa.allocate_buffer(place[1]), 0
        while done < stored.size:
            done += os.preadv(self._file.fileno(), [memoryview(stored)[done:]], place[0] + done)
        return pa.ipc.open_stream(stored).read_all().column(0)


class ScratchPart(Part):
    """A file that can only be read from its start, such as CSV, read once."""

    travels = False

    def __init__(
        self, name: str, keys: dict[str, str | None], schema: pa.Schema, batches: Iterable[Any], scratch: Scratch
    ) -> None:
        self.name, self.keys, self._scratch, self.groups = name, keys, scratch, []
        self._places: dict[str, list[_Place]] = {name: [] for name in schema.names}
        for batch in batches:
            self.groups.append(batch.num_rows)
            for own, column in zip(schema.names, batch.columns, strict=True):
                self._places[own].append(scratch.put(pa.chunked_array([column])))
        self.layout = Layout.of(schema, name, lengths_of(vectors(schema), self.peek), keys)

    def read(self, groups: range, names: Sequence[str], *, threads: bool) -> Iterator[pa.ChunkedArray]:
        for name in names:
            columns = map(self._scratch.get, self._places[name][groups.start : groups.stop])
            yield pa.chunked_array([chunk for column in columns for chunk in column.chunks])


class _Shelf:
    """A row group that is too long to hold. Its tasks decode each column once between them, and take their slices."""

    def __init__(self) -> None:
        self.scratch = Scratch()
        self._locks: dict[str, threading.Lock] = {}
        self.places: dict[str, list[_Place]] = {}

    def fill(self, names: Sequence[str], slices: Callable[[str], Iterable[pa.ChunkedArray]]) -> None:
        for wait in (False, True):  # First the columns that no other task is at.
            for name in names:
                lock = self._locks.setdefault(name, threading.Lock())
                if name not in self.places and lock.acquire(wait):
                    try:
                        if name not in self.places:
                            self.places[name] = list(map(self.scratch.put, slices(name)))
                    finally:
                        lock.release()


class Shelves:
    """Tasks come in order, so only the latest few groups are kept."""

    def __init__(self, most: int) -> None:
        self._lock, self._shelf = threading.Lock(), lru_cache(most)(lambda *_key: _Shelf())

    def __reduce__(self) -> tuple[Any, ...]:
        return _workers_shelves, ()

    def get(self, *key: object) -> _Shelf:
        with self._lock:
            return self._shelf(*key)


@cache
def _workers_shelves() -> Shelves:
    return Shelves(2)


class Slice(NamedTuple):
    """One of the runs of `rows` rows in a group."""

    shelves: Shelves
    rows: int
    number: int = 0

    def read(self, part: Part, group: int, names: Sequence[str]) -> Iterator[pa.ChunkedArray]:
        shelf = self.shelves.get(part.version, group, self.rows)
        shelf.fill(names, lambda name: part.slices(group, name, self.rows))
        return (shelf.scratch.get(shelf.places[name][self.number]) for name in names)
