"""Choosing a device, and the bounds that hold on any."""

import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from test_curves import counts, sample

import jaxeval
from jaxeval.archive.archive import open_archive
from jaxeval.curves import on_device
from jaxeval.density.density import CELL_SECONDS
from jaxeval.density.diagonal import _add_squares
from jaxeval.execution import devices
from jaxeval.execution.runner import Runner
from jaxeval.jobs.hardware import Hardware

without_gpu = pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")


@without_gpu
def test_a_missing_gpu_names_the_extra(cli, write, windows, tmp_path, dask_cluster):
    fit = ["fit", write("a.parquet", windows()), "--out", tmp_path / "m", "--device", "GPU"]
    for where, start in [
        ([], "Error: JAX finds no GPU"),
        (["--scheduler", dask_cluster.address], "Error: In a worker"),
    ]:
        done = cli(*fit, *where)
        assert (done.exit_code, done.stderr.startswith(start), "[cuda13]" in done.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("rows", "features", "threads", "stored", "expected"),
    [
        (2_000_000, 256, 2, True, "cpu"),
        (100_000_000, 256, 2, True, "gpu"),
        (100_000_000, 256, 64, True, "cpu"),
        (100_000_000, 256, 2, False, "cpu"),
        (10_000_000, 0, 2, True, "cpu"),
        (1_000_000_000, 0, 2, True, "gpu"),
    ],
)
def test_auto_takes_a_gpu_only_where_it_should_pay(rows, features, threads, stored, expected, monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: True)
    monkeypatch.setattr(devices, "_handles", lambda platform: [platform])
    archive, _ = open_archive({"x": [1.0]})
    archive.rows, archive.files = rows, ["a.parquet"] * stored
    with Hardware("auto", None, None, threads, False).runner([archive], features, CELL_SECONDS, sorts=True) as runner:
        assert ["gpu" if device.gpu else "cpu" for device in runner.devices] == [expected]


@without_gpu
def test_auto_falls_back_where_a_plugin_finds_no_card(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: True)
    assert [device.name for device in devices.Wish("auto", True, saving=1e9).devices()] == ["cpu"]


def test_importing_starts_no_backend_and_the_cli_reserves_nothing(write, windows):
    script = """if True:
        import os, sys, jaxeval, jax
        for name in jaxeval.__all__:
            getattr(jaxeval, name)
        import jaxeval.cli.main, jaxeval.curves.on_device
        jax.config.update("jax_num_cpu_devices", 2)  # Refused once a backend has started.
        os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
        try:
            jaxeval.cli.main.main()
        finally:
            print(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], jax.config.jax_platforms)
    """
    words = ["run", write("a.parquet", windows()), "--label", "fault"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("Device: cpu\nfalse cpu\n")


@pytest.mark.parametrize("seed", range(12))
def test_the_device_sort_gives_the_hosts_curve(seed, small_tasks):
    scores, fault = sample(seed)
    fault[:] &= seed % 4 > 0
    options = {
        "anomalous": ["high", "low"][seed % 2],
        "choose": ["fpr=0.1", "f1"][seed % 4 // 2],
        "threshold": scores[:5],
    }
    found = jaxeval.sweep_scores(scores, fault, device="simulated-gpu", memory=[5000, "1GB"][seed % 3 > 0], **options)
    expected = jaxeval.sweep_scores(scores, fault, **options)
    assert (found.chosen, found.points) == (expected.chosen, expected.points)
    assert found.roc_auc == pytest.approx(expected.roc_auc, abs=1e-12)
    assert found.curve("all").equals(expected.curve("all"))
    assert counts(found.at(0.5)[0]) == counts(expected.at(0.5)[0])


def test_ragged_files_compile_a_handful_of_times_on_a_gpu(write, small_tasks):
    rng = np.random.default_rng(0)
    paths = [write(f"{n}.parquet", {"x": rng.random(n), "y": rng.random(n) < 0.1}) for n in range(1000, 1041)]
    model, kernels = jaxeval.fit(paths, label="y"), [_add_squares, on_device._append]
    for options, most in [({"model": model}, jax.device_count() + 2), ({"score": "x", "anomalous": "low"}, 2)]:
        before = sum(kernel._cache_size() for kernel in kernels)
        assert jaxeval.sweep(paths, label="y", device="simulated-gpu", **options).windows == sum(range(1000, 1041))
        assert sum(kernel._cache_size() for kernel in kernels) - before <= most


def test_few_tasks_run_ahead_of_the_consumer():
    started, lock, ahead = [], threading.Lock(), []

    def work(task, device):
        with lock:
            started.append(task)

    with Runner(3) as runner:
        for taken, _ in enumerate(runner.map(work, [SimpleNamespace(rows=1)] * 40, "Counting"), 1):
            time.sleep(0.001)
            ahead.append(len(started) - taken)
    assert (len(started), max(ahead) <= 6) == (40, True)


def test_running_out_of_device_memory_is_explained():
    device = devices.Wish("simulated-gpu").devices()[0]
    with pytest.raises(MemoryError, match="ran out of memory"), device.scope():
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
