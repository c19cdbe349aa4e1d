"""A summary's ledgers and lists of records as Arrow tables, named by their place in it."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from jaxeval.summary import Summary

#: Keys whose infinities a summary holds as text.
_NUMBERS = {"threshold", "score", "value", "usual_low", "usual_high", "contribution", "limits"}


def _restored(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_restored(name, each) for each in value]
    if isinstance(value, dict):
        return {key: _restored(key, each) for key, each in value.items()}
    return float(value) if name in _NUMBERS and value in ("Infinity", "-Infinity") else value


def _flat(record: Summary, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _restored(name, value)


def as_table(records: list[Summary]) -> pa.Table:
    """Nested keys become dotted column names."""
    rows = [dict(_flat(each)) for each in records]
    return pa.table({name: [row.get(name) for row in rows] for name in {name: None for row in rows for name in row}})


def tables_of(summary: Summary, prefix: str = "") -> Iterator[tuple[str, pa.Table]]:
    if "tp" in summary:
        yield prefix.removesuffix(".") or "ledger", as_table([summary])
        return
    for name, value in summary.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield prefix + name, as_table(value)
        elif name == "split":
            yield prefix + name, as_table([{"part": part, **counts} for part, counts in value.items()])
        elif isinstance(value, dict):
            yield from tables_of(value, f"{prefix}{name}.")
