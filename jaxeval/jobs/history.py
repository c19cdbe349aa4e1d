"""What a backtest's refits rest on. It is added to period by period, so no refit reads the archive again.

A plain diagonal model needs only moments. Every other keeps the windows themselves, or an even sample of them.
"""

import zlib
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive import zones
from jaxeval.archive.archive import open_archive
from jaxeval.archive.columns import texts, to_arrow
from jaxeval.archive.groups import Members
from jaxeval.archive.labels import FAULT, UNVERIFIED, Labels
from jaxeval.density.borrowing import usual_level
from jaxeval.density.density import DIAGONAL
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Batching
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.fit import train
from jaxeval.jobs.fleet_survey import MOST_CELLS, FleetTotals, totals_of
from jaxeval.jobs.fleet_training import diagonal_model
from jaxeval.jobs.model import Model
from jaxeval.jobs.recipe import Recipe
from jaxeval.jobs.scoring import on_samples
from jaxeval.jobs.seasons import BoundCycle, days_between, to_micros
from jaxeval.jobs.shelf import Windows, joined_windows
from jaxeval.jobs.source import Source, name_counts
from jaxeval.jobs.split import TRAIN, draws, whole
from jaxeval.jobs.tracking import Tracking
from jaxeval.jobs.training import Rounds, check_totals

#: Kept windows are thinned to stay under this many cells.
KEPT_CELLS = 25_000_000
_THINNING = 0.75


@dataclass
class Entry:
    """Some windows, as refits need them."""

    #: (devices, 3): healthy ones, faults and unverified ones.
    classes: NDArray[np.int64]
    #: The first and last time of those that are fitted.
    first: float
    last: float
    totals: FleetTotals | None
    kept: list[Windows]

    def add(self, other: "Entry") -> None:
        self.classes, self.kept = self.classes + other.classes, self.kept + other.kept
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        if self.totals and other.totals:
            self.totals.add(other.totals if self.totals.places else deepcopy(other.totals))


class History:
    def __init__(
        self,
        recipe: Recipe,
        base: Shaping,
        source: Source,
        clock: BoundCycle,
        names: Sequence[str],
        left_out: dict[str, str],
        span: int | None,
    ) -> None:
        """Refits look back `span` periods, or to the start. `names` are the devices'."""
        self._recipe, self._base, self._source, self._clock, self._names = recipe, base, source, clock, names
        self._left_out, self._span, self._entries = left_out, span, dict[int, Entry]()
        self._by_moments = recipe.plain and recipe.kind == DIAGONAL
        self._slots = recipe.seasoning.slots
        self._share, self._salts = (
            1.0,
            np.array([zlib.crc32(name.encode(errors="replace")) for name in names], np.uint64),
        )
        if recipe.by_device and source.reader.groups:
            source.reader.groups.require_few(len(names), MOST_CELLS // (len(base.features) * (self._slots or 1)))

    def _empty(self) -> Entry:
        totals = FleetTotals.empty(len(self._base.features) * (self._slots or 1)) if self._by_moments else None
        return Entry(np.zeros((len(self._names), 3), np.int64), np.inf, -np.inf, totals, [])

    def _sampled(self, windows: Windows) -> Any:
        """By device and time alone, so that no other window has a say."""
        keys = windows.track["time"].view(np.uint64) + self._salts[windows.track["device"]]
        return (draws(self._recipe.seed, keys) >> np.uint64(11)) < self._share * 2**53

    def digest(self, windows: Windows, use: NDArray[np.bool_], batching: Batching) -> Entry:
        """Of the windows in `use`. It runs inside a task."""
        entry, track = self._empty(), windows.track
        counts = np.bincount((3 * track["device"] + track["code"])[use], minlength=entry.classes.size)
        entry.classes, fitted = counts.reshape(-1, 3), use & (track["code"] != FAULT)
        entry.first, entry.last = (
            track["time"].min(initial=np.inf, where=fitted),
            track["time"].max(initial=-np.inf, where=fitted),
        )
        if not self._by_moments:
            entry.kept = [windows.only(use & self._sampled(windows))]
        elif fitted.any():
            each = self._recipe.by_device
            members = Members(list(self._names), track["device"]) if each else Members([""], 0 * track["device"])
            padded = np.pad(fitted, (0, windows.cells.shape[1] - windows.rows))
            entry.totals = totals_of(
                iter(windows.cells), self._base, self._slots, padded, members.only(fitted), batching
            )
        return entry

    def add(self, period: int, entry: Entry) -> None:
        key = 0 if self._span is None else period
        if key not in self._entries:
            self._entries[key] = self._empty()
        self._entries[key].add(entry)
        while sum(each.cells.size for own in self._entries.values() for each in own.kept) > KEPT_CELLS:
            self._share *= _THINNING
            for own in self._entries.values():
                own.kept = [each.only(self._sampled(each)) for each in own.kept]

    def forget(self, devices: NDArray[np.bool_]) -> None:
        """Drops all that it has of these devices."""
        for entry in self._entries.values():
            entry.classes[devices] = 0
            entry.kept = [each.only(~devices[each.track["device"]]) for each in entry.kept]
            if totals := entry.totals:
                names = [self._names[device] for device in np.flatnonzero(devices).tolist()]
                places = [totals.places[name] for name in names if name in totals.places]
                for array in (totals.rows, *totals.moments.arrays):
                    array[..., places] = 0

    @property
    def rows(self) -> NDArray[np.int64]:
        """How many windows each device's model rests on."""
        classes = sum((each.classes for each in self._entries.values()), self._empty().classes)
        fitted = classes.sum(axis=1) - classes[:, FAULT]
        return fitted if self._recipe.by_device else np.full(len(fitted), fitted.sum())

    def _from_windows(self, windows: Windows, runner: Runner) -> Model:
        """As `fit` would, given them in the archive's order."""
        order, reader, base = windows.track["row"].argsort(), self._source.reader, self._base.timeless()
        track, clock = {name: each[order] for name, each in windows.track.items()}, self._clock
        data: dict[str, Any] = dict(
            zip(base.inputs, windows.cells[-len(base.inputs) :].take(order, axis=1), strict=True)
        )
        data[clock.time] = zones.stamps(to_micros(track["time"], clock.clock), clock.wall)
        if reader.groups:
            data[reader.groups.name] = pa.DictionaryArray.from_arrays(to_arrow(track["device"]), texts(self._names))
        if reader.labels:
            data[reader.labels.name] = to_arrow(track["code"] == FAULT, track["code"] != UNVERIFIED)
        archive, tracking = open_archive(data)[0], Tracking(reader.groups.name if reader.groups else None)
        archive.name = self._source.archive.name
        source = tracking.bind(
            Source(archive, base.inputs, reader.labels and Labels(archive, reader.labels.name, None), runner)
        )
        model = train(
            self._recipe, base, Rounds(source, whole(TRAIN)), runner, tracking, self._left_out, None, clock.time
        )
        return (
            model
            if self._share == 1
            else replace(model, card=replace(model.card, sample=model.card.sample or windows.rows))
        )

    def fit(self, period: int, runner: Runner) -> tuple[Model, float]:
        """The model for this period, and its usual score."""
        if self._span is not None:
            self._entries = {key: each for key, each in self._entries.items() if key >= period - self._span}
        whole, place = self._empty() if self._span else self._entries.get(0, self._empty()), self._source.archive.name
        for each in self._entries.values() if self._span else []:
            whole.add(each)
        counts, x = whole.classes.sum(axis=0), np.empty((0, len(self._base.inputs)))
        if whole.first > whole.last:
            raise InputError(
                f"The span of {place} to fit on holds only faults, or nothing. Raise --warm-up or --train-span."
            )
        if whole.totals:
            days = self._recipe.seasoning.over(days_between(whole.first, whole.last, self._clock.clock), place).days
            check = partial(check_totals, self._source, self._base, counts)
            model = diagonal_model(whole.totals, self._base, days, self._left_out, check)
            model = model if self._recipe.by_device else replace(model, fleet=None)
        else:
            model = self._from_windows(windows := joined_windows(whole.kept), runner)
            x = windows.cells[:, np.flatnonzero(windows.track["code"] != FAULT)[:: windows.rows // 5000 + 1]].T.astype(
                np.float64
            )
        model = replace(model, card=replace(model.card, windows=name_counts(counts)))
        with on_samples():
            return model, 0.0 if model.fleet else usual_level(model.density, model.density.shaping.pick(x, self._base))
