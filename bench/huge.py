"""Sweeps of very many saved scores, checked against a count that needs no sort; and what keeping tasks costs a job.

Linux only. `sweeps` needs 9 GB of disk in --data and 17 GB in TMPDIR. SCALE=0.01 in the environment tries it small.
"""

import json
import math
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from archives import archive
from timing import interleaved, print_table, process, run_parts, seconds

import jaxeval

SCALE = float(os.environ.get("SCALE", 1))
CHUNK = 1 << 20
#: A prime, so that stepping by it visits every rank once.
STEP = 2_654_435_761
JAXEVAL = [sys.executable, "-m", "jaxeval"]


def chunks(count):
    return (np.arange(start, min(start + CHUNK, count), dtype=np.uint64) for start in range(0, count, CHUNK))


def is_fault(ranks, count, share):
    """By a hash of the rank, and likelier where the score is low."""
    mixed = ranks * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)) / 2**53 < 2 * share * (1 - ranks / count)


def write_scores(path, count, share):
    """All distinct, in scattered order."""
    schema = pa.schema([("score", pa.float64()), ("fault", pa.bool_())])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for rows in chunks(count):
            ranks = rows * np.uint64(STEP) % np.uint64(count)
            writer.write_table(pa.table([ranks / count, is_fault(ranks, count, share)], schema=schema))


def counted(count, share):
    """The counts at the best F1, and both areas, by going through the ranks in order."""
    faults = sum(int(is_fault(ranks, count, share).sum()) for ranks in chunks(count))
    caught, pairs, precisions, best = 0, 0, [], (0.0, 0, 0)
    for ranks in chunks(count):
        alerts = ranks[is_fault(ranks, count, share)].astype(np.int64) + 1
        if len(alerts):
            tp = caught + np.arange(1, len(alerts) + 1)
            caught, pairs = tp[-1], pairs + int((count - faults - (alerts - tp)).sum())
            precisions.append((tp / alerts).sum())
            top = (f1 := 2 * tp / (alerts + faults)).argmax()
            best = max(best, (f1[top], -int(tp[top]), int(alerts[top] - tp[top])))
    tp, fp = -best[1], best[2]
    areas = [pairs / faults / (count - faults), math.fsum(precisions) / faults]
    return [tp, fp, faults - tp, count - faults - fp], areas


def sweeps(options):
    rows = []
    options.data.mkdir(parents=True, exist_ok=True)
    for count, share in [(round(1e9 * SCALE), 0.01), (round(2e8 * SCALE), 0.5)]:
        with tempfile.TemporaryDirectory(dir=options.data) as folder:
            write_scores(data := Path(folder, "scores.parquet"), count, share)
            words = ["--score", "score", "--anomalous", "low", "--label", "fault", "--out", folder]
            elapsed, peak = process([*JAXEVAL, "sweep", data, *words])
            found = json.loads(Path(folder, "summary.json").read_text())
        cells, areas = counted(count, share)
        assert [found["chosen"][name] for name in ("tp", "fp", "fn", "tn")] == cells
        error = np.abs(np.subtract([found["roc_auc"], found["average_precision"]], areas)).max()
        assert error < 1e-13
        rows.append([f"{count:,}", f"{found['faults']:,}", f"{elapsed:.1f}", f"{peak:,.0f}", f"{error:.0e}"])
    print_table("Saved scores, whole process", ["scores", "faults", "seconds", "peak MB", "error of the areas"], rows)


def checkpoints(options):
    rows = []
    for count, features in [(2_000_000, 256), (20_000_000, 8)]:
        data = archive(options.data, round(count * SCALE), features, "snappy")
        model = jaxeval.fit(data, label="fault")

        def timed(job, setting):
            os.environ["JAXEVAL_RESUME_AFTER"] = setting
            return seconds(job, [])

        with tempfile.TemporaryDirectory() as folder:
            for name, job in {
                "fit": partial(jaxeval.fit, data, label="fault"),
                "score": partial(jaxeval.score, data, model=model, out=Path(folder, "scores.parquet")),
                "sweep": partial(jaxeval.sweep, data, model=model, label="fault"),
            }.items():
                timed(job, "0")
                found = interleaved({each: partial(timed, job, each) for each in ("never", "0")}, options.rounds)
                (without,), (kept,) = found.values()
                case = f"{name}, {round(count * SCALE):,} × {features}"
                rows.append([case, f"{without:.2f}", f"{kept:.2f}", f"{kept / without:.2f}"])
    print_table("Keeping every task, warm", ["seconds", "none kept", "all kept", "ratio"], rows)


if __name__ == "__main__":
    run_parts(__doc__, sweeps, checkpoints)
