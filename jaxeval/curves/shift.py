"""Why precision and the alert rate differ between two ledgers."""

from itertools import permutations

from jaxeval.curves.figures import Cells, figure
from jaxeval.curves.intervals import Estimate, difference
from jaxeval.curves.ledger import Ledger

CAUSES = ("recall", "fpr", "base_rate")
#: Recall and FPR are two chances of a false finding, so each is tested at 2.5%.
_Z_OF_TWO = 2.241402727604947


def precision_parts(before: Ledger, after: Ledger) -> dict[str, float] | None:
    """Each cause's effect, averaged over the orders in which the three could have changed (Shapley values).

    They sum to the change, and a cause that did not change gets exactly 0. None if a step has no precision.
    """
    start, end = ({name: ledger.figure(name) for name in CAUSES} for ledger in (before, after))

    def precision(changed: tuple[str, ...]) -> float | None:
        recall, fpr, base_rate = ((end if name in changed else start)[name] for name in CAUSES)
        if recall is None or fpr is None or base_rate is None:
            return None
        return figure("precision", Cells.expected(recall, fpr, base_rate))

    parts, orders = dict.fromkeys(CAUSES, 0.0), list(permutations(CAUSES))
    for order in orders:
        for step, name in enumerate(order):
            earlier, later = precision(order[:step]), precision(order[: step + 1])
            if earlier is None or later is None:
                return None
            parts[name] += (later - earlier) / len(orders)
    return parts


def change(before: Ledger, after: Ledger, name: str, *z: float) -> Estimate | None:
    earlier, later = before.estimate(name, *z), after.estimate(name, *z)
    return difference(later, earlier) if earlier and later else None


def alert_change(before: Ledger, after: Ledger) -> Estimate | None:
    return difference(after.alerting, before.alerting) if before.alerting and after.alerting else None


def moved(before: Ledger, after: Ledger) -> dict[str, bool | None]:
    """Whether recall and FPR differ by more than chance; None for one that is not known in both."""
    changes = {name: change(before, after, name, _Z_OF_TWO) for name in ("recall", "fpr")}
    return {name: found and not found.low <= 0 <= found.high for name, found in changes.items()}
