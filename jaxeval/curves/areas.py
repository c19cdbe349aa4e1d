"""The ROC area and average precision: exact sums over the curve, and intervals from a few hundred of its counts."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.blocks import Blocks
from jaxeval.curves.intervals import Estimate, Z, block_variance, shrink
from jaxeval.curves.runs import SQUARES, WEIGHT, Runs
from jaxeval.curves.segments import Points, Segment, distinct, spread_ranks
from jaxeval.curves.spill import Scores

#: The curve is cut at about this many faults' scores to find how much each window matters.
_EDGES = 400
#: A limit allows for this much of one more fault that is found half as well (or missed half as badly) as those seen,
#: and the lower one for this much of a healthy window that outscores them all. bench/interval_coverage.py checks both.
_UNSEEN_FAULT, _UNSEEN_HEALTHY = 0.7, 0.25


class Area(NamedTuple):
    estimate: Estimate
    #: What one more unit of weight in each bin would add to it, for healthy windows and for faults.
    influence: tuple[Scores, Scores]
    #: How much farther a limit lies than the windows that were seen would put it, with a whole unseen healthy one.
    allowance: float


def _ratio(numerator: Scores, denominator: Scores) -> Scores:
    """0 where windows without weight leave nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, 1)


def _lowest(value: float, variance: float, count: float) -> float:
    """The lower limit of a mean of `count` terms in [0, 1], from the Beta with its moments after adding one unseen."""
    total = count + _UNSEEN_FAULT
    mean = (count + _UNSEEN_FAULT / 2) * value / total
    variance = (count**2 * variance + _UNSEEN_FAULT * value**2 / 3) / (total * (total + 1))
    if not (variance > 0 and 0 < mean < 1):
        return value
    size = max(mean * (1 - mean) / variance - 1, 1)
    odds = mean * shrink(mean * size, (1 - mean) * size)
    return min(odds / (odds + 1 - mean), value)


class Areas:
    """Takes the curve's segments in order. `weight` is what a healthy window counts for in a projection, if any."""

    def __init__(self, healthy: Runs, faults: Runs, weight: float | None) -> None:
        self._healthy, self._faults, self._weight = healthy, faults, weight
        self._ranks = spread_ranks(faults.count, _EDGES)
        self._edges: list[Scores] = [np.empty(0)]
        self._sums: list[tuple[float, float, float]] = []
        self._caught = 0.0

    def add(self, segment: Segment, points: Points, tp: Scores, fp: Scores) -> None:
        """`points` are the segment's at its faults' scores, and `tp` and `fp` theirs, weighted."""
        if self._healthy.carries(WEIGHT):
            under = self._healthy.below(points.last, WEIGHT)
        else:
            under = segment.healthy.below(points.last, points.fp)
        hits, self._caught = np.diff(tp, prepend=self._caught), tp[-1]
        ranked_right = hits * (self._healthy.total() - (under + fp) / 2)
        precision = (hits * _ratio(tp, tp + fp)).sum()
        projected = (hits * _ratio(tp, tp + self._weight * fp)).sum() if self._weight else 0.0
        self._sums.append((ranked_right.sum(), precision, projected))
        self._edges.append(segment.faults.at_ranks(self._ranks))

    @cached_property
    def edges(self) -> Scores:
        """The bins are the scores under the first edge, those equal to it, those between it and the next, …

        Ask only once every segment has been added.
        """
        return distinct(np.concatenate(self._edges))

    def bins(self, scores: Scores) -> NDArray[np.intp]:
        under = self.edges.searchsorted(scores)
        return 2 * under + (np.append(self.edges, np.nan)[under] == scores)

    def _binned(self, runs: Runs, name: str) -> Scores:
        ends = np.column_stack([runs.below(self.edges, name, side) for side in ("left", "right")])
        return np.diff(ends.ravel(), prepend=0.0, append=runs.total(name)).clip(0)

    def finish(self, blocks: Blocks | None = None) -> dict[str, Area | None]:
        """`roc_auc`, `average_precision` and its projection, each None if undefined.

        With `blocks`, windows are not taken as independent.
        """
        faults, healthy = self._faults.total(), self._healthy.total()
        found: dict[str, Area | None] = dict.fromkeys(("roc_auc", "average_precision", "projected"))
        if not faults:
            return found
        ranked_right, precision, projected = (math.fsum(terms) / faults for terms in zip(*self._sums, strict=True))
        classes = (self._healthy, self._faults)
        masses = [self._binned(runs, WEIGHT) for runs in classes]
        squares = [self._binned(runs, SQUARES) for runs in classes] if self._faults.carries(WEIGHT) else masses
        counts = [runs.effective_count for runs in classes]
        apart = []
        if blocks:
            counts = [
                max(count / clump, 1) for count, clump in zip(counts, (blocks.burst, blocks.incident), strict=True)
            ]
            apart = [
                [self._binned(runs, WEIGHT) for runs in each]
                for each in zip(blocks.healthy, blocks.faults, strict=True)
            ]
        halfway = [np.cumsum(mass) - mass / 2 for mass in masses]

        def area(value: float, influence: list[Scores], count: float, loss: float, *, centred: bool) -> Area:
            """`loss` is to one unseen healthy window. A `centred` figure does not change with a class's size."""
            if centred:
                influence = [each - each @ mass / mass.sum() for each, mass in zip(influence, masses, strict=True)]
            value = min(max(value, 0.0), 1.0)
            variance = float(sum(square @ each**2 for square, each in zip(squares, influence, strict=True)))
            if len(apart) > 1:
                sums = [float(own[0] @ influence[0] + own[1] @ influence[1]) for own in apart]
                variance = max(variance, block_variance(sums))
            low = _lowest(max(value - loss, 0.0), variance + loss**2, count)
            high = max(1 - _lowest(1 - value, variance, count), value)
            allowance = max(max(value - low, high - value) - Z * math.sqrt(variance), 0.0)
            return Area(Estimate(value, low, high), (influence[0], influence[1]), allowance + loss / _UNSEEN_HEALTHY)

        def of_precision(value: float, weight: float, *, centred: bool) -> Area:
            # Tied windows alert together; those between two edges come, on average, halfway.
            tied = np.arange(len(masses[0])) % 2
            fp, tp = (half + tied * mass / 2 for half, mass in zip(halfway, masses, strict=True))
            alerts = tp + weight * fp
            another = _UNSEEN_HEALTHY * weight * healthy / counts[0] if healthy else 0
            precisions = _ratio(tp, alerts)
            later = [np.cumsum(_ratio(masses[1] * weight * each, alerts**2)[::-1])[::-1] for each in (tp, fp)]
            loss = float(masses[1] @ (precisions - _ratio(tp, alerts + another))) / faults
            return area(
                value, [-later[0] / faults, (precisions - value + later[1]) / faults], counts[1], loss, centred=centred
            )

        found["average_precision"] = of_precision(precision, 1.0, centred=False)
        if healthy:
            placements = [halfway[1] / faults / healthy, -halfway[0] / healthy / faults]
            found["roc_auc"] = area(ranked_right / healthy, placements, min(counts), 0.0, centred=True)
        if self._weight:
            found["projected"] = of_precision(projected, self._weight, centred=True)
        return found
