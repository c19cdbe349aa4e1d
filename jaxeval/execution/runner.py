"""Running tasks on threads or on a cluster, with results in task order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from jaxeval.errors import InputError
from jaxeval.execution.devices import Device, Wish, describe
from jaxeval.execution.progress import progress_bar
from jaxeval.execution.sorting import Values, sort_pieces
from jaxeval.execution.worker import Call, Done, perform

if TYPE_CHECKING:
    from jaxeval.execution.cluster import Cluster

State = TypeVar("State")


class HasRows(Protocol):
    @property
    def rows(self) -> int: ...


def thread_count(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise InputError(f"--threads is {threads}. Give 1 or more.")
    return threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


class Runner:
    """A job's threads and devices, or its cluster. Leaving the `with` block drops the tasks that have not started."""

    def __init__(
        self,
        threads: int | None = None,
        progress: bool | None = None,
        wish: Wish | None = None,
        cluster: "Cluster | None" = None,
    ) -> None:
        self.cluster, self.threads, self._progress = cluster, thread_count(threads), progress
        self._wish = (wish or Wish()).shared_by(self.slots)
        #: This process's devices. With a cluster it has only the merging to do, and does that on the host.
        self.devices = [Device()] if cluster else [replace(each, keeps=each.gpu) for each in self._wish.devices()]
        self._pool = ThreadPoolExecutor(self.threads, "jaxeval")
        self._ahead: deque[Future[Any]] = deque()
        self._bars = ExitStack()
        self._used: set[tuple[tuple[str, int], tuple[str, int]]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandon()
        self._pool.shutdown(cancel_futures=True)

    def _abandon(self) -> None:
        self._bars.close()
        while self._ahead:
            self._ahead.pop().cancel()

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return self.cluster.slots if self.cluster else self.threads

    def _next(self) -> Done:
        future = self._ahead[0]
        done = self.cluster.result(future) if self.cluster else future.result()
        self._ahead.popleft()
        self._used.add((done.process, done.device))
        return done

    def map(
        self, work: Callable[..., State], tasks: Sequence[HasRows], title: str, *extras: Iterable[Any]
    ) -> Iterator[State]:
        """`work(task, device, *extra)` for each task in order, one map at a time.

        Few tasks run ahead of the consumer, which bounds memory. `work` travels with every task, so what
        differs by task belongs in `extras`.
        """
        self._abandon()  # An earlier map may have ended in an error.
        advance = self._bars.enter_context(progress_bar(title, sum(task.rows for task in tasks), self._progress))
        calls = (Call(work, task, tuple(extra), n) for n, (task, *extra) in enumerate(zip(tasks, *extras, strict=True)))
        for task in tasks:
            while len(self._ahead) <= 2 * self.slots and (call := next(calls, None)):
                if self.cluster:
                    self._ahead.append(self.cluster.submit(call, self._wish))
                else:
                    self._ahead.append(self._pool.submit(perform, call, self.devices))
            yield self._next().state
            advance(task.rows)
        self._bars.close()

    def sort(self, pieces: list[Values]) -> Values:
        return sort_pieces(pieces, self._pool, self.threads)

    def hardware(self) -> dict[str, Any]:
        """The devices that have run tasks so far, and how many of a cluster's workers have."""
        workers = len({process for process, _ in self._used}) if self.cluster else None
        return {"device": describe(name for _, (name, _) in self._used), "workers": workers}
