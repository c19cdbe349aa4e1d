"""The commands: what they print, how they exit and what they leave behind."""

import os
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import jaxeval


@pytest.fixture
def folder(tmp_path, windows, write, monkeypatch):
    """A working folder with good data, a model, and files that are wrong in one way each."""
    table = windows()
    jaxeval.fit(write("good.parquet", table), label="fault", out=tmp_path / "model.npz")
    jaxeval.fit(table, out=tmp_path / "leaky.npz")
    jaxeval.score(table, model=tmp_path / "model.npz", out=tmp_path / "bare.parquet")
    write("lacking.parquet", table.drop_columns("b"))
    write("signs.parquet", {"a": [1.0, 2, 3], "fault": [1, 1, -1]})
    write("faults.parquet", table.filter(table["fault"]))
    write("empty.parquet", table[:0])
    write("twice.parquet", table.append_column("a", table["b"]))
    write("drift/1.parquet", {"a": [1.0]})
    write("drift/2.parquet", {"a": ["12 V"]})
    write("cut/1.parquet", table)
    (tmp_path / "cut" / "2.parquet").write_bytes((tmp_path / "good.parquet").read_bytes()[:-100])
    flipped = bytearray(write("flipped.parquet", table, write_page_checksum=True).read_bytes())
    flipped[500] ^= 1
    (tmp_path / "flipped.parquet").write_bytes(flipped)
    (tmp_path / "delta" / "_delta_log").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


SWEEP = "sweep good.parquet --label fault"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.parquet", "No such file or folder: absent.parquet"),
        ("fit delta", "Delta table"),
        ("fit cut", "2.parquet: it is damaged"),
        ("fit drift", "'a'.*double in drift/1.parquet and string in drift/2.parquet.*--exclude"),
        ("fit twice.parquet", "twice.parquet has more than one column named 'a'"),
        ("fit empty.parquet", "empty.parquet has no healthy rows"),
        ("fit faults.parquet --label fault", "faults.parquet has no healthy rows.*'fault'.*--positive"),
        ("fit good.parquet --label falt", "good.parquet has no column 'falt'.*Did you mean 'fault'"),
        ("fit good.parquet --exclude z*", r"no column 'z\*' \(--exclude\)"),
        ("fit good.parquet --exclude *", "has no features"),
        ("fit good.parquet --label fault --features a,fault", "'fault' is the label"),
        ("fit good.parquet --kind forest", "--kind 'forest'"),
        ("fit good.parquet --positive 1", "--label"),
        ("fit good.parquet --threads 0", "--threads"),
        ("fit good.parquet --device tpu", "auto, cpu or gpu"),
        ("score flipped.parquet --model model.npz", "flipped.parquet, column 'a'.*damaged"),
        ("score lacking.parquet --model model.npz", "lacking.parquet lacks 1 .* features: 'b'"),
        ("score good.parquet --model absent.npz", "absent.npz"),
        ("score good.parquet --model good.parquet", "not a jaxeval model"),
        ("score good.parquet --model model.npz --keep z", "--keep"),
        ("score good.parquet --model model.npz --threshold 1 --epsilon 1", "Give one"),
        ("run signs.parquet --label fault", "'fault' of signs.parquet holds -1.*--positive"),
        ("run faults.parquet --label fault", "faults.parquet has no healthy rows"),
        ("run empty.parquet --label fault", "has no rows"),
        ("run good.parquet --label fault --validation lacking.parquet", "lacking.parquet lacks"),
        ("run good.parquet --label fault --positive bad", "No label .* is 'bad'"),
        ("run good.parquet --label fault --split time", "no timestamp column"),
        ("run good.parquet --label fault --choose best", "not a rule"),
        ("sweep bare.parquet --label fault", "--keep fault"),
        (SWEEP, "Give --model"),
        (f"{SWEEP} --model leaky.npz", "'fault'.*one of the model's features"),
        (f"{SWEEP} --model model.npz --score a", "Give one"),
        (f"{SWEEP} --model model.npz --anomalous high", "low is anomalous"),
        (f"{SWEEP} --score a", "--anomalous high or"),
        (f"{SWEEP} --score fault --anomalous high", "both name"),
        (f"{SWEEP} --score a --anomalous high --epsilon 1", "--epsilon is for"),
        (f"{SWEEP} --model model.npz --epsilon 0", "not a positive number"),
        (f"{SWEEP} --model model.npz --threshold nan", "not a number"),
        (f"{SWEEP} --model model.npz --thresholds absent.txt", "absent.txt"),
        (f"{SWEEP} --model model.npz --choose fpr=2", "from 0 to 1"),
        (f"{SWEEP} --model model.npz --memory lots", "--memory"),
        (f"{SWEEP} --model model.npz --curve-points 1", "--curve-points"),
        (f"{SWEEP} --model model.npz --base-rate 1.5", "--base-rate .* under 1"),
        (f"{SWEEP} --model model.npz --choose precision=-1", "from 0 to 1"),
        (f"{SWEEP} --model model.npz --choose sigma=0", "above 0"),
        (f"{SWEEP} --model model.npz --choose cost=50", "cost=50:1"),
        (f"{SWEEP} --model model.npz --choose cost=-5:1", "above 0"),
        (f"{SWEEP} --model model.npz --choose cost=loss:1", "no column 'loss'"),
        (f"{SWEEP} --model model.npz --choose fbeta=3 --beta 2", "disagree"),
        (f"{SWEEP} --model model.npz --weight a", "weight 'a' .* one of the model's features.*--exclude a"),
        (f"{SWEEP} --model model.npz --weight fault", "is the label"),
        (f"{SWEEP} --score b --anomalous low --weight a", "'a' .* negative value"),
        ("sweep good.parquet --model model.npz", "--choose f1 needs.*--label.*fpr=RATE"),
        ("run good.parquet --choose fpr=0.1 --base-rate 0.1", "--base-rate needs.*--label"),
        ("compare good.parquet --label fault --model model.npz", "Give 2 to 64"),
        ("compare good.parquet --label fault --model model.npz --score a", "add :high or :low"),
        ("compare good.parquet --label fault --model model.npz --model leaky.npz", "one of the model's features"),
        ("drift good.parquet lacking.parquet --label fault --model model.npz", "lacking.parquet lacks"),
        ("audit good.parquet --label fault --model model.npz --size 0", "--size"),
        ("synth --windows 0", "--windows"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_no_output(command, message, folder, cli):
    before = set(folder.rglob("*"))
    done = cli(*command.split(), "--out", "new/out")
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert re.search(message, done.stderr), done.stderr
    assert set(folder.rglob("*")) == before


def test_json_is_the_summary_file_and_the_python_result(folder, cli):
    printed = cli("run", "good.parquet", "--label", "fault", "--out", "out", "--json", "--no-report").stdout
    assert printed == (folder / "out" / "summary.json").read_text()
    assert cli.json("run", "good.parquet", "--label", "fault") == jaxeval.run("good.parquet", label="fault").to_dict()


def test_fit_score_sweep(folder, cli):
    assert "to 2,000 windows" in cli("fit", "good.parquet", "--label", "fault", "--out", "m.npz").stdout
    swept = cli.json(*SWEEP.split(), "--model", "m.npz", "--threshold", "-12", "--threshold", "-inf", "--epsilon", "1")
    assert [point["threshold"] for point in swept["points"]] == [-12, "-Infinity", 0]
    printed = re.search(r"score < (\S+)", cli(*SWEEP.split(), "--model", "m.npz").stdout)[1]
    scored = cli(
        "score", "good.parquet", "--model", "m.npz", "--out", "s.parquet", "--threshold", printed, "--keep", "f*"
    )
    assert f"{swept['chosen']['tp'] + swept['chosen']['fp']} / 2,040 alert" in scored.stdout
    assert cli.json("sweep", "s.parquet", "--label", "fault")["chosen"] == swept["chosen"]


def test_terminal_shows_margins_and_denominators(write, cli):
    cells = {(1, 1): 99, (0, 1): 1, (1, 0): 99, (0, 0): 9801}
    score, fault = np.repeat(list(cells), list(cells.values()), axis=0).T
    path = write("a.parquet", {"s": score, "y": fault})
    done = cli("sweep", path, "--label", "y", "--score", "s", "--anomalous", "high", "--threshold", 5)
    text = " ".join(done.stdout.split())
    assert "fault tp 99 fn 1 100 healthy fp 99 tn 9,801 9,900 total 198 9,802 10,000" in text
    for ratio in ("Recall 99% 99 / 100", "Precision 50% 99 / 198", "FPR 1% 99 / 9,900", "Accuracy 99% 9,900 / 10,000"):
        assert ratio in text
    assert "5 0 0 100 9,900 0% undefined 0%" in text


def test_run_states_the_headline_at_the_base_rate(folder, cli):
    expected = jaxeval.run("good.parquet", label="fault").to_dict()["test"]["chosen"]["projected"]["precision"]
    text = cli("run", "good.parquet", "--label", "fault").stdout
    assert f"base rate of 1.96%, expect precision {100 * expected:.3g}%" in text


def test_no_threshold_is_explained(write, windows, cli):
    text = cli("run", write("a.parquet", windows(100, 0)), "--label", "fault").stdout
    assert "chose no threshold: there are no faults" in text
    assert "ROC area undefined" in text


def test_a_threshold_that_alerts_on_everything_is_pointed_out(write, cli):
    sweep = ["sweep", write("a.parquet", {"s": [1, 2, 3], "y": [1, 0, 0]}), "--label", "y", "--score", "s"]
    assert "alerts on every healthy window" in cli(*sweep, "--anomalous", "high").stdout
    assert "alerts on every healthy window" not in cli(*sweep, "--anomalous", "low").stdout


def test_users_text_stays_text(write, cli, tmp_path):
    path = write("a.parquet", pa.table({"[bold]温度[/]": [1, 2], "\x1b[2J:smile:": [1, 3]}))
    shown = cli("fit", path, "--out", tmp_path / "m").stdout
    refused = cli("fit", tmp_path / "\x1b[2J", "--out", tmp_path / "m").stderr
    assert r"[bold]温度[/], \x1b[2J:smile:" in shown
    assert "\x1b" not in shown + refused


def test_progress_goes_to_stderr(windows, capsys):
    jaxeval.fit(windows(), progress=True)
    captured = capsys.readouterr()
    assert (captured.out, "2,040 of 2,040 windows" in captured.err) == ("", True)


def imported(*words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "jaxeval", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_commands_import_only_what_they_need(folder):
    assert not {"jax", "numpy", "pyarrow"} & imported("--help")
    assert not {"jax", "numpy", "pyarrow"} & imported("ledger", "--recall", "1", "--fpr", "0.1", "--base-rate", "0.1")
    assert not {"jax", "pandas"} & imported(*SWEEP.split(), "--score", "a", "--anomalous", "low", "--out", "out")
    assert not {"jax", "pandas"} & imported("synth", "--windows", "9000", "--out", "made")
    assert "pandas" not in imported("run", "made", "--label", "fault", "--out", os.path.join("made", "out"))
