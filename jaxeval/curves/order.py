"""Putting windows in order of device and time, a bounded number at once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.spill import Spill, Stored
from jaxeval.numbering import by_number

#: Columns of some windows: `device` and `time`, and whatever else they carry.
Track: TypeAlias = dict[str, NDArray[Any]]

CHUNK_ROWS = 1 << 21
#: Merging up to this many sorted runs is quicker than sorting by digits.
_MERGED_RUNS = 64


def _rises(device: NDArray[Any], time: NDArray[Any]) -> bool:
    return bool(((time[1:] >= time[:-1]) | (device[1:] != device[:-1])).all())


def in_order(track: Track, devices: int) -> Track:
    """Most archives have each device's windows in time order already, which spares the dearer sort."""
    device, time, order = track["device"], track["time"], None
    if descents := np.count_nonzero(device[1:] < device[:-1]):
        order = device.argsort(kind="stable") if descents <= _MERGED_RUNS else by_number(device, devices)
        device, time = device[order], time[order]
    if _rises(device, time):
        known = {"device": device, "time": time}
        return track if order is None else known | {name: track[name][order] for name in track.keys() - known}
    order = track["time"].argsort()
    order = order[by_number(track["device"][order], devices)]
    return {name: values[order] for name, values in track.items()}


class Piece(NamedTuple):
    """One task's windows in order, with `counts` of them for each name."""

    names: Sequence[str]
    counts: NDArray[np.intp]
    track: Track

    @classmethod
    def of(cls, names: Sequence[str], track: Track) -> "Piece":
        """`names` are in order, and `device` has places among them."""
        track = dict(in_order(track, len(names)))
        return cls(names, np.diff(track.pop("device").searchsorted(np.arange(len(names) + 1))), track)


class _Run(NamedTuple):
    devices: NDArray[np.intp]
    starts: NDArray[np.intp]
    columns: dict[str, Stored]

    def between(self, first: int, stop: int, times: Sequence[float] | None) -> Track | None:
        """The windows of these devices. With `times`, there is one device, and only its windows between them."""
        low, high = self.devices.searchsorted([first, stop])
        edges = self.starts[low : high + 1]
        if times is not None and high > low:
            edges = edges[0] + self.columns["time"]()[edges[0] : edges[1]].searchsorted(times)
        if edges[0] == edges[-1]:
            return None
        # Copies of spilled pieces, since each mapping holds a file descriptor.
        track = {
            name: np.require(each()[edges[0] : edges[-1]], requirements="W") for name, each in self.columns.items()
        }
        return track | {"device": np.repeat(self.devices[low:high].astype(np.int32), np.diff(edges))}


class Ordering:
    def __init__(self, spill: Spill) -> None:
        self._spill, self._runs = spill, list[_Run]()
        self._numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def names(self) -> list[str]:
        return sorted(self._numbers)

    def add(self, piece: Piece) -> None:
        numbers = np.array([self._numbers.setdefault(name, len(self._numbers)) for name in piece.names], np.intp)
        columns = {name: self._spill.keep(values) for name, values in piece.track.items()}
        self._runs.append(_Run(numbers, np.append(0, piece.counts.cumsum()), columns))

    def _spans(self, runs: list[_Run], device: int) -> Iterator[list[float]]:
        """Of time, for a device with too many windows for one chunk."""
        stride, samples = max(CHUNK_ROWS // 1024, 1), []
        for number, run in enumerate(runs):
            start, stop = run.starts[run.devices.searchsorted([device, device + 1])]
            samples.append(np.array(run.columns["time"]()[start + number * 7919 % stride : stop : stride]))
        edges = [-np.inf, *np.unique(np.sort(np.concatenate(samples))[:: CHUNK_ROWS // stride][1:]).tolist(), np.inf]
        return (edges[place : place + 2] for place in range(len(edges) - 1))

    def chunks(self) -> Iterator[Track]:
        """All the windows in order, once. `device` is a place in `names`. Only a long device is cut."""
        ranks = np.empty(len(self), np.intp)
        ranks[[self._numbers[name] for name in self.names]] = np.arange(len(self))
        runs, self._runs = [run._replace(devices=ranks[run.devices]) for run in self._runs], []
        ends, first = np.zeros(len(self) + 1, np.int64), 0
        for run in runs:
            ends[run.devices + 1] += np.diff(run.starts)
        ends = ends.cumsum()
        while first < len(self):
            stop = int(ends.searchsorted(ends[first] + CHUNK_ROWS, "right")) - 1
            for times in [None] if stop > first else self._spans(runs, first):
                if tracks := [each for run in runs if (each := run.between(first, max(stop, first + 1), times))]:
                    yield in_order(
                        {name: np.concatenate([each[name] for each in tracks]) for name in tracks[0]}, len(self)
                    )
            first = max(stop, first + 1)
