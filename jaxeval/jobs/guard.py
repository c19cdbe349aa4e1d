"""Keeping a fault that nobody labelled out of a backtest's refits.

A device's few alerting windows are fitted like any others, or it would never learn its harmless spikes. When they are
many, or so far out that they would stretch its model, they are held back. Once it has been held for long enough, that
is its new baseline: they are let in, and the shift is reported.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.spill import Scores, Spill
from jaxeval.jobs.schedule import Schedule
from jaxeval.jobs.shelf import Windows

#: Alerts are many above this share of a device's windows in a day, so many times the usual share, and this count.
_SHARE, _TIMES_USUAL, _LEAST_ALERTS = 0.05, 5, 3
#: They are far out if they alone could multiply a feature's variance by this.
_STRETCH = 10
#: Periods in which a device was held count for this many times `settle`.
_MEMORY = 5

Mask = NDArray[np.bool_]


@dataclass
class _Period:
    number: int
    #: For each device: its windows that are no labelled faults, how many of them alert, and whether those are held.
    windows: NDArray[np.int64]
    alerts: NDArray[np.int64]
    held: Mask
    kept: list[Callable[[], Windows]]


class Shift(NamedTuple):
    devices: Mask
    #: Those of them that were mostly in alarm, so that their older windows no longer describe them.
    moved: Mask
    #: Their held windows, by period.
    windows: list[tuple[int, Windows]]


class Guard:
    def __init__(self, schedule: Schedule, devices: int, budget: int) -> None:
        self._schedule, self._spill = schedule, Spill(budget)
        self._periods = deque[_Period](maxlen=max(_MEMORY * schedule.settle, schedule.day))
        #: For each device, the windows that were held and never let in.
        self.held = np.zeros(devices, np.int64)

    def _recent(self, count: int) -> tuple[Any, Any]:
        last = list(self._periods)[-count:]
        return sum(each.alerts for each in last), sum(each.windows for each in last)

    def review(
        self, number: int, windows: Any, devices: NDArray[Any], excess: Scores, fitted: Any, usual: float
    ) -> Mask:
        """The devices whose alerts in this period are held.

        For each alert there is its device and how far its score is under the usual one. For each device there are its
        `windows` and those that its model `fitted`. `usual` is the share of windows that the threshold lets alert.
        """
        alerts, size = np.bincount(devices, minlength=len(windows)), len(windows)
        self._periods.append(period := _Period(number, windows, alerts, np.zeros(size, np.bool_), []))
        loud, seen = self._recent(self._schedule.day)
        many = (loud > max(_SHARE, _TIMES_USUAL * usual) * seen) & (loud >= _LEAST_ALERTS)
        far = 2 * np.bincount(devices, np.nan_to_num(excess, posinf=0), size) > _STRETCH * fitted
        period.held = (alerts > 0) & (fitted > 0) & (many | far)  # A new device has no baseline to leave.
        self.held += alerts * period.held
        return period.held.copy()

    def hold(self, windows: Windows) -> None:
        """Of the period last reviewed."""
        cells, shape, track = self._spill.keep(windows.cells.ravel()), windows.cells.shape, windows.track
        self._periods[-1].kept.append(lambda: Windows(cells().reshape(shape), track))

    def release(self) -> Shift | None:
        devices = np.sum([each.held for each in self._periods], axis=0) >= self._schedule.settle
        if not np.any(devices):
            return None
        (loud, seen), found = self._recent(self._schedule.settle), []
        moved = devices & (2 * loud > seen)
        for age, each in zip(range(len(self._periods))[::-1], self._periods, strict=True):
            # What moved starts afresh, without its earlier alarms.
            own = each.held & devices & (~moved | (age < self._schedule.settle))
            found += [(each.number, (kept := stored()).only(own[kept.track["device"]])) for stored in each.kept]
            self.held -= each.alerts * own
            each.held, each.alerts = each.held & ~devices, each.alerts * ~devices
        return Shift(devices, moved, [(number, windows) for number, windows in found if windows.rows])
