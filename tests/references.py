"""Densities worked out with SciPy, one row at a time."""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal


def correlated(rows, features=4, seed=0):
    """Of very unlike units and offsets. Every seed draws from the same Gaussian."""
    mixing = np.random.default_rng(99).standard_normal((features, features)) + 2 * np.eye(features)
    x = np.random.default_rng(seed).standard_normal((rows, features)) @ mixing
    return (x + 10) * 10.0 ** (np.arange(features) % 4 * 2 - 3)


def clustered(rows, seed=0):
    """Three operating modes of four features."""
    rng = np.random.default_rng(seed)
    centres = np.array([[0, 0, 0, 0], [12, 12, 0, 0], [0, 12, 12, -6]])
    return rng.standard_normal((rows, 4)) + centres[rng.choice(3, rows, p=[0.5, 0.3, 0.2])]


def punched(x, share, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def _bell(mean, covariance):
    """In units of its deviations, since SciPy takes unlike scales for a singular matrix."""
    scale = np.sqrt(np.diag(covariance))
    bell = multivariate_normal(np.zeros(len(mean)), covariance / scale / scale[:, None])
    return lambda x: bell.logpdf((x - mean) / scale) - np.log(scale).sum(), bell.entropy() + np.log(scale).sum()


def log_density(modes, x):
    """The log-density of the cells present, plus the expected one of the others given those."""
    scores = np.full(len(x), np.nan)
    for present in np.unique(~np.isnan(x), axis=0):
        if not present.any():
            continue
        rows, levels, entropies = (~np.isnan(x) == present).all(axis=1), [], []
        for weight, mean, covariance in modes:
            density, entropy = _bell(mean[present], covariance[np.ix_(present, present)])
            levels.append(np.log(weight) + np.atleast_1d(density(x[rows][:, present])))
            entropies.append(_bell(mean, covariance)[1] - entropy)
        scores[rows] = logsumexp(levels, axis=0) - entropies @ softmax(levels, axis=0)
    return scores
