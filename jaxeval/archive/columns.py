"""Columns between Arrow and NumPy, uncopied where the types allow.

Buffers are viewed directly, because Arrow's own converters import pandas where it is installed.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

#: An array here may also be a JAX array on a GPU.
Column: TypeAlias = "NDArray[Any] | pa.ChunkedArray"

#: The Arrow types, by id, whose buffers NumPy can read.
_DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, "?bBhHiIqQefd")}
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, whatever their encoding."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name.startswith("arrow."):  # Tensors among them.
        return plain_type(kind.storage_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Arrow's cast, and for Polars' categories too, which Arrow cannot decode in one step."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(column.type.index_type, plain_type(column.type)))
    return column.cast(kind)


def is_numeric(kind: pa.DataType) -> bool:
    return kind.id in _DTYPES or pa.types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _bits(buffer: pa.Buffer, offset: int, count: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(buffer, np.uint8)[offset // 8 :]
    return np.unpackbits(packed, count=offset % 8 + count, bitorder="little")[offset % 8 :].view(np.bool_)


def _stored(chunk: pa.Array) -> tuple[NDArray[Any], NDArray[np.uint8] | None]:
    """A non-empty numeric chunk's values, and a bit for each that says whether it is present (None: all)."""
    if (dtype := _DTYPES.get(chunk.type.id)) is None:
        return _stored(chunk.cast(plain_type(chunk.type)).cast(pa.float64(), safe=False))
    (validity, data), offset, count, present = chunk.buffers(), chunk.offset, len(chunk), None
    if chunk.null_count and offset % 8:
        present = np.packbits(_bits(validity, offset, count), bitorder="little")
    elif chunk.null_count:
        present = np.frombuffer(validity, np.uint8, -(-count // 8), offset // 8)
    if dtype.kind == "b":
        return _bits(data, offset, count), present
    return np.frombuffer(data, dtype, count, offset * dtype.itemsize), present


def values_of(chunk: pa.Array) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """The same, with a boolean for each."""
    values, present = _stored(chunk)
    return values, None if present is None else _bits(present, 0, len(values))


@cache
def _holes(size: int) -> NDArray[Any]:
    """For each byte of such bits, eight integers of this size with all bits set where a value is absent."""
    return (_bits(np.arange(256, dtype=np.uint8), 0, 2048).astype(f"i{size}") - 1).reshape(256, 8)


def numbers(columns: Sequence[Column], *, floats: bool = True) -> NDArray[Any]:
    """Numeric columns end to end as one array with NaN for null: float32 where that is exact, else float64.

    With `floats=False`, a single chunk without nulls keeps its own type, and stays on its device.
    """
    chunks: list[tuple[NDArray[Any], NDArray[np.uint8] | None]] = []
    for column in columns:
        if isinstance(column, pa.ChunkedArray):
            chunks += [_stored(chunk) for chunk in column.chunks if len(chunk)]
        else:
            chunks.append((np.asarray(column) if floats else column, None))
    if len(chunks) == 1 and chunks[0][1] is None and (chunks[0][0].dtype.char in "fd" or not floats):
        return chunks[0][0]
    dtype = np.result_type(np.float32, *{values.dtype for values, _ in chunks})
    # Arrow's pool reuses memory and aligns it to 64 bytes, which lets JAX share it.
    joined = np.frombuffer(pa.allocate_buffer((sum(len(values) for values, _ in chunks) + 8) * dtype.itemsize), dtype)
    start, holes = 0, _holes(dtype.itemsize)
    for values, present in chunks:
        if present is None:
            joined[start : start + len(values)] = values
        else:  # A float with all bits set is NaN. This is several times quicker than finding the nulls.
            bits = joined[start:].view(holes.dtype)
            holes.take(present, axis=0, out=bits[: 8 * len(present)].reshape(-1, 8), mode="wrap")
            bits[: len(values)] |= values.astype(dtype, copy=False).view(holes.dtype)
        start += len(values)
    return joined[:start]


def empty_as_null(text: Any) -> Any:
    import pyarrow.compute as pc

    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, pa.nulls(1, text.type)[0])


def distinct_text(column: pa.ChunkedArray) -> tuple[list[Any], NDArray[np.intp]]:
    """A column's distinct values as text, with an empty one last for null, and each row's index into them."""
    plain = column if pa.types.is_integer(column.type) else cast(column, pa.large_string())
    encoded = plain.combine_chunks().dictionary_encode()
    values = [*encoded.dictionary.cast(pa.large_string()).to_pylist(), ""]
    index = numbers([pa.chunked_array([encoded.indices])], floats=False)
    return values, np.nan_to_num(index, nan=len(values) - 1).astype(np.intp)


def instants(column: Column) -> NDArray[np.float64]:
    """A time column as numbers in time order: microseconds since 1970, or its own numbers. NaN is null.

    Text must be ISO 8601; anything else raises `pa.ArrowInvalid`.
    """
    if not isinstance(column, pa.ChunkedArray) or is_numeric(kind := plain_type(column.type)):
        return numbers([column]).astype(np.float64, copy=False)
    column = cast(column, kind)
    if not pa.types.is_timestamp(kind):
        try:
            column = column.cast(pa.timestamp("us"))
        except pa.ArrowInvalid as error:
            if "zone offset" not in str(error):  # Arrow reads text with an offset only into a zoned type.
                raise
            column = column.cast(pa.timestamp("us", "UTC"))
    return numbers([column.cast(pa.int64())]) * (NANOSECONDS[column.type.unit] / 1000)


def to_arrow(values: NDArray[Any], present: NDArray[np.bool_] | None = None) -> pa.Array:
    """A numeric or boolean array as Arrow, null where `present` is false."""

    def packed(bits: NDArray[np.bool_]) -> pa.Buffer:
        return pa.py_buffer(np.packbits(bits, bitorder="little"))

    data = packed(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if present is None else packed(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def as_arrow(column: Column) -> pa.ChunkedArray:
    if isinstance(column, pa.ChunkedArray):
        return column
    return pa.chunked_array([to_arrow(np.asarray(column, np.float32 if column.dtype.kind == "V" else None))])


def texts(values: Sequence[str]) -> pa.Array:
    data = [value.encode(errors="replace") for value in values]
    offsets = pa.py_buffer(np.cumsum([0, *map(len, data)], dtype=np.int32))
    return pa.StringArray.from_buffers(len(data), offsets, pa.py_buffer(b"".join(data)))


def repeated(text: str | None, count: int) -> pa.Array:
    """A text column that holds one value."""
    if text is None:
        return pa.nulls(count, pa.string())
    return pa.repeat(texts([text])[0], count)
