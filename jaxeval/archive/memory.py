"""Tables and arrays that are already in memory, as one part of an archive."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.columns import Column
from jaxeval.archive.nested import lengths_of, vectors
from jaxeval.archive.part import PEEK_ROWS, Layout, Part, require_distinct
from jaxeval.archive.resident import Resident
from jaxeval.errors import InputError

GROUP_ROWS = 1 << 14


def _is_jax(values: Any) -> bool:
    return hasattr(type(values), "addressable_shards")


def _array(values: Any) -> Any:
    """Anything array-like; numbers come out in a type that Arrow has, and masked cells as NaN."""
    if isinstance(values, Resident):
        return values
    if _is_jax(values) and values.dtype.kind != "c":
        return Resident.of(values)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        # longdouble, and JAX's bfloat16 and other narrow types
        numeric = array.dtype.kind == "f" or np.can_cast(array.dtype, np.float64)
        return array.astype(np.float64) if numeric else array
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _numpy_backed(dtype: object) -> bool:
    """Such a pandas column is used as it is; making Arrow of it would cost more than scoring it."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def as_column(values: Any, what: str) -> Column:
    """One value per window, from a list, an array or a Series."""
    try:
        if isinstance(values, pa.Array):
            return pa.chunked_array([values])
        if hasattr(values, "__arrow_c_stream__") and not _numpy_backed(getattr(values, "dtype", None)):
            return pa.chunked_array(values)
        array = _array(values)
        if array.ndim != 1:
            raise ValueError(f"its shape is {array.shape}")
        if array.dtype.kind in "biuf":
            return array
        return pa.chunked_array([pa.array(values if isinstance(values, list) else array, from_pandas=True)])
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {what}: {error}. Give one value per window, all of one type.") from error


class MemoryPart(Part):
    name = "the data"
    travels = False

    def __init__(self, data: Any) -> None:
        self.columns: dict[str, Column] = {}
        self.layout, self.keys = Layout(), {}
        #: The data as given, if that was a 2-D array. Its columns are named x0, x1, …
        self.matrix: NDArray[Any] | Resident | None = None
        self.rows = 0
        if isinstance(data, Mapping):
            for name, values in data.items():
                self.add(str(name), values)
        elif hasattr(data, "iloc") and data.ndim == 2:
            self._from_pandas(data)
        elif hasattr(data, "__arrow_c_stream__"):
            self._from_table(data)
        else:
            self._from_matrix(data)
        self._cut()

    def _cut(self) -> None:
        """Into even groups or, for data on GPUs, wherever a column passes to another device."""
        resident = [column for column in self.columns.values() if isinstance(column, Resident)]
        starts = sorted({start for column in resident for start in column.starts})
        self.homes: Sequence[Any] = [resident[0].device_of(start) for start in starts]
        self._edges = [*(starts or range(0, self.rows, GROUP_ROWS)), self.rows]
        self.groups: Sequence[int] = np.diff(self._edges).tolist()

    def add_labels(self, name: str, values: Any) -> None:
        """They stay on a GPU only if the data does."""
        self.add(name, np.asarray(values) if _is_jax(values) and not self.homes else values)
        self._cut()

    def _from_table(self, data: Any) -> None:
        try:
            table = pa.table(data)
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise InputError(f"Cannot read the data as a table: {error}. Mend or drop that column.") from error
        self.columns = dict(zip(table.column_names, table.columns, strict=True))
        self.layout = Layout.of(table.schema, self.name, lengths_of(vectors(table.schema), self.peek))
        self.rows = table.num_rows

    def _from_pandas(self, frame: Any) -> None:
        names = [str(name) for name in frame.columns]
        require_distinct(names, self.name)
        for name, (_, values) in zip(names, frame.items(), strict=True):
            self.add(name, values)
        if type(frame.index).__name__ != "RangeIndex":
            for level, name in enumerate(frame.index.names):
                name = f"__index_level_{level}__" if name is None or str(name) in self.columns else str(name)
                self.add(name, frame.index.get_level_values(level).to_series())
                self.layout.identifiers[name] = "pandas index"

    def _from_matrix(self, data: Any) -> None:
        try:
            matrix = _array(data)
        except ValueError as error:
            raise InputError(f"Cannot read the data as an array: {error}") from error
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            found = f" of {matrix.dtype} with shape {matrix.shape}" if matrix.ndim else ""
            raise InputError(
                f"Cannot read {type(data).__name__}{found}. Give a path, an Arrow table or stream, "
                "a DataFrame, or a 2-D numeric array with one row per window."
            )
        self.matrix = matrix
        for index, values in enumerate(matrix.T):
            self.add(f"x{index}", values)

    def add(self, name: str, values: Any) -> None:
        column = as_column(values, repr(name))
        if self.columns and len(column) != self.rows:
            raise InputError(f"{name!r} has {len(column):,} values for {self.rows:,} windows. Give one per window.")
        kind = column.type if isinstance(column, pa.ChunkedArray) else pa.from_numpy_dtype(column.dtype)
        self.columns[name], self.rows = column, len(column)
        self.layout.add(name, kind, self.name, lengths_of(vectors([pa.field(name, kind)]), self.peek))

    def peek(self, name: str) -> Iterator[pa.ChunkedArray]:
        column = self.columns[name]
        return (column[start : start + PEEK_ROWS] for start in range(0, len(column), PEEK_ROWS))

    def read(self, groups: range, names: Sequence[str], *, threads: bool) -> Iterator[Column]:
        for name in names:
            column = self.columns[name]
            rows = column[self._edges[groups.start] : self._edges[groups.stop]]
            yield rows.to_device(self.homes[groups.start]) if isinstance(column, Resident) else rows
