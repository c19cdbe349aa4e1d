"""Struct fields and the elements of vectors, as columns named `imu.x` and `spectrum[0]`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.columns import Column, cast, is_numeric, numbers, plain_type
from jaxeval.errors import InputError

#: A vector is turned into columns this many cells at a time, which stay in the cache.
_TURNED_CELLS = 1 << 15
_LISTS = (
    *(pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list),
    *(pa.types.is_list_view, pa.types.is_large_list_view),
)

#: A stored column's name, then the fields that lead into it.
Path = tuple[str, ...]


class Member(NamedTuple):
    path: Path
    #: In a vector: its place, and the vector's length.
    place: int | None = None
    length: int = 0


def _is_vector(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _LISTS) and is_numeric(plain_type(kind.value_type))


def fields(path: Path, kind: pa.DataType) -> Iterator[tuple[Path, pa.DataType]]:
    """A column and every field under it."""
    yield path, (kind := plain_type(kind))
    if pa.types.is_struct(kind):
        for field in kind:
            yield from fields((*path, field.name), field.type)


def vectors(schema: Iterable[pa.Field]) -> dict[Path, pa.DataType]:
    """The lists of numbers."""
    nested = (field for field in schema if field.type.num_fields or plain_type(field.type) != field.type)
    return {path: kind for top in nested for path, kind in fields((top.name,), top.type) if _is_vector(kind)}


def _field(column: pa.ChunkedArray, path: Path) -> pa.ChunkedArray:
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    return cast(column, plain_type(column.type)) if isinstance(column.type, pa.BaseExtensionType) else column


def _lengths(lists: pa.Array) -> NDArray[Any]:
    """0 for null."""
    return np.nan_to_num(numbers([pa.chunked_array([lists.value_lengths()])], floats=False))


def lengths_of(vectors: dict[Path, pa.DataType], peek: Callable[[str], Iterable[pa.ChunkedArray]]) -> dict[Path, int]:
    """Each one's length in the first rows where it has one: 0 if there are none, −1 if they differ.

    `peek` gives a stored column a few rows at a time.
    """
    found = {}
    for path, kind in vectors.items():
        if pa.types.is_fixed_size_list(kind):
            found[path] = kind.list_size
            continue
        chunks = (chunk for column in peek(path[0]) for chunk in _field(column, path).chunks)
        seen = next(filter(None, (set(np.unique(_lengths(chunk)).tolist()) - {0} for chunk in chunks)), {0})
        found[path] = int(seen.pop()) if len(seen) == 1 else -1
    return found


def _turned(lists: pa.ChunkedArray, member: Member, place: str) -> NDArray[Any]:
    """A row for each element. A null or empty list has all its cells missing."""
    length, start, step = member.length, 0, _TURNED_CELLS // member.length + 16
    turned = np.empty((length, len(lists)), numbers([pa.chunked_array([pa.nulls(1, lists.type.value_type)])]).dtype)
    for chunk in lists.chunks:
        lengths = _lengths(chunk)
        if (odd := lengths[(lengths != 0) & (lengths != length)]).size:
            name = ".".join(member.path)
            raise InputError(
                f"Column {name!r} of {place} holds lists of {length:,} and of {int(odd[0]):,} numbers, so it is no "
                f"vector of features. Give all one length, or leave it out with --exclude {name}."
            )
        cells = numbers([pa.chunked_array([chunk.flatten()])]).reshape(-1, length)
        if len(cells) < len(chunk):
            cells, present = np.full((len(chunk), length), np.nan, turned.dtype), cells
            cells[lengths != 0] = present
        for first in range(0, len(chunk), step):
            some = cells[first : first + step]
            turned[:, start + first : start + first + len(some)] = some.T
        start += len(chunk)
    return turned


def extract(members: list[Member], stored: Iterator[Column], place: str) -> Iterator[Column]:
    """`stored` gives each column that the members lie in, in the order in which they first need it."""
    last = {member.path[0]: number for number, member in enumerate(members)}
    held: dict[str, tuple[Column, dict[Path, NDArray[Any]]]] = {}
    for number, member in enumerate(members):
        top = member.path[0]
        if top not in held:
            held[top] = next(stored), {}
        column, turned = held.pop(top) if last[top] == number else held[top]
        if member.place is None:
            yield _field(column, member.path) if member.path[1:] else column
        else:
            if member.path not in turned:
                turned[member.path] = _turned(_field(column, member.path), member, place)
            yield turned[member.path][member.place]
