"""The verified windows in blocks of time, whose scatter tells how far from independent neighbours are.

A block spans the whole fleet, since devices go wrong together, and holds the whole of each incident that starts in it.
"""

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.events import Events
from jaxeval.curves.figures import Cells
from jaxeval.curves.order import Track
from jaxeval.curves.runs import WEIGHT, Group, Runs
from jaxeval.curves.spill import Scores, Spill
from jaxeval.numbering import by_number

BLOCKS = 20
#: The length of a burst of false alerts is measured where about this share of the healthy windows alert.
_BURST_SHARE = 0.02


def block_edges(times: Scores) -> Scores:
    """Where one block ends and the next begins, from an even sample of the times in order."""
    return np.unique(times[np.arange(1, BLOCKS) * len(times) // BLOCKS])


def _deal(track: Track, keep: NDArray[np.bool_], edges: Scores, blocks: list[Runs], spill: Spill) -> None:
    numbers = np.where(keep, edges.searchsorted(track["time"], "right"), len(blocks))
    order = by_number(numbers, len(blocks) + 1)
    ends = np.bincount(numbers, minlength=len(blocks) + 1).cumsum()
    for runs, rows in zip(blocks, np.split(order, ends[:-1]), strict=False):
        group = Group(track["score"][rows], {WEIGHT: track["weight"][rows]} if "weight" in track else {})
        runs.add(group.take(group.scores.argsort()) if group.carried else Group(np.sort(group.scores)), spill)


def _typical(lengths: Scores) -> float:
    """The mean length of the run that a window is in."""
    return float(np.square(lengths, dtype=np.float64).sum() / lengths.sum()) if len(lengths) else 1.0


class Blocks:
    def __init__(self, events: Events, spill: Spill) -> None:
        edges, samples = block_edges(events.course.times), []
        self.healthy, self.faults = ([Runs() for _ in range(len(edges) + 1)] for _ in range(2))
        for track in events.course:
            keep = track["healthy"] & ~np.isnan(track["score"])
            _deal(track, keep, edges, self.healthy, spill)
            samples.append(track["score"][:: (step := len(keep) // 10_000 | 1)][keep[::step]])
        faults = events.faults | {"time": np.repeat(events.incidents["start"], events.incidents["length"])}
        _deal(faults, ~np.isnan(faults["score"]), edges, self.faults, spill)
        sample = np.sort(np.concatenate(samples))
        bursts = events.episodes(sample[int(len(sample) * _BURST_SHARE)] if len(sample) else -np.inf)
        #: How many windows one more incident, or one more burst of false alerts, would bring.
        self.incident, self.burst = _typical(events.incidents["length"]), _typical(bursts["length"][~bursts["fault"]])

    def cells(self, values: Scores) -> list[list[Cells]]:
        """For each value, each block's cells, weighted if the windows are."""
        tp, fp = (np.array([runs.below(values, WEIGHT) for runs in each]).T for each in (self.faults, self.healthy))
        faults, healthy = (np.array([runs.total() for runs in each]) for each in (self.faults, self.healthy))
        return [[Cells(*block) for block in each] for each in np.stack([tp, fp, faults - tp, healthy - fp], 2).tolist()]
