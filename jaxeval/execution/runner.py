"""Running tasks on threads, with results in task order."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from jaxeval.errors import InputError
from jaxeval.execution.progress import progress_bar

_LEAST_SORTED_APART = 1 << 17


class HasRows(Protocol):
    @property
    def rows(self) -> int: ...


Task = TypeVar("Task", bound=HasRows)
State = TypeVar("State")
Values = NDArray[np.float64]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner:
    """A job's threads. Leaving the `with` block drops the tasks that have not started."""

    def __init__(self, threads: int | None = None, progress: bool | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"--threads is {threads}. Give 1 or more.")
        self.threads = threads or _cores()
        self._progress = progress
        self._pool = ThreadPoolExecutor(self.threads, "jaxeval")
        self._bars = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.close()
        self._pool.shutdown(cancel_futures=True)

    def map(self, work: Callable[[Task], State], tasks: Sequence[Task], title: str) -> Iterator[State]:
        """Each task's state in order. Few tasks run ahead of the consumer, which bounds memory."""
        advance = self._bars.enter_context(progress_bar(title, sum(task.rows for task in tasks), self._progress))

        def tracked(task: Task) -> State:
            state = work(task)
            advance(task.rows)
            return state

        ahead: deque[Future[State]] = deque()
        for task in tasks:
            ahead.append(self._pool.submit(tracked, task))
            if len(ahead) > 2 * self.threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
        self._bars.close()

    def sort(self, pieces: list[Values]) -> Values:
        """The pieces as one sorted array; they are reordered on the way.

        They are halved by value until each thread has a range of its own to gather and sort.
        """
        run = np.empty(sum(map(len, pieces)))
        ranges = [pieces]
        while len(ranges) < self.threads and len(run) > len(ranges) * _LEAST_SORTED_APART:
            ranges = [half for some in ranges for half in self._halve(some)]
        ends = np.cumsum([sum(map(len, some)) for some in ranges])
        list((self._pool.map if len(ranges) > 1 else map)(_sort_into, ranges, np.split(run, ends[:-1])))
        return run

    def _halve(self, pieces: list[Values]) -> tuple[list[Values], list[Values]]:
        sample = np.sort(np.concatenate([piece[::1009] for piece in pieces]))
        pivot = sample[len(sample) // 2] if len(sample) else 0.0

        def part(piece: Values) -> list[Values]:
            if 0 < (under := np.count_nonzero(piece < pivot)) < len(piece):
                piece.partition(under)
            return np.split(piece, [under])

        halves = list(self._pool.map(part, pieces))
        return [low for low, _ in halves], [high for _, high in halves]


def _sort_into(pieces: list[Values], out: Values) -> None:
    np.concatenate(pieces, out=out).sort()
