"""Rules that choose a threshold. Each gives points a merit; the highest wins, and ties take fewer alerts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxeval.curves.gaps import usable
from jaxeval.curves.ledger import NO_FAULTS, NO_HEALTHY, fractions
from jaxeval.curves.segments import Points
from jaxeval.curves.spill import Scores
from jaxeval.errors import InputError


class Totals(NamedTuple):
    faults: int
    healthy: int
    #: What each healthy window counts for at the base rate that the choice is made for.
    weight: float


@dataclass(frozen=True)
class Rule:
    text: str
    #: −inf for a point that the rule forbids. Where there are faults, more false alerts alone never raise it.
    merit: Callable[[Points, Totals], Scores]
    #: Why the rule can choose nothing, if so.
    obstacle: Callable[[Totals], str | None]


class Choice:
    """The best usable point so far."""

    def __init__(self, rule: Rule, totals: Totals, rounding: float) -> None:
        self._rule, self._totals, self._rounding = rule, totals, rounding
        self._merit = -np.inf
        self.best: Points | None = None

    def offer(self, points: Points) -> bool:
        """Takes points in score order. False if the best of them would have won but is not usable."""
        merit = self._rule.merit(points, self._totals)
        top = merit.argmax(0, keepdims=True)
        if merit[top] <= self._merit:
            return True
        if usable(points.select(top), self._rounding).all():
            self._merit, self.best = float(merit.max()), points.select(top)
            return True
        return False

    def settle(self, points: Points) -> None:
        """Takes the best of the points that are usable."""
        if (which := usable(points, self._rounding)).any():
            self.offer(points.select(which))


def _f1() -> Rule:
    def merit(points: Points, totals: Totals) -> Scores:
        f1 = fractions(points.tp, points.fp * totals.weight, totals.faults - points.tp, 0)["f1"]
        return f1.numerator / f1.denominator

    return Rule("f1", merit, lambda totals: None if totals.faults else f"{NO_FAULTS}, so F1 is 0 at every threshold")


def _fpr(limit: float) -> Rule:
    def merit(points: Points, totals: Totals) -> Scores:
        # With no faults there is no recall to raise, so the threshold spends the allowance.
        return np.where(points.fp / totals.healthy <= limit, points.tp if totals.faults else points.fp, -np.inf)

    return Rule(f"fpr={limit:g}", merit, lambda totals: None if totals.healthy else NO_HEALTHY)


def parse_rule(text: str) -> Rule:
    name, equals, value = (word.strip() for word in text.lower().partition("="))
    if name == "f1" and not equals:
        return _f1()
    if name != "fpr":
        raise InputError(f"--choose {text!r} is not a rule. Use f1, or fpr= with a rate, such as fpr=0.001.")
    try:
        limit = float(value)
    except ValueError:
        limit = np.nan
    if not 0 <= limit <= 1:
        raise InputError(f"--choose {text!r} needs a rate from 0 to 1, such as fpr=0.001.")
    return _fpr(limit)
