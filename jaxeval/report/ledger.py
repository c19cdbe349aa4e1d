"""A ledger in a terminal. Every ratio stands beside what was counted."""

from jaxeval.curves.figures import SHARES, Cells, figure, fraction
from jaxeval.curves.ledger import PROJECTED
from jaxeval.report.tables import Lines, line, table
from jaxeval.report.text import amount, counted, decimal, percent, span
from jaxeval.summary import Summary

TITLES = {
    "recall": ("Recall", "of faults alert"),
    "precision": ("Precision", "of alerts are real"),
    "fpr": ("FPR", "of healthy alert"),
    "specificity": ("Specificity", "of healthy are quiet"),
    "npv": ("NPV", "of quiet are healthy"),
    "false_of_alerts": ("False alerts", "of alerts"),
    "false_of_windows": ("False alerts", "of all windows"),
    "accuracy": ("Accuracy", "of calls are right"),
    "balanced_accuracy": ("  balanced", "mean class recall"),
    "f1": ("F1", ""),
    "fbeta": ("F", ""),
    "mcc": ("MCC", ""),
    "lift": ("Lift", "× the base rate"),
}
INDEPENDENT = "Intervals take windows as independent: too narrow if faults come in long runs."
BLOCKS = "Intervals resample blocks of time and whole incidents, since neighbouring windows are alike."
_MOST_TYPES = 30
_SOME_BASE_RATES = (0.1, 0.01, 0.001, 0.0001)


def _title(name: str, point: Summary) -> str:
    return TITLES[name][0] + (f"{point['beta']:g}" if name == "fbeta" else "")


def _value(name: str, figures: Summary) -> list[str]:
    """A figure and its interval."""
    spell = decimal if name in ("f1", "fbeta", "mcc", "lift") else percent
    return [spell(figures[name]), span(figures["intervals"][name], spell)]


def _cells(cells: Cells, title: str) -> Lines:
    tp, fp, fn, tn = cells
    rows = [
        ["fault", f"tp {amount(tp)}", f"fn {amount(fn)}", amount(tp + fn)],
        ["healthy", f"fp {amount(fp)}", f"tn {amount(tn)}", amount(fp + tn)],
        ["total", *map(amount, (tp + fp, fn + tn, sum(cells)))],
    ]
    yield table([title, "alert", "quiet", "total"], rows)
    yield ""


def _figures(point: Summary, cells: Cells | None) -> Lines:
    rows = []
    for name, (_, meaning) in TITLES.items():
        value, interval = _value(name, point)
        counts = " / ".join(map(amount, fraction(name, cells, point["beta"]))) if cells and name in SHARES else ""
        if point[name] is not None:
            rows.append([_title(name, point), value, *([counts, interval] if cells else []), meaning])
    yield table(["", "", *(["counted", "95% interval"] if cells else []), ""], rows, left=(0, 4 if cells else 2))
    by_reason: dict[str, dict[str, None]] = {}
    for name, reason in point["undefined"].items():
        if name in TITLES:
            by_reason.setdefault(reason, {})[_title(name, point).replace("  balanced", "Balanced accuracy")] = None
    for reason, names in by_reason.items():
        yield line(
            f"{'Unknown' if 'verified' in reason.split()[-1] else 'Undefined'}, as {reason}: {', '.join(names)}.",
            "bold",
        )
    yield line("For healthy windows as a class, precision is the NPV and recall the specificity.")
    if cells:
        yield line(BLOCKS if point["resampled"] == "blocks" else INDEPENDENT)
    if silent := point["never_alerting"]:
        yield line(
            f"Never alerting would score accuracy {percent(silent['accuracy'])} and recall {percent(silent['recall'])}."
        )


def _types(types: dict[str, Summary]) -> Lines:
    worst = sorted(types.items(), key=lambda item: (item[1]["recall"] or 0, -item[1]["fn"]))[:_MOST_TYPES]
    rows = [
        [name, percent(each["recall"]), f"{each['tp']:,} / {each['tp'] + each['fn']:,}", span(each["interval"])]
        for name, each in worst
    ]
    yield ""
    yield table(["fault type", "recall", "counted", "95% interval"], rows)
    if len(types) > len(worst):
        yield line(f"... and {len(types) - len(worst):,} more in --json and summary.json.")


def _projection(point: Summary) -> Lines:
    expected = point["projected"]
    yield ""
    yield line(
        f"At a base rate of {percent(expected['base_rate'])}, expect precision {percent(expected['precision'])}, "
        f"if recall stays {percent(point['recall'])} and FPR {percent(point['fpr'])}.",
        "bold",
    )
    yield table(
        ["", "expected", "95% interval"], [[_title(name, point), *_value(name, expected)] for name in PROJECTED]
    )


def unverified_text(point: Summary, lead: str = "Not counted above") -> str:
    loud, quiet = point["unverified_alerts"], point["unverified_quiet"]
    recall, precision = (span(point["ranges"][name]) or "undefined" for name in ("recall", "precision"))
    return (
        f"{lead}: {counted(loud + quiet, 'unverified window')}, {loud:,} alerting and {quiet:,} quiet. "
        f"With their labels, recall could be {recall} and precision {precision}."
    )


def point_lines(point: Summary) -> Lines:
    cells, loud, quiet = Cells(*map(point.get, Cells._fields)), point["unverified_alerts"], point["unverified_quiet"]
    if loud + quiet and not any(cells):
        rate = f"{percent(point['alert_rate'])}, 95% interval {span(point['intervals']['alert_rate'])}"
        yield line(f"{loud:,} / {loud + quiet:,} windows alert ({rate}). None is verified.")
        return
    yield from _cells(cells, "windows" if point["events"] else "")
    if point["weighted"]:
        yield from _cells(cells := Cells(**point["weighted"]), "weighted")
    yield from _figures(point, cells)
    if point["ranges"]:
        yield line(unverified_text(point))
    if point["recall_by_type"]:
        yield from _types(point["recall_by_type"])
    if point["projected"] and point["projected"]["base_rate"] != point["base_rate"]:
        yield from _projection(point)


def _rates(point: Summary) -> Lines:
    recall, fpr, base_rate = (point[name] for name in ("recall", "fpr", "base_rate"))
    if base_rate is None:
        yield line(f"At recall {percent(recall)} and FPR {percent(fpr)}, precision depends on the base rate:", "bold")
        rows = [
            [percent(each), percent(figure("precision", Cells.expected(recall, fpr, each)))]
            for each in _SOME_BASE_RATES
        ]
        yield table(["base rate", "expected precision"], rows, left=())
        yield line("Give --base-rate for the whole ledger.")
        return
    yield line(f"Expected at a base rate of {percent(base_rate)}; nothing here was counted.", "bold")
    yield from _cells(Cells(*(1e6 * cell for cell in Cells.expected(recall, fpr, base_rate))), "per million")
    yield from _figures(point, None)


def ledger_lines(point: Summary) -> Lines:
    yield from _rates(point) if point["tp"] is None else point_lines(point)
    if needed := point["needed"]:
        yield ""
        yield line(
            f"Precision {percent(needed['precision'])} at recall {percent(needed['recall'])} and a base rate of "
            f"{percent(needed['base_rate'])} needs an FPR of at most {percent(needed['fpr'])}.",
            "bold",
        )
