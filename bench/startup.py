"""Whole processes that do little work, against importing JAX; and sweeps of scores that are unlike the usual ones."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from archives import scores
from contenders import JOBS
from timing import interleaved, print_ratios, print_table, process, run_parts, warm

DEMO = Path(__file__).parent.parent / "data"


def startup(options):
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table(scores(100_000), ["s", "fault"]), saved := Path(folder, "scores.parquet"))
        jaxeval = ["-m", "jaxeval"]
        commands = {
            "import jax": ["-c", "import jax"],
            "--help": [*jaxeval, "--help"],
            "sweep of 100,000": [*jaxeval, "sweep", saved, "--label", "fault", "--score", "s", "--anomalous", "high"],
            "run on the demo data": [*jaxeval, "run", DEMO, "--label", "fault", "--out", Path(folder, "run")],
        }
        calls = {name: partial(process, [sys.executable, *words]) for name, words in commands.items()}
        interleaved(calls, 1)
        found = {name: seconds for name, (seconds, _) in interleaved(calls, options.rounds).items()}
    rows = [[name, f"{seconds:.2f}", f"{seconds / found['import jax']:.2f}"] for name, seconds in found.items()]
    print_table("Whole processes, second time", ["", "seconds", "÷ import jax"], rows)


def shapes(options, count=10_000_000):
    rng, cases = np.random.default_rng(0), {}
    for share in (0.0001, 0.5):
        fault = rng.random(count) < share
        values = rng.standard_normal(count) + 2.5 * fault
        for name, each in {"distinct": values, "rounded": values.round(1)}.items():
            cases[f"{share:.2%} faults, {name}"] = warm(JOBS["sweep_scores"], (each, fault), options.rounds)
    print_ratios(f"sweep_scores, {count:,}, warm", cases)


if __name__ == "__main__":
    run_parts(__doc__, startup, shapes)
