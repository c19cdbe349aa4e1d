"""What a labelled sample shows of single features and of pairs: their shapes, and the faults that they would catch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxeval.curves.spill import Scores

_GRID = np.linspace(-6, 6, 1201)
_BELL = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in _GRID])
#: Pairs are sought among this many features, and this many of the most correlated are tried.
_PAIRED_FEATURES, _PAIRS = 512, 200
_SIGNS: dict[str, Callable[[Scores, Scores], Scores]] = {"/": np.divide, "-": np.subtract}


@np.errstate(all="ignore")
def shape(ordered: Scores) -> dict[str, float] | None:
    """How unlike a Gaussian sorted finite values are. `gap` is the largest between their CDF and their bell's."""
    if len(ordered) < 3 or not 0 < (spread := ordered.std()) < np.inf or ordered[0] == ordered[-1]:
        return None
    z = (ordered - ordered.mean()) / spread
    squares = z * z
    gap = np.abs(np.interp(z, _GRID, _BELL) - (np.arange(len(z)) + 0.5) / len(z)).max() + 0.5 / len(z)
    return {
        "gap": round(float(gap), 6),
        "skewness": round(float(squares @ z / len(z)), 6),
        "kurtosis": round(float(squares @ squares / len(z) - 3), 6),
    }


def separation(ordered: Scores, faults: Scores) -> tuple[float | None, str | None]:
    """The best ROC area of a limit on one feature, and whether it is on `high`, `low` or `either` values."""
    if not len(ordered) or not len(faults):
        return None, None

    def area(healthy: Scores, found: Scores) -> float:
        return float((healthy.searchsorted(found) + healthy.searchsorted(found, "right")).mean() / (2 * len(healthy)))

    middle, faults = ordered[len(ordered) // 2], np.sort(faults)
    high, either = area(ordered, faults), area(np.sort(np.abs(ordered - middle)), np.abs(faults - middle))
    return max((high, "high"), (1 - high, "low"), (either, "either"))


class Pair(NamedTuple):
    sign: str
    left: int
    right: int
    #: Outside these limits lie so many of the missed faults, and so many of the healthy windows.
    limits: tuple[float, float]
    caught: int
    false_alerts: int


def _outside(healthy: Scores, missed: Scores, share: float) -> tuple[tuple[float, float], int, int]:
    """Limits that leave `share` of the healthy values outside, and how many of each kind they do."""
    healthy = np.sort(healthy[~np.isnan(healthy)])
    if not len(healthy):
        return (-np.inf, np.inf), 0, 0
    end = min(int(len(healthy) * share / 2), (len(healthy) - 1) // 2)
    low, high = float(healthy[end]), float(healthy[-1 - end])
    caught, false = (int(np.count_nonzero((each < low) | (each > high))) for each in (missed, healthy))
    return (low, high), caught, false


def _surprise(count: int, expected: float) -> float:
    """Chernoff's bound on minus the log of the chance of so many."""
    return count * math.log(count / expected) - count + expected if count > expected else 0.0


def _correlated(healthy: Scores) -> Any:
    """Only where features move together is a ratio or difference steadier than both."""
    some = healthy[:, :_PAIRED_FEATURES]
    finite = np.isfinite(some)
    centred = np.where(finite, some - np.where(finite, some, 0).sum(axis=0) / finite.sum(axis=0), 0)
    centred /= np.abs(centred).max(axis=0)
    products = centred.T @ centred
    left, right = np.triu_indices(len(products), 1)
    strength = np.nan_to_num(products[left, right] / np.sqrt(products[left, left] * products[right, right]))
    best = np.argsort(-strength, kind="stable")[:_PAIRS]
    best = best[strength[best] > 3 / math.sqrt(len(healthy))]
    return zip(left[best].tolist(), right[best].tolist(), strict=True)


@np.errstate(all="ignore")
def catching_pairs(healthy: Scores, missed: Scores, share: float) -> list[Pair]:
    """Ratios and differences whose limits, at `share` of false alerts, catch missed faults that neither feature's do.

    The best come first, and none that so many tries would find by chance.
    """
    pairs, found = list(_correlated(healthy)), []
    healthy, missed = np.asfortranarray(healthy), np.asfortranarray(missed)
    paired = {place for pair in pairs for place in pair}
    alone = {place: _outside(healthy[:, place], missed[:, place], share)[1] for place in paired}
    chance = len(missed) * (share + 2 / (len(healthy) + 1))
    for left, right in pairs:
        each = [
            Pair(sign, left, right, *_outside(*(join(x[:, left], x[:, right]) for x in (healthy, missed)), share))  # type: ignore[call-arg,arg-type]
            for sign, join in _SIGNS.items()
        ]
        best = max(each, key=lambda pair: pair.caught)
        if best.caught > alone[left] + alone[right] and _surprise(best.caught, chance) > math.log(40 * len(pairs)):
            found.append(best)
    return sorted(found, key=lambda pair: -pair.caught)
