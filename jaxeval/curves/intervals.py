"""95% intervals from counts, in closed form. Plain Python, so that the `ledger` command stays quick."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Z = 1.959963984540054
#: A limit adds one window: this much on the far side, the rest on its own. 0 gives Clopper–Pearson's interval and
#: ½ Jeffreys'. Much more than this lets the worst coverage fall under 93% (bench/interval_coverage.py).
_FAR = 0.15
_TURNS = [(math.cos(step * math.pi / 12), math.sin(step * math.pi / 12)) for step in range(7)]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def limits(self) -> list[float]:
        return [self.low, self.high]


@dataclass(slots=True)
class Mass:
    """Some windows' weights: their sum, the sum of their squares, and what one more would weigh."""

    total: float
    squares: float
    another: float

    def __add__(self, other: "Mass") -> "Mass":
        return Mass(self.total + other.total, self.squares + other.squares, max(self.another, other.another))

    def __rmul__(self, factor: float) -> "Mass":
        return Mass(factor * self.total, factor**2 * self.squares, factor * self.another)

    def clumped(self, factor: float) -> "Mass":
        """With the variance of windows that come this many at a time."""
        return Mass(self.total, self.squares * factor, self.another * factor)

    def padded(self, part: float) -> tuple[float, float]:
        """With `part` of one more window: the sum, and how many equal windows would be as informative."""
        total = self.total + part * self.another
        return total, total**2 / (self.squares + part * self.another**2)


def student(freedom: float) -> float:
    """The t that stands where `Z` does."""
    return Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2)


def block_variance(sums: Sequence[float]) -> float:
    """Of a total over two blocks or more, by the jackknife, and raised for how few they are."""
    count, mean = len(sums), sum(sums) / len(sums)
    return sum((each - mean) ** 2 for each in sums) * count / (count - 1) * (student(count - 1) / Z) ** 2


def shrink(a: float, b: float, z: float = Z) -> float:
    """The odds at the lower limit of Beta(a, b), over a / b. Paulson's approximation, by cube roots of gammas."""
    va, vb = 1 / (9 * a), 1 / (9 * max(b, 0.15))
    top = (1 - va) ** 2 - z * z * va
    if top <= 0 or va > 1:
        return 0.0
    root = math.sqrt((1 - va) ** 2 * vb + (1 - vb) ** 2 * va - z * z * va * vb)
    return (top / ((1 - va) * (1 - vb) + z * root)) ** 3


def _lowest(hits: Mass, misses: Mass, z: float) -> tuple[float, float]:
    """The least plausible share of hits, as two numbers in proportion to hits and misses."""
    if not hits.total:
        return 0.0, 1.0
    (for_, a), (against, b) = hits.padded(_FAR), misses.padded(1 - _FAR)
    return for_ * shrink(a, b, z), against


def share(hits: Mass, misses: Mass, z: float = Z) -> Estimate | None:
    """hits / (hits + misses), or None if there are neither."""
    if not (total := hits.total + misses.total):
        return None
    value, least, most = hits.total / total, _lowest(hits, misses, z), _lowest(misses, hits, z)
    return Estimate(value, min(least[0] / sum(least), value), max(most[1] / sum(most), value))


def counted_share(hits: int, misses: int) -> Estimate | None:
    return share(Mass(hits, hits, 1), Mass(misses, misses, 1))


def jointly(
    figures: Callable[[float, float], Sequence[float | None]], recall: Estimate, fpr: Estimate
) -> list[Estimate | None]:
    """Limits for figures that rise with recall and fall with FPR, which are independent.

    Both are seldom at their limits at once, so the extremes are sought on the ellipse through those limits.
    """
    sides = []
    for far_recall, far_fpr in ((recall.low, fpr.high), (recall.high, fpr.low)):
        moves = far_recall - recall.value, far_fpr - fpr.value
        sides.append([figures(recall.value + cos * moves[0], fpr.value + sin * moves[1]) for cos, sin in _TURNS])
    found: list[Estimate | None] = []
    for n, value in enumerate(figures(recall.value, fpr.value)):
        tried = [each[n] for side in sides for each in side]
        known = [each for each in (value, *tried) if each is not None]
        found.append(None if value is None else Estimate(value, min(known), max(known)))
    return found


def widened(estimate: Estimate, others: Sequence[float]) -> Estimate:
    """With one more independent cause of error, at whose limits the figure would be `others`."""
    value, low, high = estimate
    below, above = value - min(value, *others), max(value, *others) - value
    return Estimate(value, value - math.hypot(value - low, below), value + math.hypot(high - value, above))


def difference(a: Estimate, b: Estimate) -> Estimate:
    """a − b for independent estimates (Newcombe's method)."""
    return widened(Estimate(*(each - b.value for each in a)), [a.value - b.low, a.value - b.high])
