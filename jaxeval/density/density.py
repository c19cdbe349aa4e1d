"""A fitted density of any kind: the features' shaping, each one's own Gaussian, and the modes that join them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.density import diagonal, grouped
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.holes import Holes
from jaxeval.density.modes import Modes, log_sum
from jaxeval.density.rows import Rows, columns_of
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import CPU, Batching, Cells, Floats

KINDS = DIAGONAL, FULL, MIXTURE = "diagonal", "full", "mixture"

#: A z beyond this counts as infinite, since products of it would overflow.
_LARGEST = 1e140
#: What a core spends on a freshly decoded cell, on transforming one, and on one multiply-add (docs/benchmarks.md).
CELL_SECONDS, _TRANSFORM_SECONDS, _PRODUCT_SECONDS = 1.5e-9, 25e-9, 0.07e-9


def cell_seconds(features: int, modes: int, transformed: int = 0) -> float:
    return (
        CELL_SECONDS * (1 + modes) + _PRODUCT_SECONDS * features * modes + _TRANSFORM_SECONDS * transformed / features
    )


@dataclass(frozen=True)
class Standard:
    """A host matrix of inputs as a density sees it."""

    #: NaN where a cell is missing or infinite.
    z: Floats
    holes: Holes
    infinite: NDArray[np.bool_]
    blank: Any
    #: How far each log-slope is from its usual one.
    slopes: Floats

    @property
    def squares(self) -> Floats:
        """Each z², or its expected value where the cell is missing."""
        return np.where(np.isnan(self.z), 1, self.z**2)


@dataclass(frozen=True)
class Density:
    kind: str
    shaping: Shaping
    margins: Diagonal
    modes: Modes | None = None

    @property
    def by_column(self) -> bool:
        """Whether it can score a few columns at a time."""
        return self.modes is None and self.shaping.direct

    @property
    def mode_count(self) -> int:
        return len(self.modes or [0])

    @property
    def cell_seconds(self) -> float:
        return cell_seconds(len(self.shaping.features), len(self.modes or ()), len(self.shaping.transforms))

    def sigma_level(self, k: float) -> float | None:
        """The score at μ ± kσ, if the density is one bell over one feature."""
        return None if self.kind == MIXTURE or self.shaping.transforms else self.margins.sigma_level(k)

    def only(self, places: NDArray[np.intp]) -> "Density":
        """Its marginal over these features."""
        modes = self.modes and self.modes.only(places)
        return Density(self.kind, self.shaping.only(places), self.margins.only(places), modes)

    def loosened(self, margins: Diagonal) -> "Density":
        """A feature that was constant in its sample takes these margins, which are of all the rows."""
        own = self.margins
        mean, variance = np.where(own.varies, [own.mean, own.variance], [margins.mean, margins.variance])
        return replace(self, margins=Diagonal(mean, variance))

    def standard(self, x: Floats) -> Standard:
        values, slopes = self.shaping.on_host(x)
        z = self.margins.standard(values)
        infinite = np.abs(z) > _LARGEST
        z[infinite] = np.nan
        missing = np.isnan(z)
        return Standard(
            z, Holes(missing if self.modes else missing[:0]), infinite, np.isnan(values).all(axis=1), slopes
        )

    def _careful(self, x: Floats, batching: Batching) -> Floats:
        """Scores rows that have missing or infinite cells."""
        seen = self.standard(x)
        if self.modes:
            scores = self.modes.posterior(seen.z, seen.holes, batching).level
        else:
            scores = seen.squares.sum(axis=1) / -2
        scores += self.margins.peak + self.shaping.usual_slope + seen.slopes.sum(axis=1)
        return np.where(seen.blank, np.nan, np.where(seen.infinite.any(axis=1), -np.inf, scores))

    def _quick(self, rows: Rows) -> Iterator[Any]:
        """Each tile's scores, which are not finite for a row that needs care."""
        batching, xp = rows.batching, rows.batching.xp
        levels = self.modes.levels(self.margins, batching) if self.modes else None
        for _, tile in rows:
            values, slopes = self.shaping(tile, batching)
            level = log_sum(xp, levels(values)) if levels else xp.asarray(self.margins.squares(values, batching)) / -2
            yield level + (slopes + self.margins.peak)

    @np.errstate(over="ignore", invalid="ignore")
    def tiles(self, rows: Rows) -> list[Any]:
        """The rows' scores in pieces, of which the last may be padded."""
        xp, pieces = rows.batching.xp, list(self._quick(rows))
        if xp is not np and all(xp.isfinite(piece).all() for piece in pieces):
            return pieces
        scores = np.concatenate(pieces)[: rows.count]
        for places, x in rows.chunks(np.flatnonzero(~np.isfinite(scores))):
            scores[places] = self._careful(x, rows.batching)
        return [scores]

    def streamed(self, cells: Cells, count: int, batching: Batching) -> list[Any]:
        """The same for a diagonal one with a season, a few columns at a time."""
        assert self.shaping.offsets is not None
        alone = replace(self.margins, mean=self.margins.mean[:, None], variance=self.margins.variance[:, None])
        offsets, devices = self.shaping.offsets[:, None], np.zeros(count, np.intp)
        return [self.margins.peak - grouped.squares(alone, columns_of(cells), devices, batching, offsets) / 2]

    def scores(self, x: Floats) -> Floats:
        """Of a sample on the host."""
        if not len(x):
            return np.empty(0)
        return self.tiles(Rows.of(x, CPU))[0] if self.modes and self.shaping.direct else self._careful(x, CPU)


#: A density, and its inputs' places among the columns that are read.
Placed = tuple[Density, Sequence[int]]


def log_densities(
    models: Sequence[Placed], cells: Cells, width: int, count: int, batching: Batching
) -> list[list[Any]]:
    """Each model's scores from one reading of `width` columns, in tiles of which the last may be padded."""
    (first, own), found = models[0], dict[int, list[Any]]()
    if len(models) == 1 and first.by_column and first.shaping.cycle and list(own) == list(range(width)):
        return [first.streamed(cells, count, batching)]
    plain = {n: (each.margins, own) for n, (each, own) in enumerate(models) if each.shaping.idle and not each.modes}
    if len(plain) < len(models):
        rows = Rows(cells, count, batching)
        found = {n: model.tiles(rows.only(places)) for n, (model, places) in enumerate(models) if n not in plain}
        cells = rows.cells
    if plain:
        found |= zip(plain, diagonal.log_densities([*plain.values()], cells, width, count, batching), strict=True)
    return [found[n] for n in range(len(models))]
