"""The full covariance and the mixture."""

import math

import numpy as np
import pyarrow as pa
import pytest
from references import clustered, correlated, log_density, punched
from sklearn.mixture import GaussianMixture

import jaxeval
from jaxeval import InputError


def full(x, **options):
    return jaxeval.fit(np.asarray(x, float), kind="full", **options)


def ml(x):
    return [(1.0, x.mean(axis=0), np.atleast_2d(np.cov(x.T, bias=True)))]


@pytest.mark.parametrize(("rows", "features"), [(5, 1), (9, 4), (40_000, 4), (3000, 131)])
def test_full_is_the_maximum_likelihood_gaussian(rows, features):
    x, later = correlated(rows, features), correlated(300, features, seed=1)
    if features > 100:
        x, later = (each + np.random.default_rng(2).standard_normal(each.shape) * each.std(0) for each in (x, later))
    model = full(x)
    np.testing.assert_allclose(model.score(later), log_density(ml(x), later), rtol=1e-9)
    np.testing.assert_allclose(model.modes[0].covariance, ml(x)[0][2], rtol=1e-7)


def test_full_does_not_depend_on_files_or_layout(write, small_tasks, tmp_path):
    x = correlated(500).astype(np.float32)
    for number, some in enumerate(np.split(x, [1, 130])):
        write(f"d/{number}.parquet", {f"x{j}": column for j, column in enumerate(some.T)}, row_group_size=70)
    expected = log_density(ml(x.astype(float)), x.astype(float))
    for data in (tmp_path / "d", x, np.asfortranarray(x)):
        np.testing.assert_allclose(jaxeval.fit(data, kind="full").score(data), expected, rtol=1e-9)


def test_a_move_off_an_exact_relation_stands_out():
    x = np.array([(0, 1), (2, 5), (4, 9), (6, 13)], float)
    far, near, along = full(x).score(np.array([[53, -18], [3, 7.1], [3.5, 8]]))
    assert -np.inf < far < near < full(x).score(x).min() - 1000 < along


def test_unlike_units_are_not_taken_for_singularity():
    model = full([(a, b) for a in (-1e9, 1e9) for b in (-1e-3, 1e-3)])
    assert model.score(np.array([[0, 0.01]]))[0] == pytest.approx(-65.653388, abs=1e-6)


def test_a_missing_cell_takes_its_expected_term():
    a, b = math.sqrt(1.9), math.sqrt(0.1)
    model = full([(a, a), (-a, -a), (b, -b), (-b, b)])
    assert model.score({"x0": [3.0], "x1": pa.nulls(1, pa.float64())})[0] == pytest.approx(-6.007511, abs=1e-6)


@pytest.mark.parametrize("kind", ["full", "mixture"])
def test_missing_and_infinite_cells(kind):
    model = jaxeval.fit(clustered(2000) * [1, 1e3, 1, 1e-3], kind=kind)
    x = punched(clustered(3000, seed=1) * [1, 1e3, 1, 1e-3], 0.25)
    x[:40] = np.nan_to_num(x[:40])
    expected = log_density(model.modes, x)
    x[0, 1], x[1, 0], x[2, :2], x[3, 2], expected[:4] = np.inf, -np.inf, (np.inf, np.nan), 1e305, -np.inf
    assert np.isnan(expected).any()
    np.testing.assert_allclose(model.score(x), expected, rtol=1e-9)
    np.testing.assert_allclose(model.score(x[50:90]), expected[50:90], rtol=1e-9)  # Too few to share their solves.


def test_fitting_with_holes_is_maximum_likelihood():
    """Where one feature is missing at random given the other, that is a regression."""
    x = correlated(4000)[:, [0, 1]]
    seen = x[:, 0] < np.quantile(x[:, 0], 0.7)
    slope, intercept = np.polyfit(*x[seen].T, 1)
    left = np.var(x[seen, 1] - slope * x[seen, 0])
    x[~seen, 1] = np.nan
    (_, mean, covariance), spread = full(x).modes[0], x[:, 0].var()
    np.testing.assert_allclose(mean, [x[:, 0].mean(), intercept + slope * x[:, 0].mean()], rtol=1e-4)
    np.testing.assert_allclose(covariance, [[spread, slope * spread], [slope * spread, left + slope**2 * spread]], 2e-3)
    sampled = full(x, sample=300)
    assert (sampled.to_dict()["sample"], full(x).to_dict()["sample"]) == (300, None)
    np.testing.assert_allclose(sampled.modes[0].covariance, covariance, rtol=0.1)


@pytest.mark.parametrize("kind", ["full", "mixture"])
@pytest.mark.parametrize("holes", [0, 0.05])
def test_copied_constant_and_empty_columns(kind, holes):
    a, b = np.random.default_rng(0).standard_normal((2, 1000))
    x = np.column_stack([a, b, 1000 * (a + b), np.full(1000, 0.1), np.full(1000, np.nan)])
    model = jaxeval.fit(punched(x, holes), kind=kind)
    assert (model.constant, model.to_dict()["left_out"]) == (["x3"], {"x4": "no training values"})
    rows = [[1, 1, 2000, 0.1], [1, 1, 2000, np.nan], [1, 1, 2000, 7], [1, 1, 2100, 0.1], [1, np.nan, 2000, 0.1]]
    usual, unknown, moved, off, implied = model.score(np.array(rows))
    assert (unknown, moved) == pytest.approx((usual, usual - 1000), abs=1e-5)
    assert off < model.score(x[:, :4]).min() - 1000
    assert implied == pytest.approx(usual, abs=1.5)


@pytest.mark.parametrize("kind", ["full", "mixture", "auto"])
@pytest.mark.parametrize("rows", [1, 2, 12])
def test_more_features_than_rows(kind, rows):
    rng = np.random.default_rng(0)
    model = jaxeval.fit(rng.standard_normal((rows, 40)), kind=kind)
    usual, odd = model.score(rng.standard_normal((20, 40))), model.score(rng.standard_normal((20, 40)) * 5)
    assert np.isfinite([usual, odd]).all()
    assert rows < 12 or -500 < usual.min() > odd.max()


@pytest.mark.parametrize("kind", ["full", "mixture"])
def test_units_and_column_order_change_no_ranking(kind):
    x, later, units = clustered(1500), clustered(200, seed=1), np.array([1e-6, 1, 1e9, 3])
    plain = jaxeval.fit(x, kind=kind).score(later)
    other = jaxeval.fit((x * units + units)[:, ::-1], kind=kind).score((later * units + units)[:, ::-1])
    np.testing.assert_allclose(other + np.log(units).sum(), plain, rtol=1e-8)


def test_mixture_finds_the_modes_and_what_lies_between_them():
    x, later = clustered(6000), clustered(3000, seed=1)
    model = jaxeval.fit(x, kind="mixture")
    assert sorted(mode.weight for mode in model.modes) == pytest.approx([0.2, 0.3, 0.5], abs=0.02)
    assert model.score(later).mean() > GaussianMixture(3, random_state=0).fit(x).score(later) - 0.02
    between = np.array([[6, 6, 0, 0]])
    assert model.score(between)[0] < model.score(later).min() < full(x).score(between)[0]


def test_mixture_of_one_gaussian_has_one_mode():
    assert len(jaxeval.fit(correlated(5000), kind="mixture").modes) == 1


def test_mixture_learns_through_holes():
    model = jaxeval.fit(punched(clustered(3000), 0.15), kind="mixture")
    later = clustered(2000, seed=1)
    assert model.score(later).mean() > jaxeval.fit(clustered(3000), kind="mixture").score(later).mean() - 0.15


def test_mixture_rests_on_a_seeded_stated_sample(write, small_tasks):
    x = np.column_stack([clustered(3000), np.arange(3000) == 1])
    model = jaxeval.fit(x, kind="mixture", sample=400)
    assert (model.to_dict()["sample"], model.constant) == (400, [])
    in_files = write("a.parquet", {f"x{j}": column for j, column in enumerate(x.T)}, row_group_size=77)
    np.testing.assert_allclose(jaxeval.fit(in_files, kind="mixture", sample=400).score(x), model.score(x), rtol=1e-9)
    assert not np.allclose(jaxeval.fit(x, kind="mixture", sample=400, seed=1).score(x), model.score(x))


def test_the_sample_is_full_though_most_rows_are_faults():
    model = jaxeval.fit(clustered(20_000), label=np.arange(20_000) >= 500, kind="mixture", sample=300)
    assert model.to_dict()["sample"] == 300


@pytest.mark.parametrize(("kind", "features", "other"), [("full", 20_000, "diagonal"), ("mixture", 1001, "full")])
def test_too_many_features_are_refused(kind, features, other):
    with pytest.raises(InputError, match=f"{features:,} features is too large.*--kind {other}"):
        jaxeval.fit(np.zeros((2, features)), kind=kind)


@pytest.mark.parametrize("kind", ["diagonal", "full", "mixture"])
def test_robust_fit_is_not_bent_by_unlabelled_faults(kind):
    rng = np.random.default_rng(0)
    clean = clustered(4000) if kind == "mixture" else rng.standard_normal((4000, 4))
    faults = rng.standard_normal((400, 4)) + np.array([0, -15, 0, 15])
    dirty = rng.permutation(np.vstack([clean, faults[:300]]))
    plain, robust = (jaxeval.fit(dirty, kind=kind, robust=robust, sample=2000) for robust in (False, True))
    assert robust.score(faults[300:]).max() < robust.score(clean).min() - 50
    assert plain.score(faults[300:]).max() > plain.score(clean).min() - 1
    if kind != "mixture":
        assert 300 <= robust.to_dict()["trimmed"] <= 320
        np.testing.assert_allclose(robust.variance, clean.var(axis=0), rtol=0.03)
    assert jaxeval.fit(clean, kind=kind, robust=True).to_dict()["trimmed"] <= 20
