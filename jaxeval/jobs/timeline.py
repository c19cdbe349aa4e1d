"""Splitting by time: cuts that fall between incidents and share them fairly.

Where the devices are not known, incidents are counted on the fleet's shared clock: one starts
whenever more windows are faults than at the instant before.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.clock import Clock
from jaxeval.archive.labels import FAULT, Codes
from jaxeval.archive.tasks import Task
from jaxeval.curves.events import Events
from jaxeval.curves.runs import Classes, HostSorter, Tally
from jaxeval.curves.segments import fine_segments
from jaxeval.execution.runner import Runner
from jaxeval.jobs.source import Reader, Source
from jaxeval.jobs.split import PARTS, TEST, TRAIN, VALIDATION, Split
from jaxeval.jobs.tallies import tally_tasks

#: Cuts are tried at about this many places, evenly spread over the rows.
_PLACES = 1000
_LEAST_TRAIN, _LEAST_HELD_OUT = 0.3, 0.05
#: Where fewer of the places than this lie outside every incident, cuts may pass through some.
_LEAST_CLEAN = 0.1


@dataclass(frozen=True)
class Timeline:
    """Places to cut, each just before the instant `time`. The last is the end, after every row."""

    time: NDArray[np.float64]
    #: The share of rows before it.
    share: NDArray[np.float64]
    #: The incidents that began before it, and those that it would cut through.
    begun: NDArray[np.float64]
    crossing: NDArray[np.float64]
    untimed: int

    @property
    def incidents(self) -> int:
        return int(self.begun[-1])

    def between(self, start: Any, stop: Any) -> Any:
        """The incidents with a window between two places."""
        return self.begun[stop] - self.begun[start] + self.crossing[start]


def _times(reader: Reader, time: str, task: Task, _device: object) -> Classes:
    return Classes.of(task.instants(time), reader.codes(task) == FAULT, np.zeros(task.rows, np.bool_))


def read_timeline(source: Source, time: str, runner: Runner, budget: int, events: Events | None = None) -> Timeline:
    """Sorts times by class just as scores are, which gives the rows and faults up to every instant."""
    tally = Tally(HostSorter(runner.sort, budget))
    tally_tasks(tally, source, partial(_times, source.reader, time), runner, "Reading times")
    rows = tally.healthy.count + tally.faults.count
    starts, ends = (np.sort(events.incidents[name]) if events else np.empty(0) for name in ("start", "end"))
    places, ongoing, begun = [], 0, 0
    for segment in fine_segments(tally.healthy, tally.faults):
        points = segment.all_points()
        faults = np.diff(points.tp, prepend=segment.faults.before)
        crossing = np.minimum(faults, np.append(ongoing, faults[:-1]))
        started = begun + np.append(0, np.cumsum(faults - crossing))
        if events:
            started = np.append(starts.searchsorted(points.last), events.total)
            crossing = started[:-1] - ends.searchsorted(points.last)
        share = np.append(segment.healthy.before + segment.faults.before, (points.tp + points.fp)[:-1]) / rows
        # In each thousandth of the rows, the place that cuts the fewest incidents, nearest its middle.
        bins = np.rint(share * _PLACES)
        cost = crossing + np.abs(share * _PLACES - bins)
        firsts = np.flatnonzero(np.diff(bins, prepend=-1))
        best = cost == np.repeat(np.minimum.reduceat(cost, firsts), np.diff(firsts, append=len(cost)))
        places.append(np.column_stack([points.last[best], share[best], started[:-1][best], crossing[best]]))
        ongoing, begun = faults[-1], started[-1]
    times, shares, beguns, crossings = np.vstack([*places, [np.inf, 1.0, begun, 0]]).T
    return Timeline(times, shares, beguns, crossings, tally.unscored)


def _cuts(line: Timeline, with_test: bool) -> tuple[int, int] | None:
    """The places where validation and test rows start."""
    end = len(line.time) - 1
    first = np.flatnonzero(line.share[:end] >= _LEAST_TRAIN)[:, None]
    second = first.T if with_test else np.array([[end]])
    a, b = line.share[first], line.share[second]
    allowed = (b - a >= _LEAST_HELD_OUT) & ((1 - b >= _LEAST_HELD_OUT) | (not with_test))
    if not allowed.any():
        return None
    fair = max(line.incidents // 5, 1)
    held_out = [line.between(first, second), line.between(second, end)][: 1 + with_test]
    cost = np.abs(a - 0.6) + np.abs(b - 0.8) if with_test else np.abs(a - 0.75)
    for incidents in held_out:  # Each missing incident outweighs any move, and two on one side outweigh one on each.
        missing = np.maximum(fair - incidents, 0) / fair
        cost = cost + 4 * (missing + missing**2)
    crossed = line.crossing[first] + line.crossing[second]
    avoidable = np.mean(line.crossing[first] == 0) >= _LEAST_CLEAN
    cost = cost + crossed * (100 if avoidable else 1 / fair)
    row, column = np.unravel_index(np.where(allowed, cost, np.inf).argmin(), cost.shape)
    return int(first[row, 0]), int(second[0, column])


def _deal_by_time(time: str, starts: list[float], task: Task, codes: Codes) -> Codes:
    times = task.instants(time)
    return np.sum([times >= start for start in starts], axis=0, dtype=np.int8)


def time_split(
    source: Source, time: str, runner: Runner, budget: int, with_test: bool, events: Events | None
) -> Split | None:
    """Earlier rows train and later ones are held out. None if there are too few distinct times."""
    line = read_timeline(source, time, runner, budget, events)
    if (cuts := _cuts(line, with_test)) is None:
        return None
    parts = (TRAIN, VALIDATION, TEST)[: 2 + with_test]
    edges = [0, *cuts, len(line.time) - 1]
    starts = line.time[list(cuts)][: 1 + with_test].tolist()
    about = {
        "method": "time",
        "time": time,
        "starts": {PARTS[part]: Clock(source.archive, time).spell(starts[part - 1]) for part in parts[1:]},
        "incidents": {PARTS[part]: int(line.between(edges[part], edges[part + 1])) for part in parts},
    }
    notes = []
    if line.untimed:
        notes.append(f"{line.untimed:,} windows have no time in {time!r} and went to training.")
    if crossed := int(line.crossing[list(cuts)].sum()):
        notes.append(f"Incidents overlap too much to cut between them: the cuts pass through {crossed:,}.")
    shares = {part: float(line.share[edges[part + 1]] - line.share[edges[part]]) for part in parts}
    return Split(lambda task: partial(_deal_by_time, time, starts), shares, about, notes)
