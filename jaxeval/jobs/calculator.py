"""The `ledger` job: a calculator for counts or rates. It reads no data and imports nothing heavy."""

from jaxeval.curves.figures import FIGURES, Cells, figure, why_undefined
from jaxeval.curves.ledger import ASSUMPTION, PROJECTED, Ledger, by_class, never_alerting
from jaxeval.errors import InputError
from jaxeval.jobs.answer import Answer
from jaxeval.options import base_rate_option, beta_option, count, rate
from jaxeval.summary import Summary

Number = float | str | None

_FREE_OF_BASE_RATE = ("recall", "fpr", "specificity", "balanced_accuracy")


def _needed(precision: float, recall: float | None, base_rate: float | None) -> Summary:
    """The highest FPR that gives a precision."""
    if not precision:
        raise InputError("--precision is 0, which any FPR gives. Give a rate above 0.")
    if not recall:
        raise InputError("With no fault caught, no FPR gives a precision above 0. Give a recall above 0.")
    if base_rate is None or base_rate == 1:
        raise InputError("The FPR that a precision needs depends on how rare faults are. Give --base-rate.")
    fpr = min(recall * base_rate * (1 - precision) / (precision * (1 - base_rate)), 1.0)
    return {"precision": precision, "recall": recall, "base_rate": base_rate, "fpr": fpr}


def _from_rates(recall: float, fpr: float, base_rate: float | None, beta: float) -> Summary:
    """Nothing was counted, so there are no cells and no intervals."""
    cells = Cells.expected(recall, fpr, base_rate or 0.5)
    values = {name: figure(name, cells, beta) if base_rate or name in _FREE_OF_BASE_RATE else None for name in FIGURES}
    values |= {"recall": recall, "fpr": fpr, "base_rate": base_rate}
    expected = {name: values[name] for name in PROJECTED}
    projected = {"base_rate": base_rate, **expected, "intervals": dict.fromkeys(PROJECTED), "meaning": ASSUMPTION}
    return Ledger(None, 0, 0, 0, 0, beta=beta).to_dict() | {
        **dict.fromkeys([*Cells._fields, "margins"]),
        **values,
        "alert_rate": base_rate and cells.tp + cells.fp,
        "classes": by_class(values),
        "never_alerting": base_rate and never_alerting(Cells.expected(0, 0, base_rate)),
        "projected": base_rate and projected,
        "undefined": {
            name: why_undefined(name, cells) if base_rate else "no base rate is given"
            for name, value in values.items()
            if value is None
        },
    }


def ledger(
    *,
    tp: Number = None,
    fp: Number = None,
    fn: Number = None,
    tn: Number = None,
    recall: Number = None,
    fpr: Number = None,
    base_rate: Number = None,
    precision: Number = None,
    beta: Number = None,
) -> Answer:
    """Every figure from four counts, or from `recall`, `fpr` and `base_rate`.

    With `precision`, `needed` gives the highest FPR that reaches it, which stands in for an `fpr` that is not given.
    """
    deployed, weight = base_rate_option(base_rate), beta_option(beta)
    wanted = None if precision is None else rate(precision, "--precision")
    counts = {"--tp": tp, "--fp": fp, "--fn": fn, "--tn": tn}
    absent = [name for name, value in counts.items() if value is None]
    if len(absent) < len(counts):
        if recall is not None or fpr is not None:
            raise InputError("Counts and rates each give recall and FPR. Give the four counts, or --recall and --fpr.")
        if absent:
            raise InputError(f"A ledger takes all four counts. Give {' and '.join(absent)} too.")
        cells = Cells(*(count(value, name) for name, value in counts.items()))
        counted = Ledger(None, *cells, beta=weight, projection=deployed)
        needed = None if wanted is None else _needed(wanted, counted.recall, deployed or counted.base_rate)
        return Answer(counted.to_dict() | {"needed": needed}, "ledger")
    if recall is None or (fpr is None and wanted is None):
        raise InputError(
            "Give --tp, --fp, --fn and --tn; or --recall with --fpr, or with the --precision that you want."
        )
    caught = rate(recall, "--recall")
    needed = None if wanted is None else _needed(wanted, caught, deployed)
    false = needed["fpr"] if needed and fpr is None else rate(fpr, "--fpr")
    return Answer(_from_rates(caught, false, deployed, weight) | {"needed": needed}, "ledger")
