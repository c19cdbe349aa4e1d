"""The detector with scikit-learn's interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.base import clone, is_outlier_detector
from sklearn.covariance import EllipticEnvelope
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxeval import GaussianDetector

X = np.random.default_rng(0).multivariate_normal([5, 0], [[4, 1.9], [1.9, 1]], 1000)


def test_it_follows_the_signs_of_scikit_learn():
    detector, rows = GaussianDetector("full", contamination=0.05).fit(X), [[5, 0], [7, -1], [np.nan, 9]]
    np.testing.assert_allclose(
        detector.score_samples(X), multivariate_normal(X.mean(0), np.cov(X.T, bias=True)).logpdf(X)
    )
    np.testing.assert_array_equal(detector.decision_function(X), detector.score_samples(X) - detector.offset_)
    assert detector.predict(rows).tolist() == [1, -1, -1]
    theirs = EllipticEnvelope(contamination=0.05, support_fraction=1, random_state=0).fit_predict(X)
    assert (detector.fit_predict(X) == -1).sum() == 50
    assert (detector.predict(X) == theirs).mean() > 0.99
    assert is_outlier_detector(detector)


def test_it_works_in_a_pipeline_and_a_search():
    frame, y = pd.DataFrame(X, columns=["load", "heat"]), np.ones(len(X))
    frame.iloc[::50, 1], y[::50] = -frame.iloc[::50, 1], -1
    pipeline = make_pipeline(StandardScaler(), GaussianDetector()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"gaussiandetector__kind": ["diagonal", "full"]}, scoring="roc_auc", cv=2)
    best = pickle.loads(pickle.dumps(search.fit(frame, y).best_estimator_))
    assert (best[-1].kind, best[-1].n_features_in_, list(best[-1].feature_names_in_)) == ("full", 2, ["load", "heat"])
    assert best.predict(pd.DataFrame({"load": [5, 9], "heat": [0, -2]})).tolist() == [1, -1]
    assert clone(best[-1]).get_params() == best[-1].get_params()


def test_misuse_is_a_value_error():
    with pytest.raises(ValueError, match="not fitted"):
        GaussianDetector().predict(X)
    with pytest.raises(ValueError, match="no parameter 'depth'"):
        GaussianDetector().set_params(depth=3)
    with pytest.raises(ValueError, match="contamination is given 2"):
        GaussianDetector(contamination=2).fit(X)
    with pytest.raises(ValueError, match="has 3 columns"):
        GaussianDetector().fit(X).predict(np.ones((4, 3)))
