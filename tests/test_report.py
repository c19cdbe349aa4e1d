"""What a report says, the commands on it, and results in a notebook."""

import pickle
import shlex
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pages import DEVICES, FEATURES, LABEL, Report, odd_fleet
from scipy import stats
from test_contrasts import period

import jaxeval
from jaxeval.curves.stops import stops
from jaxeval.report.call import Call
from jaxeval.report.page.decision import hundred, rough
from jaxeval.report.text import safe


def as_the_shell_reads(command):
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True).stdout
    return words.decode().split("\0")[1:-1]


@pytest.mark.parametrize("anomalous", ["low", "high"])
@pytest.mark.parametrize("memory", [3000, "1GB"])
def test_stops_are_exact_points_from_no_alerts_to_all(anomalous, memory, small_tasks):
    rng = np.random.default_rng(0)
    scores, fault = rng.normal(size=3000).round(3), rng.random(3000) < 0.1
    result = jaxeval.sweep_scores(scores, fault, anomalous=anomalous, memory=memory)
    found, every = stops(result._curve, 60, [result.chosen.threshold]), result.curve("all").to_pydict()
    points = [(each.threshold, each.tp, each.fp) for each in found]
    assert set(points) <= set(zip(every["threshold"], every["tp"], every["fp"], strict=True))
    alerts = [tp + fp for _, tp, fp in points]
    assert alerts == sorted(set(alerts))
    assert (alerts[0], alerts[-1], 40 < len(alerts) <= 62, result.chosen in found) == (0, 3000, True, True)


def test_the_decision_of_the_classic_ledger(tmp_path):
    scores, fault = np.repeat([(1, 1), (0, 1), (1, 0), (0, 0)], [99, 1, 99, 9801], axis=0).T
    jaxeval.sweep_scores(scores, fault, anomalous="high", out=tmp_path)
    page = Report(tmp_path)
    assert page.headline == (
        "About 20 of each 1,000 windows alert: 50 of each 100 alerts are real, and 1 of each 100 faults are missed."
    )
    assert "95% interval 43 to 57 Counted: 99 of 198 alerts" in page.text
    assert "It is 99% here, and a detector that never alerts scores 99%." in page.text
    assert page.repeat == f"jaxeval.sweep_scores(scores, labels, anomalous='high', out={str(tmp_path)!r})"
    jaxeval.sweep_scores(scores, fault, anomalous="high", base_rate=0.1, out=tmp_path)
    assert Report(tmp_path).headline.startswith("About 108 of each 1,000 windows alert: 92 of each 100 alerts are real")


def test_rounding_claims_neither_none_nor_all():
    assert [*map(hundred, (0, 0.00004, 0.5, 0.9996, 1))] == ["0", "0.004", "50", "99.96", "100"]
    assert [*map(rough, (0.0996, 2, 9.97, 12345.6))] == ["0.1", "2", "10", "12,346"]


def test_a_run_decides_on_test_and_explores_validation(write, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("my data.parquet", odd_fleet())
    options = ["--label", LABEL, "--group", "device", "--time", "time", "--kind", "diagonal", "--persist", "2/3"]
    found = cli.json("run", "my data.parquet", *options, "--cooldown", "1h", "--out", "it's out")
    page, events = Report("it's out"), found["test"]["chosen"]["events"]
    assert len(page.source) < 8e6
    assert page.headline.startswith(f"About {rough(events['pages_per_day'])} pages a day")
    assert f"{events['total'] - events['caught']} of {events['total']} incidents" in page.headline
    (explorer,) = page.explorers
    start = explorer["stops"][explorer["start"]]
    assert start["counts"].items() <= found["validation"]["chosen"].items()

    assert cli.json(*as_the_shell_reads(page.repeat)) == found
    stop = explorer["stops"][explorer["start"] + 5]
    cli.json(*as_the_shell_reads(stop["threshold"].join(explorer["command"])))
    begins, ends = (np.datetime64(each.removesuffix("Z")) for each in found["splitting"]["starts"].values())
    times, alerts = odd_fleet()["time"].to_numpy(), pq.read_table("scores.parquet")["alert"].to_numpy()
    # Persistence looks back into training here, and in validation it cannot.
    assert alerts[(times >= begins) & (times < ends)].sum() - stop["counts"]["tp"] - stop["counts"]["fp"] in range(4)

    monkeypatch.setenv("COLUMNS", "300")
    printed = cli("run", "my data.parquet", *options).stdout
    assert all(safe(name) in printed for name in FEATURES + DEVICES)


@pytest.mark.parametrize(
    ("scores", "labels", "options", "said"),
    [
        ([1, 2, 3], [0, 0, 0], {}, "No threshold was chosen."),
        ([1, 2, 3], [1, 1, 1], {}, "100 of each 100 alerts are real"),
        ([1, 2, 3, 4], [1, 1, 0, 0], {"choose": "precision=0.9"}, "No threshold reaches precision=0.9."),
        ([5, 5, 5, 5], [1, 0, 0, 0], {}, "25 of each 100 alerts are real"),
        ([1, np.inf, np.inf, -np.inf], [0, 0, 1, 0], {"threshold": [np.inf, 2]}, "50 of each 100 alerts are real"),
        ([np.inf, np.inf], [0, 1], {}, "50 of each 100 alerts are real"),
        ([np.nan, np.nan], [0, 1], {}, "No finite threshold"),
        ([-1.7e308, 1e-320, 1.7e308], [0, 0, 1], {}, "100 of each 100 alerts are real"),
        (1e15 + np.arange(400) ** 4, np.arange(400) > 397, {}, "0 of each 100 faults are missed"),
        ([1, 2, 3, 4], [None, None, 1, 0], {}, "unknown share of faults missed"),
        (
            [1, 2, 3, 4],
            [0, 1, None, 1],
            {},
            "verified alerts are real, and 0 of each 100 faults are missed. Nobody verified 1",
        ),
        ([1, 2, 3, 4], [0, 1, None, None], {"base_rate": 0.1}, "About 550 of each 1,000 windows alert"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"weight": [0, 0, 5, 1]}, "Weighted: 1 of 1 alerts"),
        ([1, 2, 3, 4], [0, 0, 0, 1], {"time": [1, 2, 3, 4]}, "The times do not say how long a day is."),
        ([7], [1], {"time": [1.8e9], "group": ["a"]}, "0 of 1 incidents"),
        ([1, 2, 3], None, {"time": 1.8e9 + 60 * np.arange(3), "choose": "alerts-per-day=1"}, "About 0 pages a day."),
    ],
)
def test_odd_scores_get_an_honest_page(scores, labels, options, said, tmp_path):
    result = jaxeval.sweep_scores(scores, labels, anomalous="high", out=tmp_path, **options)
    assert said in Report(tmp_path).text
    assert result.tables["curve"].num_rows


def test_a_page_stays_small_and_holds_no_unshown_data(tmp_path):
    rng, count = np.random.default_rng(0), 60_000
    devices = np.char.add("host-", (np.arange(count) % 3000).astype(str))
    options = {"group": devices, "time": 1.8e9 + 60 * (np.arange(count) // 3000), "threshold": np.arange(2000) / 1000}
    jaxeval.sweep_scores(rng.normal(size=count), rng.random(count) < 0.3, anomalous="high", out=tmp_path, **options)
    page = Report(tmp_path)
    assert len(page.main) < 1e6
    assert page.main.count("host-") < 250
    assert "the other 2,800 are in summary.json" in page.text


def test_commands_hold_neither_data_nor_secrets():
    address = "s3://AKIA:se/cret@bucket/day=1/a.parquet?region=eu&session_token=abc"
    call = Call.of(
        jaxeval.sweep, {"data": [address, "-x"], "label": "y", "threshold": np.array([-1.5, 2]), "threads": None}
    )
    assert shlex.split(str(call))[2:] == [
        *("s3://bucket/day=1/a.parquet", "./-x", "--label", "y"),
        *("--threshold", "-1.5", "--threshold", "2.0"),
    ]
    call = Call.of(jaxeval.run, {"data": np.eye(2), "label": ["a", "b"], "persist": (2, 3), "drop": False})
    assert str(call) == "jaxeval.run(data, label=label, persist=[2, 3], drop=False)"


def test_without_a_report_none_is_left_and_nothing_loads_for_one(tmp_path):
    jaxeval.sweep_scores([1, 2], [0, 1], anomalous="high", out=tmp_path)
    code = f"""
import sys, jaxeval, numpy
for report in (True, False):
    jaxeval.sweep_scores(numpy.arange(2), numpy.arange(2), anomalous="high", out={str(tmp_path)!r}, report=report)
    print(sorted({{"jax", "pandas", "plotly"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n[]\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curve.parquet", "summary.json"]


@pytest.fixture(scope="module")
def mixed():
    return jaxeval.run(odd_fleet(), label=LABEL, split="random", kind="mixture", transform={FEATURES[1]: "box-cox"})


def test_the_boundary_is_where_the_model_alerts(mixed):
    boundary = mixed.feature_figure(*FEATURES[:2]).data[-1]
    assert boundary.contours.start == mixed.model.threshold
    skewed = np.exp(np.linspace(-2, 2, 9))
    heights = np.array(
        [np.interp(mixed.model.transforms[FEATURES[1]](skewed)[0], boundary.y, z) for z in np.transpose(boundary.z)]
    )
    first, second = np.meshgrid(boundary.x, skewed, indexing="ij")
    windows = dict(zip(FEATURES, [first.ravel(), second.ravel(), np.full(first.size, np.nan)], strict=True))
    np.testing.assert_allclose(heights.ravel(), mixed.model.score(windows), atol=0.1)


def test_rings_and_bells_are_the_models(mixed):
    mode = max(mixed.model.modes, key=lambda each: each.weight)
    rings = next(each for each in mixed.feature_figure(*FEATURES[::2]).data if "σ" in each.name)
    points = np.array([rings.x, rings.y], float).T[:150] - mode.mean[::2]
    sigmas = np.sqrt(np.einsum("ij,jk,ik->i", points, np.linalg.inv(mode.covariance[::2, ::2]), points))
    np.testing.assert_allclose(sigmas.reshape(3, 50)[:, :-1], np.repeat([[1], [2], [3]], 49, axis=1))
    bars, *_, bell = mixed.feature_figure(FEATURES[1]).data
    heights = sum(w * stats.norm.pdf(bell.x, mean[1], spread[1, 1] ** 0.5) for w, mean, spread in mixed.model.modes)
    np.testing.assert_allclose(bell.y, heights * (bars.x[1] - bars.x[0]))
    with pytest.raises(jaxeval.InputError, match="Cannot draw 'nothing'"):
        mixed.feature_figure("nothing")


def test_results_in_a_notebook(mixed):
    figures, tables, shown = mixed.figures, mixed.tables, mixed._repr_html_()
    names = {"precision_recall", "roc", "threshold", "base_rate", "scores", "tree", "dots", f"shaped.{FEATURES[1]}"}
    assert names <= figures.keys()
    assert figures["roc"].layout.xaxis.type == "log"
    assert figures["precision_recall"].data[1].x == pytest.approx([mixed.validation.chosen.recall])
    assert [sum(each.y[:-1]) for each in figures["scores"].data] == pytest.approx([1, 1])
    assert tables["validation.curve"] == mixed.validation.curve()
    assert tables["test.chosen"].to_pylist()[0]["intervals.recall"] == mixed.test.chosen.intervals["recall"]
    assert tables["diagnostics.features"]["name"].to_pylist() == FEATURES
    assert "<table>" in shown
    assert f"tp {mixed.test.chosen.tp}" in shown
    assert "<script" not in shown
    given = jaxeval.sweep_scores([1, 2], [0, 1], anomalous="high", threshold=[1.5, np.inf], group=["Infinity", "b"])
    assert given.tables["points"]["threshold"] == pa.chunked_array([[1.5, np.inf]])
    assert "Infinity" in given.tables["groups"]["group"].to_pylist()


def test_drift_says_what_moved_and_explores_the_later_period(write, cli, tmp_path):
    files = [write(f"{n}.parquet", period(*cells)) for n, cells in enumerate([(99, 1, 99, 9801), (990, 10, 90, 8910)])]
    options = {"score": "s", "anomalous": "high", "threshold": 0.5, "out": tmp_path / "out"}
    result = jaxeval.drift(*files, label="y", **options)
    page = Report(tmp_path / "out")
    assert page.headline == (
        "The share of alerts that are real went from 50% to 91.7%. The detector itself shows no change."
    )
    assert result.figures["causes"].data[0].x == pytest.approx([100 * (11 / 12 - 0.5), 0, 0])
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    (explorer,) = page.explorers
    (point,) = cli.json(*as_the_shell_reads("0.5".join(explorer["command"])))["points"]
    assert explorer["stops"][explorer["start"]]["counts"].items() <= point.items()
    jaxeval.drift(*files, **options)
    assert Report(tmp_path / "out").headline == "The share of windows that alert went from 1.98% to 10.8%."


def test_the_calculator_shows_as_a_table():
    answer = jaxeval.ledger(tp=99, fp=99, fn=1, tn=9801)
    assert "<td>99 / 198</td>" in answer._repr_html_()
    assert (answer.tables["ledger"]["precision"].to_pylist(), answer.figures) == ([0.5], {})
    assert pickle.loads(pickle.dumps(answer)).to_dict() == answer.to_dict()


def test_a_backtest_shows_each_day_and_how_to_deploy(write, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write("data.parquet", odd_fleet(6000))
    result = jaxeval.backtest(data, label=LABEL, group="device", choose="alerts-per-day=20", cooldown="1h", out="out")
    page, (real, false, fixed, asked) = Report("out"), result.figures["pages_per_day"].data
    assert page.headline.startswith(f"About {rough(result.events['pages_per_day'])} pages a day")
    assert (sum(real.y) + sum(false.y), sum(false.y)) == (result.events["pages"], result.events["false_pages"])
    assert (sum(fixed.y), asked.y) == (result.fixed["events"]["pages"], (20, 20))
    assert result.tables["days"]["pages"].to_pylist() == [each["pages"] for each in result.days]
    assert cli.json(*as_the_shell_reads(page.commands[0]))["threshold"] == result.model.threshold
    assert all("<p>" in each._repr_html_() for each in (result, result.model, jaxeval.score(data, model=result.model)))


def test_each_compared_detector_has_its_own_command(windows, tmp_path):
    data = windows()
    jaxeval.compare(data, label="fault", model=[jaxeval.fit(data, label="fault")], score={"a": "high"}, out=tmp_path)
    assert ["1.5".join(each["command"]) for each in Report(tmp_path).explorers] == [
        "jaxeval.score(data, model=model, threshold=1.5, out='scores.parquet')",
        "jaxeval.sweep(data, label='fault', score='a', anomalous='high', threshold=1.5)",
    ]


def test_every_command_with_a_report_can_leave_it_out(write, cli, tmp_path):
    data = write("a.parquet", period(9, 1, 9, 81))
    cli.json("sweep", data, "--label", "y", "--score", "s", "--anomalous", "high", "--out", tmp_path, "--no-report")
    assert not (tmp_path / "report.html").exists()
    assert all("--no-report" in cli(job, "--help").stdout for job in ("run", "compare", "drift", "backtest"))
