"""What `drift` says about devices and features, with or without labels."""

import numpy as np
import pytest

import jaxeval


def period(seed, hosts="abc", rows=2000):
    rng, steps = np.random.default_rng(seed), np.tile(np.arange(rows), len(hosts))
    data = {
        "time": np.datetime64("2026-03-02", "us") + steps * np.timedelta64(5, "m"),
        "host": np.repeat(list(hosts), rows),
    }
    data |= {name: rng.standard_normal(len(steps)) for name in ("load", "heat", "fan")}
    return data | {"load": data["load"] + 5 * np.sin(2 * np.pi * steps / 288)}


@pytest.mark.parametrize("options", [{}, {"kind": "full", "season": "day"}], ids=str)
def test_it_names_the_device_and_the_feature_that_moved(options, anywhere, write):
    before, after = period(0), period(1, "abd")
    after["heat"][after["host"] == "b"] += 4
    after["fan"][:1000] = np.nan
    model = jaxeval.fit(before, group="host", **options).with_threshold(-6)
    paths = [write(f"{n}.parquet", each, row_group_size=2500) for n, each in enumerate((before, after))]
    found = jaxeval.drift(*paths, model=model, **anywhere)
    alerts = [np.array(jaxeval.score(each, model=model).table["alert"]) for each in (before, after)]
    assert found.change["alert_rate"] == pytest.approx(alerts[1].mean() - alerts[0].mean())
    assert found.intervals["alert_rate"][0] > 0
    assert found.groups[0]["group"] == "b"
    assert found.groups[0]["after"] == {
        "windows": 2000,
        "alerts": alerts[1][2000:4000].sum(),
        "alert_rate": alerts[1][2000:4000].mean(),
    }
    assert {each["group"]: (bool(each["before"]), bool(each["after"])) for each in found.groups}["d"] == (False, True)
    assert [(each["group"], each["feature"]) for each in found.moves] == [("b", "heat"), ("a", "fan")]
    heat, fan = found.moves
    earlier, later = (each["heat"][2000:4000] for each in (before, after))
    assert heat["shift"] == pytest.approx(
        (later.mean() - earlier.mean()) / earlier.std(), rel=0.02 if options else 1e-9
    )
    assert heat["alert_rate"]["after"] == pytest.approx(found.groups[0]["after"]["alert_rate"], abs=0.02)
    assert fan["missing"] == {"before": 0, "after": 0.5}
    assert sum(each["alert_rate"]["after"] for each in found.features) == pytest.approx(alerts[1].mean())


def test_another_time_of_day_is_no_drift_for_a_model_with_a_season():
    data = period(0, "a", 4000)
    phase = np.arange(4000) % 288
    day, night = ({name: values[rows] for name, values in data.items()} for rows in (phase < 144, phase >= 144))
    moved = [
        [
            each["feature"]
            for each in jaxeval.drift(day, night, model=jaxeval.fit(data, season=season)).features
            if each["moved"]
        ]
        for season in ("none", "day")
    ]
    assert moved == [["load"], []]


def test_the_command_needs_no_labels_threshold_or_model(cli, write, tmp_path):
    before, after = period(0), period(1)
    after["heat"][after["host"] == "c"] *= 3
    paths = write("before.parquet", before), write("after.parquet", after)
    jaxeval.fit(before, out=tmp_path / "m.npz")
    text = cli("drift", *paths, "--model", tmp_path / "m.npz", "--group", "host").stdout
    assert "fpr=0.001 chose one" in text
    assert "Precision" not in text
    assert [row.split()[:2] for row in text.splitlines() if "σ, " in row] == [["c", "heat"]]
    found = cli.json("drift", *paths, "--score", "heat", "--anomalous", "high", "--threshold", 3, "--group", "host")
    assert found["groups"][0]["after"]["alerts"] == (after["heat"][4000:] > 3).sum()
    assert found["features"] is None
