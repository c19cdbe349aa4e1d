"""The `fit` job: a density of the rows that are not labelled as faults."""

from copy import copy
from dataclasses import replace
from typing import Any

from jaxeval.archive.archive import Where, open_archive
from jaxeval.archive.clock import time_columns
from jaxeval.archive.features import Names, choose_features
from jaxeval.archive.labels import Positive, labels_of
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import staged
from jaxeval.density.shaping import Shaping
from jaxeval.execution.runner import Runner
from jaxeval.jobs.fleet_training import FleetTraining
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.model import Model
from jaxeval.jobs.recipe import Recipe
from jaxeval.jobs.seasons import Seasoning, bound_cycle
from jaxeval.jobs.source import Source
from jaxeval.jobs.split import TRAIN, whole
from jaxeval.jobs.tracking import Tracking
from jaxeval.jobs.training import Rounds, Training
from jaxeval.options import Settings


def train(
    recipe: Recipe,
    shaping: Shaping,
    rows: Rounds,
    runner: Runner,
    tracking: Tracking,
    left_out: dict[str, str],
    judged: Rounds | None,
    clock: str | None,
) -> Model:
    """`judged` has the validation rows, if there are any, and `clock` names their time column."""
    recipe = copy(recipe)
    cycle = recipe.seasoning.cycle(rows.source.archive)
    recipe.seasoning = recipe.seasoning.settled(cycle, *rows, runner) if cycle else Seasoning()
    if cycle and recipe.seasoning.seasons:
        shaping, shared = replace(shaping, cycle=cycle), judged and judged.source is rows.source
        rows = rows.cycling(cycle)
        if judged:
            own = rows if shared else judged.cycling(bound_cycle(judged.source.archive, cycle.time, cycle.zone))
            judged = judged._replace(source=own.source)
    streamed = recipe.by_device or (recipe.plain and recipe.seasoning.required)
    model = (FleetTraining if streamed else Training)(recipe, shaping, rows, runner).model(left_out, judged, clock)
    return model.tracked(tracking)


def fit(
    data: Any,
    *,
    label: Any = None,
    kind: str = "diagonal",
    transform: Settings = None,
    derive: Settings = None,
    robust: bool = False,
    drop: bool = True,
    sample: int | None = None,
    features: Names = None,
    exclude: Names = None,
    positive: Positive = None,
    group: str | None = None,
    time: str | None = None,
    every: str | float | None = None,
    persist: str | tuple[int, int] | None = None,
    cooldown: str | float | None = None,
    season: str | None = None,
    timezone: str | None = None,
    pooled: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    where: Where = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Fits a density to every window that `label` does not mark as a fault, and saves it if `out` is given."""
    recipe = Recipe(
        kind,
        transform,
        derive,
        robust=robust,
        drop=drop,
        sample=sample,
        seed=seed,
        by_device=group is not None and not pooled,
        season=season,
        time=time,
        timezone=timezone,
    )
    tracking = Tracking.of(group, time, every, persist, cooldown=cooldown)
    hardware = Hardware(device, scheduler, executor, threads, progress)
    archive, label = open_archive(hardware.admit(data), hardware.admit(label), where)
    labels = labels_of(archive, label, positive)
    tracking = tracking.timed(archive)
    roles = tracking.roles(archive) | {labels.name if labels else None: "label"}
    columns, left_out = choose_features(archive, features, exclude, roles)
    shaping = recipe.shaping(archive, columns, roles, hardware.threads)
    clocks = [archive.column(tracking.time, "--time")] if tracking.time else time_columns(archive)
    with staged(out, "model", archive.files) as files, hardware.runner([archive], *recipe.cost(shaping)) as runner:
        source = tracking.bind(Source(archive, shaping.inputs, labels, runner))
        rows, clock = Rounds(source, whole(TRAIN)), clocks[0] if len(clocks) == 1 else None
        model = train(recipe, shaping, rows, runner, tracking, left_out, None, clock)
        source.check_positive(model.card.windows["anomalous"], runner)
        if files:
            model.write(files["model"])
    return model
