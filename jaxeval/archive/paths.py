"""From what the user typed to a sorted list of data files."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, NoReturn
from urllib.parse import unquote

from jaxeval.archive.stores import File, blaming, local_path, shown, stored_files
from jaxeval.errors import InputError

PARQUET, ARROW, CSV = "Parquet", "Arrow IPC", "CSV"
_SUFFIXES = {
    PARQUET: re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE),
    ARROW: re.compile(r"\.(arrows?|feather|ipc)$", re.IGNORECASE),
    CSV: re.compile(r"\.(csv|tsv)(\.(gz|zst|bz2|lz4))?$", re.IGNORECASE),
}
_MAGIC = {b"PAR1": PARQUET, b"PARE": PARQUET, b"ARRO": ARROW}
#: What lies beside data and is plainly none, a result folder's own files among them.
_NO_DATA = re.compile(r"(readme|licen).*|.*\.(md|html|npz|crc)|summary\.json", re.IGNORECASE)
#: The files or folders that mark a table whose log says which of its files count.
_TABLES = {r"/_delta_log/": "a Delta", r"/\.hoodie/": "a Hudi", r"/metadata/[^/]*\.metadata\.json$": "an Iceberg"}
_TABLE = re.compile("|".join(f"({mark})" for mark in _TABLES))


class Found(NamedTuple):
    file: File
    #: None for what is no data file.
    form: str | None
    #: Whether the user named this very file.
    named: bool


def _unreadable(error: OSError) -> NoReturn:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions.")


def _suffix_form(name: str) -> str | None:
    return next((form for form, suffix in _SUFFIXES.items() if suffix.search(name)), None)


def _hidden(name: str) -> bool:
    """Writers' own files and folders, such as `.crc`, `_SUCCESS` and `_temporary`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name and not _suffix_form(name))


def _form(file: File, named: bool) -> str | None:
    """By its name or else its first bytes. Text under another name is CSV only if the user names it."""
    if form := _suffix_form(file.name):
        return form
    with blaming(file.name, "data"), file.open(mapped=False) as source:
        return _MAGIC.get(source.read(4) if file.size else b"", CSV if named else None)


def _local(path: str, real_folder: str | None = None) -> tuple[str, File] | None:
    """Its real path, and the file, unless it is something else. There may be very many, so this asks little."""
    try:
        found = os.lstat(path)
        if real_folder is None or stat.S_ISLNK(found.st_mode):
            real, found = os.path.realpath(path), os.stat(path) if os.path.exists(path) else found
        else:
            real = f"{real_folder}{os.sep}{path.rpartition(os.sep)[2]}"
    except OSError as error:
        _unreadable(error)
    if not stat.S_ISREG(found.st_mode):
        return None
    place = path if path.startswith(os.sep) else os.path.join(os.getcwd(), path)
    return real, File(path, place, found.st_size, (found.st_mtime_ns, found.st_ctime_ns, found.st_ino))


def _refuse_tables(paths: Iterable[str]) -> None:
    for path in paths:
        if mark := _TABLE.search(path):
            kind = list(_TABLES.values())[(mark.lastindex or 1) - 1]
            raise InputError(
                f"{path[: mark.start()]} is {kind} table, whose files may hold deleted rows. "
                "Export it as plain Parquet."
            )


def _walk(folder: str) -> Iterator[tuple[str, str | None]]:
    """Each file's path, and its folder's real one."""
    seen = set()
    for root, folders, files in os.walk(folder, onerror=_unreadable, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        marks = [*(f"{name}/" for name in folders), *(name for name in files if name.endswith(".json"))]
        _refuse_tables(f"{root}/{name}" for name in marks)
        folders[:] = sorted(name for name in folders if not _hidden(name))
        yield from ((os.path.join(root, name), real) for name in files if not _hidden(name))


def _local_files(pattern: str) -> Iterator[tuple[str, File, bool]]:
    """Each file's identity, the file, and whether the pattern is its name."""
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    typed = pattern.split(os.sep)
    for match in matches:
        if not any(_hidden(name) and name not in typed for name in match.split(os.sep)):
            for path, folder in _walk(match) if os.path.isdir(match) else [(match, None)]:
                if found := _local(path, folder):
                    yield *found, path == pattern
                elif path == pattern or _suffix_form(path):
                    raise InputError(f"{path} is a pipe or a broken link. Give a file that can be read twice.")
    if not matches:
        raise InputError(f"No such file or folder: {pattern}. Give a data file, a folder or a quoted glob.")


def _matches(names: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether a glob names this path or a folder above it. Both are split at slashes."""
    if not (names and wanted):
        return not wanted
    if wanted[0] == "**":
        return _matches(names, wanted[1:]) or _matches(names[1:], wanted)
    return fnmatchcase(names[0], wanted[0]) and _matches(names[1:], wanted[1:])


def _remote_files(uri: str) -> Iterator[tuple[str, File, bool]]:
    root, files = stored_files(uri)
    wanted = shown(uri).rstrip("/").removeprefix(root).split("/")[1:]
    files = [file for file in files if _matches(file.name.removeprefix(root).split("/")[1:], wanted)]
    if not files:
        raise InputError(f"No such file or folder: {shown(uri)}. Give a data file, a folder or a quoted glob.")
    _refuse_tables(file.name for file in files)
    for file in files:
        if not any(_hidden(name) and name not in wanted for name in file.name.removeprefix(root).split("/")):
            yield file.name, file, file.name == root


def find_files(patterns: Sequence[str]) -> list[Found]:
    """What lies under files, folders, globs and URIs, each once and in path order."""
    files: dict[str, File] = {}
    named = set()
    for pattern in patterns:
        path = local_path(pattern)
        for identity, file, outright in _remote_files(pattern) if path is None else _local_files(path):
            if identity not in files or file.name < files[identity].name:
                files[identity] = file
            if outright:
                named.add(identity)
    found = [
        Found(file, _form(file, identity in named), identity in named)
        for identity, file in sorted(files.items(), key=lambda each: each[1].name)
    ]
    return [
        each for each in found if each.named or each.form or not _NO_DATA.fullmatch(os.path.basename(each.file.name))
    ]


def is_parquet(path: str) -> bool:
    found = _local(path) if os.path.exists(path) else None
    return found is not None and _form(found[1], named=False) == PARQUET


def without_suffix(path: str) -> str:
    form = _suffix_form(path)
    return _SUFFIXES[form].sub("", path) if form else os.path.splitext(path)[0]


def partition_keys(path: str) -> dict[str, str | None]:
    """The `key=value` folders of a path. Values stay text, so `007` is not `7`."""
    if "=" not in path:
        return {}
    pairs = (folder.partition("=") for folder in os.path.dirname(path).replace(os.sep, "/").split("/"))
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
