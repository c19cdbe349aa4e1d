"""Parquet files as parts of an archive."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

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


@dataclass(eq=False)
class ParquetPart:
    name: str
    layout: Layout
    groups: Sequence[int]
    size: int
    #: The Parquet leaf columns behind each top-level column.
    leaves: dict[str, list[int]]
    keys: dict[str, str | None]
    footer: pq.FileMetaData | None
    #: What the file is, if jaxeval wrote it.
    role: str | None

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
            with _blaming(self.name), _reader(self.name, footer) as reader:
                footer = reader.metadata
                for start in range(0, len(mapped), step):
                    some = mapped[start : start + step]
                    leaves = [leaf for name in some for leaf in self.leaves[name]]
                    with _blaming(f"{self.name}, column {listing(some, 3)}"):
                        table = reader.read_row_groups(groups, column_indices=leaves, use_threads=threads)
                        if table.num_rows != rows:
                            raise OSError(f"{table.num_rows} rows where the footer says {rows}")
                    yield from table.columns


def parquet_parts(paths: Sequence[str]) -> list[ParquetPart]:
    """Reads every footer, so that a truncated file is found first and no file's types are assumed."""
    parts: list[ParquetPart] = []
    shared: dict[object, tuple[Layout, dict[str, list[int]]]] = {}
    footer_bytes = 0
    for path in paths:
        keys = partition_keys(path)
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
        parts.append(ParquetPart(path, layout, groups, os.path.getsize(path), leaves, keys, kept, parquet_role(footer)))
    return parts
