"""Keeping a long job's finished tasks on disk, so that the same job can go on from them after it was stopped.

A task's result is filed under its place in the job, with a fingerprint of all that went into it. The job that resumes
runs from the start and merges in the same order, but reads each result whose fingerprint matches.
"""

import io
import os
import pickle
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.errors import InputError
from jaxeval.execution.worker import Call, Done
from jaxeval.scratch import Hold, abandoned, clear_abandoned, named, require_private

_SETTING, _AFTER_SECONDS = "JAXEVAL_RESUME_AFTER", 3.0
_EXPIRY_SECONDS = 7 * 24 * 3600
_PREFIX = ".jaxeval-resume-"
_CHANGED = "The data, options or software have changed since this job was stopped. What they affect is done again."


def resume_after() -> float | None:
    """How many seconds a job runs before it keeps its tasks. None if jobs neither keep them nor resume."""
    text = os.environ.get(_SETTING, "").strip().lower()
    try:
        return None if text == "never" or os.name != "posix" else float(text or _AFTER_SECONDS)
    except ValueError:
        raise InputError(f"{_SETTING} is {text!r}. Set it to a number of seconds, or to `never`.") from None


def _fingerprint(*values: Any) -> str:
    from jaxeval.execution.fingerprint import fingerprint  # Most jobs end without needing one.

    return fingerprint(values)


class _OffDevice(pickle.Pickler):
    """JAX would narrow its float64 arrays on reading them back."""

    def reducer_override(self, value: Any) -> Any:
        return (np.asarray, (np.asarray(value),)) if hasattr(type(value), "addressable_shards") else NotImplemented


def _written(call: Call) -> Path | None:
    """Work that leaves a file for each task names it with a method `written(task)`."""
    return call.work.written(call.task) if hasattr(call.work, "written") else None


def _seal(key: str, packed: memoryview | bytes) -> bytes:
    return f"{key}{zlib.crc32(packed):08x}\n".encode()


class Checkpoints:
    """Of one job. No trouble with them fails it."""

    def __init__(
        self, subject: Any, rows_of: Callable[[Any], Any], after: float, place: Path | None, *, quiet: bool
    ) -> None:
        """`subject` names the job's data, and `rows_of(task)` changes whenever a task's rows may have.

        They are kept in TMPDIR or, for work that leaves files, in a `place` on the same disk as those.
        """
        self._subject, self._rows_of, self._place, self._quiet = subject, rows_of, place, quiet
        self._due, self._off = time.monotonic() + after, False
        self._hold: Hold | None = None
        #: Each map's title, work and devices.
        self._maps: list[tuple[str, Any, Any]] = []
        self._works: dict[int, str] = {}
        self._bytes = 0
        self._said: set[str] = set()

    @cached_property
    def _parent(self) -> Path:
        return self._place or Path(tempfile.gettempdir())

    @cached_property
    def _kind(self) -> str:
        """How the folders of like jobs on this data are named, whatever their options."""
        return f"{_PREFIX}{_fingerprint(os.geteuid(), self._subject, self._maps[0][0])[:16]}-"

    @cached_property
    def _folder(self) -> Path:
        return self._parent / (self._kind + self._work(0)[:16])

    def _work(self, number: int) -> str:
        from jaxeval.execution.fingerprint import software

        if number not in self._works:
            self._works[number] = _fingerprint(software(), self._maps[number])
        return self._works[number]

    def _key(self, call: Call) -> str:
        return _fingerprint(self._work(len(self._maps) - 1), self._rows_of(call.task), call.extras)

    def _file(self, call: Call) -> Path:
        return self._folder / f"{len(self._maps)}-{call.number}"

    def _say(self, message: str) -> None:
        if not (self._quiet or message in self._said or sys.stderr is None):
            self._said.add(message)
            print(message, file=sys.stderr)

    @contextmanager
    def _or_go_without(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._off = True
            self.close(finished=True)
            cause = "another like it is running" if isinstance(error, BlockingIOError) else error
            self._say(f"If this job is stopped it will start over, as its progress cannot be kept: {cause}.")

    def begin(self, title: str, work: Any, devices: Any) -> None:
        """Before each map. The first looks for what a stopped job left, and clears away what is of no more use."""
        self._maps.append((title, work, devices))
        if len(self._maps) > 1:
            return
        found = []
        with suppress(OSError):
            clear_abandoned(self._parent)
            found = named(self._parent, _PREFIX)
            for hold in abandoned(each for each in found if time.time() - each.lstat().st_mtime > _EXPIRY_SECONDS):
                hold.remove()
        with self._or_go_without():
            if any(each.name.startswith(self._kind) for each in found) and self._folder.exists():
                self._hold = Hold(self._folder, private=True)

    def restore(self, call: Call) -> Done | None:
        if self._hold is None:
            return None
        with suppress(Exception), (path := self._file(call)).open("rb") as file:
            require_private(os.fstat(file.fileno()))  # Reading a pickle can run code.
            seal, key = file.readline(), self._key(call)
            if len(seal) > len(key) and not seal.startswith(key.encode()):
                self._say(_CHANGED)
            elif seal == _seal(key, packed := file.read()):
                if written := _written(call):
                    written.hardlink_to(path.with_suffix(".file"))
                self._say(f"Resuming a stopped job from the tasks that it finished, which are in {self._folder}.")
                self._bytes += len(packed)
                return pickle.loads(packed)
        return None

    def _start(self) -> None:
        """A stopped job with other options gives way, so that trying several does not fill the disk."""
        self._hold = Hold(self._folder, private=True)
        for hold in abandoned(each for each in named(self._parent, self._kind) if each != self._folder):
            self._say(_CHANGED)
            hold.remove()

    def keep(self, call: Call, done: Done) -> None:
        """Before the result is merged, which may change it."""
        if self._off or (self._hold is None and time.monotonic() < self._due):
            return
        with self._or_go_without():
            if self._hold is None:
                self._start()
            _OffDevice(packed := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(done)
            self._bytes += packed.tell()
            if self._bytes > shutil.disk_usage(self._folder).free:  # The job's own files may need the room.
                raise OSError(f"{self._parent} is short of space")
            (path := self._file(call)).unlink(missing_ok=True)
            if written := _written(call):
                path.with_suffix(".file").unlink(missing_ok=True)
                path.with_suffix(".file").hardlink_to(written)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.writelines([_seal(self._key(call), packed.getbuffer()), packed.getbuffer()])

    def close(self, *, finished: bool) -> None:
        hold, self._hold = self._hold, None
        if hold and finished:
            hold.remove()
        elif hold:
            hold.leave()
            self._say(f"Finished tasks are kept in {hold.folder}. Run the same job again to go on from them.")
