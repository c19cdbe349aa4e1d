"""A curve's points as a table."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from jaxeval.archive.columns import to_arrow
from jaxeval.archive.outputs import write_parquet
from jaxeval.curves.curve import Curve
from jaxeval.curves.figures import Cells, fraction
from jaxeval.curves.ledger import Ledger
from jaxeval.errors import InputError

_LEAST_CURVE_POINTS = 10


def curve_limit(points: int | str) -> int | None:
    """The most rows of a curve, or None for `all`."""
    if (text := str(points).strip().lower()) == "all":
        return None
    if not text.isdecimal() or int(text) < _LEAST_CURVE_POINTS:
        raise InputError(f"--curve-points is {points!r}. Give `all` or a whole number from {_LEAST_CURVE_POINTS} up.")
    return int(text)


def curve_tables(curve: Curve, most: int | str, chosen: Ledger | None) -> Iterator[pa.Table]:
    faults, healthy = curve.tally.faults.count, curve.tally.healthy.count
    for thresholds, points in curve.points(curve_limit(most), chosen.threshold if chosen else None):
        counts, cells = (
            Cells(points.tp, points.fp, faults - points.tp, healthy - points.fp),
            curve.standing(points).cells,
        )
        numbers = {"threshold": thresholds, **counts._asdict()}
        if curve.weighted:
            numbers |= {f"weighted_{name}": sums.astype(np.float64) for name, sums in cells._asdict().items()}
        if events := curve.events:
            found = events.counts(curve.tally, curve.sign * thresholds)
            numbers |= {"incidents_caught": found.pop("caught"), **found}
        ratios = {name: fraction(name, cells) for name in ("recall", "precision", "fpr", "accuracy", "f1")}
        if curve.weight is not None:
            expected = cells.scaled(curve.weight)
            ratios |= {f"projected_{name}": fraction(name, expected) for name in ("precision", "accuracy", "f1")}
        columns = {name: to_arrow(values) for name, values in numbers.items()}
        for name, (numerator, denominator) in ratios.items():
            known = (denominator > 0) & (name == "precision" or not curve.one_sided)
            columns[name] = to_arrow(numerator / np.where(known, denominator, 1), known)
        if events:
            rate = numbers["false_episodes"] / (events.device_days or 1)
            columns["false_episodes_per_device_day"] = to_arrow(rate, np.full(len(rate), bool(events.device_days)))
        yield pa.Table.from_arrays(list(columns.values()), list(columns))


def write_curve(path: Path, curve: Curve, most: int | str, chosen: Ledger | None) -> None:
    tables = curve_tables(curve, most, chosen)
    first = next(tables)
    write_parquet(path, "curve", first.schema, chain([first], tables), use_dictionary=False)
