"""Intervals on the differences between detectors that scored the same windows.

Each window's influence on an area is known from its bin. The variance of a difference is the sum of the squared
differences of those, which a bounded sample gives: rare windows whole, and a share of the rest.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.areas import Area, Areas
from jaxeval.curves.intervals import Estimate, student
from jaxeval.curves.runs import Tally
from jaxeval.curves.spill import Scores

#: About how many faults and ordinary healthy windows are sampled, and how many of each detector's worst healthy ones.
_SAMPLED, _WORST = 20_000, 5_000


class Windows(NamedTuple):
    #: A row for each detector, with low scores anomalous.
    scores: Scores
    fault: NDArray[np.bool_]
    healthy: NDArray[np.bool_]
    weights: Scores | None


class Sample:
    def __init__(self, chunks: Iterable[Windows], tallies: Sequence[Tally], areas: Sequence[Areas]) -> None:
        """`chunks` come in row order, so that the sample does not depend on where they were cut."""
        cuts = [
            np.append(-np.inf, each.edges[tally.healthy.below(each.edges) <= _WORST])[-1]
            for tally, each in zip(tallies, areas, strict=True)
        ]
        of_healthy, of_faults = (
            min(_SAMPLED / max(runs.count, 1), 1) for runs in (tallies[0].healthy, tallies[0].faults)
        )
        rng, kept = np.random.default_rng(0), []
        for scores, fault, healthy, weights in chunks:
            worst = np.asarray((scores < np.array(cuts)[:, None]).any(axis=0))
            draws = rng.random(len(fault))
            rows = np.flatnonzero((fault & (draws < of_faults)) | (healthy & (worst | (draws < of_healthy))))
            chances = np.where(fault[rows], of_faults, np.where(worst[rows], 1, of_healthy))
            kept.append(
                (scores[:, rows], fault[rows], np.ones(len(rows)) if weights is None else weights[rows], chances)
            )
        scores, self._fault, self._weights, self._chances = (
            np.concatenate(each, axis=-1) for each in zip(*kept, strict=True)
        )
        self._bins = [each.bins(row) for each, row in zip(areas, scores, strict=True)]
        some = scores[:, :: len(self._fault) // _WORST + 1]
        self._ranks = [np.sort(row).searchsorted(row) / max(len(row), 1) for row in some]

    def differences(self, areas: Sequence[Area]) -> Iterator[Estimate]:
        """For each pair of detectors, in the order of `itertools.combinations`, the first's area less the second's."""
        influences = [
            np.where(self._fault, area.influence[1][bins], area.influence[0][bins]) * self._weights
            for area, bins in zip(areas, self._bins, strict=True)
        ]
        for a, b in combinations(range(len(areas)), 2):
            value = areas[a].estimate.value - areas[b].estimate.value
            # Detectors that order the windows that were seen alike will treat unseen ones alike too.
            unlike = math.sqrt(np.mean((self._ranks[a] - self._ranks[b]) ** 2))
            unseen = unlike * max(areas[a].allowance, areas[b].allowance)
            half = self._reach((influences[a] - influences[b]) ** 2) + unseen
            yield Estimate(value, max(value - half, -1.0), min(value + half, 1.0))

    def _reach(self, squares: Scores) -> float:
        """By Student's t, with as many degrees of freedom as there are windows that really matter."""
        if not (variance := float((squares / self._chances).sum())):
            return 0.0
        freedom = 1 / float(((squares / variance) ** 2 / self._chances).sum()) + 2
        return student(freedom) * math.sqrt(variance)
