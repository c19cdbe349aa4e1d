"""Per-feature counts, means and centred sums of squares, which merge across tasks."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxeval.density.tiles import FOLDED_ROWS, ONE_THREAD, Batching, Block, Cells, as_matrix, blocks, column_of, tiles

#: Lets the CPU add in any order, and so in vector lanes: three times faster, with NaN and inf intact.
ANY_ORDER = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
}


@dataclass(frozen=True)
class Moments:
    """Arrays of shape (features,). `squares` is Σ(x − mean)², exactly 0 for a constant feature."""

    count: NDArray[np.int64]
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]

    @classmethod
    def empty(cls, features: int | tuple[int, int]) -> "Moments":
        return cls(np.zeros(features, np.int64), np.zeros(features), np.zeros(features))

    @property
    def arrays(self) -> tuple[Any, Any, Any]:
        return self.count, self.mean, self.squares

    def merge_at(self, places: NDArray[np.intp], other: "Moments") -> None:
        """In place, for arrays with a last axis of devices. A few features at a time stay in the cache."""
        run = len(places) and np.array_equal(places, places[0] + np.arange(len(places)))
        columns, step = np.s_[places[0] : places[-1] + 1] if run else places, (1 << 15) // max(len(places), 1) + 1
        for start in range(0, len(self.count), step):
            own, rows = (slice(start, start + step), columns), slice(start, start + step)
            both = Moments(*(each[own] for each in self.arrays)).merge(Moments(*(each[rows] for each in other.arrays)))
            self.count[own], self.mean[own], self.squares[own] = both.arrays

    def merge(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        with np.errstate(over="ignore", invalid="ignore"):  # The model refuses what overflows.
            step = other.mean - self.mean
            between = (step * self.count) * (step * share)
            return Moments(count, self.mean + step * share, self.squares + other.squares + between)


def totals(terms: list[jax.Array], axis: int = 0) -> tuple[jax.Array, ...]:
    """Several sums in one loop."""
    return jax.lax.reduce(tuple(terms), (0.0,) * len(terms), lambda a, b: tuple(map(jnp.add, a, b)), (axis,))


@partial(jax.jit, static_argnames=("holes", "whole"), compiler_options=ONE_THREAD | ANY_ORDER)
def _sums(block: Block, use: jax.Array, pivot: jax.Array, *, holes: bool, whole: bool) -> jax.Array:
    """Σd and Σd² for d = x − pivot over the rows in use. With `holes`, over finite cells, then their count."""

    def terms(x: jax.Array, use: jax.Array, pivot: jax.Array) -> list[jax.Array]:
        use = use & jnp.isfinite(x) if holes else use
        d = jnp.where(use, x.astype(jnp.float64) - pivot, 0.0)
        return [d, d * d, use.astype(jnp.float64)] if holes else [d, d * d]

    if whole:  # Each sum apart: for several in one loop, a GPU stores every term first.
        return jnp.stack([term.sum(axis=0) for term in terms(as_matrix(block), use[:, None], pivot[None, :])])
    if not isinstance(block, tuple):
        # A few rows at a time first, which the CPU does in vector lanes across the features.
        rows = jnp.reshape(block, (-1, FOLDED_ROWS, block.shape[1]))
        folded = totals(terms(rows, use.reshape(-1, FOLDED_ROWS, 1), pivot[None, None, :]), axis=1)
        return jnp.stack([some.sum(axis=0) for some in folded])
    each = [terms(jnp.asarray(x), use, pivot[j]) for j, x in enumerate(block)]
    step = 1 if holes else 4  # As many columns a loop as the registers hold.
    sums = [
        total for j in range(0, len(each), step) for total in totals([t for some in each[j : j + step] for t in some])
    ]
    return jnp.stack(sums).reshape(len(block), -1).T


def _spread(use: NDArray[np.bool_]) -> NDArray[np.intp]:
    used = np.flatnonzero(use)
    return used[np.arange(1, 10, 2) * len(used) // 10]


def pivots(block: Block, use: NDArray[np.bool_], spread: NDArray[np.intp] | None = None) -> NDArray[np.float64]:
    """A typical value from each column. Being one of its values, it leaves a constant column exactly 0."""
    spread = _spread(use) if spread is None else spread
    sample = np.array([column[spread] for column in block]).T if isinstance(block, tuple) else block[spread]
    found = np.sort(np.asarray(sample, np.float64), axis=0)[len(spread) // 2]
    for place in np.flatnonzero(~np.isfinite(found)).tolist():
        column = column_of(block, place)
        finite = column.__array_namespace__().isfinite(column) & use
        found[place] = column[finite.argmax()] if finite.any() else 0.0
    return found


@np.errstate(over="ignore", invalid="ignore")
def moments_of(cells: Cells, features: int, use: NDArray[np.bool_], batching: Batching) -> Moments:
    """The moments of the rows where `use` is true (one at least), leaving out NaN and ±inf."""
    used, spread = np.count_nonzero(use), _spread(use)
    parts = [tile for tile in tiles(cells, len(use), batching) if use[tile.start : tile.stop].any()]
    masks = {tile: batching.xp.asarray(tile.cut(use)) for tile in parts}

    def add_up(block: Block, pivot: NDArray[np.float64], holes: bool) -> NDArray[np.float64]:
        kernel = partial(_sums, holes=holes, whole=batching.whole)
        return np.sum([np.asarray(kernel(tile.cut_block(block), mask, pivot)) for tile, mask in masks.items()], axis=0)

    count, mean, squares = np.zeros((3, features + 1))
    holes = False
    for index, block in blocks(cells, features, batching):
        pivot = pivots(block, use, spread)
        sums = add_up(block, pivot, holes)
        if not holes and not np.isfinite(sums).all():
            sums = add_up(block, pivot, holes=True)
        count[index] = sums[2] if len(sums) == 3 else used
        holes = bool((count[index] < used).any())  # Holes in one block foretell holes in the next.
        shift = sums[0] / np.maximum(count[index], 1)
        mean[index], squares[index] = pivot + shift, np.maximum(sums[1] - sums[0] * shift, 0)
    return Moments(count[:-1].astype(np.int64), mean[:-1], squares[:-1])
