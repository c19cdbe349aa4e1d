"""Fitting a mixture of Gaussians to a sample by EM, with the number of modes chosen on held-out rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.density.full import FLOOR, fit_full_rows
from jaxeval.density.holes import Holes
from jaxeval.density.modes import Modes
from jaxeval.density.tiles import CPU, Floats

#: The numbers of modes that are tried, until two in a row bring no gain.
COUNTS = (1, 2, 3, 4, 6, 8, 16, 32)
#: Each mode's variances grow by this share of what the other features leave unexplained within modes, and by the
#: square of the feature's resolution up to this share of its variance. Otherwise modes close in on tied values.
_WITHIN_RIDGE, _MOST_GRAIN = 0.1, 1e-3
#: Each mode borrows the covariance within all modes, as if from this many more rows for each feature.
_BORROWED = 0.1
_LEAST_MODE_ROWS = 5
#: EM takes up to this many steps in all divided by the modes, and at least the second. Many modes start near their
#: places, and more steps find no more faults. It stops at a gain of the third, in nats a cell.
_STEPS, _LEAST_STEPS, _SETTLED = 64, 2, 5e-4
#: A gain in nats a window that counts.
LEAST_GAIN = 0.01
_MOST_NATS = 5
#: A mode is fitted to the rows that it has more than this share in.
_LEAST_SHARE = 1e-3
_BLOCKS, _GRAIN_ROWS = 50, 2000


def held_out(rows: int) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """A fifth of the rows, and their blocks' numbers. Runs go together, since neighbours resemble each other."""
    blocks = np.arange(rows) * min(_BLOCKS, rows) // max(rows, 1)
    return blocks % 5 == 2, blocks[blocks % 5 == 2] // 5


def gain(better: Floats, worse: Floats, blocks: NDArray[np.intp], *, drifting: bool = False) -> tuple[float, float]:
    """The mean gain in log-likelihood and its standard error over blocks. No few windows decide it.

    In `drifting` rows a whole stretch may be far off, so there no window counts for much more than a typical one.
    """
    with np.errstate(invalid="ignore"):
        gains = np.nan_to_num(better - worse, posinf=0.0, neginf=0.0)
    if len(gains) < 2:
        return 0.0, np.inf
    gains = gains.clip(*np.quantile(gains, [0.01, 0.99]))
    if drifting:
        most = _MOST_NATS + np.median(np.abs(gains))
        gains = gains.clip(-most, most)
    sums = np.bincount(blocks, gains - gains.mean())[np.bincount(blocks) > 0]
    return float(gains.mean()), float(np.sqrt((sums**2).sum() * len(sums) / max(len(sums) - 1, 1)) / len(gains))


def _clusters(z: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Shares of 0 and 1 from greedy k-means++ and a few of Lloyd's steps."""
    norms = (z * z).sum(axis=1)

    def distances(centres: Floats) -> Floats:
        return np.maximum(norms - 2 * centres @ z.T + (centres * centres).sum(axis=1)[:, None], 0)

    centres = z[[rng.integers(len(z))]]
    nearest = distances(centres)[0]
    while len(centres) < count and nearest.sum() > 1e-9 * len(z):
        tried = z[np.cumsum(nearest).searchsorted(rng.random(5) * nearest.sum()).clip(max=len(z) - 1)]
        after = np.minimum(distances(tried), nearest)
        best = np.round(after.sum(axis=1) / nearest.sum(), 9).argmin()
        centres, nearest = np.vstack([centres, tried[best]]), after[best]
    for _ in range(6):
        # Rounded, so that a tie between centres goes the same way whatever the features' units and order.
        own = np.round((centres * centres).sum(axis=1) - 2 * z @ centres.T, 6).argmin(axis=1)
        shares = (own == np.unique(own)[:, None]).astype(np.float64)
        centres = shares @ z / shares.sum(axis=1)[:, None]
    return shares


def _resolution(values: Floats) -> float:
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    return float(np.median(steps)) if len(steps) else np.inf


class Mixer:
    """Fits mixtures to the z of one sample."""

    def __init__(self, z: Floats, varies: NDArray[np.bool_], whole: Modes | None = None) -> None:
        """`whole` is the one Gaussian of these rows."""
        self._z, self._varies, self._holes = z, varies, Holes(np.isnan(z))
        self.whole = whole or fit_full_rows(z, varies)
        self._variances, self._directions = np.linalg.eigh(self.whole.covariances[0])
        self._grain = np.minimum(
            [_resolution(values) ** 2 for values in z[:: len(z) // _GRAIN_ROWS + 1].T], _MOST_GRAIN
        )
        self._first = self._filled(self.whole)

    def _filled(self, modes: Modes) -> tuple[Floats, Any]:
        """z with the missing cells as the modes expect them, and each cell's variance about that."""
        if not self._holes:
            return self._z, None
        shares = modes.posterior(self._z, self._holes, CPU).shares[:, :, None]
        mean, square = np.zeros((2, *self._z.shape))
        for share, centre, (centred, _, doubts) in zip(
            shares, modes.means, modes.centred(self._z, self._holes, CPU), strict=True
        ):
            mean += share * (centred + centre)
            square += share * doubts
        return mean, square

    def _spread(self, variances: Floats) -> Floats:
        """As a diagonal matrix, but no more in any direction than all the rows vary, so exact relations stay exact."""
        along = np.maximum(variances @ self._directions**2, self._variances)
        cut = (self._directions * np.sqrt(self._variances / along)) @ self._directions.T
        return (cut * variances) @ cut

    def _ridge(self, within: Floats) -> Floats:
        # With few rows, the others seem to explain more of a feature than they do.
        chance = np.diag(within) * min(self._varies.sum() / len(self._z), 1) ** 2
        unexplained = 1 / np.diag(np.linalg.inv(within + np.diag(chance + self._grain + FLOOR)))
        ridge = (_WITHIN_RIDGE * unexplained + self._grain) * self._varies
        return self._spread(ridge) + np.diag(np.where(self._varies, FLOOR, 1.0))

    def _modes(self, z: Floats, doubts: Any, shares: Floats) -> Modes:
        shares = np.where(shares > _LEAST_SHARE, shares, 0)
        shares = shares[shares.sum(axis=1) > 0.5]
        sizes, width = shares.sum(axis=1), z.shape[1]
        means, scatters = shares @ z / sizes[:, None], np.empty((len(shares), width, width))
        for share, mean, scatter in zip(shares, means, scatters, strict=True):
            rows = np.flatnonzero(share)
            weighted = (z[rows] - mean) * np.sqrt(share[rows])[:, None]
            scatter[:] = weighted.T @ weighted
        if doubts is not None:
            scatters += [self._spread(own / size) * size for own, size in zip(shares @ doubts, sizes, strict=True)]
        within, borrowed = scatters.sum(axis=0) / sizes.sum(), _BORROWED * self._varies.sum()
        covariances = (scatters + borrowed * within) / (sizes + borrowed)[:, None, None] + self._ridge(within)
        return Modes.of(sizes / sizes.sum(), means, covariances)

    def improve(self, modes: Modes, filled: tuple[Floats, Any] | None = None) -> Modes:
        z, doubts = filled or self._filled(modes)
        before, none = -np.inf, Holes(np.zeros((0, 0), np.bool_))
        for _ in range(max(_STEPS // len(modes), _LEAST_STEPS) if len(modes) > 1 else 1):
            level, shares = modes.posterior(z, none, CPU)
            modes = self._modes(z, doubts, shares)
            if level.mean() - before < _SETTLED * z.shape[1]:
                break
            before = level.mean()
        return modes

    def fit(self, count: int, seed: int) -> Modes:
        shares = _clusters(self._first[0], count, np.random.default_rng([seed % 2**64, count]))
        modes = self._modes(*self._first, shares)
        if count == 1:
            return modes
        modes = self.improve(modes, self._first)
        return self.improve(modes) if self._holes else modes


def _climb(z: Floats, varies: NDArray[np.bool_], seed: int, whole: Modes) -> Modes:
    """Of mixtures of more and more modes on most of the rows, the best on the others."""
    aside, blocks = held_out(len(z))
    mixer, unseen = Mixer(z[~aside], varies, whole), z[aside]
    holes = Holes(np.isnan(unseen))

    def tried(count: int) -> tuple[Modes, Floats]:
        modes = mixer.fit(count, seed)
        return modes, modes.posterior(unseen, holes, CPU).level if len(unseen) else np.empty(0)

    (best, height), failures = tried(COUNTS[0]), 0
    for count in COUNTS[1:]:
        if failures == 2 or count * _LEAST_MODE_ROWS > len(z):
            break
        modes, level = tried(count)
        mean, error = gain(level, height, blocks)
        if mean > max(error, LEAST_GAIN):
            best, height, failures = modes, level, 0
        else:
            failures += 1
    return best


def fit_mixture(z: Floats, varies: NDArray[np.bool_], seed: int, whole: Modes | None = None) -> Modes:
    mixer = Mixer(z, varies, whole)
    return mixer.improve(_climb(z, varies, seed, mixer.whole))
