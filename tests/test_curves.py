"""Curves against known answers, scikit-learn and plain loops."""

import json
import math

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

import jaxeval
from jaxeval import Ledger, sweep_scores
from jaxeval.summary import to_json

INF = math.inf


def high(scores, labels, **options):
    return sweep_scores(scores, labels, anomalous="high", **options)


def counts(ledger):
    return ledger.tp, ledger.fp, ledger.fn, ledger.tn


def loop(alert, fault):
    return tuple(int((a & f).sum()) for a, f in [(alert, fault), (alert, ~fault), (~alert, fault), (~alert, ~fault)])


def sample(seed):
    """Scores from all distinct to nearly all tied, with both classes."""
    rng = np.random.default_rng(seed)
    fault = rng.random(rng.integers(2, 400)) < rng.uniform(0.02, 0.7)
    fault[:2] = True, False
    return np.round((rng.standard_normal(len(fault)) + fault) * 10.0 ** rng.integers(-1, 5) * 3), fault


def test_counts_pass_float32_integers():
    rows = 2**24 + 1
    assert high(np.ones(rows, np.float32), np.zeros(rows, bool), threshold=0).points[0].fp == 16_777_217


def test_scores_are_not_squashed():
    assert high([98, 99, 100], [0, 1, 1]).roc_auc == 1


def test_thresholds_are_not_a_grid():
    chosen = high([1, 2, 3, 4, 1e9], [0, 0, 1, 1, 1]).chosen
    assert (chosen.f1, chosen.threshold) == (1, 2.5)


@pytest.mark.parametrize("where", range(4))
def test_ties_alert_together(where):
    result = high([5, 5, 5, 5], np.arange(4) == where)
    assert (result.roc_auc, result.average_precision, counts(result.chosen)) == (0.5, 0.25, (1, 3, 0, 0))


def test_infinite_scores_rank_and_give_strict_json():
    result = high([1, INF, INF, INF], [0, 0, 1, 1], threshold=[INF, -INF])
    summary = json.loads(to_json(result.to_dict()))
    assert summary["roc_auc"] == 0.75
    assert 1 < summary["chosen"]["threshold"] < INF
    assert [(p["threshold"], p["tp"], p["fp"]) for p in summary["points"]] == [("Infinity", 0, 0), ("-Infinity", 2, 2)]


def test_without_faults_nothing_is_made_up():
    summary = high([1, 2, 3], [0, 0, 0], threshold=2.5).to_dict()
    assert summary["roc_auc"] is summary["average_precision"] is summary["chosen"] is None
    assert "no faults" in summary["undefined"]["chosen"]
    point = summary["points"][0]
    assert (point["recall"], point["fpr"], point["undefined"]["recall"]) == (None, 1 / 3, "there are no faults")


def test_without_healthy_windows_fpr_is_undefined():
    result = high([1, 2], [1, 1])
    assert (result.roc_auc, result.average_precision, result.chosen.fpr, result.chosen.tp) == (None, 1, None, 2)


def test_unverified_and_unscored_are_counted_apart():
    result = high([1, 5, 9, 8, math.nan, None, 0], [0, 1, None, None, 1, None, None])
    summary = result.to_dict()
    assert [summary[key] for key in ("windows", "unverified", "unscored", "unscored_faults")] == [7, 3, 2, 1]
    assert (result.base_rate, counts(result.chosen), result.chosen.unverified_alerts) == (0.5, (1, 0, 0, 1), 2)


def test_nothing_verified():
    result = high([1.0, 2.0], [None, None])
    assert (result.base_rate, result.chosen, result.curve().num_rows) == (None, None, 1)


def test_ledger_ratios_and_projection():
    rare = Ledger(0, tp=99, fp=99, fn=1, tn=9801)
    assert (rare.recall, rare.fpr, rare.accuracy, rare.precision) == (0.99, 0.01, 0.99, 0.5)
    assert rare.projected(0.1)["precision"] == pytest.approx(11 / 12)
    assert Ledger(0, tp=90, fp=1, fn=10, tn=99).projected(1e-4)["precision"] == pytest.approx(0.008921, abs=1e-6)
    assert Ledger(0, tp=0, fp=0, fn=100, tn=9900).precision is None


@pytest.mark.parametrize("seed", range(40))
def test_matches_scikit_learn_and_loops(seed, small_tasks, monkeypatch):
    if seed % 3 == 0:
        monkeypatch.setattr("jaxeval.curves.segments._CACHED_SCORES", 3)
    scores, fault = sample(seed)
    given = np.random.default_rng(seed).choice(np.append(scores, scores + 0.5), 10)
    result = high(scores, fault, thresholds=given, memory=[600, "1GB"][seed % 2], threads=1 + seed % 4)
    assert result.roc_auc == pytest.approx(roc_auc_score(fault, scores), abs=1e-12)
    assert result.average_precision == pytest.approx(average_precision_score(fault, scores), abs=1e-12)
    assert [counts(point) for point in result.points] == [loop(scores > t, fault) for t in given]
    assert counts(result.chosen) == loop(scores > result.chosen.threshold, fault)

    curve = result.curve("all").to_pydict()
    precision, recall, _ = precision_recall_curve(fault, scores)
    assert curve["precision"] == [None, *precision[-2::-1]]
    assert curve["recall"] == recall[::-1].tolist()
    for row in [*result.curve("all").to_pylist(), *result.curve(10).to_pylist()]:
        assert (row["tp"], row["fp"], row["fn"], row["tn"]) == loop(scores > row["threshold"], fault)

    mirrored = sweep_scores(-scores, fault, anomalous="low")
    assert (mirrored.chosen.threshold, counts(mirrored.chosen)) == (-result.chosen.threshold, counts(result.chosen))


@pytest.mark.parametrize(
    ("scores", "labels", "expected"),
    [
        ([1.0, math.nextafter(1, 2)], [0, 1], (1, 0, 0, 1)),
        ([-1.7e308, 1.7e308], [0, 1], (1, 0, 0, 1)),
        ([0.0, 5e-324], [0, 1], (1, 0, 0, 1)),
        ([-INF, INF], [0, 1], (1, 0, 0, 1)),
        ([-INF, 3], [1, 1], (1, 0, 1, 0)),
        ([-0.0, 0.0], [0, 1], (1, 1, 0, 0)),
        ([INF, INF], [0, 1], (1, 1, 0, 0)),
    ],
)
def test_chosen_threshold_is_finite_at_the_edges(scores, labels, expected):
    chosen = high(scores, labels).chosen
    assert math.isfinite(chosen.threshold)
    assert counts(chosen) == expected == loop(np.array(scores) > chosen.threshold, np.array(labels) == 1)


def test_rule_that_no_finite_threshold_meets():
    summary = high([INF, 1], [0, 1], choose="fpr=0").to_dict()
    assert "the nearest is fpr=1.0" in summary["undefined"]["chosen"]


def test_spilling_changes_nothing_at_full_size():
    rng = np.random.default_rng(0)
    fault = rng.random(1_500_000) < 0.01
    scores = np.where(rng.random(len(fault)) < 0.5, 0, rng.standard_normal(len(fault)) + 2 * fault)
    held, spilled = high(scores, fault), high(scores, fault, memory="2MB")
    assert (held._curve.tally.spill.spilled, spilled._curve.tally.spill.spilled > 8e6) == (0, True)
    assert spilled.chosen == held.chosen
    assert spilled.curve() == held.curve()
    assert spilled.roc_auc == pytest.approx(roc_auc_score(fault, scores), abs=1e-12)
    assert spilled.average_precision == pytest.approx(average_precision_score(fault, scores), abs=1e-12)


def test_bounded_curve_is_dense_where_alerts_are_rare():
    rng = np.random.default_rng(0)
    fault = rng.random(200_000) < 0.02
    result = high(rng.standard_normal(len(fault)) + 2 * fault, fault)
    curve = result.curve().to_pydict()
    assert 1000 < len(curve["tp"]) <= 2000
    assert set(range(50)) <= set(curve["fp"])
    assert np.diff(curve["fpr"]).max() < 0.01 > np.diff(curve["recall"]).max()
    assert (curve["tp"][0], curve["fp"][0], curve["fn"][-1], curve["tn"][-1]) == (0, 0, 0, 0)
    assert result.chosen.threshold in curve["threshold"]
    assert [point.fp for point in result.at(curve["threshold"])] == curve["fp"]
    assert result.curve(10).num_rows <= 10


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([1, 2], [0], "1 values for 2"),
        ([[1], [2]], [0, 1], "shape"),
        (["a"], [1], "numeric"),
        ([], [], "no rows"),
        ([2**60, 2**60 + 1], [0, 1], "cannot keep apart"),
    ],
)
def test_bad_arrays(scores, labels, message):
    with pytest.raises(jaxeval.InputError, match=message):
        high(scores, labels)
