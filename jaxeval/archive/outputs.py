"""Writing results so that they appear whole or not at all, and replace nothing but earlier results."""

import json
import math
import os
import secrets
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxeval.errors import InputError

PathLike = str | os.PathLike[str]

#: Parquet files with these roles are results, not data.
RESULT_ROLES = ("scores", "curve", "alerts")
#: Marks a file as ours: a Parquet footer key, a top-level JSON key or an array in an .npz.
MARK = "jaxeval"
_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 128 << 20


def parquet_role(footer: pq.FileMetaData) -> str | None:
    role = (footer.metadata or {}).get(MARK.encode())
    return None if role is None else role.decode(errors="replace")


def _is_ours(path: Path, role: str) -> bool:
    with suppress(OSError, ValueError, TypeError, zipfile.BadZipFile, pa.ArrowException):
        if role == "model":
            with zipfile.ZipFile(path) as file:
                return f"{MARK}.npy" in file.namelist()
        if role == "summary":
            return MARK in json.loads(path.read_bytes())
        return parquet_role(pq.read_metadata(path)) == role
    return False


def _check(path: Path, role: str, inputs: Sequence[str]) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give --out the name of the file to write.")
    if any(path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input of this job and would be overwritten. Choose another --out.")
    if path.stat().st_size and not _is_ours(path, role):
        raise InputError(f"{path} exists and is not a jaxeval {role} file. Remove it or choose another --out.")


@contextmanager
def staged(out: PathLike | None, roles: str | dict[str, str], inputs: Sequence[str] = ()) -> Iterator[dict[str, Path]]:
    """Hidden files to write to, by role, which take their real names when the block ends without an error.

    `roles` is the role of the file `out`, or the file name for each role in the folder `out`.
    Entering first finds an unusable destination before any work is done. Without `out` there are no files.
    """
    if out is None:
        yield {}
        return
    root = Path(out).expanduser()
    paths = {roles: root} if isinstance(roles, str) else {role: root / name for role, name in roles.items()}
    folder = root.parent if isinstance(roles, str) else root
    drafts = {role: folder / f".{role}.{secrets.token_hex(6)}.tmp" for role in paths}
    made: list[Path] = []
    try:
        try:
            for role, path in paths.items():
                _check(path, role, inputs)
            made = [parent for parent in [folder, *folder.parents] if not parent.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            for draft in drafts.values():
                draft.touch(exist_ok=False)
        except OSError as error:
            cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"Cannot write to the folder {folder}: {cause}. Choose another --out.") from error
        yield drafts
        for role, draft in drafts.items():
            draft.replace(paths[role])
    except BaseException:
        for undo in [draft.unlink for draft in drafts.values()] + [parent.rmdir for parent in made]:
            with suppress(OSError):
                undo()
        raise


def write_parquet(path: Path, role: str, schema: pa.Schema, tables: Iterable[pa.Table], **options: Any) -> None:
    """Streams tables into one file, joining small ones into row groups of a useful size."""
    options.setdefault("use_dictionary", [item.name for item in schema if not pa.types.is_floating(item.type)])
    with pq.ParquetWriter(path, schema, write_page_checksum=True, **options) as writer:
        # In the footer only: a mark in the schema would follow the data into every copy that users make.
        writer.add_key_value_metadata({MARK: role})
        held: list[pa.Table] = []
        rows = size = 0
        for table in tables:
            held.append(table)
            rows, size = rows + table.num_rows, size + table.nbytes
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(held))
                held, rows, size = [], 0, 0
        if rows:
            writer.write_table(pa.concat_tables(held))


def json_number(value: float | None) -> float | str | None:
    """Strict JSON has no infinities, so they become text that `float` reads back."""
    if value is None or math.isfinite(value):
        return value
    return "Infinity" if value > 0 else "-Infinity"


def to_json(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=2, allow_nan=False) + "\n"
