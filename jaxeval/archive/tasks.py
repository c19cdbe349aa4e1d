"""Cutting an archive into tasks over row ranges, and reading one."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from secrets import token_bytes
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive
from jaxeval.archive.columns import Column, as_arrow, cast, instants, numbers
from jaxeval.archive.memory import MemoryPart
from jaxeval.archive.part import Part
from jaxeval.errors import InputError

#: Row groups are joined up to this many rows: long columns spread the cost of each call.
TASK_ROWS = 1 << 19
_LEAST_TASK_ROWS = 1 << 16
#: Or up to this many cells, for a task that holds all its columns at once.
_HELD_CELLS, _LEAST_HELD_CELLS = 1 << 25, 1 << 21
#: Small files are joined up to this many cells, and then decoded whole so that only one is open at a time.
_JOINED_CELLS = 8_000_000


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one part."""

    part: Part
    groups: range
    first_row: int
    rows: int
    spelling: dict[str, str]

    def read(self, names: Sequence[str], *, threads: bool = False) -> Iterator[Column]:
        own = [self.spelling[name] for name in names if name in self.spelling]
        columns = self.part.read(self.groups, own, threads=threads)
        for name in names:
            yield next(columns) if name in self.spelling else pa.chunked_array([pa.nulls(self.rows)])

    def cut(self, target: int) -> Iterator["Piece"]:
        """Into pieces of up to `target` rows, or of one longer group."""
        sizes, first, first_row, rows = self.part.groups, self.groups.start, self.first_row, 0
        for group in self.groups:
            rows += sizes[group]
            if rows and (group + 1 == self.groups.stop or self.part.homes or rows + sizes[group + 1] > target):
                yield Piece(self.part, range(first, group + 1), first_row, rows, self.spelling)
                first, first_row, rows = group + 1, first_row + rows, 0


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
        return piece.part.name, piece.first_row + row

    @property
    def home(self) -> Any:
        """The GPU that these rows are on, if any."""
        piece = self.pieces[0]
        return piece.part.homes[piece.groups.start] if piece.part.homes else None

    def columns(self, names: Sequence[str]) -> Iterator[Sequence[Column]]:
        """For each name in turn, its column from every piece."""
        if len(self.pieces) == 1:
            return ([column] for column in self.pieces[0].read(names, threads=self.threads))
        return zip(*(list(piece.read(names)) for piece in self.pieces), strict=True)

    def numbers(self, name: str) -> NDArray[np.float64]:
        return numbers(next(self.columns([name])), floats=False).astype(np.float64, copy=False)

    def cells(
        self, features: Sequence[str], *, narrow: bool
    ) -> NDArray[Any] | Iterator[NDArray[Any]] | tuple[Any, list[int]]:
        """The features as a row-major matrix where they are stored so, else one column at a time.

        A matrix on a GPU comes whole, with the features' places in it. `narrow` columns keep their types.
        """
        piece = self.pieces[0]
        matrix = piece.part.matrix if isinstance(piece.part, MemoryPart) else None
        if matrix is None or (isinstance(matrix, np.ndarray) and abs(matrix.strides[0]) <= abs(matrix.strides[1])):
            return (numbers(chunks, floats=not narrow) for chunks in self.columns(features))
        rows = matrix[piece.first_row : piece.first_row + piece.rows]
        order = [int(name[1:]) for name in features]
        if not isinstance(matrix, np.ndarray):
            return rows, order
        if order == list(range(order[0], order[0] + len(order))):
            return rows[:, order[0] : order[-1] + 1]
        return rows.take(order, axis=1)

    def instants(self, name: str) -> NDArray[np.float64]:
        times = []
        for piece in self.pieces:
            try:
                times.append(instants(next(piece.read([name]))))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"Cannot read column {name!r} of {piece.part.name} as times: {error}. "
                    "Store it as timestamps, numbers or ISO 8601 text such as 2026-01-31T23:55:00Z."
                ) from error
        return np.concatenate(times)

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


def plan(archive: Archive, width: int, workers: int) -> list[Task]:
    """Tasks in row order, sized to keep `workers` busy with `width` columns."""
    rounds = max(1, -(-archive.rows // (TASK_ROWS * workers)))
    target = max(-(-archive.rows // (rounds * workers)), _LEAST_TASK_ROWS)
    joined = min(target, _JOINED_CELLS // max(width, 1))
    bundles: list[list[Piece]] = []
    size = 0
    for part in archive.parts:
        whole = Piece(part, range(len(part.groups)), 0, sum(part.groups), archive.spellings[part.layout])
        for piece in whole.cut(target):
            if bundles and not part.homes and size + piece.rows <= joined:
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
    target = min(_HELD_CELLS // width, max(share, _LEAST_HELD_CELLS // width))
    cut = ([task.pieces] if task.pieces[1:] else list(zip(task.pieces[0].cut(target))) for task in tasks)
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
