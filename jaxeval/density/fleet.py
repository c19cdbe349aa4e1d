"""A density for each device, on a scale that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.density import grouped
from jaxeval.density.density import DIAGONAL, Density
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.modes import Modes
from jaxeval.density.rows import Rows, columns_of
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Batching, Cells, Floats
from jaxeval.density.transforms import Transform

#: A device with this many training rows borrows nothing from the fleet.
OWN_ROWS = 1000
Devices = NDArray[np.intp]


def by_device(devices: Devices) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each device that has rows, with them."""
    order = devices.argsort(kind="stable")
    ordered = devices[order]
    for start, stop in pairwise([*np.flatnonzero(np.diff(ordered, prepend=-1)).tolist(), len(order)]):
        yield int(ordered[start]), order[start:stop]


@dataclass(frozen=True)
class Fleet:
    """Arrays and lists have one more place than there are names, for the devices that training never saw."""

    names: Sequence[str]
    #: Each named device's training rows.
    rows: NDArray[np.int64]
    #: Of shape (features, devices).
    margins: Diagonal
    #: Each device's mean log-density on its own training rows. A score is the log-density less this.
    levels: Floats
    #: The last device's density, which is that of all the rows together.
    pooled: Density
    modes: Sequence[Modes] = ()
    transforms: Sequence[dict[str, Transform]] = ()
    #: (2, features, devices), if a sample gave them.
    usual: Floats | None = None
    #: (features, devices, slots), with a season.
    offsets: Floats | None = None

    @property
    def kind(self) -> str:
        return self.pooled.kind

    @property
    def shaping(self) -> Shaping:
        return self.pooled.shaping

    @property
    def by_column(self) -> bool:
        return self._plain and not self.shaping.derived

    @property
    def _plain(self) -> bool:
        return self.kind == DIAGONAL and not self.transforms

    @property
    def mode_count(self) -> int:
        return max(map(len, self.modes[:-1]), default=1)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def places(self, names: Sequence[str]) -> Devices:
        return np.array([self._places.get(name, len(self.names)) for name in names], np.intp)

    def density(self, device: int) -> Density:
        own = replace(self.margins, mean=self.margins.mean[:, device], variance=self.margins.variance[:, device])
        shaping = replace(self.shaping, transforms=self.transforms[device]) if self.transforms else self.shaping
        shaping = shaping if self.offsets is None else replace(shaping, offsets=self.offsets[:, device])
        return Density(self.kind, shaping, own, self.modes[device] if self.modes else None)

    def scores(self, cells: Cells, devices: Devices, batching: Batching) -> Floats:
        if self._plain:
            columns = self.shaping.columns(columns_of(cells))
            squares = grouped.squares(self.margins, columns, devices, batching, self.offsets)
            return (self._varying[devices] - squares) / 2
        rows, found = Rows(cells, len(devices), batching), np.empty(len(devices))
        whole = rows.take(np.arange(len(devices))) if devices.min() < devices.max() else None
        for device, own in by_device(devices):
            tiles = self.density(device).tiles(rows if whole is None else Rows.of(whole[own], batching))
            found[own] = np.concatenate(tiles)[: len(own)] - self.levels[device]
        return found

    @cached_property
    def _varying(self) -> Any:
        return self.margins.varies.sum(axis=0)
