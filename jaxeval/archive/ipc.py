"""Arrow IPC (Feather) files as parts of an archive."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from jaxeval.archive.nested import lengths_of, vectors
from jaxeval.archive.part import Layout, Part
from jaxeval.archive.paths import ARROW
from jaxeval.archive.shelves import Scratch, ScratchPart
from jaxeval.archive.stores import File, blaming

#: Cells read by one call. Each call parses the schema and the batches' headers again.
_READ_CELLS = 8_000_000


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The format has no checksums, so offsets and indices are checked before anything follows them."""
    batch.validate(full=True)
    return batch


def _batches(file: File, groups: range | None, fields: list[int]) -> Iterator[pa.RecordBatch]:
    """They are copies, because Arrow reads even a few columns into a buffer that has room for all."""
    with blaming(file.name, ARROW), file.open(mapped=False) as source:
        reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
        for group in range(reader.num_record_batches) if groups is None else groups:
            yield pa.concat_batches([_checked(reader.get_batch(group))])


class IpcPart(Part):
    def __init__(self, file: File, keys: dict[str, str | None], schema: pa.Schema) -> None:
        self.name, self.file, self.keys = file.name, file, keys
        self._fields = {name: place for place, name in enumerate(schema.names)}
        self.groups = [batch.num_rows for batch in _batches(file, None, [0])] if len(schema) else []
        self.layout = Layout.of(schema, file.name, lengths_of(vectors(schema), self.peek), keys)

    def read(self, groups: range, names: Sequence[str], *, threads: bool) -> Iterator[pa.ChunkedArray]:
        step = max(_READ_CELLS // sum(self.groups[groups.start : groups.stop]), 1)
        for first in range(0, len(names), step):
            some = names[first : first + step]
            table = pa.Table.from_batches(_batches(self.file, groups, sorted(self._fields[name] for name in some)))
            yield from map(table.column, some)


def ipc_part(file: File, keys: dict[str, str | None], scratch: Scratch) -> Part:
    with blaming(file.name, ARROW), file.open(mapped=False) as source:
        part: Part
        if source.read(6) == b"ARROW1":
            part = IpcPart(file, keys, pa.ipc.open_file(source).schema)
        else:  # The stream format has no index of its batches.
            source.seek(0)
            reader = pa.ipc.open_stream(source)
            stored = scratch.put_all(map(_checked, reader), len(reader.schema))
            part = ScratchPart(file.name, keys, reader.schema, scratch, *stored)
    part.version = (*file.version, *keys.items())
    return part
