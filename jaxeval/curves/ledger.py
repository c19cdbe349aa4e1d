"""The four counts at a threshold, and everything that is said about them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from jaxeval.curves.figures import FIGURES, OTHERS, SHARES, Cells, figure, healthy_weight, why_undefined
from jaxeval.curves.intervals import Estimate, Mass, Z, block_variance, counted_share, jointly, share, widened
from jaxeval.defaults import BETA
from jaxeval.summary import Summary, json_number

#: The figures that depend on the base rate.
PROJECTED = ("precision", "npv", "accuracy", "f1", "fbeta")
ASSUMPTION = "expected if recall and FPR stay as they are"
_ONLY_ALERTS = "only alerts were verified"
#: The figures that need no quiet window.
_OF_ALERTS = ("precision", "false_of_alerts")


class Caught(NamedTuple):
    """The faults of one type, as counts and as masses."""

    tp: int
    fn: int
    hits: Mass
    misses: Mass


class Dependence(NamedTuple):
    """What says how far neighbouring windows are from independent."""

    #: Each block of time's cells.
    blocks: list[Cells]
    #: For each cell, how many of its windows come at a time.
    clumps: Cells


def _limits(estimate: Estimate | None) -> list[float] | None:
    return estimate and estimate.limits


class _Figure:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, ledger: "Ledger", owner: type) -> float | None:
        return ledger.figure(self._name)


@dataclass(frozen=True)
class Ledger:
    """What one threshold does to verified windows. A figure that is undefined or unknown is None."""

    threshold: float | None
    tp: int
    fp: int
    fn: int
    tn: int
    #: Windows without a label, which are in none of the four counts.
    unverified_alerts: int = 0
    unverified_quiet: int = 0
    #: The cells' sums of weights, which the figures then use, and of squared weights.
    weighted: Cells | None = field(default=None, repr=False)
    squares: Cells | None = field(default=None, repr=False)
    types: dict[str, Caught] | None = field(default=None, repr=False, hash=False)
    beta: float = field(default=BETA, repr=False)
    #: The base rate that `to_dict` projects to.
    projection: float | None = field(default=None, repr=False, compare=False)
    #: Whether these same windows chose the threshold.
    optimistic: bool = field(default=False, repr=False, compare=False)
    #: Whether the archive as a whole shows that nobody verified quiet windows.
    one_sided: bool = field(default=False, repr=False)
    #: With a time column: incidents and alert episodes.
    events: Summary | None = field(default=None, repr=False, hash=False)
    dependence: Dependence | None = field(default=None, repr=False, compare=False)

    recall = _Figure()
    precision = _Figure()
    fpr = _Figure()
    specificity = _Figure()
    npv = _Figure()
    false_of_alerts = _Figure()
    false_of_windows = _Figure()
    accuracy = _Figure()
    f1 = _Figure()
    fbeta = _Figure()
    base_rate = _Figure()
    balanced_accuracy = _Figure()
    mcc = _Figure()
    lift = _Figure()

    @property
    def counts(self) -> Cells:
        return Cells(self.tp, self.fp, self.fn, self.tn)

    @cached_property
    def cells(self) -> Cells:
        return self.weighted or self.counts

    @cached_property
    def blind(self) -> bool:
        """Whether only alerts were verified, so that nobody knows what the quiet windows hold."""
        return self.one_sided or bool(self.unverified_quiet and self.tp + self.fp and not self.fn + self.tn)

    @property
    def alert_rate(self) -> float | None:
        """Alerts, of all scored windows, verified or not. It is never weighted."""
        alerts = self.alerting
        return alerts and alerts.value

    @property
    def alerting(self) -> Estimate | None:
        alerts, quiet = self.tp + self.fp + self.unverified_alerts, self.fn + self.tn + self.unverified_quiet
        return counted_share(alerts, quiet)

    def _unknown(self, name: str) -> bool:
        return self.blind and name not in _OF_ALERTS

    def figure(self, name: str) -> float | None:
        return None if self._unknown(name) else figure(name, self.cells, self.beta)

    @cached_property
    def _masses(self) -> Cells:
        """One more window would weigh about as much as the others in its cell.

        For an empty cell, weights are taken to be a factor for the class times one for the side of the threshold.
        """
        if (squares := self.squares) is None:
            return Cells(*(Mass(count, count, 1) for count in self.cells))
        usual = [square / total if total else 0.0 for square, total in zip(squares, self.cells, strict=True)]
        another = []
        for cell in range(4):
            same_side, same_class, opposite = (usual[cell ^ flip] for flip in (1, 2, 3))
            implied = same_side * same_class / opposite if opposite else 0.0
            another.append(usual[cell] or implied or max(same_side, same_class) or opposite or 1.0)
        return Cells(*map(Mass, self.cells, squares, another))

    def estimate(self, name: str, z: float = Z) -> Estimate | None:
        """One of the shares, with its limits."""
        return None if self._unknown(name) else share(*self._sides(name), z)

    def _sides(self, name: str) -> tuple[Mass, Mass]:
        """Over time, they vary as much as the blocks do, and one more window would bring a clump with it."""
        sides, square = SHARES[name].sides, self.beta**2
        hits, misses = sides(self._masses, square)
        if self.dependence is None:
            return hits, misses
        clumped = sides(Cells(*map(Mass.clumped, self._masses, self.dependence.clumps)), square)
        blocks = [each for block in self.dependence.blocks if sum(each := sides(block, square))]
        if len(blocks) < 2 or not (hits.total and misses.total):
            return clumped
        value = hits.total / (hits.total + misses.total)
        apart = (1 - value) ** 2 * hits.squares + value**2 * misses.squares
        factor = max(block_variance([own * (1 - value) - value * others for own, others in blocks]) / apart, 1)
        found = [
            Mass(own.total, own.squares * factor, max(own.another * factor, wide.another))
            for own, wide in zip((hits, misses), clumped, strict=True)
        ]
        return found[0], found[1]

    def _expected(self, names: tuple[str, ...], base_rate: float) -> dict[str, Estimate | None]:
        """The figures at a base rate, with the limits that the doubt about recall and FPR gives."""

        def figures(recall: float, fpr: float) -> list[float | None]:
            cells = Cells.expected(recall, fpr, base_rate)
            return [figure(name, cells, self.beta) for name in names]

        recall, fpr = self.estimate("recall"), self.estimate("fpr")
        return dict(zip(names, jointly(figures, recall, fpr), strict=True)) if recall and fpr else dict.fromkeys(names)

    @cached_property
    def intervals(self) -> dict[str, list[float] | None]:
        """Each figure's 95% interval."""
        found = {name: self.estimate(name) for name in SHARES} | dict.fromkeys(OTHERS)
        recall, fpr, rate = found["recall"], found["fpr"], found["base_rate"]
        if recall and fpr and rate:
            for name, estimate in self._expected(OTHERS, rate.value).items():
                if estimate and (value := self.figure(name)) is not None:
                    moved = [figure(name, Cells.expected(recall.value, fpr.value, each)) for each in rate.limits]
                    _, low, high = widened(estimate, [value if each is None else each for each in moved])
                    low, high = max(low, -1.0 if name == "mcc" else 0.0), high if name == "lift" else min(high, 1.0)
                    found[name] = Estimate(value, min(low, value), max(high, value))
        return {name: _limits(estimate) for name, estimate in (found | {"alert_rate": self.alerting}).items()}

    def projected(self, base_rate: float | None, names: tuple[str, ...] = PROJECTED) -> Summary | None:
        """The figures expected at another base rate, if recall and FPR stay as they are."""
        tp, fp, fn, tn = self.cells
        if base_rate is None or self.blind or (weight := healthy_weight(tp + fn, fp + tn, base_rate)) is None:
            return None
        values = {name: figure(name, self.cells.scaled(weight), self.beta) for name in names}
        intervals = {
            name: None
            if (value := values[name]) is None or not found
            else [min(found.low, value), max(found.high, value)]
            for name, found in self._expected(names, base_rate).items()
        }
        return {"base_rate": base_rate, **values, "intervals": intervals, "meaning": ASSUMPTION}

    @property
    def ranges(self) -> dict[str, list[float] | None] | None:
        """The least and most that recall and precision could be if every window were verified. Never weighted."""
        loud, quiet = self.unverified_alerts, self.unverified_quiet
        if not loud + quiet:
            return None
        worst = Cells(self.tp, self.fp + loud, self.fn + quiet, self.tn)
        best = Cells(self.tp + loud, self.fp, self.fn, self.tn + quiet)
        found = {name: [figure(name, cells) for cells in (worst, best)] for name in ("recall", "precision")}
        known = {name: [value for value in ends if value is not None] for name, ends in found.items()}
        return {name: [ends[0], ends[-1]] if ends else None for name, ends in known.items()}

    @property
    def recall_by_type(self) -> dict[str, Summary] | None:
        if self.types is None:
            return None
        found = {
            name: (each, None if self.blind else share(each.hits, each.misses)) for name, each in self.types.items()
        }
        return {
            name: {"tp": each.tp, "fn": each.fn, "recall": recall and recall.value, "interval": _limits(recall)}
            for name, (each, recall) in found.items()
        }

    def _summary(self, names: tuple[str, ...], intervals: Summary, projected: Summary | None) -> Summary:
        values = {name: self.figure(name) for name in names}
        return {
            "threshold": json_number(self.threshold),
            **self.counts._asdict(),
            "unverified_alerts": self.unverified_alerts,
            "unverified_quiet": self.unverified_quiet,
            "weighted": self.weighted and self.weighted._asdict(),
            **values,
            "intervals": intervals,
            "projected": projected,
            "events": self.events,
            "undefined": {
                name: _ONLY_ALERTS if self._unknown(name) else why_undefined(name, self.cells)
                for name, value in values.items()
                if value is None
            },
        }

    def brief(self) -> Summary:
        """The counts and main figures, for a long list of thresholds."""
        intervals = {name: _limits(self.estimate(name)) for name in ("recall", "precision", "fpr")}
        names = ("precision", "accuracy", "f1")
        return self._summary(("recall", "fpr", *names), intervals, self.projected(self.projection, names))

    def to_dict(self) -> Summary:
        tp, fp, fn, tn = self.counts
        summary = self._summary(FIGURES, dict(self.intervals), self.projected(self.projection))
        silent = Cells(0, 0, self.cells.tp + self.cells.fn, self.cells.fp + self.cells.tn)
        margins = {"faults": tp + fn, "healthy": fp + tn, "alerts": tp + fp, "quiet": fn + tn, "all": sum(self.counts)}
        return summary | {
            "margins": margins,
            "beta": self.beta,
            "resampled": "windows" if self.dependence is None else "blocks",
            "alert_rate": self.alert_rate,
            "optimistic": self.optimistic,
            "classes": by_class(summary),
            "never_alerting": None if self.blind else never_alerting(silent),
            "recall_by_type": self.recall_by_type,
            "ranges": self.ranges,
        }


def by_class(values: dict[str, float | None]) -> Summary:
    return {
        "fault": {"precision": values["precision"], "recall": values["recall"]},
        "healthy": {"precision": values["npv"], "recall": values["specificity"]},
    }


def never_alerting(silent: Cells) -> Summary:
    return {name: figure(name, silent) for name in ("accuracy", "balanced_accuracy", "recall", "f1")}
