"""What an archive is made of: parts (files or in-memory tables), each with a layout."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from jaxeval.archive.columns import Column, plain_type
from jaxeval.errors import InputError, listing


def require_distinct(names: Sequence[str], place: str) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{place} has more than one column named {listing(twice)}. Rename or drop one.")


@dataclass(eq=False)
class Layout:
    """The columns of a part. Files with the same schema share one."""

    types: dict[str, pa.DataType]
    #: Columns that are no features by default, each with the reason.
    identifiers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: pa.Schema, place: str) -> "Layout":
        require_distinct(schema.names, place)
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        return cls(
            {name: plain_type(kind) for name, kind in zip(schema.names, schema.types, strict=True)},
            {name: "pandas index" for name in index if isinstance(name, str)},
        )


class Part(Protocol):
    name: str
    layout: Layout
    #: The number of rows in each group. A group is the least that can be read.
    groups: Sequence[int]
    #: For data that stays on GPUs, each group's device.
    homes: Sequence[Any]
    #: Plain values that change whenever its rows may have, and are alike in every process. None for data in memory.
    version: tuple[Any, ...] | None

    def read(self, groups: range, names: Sequence[str], *, threads: bool) -> Iterator[Column]:
        """The named columns over these groups, decoded as they are asked for."""
