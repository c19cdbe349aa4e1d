"""The `run` job: split, fit, choose a threshold on validation rows and measure it on test rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxeval.archive.archive import Where
from jaxeval.archive.features import Names
from jaxeval.archive.labels import FAULT, HEALTHY, Positive
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import staged
from jaxeval.archive.tasks import Task
from jaxeval.curves.devices import over_budget, over_budget_notes
from jaxeval.curves.events import Events
from jaxeval.curves.figures import base_rate_of
from jaxeval.curves.gaps import ROUNDING
from jaxeval.curves.rules import Rule, parse_rule
from jaxeval.curves.spill import budget_bytes
from jaxeval.defaults import CURVE_POINTS, DEFAULT_MEMORY
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.curve_table import curve_limit, write_curve
from jaxeval.jobs.diagnosis import diagnose, portrait_of, supervised_hint
from jaxeval.jobs.fit import train
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.held_out import HeldOut
from jaxeval.jobs.judging import Judging
from jaxeval.jobs.model import feature_columns
from jaxeval.jobs.recipe import Recipe
from jaxeval.jobs.run_inputs import RunInputs
from jaxeval.jobs.run_result import RunResult
from jaxeval.jobs.shown import with_report, write_results
from jaxeval.jobs.source import Reader, Source, name_counts
from jaxeval.jobs.split import PARTS, TEST, TRAIN, VALIDATION, Split, random_split, whole
from jaxeval.jobs.sweep import SWEEP_FILES
from jaxeval.jobs.sweep_result import SweepResult
from jaxeval.jobs.timeline import read_timeline, time_split
from jaxeval.jobs.tracking import Following, Tracking
from jaxeval.jobs.training import Rounds
from jaxeval.options import Settings
from jaxeval.report.call import Call

RUN_FILES = {"model": "model.npz", "alerts": "alerts.parquet", **SWEEP_FILES}

#: F1 fits itself to fewer validation incidents than this, so the default becomes a rule on healthy windows.
_LEAST_INCIDENTS = 5
_FEW_INCIDENTS_RULE = "fpr=0.001"


def _follow(
    inputs: RunInputs, sources: dict[int, Source], runner: Runner, budget: int
) -> tuple[Tracking, Events | None, list[str]]:
    """What the held-out parts can be followed by, the incidents of the data with the validation rows, and notes.

    It reads the times before any fitting. Those of a column that was only detected never stop the job.
    """
    tracking, named = inputs.tracking, inputs.tracking.time is not None
    untimed = replace(tracking, time=None)
    if inputs.clock is None:
        return untimed, None, ["A random split parts neighbouring windows, so there are no incident figures."] * named
    tracking, found = replace(tracking, time=tracking.time or inputs.clock), {}
    try:
        for part in sorted(sources.keys() - set(range(inputs.judged))):
            found[part] = Following(tracking, tracking.bind(sources[part]), runner, budget).incidents()
    except InputError as error:
        if named:
            raise
        return untimed, None, [f"These figures count windows. For incidents with --time {inputs.clock}: {error}"]
    return tracking, found[inputs.judged], []


def _split(inputs: RunInputs, source: Source, seed: int, events: Events | None, runner: Runner, budget: int) -> Split:
    if inputs.judged != TRAIN:
        return whole(TRAIN)
    with_test = TEST not in inputs.archives
    if inputs.clock is not None:
        if (split := time_split(source, inputs.clock, runner, budget, with_test, events)) is not None:
            return split
        problem = f"Column {inputs.clock!r} of {source.archive.name} has too few distinct times to split by"
        if inputs.must_split_by_time:
            raise InputError(f"{problem}. Name another with --time, or use --split random.")
        source.archive.notes.append(f"{problem}, so the split is random.")
    return random_split(source, runner, seed, with_test)


def _default_rule(incidents: int | None, notes: list[str]) -> Rule:
    if incidents is None or incidents >= _LEAST_INCIDENTS:
        return parse_rule("f1")
    notes.append(
        f"Validation holds under {_LEAST_INCIDENTS} incidents ({incidents}), and F1 would fit the threshold to those "
        f"few, so the rule is {_FEW_INCIDENTS_RULE}. --choose f1 overrides this."
    )
    return parse_rule(_FEW_INCIDENTS_RULE)


def _weigh(reader: Reader, task: Task, _device: object) -> list[float]:
    codes = reader.codes(task)
    weights = reader.annotations.weights(task, codes) if reader.annotations else None
    return [float(np.sum(weights, where=codes == code)) for code in (FAULT, HEALTHY)]  # type: ignore[arg-type]


def _base_rate(source: Source, counts: list[dict[str, int]], runner: Runner) -> float | None:
    """That of the whole source, whose parts have these counts."""
    if source.reader.annotations and source.reader.annotations.weight:
        sums = np.sum(list(runner.map(partial(_weigh, source.reader), source.tasks, "Reading weights")), axis=0)
        return base_rate_of(*sums.tolist())
    faults, healthy = (sum(part[name] for part in counts) for name in ("anomalous", "healthy"))
    return base_rate_of(faults, healthy)


def run(
    data: Any,
    *,
    label: Any = None,
    validation: Any = None,
    test: Any = None,
    kind: str = "auto",
    transform: Settings = None,
    derive: Settings = None,
    robust: bool = False,
    drop: bool = True,
    sample: int | None = None,
    choose: str | None = None,
    base_rate: float | str | None = None,
    weight: str | None = None,
    fault_type: str | None = None,
    beta: float | str | None = None,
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
    split: str = "auto",
    seed: int = 0,
    out: PathLike | None = None,
    report: bool = True,
    curve_points: int | str = CURVE_POINTS,
    memory: int | str = DEFAULT_MEMORY,
    where: Where = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> RunResult:
    """Fits on training rows, chooses a threshold on validation rows and applies it to test rows.

    Parts that are not given are split from `data`. With `validation`, `data` needs no label column.
    """
    call = Call.of(run, locals())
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
    curve_limit(curve_points)
    judging = Judging(
        "f1" if choose is None else choose, base_rate=base_rate, weight=weight, fault_type=fault_type, beta=beta
    )
    budget = budget_bytes(memory)
    hardware = Hardware(device, scheduler, executor, threads, progress)
    given = {TRAIN: data} | {part: rows for part, rows in ((VALIDATION, validation), (TEST, test)) if rows is not None}
    given, label = hardware.admit(given), hardware.admit(label)
    inputs = RunInputs(
        given,
        label=label,
        positive=positive,
        features=features,
        exclude=exclude,
        tracking=Tracking.of(group, time, every, persist, cooldown=cooldown),
        split=split,
        where=where,
        judging=judging,
        recipe=recipe,
        threads=hardware.threads,
    )

    with (
        staged(out, with_report(RUN_FILES, report), inputs.files) as files,
        hardware.runner([*inputs.archives.values()], *recipe.cost(inputs.shaping), sorts=True) as runner,
    ):
        sources = {
            part: Source(archive, inputs.columns[part], inputs.labels[part], runner, inputs.annotations[part])
            for part, archive in inputs.archives.items()
        }
        tracking, events, remarks = _follow(inputs, sources, runner, budget)
        dealt = _split(inputs, sources[TRAIN], seed, events, runner, budget)
        incidents = dealt.about.get(
            "incidents", {"validation": events.total} if events and validation is not None else {}
        )
        del events
        if dealt.about["method"] == "random":
            tracking = replace(tracking, time=None)
        # Rows that only train are read by device only if each has its model.
        trains = Tracking(tracking.group if recipe.by_device else None)
        sources = {part: (tracking if part >= inputs.judged else trains).bind(each) for part, each in sources.items()}
        splits = {part: whole(part) for part in given} | {TRAIN: dealt}
        rows, others = (Rounds(sources[part], splits[part]) for part in (TRAIN, inputs.judged))
        model = train(recipe, inputs.shaping, rows, runner, tracking, inputs.left_out, others, inputs.clock)
        sources = {
            part: each.reading(feature_columns(model, each.archive, each.labels, inputs.annotations[part])).held(
                not model.scorer.by_column
            )
            for part, each in sources.items()
        }
        held_out = HeldOut(
            model, [(sources[part], splits[part]) for part in given], tracking, runner, budget, alerts=bool(files)
        )

        counts = {PARTS[TRAIN]: model.card.windows} | {
            PARTS[part]: name_counts(n) for part, n in held_out.counts.items()
        }
        judged, own_counts = sources[inputs.judged], [counts[PARTS[part]] for part in splits[inputs.judged].parts]
        judged.check_positive(sum(part["anomalous"] for part in own_counts), runner)
        rate = judging.base_rate or _base_rate(judged, own_counts, runner)
        origin = "given" if judging.base_rate else "archive" if validation is None else "validation"
        notes, rule = inputs.notes() + dealt.notes + remarks, judging.rule_for(model)
        if validation is not None and inputs.clock is not None and not incidents:
            incidents = {"validation": read_timeline(judged, inputs.clock, runner, budget).incidents}
        if choose is None:
            rule = _default_rule(incidents.get("validation"), notes)
        curves = {
            part: judging.curve(
                tally, judged.reader.annotations, 1.0, ROUNDING, rate, held_out.followings[part].followed(part, rule)
            )
            for part, tally in held_out.tallies.items()
        }
        chose, tested = SweepResult(curves[VALIDATION], rule, runner.hardware(), [], model=model), None
        if TEST in curves:
            tested = SweepResult(curves[TEST], rule, runner.hardware(), [], earlier=chose.verdict, model=model)
        notes += dict.fromkeys([*chose.notes, *(tested.notes if tested else [])])
        if tested:
            over = over_budget(tested.groups, rule, (tested.time or {}).get("days"))
            notes += over_budget_notes(over, rule, "in test")
        else:
            notes.append("With no test set, nothing measures generalisation: these rows also chose the threshold.")
        model = model.with_threshold(chose.verdict.threshold)
        notes += supervised_hint(sum(each["anomalous"] for each in counts.values()), sum(incidents.values()) or None)
        diagnostics = diagnose(model, judged, held_out.samplers, chose.chosen, runner)
        portrait = portrait_of(model, held_out.samplers)
        top = held_out.write_alerts(files["alerts"], model) if files else []
        result = RunResult(model, chose, tested, counts, dealt.about, rate, origin, diagnostics, notes, portrait, top)
        if files:
            model.write(files["model"])
            write_curve(files["curve"], curves[VALIDATION], curve_points, chose.chosen)
            write_results(files, result, call.reading(*inputs.archives.values()))
    return result
