"""Feeding kernels with few distinct shapes, since each new shape compiles again.

A kernel sees a *block*: a tuple of separate feature columns, or a row-major matrix. Stacking columns
would copy them, and reducing a stacked feature-major array is some 40 times slower on the CPU.
Kernels are called inside a task's 64-bit scope.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike, NDArray

#: A task's features: a row-major matrix; columns in the model's order; or a matrix that is already on
#: the device, with each feature's place in it, since picking them out would copy it.
Cells: TypeAlias = NDArray[Any] | Iterator[NDArray[Any]] | tuple[Any, list[int]]
Floats: TypeAlias = NDArray[np.float64]
Block: TypeAlias = NDArray[Any] | tuple[NDArray[Any], ...]

#: Tasks already keep every core busy, so a CPU kernel does not split its loop among them again.
ONE_THREAD: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

#: A host matrix's tiles are a multiple of this long.
FOLDED_ROWS = 16

_TILE_ROWS = 1 << 17
LEAST_TILE_ROWS = 1 << 12
#: Padding this many cells costs about as much as one compilation.
_WORTH_COMPILING_CELLS = 50_000_000


class Batching(NamedTuple):
    """The shapes that a device's kernels are given. The arithmetic is the same for all."""

    #: Where a task's results are made and finished: NumPy, or JAX to stay on the device.
    xp: ModuleType
    block_columns: int
    matrix_cells: int
    #: Whether a kernel sums a block in one piece, and not by columns, strips or a few rows at a time.
    whole: bool
    #: A task of just this many rows goes in one uncut tile.
    tile: int = _TILE_ROWS

    def suited(self, usual: int, covered: int, features: int) -> "Batching":
        """For a job whose tasks of `usual` rows hold `covered` rows between them."""
        return self._replace(tile=usual) if covered * features >= _WORTH_COMPILING_CELLS else self


#: Few columns, so that they are still in the cache. A sum along an axis is slow.
CPU = Batching(np, block_columns=8, matrix_cells=1 << 20, whole=False)
#: About 64 MB of float32 a call. A sum along an axis is one pass, while the CPU's ways would store every term.
GPU = Batching(jnp, block_columns=32, matrix_cells=1 << 24, whole=True)


def padded(rows: NDArray[Any], size: int, dtype: DTypeLike) -> NDArray[Any]:
    """A copy with zeros up to `size` rows. It is aligned to 64 bytes, since only then does JAX share it."""
    shape = (size, *rows.shape[1:])
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    copy = raw[-raw.ctypes.data % 64 :][: len(raw) - 64].view(dtype).reshape(shape)
    copy[: len(rows)] = rows
    copy[len(rows) :] = 0
    return copy


class Tile(NamedTuple):
    """Rows `start:stop`, padded with zeros to `size`."""

    start: int
    stop: int
    size: int

    def cut(self, values: NDArray[Any]) -> NDArray[Any]:
        rows = values if len(values) == self.stop - self.start else values[self.start : self.stop]
        if len(rows) == self.size:
            return rows
        return padded(rows, self.size, rows.dtype)

    def cut_block(self, block: Block) -> Block:
        return tuple(map(self.cut, block)) if isinstance(block, tuple) else self.cut(block)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def tiles(cells: Cells, rows: int, batching: Batching) -> list[Tile]:
    """Tiles over a task's rows: whole ones uncopied, then the rest padded to a power of two."""
    tile = rows if rows == batching.tile else _TILE_ROWS
    if isinstance(cells, np.ndarray):
        tile = power_of_two(max(batching.matrix_cells // cells.shape[1], FOLDED_ROWS))
    spans = [(start, min(start + tile, rows)) for start in range(0, rows, tile)]
    return [Tile(start, stop, min(tile, power_of_two(max(stop - start, LEAST_TILE_ROWS)))) for start, stop in spans]


def _block(columns: list[NDArray[Any]], width: int) -> Block:
    dtype = common_type(columns)
    columns = [column if column.dtype == dtype else column.astype(dtype) for column in columns]
    return (*columns, *columns[:1] * (width - len(columns)))


def blocks(cells: Cells, features: int, batching: Batching) -> Iterator[tuple[NDArray[np.intp], Block]]:
    """Blocks of one width and one type, each with its features' indices.

    A place that holds no feature has the index `features`: a short last block repeats its first column.
    """
    if isinstance(cells, np.ndarray):
        yield np.arange(features), cells
    elif isinstance(cells, tuple):
        matrix, places = cells
        index = np.full(matrix.shape[1], features)
        index[places] = np.arange(features)
        yield index, matrix
    else:
        width = -(-features // -(-features // batching.block_columns))
        for first in range(0, features, width):
            yield np.minimum(np.arange(first, first + width), features), _block(list(islice(cells, width)), width)


def common_type(columns: Iterable[Any]) -> np.dtype[Any]:
    # bfloat16 and its like have no common type with some others.
    return np.result_type(*{column.dtype if column.dtype.kind != "V" else np.float32 for column in columns})


def as_matrix(block: Block) -> Any:
    """Inside a kernel, a block with a row per window."""
    return jnp.stack(block).T if isinstance(block, tuple) else block


def column_of(block: Block, place: int) -> NDArray[Any]:
    return block[place] if isinstance(block, tuple) else block[:, place]
