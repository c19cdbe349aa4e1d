"""The `sweep` job: one pass over the windows gives the counts at every threshold."""

import os
from typing import TYPE_CHECKING, Any

from jaxeval.archive.archive import Where
from jaxeval.archive.labels import Positive, open_labelled
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import staged
from jaxeval.archive.thresholds import Numbers, gather
from jaxeval.curves.spill import budget_bytes
from jaxeval.defaults import CURVE_POINTS, DEFAULT_MEMORY
from jaxeval.jobs.curve_table import curve_limit, write_curve
from jaxeval.jobs.detector import Detector
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.judging import Judging
from jaxeval.jobs.shown import with_report, write_results
from jaxeval.jobs.split import TEST
from jaxeval.jobs.sweep_result import SweepResult
from jaxeval.jobs.tracking import Following, Tracking
from jaxeval.report.call import Call

if TYPE_CHECKING:
    from jaxeval.jobs.model import Model

SUMMARY_FILE = {"summary": "summary.json"}
SWEEP_FILES = {"curve": "curve.parquet", **SUMMARY_FILE}


class _Columns(dict[str, Any]):
    """What `sweep_scores` was given, and how it was called."""

    call: Call


def sweep(
    data: Any,
    *,
    label: Any = None,
    model: "Model | PathLike | None" = None,
    score: str | None = None,
    anomalous: str | None = None,
    positive: Positive = None,
    group: str | None = None,
    time: str | None = None,
    every: str | float | None = None,
    persist: str | tuple[int, int] | None = None,
    cooldown: str | float | None = None,
    choose: str = "f1",
    base_rate: float | str | None = None,
    weight: str | None = None,
    fault_type: str | None = None,
    beta: float | str | None = None,
    threshold: Numbers = None,
    epsilon: Numbers = None,
    thresholds: PathLike | Numbers = None,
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
) -> SweepResult:
    """Sweeps every threshold of a model's scores, of the column `score`, or of a file that `score` wrote."""
    call = data.call if isinstance(data, _Columns) else Call.of(sweep, locals())
    judging = Judging(choose, base_rate=base_rate, weight=weight, fault_type=fault_type, beta=beta)
    budget, given = budget_bytes(memory), gather(threshold, epsilon, thresholds)
    curve_limit(curve_points)
    hardware = Hardware(device, scheduler, executor, threads, progress)
    archive, labels = open_labelled(hardware.admit(data), hardware.admit(label), positive, where)
    annotations = judging.annotations(archive, labels)
    detector = Detector.of(archive, model, score, anomalous)
    detector.refuse_epsilon(epsilon)
    tracking = Tracking.of(group, time, every, persist, detector.model, cooldown=cooldown).timed(archive, judging.rule)
    inputs = [*archive.files, *([os.path.expanduser(thresholds)] if isinstance(thresholds, str | os.PathLike) else [])]

    with (
        staged(out, with_report(SWEEP_FILES, report), inputs) as files,
        hardware.runner([archive], *detector.cost, sorts=True) as runner,
    ):
        source, scorer = detector.bind(archive, labels, annotations, runner, tracking)
        following = Following(tracking, source, runner, budget)
        tally, rule = detector.tally(source, scorer, runner, budget, following), judging.rule_for(detector.model)
        curve = judging.curve(
            tally, annotations, detector.sign, detector.rounding, None, following.followed(TEST, rule)
        )
        notes = [*archive.notes, *tracking.hint(archive)]
        result = SweepResult(curve, rule, runner.hardware(), notes, given, model=detector.model)
        if files:
            write_curve(files["curve"], curve, curve_points, result.chosen)
            write_results(files, result, call.reading(archive))
    return result


def sweep_scores(scores: Any, labels: Any = None, *, anomalous: str, **options: Any) -> SweepResult:
    """Sweeps any detector's scores. `anomalous` is "high" or "low"; the other options are those of `sweep`.

    `group`, `time`, `weight` and `fault_type` are then a value for each window, as are the `severity` that
    `cost=severity:1` uses.
    """
    call = Call.of(sweep, {"scores": scores, "labels": labels, "anomalous": anomalous, **options})
    extras = {name: options.pop(name, None) for name in ("weight", "fault_type", "severity", "group", "time")}
    given = {"scores": scores, "labels": labels, **extras}
    columns = _Columns({name: values for name, values in given.items() if values is not None})
    columns.call = call._replace(job="sweep_scores", arguments=call.arguments | dict.fromkeys(columns, ...))
    options |= {name: name for name in ("weight", "fault_type", "group", "time") if name in columns}
    return sweep(columns, label=None if labels is None else "labels", score="scores", anomalous=anomalous, **options)
