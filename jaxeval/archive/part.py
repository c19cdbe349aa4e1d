"""What an archive is made of: parts (files or in-memory tables), each with a layout."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

from jaxeval.archive.columns import Column
from jaxeval.archive.nested import Member, Path, fields
from jaxeval.errors import InputError, listing

MOST_FEATURES = 100_000
#: Rows looked at for the length of a vector.
PEEK_ROWS = 1024
#: Which rows of a group to keep: all, none, or those marked in an Arrow array.
Kept: TypeAlias = "bool | pa.BooleanArray"


def fold(name: str) -> str:
    """Names that differ only in letter case or outer spaces are the same name."""
    return name.strip().casefold()


def require_distinct(names: Sequence[str], place: str) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{place} has more than one column named {listing(twice)}. Rename or drop one.")


@dataclass(eq=False)
class Layout:
    """The columns of a part. Files with the same schema share one."""

    types: dict[str, pa.DataType] = field(default_factory=dict)
    #: Columns that are no features by default, each with the reason.
    identifiers: dict[str, str] = field(default_factory=dict)
    #: Columns that are not stored, because the path gives them.
    keys: tuple[str, ...] = ()
    #: Columns that lie inside stored ones.
    members: dict[str, Member] = field(default_factory=dict)
    #: Text that is meant as numbers, and as times, with why it cannot be read so.
    unclear_numbers: dict[str, str] = field(default_factory=dict)
    unclear_times: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: pa.Schema, place: str, lengths: dict[Path, int], keys: Iterable[str] = ()) -> "Layout":
        """`lengths` are those of its vectors, and `keys` the names of its partition keys."""
        layout = cls()
        for name, kind in zip(schema.names, schema.types, strict=True):
            layout.add(name, kind, place, lengths)
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        layout.identifiers |= {name: "pandas index" for name in index if isinstance(name, str)}
        layout.keys = tuple(key for key in keys if key not in layout.types)
        layout.types |= dict.fromkeys(layout.keys, pa.string())
        layout.identifiers |= dict.fromkeys(keys, "partition key")
        return layout

    def add(self, top: str, stored: pa.DataType, place: str, lengths: dict[Path, int]) -> None:
        for path, kind in fields((top,), stored):
            name, length = ".".join(path), lengths.get(path, 0)
            if length < 0 or length > MOST_FEATURES:
                self.identifiers[name] = "lists of unequal length" if length < 0 else "too long a vector"
                length = 0
            inner = {f"{name}[{index}]": Member(path, index, length) for index in range(length)}
            require_distinct([each for each in (name, *inner) if each in self.types] * 2, place)
            self.types |= {name: kind} | dict.fromkeys(inner, pa.float64())
            self.members |= inner | ({name: Member(path)} if path[1:] else {})

    def differs(self, name: str, *, vector: bool) -> bool:
        """Whether a column holds something else than the struct, or the longer vector, that it is in another file."""
        if not vector:
            return not pa.types.is_struct(self.types[name])
        return f"{name}[0]" in self.members or name in self.identifiers or not self.types[name].num_fields


class Part:
    name: str
    layout: Layout
    #: The number of rows in each group. A group is the least that can be decoded.
    groups: Sequence[int]
    #: For data that stays on GPUs, each group's device.
    homes: Sequence[Any] = ()
    #: Plain values that change whenever its rows may have, and are alike in every process. None for data in memory.
    version: tuple[Any, ...] | None = None
    #: The `key=value` pairs of its path.
    keys: dict[str, str | None]
    #: What the file is, if jaxeval wrote it.
    role: str | None = None
    #: Whether another process can read it.
    travels = True
    #: Whether its numbers were written as text.
    parsed = False
    #: If it has been decoded together with its neighbours: their table, and its own first row there.
    decoded: tuple[pa.Table, int] | None = None

    def read(self, groups: range, names: Sequence[str], *, threads: bool) -> Iterator[Column]:
        """These stored columns over these groups, decoded as they are asked for."""
        raise NotImplementedError

    def table(self, groups: range, names: Sequence[str], readers: dict["Part", Any]) -> pa.Table | None:
        """The same at once, if that is quicker. `readers` is where it may stay open for the next call."""
        return None

    def slices(self, group: int, name: str, rows: int) -> Iterator[pa.ChunkedArray]:
        """One group of a stored column, so many rows at a time."""
        column = next(self.read(range(group, group + 1), [name], threads=False))
        return (column[start : start + rows] for start in range(0, len(column), rows))

    def peek(self, name: str) -> Iterator[pa.ChunkedArray]:
        groups = (group for group, rows in enumerate(self.groups) if rows)
        return (some for group in groups for some in self.slices(group, name, PEEK_ROWS))

    def bounds(self, name: str) -> "list[Bounds] | None":
        """What is known of a stored column in each group without decoding it."""
        return None


@dataclass(frozen=True)
class Bounds:
    #: No value lies outside these two, if they are given. Times are in nanoseconds since 1970.
    low: Any = None
    high: Any = None
    all_null: bool = False
