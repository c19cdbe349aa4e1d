"""Model files, score files, threshold files, and the care taken over outputs."""

import json
import math
import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import jaxeval
from jaxeval import InputError

#: A model in format 1, which every later version must open.
FORMAT_1 = {
    "format": 1,
    "version": "0.1.0",
    "kind": "diagonal",
    "penalty": 7.0,
    "features": ["volts", "mode"],
    "left_out": {"fault": "label"},
    "windows": {"healthy": 3, "anomalous": 1, "unverified": 0},
    "counts": [3, 3],
    "threshold": -4.5,
}


def save(path, header=FORMAT_1, **arrays):
    arrays = {"mean": np.array([1.0, 5.0]), "variance": np.array([4.0, 0.0])} | arrays
    np.savez(path, jaxeval=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return path


def test_format_1_opens_whole(tmp_path):
    model = jaxeval.load(save(tmp_path / "m.npz"))
    assert (model.features, model.constant, model.threshold) == (["volts", "mode"], ["mode"], -4.5)
    assert (model.to_dict()["training"], model.to_dict()["left_out"]) == (FORMAT_1["windows"], FORMAT_1["left_out"])
    assert model.score({"mode": [6], "volts": [3]}) == pytest.approx([-0.5 * math.log(8 * math.pi) - 0.5 - 7])


def test_round_trip_without_pickle(windows, tmp_path):
    table = windows().rename_columns(["温度", "a\n'b", "c", "fault"])
    model = jaxeval.fit(table, label="fault").with_threshold(-20.1)
    model.save(tmp_path / "new" / "model")
    loaded = jaxeval.load(tmp_path / "new" / "model")
    assert loaded.to_dict() | model.hardware == model.to_dict()
    np.testing.assert_array_equal(loaded.score(table), model.score(table))
    with np.load(tmp_path / "new" / "model", allow_pickle=False) as file:
        assert {file[name].dtype.name for name in file} == {"uint8", "float64"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": FORMAT_1 | {"format": 99}}, "Upgrade"),
        ({"header": FORMAT_1 | {"threshold": "low"}}, "damaged"),
        ({"header": []}, "damaged"),
        ({"header": {"format": 99}}, "Upgrade"),
        ({"header": FORMAT_1 | {"left_out": None}}, "damaged"),
        ({"header": FORMAT_1 | {"threshold": []}}, "damaged"),
        ({"mean": np.array([{}, {}])}, "damaged"),
        ({"mean": np.zeros(3)}, "do not match"),
        ({"variance": np.array([-1.0, 1])}, "impossible"),
    ],
)
def test_bad_models_are_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        jaxeval.load(save(tmp_path / "m.npz", **changes))


def test_damage_anywhere_in_a_model_is_noticed_or_harmless(tmp_path):
    path = save(tmp_path / "m.npz")
    whole, expected = path.read_bytes(), jaxeval.load(path)
    for place in range(0, len(whole), 3):
        for data in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]):
            path.write_bytes(data)
            try:
                model = jaxeval.load(path)
            except InputError:
                continue
            assert (model.to_dict(), model.mean.tolist()) == (expected.to_dict(), expected.mean.tolist())


def test_damage_that_shifts_a_long_array_is_noticed(tmp_path):
    header = FORMAT_1 | {"features": [f"x{n}" for n in range(2000)], "counts": [3] * 2000}
    path = save(tmp_path / "m.npz", header, mean=np.ones(2000), variance=np.ones(2000))
    assert len(jaxeval.load(path).features) == 2000
    data = bytearray(path.read_bytes())
    data[data.index(b"\x93NUMPY", data.index(b"mean.npy")) + 8] ^= 16  # The length of the array's header.
    path.write_bytes(data)
    with pytest.raises(InputError, match="checksum"):
        jaxeval.load(path)


def test_score_file_sweeps_like_the_model(windows, write, tmp_path, small_tasks):
    table = windows().append_column("score", [np.arange(2040)])
    data, out = write("a.parquet", table, row_group_size=50), tmp_path / "scores.parquet"
    model = jaxeval.fit(data, label="fault", exclude="score")
    direct = jaxeval.sweep(data, model=model, label="fault")
    result = jaxeval.score(data, model=model, out=out, keep=["fault", "score"], threshold=direct.chosen.threshold)
    saved = pq.read_table(out)
    assert saved.column_names == ["log_density", "score", "alert", "fault", "input_score"]
    assert saved["input_score"].to_pylist() == list(range(2040))
    assert saved["score"].to_pylist() == saved["log_density"].to_pylist() == model.score(table).tolist()
    assert saved["alert"].to_numpy().sum() == result.alerts == direct.chosen.tp + direct.chosen.fp
    data.unlink()
    for options in ({}, {"score": "score", "anomalous": "low"}):
        assert jaxeval.sweep(out, label="fault", **options).to_dict() == direct.to_dict()


def test_alerts_are_strictly_under_the_threshold():
    data = {"x": [0.0, 1, 3, None]}
    model = jaxeval.fit({"x": [-1, 1]})
    assert jaxeval.score(data, model=model).table.column_names == ["log_density", "score"]
    result = jaxeval.score(data, model=model.with_threshold(model.score(data)[1]))
    assert (result.table["alert"].to_pylist(), result.unscored) == ([False, False, True, False], 1)
    assert jaxeval.score(data, model=model, epsilon=0.3).alerts == 2


def test_empty_data_scores_to_an_empty_file(write, windows, tmp_path):
    empty = write("a.parquet", windows()[:0])
    jaxeval.score(empty, model=jaxeval.fit(windows()), out=tmp_path / "s.parquet", keep="a")
    assert pq.read_table(tmp_path / "s.parquet").to_pydict() == {"log_density": [], "score": [], "a": []}


def given(**options):
    result = jaxeval.sweep_scores([-5, -1], [1, 0], anomalous="low", **options)
    return [point.threshold for point in result.points]


def test_epsilon_below_the_smallest_float():
    expected = [-3, math.log(1e-3), -600 * math.log(10), math.log(5e-324), 0, 1]
    assert given(threshold=-3, epsilon=[1e-3, "1e-600", 5e-324], thresholds=range(2)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "-2.5\n1e1",
        "log epsilon\n-2.5\n1e1",
        'why,threshold\n"a,b",-2.5\nc,10',
        "\ufeffthreshold\r\n-2.5\r\n\r\n10\r\n",
        'Limits for March;\n;\n"Threshold";\n"−2.5";\n +10 # loose\n',
        f"Epsilon\n{math.exp(-2.5)}\n{math.exp(10)}\n",
    ],
)
def test_threshold_files(text, tmp_path):
    (tmp_path / "t.txt").write_bytes(text.encode())
    assert given(thresholds=tmp_path / "t.txt") == pytest.approx([-2.5, 10])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-2,5\n1", "line 1"),
        ("1\nn/a\n", "line 2"),
        ("nan", "line 1"),
        ("threshold\n#N/A\n1", "line 2"),
        ("threshold,why\n-2,5,a", "more cells"),
        ("threshold\n", "no thresholds"),
    ],
)
def test_unclear_threshold_files(text, message, tmp_path):
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        given(thresholds=tmp_path / "t.txt")


def test_a_curve_serves_as_thresholds(tmp_path):
    result = jaxeval.sweep_scores([1, 2, 4], [1, 0, 0], anomalous="low", out=tmp_path)
    assert given(thresholds=tmp_path / "curve.parquet") == result.curve()["threshold"].to_pylist()


def test_a_curve_given_as_thresholds_is_not_overwritten(tmp_path):
    jaxeval.sweep_scores([1, 2], [0, 1], anomalous="high", out=tmp_path)
    with pytest.raises(jaxeval.InputError, match="is an input"):
        jaxeval.sweep_scores([3, 4], [0, 1], anomalous="high", out=tmp_path, thresholds=tmp_path / "curve.parquet")


def test_inputs_and_strangers_are_never_overwritten(windows, write, tmp_path):
    data, other = write("a.parquet", windows()), write("b.parquet", windows())
    (tmp_path / "summary.json").write_text("{}")
    model = jaxeval.fit(data, label="fault", out=tmp_path / "m.npz")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for job, message in [
        (lambda: jaxeval.score(data, model=model, out=data), "is an input"),
        (lambda: jaxeval.score(data, model=model, out=other), "not a jaxeval scores file"),
        (lambda: jaxeval.score(data, model=model, out=tmp_path / "m.npz"), "not a jaxeval scores file"),
        (lambda: jaxeval.score(data, model=model, out=tmp_path), "not a file"),
        (lambda: jaxeval.run(data, label="fault", out=tmp_path), "not a jaxeval summary file"),
        (lambda: jaxeval.run(data, label="fault", out=other), "a file has that name"),
        (lambda: model.save(data), "not a jaxeval model file"),
    ]:
        with pytest.raises(InputError, match=message):
            job()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_late_failure_leaves_the_earlier_result(windows, tmp_path, monkeypatch):
    jaxeval.run(windows(), label="fault", out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxeval.jobs.run.write_curve", interrupt)
    for out in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(KeyboardInterrupt):
            jaxeval.run(windows(seed=1), label="fault", out=out)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_spill_leaves_no_file_behind(tmp_path, monkeypatch, small_tasks):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = jaxeval.sweep_scores(np.arange(100), np.arange(100) > 90, anomalous="high", memory=10)
    assert (result._curve.tally.spill.spilled, os.listdir(tmp_path), result.at(49.5)[0].fp) == (512, [], 41)
