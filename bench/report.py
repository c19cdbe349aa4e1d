"""Times what report.html adds to a command, beside `import jax`. It takes about 2 minutes."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from archives import archive
from timing import interleaved, print_table, process

DEVICES, CHUNK = 1000, 5_000_000
#: Runs a command and prints how long its page took, imports included. The difference between two whole processes of
#: half a minute would be mostly noise.
TIMED = """
import sys, time
from jaxeval.cli.main import main
from jaxeval.jobs import shown

def timed(*arguments, write=shown.write_report):
    start = time.perf_counter()
    write(*arguments)
    print(time.perf_counter() - start, file=sys.stderr)

shown.write_report = timed
main()
"""


def saved_scores(folder, rows):
    """A fleet's scores at one-minute windows, with 1% faults in incidents of ten."""
    path = folder / f"{rows}-fleet-scores.parquet"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    rng, length, draft = np.random.default_rng(0), max(rows // DEVICES, 1000), path.with_suffix(".tmp")
    schema = pa.schema({"device": pa.int32(), "time": pa.timestamp("s"), "score": pa.float32(), "fault": pa.bool_()})
    with pq.ParquetWriter(draft, schema, use_dictionary=["device"]) as writer:
        for start in range(0, rows, CHUNK):
            row = np.arange(start, min(start + CHUNK, rows))
            fault = np.repeat(rng.random(len(row) // 10 + 1) < 0.01, 10)[: len(row)]
            score = rng.standard_normal(len(row), np.float32) + np.float32(3) * fault
            writer.write_table(
                pa.table([row // length, 1_800_000_000 + 60 * (row % length), score, fault], schema=schema)
            )
    return draft.rename(path)


def jobs(folder, rows):
    sweep = ["sweep", saved_scores(folder, rows), "--label", "fault", "--score", "score", "--anomalous", "high"]
    yield "sweep", sweep
    yield "sweep by device and time", [*sweep, "--group", "device", "--time", "time"]
    yield "run, 4 features", ["run", archive(folder, rows, 4, "plain"), "--label", "fault", "--kind", "diagonal"]


def page_seconds(words):
    command = [sys.executable, "-c", TIMED, *map(str, words), "--json"]
    return [float(subprocess.run(command, check=True, capture_output=True, text=True).stderr.split()[-1])]


def measure(words, rounds):
    with tempfile.TemporaryDirectory() as out:
        calls = {
            "page": partial(page_seconds, [*words, "--out", out]),
            "jax": partial(process, [sys.executable, "-c", "import jax"]),
        }
        page, jax = (each[0] for each in interleaved(calls, rounds).values())
        size = (Path(out) / "report.html").stat().st_size
    return [f"{page:.2f}", f"{jax:.2f}", f"{page / jax:.2f}", f"{size / 1e6:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000_000])
    parser.add_argument("--rounds", type=int, default=3, help="Under a million rows; one round from there up.")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "jaxeval-bench")
    options = parser.parse_args()
    found = [
        [name, f"{rows:,}", *measure(words, options.rounds if rows < 1_000_000 else 1)]
        for rows in options.rows
        for name, words in jobs(options.folder, rows)
    ]
    print_table("What the report adds", ["", "windows", "page, s", "import jax, s", "ratio", "MB"], found)
