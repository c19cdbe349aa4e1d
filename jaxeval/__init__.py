"""Fit Gaussian densities to monitoring windows and sweep every alert threshold exactly.

Names load on first use, so `import jaxeval` costs nothing and starts no JAX backend.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jaxeval.errors import InputError
from jaxeval.version import __version__

if TYPE_CHECKING:
    from jaxeval.curves.ledger import Ledger
    from jaxeval.jobs.answer import Answer
    from jaxeval.jobs.audit import audit
    from jaxeval.jobs.backtest import backtest
    from jaxeval.jobs.backtest_result import BacktestResult
    from jaxeval.jobs.calculator import ledger
    from jaxeval.jobs.compare import CompareResult, compare
    from jaxeval.jobs.drift import drift
    from jaxeval.jobs.estimator import GaussianDetector
    from jaxeval.jobs.fit import fit
    from jaxeval.jobs.model import Model, load
    from jaxeval.jobs.run import run
    from jaxeval.jobs.run_result import RunResult
    from jaxeval.jobs.score import ScoreResult, score
    from jaxeval.jobs.sweep import sweep, sweep_scores
    from jaxeval.jobs.sweep_result import SweepResult
    from jaxeval.jobs.synth import SynthResult, synth
    from jaxeval.jobs.windows import windows

__all__ = [
    "Answer",
    "BacktestResult",
    "CompareResult",
    "GaussianDetector",
    "InputError",
    "Ledger",
    "Model",
    "RunResult",
    "ScoreResult",
    "SweepResult",
    "SynthResult",
    "__version__",
    "audit",
    "backtest",
    "compare",
    "drift",
    "fit",
    "ledger",
    "load",
    "run",
    "score",
    "sweep",
    "sweep_scores",
    "synth",
    "windows",
]

_HOMES = {
    "curves.ledger": ["Ledger"],
    "jobs.answer": ["Answer"],
    "jobs.audit": ["audit"],
    "jobs.backtest": ["backtest"],
    "jobs.backtest_result": ["BacktestResult"],
    "jobs.calculator": ["ledger"],
    "jobs.compare": ["CompareResult", "compare"],
    "jobs.drift": ["drift"],
    "jobs.estimator": ["GaussianDetector"],
    "jobs.fit": ["fit"],
    "jobs.model": ["Model", "load"],
    "jobs.run": ["run"],
    "jobs.run_result": ["RunResult"],
    "jobs.score": ["ScoreResult", "score"],
    "jobs.sweep": ["sweep", "sweep_scores"],
    "jobs.sweep_result": ["SweepResult"],
    "jobs.synth": ["SynthResult", "synth"],
    "jobs.windows": ["windows"],
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxeval.{module}"), name)
    raise AttributeError(f"module 'jaxeval' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
