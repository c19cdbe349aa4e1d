"""Each feature's usual low and high value, which explanations show."""

from statistics import NormalDist

import numpy as np

from jaxeval.density.diagonal import Diagonal
from jaxeval.density.tiles import Floats

#: A feature's usual range leaves out this share of its training values at each end.
UNUSUAL = 0.01


def bell_range(margins: Diagonal) -> Floats:
    """The usual range for want of a sample."""
    return margins.mean + np.sqrt(margins.variance) * NormalDist().inv_cdf(UNUSUAL) * np.array([[1], [-1]])


def usual_range(values: Floats, margins: Diagonal) -> Floats:
    ordered = np.sort(np.where(np.isfinite(values), values, np.nan).T.copy(), axis=1)
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    ends = (counts * UNUSUAL).astype(np.intp)
    found = ordered[np.arange(len(ordered)), np.stack([ends, counts - 1 - ends])] if len(values) else 0.0
    return np.where(counts > 0, found, bell_range(margins))
