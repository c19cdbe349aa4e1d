"""Which features of which devices moved: between two periods, between two models, or in some alerts."""

from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.labels import FAULT
from jaxeval.archive.tasks import Task
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.grouped import pooled_moments
from jaxeval.density.moments import Moments
from jaxeval.density.rows import Rows
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import CPU, Floats
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.explaining import NAMED, Explainer
from jaxeval.jobs.fleet_survey import MOST_CELLS, FleetTotals, totals_of
from jaxeval.jobs.model import Model
from jaxeval.jobs.scoring import devices_of, feed, on_samples, score_cells
from jaxeval.jobs.source import Reader, Source
from jaxeval.jobs.tallies import on_host
from jaxeval.jobs.tracking import members_of
from jaxeval.summary import Summary, json_number

MOST_LISTED = 50
#: A feature has moved if its mean did by this many of its earlier deviations, or its deviation by this factor.
_SHIFT, _SPREAD = 0.5, 1.5
#: Between a backtest's first and last model, only this many times as much is reported.
_OVER_REFITS = 3


def blamed_features(model: Model, x: Floats, devices: Any) -> list[Summary]:
    """The features that most often lowered these windows' scores most, each with its median window."""
    by_name: dict[str, list[Summary]] = {}
    with on_samples():
        for each in (own[0] for own in model.explainer(1).summaries(x, devices) if own):
            by_name.setdefault(each["feature"], []).append(each)
    first = sorted(by_name.values(), key=len, reverse=True)[:NAMED]
    return [
        sorted(own, key=lambda each: float(each["value"]))[len(own) // 2] | {"share": len(own) / len(x)}
        for own in first
    ]


class _Change(NamedTuple):
    """Arrays of one shape. A constant that moved has an infinite shift or spread."""

    before: Diagonal
    after: Diagonal
    shift: Floats
    spread: Floats
    #: How far it moved, where 1 is the least that counts.
    size: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, before: Diagonal, after: Diagonal, known: Any = True, rows: Any = np.inf) -> "_Change":
        """Over few `rows` it must also be beyond chance."""
        steps = after.mean - before.mean
        shift = np.where(steps == 0, 0, steps / np.sqrt(before.variance))
        spread = np.where(after.variance == before.variance, 1, np.sqrt(after.variance / before.variance))
        chance = 4 / np.sqrt(rows)
        size = np.maximum(
            np.abs(shift) / np.maximum(_SHIFT, chance), np.abs(np.log(spread)) / np.maximum(np.log(_SPREAD), chance)
        )
        return cls(before, after, shift, spread, np.where(known, np.nan_to_num(size), 0))

    def row(self, place: Any) -> Summary:
        found = {"before": self.before.mean, "after": self.after.mean, "shift": self.shift, "spread": self.spread}
        return {name: json_number(float(each[place])) for name, each in found.items()}


def between_models(first: Model, last: Model) -> list[Summary]:
    """The baselines that moved most, among the features that both have untransformed."""
    if bool(first.fleet) != bool(last.fleet):
        return []
    skipped = {
        name
        for each in (first, last)
        for own in (each.transforms, *(each.fleet.transforms if each.fleet else ()))
        for name in own
    }
    features = [name for name in first.features if name in {*last.features} - skipped]
    groups: list[Any] = [name for name in first.groups if name in last.groups] if first.fleet else [None]

    def margins(model: Model) -> Diagonal:
        rows, own = [model.features.index(name) for name in features], model.scorer.margins
        columns = model.fleet.places(groups) if model.fleet else [0]
        mean, variance = (each.reshape(len(each), -1)[rows][:, columns] for each in (own.mean, own.variance))
        return Diagonal(mean, variance)

    change = _Change.of(margins(first), margins(last))
    # A constant that moved once is no shift of a baseline, and one that narrowed hides nothing.
    size = np.where(
        (change.before.variance > 0) & ((change.spread > 1) | (np.abs(change.shift) > _SHIFT * _OVER_REFITS)),
        change.size,
        0,
    )
    places = zip(*np.unravel_index((-size).argsort(axis=None, kind="stable")[:MOST_LISTED], size.shape), strict=True)
    return [
        {"group": groups[d], "feature": features[f]} | change.row((f, d))
        for f, d in places
        if size[f, d] > _OVER_REFITS
    ]


def _survey(
    explainer: Explainer, threshold: float, reader: Reader, task: Task, device: Device
) -> tuple[FleetTotals, Any]:
    """The moments of the features less their season, then for each alert its device's name and the feature to blame."""
    scorer, (cells, batching), members = explainer.density, feed(reader, task, device), members_of(reader, task)
    rows, devices, width = (
        Rows(cells, task.rows, batching),
        devices_of(scorer, reader, task),
        len(scorer.shaping.features),
    )
    scores = on_host(score_cells(scorer, rows.cells, task.rows, batching, devices), task.rows)
    calm, totals, shaping = reader.codes(task) != FAULT, FleetTotals.empty(width), scorer.shaping
    if shaping.season:
        for places, x in rows.chunks(np.flatnonzero(calm)):
            values, own = (
                shaping.values(x) - explainer.shift(x, None if devices is None else devices[places]),
                members.only(cast(Any, places)),
            )
            totals.add(
                totals_of(iter(values.T.copy()), Shaping(shaping.features), 0, np.ones(len(x), np.bool_), own, CPU)
            )
    elif calm.any():
        totals = totals_of(rows.cells, shaping, 0, calm, members.only(calm), batching)
    blamed = np.zeros((len(members.names), width + 1), np.int64)
    for places, x in rows.chunks(np.flatnonzero(calm & (scores < threshold))):
        features = explainer.places(Rows.of(x, batching), None if devices is None else devices[places])[:, 0]
        np.add.at(blamed, (members.places[places], features), 1)
    return totals, {name: own[:-1] for name, own in zip(members.names, blamed, strict=True) if own.any()}


class Period(NamedTuple):
    """Its windows that are no labelled faults, by device."""

    names: list[str]
    rows: NDArray[np.int64]
    #: Of shape (features, devices): their moments, and the alerts that each feature is most to blame for.
    moments: Moments
    alerts: NDArray[np.int64]

    @classmethod
    def read(cls, model: Model, threshold: float, source: Source, runner: Runner) -> "Period":
        source, width = source.held(), len(model.features)
        totals, alerts = FleetTotals.empty(width), dict[str, Any]()
        for some, blamed in runner.map(
            partial(_survey, model.explainer(1), threshold, source.reader), source.tasks, "Comparing"
        ):
            totals.add(some)
            alerts |= {name: alerts.get(name, 0) + own for name, own in blamed.items()}
            if source.reader.groups:
                source.reader.groups.require_few(len(totals.places), MOST_CELLS // width)
        names, rows, moments = totals.in_order()
        blamed = [alerts.get(name, np.zeros(width, np.int64)) for name in names]
        return cls(names, rows, moments, np.reshape(blamed, (-1, width)).T)

    def of(self, names: list[str]) -> "Period":
        places = np.searchsorted(np.array(self.names, object), np.array(names, object))
        return Period(
            names,
            self.rows[places],
            Moments(*(each[:, places] for each in self.moments.arrays)),
            self.alerts[:, places],
        )

    def pooled(self) -> "Period":
        whole = Moments(*(each[:, None] for each in pooled_moments(self.moments).arrays))
        return Period([""], self.rows.sum(keepdims=True), whole, self.alerts.sum(axis=1, keepdims=True))


def _compared(before: Period, after: Period, features: list[str], most: int, *, moved: bool) -> list[Summary]:
    """Features of devices: those that changed the count of alerts most, and then those that moved most."""
    counts = [each.moments.count for each in (before, after)]
    margins = [
        Diagonal(each.moments.mean, each.moments.squares / np.maximum(each.moments.count, 1))
        for each in (before, after)
    ]
    least = np.minimum(*counts)
    change = _Change.of(margins[0], margins[1], least > 1, np.maximum(least, 1) / 2)
    rates = [each.alerts / each.rows for each in (before, after)]
    missing = [1 - each.moments.count / each.rows for each in (before, after)]
    has_moved = (change.size > 1) | (
        np.abs(missing[1] - missing[0]) > 0.1 + 3 / np.sqrt(np.minimum(before.rows, after.rows))
    )
    order = np.lexsort(
        [-change.size.ravel(), -(np.abs(rates[1] - rates[0]) * after.rows * has_moved).ravel(), ~has_moved.ravel()]
    )
    found = []
    for place in zip(*np.unravel_index(order[:most], least.shape), strict=True):
        if has_moved[place] or not moved:
            numbers = change.row(place) if least[place] else dict.fromkeys(("before", "after", "shift", "spread"))
            shares = {"missing": missing, "alert_rate": rates}
            found.append(
                {
                    "group": before.names[place[1]],
                    "feature": features[place[0]],
                    "moved": bool(has_moved[place]),
                    **numbers,
                }
                | {
                    name: {"before": float(each[0][place]), "after": float(each[1][place])}
                    for name, each in shares.items()
                }
            )
    return found


def between_periods(before: Period, after: Period, features: list[str], *, grouped: bool) -> Summary:
    if not (before.names and after.names):
        return {"features": [], "moves": [] if grouped else None}
    both = sorted({*before.names} & {*after.names})
    overall = _compared(before.pooled(), after.pooled(), features, len(features), moved=False)
    return {
        "features": [{name: value for name, value in each.items() if name != "group"} for each in overall],
        "moves": _compared(before.of(both), after.of(both), features, MOST_LISTED, moved=True) if grouped else None,
    }
