"""Feeding kernels with few distinct shapes, since each new shape compiles again.

A kernel sees a *block*: a tuple of separate feature columns, or a row-major matrix. Stacking columns
would copy them, and reducing a stacked feature-major array is some 40 times slower on the CPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

#: A task's features: a row-major matrix, or float32 and float64 columns in the model's order.
Cells: TypeAlias = NDArray[Any] | Iterator[NDArray[Any]]
Block: TypeAlias = NDArray[Any] | tuple[NDArray[Any], ...]

#: Tasks already keep every core busy, so a CPU kernel does not split its loop among them again.
ONE_THREAD: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

#: A matrix tile's length is a multiple of this.
FOLDED_ROWS = 16

_BLOCK_COLUMNS = 8
_TILE_ROWS = 1 << 17
_LEAST_TILE_ROWS = 1 << 12
_MATRIX_TILE_CELLS = 1 << 20
#: Padding this many cells costs about as much as one compilation.
_WORTH_COMPILING_CELLS = 50_000_000


@contextmanager
def float64() -> Iterator[None]:
    """64-bit JAX for this thread and this block only. Never yield from a generator inside it."""
    with jax.enable_x64(True), jax.debug_nans(False), jax.debug_infs(False):
        yield


def tile_rows(usual: int, covered: int, features: int) -> int:
    """The tile length for a job whose tasks of `usual` rows hold `covered` rows between them."""
    return usual if covered * features >= _WORTH_COMPILING_CELLS else _TILE_ROWS


class Tile(NamedTuple):
    """Rows `start:stop`, padded with zeros to `size`."""

    start: int
    stop: int
    size: int

    def cut(self, values: NDArray[Any]) -> NDArray[Any]:
        rows = values[self.start : self.stop]
        if len(rows) == self.size:
            return rows
        # JAX shares host memory only when it is aligned to 64 bytes.
        shape = (self.size, *rows.shape[1:])
        raw = np.empty(int(np.prod(shape)) * rows.itemsize + 64, np.uint8)
        padded = raw[-raw.ctypes.data % 64 :][: len(raw) - 64].view(rows.dtype).reshape(shape)
        padded[: len(rows)] = rows
        padded[len(rows) :] = 0
        return padded

    def cut_block(self, block: Block) -> Block:
        return tuple(map(self.cut, block)) if isinstance(block, tuple) else self.cut(block)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def tiles(cells: Cells, rows: int, tile: int) -> list[Tile]:
    """Tiles over a task's rows: whole ones uncopied, then the rest padded to a power of two."""
    if isinstance(cells, np.ndarray):
        tile = _power_of_two(max(_MATRIX_TILE_CELLS // cells.shape[1], FOLDED_ROWS))
    elif rows != tile:
        tile = _TILE_ROWS
    spans = [(start, min(start + tile, rows)) for start in range(0, rows, tile)]
    return [Tile(start, stop, min(tile, _power_of_two(max(stop - start, _LEAST_TILE_ROWS)))) for start, stop in spans]


def _block(columns: list[NDArray[Any]], width: int) -> Block:
    dtype = np.result_type(*columns)
    columns = [column.astype(dtype, copy=False) for column in columns]
    return (*columns, *columns[:1] * (width - len(columns)))


def blocks(cells: Cells, features: int) -> Iterator[tuple[NDArray[np.intp], Block]]:
    """Blocks of one width and one type, each with its features' indices.

    A short last block repeats its first column; those places have the index `features`.
    """
    if isinstance(cells, np.ndarray):
        yield np.arange(features), cells
        return
    width = -(-features // -(-features // _BLOCK_COLUMNS))
    for first in range(0, features, width):
        yield np.minimum(np.arange(first, first + width), features), _block(list(islice(cells, width)), width)
