"""Working folders that a job holds while it lives, and that a later job clears away if it died.

The hold is a lock on a file inside, which the system drops however the process ends.
"""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".jaxeval-scratch-"


def _fresh(parent: Path) -> Path:
    return parent / (_PREFIX + os.urandom(8).hex())


def require_private(found: os.stat_result) -> None:
    if found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(errno.EACCES, "Others can open it")


class Hold:
    """Makes `folder` if need be and `make` allows. Raises BlockingIOError if a job has it, unless told to `wait`."""

    def __init__(self, folder: Path, *, private: bool = False, wait: bool = False, make: bool = True) -> None:
        self.folder = folder
        #: None where the file system has no locks.
        self.lock: int | None = None
        while True:
            if make:
                with suppress(FileExistsError):
                    folder.mkdir(0o700 if private else 0o777)
            else:
                folder.lstat()
            if sys.platform == "win32":
                return
            with suppress(FileNotFoundError):  # Its last holder has just removed it.
                if folder.is_symlink():
                    raise PermissionError(errno.EACCES, "It is a link", str(folder))
                if private:
                    require_private(folder.lstat())
                if self._take(0o600 if private else 0o666, wait):
                    return

    def _take(self, mode: int, wait: bool) -> bool:
        import fcntl

        path = self.folder / "lock"
        lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise
            except OSError:
                return True
            if os.path.samestat(os.fstat(lock), path.stat()):
                self.lock = lock
            return self.lock is not None
        finally:
            if self.lock is None:
                os.close(lock)

    def leave(self) -> None:
        lock, self.lock = self.lock, None
        if lock is not None:
            os.close(lock)

    def remove(self) -> None:
        """Renamed first, so that it goes at once and a task that is still running cannot add to it."""
        folder = self.folder
        with suppress(OSError):
            folder = folder.rename(_fresh(folder.parent))
        self.leave()
        shutil.rmtree(folder, ignore_errors=True)


def named(parent: Path, prefix: str) -> list[Path]:
    with suppress(OSError):
        return [parent / name for name in os.listdir(parent) if name.startswith(prefix)]
    return []


def abandoned(folders: Iterable[Path]) -> Iterator[Hold]:
    """Those that no live job holds. Each is held until the next is asked for."""
    for folder in folders:
        try:
            hold = Hold(folder, make=False)
        except OSError:
            continue
        try:
            if hold.lock is not None:
                yield hold
        finally:
            hold.leave()


def clear_abandoned(parent: Path) -> None:
    for hold in abandoned(named(parent, _PREFIX)):
        hold.remove()


def hold_scratch(parent: Path | None = None) -> Hold:
    """A new hidden folder, after clearing away those of dead jobs. By default it is in TMPDIR, and private."""
    place = parent or Path(tempfile.gettempdir())
    clear_abandoned(place)
    return Hold(_fresh(place), private=parent is None, wait=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    hold = hold_scratch()
    try:
        yield hold.folder
    finally:
        hold.remove()
