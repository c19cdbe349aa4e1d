"""Windows in order of device and time: which follow on from each other, and their scores once persistence applies."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jaxeval.curves.order import Ordering, Track
from jaxeval.curves.spill import Scores, Spill

#: A window follows on from the one before if it starts within this many of its device's usual steps.
_SLACK = 1.5
#: A device's usual step is the lower third of this many of its steps, or the fleet's if it has under the second.
_SAMPLED_STEPS, _LEAST_STEPS = 63, 8
_SAMPLED_TIMES = 1024
_ROLLED_CELLS = 1 << 20


class Persist(NamedTuple):
    """A window alerts when `least` of the last `of` are under the threshold."""

    least: int
    of: int

    def __str__(self) -> str:
        return f"{self.least}/{self.of}"


class Repeated(Exception):
    def __init__(self, device: str, time: float) -> None:
        self.device, self.time = device, time


def persisted(scores: Scores, follows: NDArray[np.bool_], persist: Persist) -> Scores:
    """The K-th lowest of the last N scores, which is under a threshold just when K of them are.

    It looks back over no break, so it is +inf for the first K − 1 windows after one. An unscored window stays so.
    """
    places = np.arange(len(scores))
    known = places - np.maximum.accumulate(np.where(follows, 0, places))
    recent = sliding_window_view(np.append(np.full(persist.of - 1, np.inf), np.fmin(scores, np.inf)), persist.of)
    ages, found, step = np.arange(persist.of)[::-1], np.empty(len(scores)), _ROLLED_CELLS // persist.of
    for start in range(0, len(scores), step):
        some = np.where(ages <= known[start : start + step, None], recent[start : start + step], np.inf)
        some.sort(axis=1)
        found[start : start + step] = some[:, persist.least - 1]
    return np.where(np.isnan(scores), np.nan, found)


def _lower_third(ordered: Scores) -> Any:
    """Of each row, whose NaNs are last."""
    return ordered[np.arange(len(ordered)), np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1) - 1, 0) // 3]


class Course:
    """It can be walked any number of times. Without `timed`, times are just row numbers, and nothing follows on."""

    def __init__(self, ordering: Ordering, spill: Spill, *, timed: bool) -> None:
        self.names, self._spill = ordering.names, spill
        self.counts = np.zeros(len(self.names), np.int64)
        self._chunks: list[dict[str, Callable[[], Any]]] = []
        self._steps, times = np.full((len(self.names), _SAMPLED_STEPS), np.nan), []
        for track in ordering.chunks():
            starts = track["device"].searchsorted(np.arange(len(self.names) + 1, dtype=np.int32))
            if timed:
                self._note_steps(track, starts)
                times.append(track["time"][:: len(track["time"]) // _SAMPLED_TIMES | 1].copy())
            self.counts += np.diff(starts)
            self._chunks.append({name: spill.keep(values) for name, values in track.items()})
        #: An even sample of the times, in order.
        self.times = np.sort(np.concatenate([np.empty(0), *times]))
        #: Each device's usual step, in the time column's unit.
        self.steps = np.zeros(len(self.names))

    def _note_steps(self, track: Track, starts: NDArray[np.intp]) -> None:
        device, time = track["device"], track["time"]
        if len(same := np.flatnonzero(time[1:] == time[:-1])) and len(same := same[device[same] == device[same + 1]]):
            raise Repeated(self.names[device[same[0]]], float(time[same[0]]))
        new = np.flatnonzero((np.diff(starts) > 1) & np.isnan(self._steps[:, 0]))
        counts, turns = np.diff(starts)[new, None] - 1, np.arange(_SAMPLED_STEPS)
        rows = starts[new, None] + np.where(counts > _SAMPLED_STEPS, turns * counts // _SAMPLED_STEPS, turns % counts)
        self._steps[new] = np.where(turns < counts, time[rows + 1] - time[rows], np.nan)

    def link(self, step: float | Scores | None, persist: Persist | None) -> None:
        """Adds `follows` to the windows, and makes their scores persistent.

        `step` overrides the usual ones: of all devices, or of each where it is not NaN.
        """
        own, every = np.sort(self._steps, axis=1), np.sort(self._steps[~np.isnan(self._steps)])
        fleet = _lower_third(every[None])[0] if len(every) else 0.0
        self.steps = np.where(np.isnan(own[:, _LEAST_STEPS - 1]), fleet, _lower_third(own))
        if step is not None:
            self.steps = np.where(np.isnan(step), self.steps, step)
        last, tail, links = (-1, 0.0), np.empty(0), np.empty(0, np.bool_)
        for chunk in self._chunks:
            device, time = chunk["device"](), chunk["time"]()
            reach = _SLACK * (self.steps[device] if np.ptp(self.steps) else self.steps[0])
            follows = (np.diff(device, prepend=last[0]) == 0) & (np.diff(time, prepend=last[1]) <= reach)
            chunk["follows"], last = self._spill.keep(follows), (int(device[-1]), float(time[-1]))
            if persist:
                tail, links = np.append(tail[-persist.of :], chunk["score"]()), np.append(links[-persist.of :], follows)
                chunk["score"] = self._spill.keep(persisted(tail, links, persist)[-len(time) :])

    def __iter__(self) -> Iterator[Track]:
        return ({name: stored() for name, stored in chunk.items()} for chunk in self._chunks)

    def scores_by_row(self, into: Scores) -> None:
        for track in self:
            into[track["row"]] = track["score"]


#: How a column of a table of runs follows from its parts: by a ufunc, or from the first (0) or the last (−1).
Folds = dict[str, Callable[..., Any] | int]


def folded(table: Track, starts: NDArray[np.intp], folds: Folds) -> Track:
    """A row for each run of the table's rows. `length` counts the windows."""
    size = len(next(iter(table.values())))
    ends = np.append(starts[1:], size)[: len(starts)]
    found = {
        name: table[name][ends - 1 if fold else starts] if isinstance(fold, int) else fold.reduceat(table[name], starts)  # type: ignore[attr-defined]
        for name, fold in folds.items()
    }
    return found | {"length": np.add.reduceat(table["length"], starts) if "length" in table else ends - starts}


def stacked(tables: list[Track]) -> Track:
    return {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
