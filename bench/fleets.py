"""Times models by device, event curves and `windows`, and measures memory on shuffled rows."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from archives import ENCODINGS, GROUP_ROWS, archive
from timing import print_ratios, print_table, process, run_parts, warm

import jaxeval

ROWS, FEATURES, DEVICES = 2_000_000, 256, 10_000


def keys(places, devices=DEVICES):
    """Every device reports at each instant, in turn."""
    names = pa.array([f"server-{number:05}" for number in range(devices)])
    return {
        "device": names.take(places % devices),
        "time": pa.array(1_767_571_200 + places // devices * 300, pa.timestamp("s")),
    }


def fleet(folder, encoding, copies=1):
    """The standard archive with a device and a time. Several copies of it are in no order at all."""
    path = folder / f"fleet-{copies}x-{encoding}.parquet"
    if not path.exists():
        source = pq.ParquetFile(archive(folder, ROWS, FEATURES, encoding))
        places = np.random.default_rng(0).permutation(ROWS * copies) if copies > 1 else np.arange(ROWS)
        writer = None
        for number, some in enumerate(places.reshape(-1, GROUP_ROWS)):
            table = source.read_row_group(number % source.num_row_groups)
            table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | keys(some))
            writer = writer or pq.ParquetWriter(path.with_suffix(".tmp"), table.schema, **ENCODINGS[encoding])
            writer.write_table(table)
        writer.close()
        path.with_suffix(".tmp").rename(path)
    return path


def fit_and_sweep(path, **options):
    return jaxeval.sweep(path, label="fault", model=jaxeval.fit(path, label="fault", **options)).to_dict()


def with_polars(path):
    """Only the means and deviations by device, and the scores."""
    scan, names = pl.scan_parquet(path), [f"x{j}" for j in range(FEATURES)]
    own = (
        scan.filter(~pl.col("fault"))
        .group_by("device")
        .agg(pl.col(names).mean().name.suffix("m"), pl.col(names).std().name.suffix("s"))
    )
    z = [((pl.col(name) - pl.col(f"{name}m")) / pl.col(f"{name}s")) ** 2 for name in names]
    return (
        scan.join(own.collect(engine="streaming").lazy(), "device")
        .select(pl.sum_horizontal(z), "fault")
        .collect(engine="streaming")
    )


def groups(options):
    fits, sweeps = {}, {}
    for encoding in ENCODINGS:
        path = fleet(options.data, encoding)
        calls = {
            "jaxeval": partial(fit_and_sweep, group="device"),
            "pooled": fit_and_sweep,
            "Polars, by device": with_polars,
        }
        fits[encoding] = warm({name: (call, None) for name, call in calls.items()}, [path], options.rounds)
        model = jaxeval.fit(path, label="fault")

        def sweep(path, model=model, **options):
            return jaxeval.sweep(path, label="fault", model=model, **options).to_dict()

        calls = {
            "jaxeval": partial(sweep, group="device", time="time"),
            "--group alone": partial(sweep, group="device"),
            "neither": sweep,
        }
        sweeps[encoding] = warm({name: (call, None) for name, call in calls.items()}, [path], options.rounds)
    print_ratios(f"Fit and sweep with {DEVICES:,} interleaved devices, warm", fits)
    print_ratios("Sweep of a pooled model with --group and --time, warm", sweeps)


def memory(options):
    path, rows = fleet(options.data, "zstd", 10), []
    with tempfile.TemporaryDirectory() as out:
        common = [path, "--label", "fault", "--group", "device", "--time", "time"]
        for job, more in {
            "fit": ["--out", f"{out}/m"],
            "sweep": ["--model", f"{out}/m", "--choose", "alerts-per-day=100"],
        }.items():
            seconds, peak = process([sys.executable, "-m", "jaxeval", job, *common, *more])
            rows.append([job, f"{seconds:.0f}", f"{peak:,.0f}"])
    print_table(f"{10 * ROWS:,} shuffled rows, whole process", ["", "seconds", "peak MB"], rows)


def windows(options):
    cases = {}
    with tempfile.TemporaryDirectory() as out:
        for rows in (100_000, 10_000_000):
            rng, path = np.random.default_rng(0), Path(out) / "readings.parquet"
            times = pa.array(1_767_571_200 + np.arange(rows) // 100 * 15, pa.timestamp("s"))
            pq.write_table(
                pa.table(keys(np.arange(rows), 100) | {"time": times} | {f"x{j}": rng.random(rows) for j in range(8)}),
                path,
            )
            means = ", ".join(f"avg(x{j})" for j in range(8))
            query = f"SELECT device, time_bucket(INTERVAL 5 MINUTE, time), {means} FROM '{path}' GROUP BY ALL"
            lazy = (
                pl.scan_parquet(path).group_by("device", pl.col("time").dt.truncate("5m")).mean().sort("device", "time")
            )
            calls = {
                "jaxeval": partial(jaxeval.windows, path, time="time", group="device", out=f"{out}/ours"),
                "DuckDB": partial(duckdb.execute, f"COPY ({query} ORDER BY 1, 2) TO '{out}/d.parquet'"),
                "Polars": partial(lazy.sink_parquet, f"{out}/p.parquet"),
            }
            cases[f"{rows:,} × 8"] = warm({name: (call, None) for name, call in calls.items()}, [], options.rounds)
    print_ratios("Readings to five-minute means, warm", cases)


if __name__ == "__main__":
    run_parts(__doc__, groups, memory, windows)
