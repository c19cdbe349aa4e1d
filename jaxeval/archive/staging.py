"""Making results appear whole or not at all, and replace nothing but earlier results."""

import errno
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from jaxeval.archive.outputs import PART_NAME, PathLike, parquet_role
from jaxeval.archive.publishing import publish, publish_together, recover
from jaxeval.errors import InputError
from jaxeval.scratch import hold_scratch
from jaxeval.summary import MARK

#: The files that belong with a folder's summary, and go when it is replaced. A model and its alerts stay.
_WITH_SUMMARY = {"curve": "curve.parquet", "report": "report.html"}
_REPORT_MARK, _REPORT_HEAD = f'<meta name="generator" content="{MARK}'.encode(), 1024
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _is_ours(path: Path, role: str) -> bool:
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError, zipfile.BadZipFile, pa.ArrowException):
        if role == "model":
            with zipfile.ZipFile(path) as file:
                return f"{MARK}.npy" in file.namelist()
        if role == "summary":
            return isinstance(json.loads(path.read_bytes())[MARK], str)
        if role == "report":
            with path.open("rb") as page:
                return _REPORT_MARK in page.read(_REPORT_HEAD)
        return parquet_role(pq.read_metadata(path)) == role
    return False


def _identities(paths: Sequence[PathLike]) -> set[tuple[int, int]]:
    """Of those that are files on this machine."""
    found = set()
    for path in paths:
        with suppress(OSError):
            about = os.stat(path)
            found.add((about.st_dev, about.st_ino))
    return found


def _check(path: Path, role: str, sources: set[tuple[int, int]], in_parts: bool) -> None:
    if not path.exists():
        return
    files = sorted(path.iterdir()) if path.is_dir() and role == "scores" else [path]
    if not (files or in_parts) or not all(
        file.is_file() and (file == path or PART_NAME.fullmatch(file.name)) for file in files
    ):
        raise InputError(f"{path} is not a file. Give --out the name of the file to write.")
    for file in files:
        if _identities([file]) & sources:
            raise InputError(f"{file} is an input of this job and would be overwritten. Choose another --out.")
        if (size := file.stat().st_size) and role == "audit":
            raise InputError(f"{file} exists, and may hold labels that someone filled in. Choose another --out.")
        if size and not _is_ours(file, role):
            raise InputError(f"{file} exists and is not a jaxeval {role} file. Remove it or choose another --out.")


def _outdated(folder: Path, written: dict[str, Path], sources: set[tuple[int, int]]) -> list[str]:
    others = {role: folder / name for role, name in _WITH_SUMMARY.items() if role not in written}
    return [
        path.name
        for role, path in others.items()
        if "summary" in written and path.is_file() and _is_ours(path, role) and not _identities([path]) & sources
    ]


def _make(folder: Path, undo: ExitStack) -> None:
    """The folders that it makes go again if they stay empty."""

    def remove(made: Path) -> None:
        with suppress(OSError):
            made.rmdir()

    for parent in reversed([folder, *folder.parents]):
        if not parent.exists():
            undo.callback(remove, parent)
    folder.mkdir(parents=True, exist_ok=True)


def _finish(draft: Path, path: Path) -> None:
    for unfinished in draft.glob(".*") if draft.is_dir() else []:  # From a worker that died while writing.
        unfinished.unlink(missing_ok=True)
    if path.exists() and path.is_dir() == draft.is_dir():
        with suppress(OSError):  # A result that its owner made private stays so.
            shutil.copymode(path, draft)


def destination(out: PathLike) -> Path:
    """Where `out` leads. A link is written through, and stays."""
    if "://" in os.fspath(out):
        raise InputError(
            f"--out is {out}, but results are written only to disk. Give a path, and copy them from there."
        )
    path = Path(out).expanduser()
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


@contextmanager
def staged(
    out: PathLike | None, roles: str | dict[str, str], inputs: Sequence[str] = (), *, in_parts: bool = False
) -> Iterator[dict[str, Path]]:
    """Hidden files to write to, by role, which take their real names when the block ends without an error.

    `roles` is the role of the file `out`, or the file name for each role in the folder `out`. `in_parts` gives
    folders for `write_part` instead of files. Entering first finds an unusable destination before any work is
    done. Without `out` there are no files.
    """
    if out is None:
        yield {}
        return
    root = destination(out)
    paths = {roles: root} if isinstance(roles, str) else {role: root / name for role, name in roles.items()}
    folder = root.parent if isinstance(roles, str) else root
    if isinstance(roles, str) and root.name in ("", ".."):
        raise InputError(f"{root} is not a file. Give --out the name of the file to write.")
    with ExitStack() as undo:
        try:
            recover(folder)
            sources = _identities(inputs) if root.exists() else set()
            for role, path in paths.items():
                _check(path, role, sources, in_parts)
            _make(folder, undo)
            undo.callback((hold := hold_scratch(folder)).remove)
            drafts = {role: hold.folder / role for role in paths}
            for draft in drafts.values():
                (draft.mkdir if in_parts else draft.touch)(exist_ok=False)
        except OSError as error:
            cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"Cannot write to the folder {folder}: {cause}. Choose another --out.") from error
        try:
            yield drafts
            for role, path in paths.items():
                _check(path, role, sources, in_parts)  # Someone may have put a file there since.
                _finish(drafts[role], path)
            if isinstance(roles, str):
                publish(drafts[roles], root)
            else:
                named = {roles[role]: draft for role, draft in drafts.items()}
                publish_together(folder, named, _outdated(folder, paths, sources))
        except OSError as error:
            if error.errno not in _NO_ROOM or error.__cause__:  # One with a cause has named its own place.
                raise
            cause = f"Cannot write {root}: {os.strerror(error.errno)}. Make room there, or choose another --out."
            raise OSError(error.errno, cause) from error
