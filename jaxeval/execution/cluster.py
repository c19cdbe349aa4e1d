"""Sending tasks to a Dask cluster or any other executor, and saying why when that fails."""

import logging
import os
import pickle
import pkgutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jaxeval
from jaxeval.errors import InputError
from jaxeval.execution import process
from jaxeval.execution.devices import Wish
from jaxeval.execution.worker import Call, Done, perform_sent, require_version

_CONNECT_SECONDS = 5
#: How often the scheduler is asked for its workers, and how long it may have none.
_POLL_SECONDS = 1.0
_NO_WORKERS_SECONDS = 20.0
#: Each worker looks for about this many of a job's paths before the job starts. Tasks find the rest.
_SAMPLED_PATHS = 100

_LOST = "Lost the Dask scheduler: it stopped, restarted or dropped the job. See its log, and run the job again."


@contextmanager
def _explained() -> Iterator[None]:
    """Dask's errors go by name here, since other executors work without it."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"A worker lacks a package ({error}). Install the same jaxeval there.") from error
    except Exception as error:
        if isinstance(error, CancelledError) or type(error).__name__ in ("ClosedClientError", "CommClosedError"):
            raise ConnectionError(_LOST) from error
        if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
            raise ChildProcessError(
                "Workers died running a task, perhaps for lack of memory. See their logs."
            ) from error
        raise


def _absent(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not os.path.exists(path)]


@contextmanager
def _client(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. Install the cluster extra: pip install '.[cluster]' in jaxeval's folder."
        ) from error
    if process.owned:  # Dask logs a traceback for each thing that it loses, which would bury the one message.
        logging.disable(logging.ERROR)
    try:
        if not address.strip():  # Dask would start a cluster of its own.
            raise ValueError("the address is empty")
        client = Client(address.strip(), timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = f"nothing answered in {_CONNECT_SECONDS:g} s" if isinstance(error, OSError) else error
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r}: {cause}. "
            "Check that it is running, and give its address, such as tcp://HOST:8786."
        ) from error
    with client:
        yield client


class Cluster:
    def __init__(self, executor: Any, slots: int) -> None:
        """`executor` is a Dask client or an Executor. It is taken to run `slots` tasks at once unless Dask knows."""
        #: Whether the job has all of a Dask cluster; an executor may be held to some of its workers.
        self._whole = hasattr(executor, "get_executor")
        self._executor = executor.get_executor(pure=False) if self._whole else executor
        self._client: Any = executor if self._whole else getattr(executor, "_client", None)
        self.slots = slots
        self._polled = self._staffed = time.monotonic()
        self._poll()
        if self._whole:
            # With a function from the standard library, so that a machine without jaxeval can answer too.
            ask = (pkgutil.resolve_name, "jaxeval:__version__")
            for worker, version in executor.run(*ask, on_error="return").items():
                require_version(version, jaxeval.__version__, f"The worker at {worker}")
            try:
                version = executor.run_on_scheduler(*ask)
            except ImportError as error:
                version = error
            require_version(version, jaxeval.__version__, "The scheduler")

    def require_paths(self, paths: Sequence[str]) -> None:
        paths = [path for path in paths if "://" not in path]
        if not (self._whole and paths):
            return
        sample = [str(Path(path).absolute()) for path in [*paths[:: -(-len(paths) // _SAMPLED_PATHS)], paths[-1]]]
        for worker, absent in self._client.run(_absent, sample, on_error="ignore").items():
            if absent:
                raise InputError(f"The worker at {worker} cannot see {absent[0]}. Mount it there under the same path.")

    def _poll(self) -> None:
        self._polled = time.monotonic()
        if not hasattr(self._client, "nthreads"):
            return
        try:
            if self._client.status != "running":
                raise OSError(f"the client is {self._client.status}")
            slots = sum(self._client.nthreads().values())
        except OSError as error:
            raise ConnectionError(_LOST) from error
        if slots:
            self.slots, self._staffed = slots, self._polled
        elif self._polled - self._staffed > _NO_WORKERS_SECONDS:
            raise ConnectionError(
                f"The Dask scheduler has had no workers for {_NO_WORKERS_SECONDS:g} s. "
                "Start some with `dask worker ADDRESS`, and run the job again."
            )

    def submit(self, call: Call, wish: Wish) -> Future[bytes]:
        sent = pickle.dumps((call, wish))
        with _explained():
            return self._executor.submit(perform_sent, jaxeval.__version__, sent)

    def result(self, future: Future[bytes]) -> Done:
        """However often a task ran, its future has one result, so it counts once."""
        with _explained():
            while True:
                if time.monotonic() - self._polled >= _POLL_SECONDS:
                    self._poll()
                if wait([future], _POLL_SECONDS).done:
                    return pickle.loads(future.result())


@contextmanager
def open_cluster(scheduler: str | None, executor: Any, slots: int) -> Iterator[Cluster]:
    """A connection made here is closed afterwards. The caller's executor is left as it was."""
    if scheduler is None:
        yield Cluster(executor, slots)
    else:
        with _client(scheduler) as client:
            yield Cluster(client, slots)
