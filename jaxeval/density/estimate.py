"""Densities fitted to a sample that is in memory."""

from collections.abc import Sequence

import numpy as np

from jaxeval.density.density import DIAGONAL, FULL, MIXTURE, Density
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.full import fit_full_rows
from jaxeval.density.mixture import fit_mixture
from jaxeval.density.modes import Modes
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Floats


@np.errstate(over="ignore", invalid="ignore")
def margins_of(values: Floats) -> Diagonal:
    """Of the finite cells. A feature that has none counts as constant."""
    finite = np.isfinite(values)
    counts = np.maximum(finite.sum(axis=0), 1)
    pivot = np.nan_to_num(values[finite.argmax(axis=0), np.arange(values.shape[1])], posinf=0, neginf=0)
    steps = np.where(finite, values - pivot, 0)
    shift = steps.sum(axis=0) / counts
    return Diagonal(pivot + shift, (np.where(finite, steps - shift, 0) ** 2).sum(axis=0) / counts)


def training_z(margins: Diagonal, values: Floats) -> Floats:
    """Infinite cells count as missing, and rows with no cell are left out."""
    finite = np.isfinite(values)
    return margins.standard(np.where(finite, values, np.nan)[finite.any(axis=1)])


def estimates(kinds: Sequence[str], shaping: Shaping, x: Floats, seed: int) -> dict[str, Density]:
    values = shaping.for_fitting().on_host(x)[0]
    margins = margins_of(values)
    modes: dict[str, Modes | None] = {DIAGONAL: None}
    if set(kinds) != {DIAGONAL}:
        z = training_z(margins, values)
        modes[FULL] = whole = fit_full_rows(z, margins.varies)
        if MIXTURE in kinds:
            modes[MIXTURE] = fit_mixture(z, margins.varies, seed, whole)
    return {kind: Density(kind, shaping, margins, modes[kind]) for kind in kinds}


def estimate(kind: str, shaping: Shaping, x: Floats, seed: int = 0) -> Density:
    return estimates([kind], shaping, x, seed)[kind]
