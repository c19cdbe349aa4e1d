"""Which of several scorings of one labelled sample finds more faults, and whether by more than noise.

Noise is a jackknife that leaves out one group of windows at a time. A group is whole incidents and a stretch of
healthy windows, so that neighbours do not pass for independent evidence.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.spill import Scores

_GROUPS = 20
#: With fewer independent faults than this, even all of them favouring one detector could be chance (2 in 2⁵).
LEAST_INCIDENTS = 6


def incidents_of(
    fault: NDArray[np.bool_], times: Scores | None, devices: NDArray[np.intp] | None = None
) -> NDArray[np.intp]:
    """A number for each fault. With times, faults with no healthy instant between them share one."""
    if times is None:
        return np.arange(np.count_nonzero(fault))
    if devices is not None:  # Their times go end to end.
        times = (devices * len(times) + np.sort(times).searchsorted(times)).astype(np.float64)
    calm = np.setdiff1d(times[~fault], times[fault])
    numbers = calm.searchsorted(times[fault])
    if len(np.unique(times[fault])) < len(numbers):  # In a large fleet, something is always at fault.
        numbers += np.sort(times)[:: len(times) // _GROUPS + 1].searchsorted(times[fault])
    return np.unique(numbers, return_inverse=True)[1]


class Showing(NamedTuple):
    average_precision: float
    #: The same without each group.
    without: Scores

    def lead(self, other: "Showing") -> tuple[float, float]:
        """Its average precision less the other's, and the standard error of that."""
        gaps = self.without - other.without
        return self.average_precision - other.average_precision, float(np.sqrt((len(gaps) - 1) * gaps.var()))


class Contest:
    def __init__(
        self, fault: NDArray[np.bool_], weights: Scores, times: Scores | None, devices: NDArray[np.intp] | None = None
    ) -> None:
        """The windows are in row order, with at least one of each class."""
        incidents = incidents_of(fault, times, devices)
        self.incidents = int(incidents.max()) + 1
        self.groups = min(self.incidents, _GROUPS)
        healthy = np.count_nonzero(~fault)
        ranks = np.arange(healthy) if times is None else times[~fault].argsort(kind="stable").argsort()
        self._classes = [np.flatnonzero(fault), np.flatnonzero(~fault)]
        self._weights = [weights[rows] for rows in self._classes]
        self._groups = [incidents % self.groups, ranks * self.groups // healthy]

    def showing(self, scores: Scores) -> Showing:
        scores = np.where(np.isnan(scores), np.inf, scores)
        levels, sums = np.unique(scores[self._classes[0]]), []
        for rows, weights, groups in zip(self._classes, self._weights, self._groups, strict=True):
            order = scores[rows].argsort()  # Searching in order is several times quicker.
            cells = levels.searchsorted(scores[rows[order]]) + groups[order] * (len(levels) + 1)
            each = np.bincount(cells, weights[order], self.groups * (len(levels) + 1)).reshape(self.groups, -1)[:, :-1]
            sums.append(each.sum(axis=0) - np.vstack([np.zeros(len(levels)), each]))
        tp, fp = np.cumsum(sums, axis=2)
        found = (sums[0] * tp / np.maximum(tp + fp, 1e-300)).sum(axis=1) / np.maximum(tp[:, -1], 1e-300)
        return Showing(float(found[0]), found[1:])
