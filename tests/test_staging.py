"""Outputs appear whole or not at all, whatever stops the job."""

import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.archive.outputs import write_parquet, write_part
from jaxeval.archive.staging import staged
from jaxeval.scratch import scratch_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's links, locks and signals")

NAMES = {"summary": "summary.json", "curve": "curve.parquet", "alerts": "alerts.parquet", "report": "report.html"}
FIRST, SECOND = ["summary", "alerts", "report"], ["summary", "alerts", "curve"]


def fill(files, run):
    table = pa.table({"run": [run]})
    for role, path in files.items():
        if role == "summary":
            path.write_text(json.dumps({"jaxeval": "0", "run": run}))
        elif role == "report":
            path.write_text(f'<meta name="generator" content="jaxeval 0">{run}')
        elif path.is_dir():
            for number in range(2):
                write_part(path, role, number, table)
        else:
            write_parquet(path, role, table.schema, [table])


def publish(out, roles, run):
    in_parts = roles == "parts"
    target = (out / "s", "scores") if in_parts else (out, {role: NAMES[role] for role in roles})
    with staged(*target, in_parts=in_parts) as files:
        fill(files, run)


def shown(out):
    """The run that each readable file is from."""

    def run_of(path):
        return pq.read_table(path)["run"][0].as_py() if path.suffix == ".parquet" else path.read_text().strip("}")[-1]

    paths = [path for path in [*out.glob("[!.]*"), *out.glob("s/*")] if path.is_file() and path.name != "mine.txt"]
    return {path.name: int(run_of(path)) for path in paths}


def stop_at_every_step(root, roles, how, links):
    """In a process of its own: for each change to the file system in turn, a job that is stopped just before it."""
    for step in range(200):
        out = root / str(step)
        publish(out, roles if roles == "parts" else FIRST, 1)
        (out / "mine.txt").write_text("mine")
        if not os.fork():
            left = iter(range(step, -1, -1))

            def hook(event, _, left=left):
                if not links and event in ("os.link", "os.symlink", "ctypes.dlsym"):
                    raise AttributeError if event == "ctypes.dlsym" else OSError(errno.EPERM, "no links here")
                changes = ("os.rename", "os.link", "os.symlink", "os.remove", "os.mkdir", "os.rmdir")
                if event in changes and next(left, None) == 0:
                    os.kill(os.getpid(), how)

            sys.addaudithook(hook)
            try:
                publish(out, roles, 2)
                os._exit(0)
            finally:
                os._exit(1)
        if not os.wait()[1]:
            return


@pytest.mark.parametrize(("how", "links"), [(9, True), (2, True), (9, False)], ids=["kill", "ctrl-c", "kill-no-links"])
def test_a_job_stopped_at_any_step_leaves_one_whole_result(how, links, tmp_path):
    script = f"""if True:
        import signal, test_staging as t
        signal.signal(2, signal.default_int_handler)
        for name, roles in (("files", t.SECOND), ("parts", "parts")):
            t.stop_at_every_step(t.Path({str(tmp_path)!r}, name), roles, {how}, {links})
    """
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True, timeout=100)
    parts = ["part-00000000.parquet", "part-00000001.parquet"]
    for name, before, after in [
        ("files", *([NAMES[role] for role in run] for run in (FIRST, SECOND))),
        ("parts", parts, parts),
    ]:
        wholes, seen = [dict.fromkeys(before, 1), dict.fromkeys(after, 2)], set()
        for out in (tmp_path / name).iterdir():
            found = shown(out)
            assert found in wholes if links else len(set(found.values())) <= 1
            with pytest.raises(ZeroDivisionError), staged(out / "other", "model"):  # The next job tidies up.
                _ = 1 / 0
            seen.add(wholes.index(shown(out)))
            assert not [path for path in out.iterdir() if path.name.startswith(".") or path.is_symlink()]
            assert (out / "mine.txt").read_text() == "mine"
        assert seen == {0, 1}


def test_jobs_with_one_out_leave_each_other_alone_and_the_last_wins(tmp_path):
    with staged(tmp_path, {role: NAMES[role] for role in FIRST}) as files:
        fill(files, 1)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda run: publish(tmp_path, SECOND, run % 8 + 2), range(24)))
        assert (len(shown(tmp_path)), len(set(shown(tmp_path).values()))) == (3, 1)
    assert shown(tmp_path) == {NAMES[role]: 1 for role in FIRST}
    assert len(os.listdir(tmp_path)) == 3


def test_only_our_own_outdated_files_go(windows, tmp_path):
    jaxeval.fit(windows(), out=tmp_path / "model.npz")
    publish(tmp_path, NAMES, 1)
    (tmp_path / "report.html").write_text("<p>My own page")
    with staged(tmp_path, {"summary": "summary.json"}, ["s3://bucket/a.parquet", tmp_path / "curve.parquet"]) as files:
        fill(files, 2)
    assert sorted(os.listdir(tmp_path)) == sorted(["model.npz", *NAMES.values()])
    with pytest.raises(InputError, match="not a jaxeval report file"):
        publish(tmp_path, FIRST, 3)


@pytest.mark.parametrize("text", ['{"jaxeval": 0.93, "sklearn": 0.91}', '["jaxeval"]'])
def test_a_file_that_appears_during_the_job_is_kept(text, tmp_path):
    with pytest.raises(InputError, match="not a jaxeval summary"), staged(tmp_path, NAMES):
        (tmp_path / "summary.json").write_text(text)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_links_and_permissions_stay(windows, write, tmp_path):
    data, real, link = write("a.parquet", windows()), tmp_path / "disk" / "m.npz", tmp_path / "m.npz"
    link.symlink_to(real)
    jaxeval.fit(data, features="a", out=link)
    real.chmod(0o600)
    model = jaxeval.fit(data, features="b", out=link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, jaxeval.load(real).features) == (True, 0o600, ["b"])
    (tmp_path / "soft").symlink_to(data)
    (tmp_path / "hard").hardlink_to(data)
    for out, message in [("soft", "is an input"), ("hard", "is an input"), ("s3://bucket/s", "only to disk")]:
        with pytest.raises(InputError, match=message):
            jaxeval.score(data, model=model, out=out if ":" in out else tmp_path / out)


@pytest.mark.parametrize(("memory", "message"), [("1GB", "Cannot write .*out: File too large"), (1, "Set TMPDIR")])
def test_a_full_disk_is_named_and_keeps_the_earlier_result(memory, message, tmp_path, small_tasks):
    import resource

    def sweep(count, **options):
        scores = np.random.default_rng(0).random(count)
        jaxeval.sweep_scores(scores, scores > 0.5, anomalous="high", out=tmp_path / "out", **options)
        return {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    before, limits = sweep(10), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(OSError, match=message):
            sweep(1200, memory=memory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_scratch_is_private_and_outlives_only_a_killed_job(tmp_path, monkeypatch):
    script = "import os, jaxeval.scratch as s; s.hold_scratch(); os.kill(os.getpid(), 9)"
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with scratch_folder() as live:
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)})
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o700, 0o700]
        with scratch_folder() as other:
            assert set(tmp_path.iterdir()) == {live, other}
    assert not os.listdir(tmp_path)
