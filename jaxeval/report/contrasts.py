"""Two periods, or several detectors, side by side in a terminal."""

from jaxeval.curves.figures import Cells, fraction
from jaxeval.report.ledger import INDEPENDENT
from jaxeval.report.moves import move_lines
from jaxeval.report.sweep import alert_text, windows_text
from jaxeval.report.tables import Lines, line, table
from jaxeval.report.text import amount, decimal, percent, span
from jaxeval.summary import Summary

NAMES = {"precision": "Precision", "base_rate": "Base rate", "recall": "Recall", "fpr": "FPR"}


def _counted(point: Summary, name: str) -> str:
    cells = Cells(**point["weighted"]) if point["weighted"] else Cells(*map(point.get, Cells._fields))
    return f"{percent(point[name])} ({' / '.join(map(amount, fraction(name, cells)))})"


def _signed(value: float | None, scale: float = 1) -> str:
    return "undefined" if value is None else f"{value * scale:+.3g}" if value else "0"


def _to(limits: list[float] | None, scale: float = 1) -> str:
    return " to ".join(_signed(limit, scale) for limit in limits or [])


def _alerting(point: Summary) -> str:
    alerts, quiet = (
        point["tp"] + point["fp"] + point["unverified_alerts"],
        point["fn"] + point["tn"] + point["unverified_quiet"],
    )
    return f"{percent(point['alert_rate'])} ({alerts:,} / {alerts + quiet:,})"


def change_lines(drift: Summary) -> Lines:
    yield line(f"Alerting when {alert_text(drift, drift['threshold'])}. Changes are in percentage points.")
    labelled = any(drift[period]["margins"]["all"] for period in ("before", "after"))
    rows = [
        [
            title,
            *(
                _counted(drift[period], name) if name in NAMES else _alerting(drift[period])
                for period in ("before", "after")
            ),
            _signed(drift["change"][name], 100),
            _to(drift["intervals"][name], 100),
        ]
        for name, title in ({"alert_rate": "Alert rate"} | (NAMES if labelled else {})).items()
    ]
    yield table(["", "before", "after", "change", "95% interval"], rows)
    if labelled:
        yield from _precision_lines(drift)
    yield line(INDEPENDENT)


def drift_lines(drift: Summary) -> Lines:
    yield from change_lines(drift)
    yield from move_lines(drift)


def _precision_lines(drift: Summary) -> Lines:
    yield ""
    if parts := drift["parts"]:
        causes = ", ".join(
            f"{_signed(parts[name], 100)} from {title if title.isupper() else title.lower()}"
            for name, title in NAMES.items()
            if name in parts
        )
        yield line(f"Precision moved by {_signed(drift['change']['precision'], 100)}: {causes}.", "bold")
    else:
        yield line(f"The change cannot be split: {drift['undefined']['parts']}.", "bold")
    moved = " and ".join(NAMES[name].replace("R", "r", name == "recall") for name, did in drift["moved"].items() if did)
    yield line(
        {
            True: f"The detector itself changed: its {moved} moved by more than chance.",
            False: "No sign that the detector itself changed: recall and FPR moved by no more than chance.",
            None: "Whether the detector changed is unknown: recall or FPR is unknown in a period.",
        }[drift["detector_changed"]],
        "bold",
    )


def _verdict(limits: list[float]) -> str:
    return "worse" if limits[1] < 0 else "better" if limits[0] > 0 else "within noise"


def ranked(compare: Summary) -> list[Summary]:
    return sorted(compare["detectors"], key=lambda each: -((each["projected"] or each)["average_precision"] or 0))


def gaps_from_best(compare: Summary, area: str) -> dict[str, tuple[float, list[float]]]:
    """Each other detector's area less the best one's, with its paired interval."""
    best, found = ranked(compare)[0]["name"], {}
    for pair in compare["differences"]:
        if best in (pair["first"], pair["second"]) and pair[area] is not None:
            sign, other = (1, pair["first"]) if pair["second"] == best else (-1, pair["second"])
            found[other] = sign * pair[area], sorted(sign * limit for limit in pair["intervals"][area])
    return found


def area_lines(compare: Summary) -> Lines:
    first, areas = compare["detectors"][0], {"average_precision": "average precision", "roc_auc": "ROC area"}
    if first["projected"]:
        title = f"expected average precision at {percent(first['projected']['base_rate'])}"
        areas = {"projected_average_precision": title, "roc_auc": "ROC area"}
    for name, title in areas.items():
        rows, gaps = [], gaps_from_best(compare, name)
        for each in ranked(compare):
            figures, own = (each, name) if name in each else (each["projected"], "average_precision")
            row = [each["name"], f"{decimal(figures[own])} ({span(figures['intervals'][own], decimal)})", "", ""]
            if gap := gaps.get(each["name"]):
                row[2:] = [f"{_signed(gap[0])} ({_to(gap[1])})", _verdict(gap[1])]
            rows.append(row)
        yield ""
        yield table(["", title, "less the first, paired", ""], rows, left=(0, 3))


def compare_lines(compare: Summary) -> Lines:
    first = compare["detectors"][0]
    yield line(windows_text(first))
    yield from area_lines(compare)
    yield ""
    yield line(
        f"Each at its threshold by {first['rule']}, chosen on these same windows, so the figures are optimistic:"
    )
    rows = [
        [each["name"], f"{point['threshold']:.8g}", *(_counted(point, name) for name in ("recall", "precision"))]
        if (point := each["chosen"])
        else [each["name"], "none", each["undefined"]["chosen"], ""]
        for each in ranked(compare)
    ]
    yield table(["", "threshold", "recall", "precision as counted"], rows)
    yield line(INDEPENDENT)
