"""Cooldowns: which alerts page someone."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import jaxeval
from jaxeval import InputError

START, HOUR, DAY = 1_700_000_000, 3600, 86_400


def paged(data, alerts, cooldown):
    """By a plain loop. Each page's row, and whether a fault alerts before the next."""
    pages, last, day = {}, {}, max(DAY, 2 * cooldown)
    for row in sorted(np.flatnonzero(alerts), key=lambda row: (data["host"][row], data["time"][row])):
        time, (before, began) = data["time"][row], last.get(data["host"][row], (-np.inf, 0))
        if not (time - before < cooldown or time - before == HOUR):
            began, page = time, row
        elif time // day != before // day and time - began >= day / 2:
            page = row
        pages[page] = pages.get(page, False) or bool(data["fault"][row])
        last[data["host"][row]] = time, began
    return pages


def hourly(seed, rows=400):
    """Three devices with gaps, long spells of low scores and ties, in no order."""
    rng = np.random.default_rng(seed)
    steps = np.cumsum(rng.choice([1, 2, 5, 30], (3, rows), p=[0.94, 0.03, 0.02, 0.01]), axis=1).ravel()
    score = np.round(rng.standard_normal(3 * rows) + np.repeat(rng.normal(0, 1.5, 3 * rows // 50), 50), 1)
    score[rng.random(3 * rows) < 0.02] = np.nan
    columns = {"host": np.repeat(["a", "b", "c"], rows), "time": START + HOUR * steps, "score": score}
    order = rng.permutation(3 * rows)
    return {name: values[order] for name, values in (columns | {"fault": rng.random(3 * rows) < 0.05}).items()}


def swept(data, **options):
    return jaxeval.sweep(data, label="fault", score="score", anomalous="low", group="host", time="time", **options)


@pytest.mark.parametrize("hours", [0.5, 3, 7.5, 20])
@pytest.mark.parametrize("seed", range(3))
def test_pages_at_every_threshold_match_a_loop(seed, hours, monkeypatch):
    monkeypatch.setattr("jaxeval.curves.order.CHUNK_ROWS", [1 << 21, 64, 16][seed])
    data, thresholds = hourly(seed), np.arange(-4, 4, 0.25)
    points = swept(data, cooldown=f"{hours}h", threshold=thresholds).points
    for threshold, point in zip(thresholds, points, strict=True):
        expected = paged(data, data["score"] < threshold, hours * HOUR)
        assert point.events["pages"] == len(expected)
        assert point.events["false_pages"] == sum(not real for real in expected.values())


def test_an_alarm_that_stays_on_pages_daily_and_without_a_cooldown_once():
    data = {
        "host": ["a"] * 120,
        "time": DAY * 20_000 + HOUR * np.arange(120),
        "score": np.zeros(120),
        "fault": [False] * 120,
    }
    assert [swept(data, cooldown=each, threshold=1).points[0].events["pages"] for each in ("1h", None)] == [5, 1]


def test_a_budget_counts_pages():
    data = hourly(0)
    result = swept(data, cooldown=timedelta(hours=6), choose="alerts-per-day=0.5")
    allowed, threshold = 0.5 * result.time["days"], result.chosen.threshold
    looser = np.nanmin(data["score"][data["score"] >= threshold])
    assert (
        len(paged(data, data["score"] < threshold, 6 * HOUR))
        <= allowed
        < len(paged(data, data["score"] <= looser, 6 * HOUR))
    )
    assert result.target["measured"] == result.chosen.events["pages_per_day"] < result.chosen.events["episodes_per_day"]
    assert sum(each["pages"] for each in result.groups) == result.chosen.events["pages"]


@pytest.mark.parametrize("persist", [None, "2/3"])
def test_the_model_keeps_it_and_score_marks_the_pages(persist, anywhere, write, tmp_path):
    data = hourly(1)
    path = write("fleet.parquet", data, row_group_size=500)
    model = jaxeval.fit(data, label="fault", group="host", time="time", cooldown="4h", persist=persist)
    model.with_threshold(-0.5).save(tmp_path / "model.npz")
    result = jaxeval.score(path, model=tmp_path / "model.npz", **anywhere)
    found = result.table.to_pydict()
    assert np.flatnonzero(found["page"]).tolist() == sorted(paged(data, found["alert"], 4 * HOUR))
    assert 0 < result.pages == sum(found["page"]) < result.alerts
    np.testing.assert_allclose(found["log_density"], model.score(data))
    assert "page" not in jaxeval.score(data, model=tmp_path / "model.npz", cooldown="0").table.column_names


def test_run_names_the_device_that_spends_the_budget(cli, write):
    rng, steps = np.random.default_rng(0), np.tile(np.arange(20 * 96), 8)
    host = np.repeat(list("abcdefgh"), 20 * 96)
    load = rng.standard_normal(len(steps)) * np.where((host == "c") & (steps > 16 * 96), 3, 1)
    path = write(
        "fleet.parquet", {"time": pa.array(START + 900 * steps, pa.timestamp("s")), "host": host, "load": load}
    )
    done = cli("run", path, "--group", "host", "--kind", "diagonal", "--choose", "alerts-per-day=2", "--cooldown", "1h")
    assert "Far over their share of alerts-per-day=2 in test: c (" in done.stdout
    assert "with a cooldown of 1h" in done.stdout
    assert "Pages a day: 2 asked for" in done.stdout


def test_a_cooldown_needs_a_duration_and_times():
    with pytest.raises(InputError, match="--cooldown is given 'soon'"):
        swept(hourly(0), cooldown="soon")
    with pytest.raises(InputError, match="--cooldown needs the windows"):
        jaxeval.fit({"load": [1.0, 2.0]}, cooldown="1h")
