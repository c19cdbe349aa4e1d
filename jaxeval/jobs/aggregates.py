"""Aggregating readings by window: the `--aggregate` option, the query, and a long table's pivot."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from jaxeval.archive.columns import numbers, to_arrow
from jaxeval.errors import InputError
from jaxeval.options import Settings, named_pairs, wanted_by

#: Each aggregate's SQL, of a value `{0}` at the time `moment`. Readings at one time go by value, not by row.
_SQL = {
    "mean": "avg({0})",
    "min": "min({0})",
    "max": "max({0})",
    "sum": "sum({0})",
    "count": "count({0})::DOUBLE",
    "std": "stddev_pop({0}) FILTER (abs({0}) < 1e150)",
    "median": "median({0})",
    "first": "(min({{'t': moment, 'v': {0}}}) FILTER ({0} IS NOT NULL)).v",
    "last": "(max({{'t': moment, 'v': {0}}}) FILTER ({0} IS NOT NULL)).v",
}


def sql_of(name: str, value: str) -> str:
    if name in _SQL:
        return _SQL[name].format(value)
    if found := re.fullmatch(r"p(\d\d?(\.\d+)?)", name, re.ASCII):
        return f"quantile_cont({value}, {float(found[1]) / 100!r}::DOUBLE)"
    raise InputError(f"--aggregate {name!r} is no aggregate. Use {', '.join(_SQL)} or a percentile such as p99.")


class Aggregates:
    def __init__(self, given: Settings) -> None:
        self._pairs = [(pattern, name.lower()) for pattern, name in named_pairs(given, ",")]
        self._usual = [*dict.fromkeys(name for pattern, name in self._pairs if not pattern)] or ["mean"]
        #: All that some feature may want.
        self.names = [*dict.fromkeys([*self._usual, *(name for _, name in self._pairs)])]
        for name in self.names:
            sql_of(name, "x")

    def columns(self, features: Sequence[str]) -> list[tuple[str, int, str]]:
        """Each output's name, its feature's place and its aggregate. A sole mean keeps the feature's name."""
        own: dict[str, list[str]] = {}
        for pattern, name in (each for each in self._pairs if each[0]):
            for feature in wanted_by(pattern, features, "--aggregate"):
                own.setdefault(feature, []).append(name)
        return [
            (feature if names == ["mean"] else f"{feature}_{name}", place, name)
            for place, feature in enumerate(features)
            for names in [own.get(feature, self._usual)]
            for name in dict.fromkeys(names)
        ]


def group_rows(connection: Any, schema: pa.Schema, batches: Iterator[pa.RecordBatch], outputs: list[str]) -> None:
    """Into the table `windows`. DuckDB would reword an error in reading, so that is kept and raised here."""
    failures = []

    def guarded() -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except GeneratorExit:
            raise
        except BaseException as error:  # Ctrl-C too.
            failures.append(error)

    connection.register("readings", pa.RecordBatchReader.from_batches(schema, guarded()))
    columns = ", ".join(f"{sql} AS a{place}" for place, sql in enumerate(outputs))
    connection.execute("SET preserve_insertion_order = false")
    connection.execute(
        "CREATE TEMP TABLE windows AS "
        f"SELECT device, start, metric, max(rank) AS rank, {columns} FROM readings GROUP BY ALL"
    )
    if failures:
        raise failures[0]


def pivoted(tables: Iterable[pa.Table], wanted: list[tuple[int, int]]) -> Iterator[pa.Table]:
    """From a row for each metric to a column for each `wanted` metric and aggregate. A window may span tables."""
    held = None
    for table in chain(tables, [None]):
        both = pa.concat_tables([each for each in (held, table) if each is not None]).combine_chunks()
        devices, starts = both["device"].chunk(0).dictionary_encode().indices, numbers([both["start"]], floats=False)
        new = (np.diff(numbers([pa.chunked_array([devices])], floats=False), prepend=-1) != 0) | (
            np.diff(starts, prepend=0) != 0
        )
        firsts = np.flatnonzero(new)
        stop = len(both) if table is None else int(firsts[-1])
        both, held, firsts, windows = both[:stop], both[stop:], firsts[firsts < stop], new[:stop].cumsum() - 1
        if not stop:
            continue
        metrics, size = numbers([both["metric"]], floats=False), max(metric for metric, _ in wanted) + 1
        grids = np.full((both.num_columns - 4, max(size, metrics.max() + 1), len(firsts)), np.nan)
        for grid, column in zip(grids, both.columns[4:], strict=True):
            grid[metrics, windows] = numbers([column])
        rank = to_arrow(np.maximum.reduceat(numbers([both["rank"]], floats=False), firsts))
        values = [to_arrow(own := grids[aggregate, metric], ~np.isnan(own)) for metric, aggregate in wanted]
        keys = both.select(["device", "start", "metric"]).take(to_arrow(firsts)).columns
        yield pa.Table.from_arrays(
            [*keys, rank, *values], ["device", "start", "metric", "rank", *map(str, range(len(values)))]
        )
