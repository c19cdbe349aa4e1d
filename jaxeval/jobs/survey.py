"""One pass over the training rows: their moments, perhaps their products, and samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.labels import FAULT, Codes
from jaxeval.archive.tasks import Task
from jaxeval.density.full import Multiplier, Products
from jaxeval.density.moments import Moments, moments_of
from jaxeval.density.robust import Screen
from jaxeval.density.rows import Rows, Tap, columns_of, take
from jaxeval.density.shaping import Shaping
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.sample import Quota, Sample, Samplers, lots, samples_of, wanted_rows
from jaxeval.jobs.scoring import feed
from jaxeval.jobs.source import Reader, Source, count_classes
from jaxeval.jobs.split import TRAIN, Deal, Split
from jaxeval.jobs.tallies import on_host, only


@dataclass
class Totals:
    moments: Moments
    #: Training windows by class.
    counts: NDArray[np.int64]
    products: Products | None = None
    trimmed: int = 0

    def add(self, other: "Totals") -> None:
        self.moments, self.counts = self.moments.merge(other.moments), self.counts + other.counts
        self.trimmed += other.trimmed
        if other.products:
            self.products = self.products.merge(other.products) if self.products else other.products


@dataclass(frozen=True)
class Survey:
    """It draws the samples that have a quota: `train`, `partial` (training rows with a cell missing, if it takes
    products), and `calm` and `faults` from the part that is `judged`."""

    reader: Reader
    shaping: Shaping
    seed: int
    products: bool = False
    #: With one, the reader's columns are its pilot's inputs, and the shaping's have these places among them.
    screen: Screen | None = None
    places: list[int] = field(default_factory=list)
    judged: int | None = None
    clock: str | None = None
    #: With the devices of a fleet, it only samples, and notes each window's place among them.
    fleet: Sequence[str] | None = None

    @property
    def _by_column(self) -> bool:
        return self.shaping.direct and not (self.shaping.season or self.products or self.screen)

    def _by_rows(self, rows: Rows, use: NDArray[np.bool_], totals: Totals) -> NDArray[np.bool_]:
        """Adds the rows in use to the totals, and returns those that are only partly there."""
        partly, shaping, width = np.zeros(len(use), np.bool_), self.shaping.for_fitting(), len(self.shaping.features)
        multiplier = Multiplier(width, rows.batching) if self.products else None
        for tile, matrix in rows:
            if not (own := tile.cut(use)).any():
                continue
            values, batching = shaping(matrix, rows.batching)[0], rows.batching._replace(tile=tile.size)
            if multiplier:
                own = multiplier.add(values, own)
                partly[tile.start : tile.stop] = own[: tile.stop - tile.start]
            if own.any():
                cells = (values, list(range(width))) if batching.whole else np.asarray(values)
                totals.moments = totals.moments.merge(moments_of(cells, width, own, batching))
        if multiplier:
            totals.products = multiplier.products()
            totals.moments = totals.moments.merge(totals.products.moments)
        return partly

    def _about(self, task: Task, codes: Codes) -> dict[str, Any]:
        weights = self.reader.annotations.weights(task, codes) if self.reader.annotations else None
        about = {"time": task.instants(self.clock) if self.clock else None, "weight": weights}
        if self.fleet is not None and self.reader.groups:
            places, (names, index) = {name: n for n, name in enumerate(self.fleet)}, self.reader.groups.read(task)
            about["device"] = np.array([places.get(name, len(places)) for name in names], np.float64)[index]
        return {name: values for name, values in about.items() if values is not None}

    def __call__(
        self, task: Task, device: Device, deal: Deal, quotas: dict[str, Quota]
    ) -> tuple[Totals, dict[str, Sample]]:
        codes, keys = self.reader.codes(task), lots(task, self.seed)
        dealt, fault, width = deal(task, codes), codes == FAULT, len(self.shaping.features)
        use, judged = (dealt == TRAIN) & ~fault, dealt == (-1 if self.judged is None else self.judged)
        totals = Totals(Moments.empty(width), count_classes(only(dealt == TRAIN, codes)))
        eligible = {"train": use, "calm": judged & ~fault, "faults": judged & fault}
        picks = {name: quotas[name].picks(keys, rows) for name, rows in eligible.items() if name in quotas}
        wanted = wanted_rows(picks)
        if self.fleet is not None or not use.any():
            taken = (
                take(feed(self.reader, task, device)[0], wanted)
                if len(wanted)
                else np.empty((0, len(self.reader.columns)))
            )
        elif self._by_column:
            cells, batching = feed(self.reader, task, device)
            tap = Tap(cells, wanted)
            features = islice(columns_of(tap.cells), 1, None) if self.shaping.cycle else tap.cells
            totals.moments, taken = moments_of(features, width, use, batching), tap.taken()
        else:
            cells, batching = feed(self.reader, task, device)
            rows = Rows(cells, task.rows, batching)
            if self.screen:
                odd = use & (on_host(self.screen.pilot.tiles(rows), task.rows) < self.screen.cut)
                use, totals.trimmed, rows = use & ~odd, int(np.count_nonzero(odd)), rows.only(self.places)
            partly = self._by_rows(rows, use, totals)
            if self.products:
                picks["partial"] = quotas["partial"].picks(keys, partly)
            taken = rows.take(wanted_rows(picks))
        about = self._about(task, only(judged, codes)) if self.judged is not None else {}
        return totals, samples_of(task, picks, taken, codes, about)

    def run(self, source: Source, split: Split, runner: Runner, samplers: Samplers, title: str) -> Totals:
        totals = Totals(Moments.empty(len(self.shaping.features)), np.zeros(3, np.int64))
        tasks = source.held(not self._by_column).tasks
        for some, samples in runner.map(self, tasks, title, map(split.dealer, tasks), samplers.quotas(tasks)):
            totals.add(some)
            samplers.add(samples)
        return totals
