"""Where between two neighbouring scores a threshold may lie."""

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.segments import Points, Segment, union
from jaxeval.curves.spill import Scores

#: A model's scores may differ by this much between devices, relative to max(|score|, 1).
ROUNDING = 1e-9
_LARGEST = np.finfo(np.float64).max


@np.errstate(over="ignore", invalid="ignore")
def thresholds(points: Points) -> Scores:
    """A threshold that gives each point's counts under `score < threshold`, finite where one exists.

    It is midway between the neighbours, or a step from the one that is finite. `last` is NaN
    at the point with no alerts. No threshold alerts on +inf, and there the result is NaN.
    """
    low, high = points.last, points.following
    middle = np.where(np.isfinite(high), high - np.maximum(1, np.abs(high) * 1e-3), 0.0)
    middle = np.where(np.isfinite(low), low + np.maximum(1, np.abs(low) * 1e-3), middle)
    middle = np.where(np.isfinite(low) & np.isfinite(high), low / 2 + high / 2, middle)
    middle = np.minimum(middle.clip(-_LARGEST, _LARGEST), np.where(np.isnan(high), np.inf, high))
    middle = np.where(middle <= low, np.nextafter(low, np.inf), middle)
    return np.where(low == np.inf, np.nan, middle)


@np.errstate(over="ignore", invalid="ignore")
def _narrow(low: Scores, high: Scores, rounding: float) -> NDArray[np.bool_]:
    width = high - low
    return (low == high) | (np.isfinite(width) & (width <= rounding * np.maximum(np.maximum(-low, high), 1)))


def usable(points: Points, rounding: float) -> Points:
    """The points that a chosen threshold can give: it is finite, and in a gap wider than rounding."""
    finite = ~((points.last >= _LARGEST) | (points.following == -np.inf))
    return points.select(finite & ~_narrow(points.last, points.following, rounding) if rounding else finite)


def corners(segment: Segment, at_faults: Points, rounding: float) -> Points:
    """The usable points that have the fewest false alerts for their hits, and perhaps a few more.

    These are the points just after each fault. Where that gap is too narrow, the next wide one follows
    either another fault or the next healthy score that is far from its healthy successor.
    """
    found = usable(at_faults, rounding)
    if not rounding:
        return found
    healthy = segment.healthy.values
    wide = np.append(healthy[:-1][~_narrow(healthy[:-1], healthy[1:], rounding)], healthy[-1:])
    # The first one too: the narrow gaps may have begun in an earlier segment.
    narrow = at_faults.last[_narrow(at_faults.last, at_faults.following, rounding)]
    index = np.append(0, wide.searchsorted(narrow))
    return usable(segment.points(union(found.last, wide[index[index < len(wide)]])), rounding)
