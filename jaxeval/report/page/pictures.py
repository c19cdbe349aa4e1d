"""The two denominators as Plotly figures: all windows, and the alerts alone."""

from jaxeval.curves.figures import figure
from jaxeval.curves.ledger import Ledger
from jaxeval.report.page import plots
from jaxeval.report.page.curve_charts import cells_at
from jaxeval.report.page.parts import Chart
from jaxeval.report.page.plots import FAINT, FALSE, MISSED, REAL
from jaxeval.report.text import amount

_HIDDEN = {"visible": False}


def tree(ledger: Ledger, rate: float | None) -> Chart:
    tp, fp, fn, tn = cells_at(ledger, rate)
    boxes = [
        ("windows", "", tp + fp + fn + tn, FAINT),
        ("faults", "windows", tp + fn, FAINT),
        ("healthy", "windows", fp + tn, FAINT),
        ("real alerts", "faults", tp, REAL),
        ("missed", "faults", fn, MISSED),
        ("false alerts", "healthy", fp, FALSE),
        ("rightly quiet", "healthy", tn, FAINT),
    ]
    names, parents, counts, colours = map(list, zip(*boxes, strict=True))
    branches = {"type": "icicle", "labels": names, "parents": parents, "text": [*map(amount, counts)]}
    look = {"marker": {"colors": colours}, "tiling": {"orientation": "v"}, "sort": False, "hoverinfo": "skip"}
    return Chart("tree", "Out of all windows", "", plots.figure([branches | look], _HIDDEN, _HIDDEN))


def dots(ledger: Ledger, rate: float | None) -> Chart:
    precision = figure("precision", cells_at(ledger, rate))
    every, real = range(0 if precision is None else 100), round(100 * (precision or 0))
    traces = [
        plots.marks(f"{len(some)} {name}", [n % 20 for n in some], [-(n // 20) for n in some], colour, symbol, 18)
        for name, some, colour, symbol in [
            ("real", every[:real], REAL, "circle"),
            ("false", every[real:], FALSE, "circle-open"),
        ]
    ]
    return Chart("dots", "Out of each 100 alerts", "", plots.figure(traces, _HIDDEN, _HIDDEN, legend=True))
