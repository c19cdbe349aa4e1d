"""One pass over the training rows by device: their moments, and perhaps their products and a sample of each."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.groups import Members
from jaxeval.archive.labels import FAULT, Codes
from jaxeval.archive.tasks import Task
from jaxeval.density.full import Products, products_of
from jaxeval.density.grouped import HOST_CELLS, moments_by_place, slots_in
from jaxeval.density.moments import Moments, moments_of
from jaxeval.density.rows import Rows, columns_of
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Batching, Cells
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.sample import Picks, Sample, samples_of
from jaxeval.jobs.scoring import feed
from jaxeval.jobs.source import Reader, Source, count_classes
from jaxeval.jobs.split import TRAIN, Deal, Split, draws
from jaxeval.jobs.tallies import only
from jaxeval.jobs.tracking import members_of
from jaxeval.numbering import by_number

#: The most devices × features (× slots of a season) in a model.
MOST_CELLS = 50_000_000


@dataclass
class FleetTotals:
    #: Training windows by class.
    counts: NDArray[np.int64]
    #: Each device's place in the other fields.
    places: dict[str, int]
    rows: NDArray[np.int64]
    #: Of shape (features, devices), or with a season (features × slots, devices).
    moments: Moments
    products: dict[str, Products] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)

    @classmethod
    def empty(cls, features: int) -> "FleetTotals":
        return cls(np.zeros(3, np.int64), {}, np.zeros(0, np.int64), Moments.empty((features, 0)))

    def add(self, other: "FleetTotals") -> None:
        self.counts, self.samples = self.counts + other.counts, self.samples + other.samples
        for name, products in other.products.items():
            self.products[name] = self.products[name].merge(products) if name in self.products else products
        if not other.places:
            return
        if not self.places:
            self.places, self.rows, self.moments = other.places, other.rows, other.moments
            return
        places = np.array([self.places.setdefault(name, len(self.places)) for name in other.places], np.intp)
        if (short := len(self.places) - len(self.rows)) > 0:
            more = max(short, len(self.rows) // 2)
            self.rows = np.pad(self.rows, (0, more))
            self.moments = Moments(*(np.pad(each, [(0, 0), (0, more)]) for each in self.moments.arrays))
        self.rows[places] += other.rows
        self.moments.merge_at(places, other.moments)

    def in_order(self) -> tuple[list[str], NDArray[np.int64], Moments]:
        names = sorted(self.places)
        order = [self.places[name] for name in names]
        if order == list(range(len(self.rows))):
            return names, self.rows, self.moments
        return names, self.rows[order], Moments(*(each.take(order, axis=1) for each in self.moments.arrays))


def totals_of(
    cells: Cells, shaping: Shaping, slots: int, use: NDArray[np.bool_], members: Members, batching: Batching
) -> FleetTotals:
    """The moments of the rows in `use`, by slot if there are `slots`. `members` are of those rows."""
    columns, width, counts = shaping.columns(columns_of(cells)), len(shaping.features), np.bincount(members.places)
    week = next(columns) if shaping.cycle else None
    if len(counts) == 1 and not slots and counts[0] * width > HOST_CELLS:
        moments = moments_of(columns, width, use, batching)
    else:
        rows, size = np.flatnonzero(use), max(slots, 1) * len(counts)
        places = members.places + (slots_in(np.asarray(week)[rows], slots) * len(counts) if slots else 0)
        moments = moments_by_place(columns, width, rows, places, size, batching)
    moments = Moments(*(each.reshape(-1, len(counts)) for each in moments.arrays))
    return FleetTotals(np.zeros(3, np.int64), {name: n for n, name in enumerate(members.names)}, counts, moments)


def _training(reader: Reader, task: Task, deal: Deal) -> tuple[Codes, NDArray[np.bool_], Members]:
    """The training rows' codes, those that are fitted, and their devices."""
    codes = reader.codes(task)
    trains = deal(task, codes) == TRAIN
    use = trains & (codes != FAULT)
    return only(trains, codes), use, members_of(reader, task).only(use)


def _count(reader: Reader, task: Task, _device: object, deal: Deal) -> dict[str, int]:
    names, index = _training(reader, task, deal)[2]
    return dict(zip(names, np.bincount(index).tolist(), strict=True))


def census(source: Source, split: Split, runner: Runner) -> dict[str, int]:
    """Each device's training rows, in order of name."""
    assert source.reader.groups
    found: dict[str, int] = {}
    for counts in runner.map(partial(_count, source.reader), source.tasks, "Counting", map(split.dealer, source.tasks)):
        found |= {name: found.get(name, 0) + count for name, count in counts.items()}
        source.reader.groups.require_few(len(found))
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class FleetSurvey:
    reader: Reader
    shaping: Shaping
    seed: int
    #: For each device, its number and the share of its rows to sample.
    shares: dict[str, tuple[int, float]] = field(default_factory=dict)
    products: bool = False
    clock: str | None = None
    #: Those of the season to take the moments by.
    slots: int = 0

    def _sample(self, task: Task, held: Rows, codes: Codes, rows: NDArray[np.intp], members: Members) -> Sample:
        numbers, shares = (np.array(each) for each in zip(*(self.shares[name] for name in members.names), strict=True))
        keys = (draws(self.seed + 7, (task.start + rows).astype(np.uint64)) >> np.uint64(11)) / 2**53
        chosen, devices = keys < shares[members.places], np.zeros(task.rows)
        devices[rows] = numbers[members.places]
        about = {"device": devices} | ({"time": task.instants(self.clock)} if self.clock else {})
        picks = {"train": Picks(len(rows), keys[chosen], rows[chosen])}
        return samples_of(task, picks, held.take(rows[chosen]), codes, about)["train"]

    def __call__(self, task: Task, device: Device, deal: Deal) -> FleetTotals:
        codes, use, members = _training(self.reader, task, deal)
        if not len(rows := np.flatnonzero(use)):
            return replace(self._empty, counts=count_classes(codes))
        cells, batching = feed(self.reader, task, device)
        held = Rows(cells, task.rows, batching) if self.shares else None
        totals = totals_of(held.cells if held else cells, self.shaping, self.slots, use, members, batching)
        totals.counts = count_classes(codes)
        if held:
            totals.samples = [self._sample(task, held, codes, rows, members)]
        if held and self.products:
            ordered = rows[by_number(members.places, len(members.names))]
            values = np.split(self.shaping.values(held.take(ordered)), totals.rows.cumsum()[:-1])
            complete = (products_of(own[np.isfinite(own).all(axis=1)]) for own in values)
            totals.products = dict(zip(members.names, complete, strict=True))
        return totals

    @property
    def _empty(self) -> FleetTotals:
        return FleetTotals.empty(len(self.shaping.features) * (self.slots or 1))

    def run(self, source: Source, split: Split, runner: Runner) -> FleetTotals:
        totals, tasks = self._empty, source.held(bool(self.shares or self.shaping.derived)).tasks
        for some in runner.map(self, tasks, "Fitting", map(split.dealer, tasks)):
            totals.add(some)
            if self.reader.groups:
                self.reader.groups.require_few(len(totals.places), MOST_CELLS // len(totals.moments.count))
        return totals
