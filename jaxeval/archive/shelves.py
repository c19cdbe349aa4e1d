"""Decoded columns set aside in a file that has no name, and so is private and outlives no process."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import IO, Any, NamedTuple

import pyarrow as pa

from jaxeval.archive.nested import lengths_of, vectors
from jaxeval.archive.part import Layout, Part

#: A file takes one write at a time, so threads spread theirs over this many.
_FILES = 4


class Place(NamedTuple):
    """Where a column lies."""

    file: IO[bytes]
    start: int
    size: int

    def get(self) -> pa.ChunkedArray:
        stored, done = pa.allocate_buffer(self.size), 0
        while done < self.size:
            done += os.preadv(self.file.fileno(), [memoryview(stored)[done:]], self.start + done)
        return pa.ipc.open_stream(stored).read_all().column(0)


class Scratch:
    """Its places can be read for as long as it lives."""

    def __init__(self) -> None:
        self._lock, self._files, self._sizes, self._turn = threading.Lock(), list[IO[bytes]](), [0] * _FILES, 0

    def _room(self, size: int) -> Place:
        with self._lock:
            if (turn := self._turn) == len(self._files):
                self._files.append(tempfile.TemporaryFile())  # noqa: SIM115
                weakref.finalize(self, self._files[turn].close)
            self._turn, self._sizes[turn] = (turn + 1) % _FILES, self._sizes[turn] + size
            return Place(self._files[turn], self._sizes[turn] - size, size)

    def put(self, column: pa.Array | pa.ChunkedArray) -> Place:
        sink, table = pa.BufferOutputStream(), pa.table([column], [""])
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        stored, done = sink.getvalue(), 0
        place = self._room(stored.size)
        while done < place.size:
            done += os.pwrite(place.file.fileno(), stored[done:], place.start + done)
        return place

    def put_all(self, batches: Iterable[pa.RecordBatch], width: int) -> tuple[list[int], list[list[Place]]]:
        """The rows of each batch, and for each column its place in each."""
        groups, places = [], [list[Place]() for _ in range(width)]
        for batch in batches:
            groups.append(batch.num_rows)
            for own, column in zip(places, batch.columns, strict=False):
                own.append(self.put(column))
        return groups, places


class ScratchPart(Part):
    """A file that can only be read from its start, such as CSV, read once."""

    travels = False

    def __init__(
        self,
        name: str,
        keys: dict[str, str | None],
        schema: pa.Schema,
        scratch: Scratch,
        groups: list[int],
        places: list[list[Place]],
    ) -> None:
        self.name, self.keys, self._scratch, self.groups = name, keys, scratch, groups
        self._places = dict(zip(schema.names, places, strict=True))
        self.layout = Layout.of(schema, name, lengths_of(vectors(schema), self.peek), keys)

    def read(self, groups: range, names: Sequence[str], *, threads: bool) -> Iterator[pa.ChunkedArray]:
        for name in names:
            columns = map(Place.get, self._places[name][groups.start : groups.stop])
            yield pa.chunked_array([chunk for column in columns for chunk in column.chunks])


class _Shelf:
    """A row group that is too long to hold. Its tasks decode each column once between them, and take their slices."""

    def __init__(self) -> None:
        self.scratch = Scratch()
        self._locks: dict[str, threading.Lock] = {}
        self.places: dict[str, list[Place]] = {}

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
        return (shelf.places[name][self.number].get() for name in names)
