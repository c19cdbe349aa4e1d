"""Scoring the validation and test rows of a run, and listing their alerts afterwards."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.columns import repeated, to_arrow
from jaxeval.archive.features import why_no_feature
from jaxeval.archive.outputs import write_parquet
from jaxeval.archive.tasks import Task
from jaxeval.curves.runs import Classes, Tally
from jaxeval.curves.spill import Scores, Spill, Stored
from jaxeval.execution.runner import Runner
from jaxeval.jobs.kept import kept_types, with_kept
from jaxeval.jobs.model import Model, score_task
from jaxeval.jobs.source import Source, by_class, count_classes
from jaxeval.jobs.split import TEST, TRAIN, VALIDATION, Split


class HeldOut:
    """The scores of the held-out parts. Those of the last part are also kept in row order, for its alerts."""

    def __init__(self, model: Model, sources: list[tuple[Source, Split]], runner: Runner, budget: int) -> None:
        parts = sorted({part for _, split in sources for part in split.parts} - {TRAIN})
        self.tallies = {part: Tally(budget // 3) for part in parts}
        self.counts = {part: np.zeros(3, np.int64) for part in (VALIDATION, TEST)}
        self._last = parts[-1]
        self._source, self._split = next(pair for pair in sources if self._last in pair[1].parts)
        self._in_order: dict[int, Stored] = {}
        self._spill = Spill(budget // 3)
        self._runner = runner
        for source, split in sources:
            if split.parts != (TRAIN,):
                self._score(model, source, split)
        for tally in self.tallies.values():
            tally.seal(runner.sort)

    def _score(self, model: Model, source: Source, split: Split) -> None:
        def work(task: Task) -> list[tuple[int, Scores, Classes, NDArray[np.int64]]]:
            codes = source.codes(task)
            dealt = split.deal(task, codes)
            if (dealt == TRAIN).all():
                return []
            scores, found = score_task(model, source, task), []
            for part in self.tallies:
                if len(rows := np.flatnonzero(dealt == part)):
                    some, their_codes = scores[rows], codes[rows]
                    found.append((part, some, by_class(some, their_codes), count_classes(their_codes)))
            return found

        for index, found in enumerate(self._runner.map(work, source.tasks, "Scoring")):
            for part, scores, classes, counts in found:
                self.tallies[part].add(classes, self._runner.sort)
                self.counts[part] += counts
                if part == self._last:
                    self._in_order[index] = self._spill.keep(scores)

    def _context(self) -> list[str]:
        """The label, and the times, identifiers and text that tell a reader which window alerted."""
        archive, labels = self._source.archive, self._source.labels
        roles = {labels and labels.name, self._split.about.get("time")}
        return [
            name
            for name in archive.types
            if (name in roles or why_no_feature(archive, name))
            and (kind := archive.common_type(name)) is not None
            and not pa.types.is_nested(kind)
        ]

    def write_alerts(self, path: Path, threshold: float | None) -> None:
        """The last part's alerting windows in input order, with the columns that say which they are."""
        source, archive = self._source, self._source.archive
        kept = kept_types(archive, self._context())
        own = [("file", pa.string()), ("row", pa.int64()), ("log_density", pa.float64()), ("score", pa.float64())]
        schema = with_kept(own, kept)

        def work(task: Task) -> list[pa.Table]:
            scores = self._in_order[task.index]()
            if threshold is None or not (alert := scores < threshold).any():
                return []
            rows = np.flatnonzero(self._split.deal(task, source.codes(task)) == self._last)[alert]
            files, numbers, start = [], [], 0
            for piece in task.pieces:
                numbers.append(rows[(rows >= start) & (rows < start + piece.rows)] - start + piece.first_row)
                files.append(repeated(piece.part.name if archive.files else None, len(numbers[-1])))
                start += piece.rows
            columns = [pa.chunked_array(files), *map(to_arrow, [np.concatenate(numbers), scores[alert], scores[alert]])]
            columns += [column.take(to_arrow(rows)) for column in task.table(kept)]
            return [pa.Table.from_arrays(columns, schema=schema)]

        def tables() -> Iterator[pa.Table]:
            tasks = [source.tasks[index] for index in self._in_order]
            for some in self._runner.map(work, tasks, "Listing alerts"):
                yield from some

        write_parquet(path, "alerts", schema, tables())
