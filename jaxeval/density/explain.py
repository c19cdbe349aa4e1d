"""Each feature's contribution to a window's score.

Within a mode, the features share the window's squared distance in proportion to how odd each one is: its squared
deviation on its own, plus that given all the others. So one that moved alone always has the largest share, both
sides of a broken relation are named, and nothing depends on their order.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.density.density import Density, Standard
from jaxeval.density.fleet import Devices, Fleet, by_device
from jaxeval.density.modes import Modes, times
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Batching, Floats

_LEAST_SHARE = 1e-12


def constant_of(density: Density) -> float:
    """A window's score is this plus its contributions."""
    return (
        density.margins.peak + density.shaping.usual_slope + (float(density.modes.tops.max()) if density.modes else 0)
    )


def _joint(modes: Modes, seen: Standard, batching: Batching) -> Floats:
    holes, squares = seen.holes, np.zeros_like(seen.z)
    level, shares = modes.posterior(seen.z, holes, batching)
    for mode, (centred, _, _) in enumerate(modes.centred(seen.z, holes, batching)):
        if (some := shares[mode] > _LEAST_SHARE).any():
            rows: Any = slice(None) if some.all() else some
            own, precision = centred[rows], modes.precisions[mode]
            pulls = times(own, precision, batching)
            odd = own * own / np.diag(modes.covariances[mode]) + pulls * pulls / np.diag(precision)
            odd[holes.missing[rows]] = 0
            distance = shares[mode, rows] * np.einsum("ij,ij->i", own, pulls)
            squares[rows] += odd * (distance / np.maximum(odd.sum(axis=1), 1e-300))[:, None]
    squares[holes.missing] = 1
    squares *= -0.5
    # A rare or wide mode costs something that is no one feature's doing, so all share it.
    return squares + ((level - modes.tops.max() - squares.sum(axis=1)) / squares.shape[1])[:, None]


@np.errstate(over="ignore", invalid="ignore")
def contributions(density: Density, x: Floats, batching: Batching) -> Floats:
    """For a host matrix of inputs. They are NaN in an unscored window."""
    seen = density.standard(x)
    found = _joint(density.modes, seen, batching) if density.modes else seen.squares / -2
    if density.shaping.transforms:
        found += seen.slopes
    found[seen.infinite], found[seen.blank] = -np.inf, np.nan
    return found


def fleet_contributions(fleet: Fleet, x: Floats, devices: Devices, batching: Batching) -> Floats:
    """They sum to the score on the fleet's common scale, with no constant."""
    found = np.empty((len(x), len(fleet.shaping.features)))
    for device, rows in by_device(devices):
        density = fleet.density(device)
        found[rows] = (
            contributions(density, x[rows], batching) + (constant_of(density) - fleet.levels[device]) / found.shape[1]
        )
    return found


class Blame(NamedTuple):
    """Arrays of shape (windows, K), the lowest contribution first."""

    #: Among the features; −1 where fewer than K cells are present.
    places: NDArray[np.intp]
    #: Before any transform.
    values: Floats
    contributions: Floats


def blame(shaping: Shaping, x: Floats, found: Floats, count: int) -> Blame:
    """`found` has the contributions."""
    values, by_name = shaping.values(x), np.argsort(shaping.features)  # Ties go by name.
    left = np.where(np.isnan(values), np.inf, found).take(by_name, axis=1)
    rows, places = np.arange(len(x)), np.empty((len(x), count), np.intp)
    for rank in range(count):
        lowest = left.argmin(axis=1)
        places[:, rank] = np.where(left[rows, lowest] < np.inf, by_name[lowest], -1)
        left[rows, lowest] = np.inf
    return Blame(places, values[rows[:, None], places], found[rows[:, None], places])
