"""Incidents, episodes, persistence and their rules, against a plain loop."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.metrics import average_precision_score, roc_auc_score

import jaxeval
from jaxeval import InputError

STEP, START = 300, 1_767_571_200


def fleet(seed, devices=3, windows=70):
    """With ties, gaps, unscored and unverified windows, and a device whose times go on where another's end."""
    rng, rows = np.random.default_rng(seed), []
    for device in range(devices):
        fault = False
        for step in np.flatnonzero(rng.random(windows) > 0.08) + windows * (device == 1):
            fault ^= rng.random() < (0.35 if fault else 0.12)
            score = np.nan if rng.random() < 0.04 else round(rng.normal(-fault), 1)
            rows.append(
                {
                    "host": f"h{device}",
                    "t": START + STEP * int(step),
                    "s": score,
                    "fault": None if rng.random() < 0.04 else bool(fault),
                }
            )
    return rows


def by_loop(rows, threshold, least=1, of=1):
    stretches = []
    for row in sorted(rows, key=lambda row: (row["host"], row["t"])):
        if not stretches or (row["host"], row["t"] - STEP) != (stretches[-1][-1]["host"], stretches[-1][-1]["t"]):
            stretches.append([])
        stretches[-1].append(row)
    incidents, episodes, cells = [], [], dict.fromkeys(["tp", "fp"], 0)
    for stretch in stretches:
        was_fault = was_alert = False
        for n, row in enumerate(stretch):
            under = sum(each["s"] < threshold for each in stretch[max(n - of + 1, 0) : n + 1])
            alert, fault = int(under) >= least and not np.isnan(row["s"]), row["fault"] is True
            cells["tp"] += alert and fault
            cells["fp"] += alert and row["fault"] is False
            incidents += [[]] * (fault and not was_fault)
            episodes += [[]] * (alert and not was_alert)
            if fault:
                incidents[-1] = [*incidents[-1], alert]
            if alert:
                episodes[-1] = [*episodes[-1], fault]
            was_fault, was_alert = fault, alert
    delays = [each.index(True) for each in incidents if any(each)]
    return cells | {
        "total": len(incidents),
        "caught": len(delays),
        "episodes": len(episodes),
        "false_episodes": sum(not any(each) for each in episodes),
        "delay": (np.median(delays), max(delays)) if delays else None,
        "longest": max(map(len, episodes), default=None),
    }


def figures(point):
    events = point.events
    return {name: events[name] for name in ("total", "caught", "episodes", "false_episodes")} | {
        "tp": point.tp,
        "fp": point.fp,
        "delay": events["delay"] and tuple(events["delay"][name]["windows"] for name in ("median", "worst")),
        "longest": events["longest_episode"] and events["longest_episode"]["windows"],
    }


def swept(data, **options):
    data = pa.Table.from_pylist(data) if isinstance(data, list) else data
    return jaxeval.sweep(
        data, **{"label": "fault", "score": "s", "anomalous": "low", "group": "host", "time": "t"} | options
    )


@pytest.mark.parametrize("seed", range(12))
def test_events_equal_a_plain_loop_for_any_files_and_order(seed, write, tmp_path, small_tasks, monkeypatch):
    rng, rows = np.random.default_rng(seed), fleet(seed)
    monkeypatch.setattr("jaxeval.curves.order.CHUNK_ROWS", [7, 100, 1 << 21][seed % 3])
    least, of = [(1, 1), (2, 3), (1, 4), (3, 3)][seed // 3]
    table = pa.Table.from_pylist(rows).take(rng.permutation(len(rows)) if seed % 2 else np.arange(len(rows)))
    for number, some in zip(
        rng.permutation(4), np.split(np.arange(len(rows)), np.sort(rng.integers(len(rows), size=3))), strict=True
    ):
        write(f"d/{number}.parquet", table.take(some), row_group_size=17)
    thresholds = [-np.inf, *np.arange(-4, 3.5, 0.1).round(1), np.inf]
    result = swept(tmp_path / "d", threshold=thresholds, persist=f"{least}/{of}", memory=[500, "1GB"][seed % 4 > 1])
    assert [figures(point) for point in result.points] == [by_loop(rows, each, least, of) for each in thresholds]
    for row in result.curve("all").to_pylist():
        expected = by_loop(rows, row["threshold"], least, of)
        assert [row[name] for name in ("incidents_caught", "episodes", "false_episodes")] == [
            expected[name] for name in ("caught", "episodes", "false_episodes")
        ]
    for group in result.groups:
        expected = by_loop([row for row in rows if row["host"] == group["group"]], result.chosen.threshold, least, of)
        assert [group[name] for name in ("tp", "fp", "caught", "false_episodes")] == [
            expected[name] for name in ("tp", "fp", "caught", "false_episodes")
        ]
    noise = [(group["false_episodes"], group["fp"] + group["unverified_alerts"]) for group in result.groups]
    assert noise == sorted(noise, reverse=True)


def test_high_scores_mirror_low_ones():
    rows = fleet(0)
    high = swept([row | {"s": -row["s"]} for row in rows], anomalous="high", threshold=0.5, persist=(2, 3))
    assert figures(high.points[0]) == by_loop(rows, -0.5, 2, 3)


@pytest.mark.parametrize("time", [None, "t"])
def test_each_devices_areas(time):
    rows = fleet(1)
    for group in swept(rows, time=time).groups:
        own = [
            row for row in rows if row["host"] == group["group"] and row["fault"] is not None and not np.isnan(row["s"])
        ]
        known = [row["fault"] for row in own], [-row["s"] for row in own]
        assert (group["average_precision"], group["roc_auc"]) == pytest.approx(
            (average_precision_score(*known), roc_auc_score(*known))
        )


def test_a_caught_incident_gets_no_credit_for_its_quiet_windows(cli, write):
    step = np.arange(200)
    path = write("a.parquet", {"t": step, "s": np.isin(step, [50, 150]) * 1.0, "y": step < 100})
    words = ["sweep", path, "--label", "y", "--score", "s", "--anomalous", "high", "--time", "t", "--threshold", 0.5]
    summary = cli.json(*words)
    point, events = summary["points"][0], summary["points"][0]["events"]
    assert point["f1"] == pytest.approx(0.0196, abs=1e-4)
    assert (events["total"], events["caught"], events["false_episodes"]) == (1, 1, 1)
    assert (events["delay"]["median"], events["episodes_per_day"]) == ({"windows": 50, "seconds": None}, None)
    assert "dominates the window figures" in summary["notes"][0]
    shown = cli(*words).stdout
    assert shown.index("Incidents caught") < shown.index("Recall")


def test_days_are_those_in_which_devices_reported():
    """One device reports each minute for a day. Another does every hour, for that day and one a month later."""
    minutes, hours = np.arange(1440) * 60, np.append(np.arange(24), 720 + np.arange(24)) * 3600
    data = {"t": pa.array(START + np.append(minutes, hours), pa.timestamp("s")), "host": ["a"] * 1440 + ["b"] * 48}
    data |= {"s": np.zeros(1488), "fault": np.zeros(1488, bool)}
    result = swept(data, threshold=1)
    events = result.points[0].events
    assert (result.time["days"], result.time["device_days"]) == pytest.approx((2, 3))
    assert (events["episodes"], events["episodes_per_day"], events["false_episodes_per_device_day"]) == pytest.approx(
        (3, 1.5, 1)
    )
    assert (events["longest_episode"], events["healthy_in_alarm"]) == (
        {"windows": 1440, "seconds": pytest.approx(86_400)},
        1,
    )
    assert swept(data, threshold=1, every="1m").points[0].events["episodes"] == 49


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("label", ["fault", None])
def test_alerts_per_day_stops_before_the_first_breach(seed, label):
    rows = fleet(seed, windows=144)
    result = swept(rows, choose="alerts-per-day=20", label=label)
    allowed = 20 * result.time["days"]
    levels = np.unique([row["s"] for row in rows if not np.isnan(row["s"])])
    breach = next(level for level in levels if by_loop(rows, level + 0.01)["episodes"] > allowed)
    assert levels[levels < breach].max() < result.chosen.threshold < breach
    assert result.chosen.events["episodes"] == by_loop(rows, breach)["episodes"] <= allowed
    assert result.target["measured"] <= 20


def test_incident_recall_takes_the_strictest_threshold():
    rows = fleet(2, windows=200)
    chosen = swept(rows, choose="incident-recall=0.6").chosen
    looser, stricter = (by_loop(rows, chosen.threshold - step) for step in (0, 0.1))
    assert stricter["caught"] < 0.6 * looser["total"] <= looser["caught"] == chosen.events["caught"]


def test_no_rule_is_met_by_a_stuck_alarm():
    step = np.arange(2880)
    data = {"t": START + STEP * step, "host": ["a"] * 2880, "s": step * 1.0, "fault": np.isin(step, [5, 2800])}
    budget, recall = swept(data, choose="alerts-per-day=5"), swept(data, choose="incident-recall=1")
    assert 0.24 < budget.chosen.events["healthy_in_alarm"] <= 0.25
    assert "was not used up" in "".join(budget.notes)
    assert "alarm is stuck" in "".join(swept(data, choose="recall=1").notes)
    assert (recall.chosen, recall.nearest.events["caught"]) == (None, 1)
    assert "25% of healthy time" in recall.to_dict()["undefined"]["chosen"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"group": None}, r"more than one row for t 1767571\d+.*--group"),
        ({"t": START + STEP}, {}, r"more than one row for t 1767571500.0 and host 'h0'.*jaxeval windows"),
        ({"t": None}, {}, "Row 0 of the data has no time"),
        ({}, {"time": "host"}, r"'h.'.*ISO 8601"),
        ({}, {"time": None, "persist": "2/3"}, "--persist needs.*--time"),
        ({}, {"time": None, "choose": "alerts-per-day=3"}, "alerts-per-day=3 needs.*--time"),
        ({}, {"persist": "3/2"}, "Give K/N"),
        ({}, {"every": "soon"}, "Give a duration"),
        ({}, {"label": None, "choose": "incident-recall=0.9"}, "--label"),
    ],
)
def test_times_that_cannot_be_used(change, options, message):
    rows = [{"host": host, "t": START + STEP * n, "s": 0.0, "fault": False} for host in ("h0", "h1") for n in range(9)]
    with pytest.raises(InputError, match=message):
        swept([rows[0] | change, *rows[1:]], **options)


def test_a_detected_timestamp_stops_nothing(cli, tmp_path):
    path = jaxeval.synth(out=tmp_path, windows=4000).path
    summary = cli.json("run", path, "--label", "fault", "--kind", "diagonal")
    assert summary["test"]["time"] is None
    assert any("--time time" in note and "--group" in note for note in summary["notes"])
    assert cli("run", path, "--label", "fault", "--time", "time").exit_code == 2
    assert (
        "--time time"
        in cli.json("sweep", path, "--label", "fault", "--score", "power_w", "--anomalous", "high")["notes"][0]
    )
    assert (
        cli.json("run", path, "--label", "fault", "--group", "device_id", "--pooled", "--kind", "diagonal")["test"][
            "time"
        ]["devices"]
        == 4
    )


def test_persistence_is_kept_in_the_model_and_honoured(tmp_path, write):
    def made(seed):
        table = pq.read_table(
            jaxeval.synth(out=tmp_path / str(seed), windows=3000, features=4, seed=seed, fault_rate=0.03).path
        )
        return write(f"{seed}.parquet", table.take(np.random.default_rng(0).permutation(3000)), row_group_size=500)

    train, later, out = made(0), made(1), tmp_path / "out"
    options = {"group": "device_id", "time": "time", "persist": "2/3", "kind": "diagonal", "choose": "alerts-per-day=6"}
    result = jaxeval.run(train, validation=later, label="fault", out=out, **options)
    chosen, model = result.validation.chosen, jaxeval.load(out / "model.npz")
    frame = jaxeval.score(later, model=model, keep="device_id,time,fault").table.to_pandas()
    assert frame.alert.sum() == chosen.tp + chosen.fp > 0
    own = frame.assign(under=model.explain(later).contributions.sum(axis=1) < model.threshold).sort_values("time")
    assert (own.groupby("device_id").under.transform(lambda each: each.rolling(3, 1).sum() >= 2) == own.alert).all()
    alerts = pq.read_table(out / "alerts.parquet").to_pandas()
    np.testing.assert_allclose(
        alerts[["log_density", "score"]], frame[frame.alert][["log_density", "score"]], rtol=1e-10
    )
    assert jaxeval.sweep(later, model=model, label="fault", threshold=model.threshold).points[0].events == chosen.events
    assert jaxeval.drift(train, later, model=model, label="fault").after["fp"] == chosen.fp
    with pytest.raises(InputError, match="--split random parts"):
        jaxeval.run(train, label="fault", split="random", **options)


def test_intervals_allow_for_autocorrelation():
    """bench/interval_coverage.py runs many more trials."""
    rng, covered, size = np.random.default_rng(0), {"t": [], None: []}, 6000
    truth = {"recall": norm.cdf(0.5), "fpr": norm.sf(1.5), "roc_auc": norm.cdf(2 / np.sqrt(2))}
    for _ in range(60):
        fault = np.repeat(rng.random(size // 20) < 0.06, 20)
        scores = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.standard_normal(size + 200))[200:] + 2 * fault
        for time, found in covered.items():
            result = jaxeval.sweep_scores(scores, fault, anomalous="high", threshold=1.5, time=time and np.arange(size))
            limits = result.points[0].intervals | result.intervals
            found.append([limits[name][0] <= value <= limits[name][1] for name, value in truth.items()])
    assert np.mean(covered["t"], axis=0).min() >= 0.9 > 0.7 > np.mean(covered[None], axis=0).max()
