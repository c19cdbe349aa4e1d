"""The evaluator's state: each class's scores as sorted runs. Low scores are anomalous here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.spill import Scores, Spill, Stored

#: Joins pieces into one sorted array.
Sort = Callable[[list[Scores]], Scores]


@dataclass(frozen=True)
class Classes:
    """One task's scores by class, in any order."""

    healthy: Scores
    faults: Scores
    unverified: Scores
    unscored: int
    unscored_faults: int

    @classmethod
    def of(cls, scores: Scores, fault: NDArray[np.bool_], unverified: NDArray[np.bool_], sign: float = 1) -> "Classes":
        """`sign` is −1 for scores whose high end is anomalous."""
        unscored = np.isnan(scores)
        rare = fault | unverified | unscored
        rows = np.flatnonzero(rare)  # One full scan serves all the rare classes.
        some, fault, unverified, unscored = scores[rows], fault[rows], unverified[rows], unscored[rows]
        counts = int(np.count_nonzero(unscored)), int(np.count_nonzero(unscored & fault))
        classes = scores[~rare], some[fault & ~unscored], some[unverified & ~unscored]
        if sign < 0:
            for copy in classes:
                np.negative(copy, out=copy)
        return cls(*classes, *counts)


class Runs:
    """The scores of one class."""

    def __init__(self) -> None:
        self.count = 0
        self.runs: list[Stored] = []
        self._unsorted: list[Scores] = []

    def add(self, scores: Scores) -> None:
        if len(scores):
            self._unsorted.append(scores)
            self.count += len(scores)

    def seal(self, sort: Sort, spill: Spill | None) -> None:
        """Sorts what was added since the last seal into one run, on disk if there is a `spill`."""
        if self._unsorted:
            run, self._unsorted = sort(self._unsorted), []
            self.runs.append(spill.keep(run) if spill else lambda: run)

    def ranks(self, values: Scores, side: Literal["left", "right"] = "left") -> list[NDArray[np.intp]]:
        """For each run, how many of its scores are under each value (`right`: or equal to it)."""
        return [run().searchsorted(values, side) for run in self.runs]

    def below(self, values: Scores) -> NDArray[np.int64]:
        counts = np.zeros(len(values), np.int64)
        for run in self.runs:
            counts += run().searchsorted(values)
        return counts


class Tally:
    """Gathers tasks' scores, spilling sorted runs so as to hold about `budget` bytes at most."""

    def __init__(self, budget: int) -> None:
        self.healthy, self.faults, self.unverified = Runs(), Runs(), Runs()
        self.unscored = self.unscored_faults = 0
        self.spill = Spill()
        self._budget, self._held = budget, 0

    def add(self, classes: Classes, sort: Sort) -> None:
        self.unscored += classes.unscored
        self.unscored_faults += classes.unscored_faults
        self.healthy.add(classes.healthy)
        self.faults.add(classes.faults)
        self.unverified.add(classes.unverified)
        self._held += classes.healthy.nbytes + classes.faults.nbytes + classes.unverified.nbytes
        if 2 * self._held > self._budget:  # Joining the pieces into a run takes as much again.
            self.seal(sort, self.spill)

    def seal(self, sort: Sort, spill: Spill | None = None) -> None:
        for runs in (self.healthy, self.faults, self.unverified):
            runs.seal(sort, spill)
        self._held = 0
