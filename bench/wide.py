"""Times the main jobs over many shapes, types, writers and base rates, each beside its fastest peer and its floor.

It needs 35 GB of disk in --data and 16 GB of memory.
"""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from archives import archive, scores
from contenders import JOBS, LABEL, exact_curve, parameters, polars_fit, polars_sweep
from timing import interleaved, print_ratios, print_table, process, run_parts, warm

import jaxeval

#: Rows, features, encoding or writer, values and the share of faults.
LARGE = {
    "2M × 256": (2_000_000, 256, "snappy"),
    "2M × 256, plain": (2_000_000, 256, "plain"),
    "2M × 256, from Polars": (2_000_000, 256, "polars"),
    "2M × 256, from DuckDB": (2_000_000, 256, "duckdb"),
    "1M × 256, float64": (1_000_000, 256, "snappy", "float64"),
    "1M × 256, int64 counters": (1_000_000, 256, "snappy", "counters"),
    "2M × 256, rounded": (2_000_000, 256, "snappy", "rounded"),
    "250k × 2,000": (250_000, 2000, "snappy"),
    "20M × 8": (20_000_000, 8, "snappy"),
    "20M × 8, 0.01% faults": (20_000_000, 8, "snappy", "float32", 0.0001),
    "20M × 8, 50% faults": (20_000_000, 8, "snappy", "float32", 0.5),
}
SMALL = {
    "300k × 40": (300_000, 40, "snappy"),
    "10k × 256": (10_000, 256, "snappy"),
    "10k × 8": (10_000, 8, "snappy"),
}
COMMAND = [sys.executable, "-m", "jaxeval"]
IMPORT = [sys.executable, "-c", "import jax"]


def _model(data, folder):
    jaxeval.fit(data, label=LABEL, out=Path(folder) / "model.npz", progress=False)
    return Path(folder) / "model.npz"


def _job(job, options, shapes, peers):
    """Each case's seconds, and each peer's over jaxeval's."""
    rows, ratios = [], []
    for case, shape in shapes.items():
        with tempfile.TemporaryDirectory() as folder:
            data = str(archive(options.data, *shape))
            contenders = {name: JOBS[job][name] for name in ("jaxeval", *peers)}
            found = warm(contenders, (data, _model(data, folder)), options.rounds * (5 if case in SMALL else 1))
        own = [found[name][0] / found["jaxeval"][0] for name in peers]
        rows.append([case, f"{found['jaxeval'][0]:.3f}", *(f"{each:.2f}" for each in own)])
        ratios += [own] * (case in LARGE)
    mean = [
        "**geometric mean, large**",
        "",
        *(f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True)),
    ]
    print_table(f"{job}, warm", ["", "jaxeval, s", *(f"{name} ÷" for name in peers)], [*rows, mean])


def sweep(options):
    _job("sweep", options, LARGE | SMALL, ["Polars", "decode floor"])


def fit(options):
    _job("fit", options, LARGE | SMALL, ["Polars", "decode floor"])


def _some(*cases):
    return {case: (LARGE | SMALL)[case] for case in cases}


def score(options):
    _job("score", options, _some("2M × 256", "250k × 2,000", "20M × 8", "10k × 8"), ["Polars", "decode floor"])


def run(options):
    cases = _some("2M × 256", "2M × 256, plain", "20M × 8", "300k × 40", "10k × 8")
    _job("run", options, cases, ["Polars", "pandas + scikit-learn"])


def _numpy_sweep(x, fault, model):
    """In tiles that stay in the cache, and in float32."""
    mean, deviation = (each.astype(np.float32) for each in parameters(model)[1:])
    tiles = ((x[start : start + 512] - mean) / deviation for start in range(0, len(x), 512))
    return exact_curve(np.concatenate([np.einsum("ij,ij->i", z, z) for z in tiles]), fault)


def in_memory(options):
    rows = []
    for shape in [(1_000_000, 256), (10_000_000, 8), (10_000, 40)]:
        table = pq.read_table(archive(options.data, *shape, "plain")).combine_chunks()
        x, fault = np.column_stack(table.drop_columns(LABEL).columns), table[LABEL].to_numpy()
        with tempfile.TemporaryDirectory() as folder:
            model, frame = _model(table, folder), pl.from_arrow(table)
            forms = {"NumPy": (x, fault), "pandas": (table.to_pandas(), LABEL), "Arrow": (table, LABEL)}
            calls = {"Polars": partial(polars_sweep, frame, model), "tiles": partial(_numpy_sweep, x, fault, model)}
            calls["fit Polars"] = partial(polars_fit, frame, model)
            for name, (data, label) in forms.items():
                calls[name] = partial(JOBS["sweep"]["jaxeval"][0], data, model, label)
                calls[f"fit {name}"] = partial(jaxeval.fit, data, label=label, progress=False)
            calls["jaxeval"] = calls.pop("Arrow")
            found = warm({name: (call, None) for name, call in calls.items()}, [], options.rounds)
        found = {name.replace("jaxeval", "Arrow"): each[0] for name, each in found.items()}
        for job, peer in {"": min(found["Polars"], found["tiles"]), "fit ": found["fit Polars"]}.items():
            own = (f"{found[job + name]:.3f} ({peer / found[job + name]:.2f})" for name in forms)
            rows.append([f"{job.strip() or 'sweep'}, {shape[0]:,} × {shape[1]}", f"{peer:.3f}", *own])
    print_table("In memory, seconds (the peer's ÷ jaxeval's)", ["", "fastest peer", *forms], rows)


def in_scores(options):
    rng, cases = np.random.default_rng(0), {}
    for share in (0.0001, 0.5):
        fault = rng.random(10_000_000) < share
        values = rng.standard_normal(len(fault)) + 2.5 * fault
        for name, each in {"distinct": values, "rounded": values.round(1)}.items():
            cases[f"{share:.2%} faults, {name}"] = warm(JOBS["sweep_scores"], (each, fault), options.rounds)
    print_ratios("sweep_scores of 10,000,000, warm", cases)


def _processes(commands, rounds):
    for command in commands.values():
        process(command)
    return interleaved({name: partial(process, command) for name, command in commands.items()}, rounds)


def start_up(options):
    with tempfile.TemporaryDirectory() as folder:
        saved, data = Path(folder) / "scores.parquet", Path(__file__).parent.parent / "data"
        pq.write_table(pa.table(dict(zip(("score", LABEL), scores(100_000), strict=True))), saved)
        commands = {
            "import jax": IMPORT,
            "--help": [*COMMAND, "--help"],
            "ledger": [*COMMAND, "ledger", "--tp", 99, "--fn", 1, "--fp", 99, "--tn", 9801],
            "sweep of 100,000 saved scores": [
                *COMMAND,
                "sweep",
                saved,
                "--label",
                LABEL,
                "--score",
                "score",
                "--anomalous",
                "high",
            ],
            "run on data/": [*COMMAND, "run", data, "--label", LABEL, "--out", Path(folder) / "out"],
            "the same with --kind diagonal": [
                *COMMAND,
                "run",
                data,
                "--label",
                LABEL,
                "--kind",
                "diagonal",
                "--out",
                Path(folder) / "out",
            ],
        }
        found = _processes(commands, 2 * options.rounds + 1)
    rows = [[name, f"{each[0]:.2f}", f"{each[0] / found['import jax'][0]:.2f}"] for name, each in found.items()]
    print_table("Start-up, whole process", ["", "seconds", "÷ import jax"], rows)


def growth(options):
    rows, script = [], Path(__file__).with_name("contenders.py")
    for shape in [(600_000, 256), (2_000_000, 256), (6_000_000, 256), (2_000_000, 8), (20_000_000, 8)]:
        with tempfile.TemporaryDirectory() as folder:
            data = str(archive(options.data, *shape, "snappy"))
            model = _model(data, folder)
            commands = {
                "jaxeval": [*COMMAND, "sweep", data, "--label", LABEL, "--model", model],
                "Polars": [sys.executable, script, "sweep", "Polars", data, model],
            }
            found = _processes(commands, options.rounds)
            warmed = warm({"jaxeval": JOBS["sweep"]["jaxeval"]}, (data, model), options.rounds)["jaxeval"][0]
        whole = (f"{elapsed:.2f} s, {peak:,.0f} MB" for elapsed, peak in found.values())
        rows.append([f"{shape[0]:,} × {shape[1]}", f"{warmed:.3f} s", *whole])
    print_table("A sweep as the rows grow", ["", "warm", "whole process", "Polars script"], rows)


if __name__ == "__main__":
    run_parts(__doc__, sweep, fit, score, run, in_memory, in_scores, start_up, growth)
