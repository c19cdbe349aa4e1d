"""Awkward archives against the standard benchmark, and many small files against Polars.

Linux only. At full size it writes 13 GB to $TMPDIR/jaxeval-bench. ROWS=20000 in the environment gives a smoke test.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from archives import GROUP_ROWS, archive
from contenders import JOBS, LABEL
from timing import interleaved, print_ratios, print_table, process, run_parts, seconds, warm

import jaxeval

ROWS, FEATURES, WIDE = int(os.environ.get("ROWS", 2_000_000)), 256, 5000
#: Files, and the rows and features of each.
SMALL = [(ROWS // 200, 288, 12), (ROWS // 200, 200, 64)]


def rewritten(source, write, *args):
    """Another file's table as `write` stores it, unless that is there already."""
    path = source.with_stem(f"{source.stem}-{write.__name__}")
    if not path.exists():
        write(pq.read_table(source), path.with_suffix(".tmp"), *args)
        path.with_suffix(".tmp").rename(path)
    return path


def one_group(table, path):
    pq.write_table(table, path, row_group_size=len(table))


def missing(table, path):
    rng = np.random.default_rng(0)
    holed = [
        pa.array(column.to_numpy(), mask=rng.random(len(table), np.float32) < 0.05) for column in table.columns[:-1]
    ]
    pq.write_table(pa.table([*holed, table[LABEL]], table.column_names), path, row_group_size=GROUP_ROWS)


def files_of(table, folder, rows):
    folder.mkdir(exist_ok=True)
    for start in range(0, len(table), rows):
        pq.write_table(table[start : start + rows], folder / f"{start:09}.parquet")


def shapes(options):
    standard = archive(options.data, ROWS, FEATURES, "snappy")
    return {
        "standard": standard,
        "one row group": rewritten(standard, one_group),
        f"{WIDE:,} features": archive(options.data, ROWS * FEATURES // WIDE, WIDE, "snappy"),
        "5% missing cells": rewritten(standard, missing),
    }


def fitted(data, folder, kind="diagonal"):
    model = Path(folder) / f"{data.name}-{kind}.npz"
    jaxeval.fit(data, label=LABEL, kind=kind, out=model, progress=False)
    return model


def measure(title, job, files, models, rounds):
    """Warm seconds in this process, and the peak memory of a whole command."""
    calls = {name: partial(seconds, JOBS[job]["jaxeval"][0], (str(files[name]), models[name])) for name in files}
    interleaved(calls, 1)
    found, rows = interleaved(calls, rounds), []
    per_byte = {name: found[name][0] / files[name].stat().st_size for name in files}
    for name, data in files.items():
        more = ["--model", models[name]] if job == "sweep" else ["--out", models[name]]
        peak = process([sys.executable, "-m", "jaxeval", job, data, "--label", LABEL, *more])[1]
        size, ratio = data.stat().st_size / 1e6, per_byte[name] / per_byte["standard"]
        rows.append([name, f"{size:,.0f}", f"{found[name][0]:.2f}", f"{ratio:.2f}", f"{peak:,.0f}"])
    print_table(title, ["archive", "MB", "seconds", "per byte ÷ standard", "peak MB"], rows)


def awkward(options):
    files = shapes(options)
    with tempfile.TemporaryDirectory() as folder:
        models = {name: fitted(data, folder) for name, data in files.items()}
        for job in ("sweep", "fit"):
            measure(f"{job}, diagonal", job, files, models, options.rounds)
        files = {name: files[name] for name in ("standard", "one row group")}
        models = dict.fromkeys(files, fitted(files["standard"], folder, "full"))
        measure("sweep, full covariance", "sweep", files, models, 1)


def small(options):
    with tempfile.TemporaryDirectory() as folder:
        inputs = {}
        for count, rows, features in SMALL:
            data = rewritten(archive(options.data, count * rows, features, "snappy"), files_of, rows)
            inputs[f"{count:,} files of {rows} × {features}"] = str(data), fitted(data, folder)
        contenders = {name: JOBS["sweep"][name] for name in ("jaxeval", "Polars")}
        print_ratios("sweep, warm", {name: warm(contenders, each, options.rounds) for name, each in inputs.items()}, 2)


if __name__ == "__main__":
    run_parts(__doc__, awkward, small)
