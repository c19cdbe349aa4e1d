"""Where between two neighbouring scores a threshold may lie."""

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.segments import Points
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
def usable(points: Points, rounding: float) -> NDArray[np.bool_]:
    """Which points a chosen threshold can give: it must be finite, and in a gap wider than rounding."""
    low, high = points.last, points.following
    narrow = np.isfinite(high - low) & (high - low <= rounding * np.maximum(np.maximum(-low, high), 1))
    return ~((low >= _LARGEST) | (high == -np.inf) | narrow)
