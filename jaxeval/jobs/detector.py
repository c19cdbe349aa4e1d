"""What gives the scores: a model, or a column of another detector's output."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jaxeval.archive.annotations import Annotations
from jaxeval.archive.archive import Archive
from jaxeval.archive.labels import Labels
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.tasks import Task
from jaxeval.curves.gaps import ROUNDING
from jaxeval.curves.order import Piece
from jaxeval.curves.runs import Tally
from jaxeval.curves.spill import Scores
from jaxeval.errors import InputError
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.source import Reader, Source
from jaxeval.jobs.split import TEST, whole
from jaxeval.jobs.tallies import Tiles, by_class, new_tally, on_host
from jaxeval.jobs.tracking import Following, Tracking, piece_of

if TYPE_CHECKING:
    from jaxeval.jobs.model import Model

Scorer = Callable[[Task, Device], Tiles]


def _sign(anomalous: str | None, ours: bool) -> float:
    if anomalous is None and not ours:
        raise InputError("Say which end of --score is anomalous: --anomalous high or --anomalous low.")
    end = "low" if anomalous is None else str(anomalous).strip().lower()
    if end not in ("high", "low"):
        raise InputError(f"--anomalous is {anomalous!r}. Give high or low.")
    if end == "high" and ours:
        raise InputError("A model's scores are log-densities, so low is anomalous. Leave out --anomalous high.")
    return 1.0 if end == "low" else -1.0


def _read_scores(name: str, place: str, wide_integers: bool, task: Task, _device: Device) -> Tiles:
    scores = task.numbers(name)
    if wide_integers and (abs(scores) >= 2**53).any():
        raise InputError(
            f"Column {name!r} of {place} holds integers from 2**53 up, which float64 cannot keep apart. "
            "Subtract an offset from the scores, or store them as floats."
        )
    return [scores]


def column_scorer(name: str, archive: Archive, labels: Labels | None) -> Scorer:
    name = archive.column(name, "--score")
    if labels and name == labels.name:
        raise InputError(f"--score and --label both name column {name!r}. Name the detector's output with --score.")
    archive.require_numeric(name, "Name a column of numbers with --score.")
    archive.note_absent([name])
    return partial(_read_scores, name, archive.name, bool({pa.int64(), pa.uint64()} & archive.types[name].keys()))


def _sweep_task(
    reader: Reader, scorer: Scorer, sign: float, task: Task, device: Device, persisted: Scores | None
) -> tuple[Any, Piece | None]:
    codes = reader.marks(task)  # First, so that bad labels stop the job at once.
    extras, piece = reader.extras(task, codes), None
    tiles = scorer(task, device) if persisted is None else [persisted]
    if persisted is None and (reader.groups or reader.clock):
        piece = piece_of(reader, task, sign * on_host(tiles, task.rows), np.asarray(codes), extras)
    return by_class(tiles, codes, device, sign, extras), piece


@dataclass(frozen=True)
class Detector:
    model: "Model | None"
    column: str | None
    #: +1 where low scores are anomalous, as log-densities are, and −1 where high ones are.
    sign: float
    #: How far its scores may differ between devices.
    rounding: float

    @classmethod
    def of(
        cls, archive: Archive, model: "Model | PathLike | None", score: str | None, anomalous: str | None
    ) -> "Detector":
        """With neither a model nor a column, the archive must be a file that `score` wrote."""
        if model is not None and score is not None:
            raise InputError("--model and --score each give scores. Give one of them.")
        if model is not None:
            from jaxeval.jobs.model import as_model  # Only a model needs JAX.

            return cls(as_model(model), None, _sign(anomalous, True), ROUNDING)
        if score is None and not archive.is_scores:
            raise InputError(f"Nothing scores {archive.name}. Give --model MODEL, or --score COL --anomalous high|low.")
        column = archive.column("score" if score is None else score, "--score")
        ours = archive.is_scores and column in ("score", "log_density")
        return cls(None, column, _sign(anomalous, ours), ROUNDING if ours else 0.0)

    @property
    def cost(self) -> tuple[int, float]:
        return self.model.cost if self.model else (0, 0.0)

    def refuse_epsilon(self, epsilon: object) -> None:
        if self.sign < 0 and epsilon is not None:
            raise InputError("--epsilon is for log-densities, where low is anomalous. Use --threshold.")

    def bind(
        self,
        archive: Archive,
        labels: Labels | None,
        annotations: Annotations | None,
        runner: Runner,
        tracking: Tracking | None = None,
    ) -> tuple[Source, Scorer]:
        if self.model is None:
            name = str(self.column)
            source, scorer = Source(archive, [name], labels, runner, annotations), column_scorer(name, archive, labels)
        else:
            from jaxeval.jobs.model import bind
            from jaxeval.jobs.scoring import score_task

            group = tracking.group if tracking and tracking.group != self.model.card.group else None
            source = bind(self.model, archive, labels, runner, annotations, group, tracking.time if tracking else None)
            scorer = partial(score_task, self.model.scorer, source.reader)
        return (tracking or Tracking()).bind(source), scorer

    def tally(
        self, source: Source, scorer: Scorer, runner: Runner, budget: int, following: Following | None = None
    ) -> Tally:
        """A source that is bound to a tracking needs its `following`."""
        following = following or Following(Tracking(), source, runner, budget)
        persisted = following.persisted(scorer, self.sign, whole(TEST))
        tally, work = new_tally(runner, source, budget), partial(_sweep_task, source.reader, scorer, self.sign)
        for batch, piece in runner.map(work, source.tasks, "Sweeping", persisted):
            tally.add(batch)
            following.add(TEST, piece)
        tally.seal()
        source.check_positive(tally.faults.count + tally.unscored_faults, runner)
        return tally
