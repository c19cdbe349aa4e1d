"""Scoring the validation and test rows of a run, and listing their alerts afterwards."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.outputs import write_parquet
from jaxeval.archive.tasks import Task
from jaxeval.curves.spill import Scores, Spill, Stored
from jaxeval.density.density import Density
from jaxeval.density.rows import Rows, Tap, take
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.diagnosis import picks_of, samplers_for, worst_of
from jaxeval.jobs.explaining import NAMED, Explainer
from jaxeval.jobs.listing import Listing
from jaxeval.jobs.model import Model
from jaxeval.jobs.sample import Quota, Sample, samples_of, wanted_rows
from jaxeval.jobs.scoring import feed, score_cells
from jaxeval.jobs.source import Reader, Source, count_classes
from jaxeval.jobs.split import TEST, TRAIN, VALIDATION, Deal, Split
from jaxeval.jobs.tallies import by_class, new_tally, on_host, only


class _Found(NamedTuple):
    """One task's rows in one part."""

    part: int
    batch: Any
    counts: NDArray[np.int64]
    #: Their scores in row order, if the part's alerts are wanted.
    scores: Scores | None


def _score_parts(
    density: Density,
    reader: Reader,
    listed: int | None,
    task: Task,
    device: Device,
    deal: Deal,
    quotas: dict[str, Quota],
) -> tuple[list[_Found], dict[str, Sample]]:
    """Also the samples of the validation rows that diagnostics need."""
    codes = reader.codes(task)
    dealt = deal(task, codes)
    if (dealt == TRAIN).all():
        return [], {}
    extras, judged = reader.extras(task, only(dealt != TRAIN, codes)), dealt == VALIDATION
    picks = picks_of(task, judged, codes, quotas) if judged.any() else {}
    cells, batching = feed(reader, task, device)
    tap = Tap(cells, wanted_rows(picks))
    tiles, found = score_cells(density, tap.cells, task.rows, batching), []
    scores = on_host(tiles, task.rows)
    for part in (VALIDATION, TEST):
        if (rows := dealt == part).any():
            theirs, kept = only(rows, codes), scores.compress(rows) if part == listed else None
            found.append(_Found(part, by_class(tiles, theirs, device, 1, extras), count_classes(theirs), kept))
    if not picks:
        return found, {}
    samples = samples_of(task, picks, tap.taken(), codes, {"score": scores})
    return found, samples | worst_of(task, judged, codes, scores, quotas)


def _list_alerts(
    reader: Reader,
    part: int,
    listing: Listing,
    explainer: Explainer,
    task: Task,
    device: Device,
    deal: Deal,
    alerts: tuple[NDArray[np.intp], Scores],
) -> pa.Table:
    """`alerts` has the alerting windows' places among the task's rows in this part, and their scores."""
    places, scores = alerts
    if not len(places):
        return listing.table(task, places, [])
    rows = np.flatnonzero(deal(task, reader.codes(task)) == part)[places]
    cells, batching = feed(reader, task, device)
    return listing.table(task, rows, [scores, scores], explainer.columns(Rows.of(take(cells, rows), batching)))


class HeldOut:
    """The scores of the held-out parts. With `alerts`, those of the last part are also kept in row order."""

    def __init__(
        self, model: Model, sources: list[tuple[Source, Split]], runner: Runner, budget: int, *, alerts: bool
    ) -> None:
        homes = {part: (source, split) for source, split in sources for part in split.parts if part != TRAIN}
        self.tallies = {part: new_tally(runner, homes[part][0], budget, 3) for part in sorted(homes)}
        self.counts = {part: np.zeros(3, np.int64) for part in (VALIDATION, TEST)}
        self._last = max(homes)
        self._source, self._split = homes[self._last]
        self._in_order: dict[int, Stored] = {}
        self._spill = Spill(budget // 3)
        judged, dealt = homes[VALIDATION]
        self._runner, self.samplers = runner, samplers_for(model, judged.archive.rows * dealt.shares[VALIDATION])
        for source, split in sources:
            if split.parts != (TRAIN,):
                self._score(model, source, split, self._last if alerts else None)
        for tally in self.tallies.values():
            tally.seal()

    def _score(self, model: Model, source: Source, split: Split, listed: int | None) -> None:
        work = partial(_score_parts, model.density, source.reader, listed)
        extras = map(split.dealer, source.tasks), self.samplers.quotas(source.tasks)
        for index, (found, samples) in enumerate(self._runner.map(work, source.tasks, "Scoring", *extras)):
            self.samplers.add(samples)
            for part, batch, counts, scores in found:
                self.tallies[part].add(batch)
                self.counts[part] += counts
                if scores is not None:
                    self._in_order[index] = self._spill.keep(scores)

    def write_alerts(self, path: Path, model: Model) -> None:
        """The last part's alerting windows in input order, with the columns that say which they are, and why."""
        source, annotations = self._source, self._source.reader.annotations
        wanted = {
            source.labels.name if source.labels else None,
            self._split.about.get("time"),
            *(annotations.roles if annotations else []),
        }
        threshold, explainer = model.threshold, model.explainer(NAMED)
        listing = Listing(source.archive, ["log_density", "score"], wanted, explainer.fields)

        def alerts(task: Task, limit: float) -> tuple[NDArray[np.intp], Scores]:
            scores = self._in_order[task.index]()
            places = np.flatnonzero(scores < limit)
            return places, scores[places]

        tasks = [] if threshold is None else [source.tasks[index] for index in self._in_order]
        found = [] if threshold is None else (alerts(task, threshold) for task in tasks)
        work = partial(_list_alerts, source.reader, self._last, listing, explainer)
        tables = self._runner.map(work, tasks, "Listing alerts", map(self._split.dealer, tasks), found)
        write_parquet(path, "alerts", listing.schema, tables)
