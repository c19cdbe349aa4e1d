"""The GPU benchmark. It needs jaxeval's own dependencies; PyTorch with torchmetrics, and CuPy, join if present.

The default sizes need 60 GB free on the card (they shrink to fit), 10 GB of disk and a few minutes. A contender or
section that fails is reported and the rest go on. `--device simulated-gpu --rows 200000` tries it without a GPU.
"""

import argparse
import os
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np
from archives import ENCODINGS, archive
from contenders import LABEL, THREADS, decode_floor, exact_curve, jaxeval_sweep
from timing import print_ratios, print_table, warm

import jaxeval

#: The peers' temporaries for this many rows fit beside the data.
CHUNK_ROWS = 1_000_000
failures = []


@contextmanager
def going_on(name):
    try:
        yield
    except Exception as error:
        print(f"\n{name} failed:\n{traceback.format_exc(limit=-3)}", flush=True)
        failures.extend([] if isinstance(error, ImportError) else [name])


def on_card(rows, features):
    """Windows like those of archives.py, made on the device a chunk at a time."""
    chunk = min(CHUNK_ROWS, rows)
    scales = 10 ** np.random.default_rng(0).uniform(-2, 2, features).astype(np.float32)
    fault = jax.random.uniform(jax.random.key(0), (rows // chunk, chunk)) < 0.01

    def make(pair):
        key, fault = pair
        spread = jnp.where(fault, 1 + 2 / features**0.5, 1)[:, None]
        return (jax.random.normal(key, (chunk, features)) * spread + 4) * scales

    keys = jax.random.split(jax.random.key(1), len(fault))
    return jax.jit(lambda *both: jax.lax.map(make, both).reshape(-1, features))(keys, fault), fault.ravel()


def pytorch(x, fault, model, compiled=False):
    """float32 arithmetic, which is quicker than float64 and less exact; torchmetrics without thresholds is exact."""
    import torch
    from torchmetrics.functional.classification import binary_auroc, binary_average_precision

    x, fault = torch.from_dlpack(x), torch.from_dlpack(fault).long()
    mean, scale = (torch.tensor(v, dtype=x.dtype, device=x.device) for v in (model.mean, model.variance**-0.5))

    def distance(rows):
        return (rows - mean).mul_(scale).square_().mean(1)

    distance = torch.compile(distance, dynamic=False) if compiled else distance

    def sweep():
        found = torch.cat([distance(rows) for rows in x.split(CHUNK_ROWS)])
        found /= found.max()  # Or torchmetrics takes them for logits, and its sigmoid makes ties.
        areas = [area(found, fault, validate_args=False).item() for area in (binary_auroc, binary_average_precision)]
        return [*areas, np.nan]

    return sweep


def cupy(x, fault, model, fused=False):
    """float32 arithmetic by broadcasting or in one reduction kernel, then the same curve as the NumPy peers."""
    import cupy

    x, fault = cupy.from_dlpack(x), cupy.from_dlpack(fault)
    mean, scale = (cupy.asarray(v, x.dtype) for v in (model.mean, model.variance**-0.5))
    kernel = cupy.ReductionKernel("T x, T m, T s", "T y", "(x - m) * s * (x - m) * s", "a + b", "y = a", "0", "squares")

    def distance(rows):
        if fused:
            return kernel(rows, mean, scale, axis=1)
        z = rows - mean
        z *= scale
        z *= z
        return z.sum(axis=1)

    def sweep():
        found = cupy.concatenate([distance(x[start : start + CHUNK_ROWS]) for start in range(0, len(x), CHUNK_ROWS)])
        return [float(figure) for figure in exact_curve(found, fault, cupy)]

    return sweep


def data_on_card(options):
    limit = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)
    x, fault = on_card(int(min(options.rows, limit / (4 * options.features + 150))), options.features)
    model = jaxeval.fit(x, label=fault, device=options.device)
    shape = f"{len(x):,} × {options.features} on the card"

    with going_on("scoring"):
        some = x[: len(x) // 25]
        calls = {
            "jaxeval": (lambda: [model.score(x, device=options.device).block_until_ready().size], 0),
            "fit": (lambda: jaxeval.fit(x, label=fault, device=options.device), None),
            "copy": (lambda some=some: jnp.copy(some).block_until_ready(), None),
        }
        moved = {"jaxeval": x.nbytes + 8 * len(x), "fit": x.nbytes, "copy": 2 * some.nbytes}
        times = warm(calls, (), options.rounds)
        rates = {name: moved[name] / times[name][0] for name in calls}
        rows = [[n, f"{times[n][0]:.4f}", f"{rates[n] / 1e9:,.0f}", f"{rates[n] / rates['copy']:.0%}"] for n in calls]
        print_table(f"Scoring, {shape}", ["", "seconds", "GB/s read and written", "of copy"], rows)
        del some, calls

    contenders = {"jaxeval": (partial(jaxeval_sweep, x, model, label=fault, device=options.device), 0)}
    for name, prepare in {
        "PyTorch + torchmetrics": pytorch,
        "torch.compile + torchmetrics": partial(pytorch, compiled=True),
        "CuPy": cupy,
        "CuPy, reduction kernel": partial(cupy, fused=True),
    }.items():
        with going_on(name):
            peer = {name: (prepare(x, fault, model), 1e-3)}
            warm({"jaxeval": contenders["jaxeval"]} | peer, (), 1)
            contenders |= peer
    print_ratios(f"Score and exact curve, {shape}", {"seconds": warm(contenders, (), options.rounds)}, digits=4)


def parquet(options, scratch):
    """One file in each encoding, linked eight times so that every core has work."""
    rows, cases = options.rows // 25, {}
    with ThreadPoolExecutor() as pool:
        files = list(pool.map(partial(archive, scratch, rows, options.features), ENCODINGS))
    model = jaxeval.fit(files[0], label=LABEL, device="cpu")
    contenders = {
        "jaxeval": (partial(jaxeval_sweep, device=options.device), 0),
        "jaxeval on the CPU": (partial(jaxeval_sweep, device="cpu"), 1e-10),
        "decode floor": (decode_floor, None),
    }
    for encoding, file in zip(ENCODINGS, files, strict=True):
        (scratch / encoding).mkdir()
        for number in range(8):
            os.link(file, scratch / encoding / f"{number}.parquet")
        cases[encoding] = warm(contenders, (scratch / encoding, model), options.rounds)
    print_ratios(f"Parquet to exact curve, {8 * rows:,} × {options.features}, warm", cases)


def full(options):
    x, fault = on_card(options.rows // 25, options.features)
    model, host = jaxeval.fit(x, label=fault, kind="full", device=options.device), np.asarray(x)
    contenders = {
        "jaxeval": (lambda: model.score(host, device=options.device), 0),
        "data on the card": (lambda: np.asarray(model.score(x, device=options.device)), 1e-10),
        "jaxeval on the CPU": (lambda: model.score(host, device="cpu"), 1e-10),
    }
    print_ratios(f"Full covariance, {len(x):,} × {options.features}", {"scoring": warm(contenders, (), options.rounds)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000, help="on the card; Parquet gets about a third")
    parser.add_argument("--features", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--only", choices=["card", "parquet"])
    options = parser.parse_args()
    used = jaxeval.fit(np.eye(2), device=options.device).hardware["device"]
    print(f"{used}; {THREADS} cores; JAX {jax.__version__}", flush=True)
    if options.only != "card":
        with going_on("Parquet"), tempfile.TemporaryDirectory() as folder:
            parquet(options, Path(folder))
    if options.only != "parquet":
        with going_on("Data on the card"):
            data_on_card(options)
        with going_on("Full covariance"):
            full(options)
    raise SystemExit(f"Failed: {', '.join(failures)}" if failures else 0)
