"""Seasons: the options that ask for one, what the data allows, and each window's slot."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive import zones
from jaxeval.archive.archive import Archive
from jaxeval.archive.clock import Clock, epoch_unit, time_columns
from jaxeval.archive.columns import is_text
from jaxeval.archive.labels import FAULT
from jaxeval.archive.tasks import Task, group_of, plan
from jaxeval.density.rows import columns_of
from jaxeval.density.season import DAY, DAYS, SLOTS, WEEK, Cycle
from jaxeval.density.tiles import Cells
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.source import Reader, Source
from jaxeval.jobs.split import TRAIN, Deal, Split

DAY_MICROS = 24 * zones.HOUR
#: A season needs this many of its cycles. The first and last window may lie a tenth less apart.
LEAST_CYCLES = 2
_NONE, _AUTO = "none", "auto"


def to_micros(times: NDArray[np.float64], clock: Clock) -> zones.Micros:
    if clock.numeric and len(times) and epoch_unit(float(times[0])) is None:
        raise InputError(
            f"Column {clock.name!r} holds {times[0]:g}, which does not tell the time of day. "
            "Store it as timestamps, or as numbers that count from 1970."
        )
    return zones.micros(clock, times)


def days_between(first: float, last: float, clock: Clock) -> float:
    return float(np.ptp(to_micros(np.array([first, last]), clock))) / DAY_MICROS


def week_slots(micros: zones.Micros, zone: str | None) -> NDArray[np.float32]:
    # 1970 began on a Thursday.
    slots = (zones.wall_clock(micros, zone) + 3 * DAY_MICROS) // (DAY_MICROS // SLOTS[DAY]) % SLOTS[WEEK]
    return slots.astype(np.float32)


class BoundCycle(Cycle):
    """A cycle that can be read from one archive."""

    clock: Clock
    #: Whether its times are instants, and not read off a wall clock already.
    absolute: bool

    @property
    def wall(self) -> str | None:
        """The zone to convert its times to."""
        return self.zone if self.absolute else None

    def read(self, task: Task) -> NDArray[np.float32]:
        return week_slots(to_micros(self.clock.read(task), self.clock), self.wall)


def bound_cycle(archive: Archive, time: str, zone: str | None) -> BoundCycle:
    """Without a `zone`, instants keep to that of their column, or to UTC."""
    clock = Clock(archive, time)
    kinds = archive.types[clock.name]
    own = next((kind.tz for kind in kinds if pa.types.is_timestamp(kind) and kind.tz), None)
    absolute = clock.numeric or own is not None
    if archive.rows and any(map(is_text, kinds)):
        absolute = any(zones.is_absolute(clock, group_of(plan(archive, 1, 1), 0)))
    cycle = BoundCycle.of(clock.name, zone or own or ("UTC" if absolute else None))
    cycle.clock, cycle.absolute = clock, absolute
    return cycle


def cells_of(reader: Reader, task: Task, *, narrow: bool) -> Cells:
    """The reader's columns, of which some may be cycles."""
    stored = [name for name in reader.columns if not isinstance(name, BoundCycle)]
    if len(stored) == len(reader.columns):
        return task.cells(stored, narrow=narrow)
    rest = columns_of(task.cells(stored, narrow=narrow))
    return (name.read(task) if isinstance(name, BoundCycle) else next(rest) for name in reader.columns)


def _span(reader: Reader, time: str, task: Task, _device: object, deal: Deal) -> tuple[float, float, bool]:
    times, codes = task.instants(time), reader.codes(task)
    fitted = (deal(task, codes) == TRAIN) & (codes != FAULT)
    ends = times.min(initial=np.inf, where=fitted), times.max(initial=-np.inf, where=fitted)
    return *ends, bool(np.isfinite(times).all())


@dataclass(frozen=True)
class Seasoning:
    """The options and, once they are `settled`, what training is to do about them."""

    #: The seasons to try. Without `required`, none at all is tried too.
    seasons: tuple[str, ...] = ()
    required: bool = False
    time: str | None = None
    zone: str | None = None
    #: Whole days from the first training window to the last.
    days: float = 0.0

    @classmethod
    def of(cls, season: Any, time: str | None, zone: str | None, *, choosing: bool) -> "Seasoning":
        name = (_AUTO if choosing else _NONE) if season is None else str(season).strip().lower()
        if name not in (*DAYS, _NONE, *[_AUTO] * choosing):
            raise InputError(f"--season is {season!r}. Give day, week or none. --kind auto tries them all.")
        if zone is not None:
            zones.check_zone(zone)
        return cls({_AUTO: (DAY, WEEK), _NONE: ()}.get(name, (name,)), name in DAYS, time, zone)

    @property
    def slots(self) -> int:
        """Those of the season that is required, or 0."""
        return SLOTS[self.seasons[0]] if self.required else 0

    def over(self, days: float, place: str) -> "Seasoning":
        """For training windows that span so many days."""
        seasons = tuple(name for name in self.seasons if days >= 0.9 * LEAST_CYCLES * DAYS[name])
        if self.required and not seasons:
            raise InputError(
                f"--season {self.seasons[0]} needs {LEAST_CYCLES * DAYS[self.seasons[0]]} days of training windows, "
                f"and those of {place} span {max(days, 0):.3g}. Give more data, or leave out --season."
            )
        return replace(self, seasons=seasons, days=round(days))

    def cycle(self, archive: Archive) -> BoundCycle | None:
        """None where no season is wanted, or `auto` has no time to go by."""
        found = time_columns(archive) if self.time is None else [self.time]
        if self.required and len(found) != 1:
            raise InputError(f"--season needs the time of each window of {archive.name}. Name the column with --time.")
        if not self.seasons or len(found) != 1 or not (self.required or archive.find(found[0])):
            return None
        return bound_cycle(archive, found[0], self.zone)

    def settled(self, cycle: BoundCycle, source: Source, split: Split, runner: Runner) -> "Seasoning":
        """It reads the times. Those that cannot be used rule out a season that is not required."""
        work, clock = partial(_span, source.reader, cycle.time), cycle.clock
        try:
            spans = list(runner.map(work, source.tasks, "Reading times", map(split.dealer, source.tasks)))
            for task in (task for task, (*_, whole) in zip(source.tasks, spans, strict=True) if not whole):
                clock.read(task)
            first, last = min([np.inf, *(each[0] for each in spans)]), max([-np.inf, *(each[1] for each in spans)])
            days = days_between(first, last, clock) if first <= last else 0.0
        except InputError:
            if self.required:
                raise
            days = 0.0
        return self.over(days, source.archive.name)
