"""An archive made ready for a job: its tasks, its labels and the columns to read."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive
from jaxeval.archive.labels import FAULT, UNVERIFIED, Codes, Labels
from jaxeval.archive.tasks import Task, plan, usual_rows
from jaxeval.curves.runs import Classes, Tally
from jaxeval.curves.spill import Scores
from jaxeval.execution.runner import Runner


class Source:
    def __init__(self, archive: Archive, columns: Sequence[str], labels: Labels | None, runner: Runner) -> None:
        self.archive, self.columns, self.labels = archive, columns, labels
        self.tasks = plan(archive, len(columns), runner.threads)
        self.usual_rows = usual_rows(self.tasks)

    def codes(self, task: Task) -> Codes:
        return self.labels.read(task) if self.labels else np.full(task.rows, UNVERIFIED, np.int8)

    def check_positive(self, faults: int) -> None:
        if self.labels and not faults:
            self.labels.explain_no_faults(self.tasks)


def count_classes(codes: Codes) -> NDArray[np.int64]:
    """How many windows are healthy, faults and unverified."""
    return np.array([np.count_nonzero(codes == code) for code in range(3)], np.int64)


def name_counts(counts: NDArray[np.int64]) -> dict[str, int]:
    return dict(zip(("healthy", "anomalous", "unverified"), counts.tolist(), strict=True))


def by_class(scores: Scores, codes: Codes, sign: float = 1) -> Classes:
    return Classes.of(scores, codes == FAULT, codes == UNVERIFIED, sign)


def tally_tasks(source: Source, work: Callable[[Task], Classes], runner: Runner, budget: int, title: str) -> Tally:
    """Every task's classes, as sorted runs."""
    tally = Tally(budget)
    for classes in runner.map(work, source.tasks, title):
        tally.add(classes, runner.sort)
    tally.seal(runner.sort)
    return tally
