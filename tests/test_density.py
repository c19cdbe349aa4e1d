"""Fitting and scoring against known answers, NumPy and SciPy."""

import math

import jax
import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import norm

import jaxeval
from jaxeval.density.diagonal import CONSTANT_PENALTY, _add_squares
from jaxeval.density.moments import _sums

#: Row-major and column-major arrays take different routes through the kernels.
layouts = pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])


def standard(features):
    return jaxeval.fit(np.array([[-1.0] * features, [1.0] * features]))


@layouts
def test_log_space_does_not_underflow(layout):
    assert standard(500).score(layout(np.full((2, 500), 2.0))) == pytest.approx([-1459.469267] * 2, abs=1e-6)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_large_offset(dtype):
    model = jaxeval.fit({"x": np.array([0, 1, 2], dtype) + 1_700_000_000})
    assert model.variance == pytest.approx([2 / 3], rel=1e-15)


def test_an_outlier_in_front_costs_no_precision():
    x = np.append(1e9, np.random.default_rng(0).standard_normal(200_000))
    assert jaxeval.fit({"x": x}).variance == pytest.approx([x.var()], rel=1e-11)


@layouts
def test_constant_feature(layout, small_tasks):
    model = jaxeval.fit(layout(np.column_stack([np.full(777, 0.1), np.arange(777.0)])))
    assert (model.constant, model.mean[0], model.variance[0]) == (["x0"], 0.1, 0)
    scores = model.score(layout([[0.1, 5], [np.nan, 5], [0.1000001, 5], [1e300, 5], [np.inf, 5]]))
    usual = norm.logpdf(5, 388, np.arange(777).std())
    assert scores == pytest.approx([usual, usual, usual - CONSTANT_PENALTY, usual - CONSTANT_PENALTY, -np.inf])


@pytest.mark.parametrize("trained", [np.float32, np.float64])
@pytest.mark.parametrize("scored", [np.float32, np.float64])
def test_a_constant_has_not_moved_when_only_its_float_width_has(trained, scored):
    model = jaxeval.fit({"x": np.full(3, 0.1, trained), "count": [1_700_000_001] * 3})
    scores = model.score({"x": np.array([0.1, 0.1, 0.100001], scored), "count": 1_700_000_000 + np.array([1, 0, 1])})
    assert scores == pytest.approx([0, -CONSTANT_PENALTY, -CONSTANT_PENALTY])


def test_missing_cell_contributes_its_expectation():
    scores = standard(2).score(pa.table({"x0": [3.0, 3.0, None], "x1": [None, math.nan, None]}))
    assert scores == pytest.approx([-6.837877, -6.837877, math.nan], abs=1e-6, nan_ok=True)


@layouts
@pytest.mark.parametrize(("seed", "features"), list(enumerate([1, 2, 9, 19, 35])))
def test_matches_scipy_with_holes_and_infinities(seed, features, layout, small_tasks):
    rng = np.random.default_rng(seed)
    x = (rng.standard_normal((500, features)) + 100) * 10.0 ** rng.integers(-6, 6, features)
    for value, share in [(np.nan, 0.2), (np.inf, 0.002), (-np.inf, 0.002)]:
        x[:, features // 3 :][rng.random((500, features - features // 3)) < share] = value
    x[7] = np.nan
    fault = rng.random(500) < 0.1
    model = jaxeval.fit(layout(x), label=fault, threads=1 + seed)
    healthy = np.ma.masked_invalid(x[~fault])
    np.testing.assert_allclose(model.mean, healthy.mean(0), rtol=1e-13)
    np.testing.assert_allclose(model.variance, healthy.var(0), rtol=1e-12)
    bell = norm(model.mean, np.sqrt(model.variance))
    expected = np.where(np.isnan(x), -bell.entropy(), bell.logpdf(x)).sum(1)
    expected[np.isnan(x).all(1)] = np.nan
    np.testing.assert_allclose(model.score(layout(x)), expected, rtol=1e-12, atol=1e-12)


@layouts
def test_several_tiles_and_equal_rows_tie_exactly(layout):
    rng = np.random.default_rng(0)
    kinds = rng.integers(50, size=300_001)
    x = layout(rng.standard_normal((50, 19), np.float32)[kinds])
    model = jaxeval.fit(x, threads=1)
    np.testing.assert_allclose(model.variance, x.astype(float).var(0), rtol=1e-10)
    scores = model.score(x, threads=1)
    assert len(np.unique(scores)) == 50
    np.testing.assert_allclose(scores, norm.logpdf(x, model.mean, np.sqrt(model.variance)).sum(1), rtol=1e-12)


def test_tasks_of_the_usual_length_go_uncut(write, monkeypatch):
    monkeypatch.setattr("jaxeval.density.tiles._WORTH_COMPILING_CELLS", 1)
    x = np.random.default_rng(0).standard_normal(170_000)
    path = write("a.parquet", {"x": x}, row_group_size=70_001)
    np.testing.assert_allclose(jaxeval.fit(path, threads=3).score(path, threads=3), norm.logpdf(x, x.mean(), x.std()))


def test_units_do_not_change_the_order():
    x = np.column_stack([np.random.default_rng(0).standard_normal((300, 2)), np.ones(300)])
    later = x * np.where(np.arange(300)[:, None] % 9, 1, 1.01)
    later[::7, 1] = np.nan
    orders = [jaxeval.fit(x * unit).score(later * unit).argsort() for unit in (1, np.array([1e-9, 1e9, 1e3]))]
    np.testing.assert_array_equal(*orders)


def test_ragged_row_groups_compile_a_handful_of_times(write, small_tasks):
    rng = np.random.default_rng(0)
    paths = [write(f"{rows}.parquet", {"x": rng.random(rows), "y": rng.random(rows)}) for rows in range(1000, 1041)]
    before = _sums._cache_size() + _add_squares._cache_size()
    assert len(jaxeval.fit(paths).score(paths)) == sum(range(1000, 1041))
    assert _sums._cache_size() + _add_squares._cache_size() - before <= 4


def test_callers_jax_config_is_untouched_and_does_no_harm():
    before = dict(jax.config.values)
    x = np.array([[1.0, 2], [np.nan, 3], [2, 5], [4, 1]]) + 1e9
    expected = jaxeval.fit(x).score(x)
    assert jax.config.values == before
    assert jax.numpy.ones(1).dtype == np.float32
    strict = {"jax_debug_nans": True, "jax_numpy_rank_promotion": "raise", "jax_numpy_dtype_promotion": "strict"}
    try:
        for name, value in strict.items():
            jax.config.update(name, value)
        for data in (x, np.asfortranarray(x)):
            np.testing.assert_allclose(jaxeval.fit(data).score(data), expected, rtol=1e-14)
    finally:
        for name in strict:
            jax.config.update(name, before[name])


def test_inputs_are_not_changed():
    x, fault = np.random.default_rng(0).standard_normal(300_000), np.arange(300_000) % 9 == 0
    kept = x.copy()
    jaxeval.fit({"x": x}).score({"x": x})
    jaxeval.sweep_scores(x, fault, anomalous="low")
    np.testing.assert_array_equal(x, kept)


def test_feature_without_training_values_is_left_out():
    model = jaxeval.fit({"x": [1.0, 2, 3], "y": [np.nan, np.inf, 4], "fault": [0, 0, 1]}, label="fault")
    assert (model.features, model.to_dict()["left_out"]["y"]) == (["x"], "no training values")


def test_variance_beyond_float64_is_refused():
    with pytest.raises(jaxeval.InputError, match=r"'x'.*too large"):
        jaxeval.fit({"x": [1, 1.7e308, -1.7e308], "y": [1, 2, 3]})
