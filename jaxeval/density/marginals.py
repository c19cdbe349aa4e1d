"""What the scores would be without each feature, from one pass over a sample."""

import numpy as np

from jaxeval.density.density import Density
from jaxeval.density.tiles import CPU, Floats


@np.errstate(over="ignore", invalid="ignore")
def without_each(density: Density, x: Floats) -> Floats:
    """A row of scores for each feature, up to a constant. Missing cells stand at their expected values."""
    seen = density.standard(x)
    if modes := density.modes:
        found = np.full(seen.z.shape, -np.inf)
        for top, precision, (centred, _, _) in zip(
            modes.tops, modes.precisions, modes.centred(seen.z, seen.holes, CPU), strict=True
        ):
            pulls, own = centred @ precision, np.diag(precision)
            whole = top - (centred * pulls).sum(axis=1, keepdims=True) / 2
            level = whole + pulls * pulls / (2 * own) - np.log(own) / 2
            near = level > found - 20
            found[near] = np.logaddexp(found[near], level[near])
    else:
        halves = seen.squares / 2
        found = halves - halves.sum(axis=1, keepdims=True)
    if density.shaping.transforms:
        found += seen.slopes.sum(axis=1, keepdims=True) - seen.slopes
    found[seen.infinite.sum(axis=1, keepdims=True) > seen.infinite] = -np.inf
    return np.ascontiguousarray(found.T)
