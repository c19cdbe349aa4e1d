"""The `drift` job: why precision at one threshold differs between two periods."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeval.archive.archive import Where
from jaxeval.archive.labels import Positive, open_labelled
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import staged
from jaxeval.archive.thresholds import one_threshold
from jaxeval.curves.curve import anomalous_end
from jaxeval.curves.ledger import Ledger
from jaxeval.curves.shift import CAUSES, change, moved, precision_parts
from jaxeval.curves.spill import budget_bytes
from jaxeval.defaults import DEFAULT_MEMORY
from jaxeval.errors import InputError
from jaxeval.jobs.answer import Answer
from jaxeval.jobs.detector import Detector
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.judging import Judging
from jaxeval.jobs.sweep import SUMMARY_FILE
from jaxeval.jobs.tracking import Following, Tracking
from jaxeval.summary import Summary, json_number, to_json

if TYPE_CHECKING:
    from jaxeval.jobs.model import Model


def _summary(before: Ledger, after: Ledger) -> Summary:
    changes = {name: change(before, after, name) for name in ("precision", *CAUSES)}
    parts, found = precision_parts(before, after), moved(before, after)
    changed = True if any(found.values()) else None if None in found.values() else False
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


def drift(
    before: Any,
    after: Any,
    *,
    label: str | None = None,
    model: "Model | PathLike | None" = None,
    score: str | None = None,
    anomalous: str | None = None,
    threshold: float | str | None = None,
    epsilon: float | str | None = None,
    positive: Positive = None,
    weight: str | None = None,
    out: PathLike | None = None,
    memory: int | str = DEFAULT_MEMORY,
    where: Where = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Answer:
    """Splits the change in precision into the parts due to base rate, recall and FPR.

    The threshold is the given one, or else the model's, or else the one with the best F1 in `before`.
    """
    if not isinstance(label, str):
        raise InputError("Precision needs to know which windows are faults. Name the column with --label.")
    judging, budget, limit = Judging("f1", weight=weight), budget_bytes(memory), one_threshold(threshold, epsilon)
    hardware = Hardware(device, scheduler, executor, threads, progress)
    periods = [open_labelled(hardware.admit(data), label, positive, where) for data in (before, after)]
    archives = [archive for archive, _ in periods]
    annotations = [judging.annotations(*period) for period in periods]
    detector = Detector.of(archives[0], model, score, anomalous)
    detector.refuse_epsilon(epsilon)
    tracking = Tracking.of(None, None, None, None, detector.model)
    tracking = tracking if tracking.persist else Tracking()  # The model's threshold is for its persistent scores.
    if limit is None and detector.model:
        limit = detector.model.threshold

    with (
        staged(out, SUMMARY_FILE, [file for archive in archives for file in archive.files]) as files,
        hardware.runner(archives, *detector.cost, sorts=True) as runner,
    ):
        bound = [
            detector.bind(*period, each, runner, tracking) for period, each in zip(periods, annotations, strict=True)
        ]
        ledgers, notes = [], []
        for (source, scorer), each in zip(bound, annotations, strict=True):
            curve = judging.curve(
                detector.tally(source, scorer, runner, budget, Following(tracking, source, runner, budget)),
                each,
                detector.sign,
                detector.rounding,
            )
            if choosing := limit is None:
                limit, obstacle, *_ = curve.examine(judging.rule, with_areas=False)[1]
                if limit is None:
                    raise InputError(f"F1 finds no threshold in {source.archive.name}: {obstacle}. Give --threshold.")
                notes.append("No threshold was given, so F1 chose one on the first period, which flatters that period.")
            ledgers.append(replace(curve.ledgers(np.array([limit]))[0], optimistic=choosing))
            if curve.tally.unscored:
                notes.append(
                    f"{curve.tally.unscored:,} windows of {source.archive.name} have no score and are not counted."
                )
            del curve  # So that the next period has the whole budget.
        notes = [*dict.fromkeys(note for archive in archives for note in archive.notes), *notes]
        side = {"anomalous": anomalous_end(detector.sign)}
        result = Answer(_summary(*ledgers) | side | runner.hardware() | {"notes": notes})
        if files:
            files["summary"].write_text(to_json(result.to_dict()))
    return result
