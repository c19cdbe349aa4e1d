import json
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clusters import DaskCluster
from typer.testing import CliRunner

from jaxeval.cli.main import app

ROOT = Path(__file__).parent.parent

jax.config.update("jax_num_cpu_devices", 3)  # They stand in for several GPUs.
os.environ["JAXEVAL_RESUME_AFTER"] = "never"  # Or a slow job that a test makes fail would leave its tasks behind.


@pytest.fixture(scope="session")
def dask_cluster(tmp_path_factory):
    """A scheduler and two one-thread workers, each a process. Tests leave it with two working workers."""
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.add_workers(2)
        yield cluster


@pytest.fixture(scope="session")
def processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["cpu", "simulated-gpu", "gpu", "dask-cpu", "dask-simulated-gpu", "dask-gpu", "processes-cpu"])
def anywhere(request):
    """The keywords that run a job on each executor and device. Every job has a test that takes this."""
    executor, device = re.fullmatch("(?:(dask|processes)-)?(.*)", request.param).groups()
    if device == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("no GPU")
    if executor == "dask":
        return {"device": device, "scheduler": request.getfixturevalue("dask_cluster").address}
    return {"device": device, "executor": executor and request.getfixturevalue(executor), "threads": 3}


@pytest.fixture
def write(tmp_path):
    """Writes columns as a Parquet file under the test's folder."""

    def write(name, columns, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path, **options)
        return path

    return write


@pytest.fixture
def windows():
    """Makes a table of three features of unlike scales, and faults that are spread wider."""

    def windows(healthy=2000, faults=40, seed=0):
        rng = np.random.default_rng(seed)
        fault = rng.permutation(np.arange(healthy + faults) < faults)
        z = rng.standard_normal((3, len(fault))) * np.where(fault, 4, 1)
        return pa.table({"a": z[0], "b": 50 + 1000 * z[1], "c": 1e-3 * z[2], "fault": fault})

    return windows


@pytest.fixture
def small_tasks(monkeypatch):
    """Many tasks and many segments from little data."""
    monkeypatch.setattr("jaxeval.archive.tasks.TASK_ROWS", 64)
    monkeypatch.setattr("jaxeval.archive.tasks._LEAST_TASK_ROWS", 1)
    monkeypatch.setattr("jaxeval.archive.memory.GROUP_ROWS", 64)
    monkeypatch.setattr("jaxeval.curves.segments.SEGMENT_SCORES", 16)
    monkeypatch.setattr("jaxeval.curves.segments._SAMPLES", 4)
    monkeypatch.setattr("jaxeval.execution.sorting._LEAST_SORTED_APART", 8)


class Command:
    def __call__(self, *words):
        return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)

    def json(self, *words):
        done = self(*words, "--json")
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout, parse_constant=lambda word: pytest.fail(f"{word} is not strict JSON"))


@pytest.fixture
def cli():
    return Command()


@pytest.fixture
def public():
    """The public data sets of docs/benchmarks.md, if they are at hand."""
    folder = Path(os.environ.get("JAXEVAL_PUBLIC_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("JAXEVAL_PUBLIC_DATA does not name a folder")
    return folder
