"""Walking sorted runs by score range, a bounded number of scores at a time. Ties are never split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.runs import Runs
from jaxeval.curves.spill import Scores

Counts = NDArray[np.int64]

#: About how many scores a segment holds, and how many samples mark out one.
SEGMENT_SCORES = 1 << 19
_SAMPLES = 128


class Points(NamedTuple):
    """Curve points: the counts when every score up to `last` alerts. `following` is NaN after the last score."""

    last: Scores
    following: Scores
    tp: Counts
    fp: Counts

    def select(self, which: NDArray[np.bool_] | NDArray[np.intp]) -> "Points":
        return Points(self.last[which], self.following[which], self.tp[which], self.fp[which])


@dataclass(frozen=True)
class Side:
    """One class within a segment. Each of the sorted `values` stands for `repeat` windows."""

    values: Scores
    before: int
    repeat: int = 1

    def below(self, scores: Scores, upto: Counts) -> Counts:
        """How many windows score under each of `scores`. That differs from `upto` only at a tie."""
        counts = upto.copy()
        if len(self.values):
            tied = self.values[(upto - self.before) // self.repeat - 1] == scores
            counts[tied] = self.before + self.values.searchsorted(scores[tied]) * self.repeat
        return counts

    def upto(self, scores: Scores) -> tuple[Counts, Scores]:
        """How many windows score at most each of `scores`, and the next value here above it, or NaN."""
        index = self.values.searchsorted(scores, "right")
        above = np.full(len(scores), np.nan)
        inside = index.searchsorted(len(self.values))
        above[:inside] = self.values[index[:inside]]
        return self.before + index * self.repeat, above

    def at_ranks(self, ranks: Counts) -> Scores:
        """The scores of those sorted ranks (from 0) that fall in this segment."""
        first, stop = ranks.searchsorted([self.before, self.before + len(self.values) * self.repeat])
        return self.values[(ranks[first:stop] - self.before) // self.repeat]


def distinct(values: Scores) -> Scores:
    """Sorted values without repeats."""
    keep = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=keep[1:])
    return values[keep]


def union(*sorted_values: Scores) -> Scores:
    return distinct(np.sort(np.concatenate(sorted_values)))


@dataclass(frozen=True)
class Segment:
    healthy: Side
    faults: Side
    #: The lowest score of the next segment.
    following: float = np.nan

    @property
    def first(self) -> float:
        return float(np.concatenate([self.healthy.values[:1], self.faults.values[:1]]).min())

    def points(self, scores: Scores) -> Points:
        """The curve points at sorted scores of this segment."""
        fp, next_healthy = self.healthy.upto(scores)
        tp, next_fault = self.faults.upto(scores)
        return Points(scores, np.fmin(np.fmin(next_healthy, next_fault), self.following), tp, fp)

    def all_points(self) -> Points:
        return self.points(union(self.healthy.values, self.faults.values))


def _sides(runs: Runs, pivots: Scores) -> Iterator[Side]:
    """Alternately the scores between two pivots and the ties at a pivot, which are counted and not read."""
    under, upto = runs.ranks(pivots), runs.ranks(pivots, "right")
    before = 0
    for step in range(len(pivots) + 1):
        spans = [
            run()[upto[r][step - 1] if step else 0 : under[r][step] if step < len(pivots) else None]
            for r, run in enumerate(runs.runs)
        ]
        if len(spans) == 1:
            values = spans[0]
        else:
            values = np.concatenate([np.empty(0), *spans])
            values.sort()
        yield Side(values, before)
        before += len(values)
        if step < len(pivots):
            ties = sum(int(high[step] - low[step]) for low, high in zip(under, upto, strict=True))
            yield Side(pivots[step : step + bool(ties)], before, max(ties, 1))
            before += ties


def segments(healthy: Runs, faults: Runs) -> Iterator[Segment]:
    """The non-empty segments in score order."""
    stride = max(1, SEGMENT_SCORES // _SAMPLES)
    samples = [run()[stride - 1 :: stride].copy() for run in healthy.runs + faults.runs]
    step = SEGMENT_SCORES // stride
    pivots = distinct(np.sort(np.concatenate([np.empty(0), *samples]))[step::step])
    held = None
    for segment in map(Segment, _sides(healthy, pivots), _sides(faults, pivots)):
        if len(segment.healthy.values) or len(segment.faults.values):
            if held:
                yield replace(held, following=segment.first)
            held = segment
    if held:
        yield held
