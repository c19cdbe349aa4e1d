"""The `compare` job: several detectors on the same windows, from one read of the archive."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxeval.archive.annotations import Annotations
from jaxeval.archive.archive import Archive, Where
from jaxeval.archive.labels import FAULT, HEALTHY, Codes, Labels, Positive, open_labelled
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import staged
from jaxeval.archive.tasks import Task
from jaxeval.curves.pairs import Sample, Windows
from jaxeval.curves.runs import Extras
from jaxeval.curves.spill import Scores, Spill, Stored, budget_bytes
from jaxeval.defaults import DEFAULT_MEMORY
from jaxeval.errors import InputError
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.detector import Detector, Scorer, column_scorer
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.judging import Judging
from jaxeval.jobs.shown import Shown, with_report, write_results
from jaxeval.jobs.source import Reader, Source
from jaxeval.jobs.sweep import SUMMARY_FILE
from jaxeval.jobs.sweep_result import SweepResult
from jaxeval.jobs.tallies import Tiles, by_class, new_tally, on_host
from jaxeval.report.call import Call
from jaxeval.summary import MARK, Summary
from jaxeval.version import __version__

if TYPE_CHECKING:
    from jaxeval.report.page.parts import Page

MOST_DETECTORS = 64
_AREAS = {"roc_auc": "roc_auc", "average_precision": "average_precision", "projected": "projected_average_precision"}

Scorers = Callable[[Task, Device], list[Tiles]]


@dataclass(frozen=True, eq=False)
class CompareResult(Shown):
    _job = "compare"

    #: Each detector's sweep by name: the models, then the columns.
    detectors: dict[str, SweepResult]
    #: For each pair, the first one's areas less the second's, with paired intervals.
    differences: list[Summary] = field(repr=False)
    hardware: Summary = field(repr=False)
    notes: list[str] = field(repr=False)

    def to_dict(self) -> Summary:
        return {
            MARK: __version__,
            "detectors": [{"name": name, **sweep.to_dict()} for name, sweep in self.detectors.items()],
            "differences": self.differences,
            **self.hardware,
            "notes": list(self.notes),
        }

    def _page(self, summary: Summary, call: Call) -> "Page":
        from jaxeval.report.page.comparison import compare_page

        return compare_page(summary, [each._curve for each in self.detectors.values()], call)


def _each(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _detectors(archive: Archive, model: Any, score: Any) -> dict[str, Detector]:
    if isinstance(model, Mapping):
        models = list(model.items())
    else:
        models = [(m if isinstance(m, str | os.PathLike) else f"model {n}", m) for n, m in enumerate(_each(model), 1)]
    columns = list(score.items()) if isinstance(score, Mapping) else [str(s).rpartition(":")[::2] for s in _each(score)]
    if not 2 <= len(models) + len(columns) <= MOST_DETECTORS:
        raise InputError(
            f"Give 2 to {MOST_DETECTORS} detectors to compare, each as --model FILE or --score COL:high|low."
        )
    for column, end in columns:
        if not column or str(end).strip().lower() not in ("high", "low"):
            raise InputError(f"Say which end of --score {column or end} is anomalous: add :high or :low.")
    named = [(str(name), Detector.of(archive, each, None, None)) for name, each in models]
    named += [(f"{column}:{end}", Detector.of(archive, None, column, end)) for column, end in columns]
    found: dict[str, Detector] = {}
    for number, (name, detector) in enumerate(named, 1):
        found[f"{name} ({number})" if name in found else name] = detector
    return found


def _bind(
    detectors: Sequence[Detector],
    archive: Archive,
    labels: Labels | None,
    annotations: Annotations | None,
    runner: Runner,
) -> tuple[Source, Scorers | None, list[Scorer]]:
    columns = [column_scorer(each.column, archive, labels) for each in detectors if each.column is not None]
    if not (models := [each.model for each in detectors if each.model]):
        return Source(archive, [str(each.column) for each in detectors], labels, runner, annotations), None, columns
    from jaxeval.jobs.model import feature_columns  # Only models need JAX.
    from jaxeval.jobs.scoring import score_together

    if any(model.fleet for model in models):  # Each reads its own columns.
        bound = [each.bind(archive, labels, annotations, runner) for each in detectors if each.model]
        return bound[0][0].held(), None, [*(scorer for _, scorer in bound), *columns]
    own = [feature_columns(model, archive, labels, annotations) for model in models]
    places = {name: place for place, name in enumerate(dict.fromkeys(name for names in own for name in names))}
    held = not all(model.density.by_column for model in models)
    source = Source(archive, list(places), labels, runner, annotations).held(held)
    densities = [(model.density, [places[name] for name in names]) for model, names in zip(models, own, strict=True)]
    return source, partial(score_together, densities, source.reader), columns


class _Scored(NamedTuple):
    #: A row for each detector, with low scores anomalous.
    scores: Scores
    codes: Codes
    extras: Extras | None
    #: How many windows only some of the detectors scored.
    partly: int


def _score(
    reader: Reader, models: Scorers | None, columns: list[Scorer], signs: list[float], task: Task, device: Device
) -> _Scored:
    codes = reader.codes(task)
    extras, scores = reader.extras(task, codes), np.empty((len(signs), task.rows))
    found = [*(models(task, device) if models else []), *(column(task, device) for column in columns)]
    for row, tiles, sign in zip(scores, found, signs, strict=True):
        np.multiply(on_host(tiles, task.rows), sign, out=row)
    unscored = np.flatnonzero(np.isnan(scores.min(axis=0)))
    partly = int((~np.isnan(scores[:, unscored])).any(axis=0).sum())
    scores[:, unscored] = np.nan
    return _Scored(scores, codes, extras, partly)


class _Store:
    """Every task's scores, classes and extras in row order, in memory up to a budget and on disk beyond it."""

    def __init__(self, budget: int) -> None:
        self._spill = Spill(budget)
        self._tasks: list[tuple[Stored, Stored, Callable[[], Extras | None]]] = []
        self.partly = 0

    def _keep_extras(self, extras: Extras | None) -> Callable[[], Extras | None]:
        if extras is None:
            return lambda: None
        weights, severities = (None if each is None else self._spill.keep(each) for each in extras[:2])
        return lambda: Extras(weights() if weights else None, severities() if severities else None)

    def add(self, scored: _Scored) -> None:
        keep = self._spill.keep
        self._tasks.append((keep(scored.scores.ravel()), keep(scored.codes), self._keep_extras(scored.extras)))
        self.partly += scored.partly

    def __iter__(self) -> Iterator[tuple[Scores, Any, Extras | None]]:
        for scores, stored, extras in self._tasks:
            codes = stored()
            yield scores().reshape(-1, len(codes)), codes, extras()

    def windows(self) -> Iterator[Windows]:
        for scores, codes, extras in self:
            scored = ~np.isnan(scores[0])
            yield Windows(
                scores, scored & (codes == FAULT), scored & (codes == HEALTHY), extras.weights if extras else None
            )


def _differences(sweeps: dict[str, SweepResult], store: _Store) -> list[Summary]:
    results = list(sweeps.values())
    sample = Sample(store.windows(), [each._curve.tally for each in results], [each.binning for each in results])
    found: list[Summary] = [{"first": a, "second": b, "intervals": {}} for a, b in combinations(sweeps, 2)]
    for own, name in _AREAS.items():
        areas = [area for each in results if (area := each.areas[own])]
        for summary, gap in zip_longest(found, sample.differences(areas) if areas else []):
            summary[name], summary["intervals"][name] = (gap.value, gap.limits) if gap else (None, None)
    return found


def compare(
    data: Any,
    *,
    label: Any,
    model: Any = None,
    score: Any = None,
    positive: Positive = None,
    choose: str = "f1",
    base_rate: float | str | None = None,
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
) -> CompareResult:
    """Sweeps each detector over the windows that all of them score.

    `model` is a list of models or their paths, or a dict of them by name. `score` is a list of `"COL:high"` or
    `"COL:low"`, or a dict from column to end.
    """
    call = Call.of(compare, locals())
    if label is None:
        raise InputError("Detectors are compared by the faults that they find. Name the column with --label.")
    judging, budget = Judging(choose, base_rate=base_rate, weight=weight), budget_bytes(memory)
    if judging.rule.on_events:
        raise InputError(f"`compare` counts windows, so it cannot --choose {choose}. Use `sweep --time` on each.")
    hardware = Hardware(device, scheduler, executor, threads, progress)
    archive, labels = open_labelled(hardware.admit(data), hardware.admit(label), positive, where)
    annotations, detectors = judging.annotations(archive, labels), _detectors(archive, model, score)
    features, seconds = max(each.cost for each in detectors.values())
    seconds *= sum(each.cost[0] for each in detectors.values()) / max(features, 1)

    with (
        staged(out, with_report(SUMMARY_FILE, report), archive.files) as files,
        hardware.runner([archive], features, seconds, sorts=True) as runner,
    ):
        source, models, columns = _bind([*detectors.values()], archive, labels, annotations, runner)
        store, kept, sweeps = _Store(budget // 2), Spill(budget // 4), {}
        work = partial(_score, source.reader, models, columns, [each.sign for each in detectors.values()])
        for scored in runner.map(work, source.tasks, "Scoring"):
            store.add(scored)
        for number, (name, detector) in enumerate(detectors.items()):
            tally = new_tally(runner, source, budget, 4)
            for scores, codes, extras in store:
                tally.add(by_class([scores[number]], codes, runner.devices[0], 1, extras))
            tally.seal(kept)
            if not number:
                source.check_positive(tally.faults.count + tally.unscored_faults, runner)
            curve = judging.curve(tally, annotations, detector.sign, detector.rounding)
            sweeps[name] = SweepResult(curve, judging.rule_for(detector.model), runner.hardware(), [])
        notes = [*dict.fromkeys([*archive.notes, *(note for each in sweeps.values() for note in each.notes)])]
        if any(each.model and each.model.card.persist for each in detectors.values()):
            notes.append("Each window's own score is compared: a model's --persist does not apply here.")
        if store.partly:
            notes.append(
                f"{store.partly:,} windows have a score from only some detectors, and count as unscored for all."
            )
        result = CompareResult(sweeps, _differences(sweeps, store), runner.hardware(), notes)
        if files:
            write_results(files, result, call.reading(archive))
    return result
