"""Rules that choose a threshold. Each gives points a merit; the highest wins, and ties take fewer alerts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxeval.curves.figures import Cells, fraction
from jaxeval.curves.spill import Scores
from jaxeval.errors import InputError
from jaxeval.options import positive_number, rate


class Standing(NamedTuple):
    """What a rule sees of some curve points."""

    #: Arrays, weighted if the windows are.
    cells: Cells
    #: What each healthy window counts for at the base rate that the choice is made for.
    weight: float
    #: The severities of the missed faults, summed; `fn` if they have none.
    missed: Scores

    @np.errstate(invalid="ignore")
    def share(self, name: str, beta: float = 1) -> Scores:
        """NaN where it is undefined."""
        cells = self.cells if name in ("recall", "fpr", "specificity") else self.cells.scaled(self.weight)
        return np.divide(*fraction(name, cells, beta))


#: The figures of the rules that count episodes and incidents, and not windows.
PAGES, INCIDENT_RECALL = "alerts_per_day", "incident_recall"


class Target(NamedTuple):
    figure: str
    value: float


@dataclass(frozen=True)
class Rule:
    text: str
    #: For a rule with a target, it is negative where that is missed, and higher the nearer it comes.
    merit: Callable[[Standing], Scores]
    target: Target | None = None
    #: Whether more false alerts alone can raise the merit. If not, only the points at faults' scores can win.
    spends: bool = False
    beta: float | None = None
    sigma: float | None = None
    #: For `cost=`: the merit is minus a cost, and this names the column of severities or is empty.
    severity: str | None = None
    #: A threshold that follows from the model alone.
    fixed: float | None = None

    @property
    def needs_labels(self) -> bool:
        return not (self.target and self.target.figure in ("fpr", PAGES))

    @property
    def on_events(self) -> bool:
        """Such a rule has no merit: `event_rules` chooses for it."""
        return bool(self.target and self.target.figure in (PAGES, INCIDENT_RECALL))

    def without_faults(self) -> "Rule":
        """With no recall to raise, a limit on the FPR spends its allowance."""
        return replace(self, merit=aim("fpr", self.target.value, "fpr").merit, spends=True) if self.target else self


_GAINS = {"precision": "recall", "fpr": "recall", "recall": "specificity"}


def aim(figure: str, value: float, gain: str | None = None) -> Rule:
    """The most of `gain` among the points that meet a target."""

    def merit(standing: Standing) -> Scores:
        slack = (standing.share(figure) - value) * (-1 if figure == "fpr" else 1)
        gains = np.nan_to_num(standing.share(gain or _GAINS[figure]))
        return np.where(slack >= 0, 1 + gains, np.where(np.isnan(slack), -np.inf, slack))

    return Rule(f"{figure}={value:.12g}", merit, Target(figure, value), spends=gain == "fpr")


def _fbeta(beta: float) -> Rule:
    return Rule(f"fbeta={beta:.12g}", lambda standing: standing.share("fbeta", beta), beta=beta)


def _cost(text: str, place: str) -> Rule:
    miss, colon, false = (word.strip() for word in text.rpartition(":"))
    if not (miss and colon):
        raise InputError(f"{place} needs the costs of a miss and of a false alert, such as cost=50:1 or cost=COL:1.")
    try:
        float(miss)
        severity, per_miss = "", positive_number(miss, place)
    except InputError:
        raise
    except ValueError:
        severity, per_miss = miss, 1.0
    per_false = positive_number(false, place)

    def merit(standing: Standing) -> Scores:
        return -(per_miss * standing.missed + per_false * standing.weight * standing.cells.fp)

    return Rule(f"cost={severity or format(per_miss, '.12g')}:{per_false:.12g}", merit, severity=severity)


def _sigma(k: float) -> Rule:
    """The share of healthy windows that lies beyond ±kσ of one Gaussian."""
    return replace(aim("fpr", math.erfc(k / math.sqrt(2)), "fpr"), text=f"sigma={k:.12g}", sigma=k)


def _on_events(figure: str, value: float) -> Rule:
    return Rule(f"{figure.replace('_', '-')}={value:.12g}", lambda standing: standing.missed, Target(figure, value))


_RULES: dict[str, Callable[[str, str], Rule]] = {
    "fbeta": lambda text, place: _fbeta(positive_number(text, place)),
    "precision": lambda text, place: aim("precision", rate(text, place)),
    "recall": lambda text, place: aim("recall", rate(text, place)),
    "fpr": lambda text, place: aim("fpr", rate(text, place)),
    "alerts-per-day": lambda text, place: _on_events(PAGES, positive_number(text, place)),
    "incident-recall": lambda text, place: _on_events(INCIDENT_RECALL, rate(text, place)),
    "cost": _cost,
    "sigma": lambda text, place: _sigma(positive_number(text, place)),
}


def parse_rule(text: Any) -> Rule:
    name, equals, value = (word.strip() for word in str(text).partition("="))
    name = name.replace("_", "-")
    if name.lower() == "f1" and not equals:
        return Rule("f1", lambda standing: standing.share("f1"))
    if name.lower() not in _RULES or not value:
        raise InputError(
            f"--choose {text!r} is not a rule. Use f1, fbeta=2, precision=0.9, recall=0.99, fpr=0.001, cost=50:1, "
            "sigma=3, alerts-per-day=20 or incident-recall=0.9, with your own numbers."
        )
    return _RULES[name.lower()](value, f"--choose {name.lower()}=")
