"""Labelling windows from a table of incidents."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive, open_archive
from jaxeval.archive.clock import Clock
from jaxeval.archive.columns import distinct_text
from jaxeval.archive.csv_header import Hints
from jaxeval.archive.files import stem
from jaxeval.archive.groups import NO_GROUP, Groups
from jaxeval.archive.tasks import Task, plan
from jaxeval.archive.zones import Micros, instants, is_absolute, micros
from jaxeval.errors import InputError, listing

_FOREVER = np.iinfo(np.int64).max


def _from_json(path: str, group: str) -> dict[str, list[Any]]:
    """A list of [start, end], or such a list for each device or file."""
    try:
        found = json.loads(Path(path).expanduser().read_bytes())
        named = found if isinstance(found, dict) else {None: found}
        rows = [(name, start, end) for name, spans in named.items() for start, end in spans]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f'Cannot read {path} ({error}). Give [[start, end], …] or {{"device": [[start, end], …]}}.'
        ) from error
    return {name: [row[place] for row in rows] for place, name in enumerate((group, "start", "end"))}


def _ends(archive: Archive, task: Task, name: str, zone: str | None, absolute: bool) -> Micros:
    """An incident without an end is still going on."""
    clock = Clock(archive, archive.column(name, "--incidents"))
    times = clock.read(task) if name == "start" else task.instants(clock.name)
    known, found = np.isfinite(times), np.full(task.rows, _FOREVER)
    found[known], own = micros(clock, times[known]), is_absolute(clock, task)
    if own == {False} and zone:
        found[known] = instants(found[known], zone, archive.name)[name == "end"]
    elif own and own != {absolute}:
        raise InputError(
            f"The times of {archive.name} and those of the readings must both have offsets, or neither. "
            "Say where the others were taken with --timezone."
        )
    return found


class IncidentTable:
    """From `start` up to but not including `end`; an instant marks its own window."""

    def __init__(
        self,
        given: Any,
        readings: Archive,
        group: str | None,
        time_format: str | None,
        zone: str | None,
        absolute: bool,
    ) -> None:
        path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        keyed = bool(path and path.lower().endswith(".json"))
        given = _from_json(str(path), group or "device") if keyed else given
        hints = Hints(["start", "end"], [group] if group else [], time_format)
        archive, spans = open_archive(given, hints=hints)[0], list[tuple[str, int, int]]()
        archive.name = archive.name if archive.files else path or "the incidents"
        column = archive.find(group or "device") if group or keyed else None
        if (
            group
            and not column
            and (others := [name for name in archive.types if "device" in name.lower() or "host" in name.lower()])
        ):
            raise InputError(
                f"{archive.name} has {listing(others)} but no column {group!r}. Name it as in the readings."
            )
        files = {name: stem(file) for file in readings.files for name in (os.path.basename(file), stem(file))}
        for task in plan(archive, 3, 1):
            names, index = Groups(archive, column).read(task) if column else ([NO_GROUP], np.zeros(task.rows, np.intp))
            ends = (_ends(archive, task, name, zone, absolute).tolist() for name in ("start", "end"))
            spans += zip((names[place] for place in index), *ends, strict=True)
        self._spans: dict[str, list[tuple[int, int, int]]] = {}
        for number, (name, start, end) in enumerate(spans):
            if end < start:
                raise InputError(f"Incident {number + 1} of {archive.name} ends before it starts. Mend it.")
            if group or name == NO_GROUP or name in files:  # Without groups, a name picks out a file.
                key = NO_GROUP if not group else files.get(name, name) if keyed else name
                self._spans.setdefault(key, []).append((number, start, max(end, start + 1)))
        self.used = np.zeros(len(spans), np.bool_)

    def faults(self, devices: pa.ChunkedArray, starts: Micros, ends: Micros) -> NDArray[np.bool_]:
        """Of windows in order of device and time. An incident without a device is the whole fleet's."""
        (names, index), found = distinct_text(devices), np.zeros(len(starts), np.bool_)
        firsts = np.flatnonzero(np.diff(index, prepend=-1)).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(index)], strict=True):
            for number, start, end in (
                each for name in {names[index[first]], NO_GROUP} for each in self._spans.get(name, [])
            ):
                low, high = (
                    first + ends[first:stop].searchsorted(start, "right"),
                    first + starts[first:stop].searchsorted(end),
                )
                found[low:high] = True
                self.used[number] |= high > low
        return found
