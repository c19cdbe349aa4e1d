"""Chosen windows as a table that tells a reader which they are."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive
from jaxeval.archive.columns import repeated, to_arrow
from jaxeval.archive.features import why_no_feature
from jaxeval.archive.tasks import Task
from jaxeval.jobs.kept import kept_types, with_kept


class Listing:
    def __init__(
        self,
        archive: Archive,
        own: Iterable[str],
        wanted: set[str | None],
        more: Iterable[tuple[str, pa.DataType]] = (),
    ) -> None:
        """Its columns: `file`, `row`, `own` (float64), `more`, the `wanted` ones, times, identifiers and text."""
        context = [
            name
            for name in archive.types
            if (name in wanted or why_no_feature(archive, name))
            and (kind := archive.common_type(name)) is not None
            and not pa.types.is_nested(kind)
        ]
        self._kept, self._from_files = kept_types(archive, context), bool(archive.files)
        ours = [("file", pa.string()), ("row", pa.int64()), *((name, pa.float64()) for name in own), *more]
        self.schema = with_kept(ours, self._kept)

    def name_of(self, column: str) -> str:
        """An input column's name here, which differs if it clashes with one of ours."""
        return self.schema.names[-len(self._kept) :][list(self._kept).index(column)]

    def table(
        self, task: Task, rows: NDArray[np.intp], own: list[NDArray[Any]], more: Iterable[pa.Array] = ()
    ) -> pa.Table:
        """`rows` are places in the task, in order."""
        if not len(rows):
            return pa.Table.from_batches([], self.schema)
        files, numbers, start = [], [], 0
        for piece in task.pieces:
            numbers.append(piece.places(rows[(rows >= start) & (rows < start + piece.rows)] - start))
            files.append(repeated(piece.part.name if self._from_files else None, len(numbers[-1])))
            start += piece.rows
        columns = [pa.chunked_array(files), *map(to_arrow, [np.concatenate(numbers), *own]), *more]
        columns += [column.take(to_arrow(rows)) for column in task.table(self._kept)]
        return pa.Table.from_arrays(columns, schema=self.schema)
