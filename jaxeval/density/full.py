"""Fitting one Gaussian with a full covariance."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxeval.density.diagonal import Diagonal
from jaxeval.density.holes import Holes
from jaxeval.density.modes import Modes, strips
from jaxeval.density.moments import Moments, pivots
from jaxeval.density.tiles import CPU, ONE_THREAD, Batching, Floats

#: No direction of the correlation matrix has less variance: an exact relation holds to 0.01% of a deviation.
FLOOR = 1e-8
_MOST_STEPS, _SETTLED = 60, 1e-5


@partial(jax.jit, donate_argnames="totals", compiler_options=ONE_THREAD)
def _add_products(totals: list[jax.Array], tile: jax.Array, use: jax.Array, pivot: jax.Array) -> list[jax.Array]:
    """Adds Σd by strips, then the upper blocks of Σddᵀ, for d = x − pivot over the rows in use."""
    cuts = strips(tile.shape[1])
    parts = [jnp.where(use[:, None], tile[:, a:b].astype(jnp.float64) - pivot[None, a:b], 0.0) for a, b in cuts]
    across = [jax.lax.optimization_barrier(part.T) for part in parts]  # The CPU multiplies a stored transpose faster.
    pairs = combinations_with_replacement(range(len(cuts)), 2)
    sums = [*(each @ jnp.ones(len(tile)) for each in across), *(across[i] @ parts[j] for i, j in pairs)]
    return [total + each for total, each in zip(totals, sums, strict=True)]


@dataclass(frozen=True)
class Products:
    """The count, mean and Σ(x − mean)(x − mean)ᵀ of complete rows. Only the upper triangle of that is kept up."""

    count: int
    mean: Floats
    scatter: Floats

    @classmethod
    def empty(cls, features: int) -> "Products":
        return cls(0, np.zeros(features), np.zeros((features, features)))

    @property
    def moments(self) -> Moments:
        return Moments(np.full(len(self.mean), self.count), self.mean, np.maximum(np.diag(self.scatter), 0))

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: "Products") -> "Products":
        if not (self.count and other.count):
            return self if self.count else other
        count, step = self.count + other.count, other.mean - self.mean
        scatter = np.outer(step, step * (self.count * other.count / count))
        scatter += self.scatter
        scatter += other.scatter
        return Products(count, self.mean + step * (other.count / count), scatter)

    def standard(self, margins: Diagonal) -> "Products":
        """The same of z, with both triangles."""
        scale = margins.table[1, :-1] * margins.varies
        upper = np.triu(self.scatter) * scale * scale[:, None]
        return Products(self.count, (self.mean - margins.mean) * scale * bool(self.count), upper + np.triu(upper, 1).T)


class Multiplier:
    """Adds up the products of a task's tiles, on its device."""

    def __init__(self, features: int, batching: Batching) -> None:
        self._xp, self._cuts = batching.xp, [slice(*each) for each in strips(features)]
        self._blocks = [*zip(self._cuts), *combinations_with_replacement(self._cuts, 2)]
        self._totals = [jnp.asarray(np.zeros([cut.stop - cut.start for cut in block])) for block in self._blocks]
        self._count, self._pivot = 0, np.zeros(features)

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, tile: Any, use: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Takes the rows in use that are complete, and returns the others."""
        cells = self._xp.asarray(tile)
        complete = use if self._xp.isfinite(cells.sum()) else use & np.asarray(self._xp.isfinite(cells).all(axis=1))
        if complete.any():
            if not self._count:
                self._pivot = pivots(cells, complete)
            jax.block_until_ready(self._totals)  # One tile in flight.
            self._totals = _add_products(self._totals, tile, complete, self._pivot)
            self._count += int(np.count_nonzero(complete))
        return use & ~complete

    @np.errstate(over="ignore", invalid="ignore")
    def products(self) -> Products:
        total, scatter = np.zeros(len(self._pivot)), np.zeros((len(self._pivot),) * 2)
        for block, each in zip(self._blocks, jax.device_get(self._totals), strict=True):
            (total if len(block) == 1 else scatter)[block] = each
        shift = total / max(self._count, 1)
        scatter -= np.outer(total, shift)
        return Products(self._count, self._pivot + shift, scatter)


@np.errstate(over="ignore", invalid="ignore")
def products_of(z: Floats) -> Products:
    """Of a small matrix without holes."""
    if not len(z):
        return Products.empty(z.shape[1])
    centred = z - z.mean(axis=0)
    return Products(len(z), z.mean(axis=0), centred.T @ centred)


def regularised(covariance: Floats, rows: int, varies: NDArray[np.bool_]) -> Floats:
    """The covariance of z as it is, unless it is singular or nearly so."""
    width, identity = int(varies.sum()), np.eye(len(varies))
    if rows <= width:
        # Too few rows to tell a relation from chance: shrink by the oracle approximation of Chen and others, 2010.
        square, trace = float((covariance**2).sum()), float(np.trace(covariance))
        excess = (rows + 1) * (square - trace**2 / width)
        share = min((square + trace**2) / excess, 1.0) if excess > 0 else 1.0
        covariance = (1 - share) * covariance + np.diag(share * varies)
    covariance = covariance + np.diag(~varies)
    try:
        np.linalg.cholesky(covariance - FLOOR * identity)
    except np.linalg.LinAlgError:
        variances, directions = np.linalg.eigh(covariance)
        thin = variances < FLOOR
        covariance += (directions[:, thin] * (FLOOR - variances[thin])) @ directions[:, thin].T
    return covariance


def fit_full(complete: Products, partial_rows: Floats, partial_count: int, varies: NDArray[np.bool_]) -> Modes:
    """By maximum likelihood, from the z of the complete rows and of a sample of the `partial_count` others (by EM)."""

    def gaussian(products: Products) -> tuple[Modes, Floats]:
        covariance = regularised(products.scatter / products.count, products.count, varies)
        return Modes.of(np.ones(1), products.mean[None], covariance[None]), covariance

    if not len(partial_rows):
        return gaussian(complete)[0]
    holes, weight, covariance = Holes(np.isnan(partial_rows)), partial_count / len(partial_rows), np.eye(len(varies))
    modes = Modes(np.ones(1), np.zeros((1, len(varies))), covariance[None])
    if complete.count > 2 * len(varies):  # They know the exact relations, which EM would approach only slowly.
        modes, covariance = gaussian(complete)
    for _ in range(_MOST_STEPS):
        spread = np.zeros(covariance.shape)
        filled = products_of(next(modes.centred(partial_rows, holes, CPU, spread))[0] + modes.means[0])
        whitener, before = modes.whiteners[0], covariance
        modes, covariance = gaussian(
            complete.merge(Products(partial_count, filled.mean, (filled.scatter + spread) * weight))
        )
        if np.abs(whitener.T @ (covariance - before) @ whitener).max() < _SETTLED + 0.01 / np.sqrt(
            complete.count + partial_count
        ):
            break
    return modes


def fit_full_rows(z: Floats, varies: NDArray[np.bool_]) -> Modes:
    partly = np.isnan(z).any(axis=1)
    return fit_full(products_of(z[~partly]), z[partly], int(partly.sum()), varies)
