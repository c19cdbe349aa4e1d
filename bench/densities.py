"""Times the full and mixture densities, the choice of transforms and `auto` beside their peers."""

import sys
import tempfile
from functools import partial

import numpy as np
import pyarrow.parquet as pq
from archives import ENCODINGS, archive
from scipy.linalg import solve_triangular
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.covariance import EmpiricalCovariance
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import PowerTransformer
from timing import interleaved, print_ratios, process, run_parts, seconds, warm

import jaxeval

SHAPES = [(512_000, 256), (2_000_000, 20), (10_000, 40)]
MODES = 4


def correlated(rows, features, modes=1):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, 8)) @ rng.standard_normal((8, features)) + rng.standard_normal((rows, features))
    return x + 4 * rng.standard_normal((modes, features))[rng.integers(modes, size=rows)]


def whiteners(modes):
    return np.array([solve_triangular(np.linalg.cholesky(c), np.eye(len(c)), lower=True).T for _, _, c in modes])


def with_numpy(modes, roots, x):
    """In tiles that stay in the cache."""
    tops = [np.log(mode.weight) + np.log(np.diag(root)).sum() for mode, root in zip(modes, roots, strict=True)]
    levels = np.empty((len(modes), len(x)))
    for start in range(0, len(x), 4096):
        for level, mode, root, top in zip(levels, modes, roots, tops, strict=True):
            y = (x[start : start + 4096] - mode.mean) @ root
            level[start : start + 4096] = top - np.einsum("ij,ij->i", y, y) / 2
    return (logsumexp(levels, axis=0) if len(modes) > 1 else levels[0]) - x.shape[1] * np.log(2 * np.pi) / 2


def same_mixture(modes):
    peer = GaussianMixture(len(modes))
    peer.weights_, peer.means_, peer.covariances_ = map(np.array, zip(*modes, strict=True))
    peer.precisions_cholesky_ = whiteners(modes)
    return peer


def scoring(options):
    for kind, count in (("full", 1), ("mixture", MODES)):
        cases = {}
        for rows, features in SHAPES:
            x = correlated(rows, features, count)
            model = jaxeval.fit(x, kind=kind)
            modes = model.modes
            peers = {"SciPy": multivariate_normal(*modes[0][1:]).logpdf} if kind == "full" else {}
            peers["GaussianMixture"] = same_mixture(modes).score_samples
            peers["NumPy in tiles"] = partial(with_numpy, modes, whiteners(modes))
            contenders = {name: (call, 1e-9) for name, call in ({"jaxeval": model.score} | peers).items()}
            cases[f"{rows:,} × {features}" + f", {len(modes)} modes" * (kind == "mixture")] = warm(
                contenders, [x], options.rounds
            )
        print_ratios(f"Scoring a float64 array, {kind}", cases)


def fitting(options):
    contenders = {
        "jaxeval": (lambda x: jaxeval.fit(x, kind="full").modes[0].covariance, None),
        "np.cov": (lambda x: np.cov(x.T, bias=True), 1e-6),
        "EmpiricalCovariance": (lambda x: EmpiricalCovariance().fit(x).covariance_, 1e-6),
    }
    cases = {f"{n:,} × {d}": warm(contenders, [correlated(n, d)], options.rounds) for n, d in SHAPES}
    print_ratios("Fitting a float64 array, full", cases)

    def from_table(path):
        return np.column_stack(pq.read_table(path).drop_columns("fault").columns).astype(np.float64)

    path = archive(options.data, 500_000, 256, "snappy")
    model = jaxeval.fit(path, kind="full", exclude="fault")
    jobs = {
        "fit": {
            "jaxeval": (lambda path: jaxeval.fit(path, kind="full", exclude="fault"), None),
            "pyarrow + NumPy": (lambda path: np.cov(from_table(path).T), None),
        },
        "score": {
            "jaxeval": (model.score, None),
            "pyarrow + NumPy": (lambda path: with_numpy(model.modes, whiteners(model.modes), from_table(path)), 1e-9),
        },
    }
    print_ratios(
        "500,000 × 256 from Parquet, full", {job: warm(each, [path], options.rounds) for job, each in jobs.items()}
    )


def transforms(options):
    cases = {}
    for rows, features in [(1_000_000, 64), (10_000, 40)]:
        rng = np.random.default_rng(0)
        x = np.exp(rng.standard_normal((rows, features)) * rng.uniform(0.3, 1.2, features))
        ours = {
            "jaxeval": partial(jaxeval.fit, transform="auto"),
            "jaxeval, yeo-johnson": partial(jaxeval.fit, transform="yeo-johnson"),
        }
        assert all(len(fit(x).transforms) == features for fit in ours.values())
        calls = {
            name: partial(seconds, fit, [x])
            for name, fit in (ours | {"PowerTransformer": PowerTransformer().fit}).items()
        }
        cases[f"{rows:,} × {features}"] = interleaved(calls, min(options.rounds, 2))
    print_ratios("Choosing transforms, and then the mean and variance of every row", cases)


def auto(options):
    kinds, in_python, whole = {"jaxeval": "auto", "--kind diagonal": "diagonal"}, {}, {}
    for encoding in ENCODINGS:
        path = archive(options.data, 2_000_000, 256, encoding)
        calls = {name: partial(jaxeval.run, label="fault", kind=kind) for name, kind in kinds.items()}
        assert calls["jaxeval"](path).model.kind == "diagonal"
        in_python[encoding] = warm({name: (call, None) for name, call in calls.items()}, [path], options.rounds)
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "jaxeval", "run", path, "--label", "fault", "--out", out, "--kind"]
            whole[encoding] = interleaved(
                {n: partial(process, [*command, k]) for n, k in kinds.items()}, min(options.rounds, 3)
            )
    print_ratios("run with auto on 2,000,000 × 256, warm", in_python)
    print_ratios("The same as a whole process, with --out", whole)


if __name__ == "__main__":
    run_parts(__doc__, scoring, fitting, transforms, auto)
