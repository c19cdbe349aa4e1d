"""The `score` job: one output row per window, in input order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxeval.archive.archive import open_archive
from jaxeval.archive.columns import to_arrow
from jaxeval.archive.features import Names, match
from jaxeval.archive.outputs import PathLike, write_parquet, write_part
from jaxeval.archive.staging import staged
from jaxeval.archive.tasks import Task
from jaxeval.archive.thresholds import one_threshold
from jaxeval.density.density import Density
from jaxeval.density.rows import Rows
from jaxeval.execution.devices import Device
from jaxeval.jobs.explaining import Explainer
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.kept import kept_types, with_kept
from jaxeval.jobs.model import Model, as_model, bind
from jaxeval.jobs.scoring import feed, score_cells
from jaxeval.jobs.source import Reader
from jaxeval.jobs.tallies import on_host
from jaxeval.options import count
from jaxeval.summary import MARK, json_number
from jaxeval.version import __version__

MOST_EXPLAINED = 1000


@dataclass(frozen=True)
class ScoreResult:
    windows: int
    #: Windows with no cell present. Their score is NaN and they never alert.
    unscored: int
    threshold: float | None
    alerts: int | None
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
            **self.hardware,
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class _Scoring:
    density: Density
    reader: Reader
    threshold: float | None
    kept: dict[str, pa.DataType]
    schema: pa.Schema
    #: Where each task writes its own rows instead of returning them.
    folder: Path | None
    explainer: Explainer | None

    def __call__(self, task: Task, device: Device) -> tuple[pa.Table | None, list[int]]:
        """The task's rows, and how many are unscored and alert."""
        (cells, batching), blamed = feed(self.reader, task, device), []
        if self.explainer:
            rows = Rows(cells, task.rows, batching)
            cells, blamed = rows.cells, self.explainer.columns(rows)
        scores = on_host(score_cells(self.density, cells, task.rows, batching), task.rows)
        alerts = [] if self.threshold is None else [scores < self.threshold]
        columns = [*map(to_arrow, [scores, scores, *alerts]), *blamed, *task.table(self.kept)]
        table = pa.Table.from_arrays(columns, schema=self.schema)
        if self.folder:
            write_part(self.folder, "scores", task.index, table)
        counts = [int(np.count_nonzero(np.isnan(scores))), sum(map(np.count_nonzero, alerts))]
        return None if self.folder else table, counts


def score(
    data: Any,
    *,
    model: Model | PathLike,
    out: PathLike | None = None,
    keep: Names = None,
    threshold: float | str | None = None,
    epsilon: float | str | None = None,
    explain: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> ScoreResult:
    """Writes `log_density`, `score`, `alert` (given a threshold) and the kept columns to `out`, or to `.table`.

    `explain` names that many of the features that most lowered each score. On a cluster `out` is a folder of parts,
    which the workers write.
    """
    fitted = as_model(model)
    limit = one_threshold(threshold, epsilon)
    limit = fitted.threshold if limit is None else limit
    hardware = Hardware(device, scheduler, executor, threads, progress)
    archive, _ = open_archive(hardware.admit(data))
    kept = kept_types(archive, match(archive, keep, "--keep"))
    own = [("log_density", pa.float64()), ("score", pa.float64())]
    own += [("alert", pa.bool_())] * (limit is not None)
    named = 0 if explain is None else count(explain, "--explain", 0, MOST_EXPLAINED)
    explainer = fitted.explainer(named) if named else None
    schema = with_kept(own + (explainer.fields if explainer else []), kept)
    counts = np.zeros(2, np.int64)

    with (
        hardware.runner([archive], *fitted.cost) as runner,
        staged(out, "scores", archive.files, in_parts=runner.cluster is not None) as files,
    ):
        source = bind(fitted, archive, None, runner).held(bool(named))
        folder = files["scores"].absolute() if files and runner.cluster else None
        work = _Scoring(fitted.density, source.reader, limit, kept, schema, folder, explainer)

        def tables() -> Iterator[pa.Table]:
            for table, counted in runner.map(work, source.tasks, "Scoring"):
                counts[:] += counted
                yield table

        table = None
        if files and folder is None:
            write_parquet(files["scores"], "scores", schema, tables())
        elif folder is None:
            table = pa.concat_tables([schema.empty_table(), *tables()])
        elif not sum(1 for _ in tables()):
            write_part(folder, "scores", 0, schema.empty_table())
    unscored, alerts = counts.tolist()
    return ScoreResult(
        archive.rows, unscored, limit, None if limit is None else alerts, runner.hardware(), archive.notes, table
    )
