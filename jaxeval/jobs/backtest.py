"""The `backtest` job: what refitting on a schedule would really have done, beside never refitting."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxeval.archive.archive import Where
from jaxeval.archive.columns import to_arrow
from jaxeval.archive.features import Names, choose_features
from jaxeval.archive.labels import Positive, open_labelled
from jaxeval.archive.outputs import PathLike, write_parquet
from jaxeval.archive.staging import staged
from jaxeval.archive.tasks import Task
from jaxeval.curves.order import Track
from jaxeval.curves.spill import budget_bytes
from jaxeval.defaults import BACKTEST_MEMORY, BACKTEST_RULE, SETTLE
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.backtest_result import BacktestResult, Calendar, Outcome
from jaxeval.jobs.choosing import Chooser
from jaxeval.jobs.guard import Guard
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.history import History
from jaxeval.jobs.judging import Judging
from jaxeval.jobs.listing import Listing
from jaxeval.jobs.recipe import Recipe
from jaxeval.jobs.schedule import Schedule
from jaxeval.jobs.scoring import map_on_samples
from jaxeval.jobs.seasons import bound_cycle
from jaxeval.jobs.shelf import Shelf
from jaxeval.jobs.shown import with_report, write_results
from jaxeval.jobs.source import Source
from jaxeval.jobs.sweep import SUMMARY_FILE
from jaxeval.jobs.tracking import Following, Tracking
from jaxeval.jobs.walk import Walk
from jaxeval.options import Settings
from jaxeval.report.call import Call

BACKTEST_FILES = {"model": "model.npz", "alerts": "alerts.parquet", **SUMMARY_FILE}
_NUMBERS = ("score", "threshold")


def _listed(listing: Listing, task: Task, _device: object, alerts: Track) -> pa.Table:
    return listing.table(
        task, alerts["row"] - task.start, [alerts[name] for name in _NUMBERS], [to_arrow(alerts["page"])]
    )


def _write_alerts(path: Path, alerts: Track, source: Source, runner: Runner) -> None:
    """`alerts` are in input order."""
    reader = source.reader
    wanted: set[str | None] = {each.name for each in (reader.labels, reader.groups, reader.clock) if each}
    listing = Listing(source.archive, _NUMBERS, wanted, [("page", pa.bool_())])
    spans = (slice(*alerts["row"].searchsorted([task.start, task.start + task.rows])) for task in source.tasks)
    found = ({name: each[span] for name, each in alerts.items()} for span in spans)
    write_parquet(
        path, "alerts", listing.schema, runner.map(partial(_listed, listing), source.tasks, "Listing alerts", found)
    )


def backtest(
    data: Any,
    *,
    refit_every: Any = "1d",
    time: str | None = None,
    label: Any = None,
    choose: str = BACKTEST_RULE,
    train_span: Any = None,
    choose_span: Any = None,
    warm_up: Any = None,
    settle: Any = SETTLE,
    base_rate: float | str | None = None,
    kind: str = "diagonal",
    transform: Settings = None,
    derive: Settings = None,
    robust: bool = False,
    sample: int | None = None,
    features: Names = None,
    exclude: Names = None,
    positive: Positive = None,
    group: str | None = None,
    every: str | float | None = None,
    persist: str | tuple[int, int] | None = None,
    cooldown: str | float | None = None,
    season: str | None = None,
    timezone: str | None = None,
    pooled: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    report: bool = True,
    memory: int | str = BACKTEST_MEMORY,
    where: Where = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> BacktestResult:
    """Walks forward through the data. Each period is scored by a model and a threshold from the periods before it."""
    call = Call.of(backtest, locals())
    judging, budget = Judging(choose, base_rate=base_rate), budget_bytes(memory)
    if judging.rule.severity:
        raise InputError(
            f"A backtest cannot take costs from column {judging.rule.severity!r}. Give numbers, as in cost=50:1."
        )
    hardware = Hardware(device, scheduler, executor, threads, progress)
    archive, labels = open_labelled(hardware.admit(data), hardware.admit(label), positive, where)
    judging.annotations(archive, labels)
    tracking = Tracking.of(group, time, every, persist, cooldown=cooldown).timed(archive, job="A backtest")
    clock, separate = bound_cycle(archive, str(tracking.time), timezone), group is None or not pooled
    recipe = Recipe(
        kind,
        transform,
        derive,
        robust=robust,
        drop=False,
        sample=sample,
        seed=seed,
        by_device=group is not None and separate,
        season=season,
        time=clock.time,
        timezone=clock.zone,
    )
    schedule = Schedule.of(refit_every, warm_up, train_span, choose_span, settle, recipe.seasoning, judging.rule)
    roles = tracking.roles(archive) | {labels.name if labels else None: "label"}
    columns, left_out = choose_features(archive, features, exclude, roles)
    base = replace(
        recipe.shaping(archive, columns, roles, hardware.threads), cycle=clock if recipe.seasoning.seasons else None
    )

    with (
        staged(out, with_report(BACKTEST_FILES, report), archive.files) as files,
        hardware.runner([archive]) as reading,
        Hardware(device, None, None, threads, False).runner([archive], *recipe.cost(base)) as runner,
    ):
        source = tracking.bind(Source(archive, base.inputs, labels, reading).held())
        shelf = Shelf(source, reading, budget)
        calendar = Calendar(clock, schedule.edges(shelf.first, shelf.last, clock.wall), schedule)
        schedule.require(len(calendar.edges) - 1, archive.name)
        guard = Guard(schedule, len(shelf.names), budget // 10)
        followings = [Following(tracking, source, runner, budget // 20) for _ in range(2)]
        chooser = Chooser(judging.rule, judging.base_rate, tracking, source, shelf.names, runner, budget)
        history = History(recipe, base, source, clock, shelf.names, left_out, schedule.train)
        walk = Walk(schedule, base, shelf.names, history, guard, chooser, followings, runner, separate=separate)
        for period, batches in shelf.periods(calendar.edges):
            walk.take(period, batches)
            del batches  # So that the shelf can let go of them.
        schedule.require(walk.filled, archive.name)
        pa.default_memory_pool().release_unused()  # What follows takes its memory from elsewhere.
        model = walk.refit(len(calendar.edges) - 1)
        assert model
        for following in followings:  # Steps that later windows have a say in would let them change earlier alerts.
            following.steps = chooser.steps
        outcome = partial(Outcome, judging=judging, calendar=calendar, runner=runner, budget=budget)
        refitted, fixed = map_on_samples(outcome, followings, runner.threads)
        source.check_positive(refitted.sweep.faults + model.card.windows["anomalous"], reading)
        used = runner.hardware() | {"workers": reading.hardware()["workers"]}
        held = dict(zip(shelf.names, guard.held.tolist(), strict=True))
        result = BacktestResult(model.tracked(tracking), refitted, fixed, walk, calendar, held, used, archive.notes)
        if files:
            result.model.write(files["model"])
            _write_alerts(
                files["alerts"],
                refitted.alerts(np.array([(each.period, each.threshold) for each in walk.steps])),
                source,
                reading,
            )
            write_results(files, result, call.reading(archive))
    return result
