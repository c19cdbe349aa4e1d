"""The diagonal Gaussian: log p(x) = −½ Σ (log 2πσ² + z²), with z = (x − μ) / σ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxeval.density.blanks import still_blank
from jaxeval.density.tiles import ONE_THREAD, Batching, Block, Cells, Floats, Tile, as_matrix, blocks, tiles

#: Nats lost when a feature that was constant in training moves. Average precision levels off here (bench/penalty.py).
CONSTANT_PENALTY = 1000.0


def standardised(xp: ModuleType, x: Any, column: Any, constants: bool) -> Any:
    """z, or NaN for a missing cell. A constant feature's is 0, or what costs the penalty if it has moved."""
    mean, scale, _, moved, twin = column
    x = x.astype(xp.float64)
    z = (x - mean) * scale
    return xp.where((moved >= 0) & xp.isfinite(z), xp.where((z == 0) | (x == twin), 0.0, moved), z) if constants else z


@partial(
    jax.jit, static_argnames=("constants", "whole", "finite"), donate_argnames="total", compiler_options=ONE_THREAD
)
def _add_squares(
    total: jax.Array, block: Block, table: jax.Array, *, constants: bool, whole: bool, finite: bool = False
) -> jax.Array:
    """total + Σ z² over a block. `table` has a column per feature: μ, 1/σ, z if missing, z if moved, twin.

    For separate columns on the CPU, `total` and `table` may have a last axis of several models.
    With `finite`, a missing cell is not looked for, and gives NaN.
    """

    def square(x: jax.Array, *column: jax.Array) -> jax.Array:
        z = standardised(jnp, x, column, constants)
        return jnp.square(z if finite else jnp.where(jnp.isnan(z), column[2], z))

    if whole:
        return total + square(as_matrix(block), *table[:, None, :]).sum(axis=1)
    if isinstance(block, tuple):
        for j, x in enumerate(block):
            cells, column = jnp.asarray(x), [table[row, j] for row in range(len(table))]
            total = total + (
                square(cells, *column) if total.ndim == 1 else square(cells[:, None], *(c[None] for c in column))
            )
        return total
    # The CPU adds arrays in vector lanes but sums along an axis one cell at a time, three times slower.
    # So the matrix is folded into one narrow strip first, and that is summed by a product with ones.
    width = max(block.shape[1] // 8, 1)
    folded: dict[int, jax.Array] = {}
    for first in range(0, block.shape[1], width):
        strip = square(jnp.asarray(block)[:, first : first + width], *table[:, None, first : first + width])
        folded[strip.shape[1]] = folded.get(strip.shape[1], 0) + strip
    return sum((strip @ jnp.ones(size) for size, strip in folded.items()), total)


def _twin(value: float) -> float:
    """The same constant in the other float width: 0.1 has not moved when it arrives as float32, or the reverse."""
    if value.is_integer():
        return value
    narrow = np.float32(value)
    return float(str(narrow)) if float(narrow) == value else float(narrow)


@dataclass(frozen=True)
class Diagonal:
    """Arrays of shape (features,). A variance of 0 marks a feature that was constant in training."""

    mean: NDArray[np.float64]
    variance: NDArray[np.float64]
    penalty: float = CONSTANT_PENALTY

    @cached_property
    def table(self) -> NDArray[np.float64]:
        """The kernel's table, with one more column of no effect for the places that pad a block.

        A missing cell takes z² = 1, its expected value. A constant feature has no density to add,
        so it takes 0 when missing or unchanged. `moved` is −1 for a feature that varies.
        """
        varies = self.variance > 0
        scale = 1 / np.sqrt(np.where(varies, self.variance, 1))
        moved = np.where(varies, -1, np.sqrt(2 * self.penalty))
        twins = self.mean.copy()
        twins[~varies] = [_twin(value) for value in self.mean[~varies].tolist()]
        return np.column_stack([np.stack([self.mean, scale, varies, moved, twins]), [0, 0, 0, -1, 0]])

    @cached_property
    def peak(self) -> float:
        return float(-0.5 * (np.log(2 * np.pi) + np.log(self.variance[self.variance > 0])).sum())

    @property
    def varies(self) -> NDArray[np.bool_]:
        return self.variance > 0

    def only(self, places: NDArray[np.intp]) -> "Diagonal":
        return Diagonal(self.mean[places], self.variance[places], self.penalty)

    @np.errstate(over="ignore", invalid="ignore")
    def standard(self, values: Floats) -> Floats:
        """The z of a host matrix. Only a feature that varies can be missing."""
        constants = not self.varies.all()
        z = standardised(np, values, self.table[:, :-1], constants)
        return np.where(np.isnan(z) & ~self.varies, 0.0, z) if constants else z

    def squares(self, tile: Any, batching: Batching) -> Any:
        """Σ z² for each row of a matrix: NaN if a cell is missing."""
        total, table = batching.xp.zeros(len(tile)), np.ascontiguousarray(self.table[:, :-1])
        return _add_squares(total, tile, table, constants=not self.varies.all(), whole=batching.whole, finite=True)

    def sigma_level(self, k: float) -> float | None:
        """The score at μ ± kσ, if there is just one feature."""
        return self.peak - k * k / 2 if len(self.mean) == 1 and self.variance[0] else None


#: A model, and its features' places among the columns that are read.
Placed = tuple[Diagonal, Sequence[int]]


class _Totals:
    """The running sums over a task's tiles of one model, or of several that share each kernel call."""

    def __init__(self, models: Sequence[Placed], width: int, parts: list[Tile], batching: Batching) -> None:
        self._models, self._parts, self._batching = [model for model, _ in models], parts, batching
        #: For each model, its own index of every column that is read; one past its last where it has none.
        self._own = [np.full(width + 1, len(places)) for _, places in models]
        for own, (_, places) in zip(self._own, models, strict=True):
            own[list(places)] = np.arange(len(places))
        self._axis = (len(models),) if len(models) > 1 else ()
        self._totals = [batching.xp.zeros((part.size, *self._axis)) for part in parts]
        self._blanks: list[NDArray[np.intp] | None] = [None] * len(models)

    def note(self, index: NDArray[np.intp], block: Block) -> None:
        """Gets ready for a block's tiles."""
        tables = []
        for n, (model, own) in enumerate(zip(self._models, self._own, strict=True)):
            tables.append(model.table[:, own[index]])
            if (used := own[index] < len(model.mean)).any():
                self._blanks[n] = still_blank(self._blanks[n], block, used)
        self._table = np.ascontiguousarray(np.stack(tables, axis=-1) if self._axis else tables[0])
        with np.errstate(over="ignore", invalid="ignore"):  # One look at the cells spares every model a test of each.
            self._finite = bool(self._axis) and all(np.isfinite(column.sum()) for column in block)

    def add(self, n: int, tile: Block) -> None:
        totals, constants = self._totals, bool((self._table[3] >= 0).any())
        # Earlier tiles were scored while this block was decoded; waiting keeps it to two in flight.
        jax.block_until_ready(totals[(n - 2) % len(totals)])
        totals[n] = _add_squares(
            totals[n], tile, self._table, constants=constants, whole=self._batching.whole, finite=self._finite
        )

    def scores(self) -> Iterator[list[Any]]:
        xp, totals = self._batching.xp, [self._batching.xp.asarray(total) for total in self._totals]
        for n, (model, blank) in enumerate(zip(self._models, self._blanks, strict=True)):
            scores = [(total[:, n] if self._axis else total) * -0.5 + model.peak for total in totals]
            if blank is not None and len(blank):
                unscored = np.zeros(self._parts[-1].stop, np.bool_)
                unscored[blank] = True
                scores = [xp.where(p.cut(unscored), np.nan, some) for p, some in zip(self._parts, scores, strict=True)]
            yield scores


def log_densities(models: Sequence[Placed], cells: Cells, width: int, rows: int, batching: Batching) -> list[list[Any]]:
    """Each model's scores from one reading of `width` columns.

    Scores are in tiles, of which the last may be padded. They are NaN for a row with none of the model's cells.
    """
    parts = tiles(cells, rows, batching)
    # Long columns leave the CPU's cache between calls, so there all models share one.
    groups = [models] if isinstance(cells, Iterator) and not batching.whole else [[model] for model in models]
    totals = [_Totals(group, width, parts, batching) for group in groups]
    for index, block in blocks(cells, width, batching):
        for each in totals:
            each.note(index, block)
        for n, part in enumerate(parts):
            tile = part.cut_block(block)
            if len(totals) > 1:  # Sent once for all.
                tile = jax.device_put(tile)
            for each in totals:
                each.add(n, tile)
        del block, tile  # The next one can then reuse their memory.
    return [scores for each in totals for scores in each.scores()]
