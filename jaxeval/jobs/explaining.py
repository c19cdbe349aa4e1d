"""The features that most lowered each window's score, as columns of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.columns import texts, to_arrow
from jaxeval.density.density import Density
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.explain import Blame, blame, contributions, fleet_contributions
from jaxeval.density.fleet import Fleet, by_device
from jaxeval.density.rows import Rows
from jaxeval.density.tiles import CPU, Floats
from jaxeval.density.usual import bell_range
from jaxeval.summary import Summary, json_number

#: How many features a run names for each alert.
NAMED = 3
_NUMBERS = ("value", "usual_low", "usual_high", "contribution")


@dataclass(frozen=True)
class Explainer:
    density: Density | Fleet
    usual: Floats
    #: How many features are named.
    count: int

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        own = [("feature", pa.string()), *((name, pa.float64()) for name in _NUMBERS)]
        return [(f"top{rank}_{name}", kind) for rank in range(1, self.count + 1) for name, kind in own]

    def contributions(self, rows: Rows, devices: Any) -> Iterator[tuple[Floats, Floats]]:
        """The rows' inputs and every feature's contribution, a piece at a time."""
        for places, x in rows.chunks():
            if isinstance(self.density, Fleet):
                yield x, fleet_contributions(self.density, x, devices[places].astype(np.intp), rows.batching)
            else:
                yield x, contributions(self.density, x, rows.batching)

    def _usual(self, places: NDArray[np.intp], devices: Any) -> Floats:
        if not isinstance(fleet := self.density, Fleet):
            return self.usual[:, places]
        own = places, devices.astype(np.intp)[:, None]
        if fleet.usual is not None:
            return fleet.usual[:, *own]
        return bell_range(Diagonal(fleet.margins.mean[own].ravel(), fleet.margins.variance[own].ravel())).reshape(
            2, *places.shape
        )

    def shift(self, x: Floats, devices: Any) -> Floats:
        """How far the season moves each feature's usual range."""
        if not isinstance(fleet := self.density, Fleet):
            return fleet.shaping.shift(x)
        found = np.empty((len(x), len(fleet.shaping.features)))
        for device, rows in by_device(devices):
            found[rows] = fleet.density(device).shaping.shift(x[rows])
        return found

    def _blame(self, rows: Rows, devices: Any) -> tuple[NDArray[np.intp], list[Floats]]:
        shaping, pieces, shifts, start = self.density.shaping, [], [], 0
        for x, each in self.contributions(rows, devices):
            pieces.append(blame(shaping, x, each, self.count))
            if shaping.season:
                own = None if devices is None else devices[start : (start := start + len(x))].astype(np.intp)
                shifts.append(np.take_along_axis(self.shift(x, own), pieces[-1].places, axis=1))
        found = Blame(*map(np.concatenate, zip(*pieces, strict=True)))
        usual = self._usual(found.places, devices) + (np.concatenate(shifts) if shifts else 0)
        return found.places, [found.values, *usual, found.contributions]

    def places(self, rows: Rows, devices: Any) -> NDArray[np.intp]:
        """The named features' places, or −1."""
        return self._blame(rows, devices)[0]

    def columns(self, rows: Rows, devices: Any) -> list[pa.Array]:
        """Null where a window has too few cells."""
        (places, numbers), names, columns = self._blame(rows, devices), texts(self.density.shaping.features), []
        for rank, own in enumerate(places.T):
            columns += [names.take(to_arrow(own, own >= 0)), *(to_arrow(each[:, rank], own >= 0) for each in numbers)]
        return columns

    def summaries(self, x: Floats, devices: Any) -> list[list[Summary]]:
        places, numbers = self._blame(Rows.of(x, CPU), devices)

        def one(row: int, rank: int) -> Summary:
            found: dict[str, Any] = {"feature": self.density.shaping.features[places[row, rank]]}
            return found | {
                name: json_number(float(each[row, rank])) for name, each in zip(_NUMBERS, numbers, strict=True)
            }

        return [[one(row, rank) for rank in range(self.count) if places[row, rank] >= 0] for row in range(len(x))]
