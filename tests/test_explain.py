"""Explanations, and the model file of every kind."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from references import clustered, correlated, punched

import jaxeval

KINDS = ["diagonal", "full", "mixture"]


def awkward(rows, seed):
    x = clustered(rows, seed)
    return {"a": np.exp(x[:, 0] / 4), "b": x[:, 1], "c": x[:, 2] + x[:, 1], "d": x[:, 3], "fixed": np.full(rows, 2.0)}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return jaxeval.fit(awkward(1500, 0), kind=request.param, transform="a=log", derive="e = b * d")


@pytest.fixture
def later():
    data = {name: punched(values, 0.1, n) for n, (name, values) in enumerate(awkward(300, 1).items())}
    data["a"][0], data["fixed"][1], data["c"][2] = -1, 3, np.inf
    for values in data.values():
        values[3] = np.nan
    return data


def test_contributions_sum_to_the_score(model, later):
    features, contributions, constant = model.explain(later)
    np.testing.assert_allclose(contributions.sum(axis=1) + constant, model.score(later), rtol=1e-9)
    assert [features[place] for place in contributions[:3].argmin(axis=1)] == ["a", "fixed", "c"]


def test_contributions_do_not_depend_on_column_order(model, later):
    other = jaxeval.fit(
        dict(reversed(awkward(1500, 0).items())), kind=model.kind, transform="a=log", derive="e = b * d"
    )
    order = [other.features.index(name) for name in model.features]
    np.testing.assert_allclose(other.explain(later)[1][:, order], model.explain(later)[1], rtol=1e-6, atol=1e-9)


def test_diagonal_contributions_are_half_the_squared_deviations():
    x = correlated(50)
    np.testing.assert_allclose(jaxeval.fit(x).explain(x).contributions, -(((x - x.mean(0)) / x.std(0)) ** 2) / 2)


def test_a_feature_that_moves_alone_is_named_first():
    x = correlated(2000, 8)
    x[:, 1] = x[:, 0] + 0.01 * x[:, 0].std() * np.random.default_rng(1).standard_normal(2000)
    moved = x[:8] + np.diag(10 * x.std(axis=0))
    assert jaxeval.fit(x, kind="full").explain(moved).contributions.argmin(axis=1).tolist() == list(range(8))


def test_a_broken_relation_names_both_sides():
    load, other, noise = np.random.default_rng(0).standard_normal((3, 2000))
    model = jaxeval.fit({"other": other, "cpu": load, "requests": load + 0.05 * noise}, kind="full")
    (row,) = jaxeval.score({"other": [2.5], "cpu": [0], "requests": [1]}, model=model, explain=9).table.to_pylist()
    assert ({row["top1_feature"], row["top2_feature"]}, row["top3_feature"]) == ({"cpu", "requests"}, "other")
    assert (row["top3_usual_low"], row["top3_usual_high"]) == pytest.approx(np.quantile(other, [0.01, 0.99]), abs=0.05)


def test_score_names_the_top_features(model, later, cli, write, tmp_path):
    model.save(tmp_path / "m")
    cli.json("score", write("a.parquet", later), "--model", tmp_path / "m", "--out", tmp_path / "s", "--explain", 2)
    contributions, values = model.explain(later).contributions, later | {"e": later["b"] * later["d"]}
    for n, row in enumerate(pq.read_table(tmp_path / "s").to_pylist()):
        present = [
            each for each in zip(contributions[n], model.features, strict=True) if not np.isnan(values[each[1]][n])
        ]
        expected = [(name, values[name][n], pytest.approx(own)) for own, name in sorted(present)] + [(None,) * 3] * 2
        assert [
            (row[f"top{k}_feature"], row[f"top{k}_value"], row[f"top{k}_contribution"]) for k in (1, 2)
        ] == expected[:2]


def test_alerts_are_explained(windows, write, tmp_path):
    path = write("a.parquet", windows(), row_group_size=500)
    model = jaxeval.run(path, label="fault", out=tmp_path / "out").model
    alerts, every = (
        pq.read_table(tmp_path / "out" / "alerts.parquet"),
        jaxeval.score(path, model=model, explain=3).table,
    )
    names = [name for name in every.column_names if name.startswith("top")]
    assert (len(names), len(alerts) > 5) == (15, True)
    assert alerts.select(names) == every.take(alerts["row"]).select(names)


def test_every_kind_opens_whole(model, later, tmp_path):
    model.save(tmp_path / "m")
    loaded = jaxeval.load(tmp_path / "m")
    assert loaded.to_dict() | model.hardware == model.to_dict()
    np.testing.assert_array_equal(loaded.score(later), model.score(later))


#: A model in format 2, which every later version must open.
FORMAT_2 = {
    "format": 2,
    "version": "0.1.0",
    "kind": "mixture",
    "penalty": 1000.0,
    "features": ["a", "r"],
    "derived": {"r": ["/", "a", ["+", "b", 1.0]]},
    "transforms": {
        "a": {"name": "log", "power": 0.0, "shift": 0.0, "scale": 1.0, "least": 1.0, "slope": -1.0, "outside": -90.0}
    },
    "left_out": {"b": "excluded"},
    "windows": {"healthy": 90, "anomalous": 0, "unverified": 0},
    "counts": [90, 90],
    "threshold": -9.0,
    "sample": 50,
    "trimmed": None,
    "selection": None,
}


def save(path, header=FORMAT_2, **arrays):
    own = {"mean": [1, 0], "variance": [4, 1], "usual": [[0.5, -2], [9, 2]], "weights": [0.25, 0.75]}
    own |= {"means": [[0, 0], [1, 0]], "whiteners": [[[1, 0], [0, 1]], [[2, 1], [0, 1]]]}
    arrays = {name: np.array(each, float) for name, each in (own | arrays).items()}
    np.savez(path, jaxeval=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return path


def test_format_2_opens_whole(tmp_path):
    model = jaxeval.load(save(tmp_path / "m.npz"))
    assert (model.derived, model.threshold, model.to_dict()["sample"]) == ({"r": "a / (b + 1)"}, -9, 50)
    (row,) = jaxeval.score({"a": [np.e], "b": [np.e - 1]}, model=model, explain=1).table.to_pylist()
    assert row["score"] == pytest.approx(np.log((0.25 * np.exp(-0.5) + 1.5 * np.exp(-2)) / (4 * np.pi)) - 1)
    assert (row["top1_usual_low"], row["top1_usual_high"]) == {"a": (0.5, 9), "r": (-2, 2)}[row["top1_feature"]]


@pytest.mark.parametrize(
    "changes",
    [
        {"weights": [1, 0]},
        {"weights": []},
        {"means": [[0, 0]]},
        {"whiteners": np.zeros((2, 2, 2))},
        {"header": FORMAT_2 | {"derived": {"r": ["import", "os"]}}},
        {"header": FORMAT_2 | {"derived": {"r": 1.0}}},
        {"header": FORMAT_2 | {"derived": {"a": "b"}}},
        {"header": FORMAT_2 | {"transforms": {"a": {"name": "cube", "power": 3}}}},
    ],
    ids=range(8),
)
def test_damaged_models_are_refused(changes, tmp_path):
    with pytest.raises(jaxeval.InputError, match="damaged"):
        jaxeval.load(save(tmp_path / "m.npz", **changes))
