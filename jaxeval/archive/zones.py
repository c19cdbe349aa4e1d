"""Wall-clock times to instants and windows. Times here are whole microseconds since 1970."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxeval.archive.clock import Clock, epoch_unit
from jaxeval.archive.columns import as_arrow, cast, is_text, numbers, plain_type, to_arrow
from jaxeval.archive.tasks import Task
from jaxeval.errors import InputError

Micros = NDArray[np.int64]
HOUR = 3_600_000_000
_WEEK, _MONDAY = 7 * 24 * HOUR, 4 * 24 * HOUR


def _plain(stamps: pa.Array) -> Micros:
    return numbers([pa.chunked_array([stamps.cast(pa.int64())])], floats=False)


def stamps(times: Micros, zone: str | None) -> pa.Array:
    return to_arrow(times).view(pa.timestamp("us", zone))


def check_zone(zone: str) -> None:
    try:
        pc.local_timestamp(stamps(np.zeros(1, np.int64), zone))
    except (pa.ArrowException, TypeError):
        raise InputError(f"--timezone {zone!r} is no time zone. Give one such as Europe/Berlin or UTC.") from None


def is_absolute(clock: Clock, task: Task) -> set[bool]:
    """Whether its times are instants, and not readings of a wall clock: for each of its pieces that has some."""
    found = set()
    for column in map(as_arrow, next(task.columns([clock.name]))):
        known, kind = column.drop_null(), plain_type(column.type)
        if len(known) and is_text(kind):
            found.add(
                pc.match_substring_regex(cast(known[:1], pa.large_string()), r":\d\d.*(Z|[+-]\d\d(:?\d\d)?)$")[
                    0
                ].as_py()
            )
        elif len(known):
            found.add(clock.numeric or getattr(kind, "tz", None) is not None)
    return found


def micros(clock: Clock, times: Any) -> Micros:
    """Numbers count from 1970 in the unit that their size implies, and else are seconds."""
    if clock.numeric and len(times):
        times = times * ((epoch_unit(float(np.median(times))) or 1.0) * 1e6)
    return np.rint(times.clip(-9e18, 9e18)).astype(np.int64)


def instants(wall: Micros, zone: str, place: str) -> tuple[Micros, Micros]:
    """The earlier and the later that each wall-clock time can be. They differ where the clocks went back."""
    try:
        naive = stamps(wall, None)
        early, late = (_plain(pc.assume_timezone(naive, zone, ambiguous=each)) for each in ("earliest", "latest"))
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{place} holds a time that the clocks of {zone} skipped ({str(error).splitlines()[0]}). Check --timezone."
        ) from None
    return early, late


class Repeats:
    """Tells the two passes through an hour apart, by the order in which each series' readings come."""

    def __init__(self, place: str) -> None:
        self._place = place
        #: For each series and night: its last time, the times seen, and whether it has gone back.
        self._state: dict[Any, tuple[int, set[int], bool]] = {}

    def is_later(self, series: Any, wall: int) -> bool:
        key = series, (wall + 12 * HOUR) // (24 * HOUR)
        last, seen, back = self._state.get(key, (wall, set(), False))
        if back and wall < last:
            raise InputError(
                f"{self._place} holds {np.datetime64(wall, 'us').astype('datetime64[s]')}, which came twice as the "
                "clocks went back, and its rows are not in order there. Sort them, or store times with their offsets."
            )
        later = back or wall < last or wall in seen
        seen.add(wall)
        self._state[key] = wall, seen, back or wall < last
        return later


def wall_clock(times: Micros, zone: str | None) -> Micros:
    return times if zone is None or not len(times) else _plain(pc.local_timestamp(stamps(times, zone)))


def floored(times: Micros, every: int, zone: str | None, steps: Any = 0) -> Micros:
    """The start of each instant's window, or of the one `steps` later. Windows keep to the zone's wall clock."""
    wall = wall_clock(times, zone)
    past = (wall - _MONDAY * (every % _WEEK == 0)) % every - steps * every
    if zone is None or HOUR % every == 0 or not len(times):
        return times - past
    return _plain(pc.assume_timezone(stamps(wall - past, None), zone, ambiguous="earliest", nonexistent="latest"))
