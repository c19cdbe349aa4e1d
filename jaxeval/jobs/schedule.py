"""A backtest's periods: where they begin, and which of them only warm up."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive import zones
from jaxeval.curves.pages import DAY
from jaxeval.curves.rules import PAGES, Rule
from jaxeval.density.season import DAYS
from jaxeval.errors import InputError
from jaxeval.jobs.seasons import DAY_MICROS, LEAST_CYCLES, Seasoning
from jaxeval.options import duration

MOST_PERIODS = 20_000
#: By default the warm-up is so many days, or so many periods if that is less.
_WARM_DAYS, _WARM_PERIODS = 4, 24
#: The days of scores that a threshold is chosen on: faults are rare, so a rule that counts them takes more.
_CHOOSE_DAYS, _CHOOSE_DAYS_ON_FAULTS = 7, 28
#: A small budget of pages takes as long as it needs to allow so many, up to the second so many days.
_CHOOSE_PAGES, _MOST_CHOOSE_DAYS = 10, 91


def _choose_days(rule: Rule) -> float:
    if rule.target and rule.target.figure == PAGES:
        return min(max(_CHOOSE_DAYS, _CHOOSE_PAGES / rule.target.value), _MOST_CHOOSE_DAYS)
    return _CHOOSE_DAYS_ON_FAULTS if rule.needs_labels else _CHOOSE_DAYS


def _seconds(value: Any, option: str) -> float:
    seconds, has_unit = duration(value, option)
    if not has_unit or seconds < 1:
        raise InputError(f"{option} is given {value!r}. Give a second or more with its unit, such as 6h, 1d or 2w.")
    return seconds


def spell_days(seconds: float) -> str:
    size, unit = (DAY, "day") if seconds >= DAY else (3600, "hour") if seconds >= 3600 else (60, "minute")
    return f"{seconds / size:.3g} {unit}{'s' * (f'{seconds / size:.3g}' != '1')}"


@dataclass(frozen=True)
class Schedule:
    """Spans are in periods."""

    #: The seconds in a period.
    every: float
    #: With windows in them: those before the first fit, and before the first threshold.
    first_fit: int
    warm_up: int
    #: What a refit looks back on (None: all), and what a threshold is chosen on.
    train: int | None
    choose: int
    #: Of alarm, before a device's new state counts as its baseline.
    settle: int

    @classmethod
    def of(
        cls, every: Any, warm_up: Any, train: Any, choose: Any, settle: Any, seasoning: Seasoning, rule: Rule
    ) -> "Schedule":
        period = _seconds(every, "--refit-every")

        def periods(value: Any, option: str, days: float = 0) -> int:
            return math.ceil((days * DAY if value is None else _seconds(value, option)) / period - 1e-9)

        cycles = LEAST_CYCLES * DAYS[seasoning.seasons[0]] if seasoning.required else 0
        # The first period may be nearly over when the data begins.
        least = periods(None, "", cycles) + 1 if cycles else 1
        warm = periods(warm_up, "--warm-up", _WARM_DAYS)
        if warm_up is None:
            warm = max(min(warm, _WARM_PERIODS), 2)
            warm = max(warm, least + warm // 2)
        elif warm <= least:
            raise InputError(
                f"--warm-up {warm_up} is too short. It needs {spell_days((least + 1) * period)}: "
                f"{spell_days(least * period)} for a first fit, and one period to choose a threshold on."
            )
        trailing = None if train is None else periods(train, "--train-span")
        if trailing is not None and trailing * period < cycles * DAY:
            raise InputError(f"--train-span {train} is too short for this season, which needs {cycles} days.")
        chosen = periods(choose, "--choose-span", _choose_days(rule))
        first = max(warm - min(warm // 2, chosen), least)
        return cls(period, first, warm, trailing, chosen, max(periods(settle, "--settle"), 2))

    @property
    def day(self) -> int:
        """The periods in a day, or 1."""
        return math.ceil(DAY / self.every - 1e-9)

    def edges(self, first: int, last: int, zone: str | None) -> zones.Micros:
        """Each period's start and the last one's end. Periods of whole days follow the wall clock."""
        if (last - first) / 1e6 / self.every >= MOST_PERIODS:
            ends = " to ".join(str(np.datetime64(each, "us").astype("datetime64[D]")) for each in (first, last))
            raise InputError(
                f"From {ends} there are over {MOST_PERIODS:,} periods. Raise --refit-every, or narrow it with --where."
            )
        return edges(first, last, min(round(self.every * 1e6), 1000 * 365 * DAY_MICROS), zone)

    def require(self, filled: int, place: str) -> None:
        if filled <= self.warm_up:
            raise InputError(
                f"{place} has windows in {filled:,} period{'s' * (filled != 1)} of {spell_days(self.every)}, and this "
                f"backtest needs {self.warm_up + 1:,} ({spell_days((self.warm_up + 1) * self.every)}): "
                f"{self.first_fit:,} for a first fit, {self.warm_up - self.first_fit:,} to choose a threshold on and "
                "1 to measure. Give more data, or a shorter --warm-up or --refit-every."
            )


def edges(first: int, last: int, step: int, zone: str | None) -> NDArray[np.int64]:
    """Steps from the midnight before `first`, as far as they reach round both."""
    steps, start = np.arange((last - first + 2 * DAY_MICROS) // step + 2), np.array([first])
    if step % DAY_MICROS:
        midnight = int(zones.floored(start, DAY_MICROS, zone)[0])
        found = first - (first - midnight) % step + steps[: (last - first) // step + 3] * step
    else:
        found = zones.floored(start.repeat(len(steps)), DAY_MICROS, zone, steps * (step // DAY_MICROS))
    return found[: found.searchsorted(last, "right") + 1]
