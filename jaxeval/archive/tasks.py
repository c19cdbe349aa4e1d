"""Cutting an archive into tasks over row ranges, and reading one."""

import sys
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, groupby
from secrets import token_bytes
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive
from jaxeval.archive.columns import Column, as_arrow, cast, instants, numbers
from jaxeval.archive.memory import MemoryPart
from jaxeval.archive.part import Part
from jaxeval.archive.pieces import Piece, tables_of
from jaxeval.archive.shelves import Shelves, Slice
from jaxeval.errors import InputError

Value = TypeVar("Value")

#: Row groups are joined up to this many rows: long columns spread the cost of each call.
TASK_ROWS = 1 << 19
_LEAST_TASK_ROWS = 1 << 16
#: Or up to this many cells, for a task that holds all its columns at once.
_HELD_CELLS, _LEAST_HELD_CELLS = 1 << 25, 1 << 21
#: Small files are joined up to this many cells, and then decoded whole so that only one is open at a time.
_JOINED_CELLS, _JOINED_FILES = 8_000_000, 256
#: Structs and vectors are decoded whole, at several times their size, and so up to this many cells at once.
_NESTED_CELLS = 1 << 23

#: A task reads its labels, features and times apart. Small files stay open for that until its thread takes another.
_open = threading.local()


@dataclass(frozen=True)
class Task:
    """Consecutive rows of an archive."""

    index: int
    pieces: Sequence[Piece]
    #: The place of its first row in the archive.
    start: int
    rows: int
    #: Whether to decode on several threads, because there are too few tasks to go round.
    threads: bool
    #: Tells it from every other task, in any process.
    token: bytes = field(default_factory=token_bytes, repr=False)

    def locate(self, row: int) -> tuple[str, int]:
        """The part that holds one of its rows, and the row's place there."""
        for piece in self.pieces:
            if row < piece.rows:
                break
            row -= piece.rows
        return piece.part.name, int(piece.places(row))

    @property
    def home(self) -> Any:
        """The GPU that these rows are on, if any."""
        piece = self.pieces[0]
        return piece.part.homes[piece.groups.start] if piece.part.homes else None

    def columns(self, names: Sequence[str]) -> Iterator[Sequence[Column]]:
        """For each name in turn, its column from every piece."""
        if len(self.pieces) == 1:
            return ([column] for column in self.pieces[0].read(names, threads=self.threads))
        return zip(*(list(piece.read(names, readers=self._readers)) for piece in self.pieces), strict=True)

    @property
    def _readers(self) -> dict[Part, Any]:
        if getattr(_open, "token", None) != self.token:
            _open.token, _open.readers = self.token, {}
        return _open.readers

    def _runs(self, names: Sequence[str]) -> Iterator[tuple[Piece, Sequence[Column]]]:
        """The columns of like files end to end, with the first of those. Arrow joins them, since they may be many."""
        for layout, alike in groupby(self.pieces, lambda piece: piece.part.layout):
            pieces, readers = list(alike), self._readers
            own = [pieces[0].spelling.get(name, "") for name in names]
            plain = len(set(own) - {"", *layout.keys, *layout.members}) == len(own)
            tables = tables_of(pieces, own, readers) if plain else ((piece, None) for piece in pieces)
            for stacked, some in groupby(tables, lambda each: each[1] is not None):
                run = list(some)
                if stacked:
                    yield run[0][0], pa.concat_tables([table for _, table in run]).combine_chunks().columns
                else:
                    yield from ((piece, list(piece.read(names, readers=readers))) for piece, _ in run)

    def _joined(self, names: Sequence[str]) -> Iterator[Sequence[Column]]:
        """As `columns`, in fewer pieces."""
        if len(self.pieces) == 1:
            return self.columns(names)
        return zip(*(columns for _, columns in self._runs(names)), strict=True)

    def convert(self, name: str, convert: Callable[[Column, Piece], Value]) -> list[Value]:
        """A column in stretches, converted. Where that is refused, the piece given is the one at fault."""
        if len(self.pieces) > 1:
            with suppress(InputError):
                return [convert(column, piece) for piece, (column,) in self._runs([name])]
        return list(map(convert, next(self.columns([name])), self.pieces))

    def numbers(self, name: str) -> NDArray[np.float64]:
        return numbers(next(self._joined([name])), floats=False).astype(np.float64, copy=False)

    def cells(
        self, features: Sequence[str], *, narrow: bool
    ) -> NDArray[Any] | Iterator[NDArray[Any]] | tuple[Any, list[int]]:
        """The features as a row-major matrix where they are stored so, else one column at a time.

        A matrix on a GPU comes whole, with the features' places in it. `narrow` columns keep their types.
        """
        piece = self.pieces[0]
        matrix = piece.part.matrix if isinstance(piece.part, MemoryPart) and len(self.pieces) == 1 else None
        if matrix is None or (isinstance(matrix, np.ndarray) and abs(matrix.strides[0]) <= abs(matrix.strides[1])):
            return (numbers(chunks, floats=not narrow) for chunks in self._joined(features))
        rows = matrix[piece.first_row : piece.first_row + piece.stored]
        rows = rows if (mask := piece.mask()) is None else rows[mask]
        order = [int(name[1:]) for name in features]
        if not isinstance(matrix, np.ndarray):
            return rows, order
        if order == list(range(order[0], order[0] + len(order))):
            return rows[:, order[0] : order[-1] + 1]
        return rows.take(order, axis=1)

    def instants(self, name: str) -> NDArray[np.float64]:
        def times(column: Column, piece: Piece) -> NDArray[np.float64]:
            if doubt := piece.part.layout.unclear_times.get(piece.spelling.get(name, "")):
                raise InputError(doubt)
            try:
                return instants(column)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"Cannot read column {name!r} of {piece.part.name} as times: {error}. "
                    "Store it as timestamps, numbers or ISO 8601 text such as 2026-01-31T23:55:00Z."
                ) from error

        return np.concatenate(self.convert(name, times))

    def table(self, types: dict[str, pa.DataType]) -> list[pa.ChunkedArray]:
        """The named columns as Arrow, each in the given type."""
        table = []
        for (name, kind), columns in zip(types.items(), self.columns(list(types)), strict=False):
            chunks: list[pa.Array] = []
            for piece, column in zip(self.pieces, columns, strict=True):
                try:
                    chunks += cast(as_arrow(column), kind).chunks
                except pa.ArrowException as error:
                    raise InputError(
                        f"Column {name!r} of {piece.part.name} does not fit the {kind} of other files: {error}. "
                        "Store it in one type."
                    ) from error
            table.append(pa.chunked_array(chunks, kind))
        return table


def _held(piece: Piece, target: int, longest: int, shelves: Shelves) -> Iterator[Piece]:
    """Cut to `target` rows. A stored group of over `longest` rows is sliced, which costs a trip through TMPDIR."""
    for each in piece.cut(target):
        if each.stored > longest and each.part.version and not each.slice:
            count = -(-2 * each.stored // target)
            yield from each.sliced(Slice(shelves, -(-each.stored // count)))
        else:
            yield each


def plan(archive: Archive, width: int, workers: int, nested: int = 0) -> list[Task]:
    """Tasks in row order, sized to keep `workers` busy with `width` columns, which lie in `nested` cells a row."""
    rounds = max(1, -(-archive.rows // (TASK_ROWS * workers)))
    target, longest = max(-(-archive.rows // (rounds * workers)), _LEAST_TASK_ROWS), sys.maxsize
    if nested:
        most = max(_NESTED_CELLS // max(width, nested), 1)
        target, longest = min(target, most), 2 * most
    joined, shelves = min(target, _JOINED_CELLS // max(width, 1)), Shelves(workers // 2 + 1)
    bundles: list[list[Piece]] = []
    size = 0
    for part in archive.parts:
        for piece in _held(archive.whole(part), target, longest, shelves):
            if bundles and not part.homes and size + piece.rows <= joined and len(bundles[-1]) < _JOINED_FILES:
                bundles[-1].append(piece)
                size += piece.rows
            else:
                bundles.append([piece])
                size = piece.rows
    return _numbered(bundles, workers)


def _numbered(bundles: Sequence[Sequence[Piece]], workers: int) -> list[Task]:
    sizes = [sum(piece.rows for piece in bundle) for bundle in bundles]
    threads, starts = len(bundles) < workers, [0, *accumulate(sizes)]
    return [Task(index, bundle, starts[index], sizes[index], threads) for index, bundle in enumerate(bundles)]


def finer(tasks: Sequence[Task], width: int, workers: int) -> list[Task]:
    """The same cut further, for work that holds all of a task's columns at once and does much with each."""
    share, width = -(-sum(task.rows for task in tasks) // workers), max(width, 1)
    target = max(min(_HELD_CELLS // width, max(share, _LEAST_HELD_CELLS // width)), 1)
    held = partial(_held, target=target, longest=3 * _HELD_CELLS // width // 2, shelves=Shelves(workers // 2 + 1))
    cut = ([task.pieces] if task.pieces[1:] else list(zip(held(task.pieces[0]))) for task in tasks)
    return _numbered([bundle for bundles in cut for bundle in bundles], workers)


def group_of(tasks: Sequence[Task], row: int) -> Task:
    """The least that must be read for this row of the archive."""
    task = tasks[bisect_right(tasks, row, key=lambda task: task.start) - 1]
    start = task.start
    for piece in (each for whole in task.pieces for each in whole.cut(1)):
        if row < start + piece.rows:
            break
        start += piece.rows
    return Task(task.index, [piece], start, piece.rows, threads=False)


def usual_rows(tasks: Sequence[Task]) -> tuple[int, int]:
    """The task length that covers the most rows, and how many rows that is."""
    covered: Counter[int] = Counter()
    for task in tasks:
        covered[task.rows] += task.rows
    return covered.most_common(1)[0] if tasks else (0, 0)
