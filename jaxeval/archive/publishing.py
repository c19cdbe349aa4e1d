"""Giving finished files their names, all in one step.

A rename replaces one file. For several, each name first becomes a link to `shown/NAME` on a hidden stage, where
`shown` leads to the earlier files. Turning `shown` to the new files switches them all, and they then replace the
links. So wherever the process dies, the names show one run's files, and the next job finishes the moves.
"""

import ctypes
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxeval.scratch import Hold

_STAGE = ".jaxeval-stage"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _through(name: str) -> str:
    return os.path.join(_STAGE, "shown", name)


def _link(path: Path, target: str, stage: Path) -> None:
    (stage / "link").unlink(missing_ok=True)
    (stage / "link").symlink_to(target)
    (stage / "link").replace(path)


def _settle(stage: Path) -> None:
    """Puts real files under the names: the new ones if the switch was made, and otherwise the earlier ones."""
    side = stage / ("new" if (stage / "new").exists() else "old")
    with suppress(OSError):
        _link(stage / "shown", side.name, stage)
    for name in sorted({file.name for file in stage.glob("*/*")}):
        path = stage.parent / name
        if not os.path.lexists(path) or (path.is_symlink() and os.readlink(path) == _through(name)):
            if os.path.lexists(side / name):
                (side / name).replace(path)
            else:
                path.unlink(missing_ok=True)


def _clear(hold: Hold) -> None:
    try:
        _settle(hold.folder)
        hold.remove()
    finally:
        hold.leave()


def recover(folder: Path) -> None:
    """Finishes the moves of a job that died while publishing here."""
    if (folder / _STAGE).exists():
        _clear(Hold(folder / _STAGE, wait=True))


@contextmanager
def _empty_stage(folder: Path) -> Iterator[Path]:
    """Jobs take turns on it."""
    while ((hold := Hold(folder / _STAGE, wait=True)).folder / "old").exists():
        _clear(hold)
    try:
        (hold.folder / "old").mkdir()
        yield hold.folder
    finally:
        _clear(hold)


def _set_aside(path: Path, stage: Path) -> None:
    """Where links cannot stand in for it, the name is absent until the switch."""
    old = stage / "old" / path.name
    try:
        if path.exists():
            os.link(path.resolve(), old)
        _link(path, _through(path.name), stage)
    except OSError:
        old.unlink(missing_ok=True)
        if os.path.lexists(path):
            path.rename(old)


def publish_together(folder: Path, drafts: Mapping[str, Path], outdated: Sequence[str] = ()) -> None:
    """Gives each draft its name in the folder, and removes the `outdated` names in the same step."""
    with _empty_stage(folder) as stage:
        (stage / "next").mkdir()
        for name, draft in drafts.items():
            draft.rename(stage / "next" / name)
        with suppress(OSError):
            _link(stage / "shown", "old", stage)
        for name in [*drafts, *outdated]:
            _set_aside(folder / name, stage)
        (stage / "next").rename(stage / "new")


def _exchanged(one: Path, other: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and not rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)


def publish(draft: Path, path: Path) -> None:
    """Either may be a folder, which a plain rename neither replaces nor puts in a file's place."""
    if not (path.exists() and (path.is_dir() or draft.is_dir())):
        draft.replace(path)
    elif not _exchanged(draft, path):
        publish_together(path.parent, {path.name: draft})
