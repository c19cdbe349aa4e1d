"""A few exact curve points, found by searching the sorted runs and never by walking them."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxeval.curves import gaps
from jaxeval.curves.curve import Curve
from jaxeval.curves.ledger import Ledger
from jaxeval.curves.runs import Runs, Tally
from jaxeval.curves.segments import Counts, Points, spread_ranks, union
from jaxeval.curves.spill import Scores


def classes(tally: Tally) -> dict[str, Runs]:
    """Those that have windows."""
    every = {"healthy": tally.healthy, "unverified": tally.unverified, "faults": tally.faults}
    return {name: runs for name, runs in every.items() if runs.count}


def _even_ranks(count: int, most: int) -> Counts:
    return np.linspace(0, count - 1, most).round().astype(np.int64)


def landmarks(runs: Runs, most: int, ranks: Callable[[int, int], Counts] = _even_ranks) -> Scores:
    """Sorted scores of a class at about these ranks, with its lowest and its highest."""
    pooled = np.sort(np.concatenate([(run := stored())[ranks(len(run), most)] for stored in runs.runs]))
    return pooled[_even_ranks(len(pooled), min(most, len(pooled)))]


def _following(every: Sequence[Runs], scores: Scores) -> Scores:
    """The next score above each, or NaN."""
    found = np.full(len(scores), np.nan)
    for run in (stored() for runs in every for stored in runs.runs):
        ranks = run.searchsorted(scores, "right")
        found = np.fmin(found, np.where(ranks < len(run), run[np.minimum(ranks, len(run) - 1)], np.nan))
    return found


def stops(curve: Curve, most: int, marked: Sequence[float] = ()) -> list[Ledger]:
    """About `most` ledgers from no alerts to all, close together where alerts are rare.

    Each threshold is one that a rule could choose. A `marked` one takes the place of any with the same counts.
    """
    if not (every := [*classes(curve.tally).values()]):
        return []
    last = union(*(landmarks(runs, most // len(every), spread_ranks) for runs in every))
    uncounted = np.zeros(len(last) + 1, np.int64)
    points = Points(np.append(np.nan, last), np.append(last[0], _following(every, last)), uncounted, uncounted)
    own = curve.sign * gaps.thresholds(points)[gaps.usable(points, curve.rounding)] + 0.0
    thresholds = np.append(own, marked[::-1])
    ledgers = curve.ledgers(thresholds[np.isfinite(thresholds)], detail=False)
    by_alerts = {each.tp + each.fp + each.unverified_alerts: each for each in ledgers}
    return [by_alerts[alerts] for alerts in sorted(by_alerts)]
