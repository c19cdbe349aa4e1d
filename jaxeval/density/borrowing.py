"""Fitting a fleet, in which a device with few rows borrows from the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from jaxeval.density.density import DIAGONAL, MIXTURE, Density
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.estimate import margins_of, training_z
from jaxeval.density.fleet import OWN_ROWS, Fleet
from jaxeval.density.full import FLOOR, Products, fit_full, fit_full_rows, regularised
from jaxeval.density.grouped import pooled_moments
from jaxeval.density.mixture import fit_mixture
from jaxeval.density.modes import Modes
from jaxeval.density.moments import Moments
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Floats

#: The typical device's variances count for this many rows, and its correlations for the second times the features.
_VARIANCE_ROWS, _CORRELATION_ROWS = 10, 3
#: A device with fewer rows gets one mode.
_MIXTURE_ROWS = 200
_SHARED_ROWS = 20_000
_TYPICAL_DEVICES = 500


def _need(rows: NDArray[np.int64]) -> Floats:
    """How much of the usual borrowing each device does. It fades, so no step lies at `OWN_ROWS`."""
    return np.maximum(1 - rows / OWN_ROWS, 0)


def _typical(moments: Moments, otherwise: Floats) -> Floats:
    """Each feature's variance within a device: the median, or the mean where most are constant."""
    step = -(-moments.count.shape[1] // _TYPICAL_DEVICES)
    count, squares = moments.count[:, ::step], moments.squares[:, ::step]
    own, known = np.sort(np.where(count > 1, squares / np.maximum(count - 1, 1), np.inf)), (count > 1).sum(axis=1)
    median = np.where(known, own[np.arange(len(own)), (known // 2).clip(max=own.shape[1] - 1)], 0)
    freedom = moments.count.sum(axis=1) - np.count_nonzero(moments.count, axis=1)
    return np.where(
        median > 0, median, np.where(freedom, moments.squares.sum(axis=1) / np.maximum(freedom, 1), otherwise)
    )


def borrowed(moments: Moments, rows: NDArray[np.int64]) -> Diagonal:
    """Each device's margins, and last the pooled ones, which also stand in where a device lacks a feature."""
    whole = pooled_moments(moments)
    spread = whole.squares / np.maximum(whole.count, 1)
    within = _typical(moments, spread)
    mean, variance = np.empty((2, len(spread), len(rows) + 1))
    need = _need(rows)
    extra = _VARIANCE_ROWS * need
    step = (1 << 14) // len(rows) + 1  # A few features at a time stay in the cache.
    for j in (slice(start, start + step) for start in range(0, len(spread), step)):
        count, own, squares = (each[j] for each in moments.arrays)
        n, centre, apart, inside = np.maximum(count, 1), whole.mean[j, None], spread[j, None], within[j, None]
        doubt, between = need * inside / n, np.maximum(apart - inside, 0)
        pull = doubt / np.maximum(inside / n + between, 1e-300)
        # Wider by the doubt about the mean and about the variance, so a small device alerts no more than a large one.
        wider = (squares + (extra + need) * inside) / (n + extra) * (1 + 3 * need / (n + extra)) + doubt * (1 - pull)
        mean[j, :-1], variance[j, :-1] = (
            np.where(count, own + pull * (centre - own), centre),
            np.where(count, wider, apart),
        )
    mean[:, -1], variance[:, -1] = whole.mean, spread
    return Diagonal(mean, variance)


def diagonal_fleet(
    names: Sequence[str], rows: NDArray[np.int64], shaping: Shaping, margins: Diagonal, offsets: Floats | None = None
) -> Fleet:
    shaping = shaping if offsets is None else replace(shaping, offsets=offsets[:, -1].copy())
    varies = margins.varies
    levels = -0.5 * (
        np.log(np.where(varies, margins.variance, 1)).sum(axis=0) + (1 + np.log(2 * np.pi)) * varies.sum(axis=0)
    )
    pooled = Density(DIAGONAL, shaping, Diagonal(margins.mean[:, -1].copy(), margins.variance[:, -1].copy()))
    return Fleet(names, rows, margins, levels, pooled, offsets=offsets)


def sample_moments(values: Sequence[Floats]) -> Moments:
    each, count = [margins_of(own) for own in values], np.transpose([np.isfinite(own).sum(axis=0) for own in values])
    return Moments(
        count, np.transpose([own.mean for own in each]), np.transpose([own.variance for own in each]) * count
    )


def usual_level(density: Density, x: Floats) -> float:
    """Its mean log-density on rows like its own: exactly for one Gaussian, and else over the sample."""
    margins, modes = density.margins, density.modes
    if modes and len(modes) > 1:
        scores = density.scores(x)
        return float(scores[np.isfinite(scores)].mean())
    free = margins.varies.sum() - (
        np.count_nonzero(np.linalg.eigvalsh(modes.covariances[0]) < 3 * FLOOR) if modes else 0
    )
    return float(margins.peak + density.shaping.usual_slope + (modes.tops[0] if modes else 0) - free / 2)


def _blended(z: Floats, varies: NDArray[np.bool_], shared: Floats, need: float) -> Modes:
    rows, width = len(z), int(varies.sum())
    own = fit_full_rows(z, varies).covariances[0] * rows if rows > width + 1 else np.nan_to_num(z).T @ np.nan_to_num(z)
    extra = _CORRELATION_ROWS * max(width, 1) * need
    # Later rows lie farther from a covariance than the rows that it was fitted to.
    covariance = (own + extra * shared) / (rows + extra) * (1 + need * width * rows / (rows + extra) ** 2)
    covariance = regularised(covariance * varies * varies[:, None], width + 1, varies)
    return Modes.of(np.ones(1), np.zeros((1, len(varies))), covariance[None])


def fit_fleet(
    kind: str,
    plain: Fleet,
    shapings: Sequence[Shaping],
    samples: Sequence[Floats],
    products: Sequence[Products] | None,
    seed: int,
) -> Fleet:
    """From a diagonal fleet without transforms, and each device's shaping and sample, the pooled ones last.

    `products` are of every complete row, for an exact full covariance.
    """
    shared, rows = shapings[-1], np.append(plain.rows, plain.rows.sum())
    values = [shaping.for_fitting().on_host(x)[0] for shaping, x in zip(shapings, samples, strict=True)]
    mean, variance = plain.margins.mean.copy(), plain.margins.variance.copy()
    changed = np.array([[name in shaping.transforms for shaping in shapings] for name in shared.features])
    transformed, seasonal = changed.any(), shared.offsets is not None
    if transformed or seasonal:
        changed |= seasonal
        alike = [
            own if shaping.transforms == shared.transforms else shared.for_fitting().on_host(x)[0]
            for shaping, own, x in zip(shapings, values, samples[:-1], strict=False)
        ]
        lent, own = borrowed(sample_moments(alike), plain.rows), sample_moments(values)
        alone = (rows >= OWN_ROWS) & (own.count > 0)
        mean[changed] = np.where(alone, own.mean, lent.mean)[changed]
        variance[changed] = np.where(alone, own.squares / np.maximum(own.count, 1), lent.variance)[changed]
    margins = [Diagonal(*each) for each in zip(mean.T.copy(), variance.T.copy(), strict=True)]
    modes = []
    if kind != DIAGONAL:
        zs, needs = [training_z(*each) for each in zip(margins, values, strict=True)], [*_need(plain.rows), 0.0]
        together, anywhere = np.concatenate(zs[:-1]), np.asarray((variance[:, :-1] > 0).any(axis=1))
        typical = fit_full_rows(together[:: len(together) // _SHARED_ROWS + 1], anywhere).covariances[0]
        for device, (z, need, margin) in enumerate(zip(zs, needs, margins, strict=True)):
            if kind == MIXTURE and len(z) >= _MIXTURE_ROWS:
                modes.append(fit_mixture(z, margin.varies, seed))
            elif need or not len(z):
                modes.append(_blended(z, margin.varies, typical, need or 1.0))
            elif products:
                complete, own_values = products[device].standard(margin), values[device]
                partly = own_values[~np.isfinite(own_values).all(axis=1)]
                known = training_z(margin, partly)
                count = round((rows[device] - complete.count) * len(known) / max(len(partly), 1))
                modes.append(fit_full(complete, known, count, margin.varies))
            else:
                modes.append(fit_full_rows(z, margin.varies))
    each = [
        Density(kind, *own, modes[n] if modes else None) for n, own in enumerate(zip(shapings, margins, strict=True))
    ]
    return replace(
        plain,
        margins=Diagonal(mean, variance),
        levels=np.array([usual_level(*own) for own in zip(each, samples, strict=True)]),
        pooled=each[-1],
        modes=modes,
        transforms=[dict(shaping.transforms) for shaping in shapings] if transformed else (),
        offsets=np.stack([np.asarray(each.offsets) for each in shapings], axis=1) if seasonal else None,
    )
