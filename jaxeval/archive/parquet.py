"""Parquet files as parts of an archive."""

import os
import socket
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxeval.archive.columns import repeated
from jaxeval.archive.outputs import parquet_role
from jaxeval.archive.part import Layout
from jaxeval.archive.paths import partition_keys
from jaxeval.errors import InputError, listing

#: Footers are kept for reuse up to this many bytes as stored; parsed, they take about ten times that.
_FOOTER_BYTES = 8 << 20
#: Cells decoded by one call. Long columns decode fastest one at a time, reusing the same scratch memory.
_READ_CELLS = 500_000
#: About how much is read before the file is mapped afresh, because mapped pages stay resident until then.
_MAP_BYTES = 150_000_000
#: With its size, this much of a file's end tells a worker that it sees the file that the job was planned on.
_TAIL_BYTES = 1 << 16


@contextmanager
def _reader(path: str, footer: pq.FileMetaData | None) -> Iterator[pq.ParquetReader]:
    with pa.memory_map(path) as source:
        reader = pq.ParquetReader()
        reader.open(
            source, metadata=footer, pre_buffer=False, coerce_int96_timestamp_unit="us", page_checksum_verification=True
        )
        yield reader


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, InputError):
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {place}: permission denied. Check its permissions.") from error
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {place}: it is damaged or not Parquet ({' '.join(str(error).split())}). "
            "Restore the file, save it as Parquet, or leave it out."
        ) from error


def _tail_checksum(path: str, size: int) -> int:
    with open(path, "rb") as file:
        file.seek(max(size - _TAIL_BYTES, 0))
        return zlib.crc32(file.read(_TAIL_BYTES))


@lru_cache(maxsize=2)
def _recent_footer(path: str, *_version: int) -> pq.FileMetaData:
    """A worker's tasks come file by file, and a large footer costs more to parse than a task to read."""
    with _reader(path, None) as reader:
        return reader.metadata


@dataclass(eq=False)
class ParquetPart:
    name: str
    path: str
    layout: Layout
    groups: Sequence[int]
    size: int
    #: The Parquet leaf columns behind each top-level column.
    leaves: dict[str, list[int]]
    keys: dict[str, str | None]
    footer: pq.FileMetaData | None
    #: What the file is, if jaxeval wrote it.
    role: str | None
    version: tuple[Any, ...] | None
    homes: Sequence[Any] = field(default=(), init=False)

    @cached_property
    def _checksum(self) -> int:
        with _blaming(self.name):
            return _tail_checksum(self.path, self.size)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"footer": None, "_checksum": self._checksum}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a worker, which reads the footer itself."""
        vars(self).update(state)
        who = f"A worker on {socket.gethostname()}"
        try:
            found = os.stat(self.path)
            same = found.st_size == self.size and _tail_checksum(self.path, self.size) == self._checksum
        except OSError as error:
            raise InputError(
                f"{who} cannot see {self.path}: {error.strerror}. Mount it there under the same path."
            ) from error
        if not same:
            raise InputError(f"{who} sees another file at {self.path}. Give all machines the same, unchanging archive.")
        with _blaming(self.name):
            self.footer = _recent_footer(self.path, self.size, self._checksum, found.st_mtime_ns)

    def read(self, groups: range, names: Sequence[str], *, threads: bool) -> Iterator[pa.ChunkedArray]:
        rows = sum(self.groups[groups.start : groups.stop])
        stored = self._decode(groups, rows, [name for name in names if name in self.leaves], threads)
        for name in names:
            yield next(stored) if name in self.leaves else pa.chunked_array([repeated(self.keys[name], rows)])

    def _decode(self, groups: range, rows: int, names: list[str], threads: bool) -> Iterator[pa.ChunkedArray]:
        step = max(_READ_CELLS // rows, 8 if threads else 1)
        column_bytes = self.size * rows / sum(self.groups) / len(self.leaves)
        stretch = max(int(_MAP_BYTES / column_bytes), step)
        footer = self.footer
        for first in range(0, len(names), stretch):
            mapped = names[first : first + stretch]
            with _blaming(self.name), _reader(self.path, footer) as reader:
                footer = reader.metadata
                for start in range(0, len(mapped), step):
                    some = mapped[start : start + step]
                    leaves = [leaf for name in some for leaf in self.leaves[name]]
                    with _blaming(f"{self.name}, column {listing(some, 3)}"):
                        table = reader.read_row_groups(groups, column_indices=leaves, use_threads=threads)
                        if table.num_rows != rows:
                            raise OSError(f"{table.num_rows} rows where the footer says {rows}")
                    yield from table.columns


def parquet_parts(paths: Sequence[str], keys: dict[str, str | None] | None = None) -> list[ParquetPart]:
    """Reads every footer, so that a truncated file is found first and no file's types are assumed.

    `keys` stand in for the partition keys of the paths.
    """
    given = keys
    parts: list[ParquetPart] = []
    shared: dict[object, tuple[Layout, dict[str, list[int]]]] = {}
    footer_bytes = 0
    for path in paths:
        keys = partition_keys(path) if given is None else given
        with _blaming(path), _reader(path, None) as reader:
            footer, schema = reader.metadata, reader.schema_arrow
            shape = (schema.remove_metadata().serialize().to_pybytes(), *keys)
            if shape not in shared:
                layout = Layout.of(schema, path)
                layout.types |= {key: pa.string() for key in keys if key not in layout.types}
                layout.identifiers |= dict.fromkeys(keys, "partition key")
                leaves: dict[str, list[int]] = {}
                for leaf, (name, *_) in enumerate(reader.column_paths):
                    leaves.setdefault(name, []).append(leaf)
                shared[shape] = layout, leaves
        layout, leaves = shared[shape]
        groups = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        footer_bytes += footer.serialized_size
        kept = footer if footer_bytes <= _FOOTER_BYTES or not parts else None
        place, found = str(Path(path).absolute()), os.stat(path)
        version, role = (place, found.st_size, found.st_mtime_ns, *keys.items()), parquet_role(footer)
        parts.append(ParquetPart(path, place, layout, groups, found.st_size, leaves, keys, kept, role, version))
    return parts
