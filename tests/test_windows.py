"""Raw readings to windows, against pandas."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxeval
from jaxeval import InputError


@pytest.fixture
def made(tmp_path):
    def made(data, **options):
        result = jaxeval.windows(data, out=tmp_path / "out", **{"time": "time"} | options)
        return pd.read_parquet(result.path)

    return made


@pytest.fixture
def readings():
    """Unsorted, with repeated times, holes and a gap."""
    rng = np.random.default_rng(0)
    seconds = rng.integers(0, 360, 600) * 10
    found = pd.DataFrame({"time": pd.Timestamp("2026-01-13") + pd.to_timedelta(seconds + 900 * (seconds > 2000), "s")})
    found = found.assign(
        host=rng.choice(["007", "7", "it's"], 600), cpu=rng.normal(50, 9, 600).round(2), load=rng.integers(9, size=600)
    )
    found.loc[::7, "cpu"] = np.nan
    return found.astype({"time": "datetime64[us]"})


def expected_of(readings, **aggregates):
    found = readings.groupby(["host", readings.time.dt.floor("5min")]).agg(**aggregates).astype(float).reset_index()
    return found[["time", "host", *aggregates]]


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_wide_and_long_tables(made, readings, write, small_tasks, monkeypatch):
    monkeypatch.setattr("jaxeval.jobs.windows._BATCH_CELLS", 1)
    monkeypatch.setattr("jaxeval.jobs.windows._LEAST_BATCH_ROWS", 7)
    expected = expected_of(
        readings,
        cpu_p90=("cpu", lambda each: each.quantile(0.9)),
        cpu_std=("cpu", lambda each: each.std(ddof=0)),
        **{f"load_{name}": ("load", name) for name in ("mean", "max", "count", "sum", "median")},
    )
    long = readings.melt(["time", "host"], var_name="Metric").sample(frac=1, random_state=0).reset_index(drop=True)
    for data in (readings, write("long.parquet", long, row_group_size=100)):
        same(made(data, group="host", aggregate=["mean,max,count,sum,median", "cpu=p90,cpu=std"]), expected)
    same(made(long, group="host", exclude="load"), expected_of(readings, cpu=("cpu", "mean")))
    ordered = readings.sort_values(["time", "cpu"])
    same(
        made(readings, group="host", features="cpu", aggregate="first,last"),
        expected_of(ordered, cpu_first=("cpu", "first"), cpu_last=("cpu", "last")),
    )


SAVED = {
    "plain": {},
    "semicolons": {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S"},
    "tabs": {"sep": "\t", "lineterminator": "\r\n", "encoding": "utf-8-sig", "na_rep": "N/A"},
    "american": {"date_format": "%m/%d/%Y %I:%M:%S %p", "quoting": 1},
}


@pytest.mark.parametrize("style", SAVED)
def test_csv_as_people_save_it(style, made, readings, tmp_path):
    path = tmp_path / "a [1].csv"
    readings.to_csv(path, index=False, **SAVED[style])
    if style == "plain":
        path.write_text("Export,,,\r\n\n" + path.read_text().replace("\n", "\n  \r\n,,,\n", 2))
    same(made(path, group="HOST", time="Time"), expected_of(readings, cpu=("cpu", "mean"), load=("load", "mean")))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["01/02/2026 10:00,1"], {}, "day or the month first.*--time-format"),
        (["2026-01-01,1", "yesterday,2"], {}, "'yesterday', which cannot be read as a time"),
        (["2026-01-01,1", ",2"], {}, "Row 1 of .*a.csv has no time"),
        (["2026-01-01T10:00:00Z,1", "2026-01-01T10:00:00,2"], {}, "with an offset.*and without"),
        (["2026-01-01,1", "2026-01-02,2", "2026-01-03,12 V"], {}, "mostly numbers, but holds '12 V'"),
        (['2026-01-01,"1,234"'], {}, "holds '1,234'"),
        (["2026-01-01,1,2"], {}, "more cells than its header's 2"),
        (["46035.5,1"], {}, "spreadsheet's date"),
        ([], {}, "has no rows"),
        (["2026-01-01,1"], {"time": "when"}, "no column 'when'"),
        (["2026-01-01,1"], {"every": "5"}, "with its unit"),
        (["2026-01-01,1"], {"aggregate": "mode"}, "is no aggregate"),
        (["2026-01-01,1"], {"timezone": "Mars"}, "no time zone"),
        (["2026-03-29 02:30,1"], {"timezone": "Europe/Berlin"}, "skipped"),
        (
            ["2026-10-25 02:50,1", "2026-10-25 02:30,1", "2026-10-25 02:10,1"],
            {"timezone": "Europe/Berlin"},
            "came twice",
        ),
    ],
)
def test_unclear_readings_are_refused(rows, options, message, made, tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(["time,v", *rows]))
    with pytest.raises(InputError, match=message):
        made(tmp_path / "a.csv", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
@pytest.mark.parametrize("every", ["15min", "1D"])
def test_clock_changes(day, every, made, tmp_path):
    times = pd.date_range(day, periods=72 * 12, freq="5min", tz="Europe/Berlin", unit="us", name="time")
    data = pd.DataFrame({"time": times, "v": np.arange(len(times))})
    expected = data.set_index("time").v.resample(every).mean().reset_index()
    data.to_csv(tmp_path / "offsets.csv", index=False)
    wall = data.assign(time=times.tz_localize(None))
    same(made(data.sample(frac=1, random_state=0), every=every), expected)
    for given in (
        tmp_path / "offsets.csv",
        wall,
        wall.sort_values("time", kind="stable"),
        data.assign(time=times.asi8 // 1000),
    ):
        same(made(given, every=every, timezone="Europe/Berlin"), expected)


def test_labels_from_a_column(made):
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta([0, 1, 5, 6, 10, 11], "min")
    found = made(
        {"time": times.to_numpy(), "v": np.ones(6), "state": ["no", "no", None, "yes", "no", None]}, label="state"
    )
    assert found.state.tolist() == [False, True, None]


def test_labels_from_incidents(made, tmp_path):
    times = pd.date_range("2026-01-01 10:00", periods=40, freq="1min")
    for name in "ab":
        pd.DataFrame({"time": times, "v": 1}).to_csv(tmp_path / f"{name}.csv", index=False)
    spans = [
        "a,2026-01-01 10:05,2026-01-01 10:20",
        "b,2026-01-01 10:12,2026-01-01 10:12",
        ",2026-01-01 10:36,",
        "c,2026-01-01,2026-01-02",
    ]
    (tmp_path / "incidents.csv").write_text("\n".join(["File,Start,End", *spans]))
    for _ in range(2):  # Neither the incidents nor the first result are readings.
        result = jaxeval.windows(
            tmp_path, time="time", group="file", incidents=tmp_path / "incidents.csv", out=tmp_path / "out"
        )
        assert "".join(str(int(each)) for each in pd.read_parquet(result.path).fault) == "01110001" + "00100001"
        assert result.notes[-1] == "1 of 4 incidents touch no window of these readings."
    (tmp_path / "i.json").write_text(
        json.dumps({"a.csv": [["2026-01-01 10:00", "2026-01-01 10:01"]], "b.csv": [["2026-01-01", "2026-01-02"]]})
    )
    assert made(tmp_path / "a.csv", incidents=tmp_path / "i.json").fault.tolist() == [True] + [False] * 7
    with pytest.raises(InputError, match="must both have offsets"):
        made(tmp_path / "a.csv", incidents={"start": ["2026-01-01T10:00Z"], "end": ["2026-01-01T11:00Z"]})


def test_public_series_go_from_csv_to_incidents_caught(public, cli, tmp_path):
    nab, options = public / "nab", ["--time", "timestamp", "--group", "file"]
    made = cli.json("windows", nab, *options, "--incidents", nab / "incidents.json", "--out", tmp_path)
    cli.json("fit", tmp_path, *options, "--label", "fault", "--out", tmp_path / "m")
    found = cli.json(
        "sweep", tmp_path, *options, "--label", "fault", "--model", tmp_path / "m", "--choose", "alerts-per-day=0.2"
    )
    total = sum(map(len, json.loads((nab / "incidents.json").read_text()).values()))
    assert (made["devices"], found["chosen"]["events"]["total"]) == (5, total + 1)  # A gap in the readings cuts one.
    assert found["chosen"]["events"]["caught"] >= 5
