"""The `windows` job: raw readings to one row for each device and interval.

Tasks turn readings into plain numbers and text, and DuckDB groups and orders those out of core.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxeval.archive.archive import Where, fold, open_archive
from jaxeval.archive.columns import numbers, to_arrow
from jaxeval.archive.csv_header import Hints
from jaxeval.archive.features import Names, choose_features
from jaxeval.archive.files import FILE
from jaxeval.archive.labels import Positive, labels_of
from jaxeval.archive.outputs import PathLike, write_parquet
from jaxeval.archive.part import require_distinct
from jaxeval.archive.sql import database
from jaxeval.archive.staging import staged
from jaxeval.archive.tasks import plan
from jaxeval.archive.zones import check_zone, floored, stamps
from jaxeval.curves.spill import budget_bytes
from jaxeval.defaults import WINDOWS_MEMORY
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner, thread_count
from jaxeval.jobs.aggregates import Aggregates, group_rows, pivoted, sql_of
from jaxeval.jobs.answer import Answer
from jaxeval.jobs.incident_table import IncidentTable
from jaxeval.jobs.raw_readings import Readings, describe_readings, long_columns
from jaxeval.options import Settings, duration

WINDOWS_FILE = {"windows": "windows.parquet"}
_BATCH_CELLS, _LEAST_BATCH_ROWS = 2_000_000, 256


def windows(
    data: Any,
    *,
    time: str,
    out: PathLike,
    group: str | None = None,
    every: Any = "5m",
    aggregate: Settings = None,
    metric: str | None = None,
    value: str | None = None,
    label: str | None = None,
    positive: Positive = None,
    incidents: Any = None,
    timezone: str | None = None,
    time_format: str | None = None,
    features: Names = None,
    exclude: Names = None,
    where: Where = None,
    memory: int | str = WINDOWS_MEMORY,
    threads: int | None = None,
    progress: bool | None = None,
) -> Answer:
    """Writes `windows.parquet` into the folder `out`, in order of device and time.

    An interval with no reading has no row.
    """
    aggregates, (seconds, with_unit) = Aggregates(aggregate), duration(every, "--every")
    if not with_unit or not 1e-3 <= seconds <= 1e9:
        raise InputError(f"--every is {every!r}. Give a duration from 1ms up with its unit, such as 5m.")
    if label is not None and incidents is not None:
        raise InputError("--label and --incidents each say which windows are faults. Give one of them.")
    if timezone is not None:
        check_zone(timezone)
    step, threads = round(seconds * 1e6), thread_count(threads)
    hints = Hints([time], [*filter(None, (group, metric or "metric"))], time_format, label)
    others = [os.path.expanduser(incidents)] if isinstance(incidents, str | os.PathLike) else []
    with database(budget_bytes(memory), threads) as (connection, _), Runner(threads, progress) as runner:
        archive, _ = open_archive(data, None, where, hints, by_file=fold(group or "") == FILE, others=others)
        readings, left_out = describe_readings(
            archive,
            time_format,
            time,
            group,
            long_columns(archive, metric, value),
            labels_of(archive, label, positive),
            features,
            exclude,
            step,
            timezone,
        )
        name = readings.groups.name if readings.groups else None
        table = (
            None
            if incidents is None
            else IncidentTable(incidents, archive, name, time_format, timezone, readings.zone is not None)
        )
        with staged(out, WINDOWS_FILE, [*archive.files, *others]) as files:
            summary = _write(files["windows"], connection, readings, aggregates, table, runner, (features, exclude))
    notes = list(archive.notes)
    if table and not table.used.all():
        notes.append(
            f"{int((~table.used).sum()):,} of {len(table.used):,} incidents touch no window of these readings."
        )
    if group is None and len(archive.files) > 1:
        notes.append(f"{len(archive.files):,} files were read as one device. If each is its own, give --group {FILE}.")
    path = str(Path(out) / WINDOWS_FILE["windows"])
    return Answer(
        {
            "path": path,
            "readings": archive.rows,
            "every_seconds": seconds,
            **summary,
            "left_out": left_out,
            "notes": notes,
        },
        "windows",
    )


def _write(
    path: Path,
    connection: Any,
    readings: Readings,
    aggregates: Aggregates,
    incidents: IncidentTable | None,
    runner: Runner,
    chosen: tuple[Names, Names],
) -> dict[str, Any]:
    metrics: dict[str, int] = {}
    if readings.metrics:
        group_rows(
            connection,
            readings.schema,
            readings.batches(runner, metrics),
            [sql_of(each, "v0") for each in aggregates.names],
        )
        listed = open_archive({name: [0.0] for name in sorted(metrics)})[0]
        listed.name = f"column {readings.metrics.name!r} of {readings.archive.name}"
        names = choose_features(listed, chosen[0] or sorted(metrics), chosen[1], {})[0]
        columns = aggregates.columns(names)
    else:
        columns = aggregates.columns(readings.features)
        group_rows(
            connection,
            readings.schema,
            readings.batches(runner, metrics),
            [sql_of(each, f"v{place}") for _, place, each in columns],
        )
    rows = max(_BATCH_CELLS // max(len(columns), len(metrics)), _LEAST_BATCH_ROWS)
    reader = connection.sql("SELECT * FROM windows ORDER BY device, start").to_arrow_reader(rows)
    tables: Iterable[pa.Table] = (pa.Table.from_batches([batch]) for batch in reader)
    if readings.metrics:
        tables = pivoted(tables, [(metrics[names[place]], aggregates.names.index(each)) for _, place, each in columns])
    label = readings.labels.name if readings.labels else "fault" if incidents else None
    fields = [(readings.clock.name, pa.timestamp("us", readings.zone))]
    fields += [(readings.groups.name, pa.string())] if readings.groups else []
    fields += [(name, pa.float64()) for name, _, _ in columns] + ([(label, pa.bool_())] if label else [])
    require_distinct([name for name, _ in fields], "The table of windows")
    schema, counts = pa.schema(fields), np.zeros(2, np.int64)

    def finished(table: pa.Table) -> pa.Table:
        starts, ranks = (numbers([table[name]], floats=False) for name in ("start", "rank"))
        faults = (
            incidents.faults(table["device"], starts, floored(starts, readings.every, readings.zone, 1))
            if incidents
            else ranks == 2
        )
        counts[:] += [len(table), int(np.count_nonzero(faults))]
        own = [stamps(starts, readings.zone), *[table["device"]] * bool(readings.groups), *table.columns[4:]]
        return pa.Table.from_arrays(own + [to_arrow(faults, ranks != 1)] * bool(label), schema=schema)

    write_parquet(path, "windows", schema, map(finished, tables))
    if readings.labels and readings.labels.has_positive and not counts[1]:
        readings.labels.explain_no_faults(
            runner.map(readings.labels.values, plan(readings.archive, 1, 1), "Reading labels")
        )
    return {
        "windows": int(counts[0]),
        "devices": connection.execute("SELECT count(DISTINCT device) FROM windows").fetchone()[0],
        "faults": int(counts[1]) if label else None,
        "features": [name for name, _, _ in columns],
        "time": readings.clock.name,
        "group": readings.groups and readings.groups.name,
        "label": label,
    }
