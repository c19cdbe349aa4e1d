"""Transforms and derived features."""

import numpy as np
import pytest
from references import log_density
from scipy import stats

import jaxeval
from jaxeval import InputError
from jaxeval.density.formulas import parse, spell

NAMES = ["log", "log1p", "sqrt", "box-cox", "yeo-johnson"]


def skewed(rows=3000, seed=0):
    z = np.random.default_rng(seed).standard_normal((2, rows))
    return {"a": 50 * np.exp(0.6 * z[0]), "b": z[0] + z[1]}


def reference(name, fitted, x):
    """The transformed values and their log-slopes."""
    if name == "box-cox":
        return stats.boxcox(x, fitted.power), (fitted.power - 1) * np.log(x)
    if name == "yeo-johnson":
        u = (x - fitted.shift) / fitted.scale
        return stats.yeojohnson(u, fitted.power), (fitted.power - 1) * np.sign(u) * np.log1p(abs(u)) - np.log(
            fitted.scale
        )
    slopes = {"log": 1 / x, "log1p": 1 / (1 + x), "sqrt": 0.5 / np.sqrt(x)}
    return getattr(np, name)(x), np.log(slopes[name])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("kind", "sample"), [("diagonal", None), ("diagonal", 500), ("full", 500)])
def test_transformed_density_includes_the_jacobian(name, kind, sample):
    train, later = skewed(), skewed(500, seed=1)
    model = jaxeval.fit(train, kind=kind, transform={"a": name}, sample=sample)
    (y, _), (theirs, slopes) = (reference(name, model.transforms["a"], each["a"]) for each in (train, later))
    covariance = np.cov(y, train["b"], bias=True) * (1 if kind == "full" else np.eye(2))
    modes = [(1, np.array([y.mean(), train["b"].mean()]), covariance)]
    expected = log_density(modes, np.column_stack([theirs, later["b"]])) + slopes
    np.testing.assert_allclose(model.score(later), expected, rtol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_a_transformed_density_integrates_to_one(name):
    model, grid = jaxeval.fit({"a": skewed()["a"]}, transform=name), np.linspace(-300, 3000, 40_001)
    assert np.trapezoid(np.exp(model.score({"a": grid})), grid) == pytest.approx(1, abs=0.01)


def test_powers_are_scipys():
    x = np.random.default_rng(0).gamma(2, 3, 4000)
    powers = [jaxeval.fit({"x": x}, transform=name).transforms["x"].power for name in ("Box Cox", "yeo_johnson")]
    assert powers == pytest.approx([stats.boxcox(x)[1], stats.yeojohnson((x - np.median(x)) / x.std())[1]], abs=0.011)


@pytest.mark.parametrize("name", ["box-cox", "yeo-johnson", "auto"])
def test_years_stay_finite_and_in_order(name):
    years = np.array([2003, 1950, 1997, 2000, 2009, 2009, 1980, 1999, 2007, 1991, 2020, 1960.0])
    model = jaxeval.fit({"year": years}, transform=name)
    assert np.isfinite(model.score({"year": years})).all()
    for transform in model.transforms.values():
        assert (np.diff(transform(np.unique(years))[0]) > 0).all()
    assert (np.diff(model.score({"year": [1900, 1940, 1980, 1995]})) > 0).all()


@pytest.mark.parametrize("kind", ["diagonal", "full", "mixture"])
def test_values_outside_the_domain_are_anomalies(kind):
    train = skewed()
    for name in NAMES[:4]:
        model = jaxeval.fit(train, kind=kind, transform=f"a={name}")
        scores = model.score({"a": [-5, -1, np.inf, -np.inf, np.nan], "b": [0] * 5})
        assert -np.inf < scores[:2].max() < model.score(train).min() - 900
        assert scores[2:4].tolist() == [-np.inf] * 2
        assert scores[4] == pytest.approx(model.score({**train, "b": np.zeros(3000)}).mean(), abs=1)


def test_a_root_has_no_spike_at_zero():
    model = jaxeval.fit({"n": np.random.default_rng(0).poisson(2, 1000)}, transform="sqrt")
    scores = model.score({"n": [0, 1e-200, 1]})
    assert -10 < scores[0] == pytest.approx(scores[1]) and scores[0] < scores[2]  # noqa: PT018


@pytest.mark.parametrize("sample", [None, 50])
def test_a_named_transform_must_take_every_training_value(sample):
    train = skewed()
    train["a"][1] = 0
    with pytest.raises(InputError, match=r"log takes values above 0, but training feature 'a'.*yeo-johnson"):
        jaxeval.fit(train, transform="a=log", sample=sample)


def test_auto_transforms_only_what_needs_it():
    rng = np.random.default_rng(0)
    train = {
        "lognormal": rng.lognormal(3, 1, 5000),
        "squared": rng.normal(4, 1, 5000) ** 2,
        "signed": rng.gumbel(0, 1, 5000),
        "counts": rng.geometric(0.1, 5000),
        "normal": rng.normal(50, 5, 5000),
        "flag": rng.random(5000) < 0.1,
        "fixed": np.full(5000, 3.0),
    }
    model = jaxeval.fit(train, transform="auto")
    chosen = {name: each.name for name, each in model.transforms.items()}
    assert chosen.pop("counts") != "log"  # It may yet be 0.
    assert chosen == {"lognormal": "log", "squared": "sqrt", "signed": "yeo-johnson"}
    assert model.score(train).mean() > jaxeval.fit(train).score(train).mean() + 0.5
    mixed = jaxeval.fit(train, transform=["auto, S*=none", "NORMAL=log1p"]).transforms
    assert (set(mixed), mixed["normal"].name) == ({"lognormal", "counts", "normal"}, "log1p")


@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_a_derived_feature_is_as_good_as_a_column(kind, tmp_path):
    rng = np.random.default_rng(0)
    data = {"CPU %": rng.gamma(9, 2, 900), "in": rng.integers(50, 90, 900), "disk.io": rng.normal(size=900)}
    made = data | {"load": data["CPU %"] / data["in"], "odd": -abs(data["disk.io"] - 2) * 1e-3 + 1}
    derive = ['load = "cpu %" / in', "odd=-abs(disk.io-2)*1e-3+1"]
    jaxeval.fit(data, kind=kind, derive=derive, exclude="in", transform="load=log", out=tmp_path / "m")
    model = jaxeval.load(tmp_path / "m")
    assert (model.features, model.derived["load"]) == (["CPU %", "disk.io", "load", "odd"], '"CPU %" / in')
    expected = jaxeval.fit(made, kind=kind, exclude="in", transform="load=log").score(made)
    np.testing.assert_allclose(model.score(data), expected, rtol=1e-9)
    infinite, missing = model.score({"CPU %": [5, 0], "in": [0, 0], "disk.io": [0, 0]})
    assert -np.inf == infinite < missing


@pytest.mark.parametrize("text", ["a - (b - c)", "a / b / c", "-a * 2.5", 'abs(`x"y` + 1e-9)', "温度 / 5xx"])
def test_formulas_are_spelled_as_they_are_read(text):
    assert parse(spell(parse(text))) == parse(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"derive": {"c": text}}, "Cannot read the formula")
            for text in ["open('f')", "a ** b", "a[0]", "a b", "1 + 2", "", "(a", "a + 1e999", "-" * 900 + "a", "a #"]
        ),
        ({"derive": "a / b"}, "one name and one formula"),
        ({"derive": "A = a / b"}, "such a column already"),
        ({"derive": "c = a / bb"}, "no column 'bb'.*Did you mean 'b'"),
        ({"derive": "c = a * fault"}, "is the label"),
        ({"derive": "c = a * host"}, "must be numeric"),
        ({"transform": "cube"}, "not a transform"),
        ({"transform": "z*=log"}, "none of the features"),
        ({"sample": 0}, "--sample"),
    ],
)
def test_bad_recipes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        jaxeval.fit({"a": [1, 2], "b": [3, 5], "host": ["x", "y"], "fault": [0, 0]}, label="fault", **options)


def test_a_label_cannot_hide_in_a_formula():
    data = {"a": [1, 2, 3, 4], "fault": [0, 0, 1, 0]}
    model = jaxeval.fit(data, features="a", derive="c = a * fault")
    with pytest.raises(InputError, match="give the answer away"):
        jaxeval.sweep(data, model=model, label="fault")
