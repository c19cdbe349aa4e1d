"""Bounded samples of windows, drawn while a pass reads them.

A sample is the windows with the lowest keys, so it does not depend on how the rows were cut into tasks.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.labels import Codes
from jaxeval.archive.tasks import Task
from jaxeval.density.tiles import Floats
from jaxeval.jobs.split import draws

_LEAST_ROWS = 100
_SPARE = 1.2


def bounded(rows: int, cells: int, width: int) -> int:
    """A sample's size: fewer rows of wide data."""
    return min(rows, max(cells // width, _LEAST_ROWS))


def lots(task: Task, seed: int) -> NDArray[np.uint64]:
    """A key for each window. Steps of the golden ratio spread the lowest evenly, and keep time with no cycle."""
    keys = np.arange(task.start, task.start + task.rows, dtype=np.uint64)
    keys *= np.uint64(0x9E3779B97F4A7C15)
    keys += draws(seed, np.zeros(1, np.uint64))
    return keys


class Sample(NamedTuple):
    """Each array has an entry for each window."""

    #: How many windows it was drawn from.
    seen: int
    keys: NDArray[Any]
    #: Their places in the archive.
    rows: NDArray[np.intp]
    cells: Floats
    codes: Codes
    #: Whatever else the pass noted.
    about: dict[str, Floats]

    @property
    def size(self) -> int:
        return len(self.rows)

    def only(self, rows: Any) -> "Sample":
        about = {name: values[rows] for name, values in self.about.items()}
        return Sample(self.seen, self.keys[rows], self.rows[rows], self.cells[rows], self.codes[rows], about)


def joined(samples: Sequence[Sample]) -> Sample:
    if len(samples) == 1:
        return samples[0]
    keys, rows, cells, codes = (np.concatenate([each[n] for each in samples]) for n in range(1, 5))
    about = {name: np.concatenate([each.about[name] for each in samples]) for name in samples[0].about}
    return Sample(sum(each.seen for each in samples), keys, rows, cells, codes, about)


def _lowest(keys: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Their places in order. Ties go to the earlier."""
    if len(keys) <= count:
        return np.arange(len(keys))
    last = np.partition(keys, count - 1)[count - 1]
    chosen = keys < last
    chosen[np.flatnonzero(keys == last)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


class Picks(NamedTuple):
    """The rows of a task that a sample may want."""

    seen: int
    keys: NDArray[Any]
    rows: NDArray[np.intp]


def wanted_rows(picks: dict[str, Picks]) -> NDArray[np.intp]:
    return np.concatenate([np.empty(0, np.intp), *(each.rows for each in picks.values())])


def samples_of(
    task: Task, picks: dict[str, Picks], cells: Floats, codes: Codes, about: dict[str, Floats]
) -> dict[str, Sample]:
    """`cells` are of the wanted rows, and the rest of the whole task."""
    pieces = np.split(cells, np.cumsum([len(each.rows) for each in picks.values()], dtype=np.intp))
    return {
        name: Sample(seen, keys, task.start + rows, own, codes[rows], {key: each[rows] for key, each in about.items()})
        for (name, (seen, keys, rows)), own in zip(picks.items(), pieces, strict=False)
    }


class Quota(NamedTuple):
    size: int
    #: No key from this up is wanted.
    cut: Any = None

    @classmethod
    def among(cls, size: int, expected: float) -> "Quota":
        """For lots. With far fewer windows than `expected`, the sample falls short."""
        share = _SPARE * size / max(expected, 1)
        return cls(size, np.uint64(share * 2**64) if share < 1 else None)

    def picks(self, keys: NDArray[Any], eligible: NDArray[np.bool_]) -> Picks:
        rows = np.flatnonzero(eligible if self.cut is None else eligible & (keys < self.cut))
        rows = rows[_lowest(keys[rows], self.size)]
        return Picks(int(np.count_nonzero(eligible)), keys[rows], rows)


class Samplers:
    """Merges the tasks' samples, by name and in task order."""

    def __init__(self, **quotas: Quota) -> None:
        self._quotas = quotas
        self._held: dict[str, list[Sample]] = {name: [] for name in quotas}
        #: How many windows each was drawn from.
        self.seen = dict.fromkeys(quotas, 0)

    def quotas(self, tasks: Sequence[Task]) -> Iterator[dict[str, Quota]]:
        """For each task, as they stand when it is sent."""
        return (dict(self._quotas) for _ in tasks)

    def add(self, samples: dict[str, Sample]) -> None:
        for name, sample in samples.items():
            self._held[name].append(sample)
            self.seen[name] += sample.seen
            if sum(each.size for each in self._held[name]) >= 2 * self._quotas[name].size:
                self.get(name)

    def short(self, share: float) -> dict[str, Quota]:
        """Better quotas for the samples that have under this share of their size."""
        return {
            name: Quota.among(quota.size, self.seen[name])
            for name, quota in self._quotas.items()
            if sum(each.size for each in self._held[name]) < share * min(quota.size, self.seen[name])
        }

    def replace(self, others: "Samplers") -> None:
        """Takes over their samples."""
        self._held |= others._held
        self._quotas |= others._quotas

    def get(self, name: str) -> Sample | None:
        """In row order, or None if it is empty."""
        if not any(each.size for each in self._held.get(name, [])):
            return None
        every, size = joined(self._held[name]), self._quotas[name].size
        sample = every.only(_lowest(every.keys, size)) if every.size > size else every
        self._held[name] = [sample]
        if sample.size == size:
            self._quotas[name] = Quota(size, sample.keys.max())
        return sample
