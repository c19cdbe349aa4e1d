"""The `fit` job: a density of the rows that are not labelled as faults."""

from typing import Any

from jaxeval.archive.archive import open_archive
from jaxeval.archive.features import Names, choose_features
from jaxeval.archive.labels import Positive, labels_of
from jaxeval.archive.outputs import PathLike
from jaxeval.archive.staging import staged
from jaxeval.density.store import write_model
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.model import Model
from jaxeval.jobs.recipe import Recipe, Settings
from jaxeval.jobs.source import Source
from jaxeval.jobs.split import TRAIN, whole
from jaxeval.jobs.timeline import time_columns
from jaxeval.jobs.training import Rounds, Training


def fit(
    data: Any,
    *,
    label: Any = None,
    kind: str = "diagonal",
    transform: Settings = None,
    derive: Settings = None,
    robust: bool = False,
    drop: bool = True,
    sample: int | None = None,
    features: Names = None,
    exclude: Names = None,
    positive: Positive = None,
    time: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Fits a density to every window that `label` does not mark as a fault, and saves it if `out` is given."""
    recipe = Recipe(kind, transform, derive, robust=robust, drop=drop, sample=sample, seed=seed)
    hardware = Hardware(device, scheduler, executor, threads, progress)
    archive, label = open_archive(hardware.admit(data), hardware.admit(label))
    labels = labels_of(archive, label, positive)
    time = time and archive.column(time, "--time")
    roles = {time: "time", labels.name if labels else None: "label"}
    columns, left_out = choose_features(archive, features, exclude, roles)
    shaping, clocks = (
        recipe.shaping(archive, columns, roles, hardware.threads),
        [time] if time else time_columns(archive),
    )
    with staged(out, "model", archive.files) as files, hardware.runner([archive], *recipe.cost(shaping)) as runner:
        source = Source(archive, shaping.inputs, labels, runner)
        training = Training(recipe, shaping, Rounds(source, whole(TRAIN)), runner)
        model = training.model(left_out, None, clocks[0] if len(clocks) == 1 else None)
        source.check_positive(model.card.windows["anomalous"], runner)
        if files:
            write_model(files["model"], model.density, model.card)
    return model
