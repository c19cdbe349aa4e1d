"""Which alerts page someone, at every threshold, when a cooldown applies.

An alarm is one device's alerts that are consecutive or under a cooldown apart. Its first alert pages. So does its
first alert of each day, once it is half a day old. Either holds for a window over one range of thresholds, and few
windows have such a range, so the pages at any threshold are a binary search.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.course import Course
from jaxeval.curves.order import Track
from jaxeval.curves.runs import Group, Runs
from jaxeval.curves.spill import Scores, Spill, Stored

DAY = 86_400
#: Where times do not tell how long a day is, a reminder comes after this many cooldowns.
_COOLDOWNS_A_DAY = 24


def _lowest(values: Scores, starts: NDArray[np.intp], stops: NDArray[np.intp]) -> Scores:
    """Of each range, or +inf if it is empty. Every range is two of the same power of two in length."""
    lengths, found, size = stops - starts, np.full(len(starts), np.inf), 1
    while size <= lengths.max(initial=0):
        rows = np.flatnonzero((lengths >= size) & (lengths < 2 * size))
        found[rows] = np.minimum(values[starts[rows]], values[stops[rows] - size])
        values, size = np.minimum(values[:-size], values[size:]), 2 * size
    return found


class Cooldown(NamedTuple):
    text: str
    #: In the times' unit.
    length: float


class Pages:
    def __init__(self, course: Course, cooldown: float, unit: float | None, spill: Spill) -> None:
        """`cooldown` is in the times' unit, which is so many seconds if that is known."""
        self._cooldown, self._day = (
            cooldown,
            max(round(DAY / unit) if unit else _COOLDOWNS_A_DAY * cooldown, 2 * cooldown),
        )
        self._lows, self._highs = Runs(), Runs()
        #: For each chunk: windows that page when `low < threshold <= high`, as their places, lows and highs.
        self._ranges: list[list[Stored]] = []
        tail: Track = {}
        for track in course:
            own = {name: track[name] for name in ("device", "time", "score", "follows")}
            both = {name: np.append(tail[name], each) for name, each in own.items()} if tail else own
            # Complex numbers sort by their real part first.
            keys, first = both["device"] + 1j * both["time"], len(tail.get("time", ()))
            rows, low, high = self._find(both, keys, first)
            self._ranges.append([spill.keep(each) for each in (rows - first, low, high)])
            self._lows.add(Group(np.sort(low)), spill)
            self._highs.add(Group(np.sort(high)), spill)
            start = max(keys.searchsorted(keys[-1] - 1j * (self._day + cooldown)) - 1, 0)
            tail = {name: each[start:].copy() for name, each in both.items()}

    def _find(self, track: Track, keys: Any, first: int) -> tuple[NDArray[np.intp], Scores, Scores]:
        score, places = np.fmin(track["score"], np.inf), np.arange(len(keys))
        since = np.minimum(keys.searchsorted(keys - 1j * self._cooldown, "right"), places - track["follows"]).clip(0)
        recent = _lowest(score, since, places)
        days = track["device"] + 1j * (track["time"] // self._day)
        today = _lowest(score, np.maximum.accumulate(np.where(np.diff(days, prepend=np.nan) != 0, places, 0)), places)
        opens, leads = (first + np.flatnonzero((score < each)[first:]) for each in (recent, today))
        # The strictest threshold at which the alarm has had no break for half a day.
        unbroken = -_lowest(-recent, keys.searchsorted(keys[leads] - 0.5j * self._day, "right"), leads + 1)
        low, high = np.append(score[opens], np.maximum(score[leads], unbroken)), np.append(recent[opens], today[leads])
        return np.append(opens, leads)[low < high], low[low < high], high[low < high]

    def counts(self, values: Scores, side: Any = "left") -> NDArray[np.int64]:
        return self._lows.below(values, side=side) - self._highs.below(values, side=side)

    def places(self, chunk: int, value: float) -> Any:
        """Of the windows that page in one of the course's chunks, when scores under `value` alert."""
        rows, low, high = (stored() for stored in self._ranges[chunk])
        return rows[(low < value) & (value <= high)]
