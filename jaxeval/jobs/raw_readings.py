"""Readings as batches of plain numbers and text, each with the start of its window."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from jaxeval.archive.archive import Archive
from jaxeval.archive.clock import Clock, epoch_unit
from jaxeval.archive.columns import numbers, texts, to_arrow
from jaxeval.archive.csv_header import SECONDS
from jaxeval.archive.features import Names, choose_features
from jaxeval.archive.groups import NO_GROUP, Groups, Members
from jaxeval.archive.labels import Labels
from jaxeval.archive.tasks import Task, finer, group_of, plan
from jaxeval.archive.zones import Repeats, floored, instants, is_absolute, micros
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner

MOST_METRICS = 100_000
#: Numbers that start under this are taken for seconds since the readings began.
_MOST_ORIGIN = 10_000
#: A window takes the highest of its readings' ranks: healthy, unverified, fault. By the code of their class.
_RANKS = np.array([0, 2, 1], np.int8)


@dataclass
class Readings:
    archive: Archive
    clock: Clock
    groups: Groups | None
    #: In a long table, the column that names each reading's metric. `features` is then just that of the values.
    metrics: Groups | None
    features: list[str]
    labels: Labels | None
    every: int
    #: The zone of times without offsets; and that which windows keep to, or None if there is only a wall clock.
    given_zone: str | None
    zone: str | None

    def _read(self, task: Task, _device: object) -> tuple[Any, ...]:
        times, alone = micros(self.clock, self.clock.read(task)), Members([NO_GROUP], np.zeros(task.rows, np.intp))
        if len(absolute := is_absolute(self.clock, task) | (set() if self.given_zone else {self.zone is not None})) > 1:
            raise InputError(f"Column {self.clock.name!r} of {self.archive.name} mixes times with and without offsets.")
        both = (
            (times, times)
            if absolute == {True} or not self.given_zone
            else instants(times, self.given_zone, self.archive.name)
        )
        values = [numbers(each).astype(np.float64, copy=False) for each in task.columns(self.features)]
        ranks = _RANKS[np.asarray(self.labels.read(task))] if self.labels else np.zeros(task.rows, np.int8)
        return times, both, *(each.read(task) if each else alone for each in (self.groups, self.metrics)), values, ranks

    def batches(self, runner: Runner, metrics: dict[str, int]) -> Iterator[pa.RecordBatch]:
        """It numbers the `metrics` as they come."""
        width, repeats = len(self.features), Repeats(self.archive.name)
        tasks = plan(self.archive, width, runner.slots, self.archive.nested_width(self.features))
        tasks = finer(tasks, 8 * width, runner.slots)
        for wall, (early, late), devices, kinds, values, ranks in runner.map(self._read, tasks, "Reading"):
            moments = early.copy()
            for row in np.flatnonzero(early != late).tolist():
                series = devices.names[devices.places[row]], kinds.names[kinds.places[row]]
                moments[row] = late[row] if repeats.is_later(series, int(wall[row])) else early[row]
            numbered = np.array([metrics.setdefault(name, len(metrics)) for name in kinds.names], np.int32)
            if len(metrics) > MOST_METRICS:
                raise InputError(f"{self.archive.name} has over {MOST_METRICS:,} metrics. Check --metric.")
            plain = [floored(moments, self.every, self.zone), moments, numbered[kinds.places], ranks]
            columns = [texts(devices.names).take(to_arrow(devices.places)), *map(to_arrow, plain)]
            yield pa.RecordBatch.from_arrays(
                [*columns, *(to_arrow(each, ~np.isnan(each)) for each in values)], schema=self.schema
            )

    @property
    def schema(self) -> pa.Schema:
        own = {
            "device": pa.string(),
            "start": pa.int64(),
            "moment": pa.int64(),
            "metric": pa.int32(),
            "rank": pa.int8(),
        }
        return pa.schema(own | {f"v{place}": pa.float64() for place in range(len(self.features))})


def long_columns(archive: Archive, metric: str | None, value: str | None) -> tuple[str, str] | None:
    if metric is None and not (archive.find("metric") and archive.find(value or "value")):
        if value is not None:
            raise InputError("--value is for a long table, with a column that names each metric. Give --metric too.")
        return None
    return archive.column(metric or "metric", "--metric"), archive.column(value or "value", "--value")


def describe_readings(
    archive: Archive,
    time_format: str | None,
    time: str,
    group: str | None,
    long: tuple[str, str] | None,
    labels: Labels | None,
    features: Names,
    exclude: Names,
    every: int,
    timezone: str | None,
) -> tuple[Readings, dict[str, str]]:
    if not archive.rows:
        raise InputError(f"{archive.name} has no rows. Give data with some readings.")
    clock, groups = Clock(archive, time), None if group is None else Groups(archive, group)
    roles = {clock.name: "time", groups and groups.name: "group", labels and labels.name: "label"}
    if long:
        features, exclude, roles[long[0]] = [long[1]], None, "metric"
    columns, left_out = choose_features(archive, features, exclude, roles)  # type: ignore[arg-type]
    zone = timezone or next((kind.tz for kind in archive.types[clock.name] if getattr(kind, "tz", None)), None)
    if zone is None and True in is_absolute(clock, group_of(plan(archive, 1, 1), 0)):
        zone = "UTC"
    if clock.numeric and time_format != SECONDS:
        times = clock.read(group_of(plan(archive, 1, 1), 0))
        if times.min() > _MOST_ORIGIN and epoch_unit(float(np.median(times))) is None:
            raise InputError(
                f"Column {clock.name!r} of {archive.name} holds {times[0]:.15g}, which is no time since 1970 "
                f"and may be a spreadsheet's date. Save it as dates, or give --time-format {SECONDS} if it is those."
            )
    metrics = Groups(archive, long[0]) if long else None
    return Readings(archive, clock, groups, metrics, columns, labels, every, timezone, zone), left_out
