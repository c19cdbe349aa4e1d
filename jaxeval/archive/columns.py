"""Columns between Arrow and NumPy, uncopied where the types allow.

Buffers are viewed directly, because Arrow's own converters import pandas where it is installed.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Column: TypeAlias = "NDArray[Any] | pa.ChunkedArray"
Floats: TypeAlias = NDArray[np.floating[Any]]

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, whatever their encoding."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def is_numeric(kind: pa.DataType) -> bool:
    return _is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_primitive(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _bits(buffer: pa.Buffer, offset: int, count: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(buffer, np.uint8)[offset // 8 :]
    return np.unpackbits(packed, count=offset % 8 + count, bitorder="little")[offset % 8 :].view(np.bool_)


def _values(chunk: pa.Array) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """A non-empty numeric chunk's values, and which of them are present (None: all)."""
    if not (_is_primitive(chunk.type) or pa.types.is_boolean(chunk.type)):
        chunk = chunk.cast(plain_type(chunk.type)).cast(pa.float64(), safe=False)
    kind, (validity, data) = chunk.type, chunk.buffers()
    present = _bits(validity, chunk.offset, len(chunk)) if chunk.null_count else None
    if pa.types.is_boolean(kind):
        return _bits(data, chunk.offset, len(chunk)), present
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    size = kind.byte_width
    return np.frombuffer(data, f"{letter}{size}", len(chunk), chunk.offset * size), present


def float_type(dtypes: Sequence[DTypeLike]) -> np.dtype[Any]:
    """float32 where it holds every value of these types exactly, else float64."""
    return np.dtype(np.float32 if all(np.can_cast(dtype, np.float32) for dtype in dtypes) else np.float64)


def numbers(columns: Sequence[Column], *, floats: bool = True) -> NDArray[Any]:
    """Numeric columns end to end as one float32 or float64 array, with NaN for null.

    With `floats=False`, a single chunk without nulls keeps its own type.
    """
    chunks: list[tuple[NDArray[Any], NDArray[np.bool_] | None]] = []
    for column in columns:
        if isinstance(column, np.ndarray):
            chunks.append((column, None))
        else:
            chunks += [_values(chunk) for chunk in column.chunks if len(chunk)]
    dtype = float_type([values.dtype for values, _ in chunks])
    if len(chunks) == 1 and chunks[0][1] is None and (chunks[0][0].dtype == dtype or not floats):
        return chunks[0][0]
    # Arrow's pool reuses memory and aligns it to 64 bytes, which lets JAX share it.
    joined = np.frombuffer(pa.allocate_buffer(sum(len(values) for values, _ in chunks) * dtype.itemsize), dtype)
    start = 0
    for values, present in chunks:
        span = joined[start : start + len(values)]
        span[:] = values
        if present is not None:
            span[np.flatnonzero(~present)] = np.nan
        start += len(values)
    return joined


def instants(column: Column) -> NDArray[np.float64]:
    """A time column as numbers in time order: microseconds since 1970, or its own numbers. NaN is null.

    Text must be ISO 8601; anything else raises `pa.ArrowInvalid`.
    """
    if isinstance(column, np.ndarray) or is_numeric(kind := plain_type(column.type)):
        return numbers([column]).astype(np.float64, copy=False)
    column = column.cast(kind)
    if not pa.types.is_timestamp(kind):
        try:
            column = column.cast(pa.timestamp("us"))
        except pa.ArrowInvalid:  # Arrow reads text with an offset only into a zoned type.
            column = column.cast(pa.timestamp("us", "UTC"))
    return numbers([column.cast(pa.int64())]) * _MICROSECONDS[column.type.unit]


def to_arrow(values: NDArray[Any], present: NDArray[np.bool_] | None = None) -> pa.Array:
    """A numeric or boolean array as Arrow, null where `present` is false."""

    def packed(bits: NDArray[np.bool_]) -> pa.Buffer:
        return pa.py_buffer(np.packbits(bits, bitorder="little"))

    data = packed(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if present is None else packed(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def repeated(text: str | None, count: int) -> pa.Array:
    """A text column that holds one value."""
    if text is None:
        return pa.nulls(count, pa.string())
    data = text.encode(errors="replace")
    offsets = pa.py_buffer(np.array([0, len(data)], np.int32))
    return pa.repeat(pa.StringArray.from_buffers(1, offsets, pa.py_buffer(data))[0], count)
