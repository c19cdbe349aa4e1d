"""A stopped job goes on from its finished tasks, and gives what it would have given."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv, feather
from test_anywhere import assert_same

import jaxeval
from jaxeval.execution.runner import Runner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's links, locks and signals")

TASKS = 12
COLUMN = {"label": "fault", "score": "a", "anomalous": "high"}


@pytest.fixture
def state(tmp_path, monkeypatch):
    """TMPDIR, for jobs that keep every task."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("JAXEVAL_RESUME_AFTER", "0")
    return folder


@pytest.fixture
def data(windows, write, small_tasks, state):
    table, rows = windows(1160, 40), np.arange(1200)
    table = table.append_column("host", [np.array(["x", "y"])[rows % 2]])
    table = table.append_column("time", pa.array(rows // 2 * 300, pa.timestamp("s")))
    for number in range(3):
        path = write(f"data/{number}.parquet", table.slice(400 * number, 400), row_group_size=100)
    return path.parent


@pytest.fixture
def model(data, tmp_path):
    return jaxeval.fit(data, label="fault", out=tmp_path / "model.npz")


@pytest.fixture
def ran(monkeypatch):
    """For each task that a job takes, whether it was run or read back."""
    start, found = Runner._start, []

    def watched(*call):
        found.append(hasattr(started := start(*call), "cancel"))
        return started

    monkeypatch.setattr(Runner, "_start", watched)
    return found


@contextmanager
def after_tasks(finished, action):
    """Calls `action` when a job asks for one more task than that."""
    take, taken = Runner._next, count()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "_next", lambda *call: (next(taken) == finished and action(), take(*call))[1])
        yield


def interrupt():
    raise KeyboardInterrupt


def stop(finished, job, *data, **options):
    with after_tasks(finished, interrupt), pytest.raises(KeyboardInterrupt):
        job(*data, **options)


def content(path):
    if path.is_dir():
        return {each.name: content(each) for each in path.iterdir()}
    if path.suffix != ".npz":
        return path.read_bytes().replace(b"/whole/", b"/out/")  # A report names its folder.
    with np.load(path) as file:  # A zip file has the time of day in it.
        return {name: file[name].tobytes() for name in file}


def kill_in_turn(commands, points):
    """In a process of its own, in which JAX has not started: each command once for each point."""
    import jaxeval.archive.tasks
    import jaxeval.jobs.run
    from jaxeval.cli.main import main

    jaxeval.archive.tasks.TASK_ROWS, jaxeval.archive.tasks._LEAST_TASK_ROWS = 64, 1
    for words in commands:
        for finished, how in points:
            if not os.fork():
                sys.argv[1:] = words
                with after_tasks(finished, lambda how=how: os.kill(os.getpid(), how)):
                    main()
            assert os.waitstatus_to_exitcode(os.wait()[1]) == {9: -9, 15: 143}[how]


def test_killed_commands_resume_to_the_same_bytes(data, model, state, tmp_path, cli, ran):
    def commands(out):
        scored = ["--model", tmp_path / "model.npz"]
        return [
            [str(word) for word in [*words, data, "--out", tmp_path / out / name]]
            for name, words in {
                "m.npz": ["fit", "--label", "fault"],
                "s.parquet": ["score", *scored, "--keep", "host,time"],
                "sweep": ["sweep", *scored, "--label", "fault", "--group", "host", "--memory", "4kB"],
            }.items()
        ]

    expected = [cli.json(*words) for words in commands("whole")]
    script = f"import test_resume; test_resume.kill_in_turn({commands('out')}, [(1, 9), (5, 15), (11, 9)])"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True, timeout=200)
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file() and "/." not in str(path)]
    assert {path.stat().st_mode & 0o777 for path in state.rglob("*")} == {0o700, 0o600}
    for words, summary in zip(commands("out"), expected, strict=True):
        ran.clear()
        assert (cli.json(*words), ran) == (summary, [False] * 11 + [True])
    assert content(tmp_path / "out") == content(tmp_path / "whole")
    assert not os.listdir(state)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("fit", {"kind": "full", "transform": "auto", "sample": 150}),
        ("fit", {"group": "host"}),
        ("score", {"group": "host", "persist": "2/3", "explain": 2}),
        ("sweep", {"label": "fault", "group": "host", "time": "time", "persist": "2/3"}),
        ("run", {"label": "fault", "kind": "diagonal", "split": "random"}),
    ],
)
def test_a_job_of_several_passes_resumes_from_any(job, options, data, model, state, tmp_path, ran):
    name, options = "m.npz" if job == "fit" else "r", options | ({} if job in ("fit", "run") else {"model": model})
    job = getattr(jaxeval, job)
    ran.clear()
    expected, total = job(data, out=tmp_path / "whole" / name, **options).to_dict(), len(ran)
    for finished in (2, total // 2, total - 1):
        stop(finished, job, data, out=tmp_path / "out" / name, **options)
        ran.clear()
        assert job(data, out=tmp_path / "out" / name, **options).to_dict() == expected
        assert ran == [False] * finished + [True] * (total - finished)
        assert content(tmp_path / "out") == content(tmp_path / "whole")
        assert not os.listdir(state)


def test_jobs_resume_anywhere(anywhere, data, model, state, tmp_path, ran):
    for job, options in [
        (jaxeval.sweep, {"label": "fault"}),
        (jaxeval.score, {"out": tmp_path / "out" / "s.parquet"}),
    ]:
        options |= {"model": model, **anywhere}
        stop(7, job, data, **options)
        ran.clear()
        found = job(data, **options).to_dict()
        assert sum(ran) == TASKS - 7
        scores = pq.read_table(options["out"])["score"] if "out" in options else None
        assert_same(found, job(data, **options).to_dict())
    np.testing.assert_allclose(scores, model.score(data), rtol=1e-12)
    assert (os.listdir(state), os.listdir(tmp_path / "out")) == ([], ["s.parquet"])


def test_only_changed_files_are_read_again(data, state, ran, capsys):
    stop(11, jaxeval.sweep, data, **COLUMN)
    table = pq.read_table(data / "1.parquet")
    pq.write_table(table.set_column(0, "a", [-table["a"].to_numpy()]), data / "1.parquet", row_group_size=100)
    ran.clear()
    found = jaxeval.sweep(data, **COLUMN).to_dict()
    assert ran == [False] * 4 + [True] * 4 + [False] * 3 + [True]
    assert re.search("Resuming .*have changed", capsys.readouterr().err, re.DOTALL)
    assert found == jaxeval.sweep(data, **COLUMN).to_dict()


@pytest.mark.parametrize("change", ["model", "positive", "type", "where", "device", "version"])
def test_other_options_start_over(change, data, model, state, windows, ran, capsys, monkeypatch):
    options = {"label": "fault", "model": model}
    stop(11, jaxeval.sweep, data, **options)
    options |= {
        "model": {"model": jaxeval.fit(windows(seed=1), label="fault")},
        "positive": {"positive": "false"},
        "type": {"fault_type": "host"},
        "where": {"where": "a > -100"},
        "device": {"device": "simulated-gpu"},
    }.get(change, {})
    if change == "version":
        monkeypatch.setattr("jaxeval.execution.fingerprint.software", lambda: "newer")
    ran.clear()
    jaxeval.sweep(data, **options)
    assert (ran, os.listdir(state)) == ([True] * TASKS, [])
    assert "have changed" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["csv", "arrow"])
def test_other_formats_resume_and_an_edit_that_keeps_size_and_date_is_noticed(suffix, data, tmp_path, ran):
    def save(name, table):
        write = csv.write_csv if suffix == "csv" else partial(feather.write_feather, compression="uncompressed")
        write(table.combine_chunks(), path := tmp_path / f"{name}.{suffix}")
        os.utime(path, (0, 0))
        return path

    table = pq.read_table(data)
    paths = [save(number, table.slice(400 * number, 400)) for number in range(3)]
    stop(2, jaxeval.sweep, paths, **COLUMN)
    save(1, table.slice(400, 400).set_column(0, "a", table["a"][400:800][::-1]))
    ran.clear()
    found = jaxeval.sweep(paths, **COLUMN).to_dict()
    assert ran == [False, True, True]
    assert found == jaxeval.sweep(paths, **COLUMN).to_dict()


def test_damaged_results_and_those_that_others_could_write_are_not_read(data, state, ran, monkeypatch):
    expected = jaxeval.sweep(data, **COLUMN).to_dict()
    stop(6, jaxeval.sweep, data, **COLUMN)
    files = sorted(state.glob("*/1-*"))
    files[0].write_bytes(files[0].read_bytes()[:-1])
    files[1].write_bytes(files[1].read_bytes()[:500] + b"\x55" * 8 + files[1].read_bytes()[508:])
    files[2].write_bytes(b"")
    files[3].write_bytes(files[4].read_bytes())
    files[4].chmod(0o660)
    ran.clear()
    assert jaxeval.sweep(data, **COLUMN).to_dict() == expected
    assert ran[:6] == [True] * 5 + [False]

    stop(6, jaxeval.sweep, data, **COLUMN)
    next(state.iterdir()).chmod(0o770)
    monkeypatch.setattr(pickle, "loads", lambda _: pytest.fail("unpickled"))
    assert jaxeval.sweep(data, **COLUMN).to_dict() == expected


def test_the_same_job_twice_at_once(data, state):
    found = []
    with ThreadPoolExecutor(1) as pool:

        def other():
            found.append(pool.submit(jaxeval.sweep, data, **COLUMN).result().to_dict())
            assert len(list(state.glob("*/1-*"))) == 5

        with after_tasks(5, other):
            assert [jaxeval.sweep(data, **COLUMN).to_dict()] == found
    assert not os.listdir(state)


def test_a_short_job_keeps_nothing_and_clears_only_what_has_expired(data, state, monkeypatch):
    stop(5, jaxeval.sweep, data, **COLUMN)
    (left,) = state.iterdir()
    monkeypatch.setenv("JAXEVAL_RESUME_AFTER", "3600")
    stop(5, jaxeval.sweep, data, **COLUMN | {"score": "b"})
    assert list(state.iterdir()) == [left]
    os.utime(left, (0, 0))
    jaxeval.fit(data)
    assert not os.listdir(state)


def test_a_job_goes_on_without_room_for_its_progress(data, state, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5000))
    with after_tasks(TASKS - 1, lambda: os.listdir(state) and pytest.fail("still kept")):
        assert jaxeval.sweep(data, **COLUMN).windows == 1200
    assert capsys.readouterr().err.count("short of space") == 1


def test_the_setting(data, state, monkeypatch, ran):
    stop(5, jaxeval.sweep, data, **COLUMN)
    monkeypatch.setenv("JAXEVAL_RESUME_AFTER", "Never")
    jaxeval.sweep(data, **COLUMN)
    assert all(ran)
    monkeypatch.setenv("JAXEVAL_RESUME_AFTER", "soon")
    with pytest.raises(jaxeval.InputError, match="number of seconds"):
        jaxeval.sweep(data, **COLUMN)
