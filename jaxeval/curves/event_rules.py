"""Rules on incidents and episodes.

Alerting on everything catches every incident in very few episodes. So these search from the strict end, and never
pass the point where the alarm counts as stuck.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxeval.curves.events import Events
from jaxeval.curves.gaps import usable
from jaxeval.curves.rules import PAGES, Target
from jaxeval.curves.runs import Tally
from jaxeval.curves.segments import Points, fine_segments

#: An alarm that is on for more of the time without a fault than this is stuck.
STUCK = 0.25
_STEP = 1 << 14


def _walk(tally: Tally) -> Iterator[tuple[Points, Any]]:
    """Every point over all the scored windows, a few at a time, with whether the alarm is stuck there."""
    calm = tally.healthy.with_others(tally.unverified)
    for segment in fine_segments(calm, tally.faults):
        points = segment.all_points()
        for start in range(0, len(points.last), _STEP):
            some = points.select(np.arange(start, min(start + _STEP, len(points.last))))
            yield some, some.fp > STUCK * calm.count


def choose(events: Events, tally: Tally, target: Target, start: Points, rounding: float) -> tuple[Points | None, bool]:
    """The last usable point that the rule allows, from `start` with no alerts, and whether a stuck alarm ended it."""
    best = start if usable(start, rounding).all() else None
    if target.figure != PAGES and not target.value and best:
        return best, False
    for points, stuck in _walk(tally):
        counts, fine = events.counts(tally, points.last, "right"), usable(points, rounding)
        if target.figure == PAGES:
            assert events.days
            met, breached = np.zeros_like(fine), counts["pages"] > target.value * events.days * (1 + 1e-12)
        else:
            met, breached = fine & ~stuck & (counts["caught"] / events.total >= target.value), np.zeros_like(fine)
        ends = np.flatnonzero(met | breached | stuck)
        stop = ends[0] + met[ends[0]] if len(ends) else len(fine)
        if len(allowed := np.flatnonzero(fine[:stop])):
            best = points.select(allowed[-1:])
        if len(ends):
            return best, bool(stuck[ends[0]] and not breached[ends[0]])
    return best, target.figure != PAGES
