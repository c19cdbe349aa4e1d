"""The public model: a density, the names of its features and perhaps a threshold."""

import math
import os
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxeval.archive.annotations import Annotations
from jaxeval.archive.archive import Archive, open_archive
from jaxeval.archive.features import find_features
from jaxeval.archive.groups import Groups
from jaxeval.archive.labels import Labels
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import staged
from jaxeval.archive.tasks import Task
from jaxeval.archive.thresholds import as_threshold
from jaxeval.curves.spill import Scores
from jaxeval.density.density import Density
from jaxeval.density.explain import constant_of
from jaxeval.density.fleet import OWN_ROWS, Fleet
from jaxeval.density.formulas import spell
from jaxeval.density.rows import Rows
from jaxeval.density.store import Card, read_model, write_model
from jaxeval.density.tiles import GPU
from jaxeval.density.transforms import Transform
from jaxeval.density.usual import bell_range
from jaxeval.errors import InputError, listing
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.explaining import Explainer
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.scoring import devices_of, feed, log_density, score_task
from jaxeval.jobs.seasons import bound_cycle
from jaxeval.jobs.shown import Shown
from jaxeval.jobs.source import Reader, Source
from jaxeval.jobs.tallies import on_host
from jaxeval.jobs.tracking import Tracking
from jaxeval.summary import MARK
from jaxeval.version import __version__


class Mode(NamedTuple):
    weight: float
    mean: Scores
    covariance: Scores


class Explanation(NamedTuple):
    features: list[str]
    #: (windows, features), in nats. The lower, the more that feature is to blame.
    contributions: Scores
    #: A window's score is this plus the sum of its contributions.
    constant: float


@dataclass(frozen=True, eq=False, repr=False)
class Model(Shown):
    """A fitted density. `jaxeval.fit`, `jaxeval.run` and `jaxeval.load` make one."""

    _job = "fit"

    density: Density
    card: Card
    #: With a model for each device. `density` is then that of all their rows, which scores a device that is new.
    fleet: Fleet | None = None
    #: What was noticed while reading the training data.
    notes: list[str] = field(default_factory=list)
    #: What fitted it; empty for a loaded model.
    hardware: dict[str, Any] = field(default_factory=dict)

    @property
    def scorer(self) -> Density | Fleet:
        return self.fleet or self.density

    @property
    def groups(self) -> dict[str, int]:
        """Each device that has a model, with its training rows."""
        return dict(zip(self.fleet.names, self.fleet.rows.tolist(), strict=True)) if self.fleet else {}

    def of_group(self, name: object) -> "Model":
        """One device's own model. Its scores are log-densities, and its threshold is moved to their scale."""
        if self.fleet is None or (device := int(self.fleet.places([str(name)])[0])) == len(self.fleet.names):
            raise InputError(f"The model has no group {name!r}. Its `groups` lists those that it has.")
        density, threshold, usual = self.fleet.density(device), self.threshold, self.fleet.usual
        card = replace(
            self.card,
            usual=bell_range(density.margins) if usual is None else usual[:, :, device],
            threshold=None if threshold is None else threshold + float(self.fleet.levels[device]),
            group=None,
        )
        return Model(density, card)

    def unseen(self, names: Sequence[str], counts: Any) -> tuple[dict[str, int] | None, list[str]]:
        """How many of these devices, with so many windows each, have no model of their own; and a note."""
        if self.fleet is None:
            return None, []
        new = np.flatnonzero(self.fleet.places(names) == len(self.fleet.names)).tolist()
        found = {"groups": len(new), "windows": sum(int(counts[place]) for place in new)}
        note = (
            f"{found['windows']:,} windows are from {len(new):,} of {len(names):,} devices that training never saw "
            f"({listing([names[place] for place in new], 3)}). The model of the whole fleet scored them."
        )
        return found, [note] * bool(new)

    @property
    def kind(self) -> str:
        return self.density.kind

    @property
    def features(self) -> list[str]:
        return list(self.density.shaping.features)

    @property
    def derived(self) -> dict[str, str]:
        """Each derived feature's formula."""
        return {name: spell(formula) for name, formula in self.density.shaping.derived.items()}

    @property
    def transforms(self) -> dict[str, Transform]:
        """By feature. Calling one on an array gives the transformed values and their log-slopes."""
        return dict(self.density.shaping.transforms)

    @property
    def season(self) -> str | None:
        return self.density.shaping.season

    @property
    def offsets(self) -> Scores | None:
        """What the season adds to `mean` in each half hour from midnight, or from Monday's: (slots, features)."""
        return None if (offsets := self.density.shaping.offsets) is None else offsets.T.copy()

    @property
    def mean(self) -> Scores:
        """Like the other parameters, it is of the features after their transforms."""
        return self.density.margins.mean.copy()

    @property
    def variance(self) -> Scores:
        """Divided by n. It is 0 for a feature that was constant in training."""
        return self.density.margins.variance.copy()

    @property
    def modes(self) -> list[Mode]:
        """The Gaussians that it mixes: just one, unless it is a mixture."""
        if (modes := self.density.modes) is None:
            return [Mode(1.0, self.mean, np.diag(self.variance))]
        scale = np.sqrt(self.variance)
        means, covariances = self.mean + modes.means * scale, modes.covariances * scale * scale[:, None]
        return [Mode(*each) for each in zip(modes.weights.tolist(), means, covariances, strict=True)]

    @property
    def constant(self) -> list[str]:
        return [name for name, varies in zip(self.features, self.density.margins.varies, strict=True) if not varies]

    @property
    def threshold(self) -> float | None:
        """log ε: a window alerts when its score is under it."""
        return self.card.threshold

    @property
    def cost(self) -> tuple[int, float]:
        """Its features, and the seconds that a core takes to score each."""
        return len(self.density.shaping.inputs), self.density.cell_seconds

    def with_threshold(self, threshold: float | None) -> "Model":
        threshold = None if threshold is None else as_threshold(threshold)
        if threshold is not None and math.isinf(threshold):
            raise InputError(f"A model's threshold must be finite, not {threshold}.")
        return replace(self, card=replace(self.card, threshold=threshold))

    def tracked(self, tracking: Tracking) -> "Model":
        """It keeps these settings for scoring."""
        kept: dict[str, Any] = asdict(tracking) | {"persist": tracking.persist and list(tracking.persist)}
        return replace(self, card=replace(self.card, **kept))

    def score(
        self,
        data: Any,
        *,
        device: str = "auto",
        scheduler: str | None = None,
        executor: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Scores:
        """The float64 log-density of each window in input order; NaN where no cell is present.

        With a model for each device, or persistence, thresholds apply not to these but to what `jaxeval.score` gives.
        They come as NumPy or, for data that stays on a GPU, as a JAX array there.
        """
        hardware = Hardware(device, scheduler, executor, threads, progress)
        archive, _ = open_archive(hardware.admit(data))
        with hardware.runner([archive], *self.cost) as runner:
            source = bind(self, archive, None, runner)
            found = runner.map(partial(_scores, self.scorer, source.reader), source.tasks, "Scoring")
            if archive.is_resident:
                return _joined_on_device(list(found), runner.devices[0])
            return _stacked(found, (archive.rows,))

    def explain(
        self,
        data: Any,
        *,
        device: str = "auto",
        scheduler: str | None = None,
        executor: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Explanation:
        """Every feature's contribution to every window's score."""
        hardware = Hardware(device, scheduler, executor, threads, progress)
        archive, _ = open_archive(hardware.admit(data))
        with hardware.runner([archive], *self.cost) as runner:
            source = bind(self, archive, None, runner).held()
            found = runner.map(partial(_contributions, self.explainer(1), source.reader), source.tasks, "Explaining")
            return Explanation(
                self.features,
                _stacked(found, (archive.rows, len(self.features))),
                0.0 if self.fleet else constant_of(self.density),
            )

    def explainer(self, count: int) -> Explainer:
        return Explainer(self.scorer, self.card.usual, min(count, len(self.features)))

    def save(self, path: PathLike) -> None:
        with staged(path, "model") as files:
            self.write(files["model"])

    def write(self, path: Path) -> None:
        write_model(path, self.density, self.card, self.fleet)

    def to_dict(self) -> dict[str, Any]:
        return {MARK: __version__, **describe(self), **self.hardware, "notes": list(self.notes)}

    def __repr__(self) -> str:
        return f"Model(kind={self.kind!r}, features={len(self.features)}, threshold={self.threshold})"


def describe(model: Model) -> dict[str, Any]:
    cycle = model.density.shaping.cycle
    return {
        "kind": model.kind,
        "features": model.features,
        "modes": model.scorer.mode_count,
        "derived": model.derived,
        "transforms": {name: {"name": each.name, "power": each.power} for name, each in model.transforms.items()},
        "season": cycle and {"name": model.season, "time": cycle.time, "timezone": cycle.zone},
        "constant": model.constant,
        "left_out": dict(model.card.left_out),
        "training": dict(model.card.windows),
        "sample": model.card.sample,
        "trimmed": model.card.trimmed,
        "selection": deepcopy(model.card.selection),
        "group": model.card.group,
        "groups": model.fleet
        and {"count": len(model.fleet.names), "borrowing": int((model.fleet.rows < OWN_ROWS).sum())},
        "persist": model.card.persist and "/".join(map(str, model.card.persist)),
        "cooldown": model.card.cooldown,
        "threshold": model.threshold,
    }


def load(path: PathLike) -> Model:
    """Opens a model that `save`, `fit` or `run` wrote."""
    return Model(*read_model(Path(path).expanduser()))


def as_model(model: Model | PathLike) -> Model:
    if not isinstance(model, Model | str | os.PathLike):
        raise InputError(f"`model` is a {type(model).__name__}. Give a jaxeval Model or the path of a saved one.")
    return model if isinstance(model, Model) else load(model)


def feature_columns(
    model: Model, archive: Archive, labels: Labels | None, annotations: Annotations | None, time: str | None = None
) -> list[str]:
    """The model's inputs in the archive's spelling. None of them may be a column that tells the classes apart.

    `time` names the time column, if that is not the season's own.
    """
    shaping, cycles = model.density.shaping, []
    if cycle := shaping.cycle:
        if time is None and archive.find(cycle.time) is None:
            raise InputError(
                f"The model follows the time of {model.season} in {cycle.time!r}, but {archive.name} has no such "
                "column. Add it, name the time column with --time, or fit with --season none."
            )
        cycles.append(bound_cycle(archive, time or cycle.time, cycle.zone))
    columns = [*cycles, *find_features(archive, shaping.inputs[len(cycles) :], model.card.left_out)]
    roles = (annotations.roles if annotations else {}) | ({labels.name: "label"} if labels else {})
    for name, role in roles.items():
        if name in columns:
            raise InputError(
                f"The {role} {name!r} of {archive.name} is one of the model's features, so its scores would "
                f"give the answer away. Fit again with {'--label' if role == 'label' else '--exclude'} {name}."
            )
    return columns


def bind(
    model: Model,
    archive: Archive,
    labels: Labels | None,
    runner: Runner,
    annotations: Annotations | None = None,
    group: str | None = None,
    time: str | None = None,
) -> Source:
    """The archive as a source of the model's inputs. `group` and `time` name columns, if they are not the model's."""
    if model.fleet and group is None and archive.find(group := str(model.card.group)) is None:
        raise InputError(
            f"The model has a density for each {group!r}, but {archive.name} has no such column. "
            "Add it, or name the column of devices with --group."
        )
    columns = feature_columns(model, archive, labels, annotations, time)
    source = Source(archive, columns, labels, runner, annotations).held(not model.scorer.by_column)
    return source.following(None if group is None else Groups(archive, group), None)


def _scores(scorer: Density | Fleet, reader: Reader, task: Task, device: Device) -> Any:
    tiles = score_task(scorer, reader, task, device)
    if task.home is None or isinstance(scorer, Fleet):
        tiles = [log_density(scorer, on_host(tiles, task.rows), devices_of(scorer, reader, task))]
    if task.home is None:
        return tiles[0]
    return GPU.xp.asarray(tiles[0]) if len(tiles[0]) == task.rows else GPU.xp.concatenate(list(tiles))[: task.rows]


def _contributions(explainer: Explainer, reader: Reader, task: Task, device: Device) -> Scores:
    cells, batching = feed(reader, task, device)
    pieces = explainer.contributions(Rows(cells, task.rows, batching), devices_of(explainer.density, reader, task))
    return np.concatenate([found for _, found in pieces])


def _stacked(pieces: Iterable[Scores], shape: tuple[int, ...]) -> Scores:
    whole, start = np.empty(shape), 0
    for some in pieces:
        whole[start : start + len(some)] = some
        start += len(some)
    return whole


def _joined_on_device(pieces: list[Any], device: Device) -> Any:
    with device.scope():
        return GPU.xp.concatenate([piece.to_device(pieces[0].device) for piece in pieces]) if pieces[1:] else pieces[0]
