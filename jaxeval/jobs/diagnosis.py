"""Feature diagnostics and error analysis, from samples of a run's validation rows."""

from bisect import bisect_right
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.labels import FAULT, HEALTHY, Codes
from jaxeval.archive.tasks import Task
from jaxeval.curves.ledger import Ledger
from jaxeval.curves.separation import catching_pairs, separation, shape
from jaxeval.density.formulas import spell
from jaxeval.density.tiles import Floats
from jaxeval.jobs.explaining import NAMED
from jaxeval.jobs.model import Model
from jaxeval.jobs.sample import Picks, Quota, Sample, Samplers, bounded, lots
from jaxeval.jobs.scoring import on_samples
from jaxeval.jobs.source import Source
from jaxeval.summary import Summary, json_number

#: Rows and cells of the samples.
_CALM, _FAULTS = (5_000, 500_000), (2_000, 250_000)
_LISTED, _SUGGESTED = 10, 3
#: From this many labelled faults (or incidents, where those are known), a supervised model has enough to learn from.
PLENTY_WINDOWS, PLENTY_INCIDENTS = 200, 50


def samplers_for(model: Model) -> Samplers:
    width = len(model.density.shaping.inputs)
    return Samplers(calm=bounded(*_CALM, width), faults=bounded(*_FAULTS, width), worst=_LISTED, hidden=_LISTED)


def picks_of(
    task: Task, rows: NDArray[np.bool_], codes: Codes, scores: Floats, quotas: dict[str, Quota]
) -> dict[str, Picks]:
    keys, rows = lots(task, 0), rows & ~np.isnan(scores)
    faults = rows & (codes == FAULT)
    return {
        "calm": quotas["calm"].picks(keys, rows & ~faults),
        "faults": quotas["faults"].picks(keys, faults),
        "worst": quotas["worst"].picks(scores, rows & (codes == HEALTHY)),
        "hidden": quotas["hidden"].picks(-scores, faults),
    }


def _features(model: Model, calm: Floats, faults: Floats) -> list[Summary]:
    found = []
    for name, ordered, theirs in zip(model.features, np.sort(calm.T.copy(), axis=1), faults.T.copy(), strict=True):
        ordered, transform = ordered[np.isfinite(ordered)], model.density.shaping.transforms.get(name)
        before, (area, side) = shape(ordered), separation(ordered, theirs[~np.isnan(theirs)])
        after = shape(np.sort(transform(ordered)[0])) if transform else before
        own = {"name": name, "transform": transform and transform.name, "before": before, "after": after}
        found.append(own | {"roc_auc": area, "faults_are": side})
    return found


def _place(source: Source, row: int) -> Summary:
    task = source.tasks[bisect_right(source.tasks, row, key=lambda task: task.start) - 1]
    row -= task.start
    for piece in task.pieces:
        if row < piece.rows:
            break
        row -= piece.rows
    return {"file": piece.part.name if source.archive.files else None, "row": piece.first_row + row}


def _windows(model: Model, source: Source, sample: Sample | None, alerting: bool) -> list[Summary]:
    if sample is None or model.threshold is None:
        return []
    sample = sample.only(sample.keys.argsort(kind="stable"))
    if not (sample := sample.only((sample.about["score"] < model.threshold) == alerting)).size:
        return []
    blamed = model.explainer(NAMED).summaries(sample.cells)
    return [
        _place(source, row) | {"score": json_number(score), "features": features}
        for row, score, features in zip(sample.rows.tolist(), sample.about["score"].tolist(), blamed, strict=True)
    ]


def _suggestions(model: Model, calm: Floats, missed: Floats, share: float) -> list[Summary]:
    """Derived features are not paired again."""
    plain, found = len(model.features) - len(model.derived), []
    for pair in catching_pairs(calm[:, :plain], missed[:, :plain], share) if len(missed) and len(calm) else []:
        left, right = model.features[pair.left], model.features[pair.right]
        if (formula := spell((pair.sign, left, right))) not in model.derived.values():
            found.append(
                {
                    "name": f"{left}_{'per' if pair.sign == '/' else 'less'}_{right}".replace("=", "_"),
                    "formula": formula,
                    "limits": [json_number(each) for each in pair.limits],
                    "caught": pair.caught,
                    "missed": len(missed),
                    "false_alerts": pair.false_alerts,
                    "healthy": len(calm),
                }
            )
    return found[:_SUGGESTED]


def diagnose(model: Model, source: Source, samplers: Samplers, chosen: Ledger | None) -> dict[str, Any]:
    """`source` holds the validation rows, and `chosen` is their ledger at the model's threshold."""
    shaping, calm, faults = model.density.shaping, samplers.get("calm"), samplers.get("faults")
    usual, faulty = (
        shaping.values(each.cells if each else np.empty((0, len(shaping.inputs)))) for each in (calm, faults)
    )
    missed = faulty[faults.about["score"] >= model.threshold] if faults and model.threshold is not None else faulty[:0]
    with on_samples():
        return {
            "sample": {"healthy": len(usual), "faults": len(faulty)},
            "features": _features(model, usual, faulty),
            "missed": _windows(model, source, samplers.get("hidden"), alerting=False),
            "false_alerts": _windows(model, source, samplers.get("worst"), alerting=True),
            "suggestions": _suggestions(model, usual, missed, max((chosen and chosen.fpr) or 0.0, 0.001)),
        }


def supervised_hint(faults: int, incidents: int | None) -> list[str]:
    if faults < PLENTY_WINDOWS or (incidents is not None and incidents < PLENTY_INCIDENTS):
        return []
    return [
        f"With {faults:,} labelled faults, a supervised model is worth trying for the kinds already seen. Judge its "
        "scores on rows that it did not train on: compare DATA --label COL --model MODEL --score COL:high."
    ]
