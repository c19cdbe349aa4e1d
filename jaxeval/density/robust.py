"""Telling unlabelled faults from the rest of a training sample, by a pilot model that they have not bent."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxeval.density.density import MIXTURE, Density
from jaxeval.density.estimate import estimate, margins_of, training_z
from jaxeval.density.mixture import Mixer
from jaxeval.density.modes import Modes
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Floats

#: No more of the rows than this are taken for faults.
MOST_TRIMMED = 0.15
#: Of clean Gaussian rows, about this share is lost.
_CLEAN_LOSS = 0.001
_STEPS = 4
#: A pilot mixture has up to this many modes, and none so light that it may be a cluster of faults.
_MODES, _LEAST_WEIGHT = 6, 0.05


class Screen(NamedTuple):
    """Rows that the pilot scores under the cut are left out."""

    pilot: Density
    cut: float


def _pilot(kind: str, shaping: Shaping, x: Floats, seed: int) -> Density:
    if kind != MIXTURE:
        return estimate(kind, shaping, x)
    values = shaping.for_fitting().on_host(x)[0]
    margins = margins_of(values)
    modes = Mixer(training_z(margins, values), margins.varies).fit(min(_MODES, len(x) // 50 + 1), seed)
    heavy = modes.weights >= _LEAST_WEIGHT
    kept = Modes(modes.weights[heavy], modes.means[heavy], modes.whiteners[heavy])
    return Density(kind, shaping, margins, replace(kept, weights=kept.weights / kept.weights.sum()))


@np.errstate(over="ignore", invalid="ignore")
def _nearness(values: Floats) -> Floats:
    """Minus the squared distance from the medians, in units that a minority cannot stretch."""
    values = np.where(np.isfinite(values), values, np.nan)
    values = values[:, ~np.isnan(values).all(axis=0)]
    gaps = np.abs(values - np.nanmedian(values, axis=0))
    scales = np.nanquantile(gaps, 1 - MOST_TRIMMED, axis=0)
    scales = np.where(scales > 0, scales, np.nanmean(gaps, axis=0))
    return -np.nan_to_num((gaps / np.where(scales > 0, scales, 1)) ** 2, nan=0.5).sum(axis=1)


def _under(scores: Floats, share: float) -> float:
    """A cut with at most this share under it. It lies in a gap, so rounding moves no row across."""
    ordered = np.sort(scores[~np.isnan(scores)])
    first = float(ordered[int(share * len(ordered))])
    return first - 1e-6 * (1 + abs(first))


def _fence(scores: Floats, features: int) -> float:
    """Where a chi-square through the scores' median and their lowest fifth would leave `_CLEAN_LOSS`."""

    def chi_square(share: float) -> float:
        spread = 2 / (9 * max(features, 1))
        return (1 - spread + NormalDist().inv_cdf(1 - share) * math.sqrt(spread)) ** 3

    middle, low = _under(scores, 0.5), _under(scores, 0.2)
    reach = (chi_square(_CLEAN_LOSS) - chi_square(0.5)) / (chi_square(0.2) - chi_square(0.5))
    return min(middle - reach * (middle - low) if math.isfinite(low) else low, _under(scores, MOST_TRIMMED))


def find_screen(kind: str, shaping: Shaping, x: Floats, seed: int) -> Screen:
    """Refits on the most usual rows a few times, and then takes back all that those do not rule out."""
    scores = _nearness(shaping.for_fitting().on_host(x)[0])
    cut = _under(scores, MOST_TRIMMED)
    for step in range(2 * _STEPS):
        pilot = _pilot(kind, shaping, x[scores >= cut], seed)
        scores = pilot.scores(x)
        cut = _under(scores, MOST_TRIMMED) if step < _STEPS else _fence(scores, int(pilot.margins.varies.sum()))
    return Screen(pilot, cut)
