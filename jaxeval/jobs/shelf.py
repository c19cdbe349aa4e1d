"""An archive's windows period by period, from one reading of it in whatever order it is stored.

Tasks are read earliest first, a few columns at a time, and a period is handed on once every task that reaches into it
is in. So an archive in time order stays in memory, and any other waits on disk.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.tasks import Task
from jaxeval.archive.zones import Micros
from jaxeval.curves.order import Track
from jaxeval.curves.spill import Spill
from jaxeval.density.rows import columns_of
from jaxeval.density.tiles import LEAST_TILE_ROWS
from jaxeval.execution.runner import Runner
from jaxeval.jobs.seasons import cells_of, to_micros
from jaxeval.jobs.source import Reader, Source
from jaxeval.jobs.tracking import members_of
from jaxeval.numbering import by_number

#: The cells that are read at once, and the most cells and rows in a batch.
_BLOCK_CELLS, _BATCH_CELLS, _BATCH_ROWS = 1 << 21, 1 << 24, 1 << 17


class Windows(NamedTuple):
    #: A row for each input. It may run on beyond the windows, with zeros.
    cells: NDArray[Any]
    #: Their `time`, `device` (a place in the shelf's names), `code` and `row` in the archive.
    track: Track

    @property
    def rows(self) -> int:
        return len(self.track["time"])

    def only(self, rows: NDArray[np.bool_]) -> "Windows":
        places = np.flatnonzero(rows)
        return Windows(self.cells.take(places, axis=1), {name: each[places] for name, each in self.track.items()})


def joined_windows(some: Sequence[Windows]) -> Windows:
    track = {name: np.concatenate([each.track[name] for each in some]) for name in some[0].track}
    return Windows(np.concatenate([each.cells[:, : each.rows] for each in some], axis=1), track)


def _micros(reader: Reader, task: Task) -> Micros:
    assert reader.clock
    return to_micros(reader.clock.read(task), reader.clock)


def _reach(reader: Reader, task: Task, _device: object) -> tuple[int, int, bool, list[str]]:
    times = _micros(reader, task)
    return int(times.min()), int(times.max()), bool((times[1:] >= times[:-1]).all()), members_of(reader, task).names


class _Read(NamedTuple):
    """Some of a task's columns or, with none, its track."""

    task: Task
    columns: Sequence[str]
    #: Its share of the task, for the progress bar.
    rows: int
    in_order: bool


def _by_period(reader: Reader, edges: Micros, read: _Read, _device: object) -> Any:
    task, periods, order = read.task, None, None
    if not (read.in_order and read.columns):
        periods = edges.searchsorted(_micros(reader, task), "right")
        order = None if read.in_order else by_number(periods, len(edges) + 1)
    if read.columns:
        cells = cells_of(replace(reader, columns=read.columns), task, narrow=False)
        columns = [np.asarray(column) for column in columns_of(cells)]
        if order is None:
            return columns
        block = _matrix(len(columns), task.rows, np.result_type(np.float32, *{each.dtype for each in columns}))
        for line, column in zip(block, columns, strict=True):
            np.take(column.astype(block.dtype, copy=False), order, out=line, mode="clip")
        return block
    assert reader.clock
    names, places = members_of(reader, task)
    track: Track = {"time": reader.clock.read(task), "device": places, "code": reader.codes(task)}
    track["row"] = np.arange(task.start, task.start + task.rows)
    starts = np.bincount(np.asarray(periods), minlength=len(edges)).cumsum()
    return names, starts, track if order is None else {name: each[order] for name, each in track.items()}


def _matrix(lines: int, length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """From Arrow's pool, which reuses memory and aligns it so that JAX shares it."""
    return np.frombuffer(pa.allocate_buffer(lines * length * dtype.itemsize), dtype).reshape(lines, length)


@dataclass
class _Shelved:
    """A task's windows in order of period. Each block gives some columns."""

    starts: NDArray[np.intp]
    track: dict[str, Callable[[], Any]]
    blocks: list[Callable[[], Any]] = field(default_factory=list)
    dtype: np.dtype[Any] = field(default=np.dtype(np.float32))
    held_bytes: int = 0


class Batch(NamedTuple):
    """Some of a period's windows, not yet copied together."""

    spans: list[tuple[_Shelved, int, int]]
    rows: int
    width: int
    #: With its padding: one of few, so that kernels seldom compile again.
    length: int

    def windows(self) -> Windows:
        cells, at = _matrix(self.width, self.length, np.result_type(*{each.dtype for each, *_ in self.spans})), 0
        for shelved, start, stop in self.spans:
            lines = iter(cells[:, at : (at := at + stop - start)])
            for block in shelved.blocks:
                for column, line in zip(block(), lines, strict=False):
                    line[:] = column[start:stop]
        cells[:, at:] = 0
        names = self.spans[0][0].track
        track = {name: np.concatenate([each.track[name]()[a:b].copy() for each, a, b in self.spans]) for name in names}
        return Windows(cells, track)


class Shelf:
    def __init__(self, source: Source, runner: Runner, budget: int) -> None:
        """The source's reader has a clock. Windows beyond `budget` bytes wait on disk."""
        self._source, self._runner, self._room, self._disk = source, runner, budget, Spill()
        self._firsts, self._in_order, self.last, names = [], [], -(2**63), set[str]()
        for first, last, in_order, own in runner.map(partial(_reach, source.reader), source.tasks, "Reading times"):
            self._firsts.append(first)
            self._in_order.append(in_order)
            self.last = max(self.last, last)
            names.update(own)
            if source.reader.groups:
                source.reader.groups.require_few(len(names))
        #: The devices' names in order, and the first time in microseconds.
        self.names, self.first = sorted(names), min(self._firsts)

    def _keep(self, shelved: _Shelved, block: Any) -> Callable[[], Any]:
        """`block` is a matrix, or a list of columns."""
        if (size := sum(column.nbytes for column in block)) <= self._room:
            self._room, shelved.held_bytes = self._room - size, shelved.held_bytes + size
            return lambda: block
        stored, lines = self._disk.keep(np.asarray(block).ravel()), len(block)
        return lambda: stored().reshape(lines, -1)

    def _reads(self, task: Task) -> list[_Read]:
        columns, step = self._source.columns, max(_BLOCK_CELLS // task.rows, 1)
        cuts = [*range(0, len(columns), step), len(columns)]
        shares = np.diff(np.array(cuts) * task.rows // len(columns)).tolist()
        blocks = zip(pairwise([0, *cuts]), [0, *shares], strict=True)
        return [_Read(task, columns[a:b], share, self._in_order[task.index]) for (a, b), share in blocks]

    def _shelve(self, starts: NDArray[np.intp], track: Track, blocks: Iterable[Any]) -> _Shelved:
        shelved = _Shelved(starts, {})
        for name, values in track.items():
            shelved.track[name] = partial(_first_line, self._keep(shelved, values[None]))
        for block in blocks:
            shelved.dtype = np.result_type(shelved.dtype, *{column.dtype for column in block})
            shelved.blocks.append(self._keep(shelved, block))
        return shelved

    def _left(self, shelf: list[_Shelved], period: int) -> Iterator[_Shelved]:
        """The tasks that reach into this period or later. Of one that is mostly done, only the rest stays in memory."""
        for each in shelf:
            done, rows = each.starts[[period, -1]]
            if done < rows and not (each.held_bytes and 2 * done > rows):
                yield each
                continue
            self._room += each.held_bytes
            if done < rows:
                track = {name: stored()[done:].copy() for name, stored in each.track.items()}
                blocks = (np.array([column[done:] for column in each.blocks.pop(0)()]) for _ in range(len(each.blocks)))
                yield self._shelve((each.starts - done).clip(0), track, blocks)

    def _batches(self, shelf: list[_Shelved], period: int) -> list[Batch]:
        spans = [(each, int(each.starts[period]), int(each.starts[period + 1])) for each in shelf]
        total, width = sum(stop - start for _, start, stop in spans), len(self._source.columns)
        most = min(max(_BATCH_CELLS // width, LEAST_TILE_ROWS), _BATCH_ROWS)
        size = -(-total // max(-(-total // most), 1))
        step = max(LEAST_TILE_ROWS, most // 8)
        length = LEAST_TILE_ROWS if size <= LEAST_TILE_ROWS else -(-size // step) * step
        cut: list[list[tuple[_Shelved, int, int]]] = []
        room = 0
        for shelved, start, stop in spans:
            while start < stop:
                if not room:
                    cut.append([])
                    room = size
                cut[-1].append((shelved, start, end := min(stop, start + room)))
                room, start = room - (end - start), end
        return [Batch(own, sum(stop - start for _, start, stop in own), width, length) for own in cut]

    def periods(self, edges: Micros) -> Iterator[tuple[int, list[Batch]]]:
        """Each period that has windows, by its number."""
        order, numbers = np.argsort(self._firsts, kind="stable"), {name: n for n, name in enumerate(self.names)}
        reads = [self._reads(self._source.tasks[place]) for place in order]
        work = partial(_by_period, self._source.reader, edges)
        found = self._runner.map(work, [each for own in reads for each in own], "Backtesting", resumable=False)
        # The first period that each task reaches into.
        begins = [*(edges.searchsorted(np.array(self._firsts)[order], "right") - 1).tolist(), len(edges) - 1]
        shelf: list[_Shelved] = []
        for own, (begin, whole) in zip(reads, pairwise(begins), strict=True):
            names, starts, track = next(found)
            track["device"] = np.array([numbers[name] for name in names], np.int32)[track["device"]]
            shelf.append(self._shelve(starts, track, islice(found, len(own) - 1)))
            for period in range(begin, whole):
                if batches := self._batches(shelf, period):
                    yield period, batches
                del batches
            shelf = list(self._left(shelf, whole))
        next(found, None)


def _first_line(block: Callable[[], Any]) -> Any:
    return block()[0]
