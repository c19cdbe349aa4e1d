"""The evaluator's state: each class's scores as sorted runs. Low scores are anomalous here."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.spill import Scores, Spill, Stored

#: What a window may carry beside its score: its weight and, for a fault, its weight times the cost of missing it.
WEIGHT, COST = "weight", "cost"
SQUARES = "squares"


class Group(NamedTuple):
    """Some windows' scores, and what each carries."""

    scores: Scores
    carried: Mapping[str, Scores] = {}

    def take(self, rows: NDArray[Any]) -> "Group":
        return Group(self.scores[rows], {name: values[rows] for name, values in self.carried.items()})


class Extras(NamedTuple):
    """What is known about each of a task's windows besides its score and class."""

    weights: Scores | None = None
    severities: Scores | None = None
    #: The names of the fault types, and each window's index into them.
    types: tuple[Sequence[str], NDArray[np.intp]] | None = None


class Classes(NamedTuple):
    """Some windows by class. The faults are there a second time by type, if they have types."""

    healthy: Group
    faults: Group
    unverified: Group
    unscored: int
    unscored_faults: int
    types: Mapping[str, Group] = {}

    @classmethod
    def of(
        cls,
        scores: Scores,
        fault: NDArray[np.bool_],
        unverified: NDArray[np.bool_],
        sign: float = 1,
        extras: Extras | None = None,
        left_out: NDArray[np.bool_] | None = None,
    ) -> "Classes":
        """`sign` is −1 for scores whose high end is anomalous. A window that is `left_out` is in neither mask."""
        weights, severities, types = extras or Extras()
        unscored = np.isnan(scores) if left_out is None else np.isnan(scores) & ~left_out
        rare = fault | unverified | unscored
        rows = np.flatnonzero(rare)  # One full scan serves all the rare classes.
        fault, unverified, unscored = fault[rows], unverified[rows], unscored[rows]
        everything, at_faults = Group(scores, {} if weights is None else {WEIGHT: weights}), rows[fault & ~unscored]
        healthy = everything.take(~rare if left_out is None else np.flatnonzero(~(rare | left_out)))
        faults, others = everything.take(at_faults), Group(scores[rows[unverified & ~unscored]])
        if sign < 0:
            for group in (healthy, faults, others):
                np.negative(group.scores, out=group.scores)
        by_type = {}
        if types:
            index = types[1][at_faults]
            by_type = {types[0][each]: faults.take(index == each) for each in np.unique(index)}
        if severities is not None:
            costs = severities[at_faults] * faults.carried.get(WEIGHT, 1.0)
            faults = Group(faults.scores, {**faults.carried, COST: costs})
        counts = int(np.count_nonzero(unscored)), int(np.count_nonzero(unscored & fault))
        return cls(healthy, faults, others, *counts, by_type)


class Sorter(Protocol):
    """Holds tasks' scores until they are sorted: on the host, or on a device."""

    def fits(self, batch: Any) -> bool:
        """Whether there is room for a task's scores. An empty sorter always has room."""

    def add(self, batch: Any) -> None: ...

    def drain(self) -> Classes:
        """All that it held, each class sorted."""


class HostSorter:
    """Holds about `budget` bytes at most. `sort` joins pieces into one sorted array."""

    def __init__(self, sort: Callable[[list[Scores]], Scores], budget: int) -> None:
        self._sort, self._budget = sort, budget
        self._batches: list[Classes] = []
        self._held = 0

    @staticmethod
    def _bytes(batch: Classes) -> int:
        """Joining the pieces takes as much again. What is carried also takes the order, and running sums."""
        groups = (*batch[:3], *batch.types.values())
        return sum(group.scores.nbytes * (2 + 5 * len(group.carried)) for group in groups)

    def fits(self, batch: Classes) -> bool:
        return not self._held or self._held + self._bytes(batch) <= self._budget

    def add(self, batch: Classes) -> None:
        self._batches.append(batch)
        self._held += self._bytes(batch)

    def _sorted(self, groups: list[Group]) -> Group:
        if not groups or not groups[0].carried:
            return Group(self._sort([np.empty(0), *(group.scores for group in groups)]))
        carried = {name: np.concatenate([group.carried[name] for group in groups]) for name in groups[0].carried}
        scores = np.concatenate([group.scores for group in groups])
        return Group(scores, carried).take(scores.argsort())

    def drain(self) -> Classes:
        batches, self._batches, self._held = self._batches, [], 0
        names = {name for batch in batches for name in batch.types}
        return Classes(
            self._sorted([batch.healthy for batch in batches]),
            self._sorted([batch.faults for batch in batches]),
            self._sorted([batch.unverified for batch in batches]),
            sum(batch.unscored for batch in batches),
            sum(batch.unscored_faults for batch in batches),
            {name: self._sorted([batch.types[name] for batch in batches if name in batch.types]) for name in names},
        )


class Runs:
    """The scores of one class, and running sums of what its windows carry."""

    def __init__(self) -> None:
        self.count = 0
        self.runs: list[Stored] = []
        self._sums: dict[str, list[Stored]] = {}
        self._totals: dict[str, float] = {}

    def add(self, group: Group, spill: Spill | None) -> None:
        def keep(values: Scores) -> Stored:
            return spill.keep(values) if spill else lambda: values

        if not len(group.scores):
            return
        self.runs.append(keep(group.scores))
        self.count += len(group.scores)
        squares = {SQUARES: np.square(group.carried[WEIGHT])} if WEIGHT in group.carried else {}
        for name, values in {**group.carried, **squares}.items():
            sums = np.zeros(len(values) + 1)
            np.cumsum(values, out=sums[1:])
            self._sums.setdefault(name, []).append(keep(sums))
            self._totals[name] = self._totals.get(name, 0.0) + float(sums[-1])

    def with_others(self, others: "Runs") -> "Runs":
        """Just the scores of both."""
        both = Runs()
        both.count, both.runs = self.count + others.count, self.runs + others.runs
        return both

    def carries(self, name: str) -> bool:
        return name in self._sums

    def total(self, name: str = WEIGHT) -> float:
        """The sum of what the windows carry under this name; their count if they carry no such thing."""
        return self._totals.get(name, self.count)

    @property
    def effective_count(self) -> float:
        """How many windows of equal weight would be as informative."""
        return self.total() ** 2 / (self.total(SQUARES) or 1)

    def below(self, values: Scores, name: str | None = None, side: Literal["left", "right"] = "left") -> NDArray[Any]:
        """The same over the windows that score under each value (`right`: or equal to it). Without a name, counts."""
        sums = self._sums.get(name or "")
        found: NDArray[Any] = np.zeros(len(values), np.float64 if sums else np.int64)
        for number, run in enumerate(self.runs):
            ranks = run().searchsorted(values, side)
            found += sums[number]()[ranks] if sums else ranks
        return found


class Tally:
    """Gathers tasks' scores, and spills them as sorted runs whenever the sorter is full."""

    def __init__(self, sorter: Sorter, room: int = 0) -> None:
        """The first runs stay in memory, up to `room` bytes."""
        self.healthy, self.faults, self.unverified = Runs(), Runs(), Runs()
        self.types: dict[str, Runs] = {}
        self.unscored = self.unscored_faults = 0
        self.spill = Spill(room)
        self._sorter = sorter

    def add(self, batch: Any) -> None:
        if not self._sorter.fits(batch):
            self.seal(self.spill)
        self._sorter.add(batch)

    def seal(self, spill: Spill | None = None) -> None:
        """Sorts what was added since the last seal into one run a class, kept by `spill` if there is one."""
        classes = self._sorter.drain()
        self.unscored += classes.unscored
        self.unscored_faults += classes.unscored_faults
        for runs, group in zip((self.healthy, self.faults, self.unverified), classes[:3], strict=True):
            runs.add(group, spill)
        for name, group in classes.types.items():
            self.types.setdefault(name, Runs()).add(group, spill)

    def presuming_healthy(self) -> "Tally":
        """A view in which the unverified windows stand in for healthy ones."""
        view = copy(self)
        view.healthy, view.unverified = self.unverified, Runs()
        return view
