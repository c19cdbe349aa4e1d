"""Running tasks on threads or on a cluster, with results in task order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from jaxeval.errors import InputError
from jaxeval.execution.checkpoints import Checkpoints
from jaxeval.execution.devices import Device, Wish, describe
from jaxeval.execution.progress import progress_bar
from jaxeval.execution.sorting import Values, sort_pieces
from jaxeval.execution.worker import Call, Done, perform

if TYPE_CHECKING:
    from jaxeval.execution.cluster import Cluster

State = TypeVar("State")
_Seat = tuple[tuple[str, int], tuple[str, int]]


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
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.cluster, self.threads, self._progress = cluster, thread_count(threads), progress
        self._wish = (wish or Wish()).shared_by(self.slots)
        #: This process's devices. With a cluster it has only the merging to do, and does that on the host.
        self.devices = [Device()] if cluster else [replace(each, keeps=each.gpu) for each in self._wish.devices()]
        self._pool = ThreadPoolExecutor(self.threads, "jaxeval")
        self._checkpoints = checkpoints
        self._ahead: deque[tuple[Call, Future[Any] | Done]] = deque()
        self._bars = ExitStack()
        #: The processes and devices that ran tasks for this job, and for the stopped one that it resumes.
        self._used, self._used_before = set[_Seat](), set[_Seat]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._abandon()
        if self._checkpoints:
            self._checkpoints.close(finished=failure is None)
        self._pool.shutdown(cancel_futures=True)

    def _abandon(self) -> None:
        self._bars.close()
        while self._ahead:
            if not isinstance(future := self._ahead.pop()[1], Done):
                future.cancel()

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return self.cluster.slots if self.cluster else self.threads

    def _start(self, call: Call, checkpoints: Checkpoints | None) -> Future[Any] | Done:
        if checkpoints and (done := checkpoints.restore(call)):
            return done
        return self.cluster.submit(call, self._wish) if self.cluster else self._pool.submit(perform, call, self.devices)

    def _next(self, checkpoints: Checkpoints | None) -> Done:
        call, started = self._ahead[0]
        if isinstance(started, Done):
            done = started
        else:
            done = self.cluster.result(started) if self.cluster else started.result()
            if checkpoints:
                checkpoints.keep(call, done)
        self._ahead.popleft()
        (self._used_before if done is started else self._used).add((done.process, done.device))
        return done

    def map(
        self,
        work: Callable[..., State],
        tasks: Sequence[HasRows],
        title: str,
        *extras: Iterable[Any],
        resumable: bool = True,
    ) -> Iterator[State]:
        """`work(task, device, *extra)` for each task in order, one map at a time.

        Few tasks run ahead of the consumer, which bounds memory. `work` travels with every task, so what
        differs by task belongs in `extras`. A long job keeps each result on disk to resume from, unless it is
        not `resumable`: too large to be worth that, or not determined by the call and the files that the task reads.
        """
        self._abandon()  # An earlier map may have ended in an error.
        if checkpoints := self._checkpoints if resumable else None:
            checkpoints.begin(title, work, self._wish.choice if self.cluster else [self.devices[0].name])
        advance = self._bars.enter_context(progress_bar(title, sum(task.rows for task in tasks), self._progress))
        calls = (Call(work, task, tuple(extra), n) for n, (task, *extra) in enumerate(zip(tasks, *extras, strict=True)))
        for task in tasks:
            while len(self._ahead) <= 2 * self.slots and (call := next(calls, None)):
                self._ahead.append((call, self._start(call, checkpoints)))
            yield self._next(checkpoints).state
            advance(task.rows)
        self._bars.close()

    def sort(self, pieces: list[Values]) -> Values:
        return sort_pieces(pieces, self._pool, self.threads)

    def hardware(self) -> dict[str, Any]:
        """The devices that have run tasks so far, and how many of a cluster's workers have."""
        used = self._used or self._used_before
        workers = len({process for process, _ in used}) if self.cluster else None
        return {"device": describe(name for _, (name, _) in used), "workers": workers}
