"""A task's cells as row-major tiles, for kernels that need all of a window's features at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxeval.density.tiles import LEAST_TILE_ROWS, Batching, Cells, Floats, Tile, common_type, padded, power_of_two

_CPU_TILE_CELLS = 1 << 19
_LEAST_ROWS = 256
#: Keeps the columns of a tile from all falling into the same few lines of the cache.
_SKEW = 16


def tile_rows(rows: int, width: int, batching: Batching) -> int:
    """The CPU has at most two lengths for a width, and small inputs all share the shorter."""
    longest = power_of_two(max((batching.matrix_cells if batching.whole else _CPU_TILE_CELLS) // width, _LEAST_ROWS))
    if batching.whole:
        return min(longest, power_of_two(max(rows, LEAST_TILE_ROWS)))
    return longest if rows >= 4 * longest else min(max(longest // 8, _LEAST_ROWS), LEAST_TILE_ROWS)


def _gather(column: Any, rows: NDArray[np.intp]) -> NDArray[Any]:
    return np.asarray(column[rows])


@np.errstate(invalid="ignore")  # Some writers store signalling NaNs.
def _widened(values: Any) -> Floats:
    """Rows, or a list of columns."""
    return np.asarray(np.array(values).T if isinstance(values, list) else values, np.float64, order="C")


class Rows:
    """Holds its columns, so its memory is that of the whole task."""

    def __init__(self, cells: Cells, count: int, batching: Batching) -> None:
        self._cells: Any = list(cells) if isinstance(cells, Iterator) else cells
        self.count, self.batching = count, batching
        held = self._cells
        self.width: int = (
            held.shape[1] if isinstance(held, np.ndarray) else len(held if isinstance(held, list) else held[1])
        )

    @classmethod
    def of(cls, matrix: Floats, batching: Batching) -> "Rows":
        return cls(matrix, len(matrix), batching)

    @property
    def cells(self) -> Cells:
        return iter(self._cells) if isinstance(self._cells, list) else self._cells

    def only(self, places: Sequence[int]) -> "Rows":
        held = self._cells
        if list(places) == list(range(self.width)):
            return self
        if isinstance(held, tuple):
            return Rows((held[0], [held[1][place] for place in places]), self.count, self.batching)
        columns = held if isinstance(held, list) else held.T
        return Rows((columns[place] for place in places), self.count, self.batching)

    @np.errstate(invalid="ignore")
    def _matrix(self, tile: Tile) -> Any:
        held, span, gpu = self._cells, slice(tile.start, tile.stop), self.batching.whole
        if isinstance(held, np.ndarray):
            rows: Any = held[span]
            if len(rows) == tile.size and (gpu or (rows.dtype == np.float64 and not rows.ctypes.data % 64)):
                return rows
            return padded(rows, tile.size, rows.dtype if gpu else np.float64)
        if isinstance(held, list) and not any(isinstance(column, jax.Array) for column in held):
            stacked = np.empty((self.width, tile.size + _SKEW), common_type(held))
            for line, column in zip(stacked[:, : tile.stop - tile.start], held, strict=True):
                line[:] = column[span]
            stacked[:, tile.stop - tile.start :] = 0
            return jnp.asarray(stacked)[:, :-_SKEW].T if gpu else padded(stacked[:, :-_SKEW].T, tile.size, np.float64)
        if isinstance(held, list):
            rows = jnp.stack([jnp.asarray(column[span], jnp.float64) for column in held], axis=1)
        else:
            rows = held[0][span]
            rows = rows if held[1] == list(range(rows.shape[1])) else rows[:, np.array(held[1])]
        return rows if len(rows) == tile.size else jnp.pad(rows, [(0, tile.size - len(rows)), (0, 0)])

    def __iter__(self) -> Iterator[tuple[Tile, Any]]:
        """Tiles of one length. On the CPU they are float64, so that a kernel compiles once for all types."""
        size = tile_rows(self.count, self.width, self.batching)
        for start in range(0, self.count, size):
            tile = Tile(start, min(start + size, self.count), size)
            yield tile, self._matrix(tile)

    def take(self, rows: NDArray[np.intp]) -> Floats:
        """Some rows, on the host."""
        return take(self.cells, rows)

    def chunks(self, rows: NDArray[np.intp] | None = None) -> Iterator[tuple[NDArray[np.intp], Floats]]:
        """The same a few tiles' worth at a time, each with its places. By default, all rows."""
        cpu = self.batching._replace(whole=False)
        if rows is None and not self.batching.whole:
            yield from ((np.arange(tile.start, tile.stop), x[: tile.stop - tile.start]) for tile, x in self)
            return
        rows, size = np.arange(self.count) if rows is None else rows, 4 * tile_rows(self.count, self.width, cpu)
        for start in range(0, len(rows), size):
            yield rows[start : start + size], self.take(rows[start : start + size])


def take(cells: Cells, rows: NDArray[np.intp]) -> Floats:
    """Some rows as a host matrix. Columns are used up, and only one is held at a time."""
    if isinstance(cells, Iterator):
        return _widened([_gather(column, rows) for column in cells])
    return _widened(cells[rows] if isinstance(cells, np.ndarray) else _gather(cells[0], rows)[:, cells[1]])


def columns_of(cells: Cells) -> Iterator[NDArray[Any]]:
    if isinstance(cells, np.ndarray):
        return (np.ascontiguousarray(column, np.result_type(column, np.float32)) for column in cells.T)
    return cells if isinstance(cells, Iterator) else (cells[0][:, place] for place in cells[1])


class Tap:
    """Notes some rows of cells as a kernel reads them."""

    def __init__(self, cells: Cells, rows: NDArray[np.intp]) -> None:
        self._rows, self._noted = rows, list[NDArray[Any]]()
        self.cells = map(self._note, cells) if isinstance(cells, Iterator) else cells

    def _note(self, column: NDArray[Any]) -> NDArray[Any]:
        self._noted.append(_gather(column, self._rows))
        return column

    def taken(self) -> Floats:
        if not isinstance(self.cells, Iterator):
            return take(self.cells, self._rows)
        for _ in self.cells:  # Those that the kernel did not ask for.
            pass
        return _widened(self._noted)
