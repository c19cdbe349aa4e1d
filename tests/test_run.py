"""Splits, and the choice and test of a threshold."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxeval


def sizes(result):
    return [tuple(part.values()) for part in result.split.values()]


def fleet(incidents, steps=1000, devices=3, seed=0):
    """Devices on one five-minute clock, rows shuffled. An incident is (device, first step, steps)."""
    rng = np.random.default_rng(seed)
    fault = np.zeros((devices, steps), bool)
    for device, start, length in incidents:
        fault[device, start : start + length] = True
    table = pa.table(
        {
            "time": pa.array(np.tile(np.arange(steps) * 300, devices), pa.timestamp("s", "UTC")),
            "device": np.repeat([f"d{index}" for index in range(devices)], steps),
            "x": rng.standard_normal(fault.size) + 5 * fault.ravel(),
            "fault": fault.ravel(),
        }
    )
    return table.take(rng.permutation(len(table)))


def steps(result):
    starts = result.splitting["starts"].values()
    return [int(np.datetime64(start.rstrip("Z"), "s").astype(int)) // 300 for start in starts]


def test_stratified_split(windows):
    result = jaxeval.run(windows(10_000, 20), label="fault")
    assert sizes(result) == [(6000, 0, 0), (2000, 10, 0), (2000, 10, 0)]
    assert result.base_rate == 20 / 10_020


def test_too_few_faults_for_a_test_set(windows):
    result = jaxeval.run(windows(10_000, 2), label="fault")
    assert sizes(result) == [(6000, 0, 0), (4000, 2, 0), (0, 0, 0)]
    assert result.to_dict()["test"] is None
    assert any("nothing measures generalisation" in note for note in result.notes)


def test_unverified_rows_split_like_healthy_ones(windows):
    table = windows(1000, 20)
    unverified = table[:500].set_column(3, "fault", pa.nulls(500, pa.bool_()))
    result = jaxeval.run(pa.concat_tables([table, unverified]), label="fault")
    assert sizes(result) == [(600, 0, 300), (200, 10, 100), (200, 10, 100)]
    assert (result.base_rate, result.test.unverified) == (20 / 1020, 100)


def test_seed_decides_the_split(windows):
    first, again, other = (jaxeval.run(windows(), label="fault", seed=seed).to_dict() for seed in (1, 1, -2))
    assert first == again
    assert first["test"]["roc_auc"] != other["test"]["roc_auc"]


def test_split_does_not_follow_a_period_in_the_data():
    phase = np.arange(50_000) % 5
    model = jaxeval.run(
        {f"p{k}": phase == k for k in range(5)} | {"fault": phase < 0}, label="fault", choose="fpr=1"
    ).model
    assert model.mean == pytest.approx([0.2] * 5, abs=0.01)


def test_threshold_is_chosen_at_the_archives_base_rate(windows):
    result = jaxeval.run(windows(20_000, 600, seed=4), label="fault")
    curve, rate = result.validation.curve("all").to_pandas(), 600 / 20_600
    expected = 2 * rate * curve.recall / (rate * (1 + curve.recall) + (1 - rate) * curve.fpr)
    assert result.model.threshold == curve.threshold[expected.idxmax()] != curve.threshold[curve.f1.idxmax()]
    np.testing.assert_allclose(curve.projected_f1, expected)
    point = result.to_dict()["test"]["chosen"]
    assert point["threshold"] == result.model.threshold
    precision = rate * point["recall"] / (rate * point["recall"] + (1 - rate) * point["fpr"])
    assert point["projected"]["precision"] == pytest.approx(precision)


@pytest.mark.parametrize("timed", [False, True])
def test_test_rows_influence_nothing(timed, tmp_path):
    table = fleet([(start % 3, start, 4) for start in range(10, 1000, 20)])
    table = table if timed else table.drop_columns("time")
    before = jaxeval.run(table, label="fault")
    rows = held_out_rows(table, tmp_path)
    x = table["x"].to_numpy().copy()
    x[rows] += 100
    after = jaxeval.run(table.set_column(table.column_names.index("x"), "x", [x]), label="fault")
    assert after.validation.to_dict() == before.validation.to_dict()
    assert after.test.chosen.fp == after.test.healthy > before.test.chosen.fp


def held_out_rows(table, out):
    """With a constant feature every window ties, so all test rows alert, and alerts.parquet lists them."""
    jaxeval.run(table.set_column(table.column_names.index("x"), "x", [np.ones(len(table))]), label="fault", out=out)
    return pq.read_table(out / "alerts.parquet")["row"].to_numpy()


def test_time_split_aims_at_60_20_20():
    table = fleet([(0, start, 5) for start in range(10, 1000, 25)])
    result = jaxeval.run(table, label="fault")
    assert (steps(result), result.validation.rule) == ([600, 800], "f1")
    assert result.splitting["incidents"] == {"train": 24, "validation": 8, "test": 8}
    early = (table["time"].cast(pa.int64()).to_numpy() < 600 * 300) & ~table["fault"].to_numpy()
    assert result.model.mean == pytest.approx([table["x"].to_numpy()[early].mean()])
    assert sizes(result) == [(1680, 120, 0), (560, 40, 0), (560, 40, 0)]
    assert jaxeval.run(table, label="fault", split="random").splitting["method"] == "random"


@pytest.mark.parametrize("seed", range(12))
def test_time_cuts_fall_outside_incidents_and_share_them(seed, small_tasks):
    rng = np.random.default_rng(seed)
    starts = 400 + 22 * rng.choice(14 + seed, 10, replace=False)
    incidents = [(rng.integers(3), start, rng.integers(10, 21)) for start in starts]
    result = jaxeval.run(fleet(incidents, seed=seed), label="fault", memory=9000)
    assert not any(start < cut < start + length for cut in steps(result) for _, start, length in incidents)
    shares = np.bincount(np.searchsorted(steps(result), starts, "right"), minlength=3)
    assert list(result.splitting["incidents"].values()) == shares.tolist()
    assert shares[1:].min() >= 2


def test_fleet_that_is_never_free_of_incidents():
    result = jaxeval.run(fleet([(start // 10 % 3, start, 15) for start in range(0, 1000, 10)]), label="fault")
    assert steps(result) == pytest.approx([600, 800], abs=10)
    assert any("pass through 2" in note for note in result.notes)


def test_few_incidents_change_the_default_rule():
    table = fleet([(0, 700, 30), (1, 900, 30)])
    result = jaxeval.run(table, label="fault")
    assert (result.validation.rule, result.validation.chosen.fp) == ("fpr=0.001", 0)
    assert any("under 5 incidents (1)" in note for note in result.notes)
    assert jaxeval.run(table, label="fault", choose="f1").validation.rule == "f1"
    assert jaxeval.run(fleet([]), validation=table, label="fault").validation.rule == "fpr=0.001"


@pytest.mark.parametrize(
    "convert",
    [
        lambda time: time.cast(pa.int64()),
        lambda time: time.cast(pa.timestamp("ns", "Asia/Tokyo")),
        lambda time: time.cast(pa.timestamp("s")).cast(pa.string()),
        lambda time: [np.char.add(time.to_numpy().astype(str), "+02:00")],
        lambda time: [(time.cast(pa.int64()).to_numpy() // 300).astype("datetime64[D]")],
    ],
)
def test_named_time_columns(convert):
    table = fleet([(0, start, 5) for start in range(10, 1000, 25)])
    options = {"label": "fault", "group": "device", "kind": "diagonal"}
    result = jaxeval.run(table.set_column(0, "time", convert(table["time"])), time="time", **options)
    assert (result.model.features, sizes(result)) == (["x"], sizes(jaxeval.run(table, **options)))
    assert result.test.time["incidents"] == result.splitting["incidents"]["test"] == 8


def test_ambiguous_dates_are_not_guessed():
    with pytest.raises(jaxeval.InputError, match=r"'t'.*01/02/2026.*ISO 8601"):
        jaxeval.run({"t": ["01/02/2026"] * 2, "x": [1, 2], "fault": [0, 1]}, label="fault", time="t")


def test_a_detected_time_never_stops_the_job():
    table = fleet([(0, 100, 50)])
    same = table.set_column(0, "time", pa.array([0] * len(table), pa.timestamp("s")))
    for data, note in [(same, "too few distinct times"), (table.append_column("loaded", table["time"]), "--time")]:
        result = jaxeval.run(data, label="fault")
        assert (result.splitting["method"], note in result.notes[0]) == ("random", True)
        with pytest.raises(jaxeval.InputError, match="--time"):
            jaxeval.run(data, label="fault", split="time")
    holes = pa.concat_tables([table, table[:7].set_column(0, "time", pa.nulls(7, table["time"].type))])
    result = jaxeval.run(holes, label="fault")
    assert (np.sum(sizes(result)), "7 windows have no time" in result.notes[0]) == (3007, True)


def test_given_validation_and_test(windows):
    train, validation, test = windows(500, 0).drop_columns("fault"), windows(900, 100, 1), windows(990, 10, 2)
    result = jaxeval.run(train, validation=validation, test=test, label="fault")
    assert (sizes(result), result.base_rate) == ([(0, 0, 500), (900, 100, 0), (990, 10, 0)], 0.1)
    model = jaxeval.fit(train)
    assert result.validation.chosen == jaxeval.sweep(validation, model=model, label="fault").chosen
    assert [result.test.chosen] == jaxeval.sweep(test, model=model, label="fault").at(result.model.threshold)


def test_given_test_alone(windows):
    result = jaxeval.run(windows(1000, 20), test=windows(90, 10, 1), label="fault")
    assert (sizes(result), result.base_rate) == ([(750, 0, 0), (250, 20, 0), (90, 10, 0)], 20 / 1020)
    table = fleet([(0, start, 5) for start in range(10, 1000, 25)])
    assert steps(jaxeval.run(table, test=table, label="fault")) == [750]


def test_shared_files_are_pointed_out(windows, write):
    path = write("a.parquet", windows())
    assert "share files" in jaxeval.run(path, validation=path, label="fault").notes[0]


def test_outputs_agree_with_each_other(write, tmp_path, small_tasks):
    table = fleet([(start % 3, start, 4) for start in range(10, 1000, 20)])
    for index in range(60):
        write(f"data/{index:02}.parquet", table[50 * index :][:50], row_group_size=20)
    out = tmp_path / "data" / "result"
    for _ in range(2):  # The first run's results are no data for the second.
        result = jaxeval.run(tmp_path / "data", label="fault", out=out, memory=3000)
        assert np.sum(sizes(result)) == 3000
    assert sorted(path.name for path in out.iterdir()) == [
        "alerts.parquet",
        "curve.parquet",
        "model.npz",
        "report.html",
        "summary.json",
    ]
    assert json.loads((out / "summary.json").read_text()) == result.to_dict()
    assert pq.read_table(out / "curve.parquet") == result.validation.curve()
    model, alerts = jaxeval.load(out / "model.npz"), pq.read_table(out / "alerts.parquet").to_pandas()
    assert model.threshold == result.test.chosen.threshold > alerts.score.max()
    assert (alerts.fault.sum(), (~alerts.fault).sum()) == (result.test.chosen.tp, result.test.chosen.fp)
    for alert in alerts.itertuples():
        row = pq.read_table(alert.file).slice(alert.row, 1)
        assert (row["time"][0].as_py(), row["device"][0].as_py()) == (alert.time, alert.device)
        assert model.score(row) == pytest.approx([alert.score])


def test_no_faults_still_gives_a_model(windows, tmp_path):
    result = jaxeval.run(windows(100, 0), label="fault", out=tmp_path)
    assert result.validation.chosen is jaxeval.load(tmp_path / "model.npz").threshold is None
    assert pq.read_table(tmp_path / "alerts.parquet").num_rows == 0
