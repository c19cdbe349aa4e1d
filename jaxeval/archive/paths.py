"""From what the user typed to a sorted list of Parquet files."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

from jaxeval.errors import InputError, listing

_SUFFIXES = {".parquet", ".parq", ".pq"}


def _unreadable(error: OSError) -> NoReturn:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions.")


def _hidden(name: str) -> bool:
    """Writers' own files and folders, such as `.crc`, `_SUCCESS` and `_temporary`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name and not _named_parquet(name))


def _named_parquet(path: str) -> bool:
    return Path(path).suffix.lower() in _SUFFIXES


def is_parquet(path: str) -> bool:
    if _named_parquet(path):
        return True
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"PAR1"
    except OSError as error:
        _unreadable(error)


def _walk(folder: str) -> Iterator[str]:
    seen = set()
    for root, folders, files in os.walk(folder, onerror=_unreadable, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if "_delta_log" in folders:
            raise InputError(f"{root} is a Delta table, whose files may hold deleted rows. Export it as plain Parquet.")
        folders[:] = sorted(name for name in folders if not _hidden(name))
        yield from (os.path.join(root, name) for name in files if not _hidden(name))


def _expand(pattern: str) -> Iterator[str]:
    matches = [pattern] if os.path.isdir(pattern) else glob.glob(pattern, recursive=True)
    if not matches:
        raise InputError(f"No such file or folder: {pattern}. Give a Parquet file, a folder or a quoted glob.")
    typed = Path(pattern).parts
    for match in matches:
        if not any(_hidden(name) and name not in typed for name in Path(match).parts):
            yield from _walk(match) if os.path.isdir(match) else [match]


def find_files(patterns: Sequence[str], also: Callable[[str], bool] = lambda _: False) -> tuple[list[str], list[str]]:
    """The Parquet files under files, folders and globs, each once in path order; and the other files met.

    `also` picks out more files to take.
    """
    found: dict[str, bool] = {}
    for pattern in map(os.path.expanduser, patterns):
        if os.path.isfile(pattern):
            found[pattern] = True
        else:
            found |= {path: also(path) or is_parquet(path) for path in _expand(pattern) if path not in found}
    paths = sorted({os.path.realpath(path): path for path in sorted(found, reverse=True)}.values())
    others = [path for path in paths if not found[path]]
    if len(others) == len(paths):
        only = f", only {listing(others, 3)}" if others else ""
        raise InputError(f"No Parquet files in {', '.join(patterns)}{only}. Save the data as Parquet.")
    return [path for path in paths if found[path]], others


def partition_keys(path: str) -> dict[str, str | None]:
    """The `key=value` folders of a path. Values stay text, so `007` is not `7`."""
    pairs = (folder.partition("=") for folder in Path(path).parent.parts)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
