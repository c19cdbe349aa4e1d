"""Diagonal Gaussians by device: the kernels that fit and score them all at once, however the rows interleave."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxeval.density.blanks import still_blank
from jaxeval.density.diagonal import Diagonal, standardised
from jaxeval.density.moments import ANY_ORDER, Moments, totals
from jaxeval.density.tiles import ONE_THREAD, Batching, Block, Floats, Tile, blocks, padded, power_of_two, tiles
from jaxeval.numbering import by_number

Columns = Iterator[NDArray[Any]]
#: Fitting gathers each device's rows into slots and adds those up, which is five times quicker than scattering sums.
#: A slot holds about a device's mean share of a task, in steps of this many rows and up to the second.
_DEPTH_STEP, _MOST_DEPTH = 8, 64
#: Up to this many cells are done in NumPy before a kernel would have started.
HOST_CELLS = 500_000
#: A GPU stores what it gathers, about 250 bytes a row.
LONGEST_TILE = 1 << 20


def slots_in(week_slots: Any, slots: int) -> Any:
    """Slots of the week as those of a season that has so many."""
    return week_slots.astype(np.int32) % slots


def _own(table: jax.Array, devices: jax.Array) -> jax.Array:
    return table.at[devices].get(mode="promise_in_bounds", wrap_negative_indices=False)


@partial(jax.jit, static_argnames="constants", donate_argnames="total", compiler_options=ONE_THREAD)
def _add_squares(
    total: jax.Array, block: Block, devices: jax.Array, table: jax.Array, season: Any, *, constants: bool
) -> jax.Array:
    """total + Σ z² over separate columns. `table` is a diagonal model's, with a last axis of devices.

    Without `constants` it has just the first two rows. A `season` has each column's offsets and each row's place there.
    """
    for place, x in enumerate(block):
        own = [_own(row[place], devices) if table.shape[2] > 1 else row[place] for row in table]
        column: list[Any] = [*own, *[None] * (5 - len(table))]
        z = standardised(jnp, x - _own(season[0][place], season[1]) if season else jnp.asarray(x), column, constants)
        total = total + jnp.square(jnp.where(jnp.isnan(z), column[2] if constants else 1.0, z))
    return total


def squares(
    margins: Diagonal, columns: Columns, devices: NDArray[np.intp], batching: Batching, offsets: Floats | None = None
) -> Floats:
    """Each row's Σ z², or NaN if it has no cell. The margins have shape (features, devices).

    With `offsets`, of shape (features, devices, slots), the first column holds the slots of the week.
    """
    batching = batching._replace(tile=min(batching.tile, LONGEST_TILE))
    (features, size), parts = margins.mean.shape, tiles(columns, len(devices), batching)
    totals, blank = [batching.xp.zeros(part.size) for part in parts], None
    index = [jnp.asarray(part.cut(devices.astype(np.int32))) for part in parts]
    if offsets is not None:
        cells = (devices * offsets.shape[2] + slots_in(next(columns), offsets.shape[2])).astype(np.int32)
        slots = [jnp.asarray(part.cut(cells)) for part in parts]
    for places, block in blocks(columns, features, batching):
        used = places < features
        blank, block = still_blank(blank, block, used), block[: used.sum()]
        own = Diagonal(margins.mean[places[used]].ravel(), margins.variance[places[used]].ravel(), margins.penalty)
        constants = not own.varies.all()
        rows = own.table[:, :-1] if constants else np.stack([own.mean, 1 / np.sqrt(own.variance)])
        table = jax.device_put(rows.reshape(len(rows), -1, size))
        if offsets is not None:
            moved = jax.device_put(offsets[places[0] : places[0] + len(block)].reshape(len(block), -1))
        for n, part in enumerate(parts):
            jax.block_until_ready(totals[n])
            season = None if offsets is None else (moved, slots[n])
            totals[n] = _add_squares(totals[n], part.cut_block(block), index[n], table, season, constants=constants)
    found = np.concatenate(totals)[: len(devices)]
    found[blank] = np.nan
    return found


@partial(jax.jit, static_argnames="holes", compiler_options=ONE_THREAD | ANY_ORDER)
def _sums(
    block: Block, slots: jax.Array, filled: jax.Array, owners: jax.Array, pivots: jax.Array, *, holes: bool
) -> jax.Array:
    """For each column and slot, Σd and Σd² with d = x − pivot. With `holes`, over finite cells, then their count."""
    found, present = [], jnp.arange(slots.shape[1])[None, :] < filled[:, None]
    for x, own in zip(block, pivots, strict=True):
        # Without the barrier, each sum gathers the cells anew.
        pivot, cells = jax.lax.optimization_barrier((_own(own, owners), _own(jnp.asarray(x), slots)))
        use = present & jnp.isfinite(cells) if holes else present
        d = jnp.where(use, cells.astype(jnp.float64) - pivot[:, None], 0.0)
        found.append(list(totals([d, d * d, use.astype(jnp.float64)][: 2 + holes], axis=1)))
    # One array is fetched quicker than many. The barrier keeps the sums in loops of their own.
    return jnp.array(jax.lax.optimization_barrier(found))


def _rounded_up(count: int) -> int:
    """To one of four sizes in each doubling."""
    step = max(power_of_two(count) // 8, 1024)
    return -(-count // step) * step


def _pivots(column: Any, leaders: NDArray[np.intp], rows: NDArray[np.intp], counts: NDArray[np.intp]) -> Floats:
    """One of each device's own values, which leaves a constant exactly 0."""
    found = np.array(column[leaders], np.float64)
    if not np.isfinite(found).all():
        cells, found = np.asarray(column[rows], np.float64), np.zeros(len(counts))
        finite = np.isfinite(cells)
        found[np.repeat(np.arange(len(counts)), counts)[finite]] = cells[finite]
    return found


def _spread_out(own: Moments, counts: NDArray[np.intp]) -> Moments:
    """From the places that have rows to all of them."""
    if counts.all():
        return own
    found = Moments.empty((len(own.count), len(counts)))
    for whole, some in zip(found.arrays, own.arrays, strict=True):
        whole[:, counts > 0] = some
    return found


@np.errstate(over="ignore", invalid="ignore")
def host_moments(values: Floats, places: Any, size: int) -> Moments:
    """Of shape (features, size), from a matrix with a line for each feature. Each window has one of the `places`."""
    every, values = np.bincount(places, minlength=size), values.take(by_number(places, size), axis=1)
    counts, finite = every[every > 0], np.isfinite(values)
    sums = partial(np.add.reduceat, indices=(starts := counts.cumsum() - counts), axis=1)
    count = sums(finite, dtype=np.int64)
    pivot = np.where(count, np.maximum.reduceat(np.where(finite, values, -np.inf), starts, axis=1), 0)
    steps = np.where(finite, values - pivot.repeat(counts, axis=1), 0)
    shift = sums(steps) / np.maximum(count, 1)
    squares = sums(np.where(finite, steps - shift.repeat(counts, axis=1), 0) ** 2)
    return _spread_out(Moments(count, pivot + shift, squares), every)


def moments_by_place(columns: Columns, features: int, rows: Any, places: Any, size: int, batching: Batching) -> Moments:
    """The same of some `rows` of a task's columns."""
    if len(rows) * features <= HOST_CELLS:
        return host_moments(np.array([np.asarray(each[rows]) for each in columns], np.float64), places, size)
    counts, ordered = np.bincount(places, minlength=size), rows[by_number(places, size)]
    return _spread_out(_by_kernel(columns, features, ordered, counts[counts > 0], batching), counts)


@np.errstate(over="ignore", invalid="ignore")
def _by_kernel(
    columns: Columns, features: int, rows: NDArray[np.intp], counts: NDArray[np.intp], batching: Batching
) -> Moments:
    """Of shape (features, devices). `rows` are those in use in order of device, `counts` (none 0) of each."""
    depth = min(-(-len(rows) // (len(counts) * _DEPTH_STEP)) * _DEPTH_STEP, _MOST_DEPTH)
    each = -(-counts // depth)
    device, firsts = np.repeat(np.arange(len(counts)), each), each.cumsum() - each
    starts = (counts.cumsum() - counts)[device] + (np.arange(len(device)) - firsts[device]) * depth
    size = _rounded_up(len(device))
    filled = jnp.asarray(padded(counts.cumsum()[device] - starts, size, np.int32))
    slots = jnp.asarray(
        rows[np.minimum(padded(starts, size, np.intp)[:, None] + np.arange(depth), len(rows) - 1)].astype(np.int32)
    )
    owners, leaders, found = (
        jnp.asarray(padded(device, size, np.int32)),
        rows[starts[firsts]],
        Moments.empty((features + 1, len(counts))),
    )
    holes = False
    for places, block in blocks(columns, features, batching):
        pivots = np.array([_pivots(column, leaders, rows, counts) for column in block])
        # A length that recurs, so that the kernel seldom compiles again.
        length = len(block[0]) if len(block[0]) == batching.tile else _rounded_up(len(block[0]))
        cells = Tile(0, len(block[0]), length).cut_block(block)
        table = np.pad(pivots, [(0, 0), (0, _rounded_up(len(counts)) - len(counts))])

        def add_up(holes: bool, cells: Block = cells, table: Floats = table) -> Floats:
            sums = np.asarray(_sums(cells, slots, filled, owners, table, holes=holes)).swapaxes(0, 1)
            return sums[:, :, : len(counts)] if len(device) == len(counts) else np.add.reduceat(sums, firsts, axis=2)

        sums = add_up(holes)
        if not holes and not np.isfinite(sums).all():
            sums = add_up(holes=True)
        count = sums[2] if len(sums) == 3 else counts
        holes, shift = bool((count < counts).any()), sums[0] / np.maximum(count, 1)
        found.count[places], found.mean[places] = count, pivots + shift
        found.squares[places] = np.maximum(sums[1] - sums[0] * shift, 0)
    return Moments(*(each[:-1] for each in found.arrays))


@np.errstate(over="ignore", invalid="ignore")
def pooled_moments(moments: Moments) -> Moments:
    """Merges along the second of two axes."""
    count = moments.count.sum(axis=1)
    pivot = moments.mean[np.arange(len(count)), moments.count.argmax(axis=1)]
    steps = moments.mean - pivot[:, None]
    weighted = steps * moments.count
    shift = weighted.sum(axis=1) / np.maximum(count, 1)
    between = np.maximum(np.einsum("ij,ij->i", weighted, steps) - shift * shift * count, 0)
    return Moments(count, pivot + shift, moments.squares.sum(axis=1) + between)
