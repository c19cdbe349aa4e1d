"""The public model: a density, the names of its features and perhaps a threshold."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.archive.archive import Archive, open_archive
from jaxeval.archive.features import find_features
from jaxeval.archive.labels import Labels
from jaxeval.archive.outputs import MARK, PathLike, staged
from jaxeval.archive.tasks import Task
from jaxeval.archive.thresholds import as_threshold
from jaxeval.curves.spill import Scores
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.store import Card, read_model, write_model
from jaxeval.density.tiles import tile_rows
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.source import Source
from jaxeval.version import __version__


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted density. `jaxeval.fit`, `jaxeval.run` and `jaxeval.load` make one."""

    density: Diagonal
    card: Card
    #: What was noticed while reading the training data.
    notes: list[str] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.density.kind

    @property
    def features(self) -> list[str]:
        return list(self.card.features)

    @property
    def mean(self) -> Scores:
        return self.density.mean.copy()

    @property
    def variance(self) -> Scores:
        """Divided by n. It is 0 for a feature that was constant in training."""
        return self.density.variance.copy()

    @property
    def constant(self) -> list[str]:
        return [self.card.features[index] for index in np.flatnonzero(self.density.variance == 0)]

    @property
    def threshold(self) -> float | None:
        """log ε: a window alerts when its score is under it."""
        return self.card.threshold

    def with_threshold(self, threshold: float | None) -> "Model":
        threshold = None if threshold is None else as_threshold(threshold)
        if threshold is not None and math.isinf(threshold):
            raise InputError(f"A model's threshold must be finite, not {threshold}.")
        return replace(self, card=replace(self.card, threshold=threshold))

    def score(self, data: Any, *, threads: int | None = None, progress: bool | None = None) -> Scores:
        """The float64 log-density of each window in input order; NaN where no cell is present."""
        archive, _ = open_archive(data)
        scores, start = np.empty(archive.rows), 0
        with Runner(threads, progress) as runner:
            source = bind(self, archive, None, runner)
            for some in runner.map(lambda task: score_task(self, source, task), source.tasks, "Scoring"):
                scores[start : start + len(some)] = some
                start += len(some)
        return scores

    def save(self, path: PathLike) -> None:
        with staged(path, "model") as files:
            write_model(files["model"], self.density, self.card)

    def to_dict(self) -> dict[str, Any]:
        return {MARK: __version__, **describe(self), "notes": list(self.notes)}

    def __repr__(self) -> str:
        return f"Model(kind={self.kind!r}, features={len(self.card.features)}, threshold={self.threshold})"


def describe(model: Model) -> dict[str, Any]:
    return {
        "kind": model.kind,
        "features": model.features,
        "constant": model.constant,
        "left_out": dict(model.card.left_out),
        "training": dict(model.card.windows),
        "threshold": model.threshold,
    }


def load(path: PathLike) -> Model:
    """Opens a model that `save`, `fit` or `run` wrote."""
    return Model(*read_model(Path(path).expanduser()))


def as_model(model: Model | PathLike) -> Model:
    if not isinstance(model, Model | str | os.PathLike):
        raise InputError(f"`model` is a {type(model).__name__}. Give a jaxeval Model or the path of a saved one.")
    return model if isinstance(model, Model) else load(model)


def bind(model: Model, archive: Archive, labels: Labels | None, runner: Runner) -> Source:
    """The archive as a source of the model's features."""
    columns = find_features(archive, model.card.features, model.card.left_out)
    if labels and labels.name in columns:
        raise InputError(
            f"The label {labels.name!r} of {archive.name} is one of the model's features, so its scores would "
            f"give the answer away. Fit again with --label {labels.name}."
        )
    return Source(archive, columns, labels, runner)


def score_task(model: Model, source: Source, task: Task) -> Scores:
    tile = tile_rows(*source.usual_rows, len(source.columns))
    return model.density.log_density(task.cells(source.columns), task.rows, tile)
