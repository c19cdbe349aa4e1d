"""Correlated Gaussians over standardised features: one for the `full` kind, several for `mixture`.

A mode's *level* at z is log(weight × density), less the −½ log 2πσ² of each feature, which all modes share.
A feature that was constant in training is an independent one of variance 1 here, so its move costs just the penalty.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxeval.density.diagonal import Diagonal, standardised
from jaxeval.density.holes import Holes
from jaxeval.density.rows import Rows
from jaxeval.density.tiles import ONE_THREAD, Batching, Floats, power_of_two

#: The CPU takes a tile in steps of about this many cells, which stay in its cache from product to product.
_STEP_CELLS = 1 << 16
_STRIP_COLUMNS, _MOST_STRIPS = 64, 8


def strips(width: int) -> list[tuple[int, int]]:
    """Column ranges that cut a triangular matrix, so that products can skip most of its zeros."""
    count = min(max(width // _STRIP_COLUMNS, 1), _MOST_STRIPS)
    step = -(-width // count)
    return list(pairwise([*range(0, width, step), width]))


@partial(jax.jit, static_argnames=("constants", "whole"), compiler_options=ONE_THREAD)
def _level(
    x: jax.Array, table: jax.Array, mean: jax.Array, parts: list[jax.Array], top: float, *, constants: bool, whole: bool
) -> jax.Array:
    """top − ½ |(z − mean) W|², with the triangular W in strips. Not finite if a cell is not."""

    def step(rows: jax.Array) -> Any:
        z = standardised(jnp, rows, list(table[:, None, :]), constants) - mean[None, :]
        folded: dict[int, Any] = {}
        for part in parts:
            folded[part.shape[1]] = folded.get(part.shape[1], 0) + jnp.square(z[:, : len(part)] @ part)
        return top - sum(each.sum(axis=1) if whole else each @ jnp.ones(size) for size, each in folded.items()) / 2

    length = power_of_two(max(_STEP_CELLS // x.shape[1], 256))
    return step(x) if whole or length >= len(x) else jax.lax.map(step, x.reshape(-1, length, x.shape[1])).ravel()


@partial(jax.jit, compiler_options=ONE_THREAD)
def _product(tile: jax.Array, matrix: jax.Array) -> jax.Array:
    return tile @ matrix


def times(z: Floats, matrix: Floats, batching: Batching) -> Floats:
    """z @ matrix on the task's own thread or device, where NumPy would start more threads."""
    sent = jnp.asarray(matrix)
    return np.concatenate([_product(tile, sent) for _, tile in Rows.of(z, batching)])[: len(z)]


def log_sum(xp: ModuleType, levels: Any) -> Any:
    """Of the exponentials along the first axis."""
    if len(levels) == 1:
        return levels[0]
    top = levels.max(axis=0)
    return top + xp.log(xp.exp(xp.maximum(levels - top, -50)).sum(axis=0))


class Posterior(NamedTuple):
    #: Each window's score, less the shared terms.
    level: Floats
    #: (modes, windows): how responsible each mode is.
    shares: Floats


@dataclass(frozen=True)
class Modes:
    weights: Floats
    #: (modes, features)
    means: Floats
    #: (modes, features, features): upper triangular, and W Wᵀ is the inverse of the covariance.
    whiteners: Floats

    @classmethod
    def of(cls, weights: Floats, means: Floats, covariances: Floats) -> "Modes":
        return cls(weights, means, np.triu(np.linalg.inv(np.linalg.cholesky(covariances).transpose(0, 2, 1))))

    def __len__(self) -> int:
        return len(self.weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def covariances(self) -> Floats:
        roots = np.linalg.inv(self.whiteners)
        return roots.transpose(0, 2, 1) @ roots

    @cached_property
    def precisions(self) -> Floats:
        return self.whiteners @ self.whiteners.transpose(0, 2, 1)

    @cached_property
    def tops(self) -> Floats:
        """Each mode's level at its mean."""
        return np.log(self.weights) + np.log(np.diagonal(self.whiteners, axis1=1, axis2=2)).sum(axis=1)

    def only(self, places: NDArray[np.intp]) -> "Modes":
        """Their marginals over these features."""
        return Modes.of(self.weights, self.means[:, places], self.covariances[:, places[:, None], places])

    def _kernel(self, mode: int, mean: Floats, margins: Diagonal | None, batching: Batching) -> Callable[[Any], Any]:
        """One mode's level for a tile, which `margins` standardise."""
        width = len(mean)
        margins = margins or Diagonal(np.zeros(width), np.ones(width))
        table, centre, parts = jax.device_put(
            [margins.table[:, :-1], mean, [self.whiteners[mode, :stop, start:stop] for start, stop in strips(width)]]
        )
        options = {"constants": not margins.varies.all(), "whole": batching.whole}
        return lambda tile: _level(tile, table, centre, parts, self.tops[mode], **options)

    def levels(self, margins: Diagonal | None, batching: Batching) -> Callable[[Any], Any]:
        """Gives a tile's levels, with a row for each mode."""
        kernels, xp = [self._kernel(mode, mean, margins, batching) for mode, mean in enumerate(self.means)], batching.xp
        return lambda tile: xp.stack([xp.asarray(level) for level in [kernel(tile) for kernel in kernels]])

    def centred(
        self, z: Floats, holes: Holes, batching: Batching, spread: Floats | None = None
    ) -> Iterator[tuple[Floats, Any, Any]]:
        """For each mode, z less its mean with the missing cells as it expects them, and what `Holes.fill` returns."""
        for mode, mean in enumerate(self.means):
            if not holes:
                yield z - mean, 0.0, 0.0
                continue
            centred, precision = np.where(holes.missing, 0.0, z - mean), self.precisions[mode]
            yield centred, *holes.fill(centred, times(centred, precision, batching), precision, spread)

    def posterior(self, z: Floats, holes: Holes, batching: Batching) -> Posterior:
        """Missing cells add their expected log-density in each mode, weighted by its share given the other cells."""
        levels, entropies = np.zeros((2, len(self), len(z)))
        if not holes:
            of_tile = self.levels(None, batching)
            levels = np.concatenate([of_tile(tile) for _, tile in Rows.of(z, batching)], axis=1)[:, : len(z)]
        else:
            for mode, (centred, volumes, _) in enumerate(self.centred(z, holes, batching)):
                kernel = self._kernel(mode, np.zeros(z.shape[1]), None, batching)
                levels[mode] = np.concatenate([kernel(tile) for _, tile in Rows.of(centred, batching)])[: len(z)]
                entropies[mode] = volumes / 2
            levels += entropies - holes.counts / 2
        level = log_sum(np, levels)
        shares = np.exp(np.maximum(levels - level, -math.log(1e30)))
        return Posterior(level - (shares * entropies).sum(axis=0) if holes else level, shares)
