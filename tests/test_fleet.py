"""A model for each device."""

import numpy as np
import pandas as pd
import pytest
from references import clustered, correlated, log_density, punched
from scipy.stats import norm

import jaxeval
from jaxeval import InputError


def frame(**devices):
    """Their rows, interleaved."""
    pieces = [pd.DataFrame(x).add_prefix("x").assign(host=name) for name, x in devices.items()]
    return pd.concat(pieces).sort_index(kind="stable").reset_index(drop=True)


def scores(data, model, **options):
    return jaxeval.score(data, model=model, **options).table["score"].to_numpy()


def test_each_device_has_its_own_baseline():
    train = frame(A=np.tile([9, 11], 500), B=np.tile([99, 101], 500))
    model, reading = jaxeval.fit(train, group="host"), {"x0": [100], "host": ["A"]}
    assert model.score(reading)[0] == pytest.approx(norm.logpdf(90))
    assert scores(reading, model)[0] == pytest.approx(-(90**2 - 1) / 2)
    assert (model.groups, model.of_group("B").mean.tolist(), model.features) == ({"A": 1000, "B": 1000}, [100], ["x0"])


def test_partition_keys_stay_text(write, tmp_path):
    for name, level in {"007": 0, "7": 100}.items():
        write(f"d/host={name}/a.parquet", {"x": [level - 1.0, level + 1], "fault": [False, False]})
    model = jaxeval.fit(tmp_path / "d", label="fault", group="HOST")
    assert model.groups == {"007": 2, "7": 2}
    assert [each["group"] for each in jaxeval.sweep(tmp_path / "d", label="fault", model=model).groups] == ["007", "7"]


@pytest.mark.parametrize(("kind", "holes"), [("diagonal", 0), ("diagonal", 0.1), ("full", 0)])
def test_large_devices_borrow_nothing(kind, holes, write, monkeypatch, tmp_path):
    monkeypatch.setattr("jaxeval.archive.tasks.TASK_ROWS", 700)
    monkeypatch.setattr("jaxeval.archive.tasks._LEAST_TASK_ROWS", 1)
    own = {"a": correlated(1000), "b": 1e9 + 50 * correlated(1777, seed=1)[:, ::-1], "tiny": correlated(3, seed=2)}
    own = {name: punched(x, holes) for name, x in own.items()}
    data = frame(**own)
    jaxeval.fit(write("a.parquet", data, row_group_size=350), kind=kind, group="host", sample=200, out=tmp_path / "m")
    table = jaxeval.score(data, model=tmp_path / "m").table.to_pandas()
    for name in "ab":
        x, rows = own[name], table[data.host == name]
        covariance = np.cov(x.T, bias=True) if kind == "full" else np.diag(np.nanvar(x, axis=0))
        expected = log_density([(1, np.nanmean(x, axis=0), covariance)], x)
        np.testing.assert_allclose(rows.log_density, expected, rtol=1e-9 if name == "a" else 1e-4)
        np.testing.assert_allclose(rows.score, rows.log_density - np.nanmean(rows.log_density), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "diagonal"},
        {"kind": "full", "transform": "box-cox"},
        {"kind": "mixture"},
        {"kind": "auto"},
        {"kind": "full", "robust": True},
    ],
    ids=str,
)
def test_one_devices_units_change_no_alert(options):
    def alerts(units):
        train, later = (
            frame(a=clustered(n, seed) + 30, b=(clustered(n, seed + 1) + 30) * units)
            for n, seed in [(1000, 0), (300, 2)]
        )
        later["fault"] = later.index % 25 == 0
        later.loc[later.fault, "x0"] *= 1.15
        model = jaxeval.run(train, validation=later, label="fault", group="host", **options).model
        return jaxeval.score(later, model=model).table["alert"].to_pylist()

    assert alerts(np.array([1000, 1e-3, 1, 7])) == (plain := alerts(1))
    assert 0 < sum(plain) < len(plain) / 2


@pytest.mark.parametrize("kind", ["diagonal", "full", "mixture"])
def test_one_threshold_means_about_the_same_on_small_devices(kind):
    rng, sizes = np.random.default_rng(0), {f"{rows}-{n}": rows for rows in (2, 10, 60, 1500) for n in range(6)}
    centres = {name: rng.normal(0, 20, 4) for name in sizes}
    train, later = (
        frame(**{name: rng.normal(centres[name], 1, (n or rows, 4)) for name, rows in sizes.items()}) for n in (0, 400)
    )
    model = jaxeval.fit(train, group="host", kind=kind)
    assert model.to_dict()["groups"] == {"count": 24, "borrowing": 18}
    rates = pd.Series(scores(later, model) < -4.64).groupby(later.host.str.split("-").str[0]).mean()
    assert rates["1500"] == pytest.approx(0.01, abs=0.005)
    assert rates.max() < 0.035
    assert (scores(later.assign(x0=later.x0 + 12), model) < -4.64).all()


@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_unseen_devices_get_the_fleets_model_and_are_counted(kind):
    train = frame(a=correlated(1200), b=2 * correlated(1100, seed=1))
    later = frame(a=correlated(5), new=correlated(7)).assign(fault=False)
    later.loc[0, "host"] = None
    model, new = jaxeval.fit(train, group="host", kind=kind), (later.host != "a").to_numpy()
    np.testing.assert_allclose(model.score(later)[new], jaxeval.fit(train, kind=kind).score(later)[new], rtol=1e-9)
    for result in (jaxeval.score(later, model=model), jaxeval.sweep(later, model=model, label="fault")):
        assert result.unseen == {"groups": 2, "windows": 8}
        assert "training never saw" in result.notes[0]
    with pytest.raises(InputError, match=r"for each 'host'.*--group"):
        model.score(later.drop(columns="host"))
    renamed = later.rename(columns={"host": "server"})
    np.testing.assert_array_equal(scores(renamed, model, group="server"), scores(later, model))


def test_constants_absent_features_and_formulas_by_device():
    x = np.random.default_rng(0).normal(size=(1000, 2))
    train = frame(fixed=x * [1, 0] + [0, 0.1], moving=x, lacking=x * [1, np.nan])
    model = jaxeval.fit(train, group="host", derive="twice = 2 * x0")
    usual, moved, blank, other = scores(
        {"x0": [0, 0, None, 0], "x1": [0.1, 0.2, None, 0.2], "host": ["fixed"] * 3 + ["moving"]}, model
    )
    assert (moved, np.isnan(blank), other > 0) == (pytest.approx(usual - 1000), True, True)
    assert scores(train[train.host == "lacking"], model).mean() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("kind", ["diagonal", "mixture"])
def test_explanations_are_by_device(kind):
    data = frame(a=clustered(1000), b=clustered(1000, 1) + 1000)
    model = jaxeval.fit(data, group="host", kind=kind)
    _, contributions, constant = model.explain(data)
    np.testing.assert_allclose(contributions.sum(axis=1) + constant, scores(data, model), atol=1e-9)
    odd = {"x0": [1000], "x1": [1000], "x2": [1000], "x3": [1050], "host": ["b"]}
    (row,) = jaxeval.score(odd, model=model, explain=1).table.to_pylist()
    assert (row["top1_feature"], 990 < row["top1_usual_low"] < row["top1_usual_high"] < 1010) == ("x3", True)


def test_compare_and_audit_take_a_model_by_device(tmp_path):
    data = frame(a=correlated(1000), b=3 * correlated(1000, seed=1)).assign(fault=lambda d: d.index % 50 == 0)
    data.loc[data.fault, "x0"] *= 1.6
    models = {
        name: jaxeval.fit(data, label="fault", group="host", pooled=name == "pooled") for name in ("pooled", "own")
    }
    found = jaxeval.compare(data, label="fault", model=models).detectors
    for name, model in models.items():
        assert found[name].average_precision == pytest.approx(
            jaxeval.sweep(data, label="fault", model=model).average_precision
        )
    assert found["own"].average_precision > found["pooled"].average_precision
    unsure = data.assign(fault=data.fault.where(data.index < 100).astype("boolean"))
    assert jaxeval.audit(unsure, label="fault", model=models["own"], size=9, out=tmp_path / "a").sampled == 9


def test_a_fleet_that_is_too_large_is_refused():
    data = {f"x{j}": np.zeros(700) for j in range(300)} | {"host": np.arange(700)}
    with pytest.raises(InputError, match=r"700 devices with 300 features is too large.*--kind diagonal"):
        jaxeval.fit(data, group="host", kind="full")


def test_groups_beat_the_pooled_model_on_application_servers(public):
    models = [jaxeval.fit(public / "asd" / "train", group=group) for group in (None, "server")]
    pooled, own = (
        jaxeval.sweep(public / "asd" / "test", model=each, label="fault").average_precision for each in models
    )
    assert own > 1.5 * pooled
