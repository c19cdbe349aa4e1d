"""Walking sorted runs by score range, a bounded number of scores at a time. Ties are never split."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.runs import Runs
from jaxeval.curves.spill import Scores, Stored

Counts = NDArray[np.int64]

#: About how many scores a segment holds, and how many samples mark out one.
SEGMENT_SCORES = 1 << 19
_SAMPLES = 128
_CACHED_SCORES = 1 << 15
#: Past this many runs a segment grows with them, so that it still reads a useful length of each.
_RUNS_PER_SEGMENT = 256
_PIVOTS_AT_ONCE = 256
#: Up to this many runs may be searched where they lie. A search costs as much as sorting the second so many scores.
_OPEN_RUNS, _SORTS_A_SEARCH = 16, 8
_GOLDEN = 0.6180339887


class Points(NamedTuple):
    """Curve points: the counts when every score up to `last` alerts. `following` is NaN after the last score."""

    last: Scores
    following: Scores
    tp: Counts
    fp: Counts

    def select(self, which: NDArray[np.bool_] | NDArray[np.intp]) -> "Points":
        return Points(self.last[which], self.following[which], self.tp[which], self.fp[which])


def _merged(pieces: Iterable[Scores], count: int) -> Scores:
    values, filled = np.empty(count), 0
    for piece in pieces:
        values[filled : (filled := filled + len(piece))] = np.asarray(piece)
    values.sort()
    return values


@dataclass(frozen=True)
class Side:
    """One class within a segment, in sorted parts. Each value stands for `repeat` windows."""

    parts: Sequence[Scores]
    before: int
    repeat: int = 1

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @cached_property
    def values(self) -> Scores:
        return self.parts[0] if len(self.parts) == 1 else _merged(self.parts, len(self))

    def _searched(self, scores: Scores) -> Sequence[Scores]:
        """For a few scores, searching each part is quicker than merging them."""
        return self.parts if len(scores) * len(self.parts) * _SORTS_A_SEARCH < len(self) else [self.values]

    def below(self, scores: Scores, upto: Counts) -> Counts:
        """How many windows score under each of `scores`. That differs from `upto` only at a tie."""
        if len(parts := self._searched(scores)) > 1:
            return self.before + np.sum([part.searchsorted(scores) for part in parts], axis=0)
        counts = upto.copy()
        if len(self):
            tied = self.values[(upto - self.before) // self.repeat - 1] == scores
            counts[tied] = self.before + self.values.searchsorted(scores[tied]) * self.repeat
        return counts

    def upto(self, scores: Scores) -> tuple[Counts, Scores]:
        """How many windows score at most each of `scores`, and the next value here above it, or NaN."""
        counts, above = np.full(len(scores), self.before), np.full(len(scores), np.nan)
        for part in self._searched(scores):
            index = part.searchsorted(scores, "right")
            inside = index.searchsorted(len(part))
            np.fmin(above[:inside], part[index[:inside]], out=above[:inside])
            counts += index * self.repeat
        return counts, above

    def at_ranks(self, ranks: Counts) -> Scores:
        """The scores of those sorted ranks (from 0) that fall in this segment."""
        first, stop = ranks.searchsorted([self.before, self.before + len(self) * self.repeat])
        return self.values[(ranks[first:stop] - self.before) // self.repeat] if first < stop else np.empty(0)


def distinct(values: Scores) -> Scores:
    """Sorted values without repeats."""
    keep = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=keep[1:])
    return values[keep]


def spread_ranks(count: int, most: int) -> Counts:
    """At most `most` ranks below `count`: close together at first, and never far apart."""
    if count <= most:
        return np.arange(count)
    even = np.linspace(0, count - 1, max(most // 4, 2))
    return np.unique(np.rint(np.append(even, np.geomspace(1, count, most - len(even)) - 1))).astype(np.int64)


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
        return float(np.concatenate([part[:1] for part in (*self.healthy.parts, *self.faults.parts)]).min())

    def points(self, scores: Scores) -> Points:
        """The curve points at sorted scores of this segment."""
        fp, next_healthy = self.healthy.upto(scores)
        tp, next_fault = self.faults.upto(scores)
        return Points(scores, np.fmin(np.fmin(next_healthy, next_fault), self.following), tp, fp)

    def fault_points(self) -> Points:
        """The first point, and those at faults' scores."""
        return self.points(distinct(np.append(self.first, self.faults.values)))

    def all_points(self) -> Points:
        return self.points(union(self.healthy.values, self.faults.values))

    def finer(self) -> Iterator["Segment"]:
        """This segment in pieces that are small enough for `all_points`."""
        if len(self.healthy) + len(self.faults) <= 2 * SEGMENT_SCORES:
            return iter([self])
        return self._pieces(SEGMENT_SCORES, SEGMENT_SCORES)

    def cached(self) -> Iterator["Segment"]:
        """This segment in pieces whose `fault_points` stay in a core's cache. One on a device stays whole."""
        on_host = all(isinstance(part, np.ndarray) for part in (*self.healthy.parts, *self.faults.parts))
        if not on_host or len(self.faults) <= 2 * _CACHED_SCORES:
            return iter([self])
        return self._pieces(None, _CACHED_SCORES)

    def _pieces(self, most_healthy: int | None, most_faults: int) -> Iterator["Segment"]:
        healthy, faults = self.healthy, self.faults
        classes = [
            _Class([lambda: healthy.values], most_healthy, healthy.before),
            _Class([lambda: faults.values], most_faults, faults.before),
        ]
        return _cut(classes, self.following)


class _Class(NamedTuple):
    runs: Sequence[Stored]
    #: About how many of its scores a segment may hold; None for any number.
    most: int | None
    before: int = 0

    def samples(self) -> Iterator[Scores]:
        """Each run starts at another offset, or like runs would all be sampled at the same few scores."""
        if self.most is not None:
            stride = max(1, self.most // _SAMPLES)
            for number, run in enumerate(self.runs, 1):
                yield np.array(run()[int(number * _GOLDEN % 1 * stride) :: stride])

    def _ranks(self, pivots: Scores) -> Iterator[tuple[list[int], list[int]]]:
        """For each pivot, how many scores of each run are under it, and how many at most equal."""
        for first in range(0, len(pivots), _PIVOTS_AT_ONCE):
            some = pivots[first : first + _PIVOTS_AT_ONCE]
            ranks = np.empty((len(some), 2, len(self.runs)), np.int64)
            for number, run in enumerate(self.runs):
                values = run()
                ranks[:, :, number] = np.column_stack([values.searchsorted(some), values.searchsorted(some, "right")])
            yield from ((under.tolist(), upto.tolist()) for under, upto in ranks)

    def _between(self, starts: list[int], stops: list[int]) -> list[Scores]:
        pieces = (run()[start:stop] for run, start, stop in zip(self.runs, starts, stops, strict=True) if stop > start)
        # Many are taken one at a time, since each spilled one holds a file descriptor while in use.
        return list(pieces) if len(self.runs) <= _OPEN_RUNS else [_merged(pieces, sum(stops) - sum(starts))]

    def sides(self, pivots: Scores) -> Iterator[Side]:
        """Alternately the scores between two pivots and the ties at a pivot, which are counted and not read."""
        starts = [0] * len(self.runs)
        for step, (under, upto) in enumerate(self._ranks(pivots)):
            yield Side(self._between(starts, under), self.before + sum(starts))
            ties = sum(upto) - sum(under)
            yield Side([pivots[step : step + bool(ties)]], self.before + sum(under), max(ties, 1))
            starts = upto
        yield Side(self._between(starts, [len(run()) for run in self.runs]), self.before + sum(starts))


def _cut(classes: Sequence[_Class], following: float) -> Iterator[Segment]:
    samples = np.sort(np.concatenate([np.empty(0), *(some for each in classes for some in each.samples())]))
    pivots = distinct(samples[_SAMPLES::_SAMPLES])
    held = None
    for segment in map(Segment, *(each.sides(pivots) for each in classes)):
        if len(segment.healthy) or len(segment.faults):
            if held:
                yield replace(held, following=segment.first)
            held = segment
    if held:
        yield replace(held, following=following)


def segments(healthy: Runs, faults: Runs) -> Iterator[Segment]:
    """The non-empty segments in score order. A sole healthy run is only searched, so it needs no cuts of its own."""
    most = SEGMENT_SCORES * max(1, len(healthy.runs) // _RUNS_PER_SEGMENT)
    return _cut([_Class(healthy.runs, most if len(healthy.runs) > 1 else None), _Class(faults.runs, most)], np.nan)


def fine_segments(healthy: Runs, faults: Runs) -> Iterator[Segment]:
    for segment in segments(healthy, faults):
        yield from segment.finer()
