"""A baseline that follows the time of day or week: an offset for each feature in each half-hour slot.

The slots' means are smoothed round the cycle by a Gaussian kernel. Each feature of each device takes the width with
the least estimated error on new days (Mallows' Cp), or no offsets at all. A week is a day plus what is left over, so
where data is thin every day has the same shape.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from jaxeval.density.grouped import host_moments, pooled_moments, slots_in
from jaxeval.density.moments import Moments
from jaxeval.density.tiles import Floats

DAY, WEEK = "day", "week"
#: The days in each season, and its slots.
DAYS = {DAY: 1, WEEK: 7}
SLOTS = {name: 48 * days for name, days in DAYS.items()}
#: The kernel's standard deviations, in slots.
_WIDTHS = (0.3, 0.6, 1.2, 2.5, 5.0)
#: An offset of 0 counts for this many visits to a slot. So gaps fade to the mean, and no fit is exact.
_PRIOR_VISITS = 0.1
_STEP_CELLS = 1 << 18


class Cycle(str):
    """The input that holds each window's slot of the week, from Monday. It is worked out from a time column."""

    time: str
    #: Whose wall clock the slots follow; None if the training times were read off one.
    zone: str | None

    @classmethod
    def of(cls, time: str, zone: str | None) -> Self:
        cycle = cls(f"slot of {time} in {zone}")
        cycle.time, cycle.zone = time, zone
        return cycle


def season_of(offsets: Floats | None) -> str | None:
    return None if offsets is None else next(name for name, slots in SLOTS.items() if slots == offsets.shape[-1])


def _smoothed(count: Floats, total: Floats, noise: Floats, visits: float) -> Floats:
    """For each row of slots, from their windows' count and sum, and the variance within a slot."""
    steps = np.arange(slots := count.shape[-1])
    apart = np.minimum((steps - steps[:, None]) % slots, (steps[:, None] - steps) % slots)
    # The windows of one visit are so alike that they count as one.
    alike = np.maximum(count / visits, 1)
    prior, best, least = _PRIOR_VISITS * alike.mean(axis=1, keepdims=True), np.zeros(count.shape), np.zeros(len(count))
    for width in _WIDTHS:
        kernel = np.where(apart < 6 * width, np.exp(-0.5 * (apart / width) ** 2), 0)
        weight = count @ kernel + prior
        offsets = total @ kernel / weight
        risk = (offsets * (count * offsets - 2 * total) + 2 * noise[:, None] * count * alike / weight).sum(axis=1)
        best[risk < least], least = offsets[risk < least], np.minimum(risk, least)
    return best


def _offsets(count: Floats, total: Floats, squares: Floats, days: float) -> Floats:
    """Each slot's count, and sums about the mean of its row."""

    def fitted(count: Floats, total: Floats, left: Floats, visits: float) -> Floats:
        within = np.maximum(left - (total * total / np.maximum(count, 1)).sum(axis=1), 0)
        freedom = count.sum(axis=1) - np.count_nonzero(count, axis=1)
        noise = np.where(freedom > 0, within / np.maximum(freedom, 1), left / np.maximum(count.sum(axis=1), 1))
        return _smoothed(count, total, noise, max(visits, 1))

    shape, left = (len(count), -1, SLOTS[DAY]), squares.sum(axis=1)
    offsets = fitted(count.reshape(shape).sum(axis=1), total.reshape(shape).sum(axis=1), left, days)
    if count.shape[1] == SLOTS[WEEK]:
        offsets = np.tile(offsets, DAYS[WEEK])
        left = left + (offsets * (count * offsets - 2 * total)).sum(axis=1)
        offsets += fitted(count, total - count * offsets, left, days / DAYS[WEEK])
    return offsets


@np.errstate(over="ignore", invalid="ignore")
def fit_offsets(by_slot: Moments, days: float) -> tuple[Floats, Moments]:
    """From moments whose last axis is the slots, over so many days: the offsets, and the moments of what they leave."""
    shape = by_slot.count.shape
    flat = Moments(*(each.reshape(-1, shape[-1]) for each in by_slot.arrays))
    offsets, left, step = np.empty(flat.count.shape), Moments.empty(len(flat.count)), _STEP_CELLS // shape[-1]
    for rows in (slice(start, start + step) for start in range(0, len(offsets), step)):
        some = Moments(*(each[rows] for each in flat.arrays))
        count, steps = some.count.astype(np.float64), some.mean - pooled_moments(some).mean[:, None]
        offsets[rows] = _offsets(count, count * steps, some.squares + count * steps * steps, days)
        left.count[rows], left.mean[rows], left.squares[rows] = pooled_moments(
            replace(some, mean=some.mean - offsets[rows])
        ).arrays
    return offsets.reshape(shape), Moments(*(each.reshape(shape[:-1]) for each in left.arrays))


def sample_offsets(values: Floats, week_slots: Floats, season: str, days: float) -> Floats:
    """Of shape (features, slots), from a sample on the host."""
    if not len(values):
        return np.zeros((values.shape[1], SLOTS[season]))
    return fit_offsets(host_moments(values.T, slots_in(week_slots, SLOTS[season]), SLOTS[season]), days)[0]
