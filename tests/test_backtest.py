"""Walking forward through an archive."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import jaxeval
from jaxeval import InputError

START, DAY, STEPS = np.datetime64("2026-03-02T00:00", "us"), np.timedelta64(1, "D"), 144
FLEET = {"label": "fault", "group": "host", "time": "time"}


def fleet(days=9, seed=0, hosts="ab"):
    """Ten-minute windows with a daily cycle, and a labelled incident on each device every other day."""
    rng, steps = np.random.default_rng(seed), np.tile(np.arange(days * STEPS), len(hosts))
    host = np.repeat(np.arange(len(hosts)), days * STEPS)
    fault = (steps + 50 * host) % (2 * STEPS) // 3 == 30
    noise = rng.standard_normal((2, len(steps)))
    return {
        "time": START + steps * np.timedelta64(10, "m"),
        "host": np.array(list(hosts))[host],
        "load": 50 * (1 + host) + np.sin(2 * np.pi * steps / STEPS) + noise[0] + 9 * fault,
        "heat": 30 + 0.6 * noise[0] + 0.8 * noise[1],
        "fault": fault,
    }


def days_of(data, first, stop, host=None):
    rows = (data["time"] >= START + first * DAY) & (data["time"] < START + stop * DAY)
    return rows if host is None else rows & (data["host"] == host)


def only(data, rows):
    return {name: values[rows] for name, values in data.items()}


def alerts_of(data, tmp_path, **options):
    result = jaxeval.backtest(data, out=tmp_path / "out", report=False, **FLEET | options)
    return result, pq.read_table(tmp_path / "out" / "alerts.parquet")


@pytest.mark.parametrize(
    ("model", "span"),
    [
        ({}, None),
        ({}, 3),
        ({"season": "day"}, None),
        ({"kind": "full"}, 3),
        ({"kind": "mixture", "season": "day"}, None),
    ],
    ids=str,
)
def test_it_equals_a_plain_loop_of_fit_and_score(model, span, tmp_path):
    data, options = fleet(7), FLEET | model
    result, alerts = alerts_of(data, tmp_path, choose="fpr=0.02", warm_up="4d", train_span=span and f"{span}d", **model)
    scores, thresholds = np.full(len(data["time"]), np.nan), np.full(len(data["time"]), -np.inf)
    for day in range(3 if "season" in model else 2, 8):
        fitted = jaxeval.fit(only(data, days_of(data, day - (span or day), day)), **options)
        if day >= 4:
            past = days_of(data, 0, day) & ~np.isnan(scores)
            chosen = jaxeval.sweep_scores(scores[past], data["fault"][past], anomalous="low", choose="fpr=0.02").chosen
            thresholds[days_of(data, day, day + 1)] = chosen.threshold
        if (rows := days_of(data, day, day + 1)).any():
            scores[rows] = jaxeval.score(only(data, rows), model=fitted).table["score"]
        if day == 4:
            never = jaxeval.sweep(only(data, days_of(data, 4, 7)), model=fitted, threshold=chosen.threshold, **FLEET)
    assert not result.held
    assert alerts["row"].to_pylist() == np.flatnonzero(scores < thresholds).tolist()
    np.testing.assert_allclose(alerts["score"], scores[scores < thresholds], rtol=1e-7)
    np.testing.assert_allclose(alerts["threshold"], thresholds[scores < thresholds], rtol=1e-7)
    assert result.fixed["events"] == never.points[0].events
    latest = jaxeval.load(tmp_path / "out" / "model.npz")
    np.testing.assert_allclose(latest.score(data), fitted.score(data), rtol=1e-7)
    assert latest.threshold == pytest.approx(chosen.threshold)
    assert latest.card.windows == fitted.card.windows


@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_one_model_for_all_is_that_of_fit(kind, tmp_path):
    data = fleet(6)
    result, alerts = alerts_of(data, tmp_path, kind=kind, pooled=True, choose="fpr=0.03")
    last = jaxeval.fit(only(data, days_of(data, 0, 5)), kind=kind, pooled=True, **FLEET)
    rows = np.flatnonzero(days_of(data, 5, 6) & (last.score(data) < result.periods[-1]["threshold"]))
    assert len(rows)
    assert alerts.filter(pc.field("time") >= START + 5 * DAY)["row"].to_pylist() == rows.tolist()


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        *enumerate(
            [
                {"choose": "fpr=0.02"},
                {"choose": "f1", "train_span": "2d", "refit_every": "12h"},
                {"choose": "alerts-per-day=3", "cooldown": "2h", "season": "day"},
                {"choose": "fpr=0.02", "persist": "2/3"},
                {"choose": "fpr=0.02", "kind": "full", "pooled": True},
            ]
        )
    ],
    ids=str,
)
def test_no_later_row_changes_an_earlier_alert(seed, options, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxeval.jobs.history.KEPT_CELLS", 2000)
    data, rng = fleet(8, seed), np.random.default_rng(seed)
    whole = alerts_of(data, tmp_path, **options)[1]
    for _ in range(3):
        cut = START + rng.integers(6 * STEPS, 8 * STEPS) * np.timedelta64(10, "m")
        later, other = data["time"] >= cut, fleet(30, seed + 1, "ab0")
        # Other values, labels, devices and spacing, for much longer.
        other = only(other | {"load": other["load"] * 3, "time": cut + (other["time"] - START) // 4}, slice(None))
        other["fault"] = rng.random(len(other["time"])) < 0.3
        changed = {name: np.concatenate([other[name], values[~later]]) for name, values in data.items()}
        before, after = (
            each.filter(pc.field("time") < cut).drop_columns("row").to_pydict()
            for each in (whole, alerts_of(changed, tmp_path, **options)[1])
        )
        assert before["time"]
        assert [after[name] for name in ("time", "host", "page")] == [before[name] for name in ("time", "host", "page")]
        np.testing.assert_allclose([after["score"], after["threshold"]], [before["score"], before["threshold"]])


def test_it_runs_anywhere_in_any_order_and_from_disk(anywhere, write, small_tasks, monkeypatch):
    monkeypatch.setattr("jaxeval.jobs.shelf._BLOCK_CELLS", 300)
    data, options = fleet(6), FLEET | {"choose": "alerts-per-day=3", "cooldown": "1h"}
    expected = jaxeval.backtest(data, **options)
    for order in (data["time"].argsort(), np.random.default_rng(0).permutation(len(data["time"]))):
        path = write("fleet.parquet", only(data, order), row_group_size=300)
        found = jaxeval.backtest(path, memory=20_000, **options, **anywhere)
        assert (found.events, found.days, found.groups) == (
            expected.events,
            expected.days,
            expected.groups,
        )
        assert found.model.threshold == pytest.approx(expected.model.threshold)


def test_the_summary_counts_what_the_alerts_hold(cli, write, tmp_path):
    data = only(data := fleet(12), ~days_of(data, 7, 8))
    path, out = write("fleet.parquet", data), tmp_path / "out"
    words = "backtest", path, "--label", "fault", "--group", "host", "--choose", "alerts-per-day=4", "--cooldown", "1h"
    found = cli.json(*words, "--time", "time", "--refit-every", "1d", "--out", out)
    alerts = pq.read_table(out / "alerts.parquet").to_pandas()
    pages = alerts[alerts["page"]].groupby(alerts["time"].dt.strftime("%Y-%m-%d")).size()
    daily = [int(pages.get(each["day"], 0)) for each in found["days"]]
    assert len(daily) == 7
    assert [each["pages"] for each in found["days"]] == [each["pages"] for each in found["periods"]] == daily
    assert (found["pages_per_day"]["median"], found["pages_per_day"]["worst"]) == (np.median(daily), max(daily))
    assert found["events"]["caught"] == found["events"]["total"] == data["fault"][days_of(data, 4, 12)].sum() // 3
    assert found["ledger"]["precision"] == alerts["fault"].mean()
    assert found["target"]["measured"] == pytest.approx(sum(daily) / 7)
    assert {each["group"]: each["pages"] for each in found["groups"]} == alerts.groupby("host")["page"].sum().to_dict()
    assert jaxeval.score(path, model=out / "model.npz").pages
    assert "Pages a day: 4 asked for" in cli(*words).stdout


@pytest.mark.parametrize(("kind", "rule"), [("diagonal", "fpr=0.001"), ("full", "alerts-per-day=3")])
@pytest.mark.parametrize(("first", "stop", "size"), [(6.5, 8, 9), (6.5, 6.51, 1e5)], ids=["long", "huge"])
def test_a_fault_that_nobody_labelled_is_not_learnt(first, stop, size, kind, rule):
    data = fleet(13)
    steps = (data["time"] - START) / DAY
    hidden = (steps >= first) & (steps < stop) & (data["host"] == "a") & ~data["fault"]
    data["load"] += size * hidden
    result = jaxeval.backtest(data, kind=kind, choose=rule, **FLEET)
    assert result.events["caught"] == result.events["total"]
    assert result.held[0]["group"] == "a"
    assert result.held[0]["windows"] >= 0.95 * hidden.sum()
    assert not result.shifts
    assert result.model.of_group("a").variance[0] < 2.2


@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_a_lasting_change_becomes_the_baseline_and_is_reported(kind):
    data = fleet(16)
    data["load"] += 20 * days_of(data, 7, 16, "b")
    result = jaxeval.backtest(data, kind=kind, choose="alerts-per-day=2", cooldown="1h", **FLEET)
    (shift,) = result.shifts
    assert (shift["group"], shift["kind"], shift["fitted_from"]) == ("b", "step", "2026-03-12T00:00:00")
    assert shift["features"][0]["feature"] == result.moved[0]["feature"] == "load"
    assert shift["features"][0]["value"] == pytest.approx(120, abs=1)
    own = result.model.of_group("b")
    assert (own.mean[0], own.variance[0]) == pytest.approx((120, 1.5), abs=0.4)
    assert result.events["caught"] == result.events["total"]
    assert (
        result.events["longest_episode"]["seconds"]
        < 3.1 * 86_400
        < result.fixed["events"]["longest_episode"]["seconds"]
    )


def test_a_pattern_that_keeps_coming_back_is_learnt_beside_the_old_one():
    data = fleet(16)
    data["heat"] += 12 * (days_of(data, 5, 16, "a") & ((data["time"] - START) % DAY < np.timedelta64(2, "h")))
    result = jaxeval.backtest(data, **FLEET)
    assert (result.shifts[0]["group"], result.shifts[0]["kind"]) == ("a", "recurring")
    assert result.model.groups["a"] > 15 * STEPS


def test_devices_come_and_go():
    data = fleet(10, hosts="abc")
    data = only(data, (data["host"] == "a") | days_of(data, 0, 2, "b") | days_of(data, 6, 10, "c"))
    result = jaxeval.backtest(data, train_span="3d", **FLEET)
    assert list(result.model.groups) == ["a", "c"]
    assert (result.shifts, result.held) == ([], [])
    new = next(each for each in result.groups if each["group"] == "c")
    assert STEPS - 3 <= new["fp"] < STEPS + 9
    assert [each["group"] for each in result.over_budget] == ["c"]


def test_days_follow_the_wall_clock_and_labels_are_optional():
    data = {name: values for name, values in fleet(9, hosts="a").items() if name in ("time", "load")}
    data["time"] = pa.array(data["time"] + 21 * DAY, pa.timestamp("us", "Europe/Berlin"))
    result = jaxeval.backtest(data)
    assert [each["start"][8:] for each in result.periods[1:4]] == ["28T00:00:00", "29T00:00:00", "30T00:00:00"]
    assert [each["windows"] for each in result.periods[1:4]] == [144, 138, 144]
    assert (result.events["total"], result.target["figure"], result.groups) == (0, "alert_rate", None)


def test_a_rule_that_finds_no_threshold_is_stood_in_for():
    data = fleet(9)
    data["fault"] &= days_of(data, 6, 9)
    result = jaxeval.backtest(data, choose="recall=0.9", **FLEET)
    assert any("In 3 of 5 periods recall=0.9 chose no threshold" in note for note in result.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warm_up": "9d"}, r"has windows in 6 periods of 1 day, and this backtest needs 10 \(10 days\)"),
        ({"refit_every": "1w"}, r"needs 3 \(21 days\)"),
        ({"season": "week"}, r"needs 18 \(18 days\)"),
        ({"season": "day", "warm_up": "2d"}, "It needs 4 days"),
        ({"season": "day", "train_span": "1d"}, "needs 2 days"),
        ({"refit_every": "5"}, "with its unit"),
        ({"refit_every": "1s"}, "over 20,000 periods"),
        ({"group": None}, "name that column with --group"),
        ({"time": "heat"}, "does not tell the time of day"),
        ({"label": None, "choose": "f1"}, "--label"),
        ({"choose": "cost=heat:1"}, "cannot take costs"),
    ],
    ids=str,
)
def test_what_cannot_be_backtested_is_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        jaxeval.backtest(fleet(6), out=tmp_path / "out", **FLEET | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "group"), [("smd", "machine"), ("asd", "server")])
def test_a_budget_holds_on_the_public_fleets(name, group, public):
    parts = [public / name / part for part in ("train", "test")]
    result = jaxeval.backtest(parts, label="fault", group=group, choose="alerts-per-day=2")
    assert 1 <= result.pages_per_day["median"] <= 4
