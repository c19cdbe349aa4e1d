"""Writing results as Parquet and JSON, marked as jaxeval's own."""

import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxeval.errors import InputError
from jaxeval.summary import MARK

PathLike = str | os.PathLike[str]

PART_NAME = re.compile(r"part-\d+\.parquet")
_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 128 << 20


def parquet_role(footer: pq.FileMetaData) -> str | None:
    role = (footer.metadata or {}).get(MARK.encode())
    return None if role is None else role.decode(errors="replace")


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


def part_path(folder: Path, number: int) -> Path:
    """Named so that they sort by number."""
    return folder / f"part-{number:08}.parquet"


def write_part(folder: Path, role: str, number: int, table: pa.Table) -> None:
    """One of a folder's files. Writing it again leaves the same one file."""
    draft = folder / f".{os.urandom(6).hex()}.tmp"
    try:
        write_parquet(draft, role, table.schema, [table])
        draft.replace(part_path(folder, number))
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"A worker on {socket.gethostname()} cannot write to {folder.parent.parent}: "
            f"{os.strerror(error.errno or 0)}. Choose an --out that every worker has under the same path."
        ) from error
