"""Raw readings and tables of incidents, from Parquet, CSV or memory."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxeval.archive.archive import Archive, as_patterns, maybe_data, open_archive
from jaxeval.archive.csv_tables import Converter, is_csv
from jaxeval.archive.outputs import RESULT_ROLES
from jaxeval.archive.parquet import parquet_parts
from jaxeval.archive.paths import find_files, partition_keys
from jaxeval.errors import InputError, listing

#: The column that holds each file's name, for `--group file`.
FILE = "file"


def stem(path: str) -> str:
    return Path(path.removesuffix(".gz").removesuffix(".zst")).stem


def open_readings(
    data: Any, converter: Converter, scratch: Path, *, by_file: bool, others: Sequence[str] = ()
) -> Archive:
    """`others` are files of the job that hold no readings."""
    if (patterns := as_patterns(data)) is None:
        return open_archive(data)[0]
    files, unread = find_files(patterns, also=is_csv)
    skipped = set(map(os.path.realpath, others))
    files, unread = ([path for path in each if os.path.realpath(path) not in skipped] for each in (files, unread))
    parts = []
    for path in files:
        keys, stored = {FILE: stem(path)} if by_file else {}, path
        if is_csv(path):
            stored = str(scratch / f"{len(os.listdir(scratch))}.parquet")
            converter.convert(path, Path(stored))
        (part,) = parquet_parts([stored], keys=keys | partition_keys(path))
        part.name = path
        parts += [part] * (part.role not in (*RESULT_ROLES, "windows") or path in patterns)
    if not parts:
        raise InputError(f"{', '.join(patterns)} holds no readings, only jaxeval's own results.")
    archive = Archive(", ".join(patterns), parts, [part.name for part in parts])
    if unread := maybe_data(unread):
        archive.notes.append(f"Not read, because neither Parquet nor CSV: {listing(unread, 3)}.")
    return archive


def incidents_from_json(path: str, group: str) -> dict[str, list[Any]]:
    """A list of [start, end], or such a list for each device or file."""
    try:
        found = json.loads(Path(path).expanduser().read_bytes())
        named = found if isinstance(found, dict) else {None: found}
        rows = [(name, start, end) for name, spans in named.items() for start, end in spans]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f'Cannot read {path} ({error}). Give [[start, end], …] or {{"device": [[start, end], …]}}.'
        ) from error
    return {name: [row[place] for row in rows] for place, name in enumerate((group, "start", "end"))}
