"""The `drift` job: what moved between two periods, and what that does to the alerts and precision at one threshold."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeval.archive.archive import Where
from jaxeval.archive.labels import Positive, open_labelled
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import staged
from jaxeval.archive.thresholds import one_threshold
from jaxeval.curves.curve import Curve, anomalous_end
from jaxeval.curves.devices import by_device
from jaxeval.curves.ledger import Ledger
from jaxeval.curves.shift import CAUSES, alert_change, change, moved, precision_parts
from jaxeval.curves.spill import budget_bytes
from jaxeval.defaults import DEFAULT_MEMORY
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.answer import Answer
from jaxeval.jobs.detector import Detector
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.judging import Judging
from jaxeval.jobs.shown import with_report, write_results
from jaxeval.jobs.source import Source
from jaxeval.jobs.split import TEST
from jaxeval.jobs.sweep import SUMMARY_FILE
from jaxeval.jobs.tracking import Following, Tracking
from jaxeval.report.call import Call
from jaxeval.summary import Summary, json_number

if TYPE_CHECKING:
    from jaxeval.jobs.model import Model
    from jaxeval.report.page.parts import Page

_UNLABELLED_RULE = "fpr=0.001"


class DriftResult(Answer):
    """It keeps the later period's sorted scores, for the figures."""

    __slots__ = ("_after",)

    def __init__(self, summary: Summary, after: Curve) -> None:
        super().__init__(summary, "drift")
        self._after = after

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is just the summary, since the scores may be in a file of this process."""
        return Answer, (vars(self), "drift")

    def _page(self, summary: Summary, call: Call) -> "Page":
        from jaxeval.report.page.drifts import drift_page

        return drift_page(summary, self._after, call)


def _summary(before: Ledger, after: Ledger) -> Summary:
    changes = {name: change(before, after, name) for name in ("precision", *CAUSES)}
    parts, found = precision_parts(before, after), moved(before, after)
    changed = True if any(found.values()) else None if None in found.values() else False
    changes["alert_rate"] = alert_change(before, after)
    reasons = {
        "parts": parts is None and "precision, recall or FPR is undefined in a period, or for a mix of the two",
        "detector_changed": changed is None and "recall or FPR is unknown in a period",
    }
    return {
        "threshold": json_number(before.threshold),
        "before": before.to_dict(),
        "after": after.to_dict(),
        "change": {name: each and each.value for name, each in changes.items()},
        "intervals": {name: each and each.limits for name, each in changes.items()},
        "parts": parts,
        "moved": found,
        "detector_changed": changed,
        "undefined": {name: reason for name, reason in reasons.items() if reason},
    }


def _devices(before: list[Summary], after: list[Summary]) -> list[Summary]:
    """Each one's alerts in both periods. Those that gained or lost the most come first."""
    found: dict[str, Summary] = {}
    for period, groups in (("before", before), ("after", after)):
        for each in groups:
            alerts, windows = each["tp"] + each["fp"] + each["unverified_alerts"], each["windows"] - each["unscored"]
            own = found.setdefault(each["group"], {"group": each["group"], "before": None, "after": None})
            own[period] = {"windows": windows, "alerts": alerts, "alert_rate": alerts / windows if windows else None}

    def gain(device: Summary) -> float:
        earlier, later = (device[period] or {"windows": 0, "alerts": 0} for period in ("before", "after"))
        return abs(later["alerts"] - (earlier.get("alert_rate") or 0) * later["windows"])

    return sorted(found.values(), key=gain, reverse=True)


def _moves(model: "Model", threshold: float, sources: list[Source], runner: Runner) -> Summary:
    from jaxeval.jobs.moves import Period, between_periods  # Only a model needs JAX.

    before, after = (Period.read(model, threshold, source, runner) for source in sources)
    return between_periods(before, after, model.features, grouped=sources[0].reader.groups is not None)


def drift(
    before: Any,
    after: Any,
    *,
    label: str | None = None,
    model: "Model | PathLike | None" = None,
    score: str | None = None,
    anomalous: str | None = None,
    group: str | None = None,
    time: str | None = None,
    threshold: float | str | None = None,
    epsilon: float | str | None = None,
    positive: Positive = None,
    weight: str | None = None,
    out: PathLike | None = None,
    report: bool = True,
    memory: int | str = DEFAULT_MEMORY,
    where: Where = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Answer:
    """Says which devices and features moved, and splits a change in precision into base rate, recall and FPR.

    The threshold is the given one, or else the model's, or else chosen on `before`: by F1, or without labels so that
    one window in a thousand alerts.
    """
    call = Call.of(drift, locals())
    if not isinstance(label, str | None):
        raise InputError("With two periods, `label` must be the name of a column.")
    judging = Judging("f1" if label else _UNLABELLED_RULE, weight=weight)
    budget, limit = budget_bytes(memory), one_threshold(threshold, epsilon)
    hardware = Hardware(device, scheduler, executor, threads, progress)
    periods = [open_labelled(hardware.admit(data), label, positive, where) for data in (before, after)]
    archives = [archive for archive, _ in periods]
    annotations = [judging.annotations(*period) for period in periods]
    detector = Detector.of(archives[0], model, score, anomalous)
    detector.refuse_epsilon(epsilon)
    # The model's threshold is for its persistent scores.
    tracking = Tracking.of(group, time, None, None, detector.model, cooldown=0)
    if limit is None and detector.model:
        limit = detector.model.threshold

    with (
        staged(
            out, with_report(SUMMARY_FILE, report), [file for archive in archives for file in archive.files]
        ) as files,
        hardware.runner(archives, *detector.cost, sorts=True) as runner,
    ):
        bound = [
            detector.bind(*period, each, runner, tracking) for period, each in zip(periods, annotations, strict=True)
        ]
        ledgers, groups, notes = [], [], []
        for (source, scorer), each in zip(bound, annotations, strict=True):
            following = Following(tracking, source, runner, budget)
            tally = detector.tally(source, scorer, runner, budget, following)
            curve = judging.curve(tally, each, detector.sign, detector.rounding)
            if choosing := limit is None:
                rule = "F1" if label else _UNLABELLED_RULE
                limit, obstacle, *_ = curve.examine(judging.rule, with_areas=False)[1]
                if limit is None:
                    raise InputError(
                        f"{rule} finds no threshold in {source.archive.name}: {obstacle}. Give --threshold."
                    )
                notes.append(
                    f"No threshold was given, so {rule} chose one on the first period, which flatters that period."
                )
            ledgers.append(replace(curve.ledgers(np.array([limit]))[0], optimistic=choosing))
            if curve.tally.unscored:
                notes.append(
                    f"{curve.tally.unscored:,} windows of {source.archive.name} have no score and are not counted."
                )
            if tracking.group:
                groups.append(by_device(following.course(TEST), None, detector.sign * limit))
            if len(ledgers) < len(bound):
                del curve, tally  # So that the next period has the whole budget.
            del following
        notes = [*dict.fromkeys(note for archive in archives for note in archive.notes), *notes]
        assert limit is not None
        side: Summary = {"anomalous": anomalous_end(detector.sign), "group": tracking.group}
        side |= {"groups": _devices(*groups) if groups else None, "features": None, "moves": None}
        if detector.model:
            side |= _moves(detector.model, limit, [source for source, _ in bound], runner)
        result = DriftResult(_summary(*ledgers) | side | runner.hardware() | {"notes": notes}, curve)
        if files:
            write_results(files, result, call.reading(*archives))
    return result
