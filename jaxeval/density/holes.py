"""Rows with missing cells, grouped so that a row that lacks k cells costs at most one k×k solve."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from jaxeval.density.tiles import Floats

#: The most numbers in one group's k×k matrices.
_GROUP_CELLS = 1 << 19
#: Rows that lack the same cells share a solve once that saves more than a call costs: rows × (k² + 30) above this.
_WORTH_SHARING = 2000

#: For each of p patterns, its r rows and its k missing places: shapes (p, r) and (p, k).
_Group = tuple[NDArray[np.intp], NDArray[np.intp]]


def _groups(missing: NDArray[np.bool_], counts: NDArray[np.intp]) -> Iterator[_Group]:
    rows = np.flatnonzero(counts)
    packed = np.ascontiguousarray(np.packbits(missing[rows], axis=1))
    _, pattern, alike = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True)
    shared = ((alike > 1)[pattern]) & (alike[pattern] * (counts[rows] ** 2 + 30) > _WORTH_SHARING)
    for number in np.unique(pattern[shared]):
        some = rows[pattern == number]
        yield some[None], np.flatnonzero(missing[some[0]])[None]
    rows = rows[~shared]
    for k in np.unique(counts[rows]).tolist():
        same, step = rows[counts[rows] == k], max(_GROUP_CELLS // k**2, 1)
        for start in range(0, len(same), step):
            some = same[start : start + step]
            yield some[:, None], np.nonzero(missing[some])[1].reshape(-1, k)


class Holes:
    def __init__(self, missing: NDArray[np.bool_]) -> None:
        self.missing, self.counts = missing, np.count_nonzero(missing, axis=1)
        self._groups = list(_groups(missing, self.counts)) if self.counts.any() else []

    def __bool__(self) -> bool:
        return bool(self._groups)

    def fill(
        self, centred: Floats, pulls: Floats, precision: Floats, spread: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Puts each missing cell's expected value into `centred`, which has 0 there. `pulls` is centred @ precision.

        Returns the log-determinant of each row's conditional covariance, and each cell's conditional variance.
        The covariances themselves are added up in `spread`.
        """
        volumes, doubts = np.zeros(len(centred)), np.zeros(centred.shape)
        for rows, places in self._groups:
            square, cells = (places[:, :, None], places[:, None, :]), (rows[:, :, None], places[:, None, :])
            covariances = np.linalg.inv(precision[square])
            centred[cells] = -(pulls[cells] @ covariances)
            volumes[rows] = np.linalg.slogdet(covariances)[1][:, None]
            doubts[cells] = np.diagonal(covariances, axis1=1, axis2=2)[:, None, :]
            if spread is not None:
                np.add.at(
                    spread.reshape(-1),
                    (square[0] * len(spread) + square[1]).ravel(),
                    covariances.ravel() * rows.shape[1],
                )
        return volumes, doubts
