"""Input columns carried into an output table."""

from collections.abc import Iterable

import pyarrow as pa

from jaxeval.archive.archive import Archive, fold
from jaxeval.errors import InputError


def kept_types(archive: Archive, names: Iterable[str]) -> dict[str, pa.DataType]:
    types = {name: archive.common_type(name) for name in names}
    for name, kind in types.items():
        if kind is None:
            raise InputError(f"Cannot keep column {name!r}: it is {archive.describe(name)}. Store it in one type.")
    return types


def with_kept(own: list[tuple[str, pa.DataType]], kept: dict[str, pa.DataType]) -> pa.Schema:
    """Our columns, then the kept ones; a kept name that clashes with ours gains the prefix `input_`."""
    ours = {name for name, _ in own}
    fields = list(own)
    for name, kind in kept.items():
        renamed = name
        while fold(renamed) in ours or (renamed != name and renamed in kept):
            renamed = f"input_{renamed}"
        fields.append((renamed, kind))
    return pa.schema(fields)
