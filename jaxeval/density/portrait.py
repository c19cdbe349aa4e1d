"""A density over one feature or two, beside a sample of windows: what it takes to draw them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxeval.density.density import Density
from jaxeval.density.modes import log_sum
from jaxeval.density.tiles import Floats
from jaxeval.density.transforms import Transform

_RINGED = 3


def _slopes(transform: Transform | None, shaped: Floats) -> Floats:
    """How far the log-slope is from its usual one where a transform gives these values, from a table of it."""
    if transform is None:
        return np.zeros(len(shaped))
    sizes = transform.scale * np.geomspace(1e-20, 1e20, 2000)
    values, slopes = transform(np.concatenate([transform.shift + sizes, transform.shift - sizes]))
    order = (inside := np.flatnonzero(np.isfinite(values) & (values != transform.outside)))[values[inside].argsort()]
    return np.interp(shaped, values[order], slopes[order]) - transform.slope


@dataclass(frozen=True)
class Portrait:
    density: Density
    #: A score is the log-density less this.
    level: float
    #: Whose density and windows they are, if they are one device's.
    device: str | None
    #: What the calm windows are: healthy, unverified or both.
    calm_name: str
    #: The inputs of some windows that are not known as faults, and of some faults.
    calm: Floats
    faults: Floats

    @cached_property
    def _values(self) -> list[list[Floats]]:
        shaping, both = self.density.shaping, (self.calm, self.faults)
        return [[shaping.values(x) for x in both], [shaping.on_host(x)[0] for x in both]]

    def values(self, place: int, *, shaped: bool) -> list[Floats]:
        """A feature in both samples: as it was read, or after its transform and season."""
        return [each[:, place] for each in self._values[shaped]]

    def _modes(self, places: list[int]) -> tuple[Floats, Floats, Floats, Floats]:
        """Over these standardised features: each mode's weight, mean and covariance; and its level at its mean."""
        if (modes := self.density.modes) is None:
            return np.ones(1), np.zeros((1, len(places))), np.eye(len(places))[None], np.zeros(1)
        return modes.weights, modes.means[:, places], modes.covariances[:, places][:, :, places], modes.tops

    def bell(self, place: int, shaped: Floats) -> Floats:
        """The density of one feature that varies."""
        margins, (weights, means, variances, _) = self.density.margins, self._modes([place])
        spread = np.sqrt(variances[:, 0] * margins.variance[place])
        centre = margins.mean[place] + means * math.sqrt(margins.variance[place])
        return weights @ (np.exp(-0.5 * ((shaped - centre) / spread) ** 2) / spread) / math.sqrt(2 * math.pi)

    def rings(self, places: list[int], turn: Floats) -> list[Floats]:
        """The 1σ, 2σ and 3σ rings of two shaped features, for each of the larger modes, at these angles."""
        margins, (weights, means, covariances, _) = self.density.margins, self._modes(places)
        centre, scale = margins.mean[places], np.sqrt(margins.variance[places])
        circle = np.stack([np.cos(turn), np.sin(turn)], axis=1)
        return [
            centre + scale * (means[mode] + sigmas * circle @ np.linalg.cholesky(covariances[mode]).T)
            for mode in np.argsort(-weights)[:_RINGED]
            for sigmas in (1, 2, 3)
        ]

    @np.errstate(all="ignore")
    def plane(self, places: list[int], axes: list[Floats]) -> Floats:
        """Over a grid of two shaped features, the score of a window whose other cells are missing."""
        shaping, margins = self.density.shaping, self.density.margins
        own = [*zip(places, axes, strict=True)]
        z = [(values - margins.mean[place]) / math.sqrt(margins.variance[place]) for place, values in own]
        x, y = (_slopes(shaping.transforms.get(shaping.features[place]), values) for place, values in own)
        weights, means, covariances, tops = self._modes(places)
        centred = np.stack(np.meshgrid(*z), axis=-1) - means[:, None, None]
        peaks = np.log(weights) - np.linalg.slogdet(covariances)[1] / 2
        levels = peaks[:, None, None] - ((centred @ np.linalg.inv(covariances)[:, None]) * centred).sum(axis=-1) / 2
        level = log_sum(np, levels)
        others = np.tensordot(tops - peaks, np.exp(levels - level), 1) - (np.count_nonzero(margins.varies) - 2) / 2
        return margins.peak + shaping.usual_slope + level + others + x + y[:, None] - self.level
