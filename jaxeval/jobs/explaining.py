"""The features that most lowered each window's score, as columns of a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.columns import texts, to_arrow
from jaxeval.density.density import Density
from jaxeval.density.explain import Blame, blame
from jaxeval.density.rows import Rows
from jaxeval.density.tiles import CPU, Floats
from jaxeval.summary import Summary, json_number

#: How many features a run names for each alert.
NAMED = 3
_NUMBERS = ("value", "usual_low", "usual_high", "contribution")


@dataclass(frozen=True)
class Explainer:
    density: Density
    usual: Floats
    #: How many features are named.
    count: int

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        own = [("feature", pa.string()), *((name, pa.float64()) for name in _NUMBERS)]
        return [(f"top{rank}_{name}", kind) for rank in range(1, self.count + 1) for name, kind in own]

    def _blame(self, rows: Rows) -> tuple[NDArray[np.intp], list[Floats]]:
        pieces = [blame(self.density, x, self.count, rows.batching) for _, x in rows.chunks()]
        found = Blame(*map(np.concatenate, zip(*pieces, strict=True)))
        return found.places, [found.values, *self.usual[:, found.places], found.contributions]

    def columns(self, rows: Rows) -> list[pa.Array]:
        """Null where a window has too few cells."""
        (places, numbers), names, columns = self._blame(rows), texts(self.density.shaping.features), []
        for rank, own in enumerate(places.T):
            columns += [names.take(to_arrow(own, own >= 0)), *(to_arrow(each[:, rank], own >= 0) for each in numbers)]
        return columns

    def summaries(self, x: Floats) -> list[list[Summary]]:
        places, numbers = self._blame(Rows.of(x, CPU))

        def one(row: int, rank: int) -> Summary:
            found: dict[str, Any] = {"feature": self.density.shaping.features[places[row, rank]]}
            return found | {
                name: json_number(float(each[row, rank])) for name, each in zip(_NUMBERS, numbers, strict=True)
            }

        return [[one(row, rank) for rank in range(self.count) if places[row, rank] >= 0] for row in range(len(x))]
