"""The `score` job: one output row per window, in input order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Where, open_archive
from jaxeval.archive.columns import to_arrow
from jaxeval.archive.features import Names, match
from jaxeval.archive.outputs import PathLike, part_path, write_parquet, write_part
from jaxeval.archive.staging import staged
from jaxeval.archive.tasks import Task
from jaxeval.archive.thresholds import one_threshold
from jaxeval.curves.spill import Scores, budget_bytes
from jaxeval.defaults import DEFAULT_MEMORY
from jaxeval.density.density import Density
from jaxeval.density.fleet import Fleet
from jaxeval.density.rows import Rows
from jaxeval.execution.devices import Device
from jaxeval.jobs.detector import Detector
from jaxeval.jobs.explaining import Explainer
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.kept import kept_types, with_kept
from jaxeval.jobs.model import Model, as_model
from jaxeval.jobs.scoring import devices_of, feed, log_density, score_cells
from jaxeval.jobs.shown import Shown
from jaxeval.jobs.source import Reader
from jaxeval.jobs.split import TEST, whole
from jaxeval.jobs.tallies import on_host
from jaxeval.jobs.tracking import Following, Tracking
from jaxeval.options import count
from jaxeval.summary import MARK, json_number
from jaxeval.version import __version__

MOST_EXPLAINED = 1000
#: How many windows are unscored, alert and page, and how many each device of a fleet has.
_Counts = tuple[list[int], dict[str, int]]


@dataclass(frozen=True)
class ScoreResult(Shown):
    _job = "score"

    windows: int
    #: Windows with no cell present. Their score is NaN and they never alert.
    unscored: int
    threshold: float | None
    alerts: int | None
    #: With a cooldown.
    pages: int | None
    #: With a model for each device: the devices that it has not seen, and their windows.
    unseen: dict[str, int] | None
    hardware: dict[str, Any]
    notes: list[str]
    #: The rows, if they were not written to a file.
    table: pa.Table | None = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            MARK: __version__,
            "windows": self.windows,
            "unscored": self.unscored,
            "threshold": json_number(self.threshold),
            "alerts": self.alerts,
            "pages": self.pages,
            "unseen": self.unseen,
            **self.hardware,
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class _Scoring:
    density: Density | Fleet
    reader: Reader
    threshold: float | None
    kept: dict[str, pa.DataType]
    schema: pa.Schema
    #: Where each task writes its own rows instead of returning them.
    folder: Path | None = field(compare=False)
    explainer: Explainer | None
    persistent: bool

    def written(self, task: Task) -> Path | None:
        return self.folder and part_path(self.folder, task.index)

    def __call__(
        self, task: Task, device: Device, known: Scores | None, pages: NDArray[np.intp] | None
    ) -> tuple[pa.Table | None, _Counts]:
        """An earlier pass may have given the scores that thresholds apply to, and the windows that page."""
        devices, blamed, own = devices_of(self.density, self.reader, task), [], known
        if known is None or self.persistent or self.explainer:
            cells, batching = feed(self.reader, task, device)
            if self.explainer:
                rows = Rows(cells, task.rows, batching)
                cells, blamed = rows.cells, self.explainer.columns(rows, devices)
            own = on_host(score_cells(self.density, cells, task.rows, batching, devices), task.rows)
        assert own is not None
        scores = own if known is None else known
        alerts = [] if self.threshold is None else [scores < self.threshold]
        alerts += [] if pages is None else [np.bincount(pages, minlength=task.rows) > 0]
        columns = [*map(to_arrow, [log_density(self.density, own, devices), scores, *alerts]), *blamed]
        table = pa.Table.from_arrays([*columns, *task.table(self.kept)], schema=self.schema)
        if self.folder:
            write_part(self.folder, "scores", task.index, table)
        groups = {}
        if devices is not None and self.reader.groups:
            names, places = self.reader.groups.read(task)
            groups = dict(zip(names, np.bincount(places).tolist(), strict=True))
        alerting, paging = int(np.count_nonzero(alerts[0])) if alerts else 0, 0 if pages is None else len(pages)
        counts = [int(np.count_nonzero(np.isnan(scores))), alerting, paging]
        return None if self.folder else table, (counts, groups)


def score(
    data: Any,
    *,
    model: Model | PathLike,
    out: PathLike | None = None,
    keep: Names = None,
    threshold: float | str | None = None,
    epsilon: float | str | None = None,
    explain: int | None = None,
    group: str | None = None,
    time: str | None = None,
    every: str | float | None = None,
    persist: str | tuple[int, int] | None = None,
    cooldown: str | float | None = None,
    where: Where = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> ScoreResult:
    """Writes `log_density`, `score` and the kept columns to `out`, or to `.table`.

    A threshold adds `alert`, and a cooldown `page`. `explain` names that many of the features that most lowered each
    score. On a cluster `out` is a folder of parts, which the workers write.
    """
    fitted = as_model(model)
    limit = one_threshold(threshold, epsilon)
    limit = fitted.threshold if limit is None else limit
    hardware = Hardware(device, scheduler, executor, threads, progress)
    archive, _ = open_archive(hardware.admit(data), where=where)
    tracking = Tracking.of(group, time, every, persist, fitted, cooldown=cooldown)
    tracking = (replace(tracking, cooldown=None) if limit is None else tracking).timed(archive)
    kept = kept_types(archive, match(archive, keep, "--keep"))
    own = [("log_density", pa.float64()), ("score", pa.float64())]
    own += [("alert", pa.bool_())] * (limit is not None) + [("page", pa.bool_())] * bool(tracking.cooldown)
    named = 0 if explain is None else count(explain, "--explain", 0, MOST_EXPLAINED)
    explainer = fitted.explainer(named) if named else None
    schema = with_kept(own + (explainer.fields if explainer else []), kept)
    counts, groups = np.zeros(3, np.int64), Counter[str]()

    with (
        hardware.runner([archive], *fitted.cost, parts=out) as runner,
        staged(out, "scores", archive.files, in_parts=runner.cluster is not None) as files,
    ):
        source, scorer = Detector.of(archive, fitted, None, None).bind(archive, None, None, runner, tracking)
        source = source.held(bool(named))
        following = Following(tracking, source, runner, budget_bytes(DEFAULT_MEMORY))
        persisted = following.persisted(scorer, 1, whole(TEST), always=tracking.ordered)
        paging = (
            following.paging(TEST, limit) if tracking.cooldown and limit is not None else [None] * len(source.tasks)
        )
        folder = files["scores"].absolute() if files and runner.cluster else None
        work = _Scoring(fitted.scorer, source.reader, limit, kept, schema, folder, explainer, bool(tracking.persist))

        def tables() -> Iterator[pa.Table]:
            for table, (counted, members) in runner.map(work, source.tasks, "Scoring", persisted, paging):
                counts[:] += counted
                groups.update(members)
                yield table

        table = None
        if files and folder is None:
            write_parquet(files["scores"], "scores", schema, tables())
        elif folder is None:
            table = pa.concat_tables([schema.empty_table(), *tables()])
        elif not sum(1 for _ in tables()):
            write_part(folder, "scores", 0, schema.empty_table())
    (unscored, alerts, pages), (unseen, notes) = counts.tolist(), fitted.unseen(list(groups), list(groups.values()))
    return ScoreResult(
        archive.rows,
        unscored,
        limit,
        None if limit is None else alerts,
        pages if tracking.cooldown else None,
        unseen,
        runner.hardware(),
        archive.notes + notes,
        table,
    )
