"""The `run` job: split, fit, choose a threshold on validation rows and measure it on test rows."""

import os
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from jaxeval.archive.archive import Archive, open_archive
from jaxeval.archive.features import Names, choose_features, find_features
from jaxeval.archive.labels import Labels, Positive, open_labelled
from jaxeval.archive.outputs import MARK, PathLike, staged, to_json
from jaxeval.curves.curve import Curve
from jaxeval.curves.gaps import ROUNDING
from jaxeval.curves.rules import Rule, parse_rule
from jaxeval.curves.spill import DEFAULT_MEMORY, budget_bytes
from jaxeval.density.store import write_model
from jaxeval.errors import InputError, listing
from jaxeval.execution.runner import Runner
from jaxeval.jobs.fit import check_kind, fit_source
from jaxeval.jobs.held_out import HeldOut
from jaxeval.jobs.model import Model, bind, describe
from jaxeval.jobs.source import Source, name_counts
from jaxeval.jobs.split import PARTS, TEST, TRAIN, VALIDATION, Split, random_split, whole
from jaxeval.jobs.sweep import SWEEP_FILES
from jaxeval.jobs.sweep_result import CURVE_POINTS, SweepResult, curve_limit, write_curve
from jaxeval.jobs.timeline import read_timeline, time_columns, time_split
from jaxeval.version import __version__

RUN_FILES = {"model": "model.npz", "alerts": "alerts.parquet", **SWEEP_FILES}

#: F1 fits itself to fewer validation incidents than this, so the default becomes a rule on healthy windows.
_LEAST_INCIDENTS = 5
_FEW_INCIDENTS_RULE = "fpr=0.001"


@dataclass(frozen=True, eq=False)
class RunResult:
    #: The fitted model, with the chosen threshold.
    model: Model
    validation: SweepResult
    #: Its `chosen` is the validation threshold applied to the test rows.
    test: SweepResult | None
    #: Healthy, anomalous and unverified windows in each part.
    split: dict[str, dict[str, int]]
    #: How the split was made.
    splitting: dict[str, Any] = field(repr=False)
    #: The base rate that the threshold was chosen for.
    base_rate: float | None
    notes: list[str] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            MARK: __version__,
            "model": describe(self.model),
            "split": self.split,
            "splitting": self.splitting,
            "base_rate": self.base_rate,
            "validation": self.validation.to_dict(),
            "test": self.test and self.test.to_dict(),
            "notes": list(self.notes),
        }


def _time_column(archive: Archive, time: str | None, split: str) -> str | None:
    """The column to split by, or None to split at random."""
    if split not in ("auto", "time", "random"):
        raise InputError(f"--split is {split!r}. Give auto, time or random.")
    if split == "random":
        return None
    found = time_columns(archive) if time is None else [archive.column(time, "--time")]
    if len(found) == 1:
        return found[0]
    if split == "time":
        columns = f"several timestamp columns ({listing(found)})" if found else "no timestamp column"
        raise InputError(f"{archive.name} has {columns} for --split time. Name the time with --time.")
    if found:
        archive.notes.append(
            f"{listing(found)} are all times, so none was used. Name one with --time: "
            "a random split flatters a detector whose data drifts."
        )
    return None


def _split(
    source: Source, time: str | None, *, insist: bool, seed: int, with_test: bool, runner: Runner, budget: int
) -> Split:
    if time is not None:
        if (split := time_split(source, time, runner, budget, with_test)) is not None:
            return split
        problem = f"Column {time!r} of {source.archive.name} has too few distinct times to split by"
        if insist:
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


def _overlaps(archives: dict[int, Archive]) -> list[str]:
    files = {part: set(map(os.path.realpath, archive.files)) for part, archive in archives.items()}
    return [
        f"The {PARTS[a]} and {PARTS[b]} data share files, such as {min(shared)}, which flatters the figures."
        for a, b in combinations(files, 2)
        if (shared := files[a] & files[b])
    ]


def _sweeps(held_out: HeldOut, rule: Rule, base_rate: float | None) -> tuple[SweepResult, SweepResult | None]:
    curves = {part: Curve(tally, 1.0, ROUNDING) for part, tally in held_out.tallies.items()}
    choice = curves[VALIDATION].examine(rule, base_rate)
    findings = {VALIDATION: choice}
    if TEST in curves:
        findings[TEST] = curves[TEST].examine(None)._replace(threshold=choice.threshold, obstacle=choice.obstacle)
    results = {
        part: SweepResult.of(curves[part], found, rule.text, points=[], notes=[], projection=base_rate)
        for part, found in findings.items()
    }
    return results[VALIDATION], results.get(TEST)


def _base_rate(counts: list[dict[str, int]]) -> float | None:
    faults, healthy = (sum(part[name] for part in counts) for name in ("anomalous", "healthy"))
    return faults / (faults + healthy) if faults + healthy else None


def run(
    data: Any,
    *,
    label: Any,
    validation: Any = None,
    test: Any = None,
    kind: str = "diagonal",
    choose: str | None = None,
    features: Names = None,
    exclude: Names = None,
    positive: Positive = None,
    time: str | None = None,
    split: str = "auto",
    seed: int = 0,
    out: PathLike | None = None,
    curve_points: int | str = CURVE_POINTS,
    memory: int | str = DEFAULT_MEMORY,
    threads: int | None = None,
    progress: bool | None = None,
) -> RunResult:
    """Fits on training rows, chooses a threshold on validation rows and applies it to test rows.

    Parts that are not given are split from `data`. With `validation`, `data` needs no label column.
    """
    check_kind(kind)
    curve_limit(curve_points)
    rule, budget = None if choose is None else parse_rule(choose), budget_bytes(memory)
    given = {part: rows for part, rows in ((VALIDATION, validation), (TEST, test)) if rows is not None}
    if given and not isinstance(label, str):
        raise InputError("With `validation` or `test`, `label` must be the name of a column.")
    opened = {part: open_labelled(rows, label, positive) for part, rows in given.items()}
    labels: Labels | None
    if validation is None:
        archive, labels = open_labelled(data, label, positive)
    else:
        archive, _ = open_archive(data)
        labels = None if archive.find(label) is None else Labels(archive, label, positive)
    archives = {TRAIN: archive} | {part: pair[0] for part, pair in opened.items()}
    clock = _time_column(archives.get(VALIDATION, archive), time, split)
    roles = {archive.find(name): role for name, role in ((time, "time"), (labels and labels.name, "label")) if name}
    columns, left_out = choose_features(archive, features, exclude, {k: v for k, v in roles.items() if k})
    for part in given:
        find_features(archives[part], columns)
    inputs = [file for each in archives.values() for file in each.files]

    with staged(out, RUN_FILES, inputs) as files, Runner(threads, progress) as runner:
        source = Source(archive, columns, labels, runner)
        if validation is None:
            insist = time is not None or split == "time"
            dealt = _split(
                source, clock, insist=insist, seed=seed, with_test=test is None, runner=runner, budget=budget
            )
        else:
            dealt = whole(TRAIN)
        model = fit_source(source, left_out, runner, lambda task, codes: dealt.deal(task, codes) == TRAIN)
        sources = [(bind(model, archive, labels, runner), dealt)]
        sources += [(bind(model, *opened[part], runner), whole(part)) for part in given]
        held_out = HeldOut(model, sources, runner, budget)

        counts = {PARTS[TRAIN]: model.card.windows}
        counts |= {
            PARTS[part]: name_counts(held_out.counts.get(part, np.zeros(3, np.int64))) for part in (VALIDATION, TEST)
        }
        judged, judged_split = sources[VALIDATION in given]
        base_rate = _base_rate([counts[PARTS[part]] for part in judged_split.parts])
        judged.check_positive(bool(base_rate))
        notes = [
            *dict.fromkeys(note for each in archives.values() for note in each.notes),
            *dealt.notes,
            *_overlaps(archives),
        ]
        incidents = dealt.about.get("incidents", {}).get("validation")
        if rule is None and validation is not None and clock is not None:
            incidents = read_timeline(judged, clock, runner, budget).incidents
        sweeps = _sweeps(held_out, rule or _default_rule(incidents, notes), base_rate)
        if sweeps[1] is None:
            notes.append("With no test set, nothing measures generalisation: these rows also chose the threshold.")
        model = model.with_threshold(sweeps[0].chosen.threshold if sweeps[0].chosen else None)
        result = RunResult(model, *sweeps, counts, dealt.about, base_rate, notes)
        if files:
            write_model(files["model"], model.density, model.card)
            held_out.write_alerts(files["alerts"], model.threshold)
            write_curve(files["curve"], result.validation, curve_points)
            files["summary"].write_text(to_json(result.to_dict()))
    return result
