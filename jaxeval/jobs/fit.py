"""The `fit` job: one pass over the rows that are not labelled as faults."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.archive import open_archive
from jaxeval.archive.features import Names, choose_features
from jaxeval.archive.labels import FAULT, Codes, Labels, Positive
from jaxeval.archive.outputs import PathLike, staged
from jaxeval.archive.tasks import Task
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.moments import Moments, moments_of
from jaxeval.density.store import Card, write_model
from jaxeval.density.tiles import tile_rows
from jaxeval.errors import InputError, listing
from jaxeval.execution.runner import Runner
from jaxeval.jobs.model import Model
from jaxeval.jobs.source import Source, count_classes, name_counts


def check_kind(kind: str) -> None:
    """`auto` has one kind to pick from."""
    if kind.strip().lower() not in (Diagonal.kind, "auto"):
        raise InputError(f"--kind {kind!r} is not a model kind. Use {Diagonal.kind}.")


def _to_model(source: Source, left_out: dict[str, str], moments: Moments, counts: NDArray[np.int64]) -> Model:
    place, names, seen = source.archive.name, np.array(source.columns, object), moments.count > 0
    if not counts.sum():
        raise InputError(f"{place} has no healthy rows to fit. Give data that has some; check --label and --positive.")
    if source.labels and counts.sum() == counts[FAULT]:
        raise InputError(
            f"{place} has no healthy rows to fit: column {source.labels.name!r} marks all {counts[FAULT]:,} "
            "training windows as faults. Check --label and --positive."
        )
    if not seen.any():
        raise InputError(
            f"{place} has no finite training value in any feature ({listing(source.columns)}). "
            "Name columns that hold readings with --features."
        )
    if (huge := ~np.isfinite(moments.squares + moments.mean)).any():
        raise InputError(
            f"The variance of {listing(names[huge].tolist())} in {place} is too large for float64. "
            "Store placeholder values as null, or leave the column out with --exclude."
        )
    card = Card(
        features=names[seen].tolist(),
        left_out=left_out | dict.fromkeys(names[~seen].tolist(), "no training values"),
        windows=name_counts(counts),
        counts=moments.count[seen].tolist(),
    )
    density = Diagonal(moments.mean[seen], moments.squares[seen] / moments.count[seen])
    return Model(density, card, list(source.archive.notes))


def fit_source(
    source: Source,
    left_out: dict[str, str],
    runner: Runner,
    training: Callable[[Task, Codes], NDArray[np.bool_]] | None = None,
) -> Model:
    """Fits the rows that `training` picks, or all of them, less the faults."""
    width = len(source.columns)
    tile = tile_rows(*source.usual_rows, width)

    def work(task: Task) -> tuple[Moments, NDArray[np.int64]]:
        codes = source.codes(task)
        if training:
            codes = np.where(training(task, codes), codes, np.int8(-1))
        use = (codes >= 0) & (codes != FAULT)
        moments = moments_of(task.cells(source.columns), width, use, tile) if use.any() else Moments.empty(width)
        return moments, count_classes(codes)

    moments, counts = Moments.empty(width), np.zeros(3, np.int64)
    for some, counted in runner.map(work, source.tasks, "Fitting"):
        moments, counts = moments.merge(some), counts + counted
    return _to_model(source, left_out, moments, counts)


def fit(
    data: Any,
    *,
    label: Any = None,
    kind: str = "diagonal",
    features: Names = None,
    exclude: Names = None,
    positive: Positive = None,
    time: str | None = None,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Fits a density to every window that `label` does not mark as a fault, and saves it if `out` is given."""
    check_kind(kind)
    if label is None and positive is not None:
        raise InputError("--positive names a value of the label column. Give --label too.")
    archive, label = open_archive(data, label)
    labels = None if label is None else Labels(archive, label, positive)
    columns, left_out = choose_features(
        archive, features, exclude, label=labels.name if labels else None, time=time and archive.column(time, "--time")
    )
    with staged(out, "model", archive.files) as files, Runner(threads, progress) as runner:
        source = Source(archive, columns, labels, runner)
        model = fit_source(source, left_out, runner)
        source.check_positive(model.card.windows["anomalous"])
        if files:
            write_model(files["model"], model.density, model.card)
    return model
