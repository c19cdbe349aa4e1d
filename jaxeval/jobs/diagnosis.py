"""Feature diagnostics and error analysis, from samples of a run's validation rows."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.labels import FAULT, HEALTHY, Codes
from jaxeval.archive.tasks import Task, group_of
from jaxeval.curves.ledger import Ledger
from jaxeval.curves.separation import catching_pairs, separation, shape
from jaxeval.density.formulas import spell
from jaxeval.density.portrait import Portrait
from jaxeval.density.rows import take
from jaxeval.density.tiles import Floats
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.explaining import NAMED
from jaxeval.jobs.model import Model
from jaxeval.jobs.sample import Picks, Quota, Sample, Samplers, bounded, lots, samples_of
from jaxeval.jobs.scoring import feed, on_samples
from jaxeval.jobs.source import Reader, Source
from jaxeval.summary import Summary, json_number

#: Rows and cells of the samples.
_CALM, _FAULTS = (5_000, 500_000), (2_000, 250_000)
_LISTED, _SUGGESTED = 5, 3
#: A device with fewer sampled windows is not drawn by itself.
_LEAST_DRAWN = 50
#: From this many labelled faults (or incidents, where those are known), a supervised model has enough to learn from.
PLENTY_WINDOWS, PLENTY_INCIDENTS = 200, 50


def samplers_for(model: Model, rows: float) -> Samplers:
    """For about so many validation rows."""
    width = len(model.density.shaping.inputs)
    calm, faults = Quota.among(bounded(*_CALM, width), rows), Quota(bounded(*_FAULTS, width))
    return Samplers(calm=calm, faults=faults, worst=Quota(_LISTED))


def picks_of(task: Task, rows: NDArray[np.bool_], codes: Codes, quotas: dict[str, Quota]) -> dict[str, Picks]:
    keys, faults = lots(task, 0), rows & (codes == FAULT)
    return {"calm": quotas["calm"].picks(keys, rows & ~faults), "faults": quotas["faults"].picks(keys, faults)}


def worst_of(
    task: Task, rows: NDArray[np.bool_], codes: Codes, about: dict[str, Floats], quotas: dict[str, Quota]
) -> dict[str, Sample]:
    """The healthy windows with the lowest scores, whose cells have gone by."""
    scores = about["score"]
    picks = quotas["worst"].picks(scores, rows & (codes == HEALTHY) & ~np.isnan(scores))
    return samples_of(task, {"worst": picks}, np.empty((len(picks.rows), 0)), codes, about)


def _cells(reader: Reader, task: Task, device: Device, rows: NDArray[np.intp]) -> Floats:
    return take(feed(reader, task, device)[0], rows - task.start)


def _with_cells(sample: Sample, source: Source, runner: Runner) -> Sample:
    groups = [*{(group := group_of(source.tasks, row)).start: group for row in sample.rows.tolist()}.values()]
    rows = (sample.rows[(sample.rows >= each.start) & (sample.rows < each.start + each.rows)] for each in groups)
    found = runner.map(partial(_cells, source.reader), groups, "Reading false alerts", rows)
    return sample._replace(cells=np.concatenate(list(found)))


def _features(model: Model, calm: Floats, faults: Floats) -> list[Summary]:
    found = []
    for name, ordered, theirs in zip(model.features, np.sort(calm.T.copy(), axis=1), faults.T.copy(), strict=True):
        ordered, transform = ordered[np.isfinite(ordered)], model.density.shaping.transforms.get(name)
        before, (area, side) = shape(ordered), separation(ordered, theirs[~np.isnan(theirs)])
        after = shape(np.sort(transform(ordered)[0])) if transform else before
        own = {"name": name, "transform": transform and transform.name, "before": before, "after": after}
        found.append(own | {"roc_auc": area, "faults_are": side})
    return found


def _windows(model: Model, source: Source, sample: Sample | None, sign: int) -> list[Summary]:
    """The first few by `sign` × score."""
    if sample is None or not sample.size:
        return []
    sample, found = sample.only((sign * sample.about["score"]).argsort(kind="stable")[:_LISTED]), []
    blamed = model.explainer(NAMED).summaries(sample.cells, sample.about.get("device"))
    for row, score, features in zip(sample.rows.tolist(), sample.about["score"].tolist(), blamed, strict=True):
        group = group_of(source.tasks, row)
        file, place = group.locate(row - group.start)
        found.append(
            {
                "file": file if source.archive.files else None,
                "row": place,
                "score": json_number(score),
                "features": features,
            }
        )
    return found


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


def diagnose(model: Model, source: Source, samplers: Samplers, chosen: Ledger | None, runner: Runner) -> Summary:
    """`source` holds the validation rows, and `chosen` is their ledger at the model's threshold."""
    shaping, threshold = model.density.shaping, np.nan if model.threshold is None else model.threshold
    calm, faults, worst = map(samplers.get, ("calm", "faults", "worst"))
    missed = faults and faults.only(faults.about["score"] >= threshold)
    if worst and (worst := worst.only(worst.about["score"] < threshold)).size:
        worst = _with_cells(worst, source, runner)
    usual, faulty, hidden = (
        shaping.values(each.cells if each else np.empty((0, len(shaping.inputs)))) for each in (calm, faults, missed)
    )
    with on_samples():
        return {
            "sample": {"healthy": len(usual), "faults": len(faulty)},
            "features": _features(model, usual, faulty),
            "missed": _windows(model, source, missed, -1),
            "false_alerts": _windows(model, source, worst, 1),
            "suggestions": _suggestions(model, usual, hidden, max((chosen and chosen.fpr) or 0.0, 0.001)),
        }


def portrait_of(model: Model, samplers: Samplers) -> Portrait:
    """With a density for each device, of the one with the most faults among those that the sample shows well."""
    samples, nothing = [*map(samplers.get, ("calm", "faults"))], np.empty((0, len(model.density.shaping.inputs)))
    density, level, name = model.density, 0.0, None
    if fleet := model.fleet:
        size = len(fleet.names)
        devices = [each.about["device"].astype(np.intp) if each else np.empty(0, np.intp) for each in samples]
        calm, faults = (np.bincount(each, minlength=size + 1)[:size] for each in devices)
        device = int(np.lexsort([calm, faults, calm >= _LEAST_DRAWN])[-1])
        level = float(fleet.levels[-1])
        if calm[device] >= _LEAST_DRAWN:
            density, level, name = fleet.density(device), float(fleet.levels[device]), fleet.names[device]
            samples = [each and each.only(own == device) for each, own in zip(samples, devices, strict=True)]
    healthy = set((samples[0].codes == HEALTHY).tolist()) if samples[0] else set()
    calm_name = " or ".join(word for word, known in (("healthy", True), ("unverified", False)) if known in healthy)
    return Portrait(density, level, name, calm_name, *(each.cells if each else nothing for each in samples))


def supervised_hint(faults: int, incidents: int | None) -> list[str]:
    if faults < PLENTY_WINDOWS or (incidents is not None and incidents < PLENTY_INCIDENTS):
        return []
    return [
        f"With {faults:,} labelled faults, a supervised model is worth trying for the kinds already seen. Judge its "
        "scores on rows that it did not train on: compare DATA --label COL --model MODEL --score COL:high."
    ]
