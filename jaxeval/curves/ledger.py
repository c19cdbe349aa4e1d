"""The four counts at a threshold, and every ratio made from them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

NO_FAULTS = "there are no faults"
NO_HEALTHY = "there are no healthy windows"
NO_VERIFIED = "there are no verified windows"


class Fraction(NamedTuple):
    numerator: Any
    denominator: Any
    #: What a zero denominator means.
    why_undefined: str

    @property
    def value(self) -> float | None:
        return self.numerator / self.denominator if self.denominator else None


def fractions(tp: Any, fp: Any, fn: Any, tn: Any) -> dict[str, Fraction]:
    """Each ratio's definition, for numbers or arrays."""
    return {
        "recall": Fraction(tp, tp + fn, NO_FAULTS),
        "precision": Fraction(tp, tp + fp, "no verified window alerts"),
        "fpr": Fraction(fp, fp + tn, NO_HEALTHY),
        "accuracy": Fraction(tp + tn, tp + fp + fn + tn, NO_VERIFIED),
        "f1": Fraction(2 * tp, 2 * tp + fp + fn, "there are no faults and no alerts"),
    }


def base_rate_of(faults: int, healthy: int) -> float | None:
    return Fraction(faults, faults + healthy, NO_VERIFIED).value


def healthy_weight(faults: int, healthy: int, base_rate: float | None) -> float | None:
    """How many windows each healthy one stands for where faults are `base_rate` of all, if that is defined."""
    if not (base_rate and faults and healthy):
        return None
    return 1.0 if base_rate == base_rate_of(faults, healthy) else faults * (1 - base_rate) / (healthy * base_rate)


@dataclass(frozen=True)
class Ledger:
    """What one threshold does to verified windows. A ratio with a zero denominator is None."""

    threshold: float
    tp: int
    fp: int
    fn: int
    tn: int
    #: Alerts on windows without a label, which are in none of the four counts.
    unverified_alerts: int = 0

    @property
    def fractions(self) -> dict[str, Fraction]:
        return fractions(self.tp, self.fp, self.fn, self.tn)

    @property
    def recall(self) -> float | None:
        return self.fractions["recall"].value

    @property
    def precision(self) -> float | None:
        return self.fractions["precision"].value

    @property
    def fpr(self) -> float | None:
        return self.fractions["fpr"].value

    @property
    def accuracy(self) -> float | None:
        return self.fractions["accuracy"].value

    @property
    def f1(self) -> float | None:
        return self.fractions["f1"].value

    def projected(self, base_rate: float | None) -> dict[str, float | None] | None:
        """The ratios expected at another base rate, if recall and FPR stay as they are."""
        weight = healthy_weight(self.tp + self.fn, self.fp + self.tn, base_rate)
        if weight is None:
            return None
        expected = fractions(self.tp, self.fp * weight, self.fn, self.tn * weight)
        return {"base_rate": base_rate} | {name: expected[name].value for name in ("precision", "accuracy", "f1")}
