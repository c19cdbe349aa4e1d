"""From tasks' scores to a tally, sorted on the host or on the device that made them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.labels import FAULT, UNVERIFIED, Codes
from jaxeval.curves.runs import Classes, Extras, HostSorter, Tally
from jaxeval.curves.spill import Scores
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.source import Source

#: A task's scores in consecutive pieces, on the host or on a device. The last may be padded.
Tiles = Sequence[Any]
#: The class of a window that a tally is not to count.
LEFT_OUT = np.int8(-1)


def only(rows: NDArray[np.bool_], codes: Codes) -> Codes:
    """The codes with all other rows left out. Setting every bit is many times quicker than `np.where`."""
    return codes | (rows.view(np.int8) + LEFT_OUT)


def on_host(tiles: Tiles, rows: int) -> Scores:
    return (np.asarray(tiles[0]) if len(tiles) == 1 else np.concatenate(tiles))[:rows]


def by_class(tiles: Tiles, codes: Any, device: Device, sign: float = 1, extras: Extras | None = None) -> Any:
    """What a tally takes from a task. A device sorts bare scores only."""
    if device.keeps and extras is None:
        from jaxeval.curves.on_device import Marked

        return Marked(tiles, codes, sign)
    codes = np.asarray(codes)
    left_out = codes == LEFT_OUT if codes.min() == LEFT_OUT else None
    return Classes.of(on_host(tiles, len(codes)), codes == FAULT, codes == UNVERIFIED, sign, extras, left_out)


def new_tally(runner: Runner, source: Source, budget: int, shares: int = 1) -> Tally:
    """For a source's scores, within one of `shares` equal parts of the budget or of half the free GPU memory."""
    device = runner.devices[0]
    if not device.keeps or source.reader.annotations:
        # Scores that fit, but not twice over, are sorted in a few runs that all stay in memory.
        own, size = budget // shares, 8 * source.archive.rows
        fits = size <= 0.8 * own and not source.reader.annotations
        return Tally(HostSorter(runner.sort, 2 * (own - size)), size) if fits else Tally(HostSorter(runner.sort, own))
    from jaxeval.curves.on_device import BYTES_PER_SCORE, DeviceSorter

    free = device.free_bytes()
    room = (budget if free is None else free // 2) // shares // BYTES_PER_SCORE
    return Tally(DeviceSorter(device.handle, device.scope, min(source.archive.rows, room)))


def tally_tasks(tally: Tally, source: Source, work: Callable[..., Any], runner: Runner, title: str) -> Tally:
    for batch in runner.map(work, source.tasks, title):
        tally.add(batch)
    tally.seal()
    return tally
