"""The `score` job: one output row per window, in input order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from jaxeval.archive.archive import open_archive
from jaxeval.archive.columns import to_arrow
from jaxeval.archive.features import Names, match
from jaxeval.archive.outputs import MARK, PathLike, json_number, staged, write_parquet
from jaxeval.archive.tasks import Task
from jaxeval.archive.thresholds import as_threshold, log_epsilon
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.kept import kept_types, with_kept
from jaxeval.jobs.model import Model, as_model, bind, score_task
from jaxeval.version import __version__


@dataclass(frozen=True)
class ScoreResult:
    windows: int
    #: Windows with no cell present. Their score is NaN and they never alert.
    unscored: int
    threshold: float | None
    alerts: int | None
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
            "notes": list(self.notes),
        }


def _threshold(model: Model, threshold: float | str | None, epsilon: float | str | None) -> float | None:
    if threshold is not None and epsilon is not None:
        raise InputError("--threshold and --epsilon say the same thing. Give one of them.")
    if epsilon is not None:
        return log_epsilon(epsilon)
    return model.threshold if threshold is None else as_threshold(threshold)


def score(
    data: Any,
    *,
    model: Model | PathLike,
    out: PathLike | None = None,
    keep: Names = None,
    threshold: float | str | None = None,
    epsilon: float | str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> ScoreResult:
    """Writes `log_density`, `score`, `alert` (given a threshold) and the kept columns to `out`, or to `.table`."""
    fitted = as_model(model)
    limit = _threshold(fitted, threshold, epsilon)
    archive, _ = open_archive(data)
    kept = kept_types(archive, match(archive, keep, "--keep"))
    own = [("log_density", pa.float64()), ("score", pa.float64())]
    schema = with_kept(own if limit is None else [*own, ("alert", pa.bool_())], kept)
    counts = np.zeros(2, np.int64)

    with staged(out, "scores", archive.files) as files, Runner(threads, progress) as runner:
        source = bind(fitted, archive, None, runner)

        def work(task: Task) -> tuple[pa.Table, list[int]]:
            scores = score_task(fitted, source, task)
            alerts = [] if limit is None else [scores < limit]
            table = pa.Table.from_arrays([*map(to_arrow, [scores, scores, *alerts]), *task.table(kept)], schema=schema)
            return table, [int(np.count_nonzero(np.isnan(scores))), sum(map(np.count_nonzero, alerts))]

        def tables() -> Iterator[pa.Table]:
            for table, counted in runner.map(work, source.tasks, "Scoring"):
                counts[:] += counted
                yield table

        if files:
            write_parquet(files["scores"], "scores", schema, tables())
        table = None if files else pa.concat_tables([schema.empty_table(), *tables()])
    unscored, alerts = counts.tolist()
    return ScoreResult(archive.rows, unscored, limit, None if limit is None else alerts, archive.notes, table)
