"""Where a job runs: the options that say so, and the runner that they give for its data."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jaxeval.archive.archive import Archive
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import destination
from jaxeval.archive.tasks import Task
from jaxeval.errors import InputError
from jaxeval.execution.arrays import admit
from jaxeval.execution.checkpoints import Checkpoints, resume_after
from jaxeval.execution.devices import Wish, parse_device
from jaxeval.execution.runner import Runner, thread_count

#: What a core spends on sorting one score, and an estimate of what it spends on sending a GPU four bytes.
_SORT_SECONDS = 25e-9
_SEND_SECONDS = 0.5e-9


def _rows_of(task: Task) -> Any:
    pieces = [(each.part.name, each.part.version, each.first_row, each.rows, each.spelling) for each in task.pieces]
    return task.index, task.start, pieces


class Hardware:
    def __init__(
        self, device: str, scheduler: str | None, executor: Any, threads: int | None, progress: bool | None
    ) -> None:
        if scheduler is not None and executor is not None:
            raise InputError("`scheduler` and `executor` each say where tasks run. Give one of them.")
        if not isinstance(scheduler, str | None):
            raise InputError("`scheduler` is an address. Give a Dask client or another executor as `executor`.")
        if executor is not None and not hasattr(executor, "submit"):
            raise InputError(
                f"`executor` is a {type(executor).__name__}. Give a Dask client or a concurrent.futures executor, "
                "or an address as `scheduler`."
            )
        self._choice, self._scheduler, self._executor = parse_device(device), scheduler, executor
        self.threads, self._progress = thread_count(threads), progress
        self._remote = scheduler is not None or executor is not None
        if self._choice == "gpu" and not self._remote:
            Wish("gpu").devices()  # Before the footers of a large archive are read.

    def admit(self, data: Any) -> Any:
        return admit(data, self._choice)

    def _wish(self, archives: Sequence[Archive], features: int, cell_seconds: float, sorts: bool) -> Wish:
        if any(archive.is_resident for archive in archives):
            return Wish("gpu" if self._choice == "auto" else self._choice, kernels=True)
        saving = 0.0
        for archive in archives:
            # Cells in memory reach a core's kernel about as quickly as they could be sent.
            per_row = features * (cell_seconds - _SEND_SECONDS) if archive.files else 0.0
            saving += archive.rows * (per_row + sorts * _SORT_SECONDS)
        return Wish(self._choice, kernels=features > 0, saving=saving)

    def _checkpoints(self, archives: Sequence[Archive], place: Path | None) -> Checkpoints | None:
        """Nothing tells whether data in memory is what a stopped job had."""
        if (after := resume_after()) is None or any(part.version is None for each in archives for part in each.parts):
            return None
        subject = [name if "://" in name else os.path.abspath(name) for name in (each.name for each in archives)]
        return Checkpoints(subject, _rows_of, after, place, quiet=self._progress is False)

    @contextmanager
    def runner(
        self,
        archives: Sequence[Archive],
        features: int = 0,
        cell_seconds: float = 0.0,
        *,
        sorts: bool = False,
        parts: PathLike | None = None,
    ) -> Iterator[Runner]:
        """For a job whose kernels take `cell_seconds` of a core for each of a window's `features`.

        `parts` is the folder that a cluster's workers would write.
        """
        with ExitStack() as stack:
            cluster = None
            if self._remote and all(archive.travels for archive in archives):
                from jaxeval.execution.cluster import open_cluster

                cluster = stack.enter_context(open_cluster(self._scheduler, self._executor, self.threads))
                cluster.require_paths([file for archive in archives for file in archive.files])
            elif self._remote:
                archives[0].notes.append(
                    "Workers read only Parquet and Arrow files, so with other data this job ran here."
                )
            wish = self._wish(archives, features, cell_seconds, sorts and cluster is None)
            checkpoints = self._checkpoints(archives, destination(parts).parent if cluster and parts else None)
            yield stack.enter_context(Runner(self.threads, self._progress, wish, cluster, checkpoints))
