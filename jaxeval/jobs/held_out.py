"""Scoring the validation and test rows of a run, and listing their alerts afterwards."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.outputs import write_parquet
from jaxeval.archive.tasks import Task
from jaxeval.curves.order import Piece
from jaxeval.curves.spill import Scores, Spill, Stored
from jaxeval.density.density import Density
from jaxeval.density.fleet import Fleet
from jaxeval.density.rows import Rows, Tap, take
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.diagnosis import picks_of, samplers_for, worst_of
from jaxeval.jobs.explaining import NAMED, Explainer
from jaxeval.jobs.listing import Listing
from jaxeval.jobs.model import Model
from jaxeval.jobs.sample import Quota, Sample, samples_of, wanted_rows
from jaxeval.jobs.scoring import devices_of, feed, log_density, score_cells, score_task
from jaxeval.jobs.source import Reader, Source, count_classes
from jaxeval.jobs.split import TEST, TRAIN, VALIDATION, Deal, Split
from jaxeval.jobs.strongest import Strongest
from jaxeval.jobs.tallies import by_class, new_tally, on_host, only
from jaxeval.jobs.tracking import Following, Tracking, piece_of
from jaxeval.summary import Summary


class _Found(NamedTuple):
    """One task's rows in one part."""

    part: int
    batch: Any
    counts: NDArray[np.int64]
    #: Their scores in row order, if the part's alerts are wanted.
    scores: Scores | None
    piece: Piece | None


def _score_parts(
    scorer: Density | Fleet,
    reader: Reader,
    listed: int | None,
    task: Task,
    device: Device,
    deal: Deal,
    quotas: dict[str, Quota],
    persisted: Scores | None,
) -> tuple[list[_Found], dict[str, Sample]]:
    """Also the samples of the validation rows that diagnostics need."""
    codes = reader.codes(task)
    dealt = deal(task, codes)
    if (dealt == TRAIN).all():
        return [], {}
    extras, judged = reader.extras(task, only(dealt != TRAIN, codes)), dealt == VALIDATION
    picks, devices = picks_of(task, judged, codes, quotas) if judged.any() else {}, devices_of(scorer, reader, task)
    cells, batching = feed(reader, task, device)
    tap, found = Tap(cells, wanted_rows(picks)), []
    tiles = score_cells(scorer, tap.cells, task.rows, batching, devices) if persisted is None else [persisted]
    scores = on_host(tiles, task.rows)
    for part in (VALIDATION, TEST):
        if (rows := dealt == part).any():
            theirs, kept = only(rows, codes), scores.compress(rows) if part == listed else None
            piece = piece_of(reader, task, scores, codes, extras, rows) if persisted is None else None
            found.append(_Found(part, by_class(tiles, theirs, device, 1, extras), count_classes(theirs), kept, piece))
    if not picks:
        return found, {}
    about = {"score": scores} | ({} if devices is None else {"device": devices.astype(np.float64)})
    return found, samples_of(task, picks, tap.taken(), codes, about) | worst_of(task, judged, codes, about, quotas)


def _list_alerts(
    reader: Reader,
    part: int,
    listing: Listing,
    explainer: Explainer,
    derived: bool,
    task: Task,
    device: Device,
    deal: Deal,
    alerts: tuple[NDArray[np.intp], Scores],
) -> pa.Table:
    """`alerts` has the alerting windows' places among the task's rows in this part, and their scores.

    Scores that are `derived` are not the log-densities.
    """
    places, scores = alerts
    if not len(places):
        return listing.table(task, places, [])
    rows, scorer = np.flatnonzero(deal(task, reader.codes(task)) == part)[places], explainer.density
    (cells, batching), devices = feed(reader, task, device), devices_of(scorer, reader, task)
    x, devices, densities = take(cells, rows), None if devices is None else devices[rows], scores
    if derived:
        densities = log_density(scorer, on_host(score_cells(scorer, x, len(x), batching, devices), len(x)), devices)
    return listing.table(task, rows, [densities, scores], explainer.columns(Rows.of(x, batching), devices))


class HeldOut:
    """The scores of the held-out parts. With `alerts`, those of the last part are also kept in row order."""

    def __init__(
        self,
        model: Model,
        sources: list[tuple[Source, Split]],
        tracking: Tracking,
        runner: Runner,
        budget: int,
        *,
        alerts: bool,
    ) -> None:
        homes = {part: (source, split) for source, split in sources for part in split.parts if part != TRAIN}
        self.tallies = {part: new_tally(runner, homes[part][0], budget, 3) for part in sorted(homes)}
        self.counts = {part: np.zeros(3, np.int64) for part in (VALIDATION, TEST)}
        self.followings: dict[int, Following] = {}
        self._last = max(homes)
        self._source, self._split = homes[self._last]
        self._in_order: dict[int, Stored] = {}
        self._spill = Spill(budget // 3)
        judged, dealt = homes[VALIDATION]
        self._runner, self.samplers = runner, samplers_for(model, judged.archive.rows * dealt.shares[VALIDATION])
        for source, split in sources:
            if split.parts != (TRAIN,):
                self.followings |= dict.fromkeys(split.parts, Following(tracking, source, runner, budget // 2))
                self._score(model, source, split, self._last if alerts else None)
        for tally in self.tallies.values():
            tally.seal()

    def _score(self, model: Model, source: Source, split: Split, listed: int | None) -> None:
        work, following = partial(_score_parts, model.scorer, source.reader, listed), self.followings[split.parts[-1]]
        persisted = following.persisted(partial(score_task, model.scorer, source.reader), 1, split)
        extras = map(split.dealer, source.tasks), self.samplers.quotas(source.tasks), persisted
        for index, (found, samples) in enumerate(self._runner.map(work, source.tasks, "Scoring", *extras)):
            self.samplers.add(samples)
            for part, batch, counts, scores, piece in found:
                self.tallies[part].add(batch)
                self.counts[part] += counts
                following.add(part, piece)
                if scores is not None:
                    self._in_order[index] = self._spill.keep(scores)

    def write_alerts(self, path: Path, model: Model) -> list[Summary]:
        """The last part's alerting windows in input order, with the columns that say which they are, and why.

        It returns the strongest few.
        """
        source, reader = self._source, self._source.reader
        named = (source.labels, reader.groups, reader.clock)
        wanted = {
            *(each.name for each in named if each),
            self._split.about.get("time"),
            *(reader.annotations.roles if reader.annotations else []),
        }
        threshold, explainer = model.threshold, model.explainer(NAMED)
        listing = Listing(source.archive, ["log_density", "score"], wanted, explainer.fields)

        def alerts(task: Task, limit: float) -> tuple[NDArray[np.intp], Scores]:
            scores = self._in_order[task.index]()
            places = np.flatnonzero(scores < limit)
            return places, scores[places]

        tasks = [] if threshold is None else [source.tasks[index] for index in self._in_order]
        found = [] if threshold is None else (alerts(task, threshold) for task in tasks)
        work = partial(_list_alerts, reader, self._last, listing, explainer, bool(model.fleet or model.card.persist))
        tables = self._runner.map(work, tasks, "Listing alerts", map(self._split.dealer, tasks), found)
        strongest = Strongest(listing, source)
        write_parquet(path, "alerts", listing.schema, map(strongest.note, tables))
        return strongest.summaries([name for name, _ in explainer.fields])
