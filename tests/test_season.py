"""Baselines that follow the time of day or week."""

import json

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import jaxeval
from jaxeval import InputError

MONDAY = np.datetime64("2026-03-02T00:00", "us")
HALF_HOUR = np.timedelta64(30, "m")


def cyclic(days=14, seed=0, start=MONDAY, weekend=0.0, swing=10.0):
    """Two devices whose `load` peaks twelve hours apart. `level` has no cycle."""
    rng, steps = np.random.default_rng(seed), np.tile(np.arange(days * 96), 2)
    second = np.arange(len(steps)) >= days * 96
    wave = swing * np.sin(2 * np.pi * steps / 96 + np.pi * second) - weekend * (steps // 96 % 7 >= 5)
    noise = rng.standard_normal((2, len(steps)))
    return {
        "time": start + steps * np.timedelta64(15, "m"),
        "host": np.where(second, "b", "a"),
        "load": 50 + wave + noise[0],
        "level": 3 + 0.6 * noise[0] + 0.8 * noise[1],
    }


def one_host(**options):
    return {name: values[: len(values) // 2] for name, values in cyclic(**options).items() if name != "host"}


def residuals(model, data):
    slots = (data["time"] - MONDAY) // HALF_HOUR % len(model.offsets)
    return np.column_stack([data[name] for name in model.features]) - model.offsets[slots]


@pytest.mark.parametrize("season", ["day", "week"])
@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_it_is_the_plain_density_of_what_the_season_leaves(kind, season):
    data = one_host()
    model = jaxeval.fit(data, kind=kind, season=season)
    left = residuals(model, data)
    covariance = np.cov(left.T, bias=True) if kind == "full" else np.diag(left.var(axis=0))
    np.testing.assert_allclose(model.score(data), stats.multivariate_normal(left.mean(axis=0), covariance).logpdf(left))
    assert left[:, 0].std() == pytest.approx(1, abs=0.15)
    explained = model.explain(data)
    np.testing.assert_allclose(explained.contributions.sum(axis=1) + explained.constant, model.score(data))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kind": "full"},
        {"kind": "mixture"},
        {"transform": "load=log"},
        {"derive": "per = level / load"},
        {"robust": True},
    ],
    ids=str,
)
def test_each_device_has_its_own_and_the_file_keeps_it(options, tmp_path):
    model = jaxeval.fit(cyclic(7), group="host", season="day", out=tmp_path / "model.npz", **options)
    # At 06:00 `a` peaks and `b` is at its lowest. `c` is new.
    later = {
        "time": np.repeat(MONDAY + 12 * HALF_HOUR, 3),
        "host": ["a", "b", "c"],
        "load": [60.0] * 3,
        "level": [3.0] * 3,
    }
    found = jaxeval.score(later, model=tmp_path / "model.npz", explain=1).table.to_pydict()
    assert found["score"][0] > -4 > -50 > found["score"][1]
    assert np.isfinite(found["score"][2])
    assert found["top1_feature"][1] == "load"
    if "transform" not in options:
        assert 35 < found["top1_usual_low"][1] < found["top1_usual_high"][1] < 45
    np.testing.assert_array_equal(found["log_density"], model.score(later))
    assert model.of_group("b").score(later)[1] == pytest.approx(found["log_density"][1])


def test_it_runs_anywhere_and_however_the_rows_are_cut(anywhere, write, small_tasks):
    data = cyclic(3)
    data["load"][::7] = np.nan
    order = np.random.default_rng(0).permutation(len(data["time"]))
    path = write("fleet.parquet", pa.table(data).take(order), row_group_size=200)
    expected = jaxeval.fit(data, group="host", season="day", threads=1).score(data)[order]
    model = jaxeval.fit(path, group="host", season="day", **anywhere)
    np.testing.assert_allclose(model.score(path, **anywhere), expected, rtol=1e-9)


def test_thin_data_gives_a_smooth_curve_and_noise_gives_none():
    model = jaxeval.fit({name: values[::5] for name, values in one_host(days=3, swing=4).items()}, season="day")
    truth = 4 * np.sin(2 * np.pi * (np.arange(48) + 0.25) / 48)
    assert np.abs(model.offsets[:, 0] - truth).max() < 1.6
    assert np.abs(np.diff(model.offsets[:, 0])).max() < 1
    assert np.abs(model.offsets[:, 1]).max() < 0.5


def test_units_do_not_matter_and_a_constant_stays_one():
    data = one_host() | {"fixed": np.full(14 * 96, 0.1)}
    model, scaled = (jaxeval.fit(data | {"load": data["load"] * unit}, season="week") for unit in (1, 1e-6))
    np.testing.assert_allclose(scaled.offsets[:, 0], 1e-6 * model.offsets[:, 0], atol=1e-15)
    assert model.constant == ["fixed"]
    assert not model.offsets[:, 2].any()


def test_it_follows_the_wall_clock_across_a_change_to_summer_time():
    local = one_host(start=np.datetime64("2026-03-22T00:00", "us"))
    local = {
        name: values[local["time"].astype("datetime64[h]") != np.datetime64("2026-03-29T02")]
        for name, values in local.items()
    }
    utc = local["time"] - np.where(local["time"] > np.datetime64("2026-03-29T02"), 4, 2) * HALF_HOUR
    expected = jaxeval.fit(local, season="day").score(local)
    spellings = [
        (pa.array(utc, pa.timestamp("us", "Europe/Berlin")), None),
        (pa.array(utc, pa.timestamp("us", "UTC")), "Europe/Berlin"),
        (utc.astype("datetime64[s]").astype(np.int64), "Europe/Berlin"),
        ([f"{each}Z" for each in utc], "Europe/Berlin"),
        (local["time"], "Europe/Berlin"),
    ]
    for times, zone in spellings:
        model = jaxeval.fit(local | {"time": times}, season="day", time="time", timezone=zone)
        for others, _ in spellings[1:3]:
            np.testing.assert_allclose(model.score(local | {"time": others}), expected)


@pytest.mark.parametrize("group", [None, "host"])
@pytest.mark.parametrize(("shape", "season"), [({"swing": 0}, None), ({}, "day"), ({"weekend": 20}, "week")])
def test_auto_takes_the_season_that_the_data_has(group, shape, season):
    data = (cyclic if group else one_host)(days=21, **shape)
    model = jaxeval.fit(data, kind="auto", group=group, transform="none", sample=2000)
    assert model.season == season
    assert {each["season"] for each in model.card.selection["candidates"]} == {None, "day", "week"}
    assert np.isfinite(model.score(data)).all()


def test_auto_does_without_where_the_times_will_not_do():
    data = one_host(days=3)
    holed = pa.array(data["time"], mask=np.arange(len(data["time"])) == 5)
    assert jaxeval.fit(data | {"time": holed}, kind="auto").season is None
    assert jaxeval.fit(data | {"time": np.arange(len(holed))}, kind="auto", time="time").season is None
    assert jaxeval.fit(data, kind="auto", season="none").season is None


def test_run_and_compare_take_it(cli, write):
    data = cyclic()
    data["fault"] = np.arange(len(data["time"])) % 96 == 30 * (np.arange(len(data["time"])) // 96 % 2) - 30 + 54
    data["load"][data["fault"]] = 50
    path = write("fleet.parquet", data)
    plain, seasonal = (
        cli.json("run", path, "--label", "fault", "--group", "host", "--kind", "diagonal", "--season", season)
        for season in ("none", "Day")
    )
    assert plain["test"]["average_precision"] < 0.1 < 0.5 < seasonal["test"]["average_precision"]
    assert seasonal["model"]["season"] == {"name": "day", "time": "time", "timezone": None}
    first = pa.table(data).slice(0, 14 * 96)
    models = [jaxeval.fit(first, label="fault", season=season) for season in ("none", "day", "week")]
    together = [
        each["average_precision"] for each in jaxeval.compare(first, label="fault", model=models).to_dict()["detectors"]
    ]
    assert together == pytest.approx(
        [jaxeval.sweep(first, label="fault", model=each).average_precision for each in models]
    )


def test_what_cannot_give_a_season_is_refused(cli, write):
    data = one_host(days=5)
    done = cli(
        "fit", write("short.parquet", data), "--season", "week", "--out", write("x", {"a": [1]}).parent / "m.npz"
    )
    assert done.exit_code == 2
    assert "needs 14 days" in done.stderr
    timeless = {name: data[name] for name in ("load", "level")}
    for message, given, options in [
        ("Name the column with --time", timeless, {}),
        ("does not tell the time of day", timeless | {"step": np.arange(480)}, {"time": "step"}),
        ("Give day, week or none", data, {"season": "month"}),
        ("is no time zone", data, {"timezone": "Mars"}),
    ]:
        with pytest.raises(InputError, match=message):
            jaxeval.fit(given, **{"season": "day"} | options)
    model = jaxeval.fit(data, season="day")
    with pytest.raises(InputError, match="follows the time of day"):
        model.score(timeless)
    renamed = jaxeval.score(timeless | {"at": data["time"]}, model=model, time="at")
    np.testing.assert_array_equal(renamed.table["score"], model.score(data))


def test_auto_finds_the_faults_of_the_public_servers(public):
    model = jaxeval.fit(public / "asd" / "train", kind="auto", group="server", sample=5000)
    groups = jaxeval.sweep(public / "asd" / "test", label="fault", model=model).groups
    assert np.mean([each["average_precision"] for each in groups]) >= 0.45


FORMAT_3 = {
    "format": 3,
    "version": "0.1.0",
    "kind": "diagonal",
    "penalty": 1000.0,
    "features": ["load"],
    "derived": {},
    "transforms": {},
    "season": {"name": "day", "time": "at", "zone": "Asia/Tokyo"},
    "left_out": {},
    "windows": {"healthy": 90, "anomalous": 0, "unverified": 0},
    "counts": [90],
    "threshold": -1.0,
    "group": "host",
    "time": "at",
    "cooldown": "1h",
    "groups": {"names": ["a"], "rows": [90], "modes": [], "transforms": []},
}


def test_format_3_opens_whole_and_a_damaged_season_is_refused(tmp_path):
    def save(**changes):
        arrays = {"mean": [0], "variance": [9], "usual": [[-1], [1]], "offsets": np.zeros((1, 48))}
        arrays |= {
            "group_mean": [[5, 0]],
            "group_variance": [[4, 9]],
            "group_levels": [-np.log(8 * np.pi * np.e) / 2, 0],
        }
        arrays |= {"group_offsets": [[np.arange(48), np.zeros(48)]]} | changes
        header = np.frombuffer(json.dumps(FORMAT_3).encode(), np.uint8)
        np.savez(tmp_path / "m.npz", jaxeval=header, **{name: np.array(each, float) for name, each in arrays.items()})
        return tmp_path / "m.npz"

    # 09:00 in Tokyo is slot 18.
    data = {"at": 20_000 * 86_400 + np.array([0, 600, 1200]), "host": ["a"] * 3, "load": [23.0, 29.0, 27.0]}
    found = jaxeval.score(data, model=save()).table.to_pydict()
    assert (found["score"], found["page"]) == ([0.5, -4, -1.5], [False, True, False])
    for changes in ({"offsets": np.zeros((1, 24))}, {"group_offsets": np.full((1, 2, 48), np.nan)}):
        with pytest.raises(InputError, match="damaged"):
            jaxeval.load(save(**changes))
