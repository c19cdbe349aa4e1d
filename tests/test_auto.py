"""Choosing a model, and what a run says of features and errors."""

import numpy as np
import pyarrow as pa
import pytest
from references import clustered, correlated
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

import jaxeval
from jaxeval.curves.contest import Contest, incidents_of


def labelled(healthy, faults, seed=0):
    order = np.random.default_rng(seed).permutation(len(healthy) + len(faults))
    x = np.vstack([healthy, faults])[order]
    return {f"x{j}": column for j, column in enumerate(x.T)} | {"fault": order >= len(healthy)}


def normal(rows, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, 4))


def chosen(model):
    (row,) = (each for each in model.to_dict()["selection"]["candidates"] if each["chosen"])
    return row


def test_contest_is_average_precision_with_a_jackknife():
    rng = np.random.default_rng(0)
    fault, weights = rng.random(400) < 0.2, rng.random(400)
    scores = (rng.standard_normal(400) - fault).round(1)
    showing = Contest(fault, weights, None).showing(scores)
    assert showing.average_precision == pytest.approx(average_precision_score(fault, -scores, sample_weight=weights))
    kept = np.ones(400, bool)
    kept[np.flatnonzero(fault)[::20]] = kept[np.flatnonzero(~fault)[: -(-(~fault).sum() // 20)]] = False
    assert showing.without[0] == pytest.approx(
        average_precision_score(fault[kept], -scores[kept], sample_weight=weights[kept])
    )


def test_neighbouring_faults_are_one_incident():
    fault = np.array([0, 1, 1, 0, 1, 0, 1, 1], bool)
    assert incidents_of(fault, np.arange(8.0)).tolist() == [0, 0, 1, 2, 2]
    assert incidents_of(fault, None).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("kind", "make"), [("diagonal", normal), ("full", correlated), ("mixture", clustered)])
def test_without_labels_the_likelihood_finds_the_kind(kind, make):
    x = make(6000)
    model = jaxeval.fit(x, kind="auto", sample=3000)
    assert (model.kind, model.to_dict()["selection"]["by"], model.transforms) == (kind, "likelihood", {})
    if kind != "mixture":  # The winner is fitted to all the rows.
        np.testing.assert_allclose(model.score(x), jaxeval.fit(x, kind=kind).score(x), rtol=1e-10)


def test_without_labels_skewed_features_are_transformed():
    model = jaxeval.run(np.exp(normal(4000)), choose="fpr=0.01").model
    assert (model.kind, {each.name for each in model.transforms.values()}) == ("diagonal", {"log"})
    assert jaxeval.run(np.exp(normal(4000)), choose="fpr=0.01", transform="none").model.transforms == {}


@pytest.mark.parametrize("faults", [12, 300])
@pytest.mark.parametrize("seed", range(3))
def test_within_noise_the_cheapest_wins_and_nothing_is_dropped(faults, seed):
    model = jaxeval.run(labelled(normal(4000, seed), 2.5 * normal(faults, seed + 9)), label="fault").model
    assert (model.kind, len(model.features)) == ("diagonal", 4)


def test_labels_overrule_the_likelihood():
    """The faults lie far along the direction in which the features move together, which a full model forgives."""
    rng = np.random.default_rng(0)
    healthy = rng.standard_normal((5000, 1)) + 0.3 * rng.standard_normal((5000, 12))
    result = jaxeval.run(labelled(healthy, 3.5 + 0.3 * rng.standard_normal((200, 12))), label="fault")
    diagonal, full, _ = result.model.to_dict()["selection"]["candidates"]
    assert (result.model.kind, diagonal["log_likelihood"] < full["log_likelihood"]) == ("diagonal", True)
    assert diagonal["average_precision"] == pytest.approx(result.validation.average_precision)


def test_a_feature_is_dropped_only_if_it_clearly_hurts(cli, write, tmp_path):
    def data(faults):
        return labelled(normal(8000), normal(faults, 1) + np.array([3, 0, 0, 0]))

    options = {"label": "fault", "transform": "none"}
    result, kept = jaxeval.run(data(400), **options), jaxeval.run(data(400), drop=False, **options)
    assert (result.model.features, len(kept.model.features)) == (["x0"], 4)
    assert (chosen(result.model)["dropped"], result.model.to_dict()["left_out"]["x3"]) == (3, "hides faults")
    assert result.test.average_precision > kept.test.average_precision
    assert len(jaxeval.run(data(30), **options).model.features) == 4
    assert "--no-drop keeps" in cli("run", write("a.parquet", data(400)), "--label", "fault").stdout


def test_one_long_incident_is_no_evidence():
    x = normal(3000)
    x[1000:1400, 0] += 3
    later = {"t": pa.array(np.arange(3000), pa.timestamp("s")), "fault": (np.arange(3000) // 200 - 5) // 2 == 0}
    later |= {f"x{j}": column for j, column in enumerate(x.T)}
    model = jaxeval.run(normal(3000, 1), validation=later, label="fault").model
    assert (model.to_dict()["selection"]["by"], len(model.features)) == ("likelihood", 4)


def test_test_rows_influence_no_choice():
    data = labelled(clustered(3000), clustered(150, 1) + 3) | {"t": np.arange(3150)}
    first = jaxeval.run(data, label="fault", time="t")
    late = data["t"] >= first.splitting["starts"]["test"]
    second = jaxeval.run(data | {"x0": np.where(late, 99, data["x0"])}, label="fault", time="t")
    assert (second.model.to_dict(), second.diagnostics) == (first.model.to_dict(), first.diagnostics)
    assert second.test.average_precision != first.test.average_precision


def test_diagnostics_describe_the_validation_rows(write, small_tasks):
    train, later = (
        np.exp(normal(2000)),
        labelled(np.exp(normal(1500, 1)), np.exp(normal(80, 2) + np.array([2, -3, 0, 0]))),
    )
    path = write("later.parquet", later, row_group_size=100)
    result = jaxeval.run(train, validation=path, label="fault", kind="diagonal", transform="x0=log")
    found, fault, scores = result.diagnostics, later["fault"], result.model.score(later)
    first, second = found["features"][:2]
    for when, values in {"before": later["x0"][~fault], "after": np.log(later["x0"][~fault])}.items():
        gap = stats.kstest(values, stats.norm(values.mean(), values.std()).cdf).statistic
        expected = {"gap": gap, "skewness": stats.skew(values), "kurtosis": stats.kurtosis(values)}
        assert first[when] == pytest.approx(expected, abs=1e-5)
    assert (first["roc_auc"], first["faults_are"]) == (pytest.approx(roc_auc_score(fault, later["x0"])), "high")
    assert (second["roc_auc"], second["faults_are"]) == (pytest.approx(roc_auc_score(fault, -later["x1"])), "low")
    assert [each["row"] for each in found["false_alerts"]] == np.where(fault, np.inf, scores).argsort()[:5].tolist()
    assert [each["row"] for each in found["missed"]] == np.where(fault, -scores, np.inf).argsort()[:5].tolist()
    for window in found["false_alerts"] + found["missed"]:
        top = window["features"][0]
        assert (window["file"], top["value"]) == (str(path), later[top["feature"]][window["row"]])


def test_a_ratio_that_would_catch_the_misses_is_suggested():
    rng = np.random.default_rng(0)
    fault, requests = rng.random(8000) < 0.02, rng.uniform(100, 1000, 8000)
    cpu = requests * rng.normal(0.08, 0.002, 8000) * np.where(fault, 1.2, 1)
    data = {"cpu %": cpu, "requests": requests, "other": rng.normal(size=8000), "fault": fault}
    options = {"label": "fault", "kind": "diagonal", "choose": "fpr=0.005"}
    first = jaxeval.run(data, **options)
    (found,) = first.diagnostics["suggestions"]
    assert (found["formula"], found["caught"]) == ('"cpu %" / requests', found["missed"])
    second = jaxeval.run(data, derive=f"{found['name']} = {found['formula']}", **options)
    assert first.test.chosen.recall < 0.3 < 0.9 < second.test.chosen.recall


@pytest.mark.parametrize(("faults", "plenty"), [(100, False), (400, True)])
def test_no_suggestion_by_chance_and_a_supervised_model_only_with_many_faults(faults, plenty):
    result = jaxeval.run(labelled(correlated(4000), correlated(faults, seed=1)), label="fault", choose="fpr=0.01")
    assert result.diagnostics["suggestions"] == []
    assert any("supervised" in note and "compare" in note for note in result.notes) == plenty
