"""An archive made ready for a job: its tasks, and what a task needs to read its rows."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.annotations import Annotations
from jaxeval.archive.archive import Archive
from jaxeval.archive.clock import Clock
from jaxeval.archive.groups import Groups
from jaxeval.archive.labels import UNVERIFIED, Codes, Labels
from jaxeval.archive.tasks import Task, finer, plan, usual_rows
from jaxeval.curves.runs import Extras
from jaxeval.execution.runner import Runner


@dataclass(frozen=True)
class Reader:
    """It travels with every task, so it holds nothing that grows with the archive."""

    columns: Sequence[str]
    labels: Labels | None
    usual_rows: tuple[int, int]
    annotations: Annotations | None
    groups: Groups | None = None
    clock: Clock | None = None

    def marks(self, task: Task) -> Any:
        """Each window's class, on the device if the labels are there."""
        return self.labels.read(task) if self.labels else np.full(task.rows, UNVERIFIED, np.int8)

    def codes(self, task: Task) -> Codes:
        return np.asarray(self.marks(task))

    def extras(self, task: Task, codes: Any) -> Extras | None:
        if (given := self.annotations) is None:
            return None
        codes = np.asarray(codes)
        return Extras(given.weights(task, codes), given.severities(task, codes), given.types(task, codes))


class Source:
    def __init__(
        self,
        archive: Archive,
        columns: Sequence[str],
        labels: Labels | None,
        runner: Runner,
        annotations: Annotations | None = None,
    ) -> None:
        self.archive, self.columns, self.labels = archive, columns, labels
        self.tasks = plan(archive, len(columns), runner.slots, archive.nested_width(columns))
        self._finer = cache(partial(finer, self.tasks, len(columns), runner.slots))
        self.reader = Reader(columns, labels, usual_rows(self.tasks), annotations)

    def held(self, wanted: bool = True) -> "Source":
        """If `wanted`, with shorter tasks that can hold all their columns at once."""
        other = copy(self)
        if wanted:
            other.tasks, other.reader = self._finer(), replace(self.reader, usual_rows=usual_rows(self._finer()))
        return other

    def following(self, groups: Groups | None, clock: Clock | None) -> "Source":
        other = copy(self)
        other.reader = replace(self.reader, groups=groups, clock=clock)
        return other

    def reading(self, columns: Sequence[str]) -> "Source":
        """The same tasks over other columns."""
        other = copy(self)
        other.columns, other.reader = columns, replace(self.reader, columns=columns)
        return other

    def check_positive(self, faults: int, runner: Runner) -> None:
        if self.labels and self.labels.has_positive and not faults:
            self.labels.explain_no_faults(runner.map(self.labels.values, self.tasks, "Reading labels"))


def count_classes(codes: Codes) -> NDArray[np.int64]:
    """How many windows are healthy, faults and unverified."""
    return np.array([np.count_nonzero(codes == code) for code in range(3)], np.int64)


def name_counts(counts: NDArray[np.int64]) -> dict[str, int]:
    return dict(zip(("healthy", "anomalous", "unverified"), counts.tolist(), strict=True))
