"""The page of `compare`."""

from typing import Any

from jaxeval.curves.curve import Curve
from jaxeval.curves.stops import stops
from jaxeval.errors import listing
from jaxeval.report.call import Call
from jaxeval.report.contrasts import area_lines, gaps_from_best, ranked
from jaxeval.report.page import plots
from jaxeval.report.page.curve_charts import FPR, PRECISION, RECALL, figures_at, floor_of, floored
from jaxeval.report.page.explorer import explorer
from jaxeval.report.page.parts import Chart, Choice, Explorer, Page, Prose, Section, from_terminal
from jaxeval.report.page.plots import DASHES, SERIES, log_axis, plain, share_axis
from jaxeval.report.page.sweeps import opening, own_basis, points_of
from jaxeval.report.text import percent
from jaxeval.summary import Summary

_STOPS = 150
#: So many of the best get a slider.
_EXPLORED = 4


def _curves(curves: dict[str, Curve]) -> list[Chart]:
    views = [[figures_at(each, curve.projection) for each in stops(curve, _STOPS)] for curve in curves.values()]
    rates = [view["fpr"] for own in views for view in own]
    floor = floor_of(rates)

    def traces(x: str, y: str) -> list[Summary]:
        return [
            plots.trace(
                plain(name),
                floored([view[x] for view in own], floor) if x == "fpr" else [view[x] for view in own],
                [view[y] for view in own],
                line=plots.stroke(SERIES[n], DASHES[n % len(DASHES)]),
            )
            for n, (name, own) in enumerate(zip(curves, views, strict=True))
        ]

    look: Summary = {"legend": True, "height": 320 + 12 * len(curves)}
    precision = plots.figure(traces("recall", "precision"), share_axis(RECALL), share_axis(PRECISION), **look)
    roc = plots.figure(traces("fpr", "recall"), log_axis(FPR, floor, 1, percent, zero=True), share_axis(RECALL), **look)
    return [
        Chart("precision_recall", "Precision against recall", "A higher line is a better detector.", precision),
        Chart("roc", "Recall against false alerts (ROC)", "The left part matters most: few false alerts.", roc),
    ]


def _verdict(compare: Summary, best: Summary) -> str:
    area = "projected_average_precision" if best["projected"] else "average_precision"
    if best["average_precision"] is None:
        return f"The detectors cannot be ranked: {best['undefined']['average_precision']}."
    close = [name for name, (_, limits) in gaps_from_best(compare, area).items() if limits[1] >= 0]
    if close:
        return f"{best['name']} finds faults best, but is within noise of {listing(close, 3, str)}."
    return f"{best['name']} finds faults best, by more than noise."


def _listed(given: Any) -> list[Any]:
    return [*given.values()] if isinstance(given, dict) else given if isinstance(given, list) else [given]


def _alone(call: Call, compare: Summary, place: int) -> list[str]:
    """The command that applies a threshold to one detector. They are in order: the models, then the columns."""
    columns = call.arguments.get("score", [])
    columns = [*map(":".join, columns.items())] if isinstance(columns, dict) else _listed(columns)
    if (column := place - len(compare["detectors"]) + len(columns)) >= 0:
        name, _, end = columns[column].rpartition(":")
        return call.applying(model=None, score=name, anomalous=end)
    models = call.arguments.get("model", ...)
    each_window = "1/1" if any("--persist" in note for note in compare["notes"]) else None
    return call.applying(model=... if models is ... else _listed(models)[place], persist=each_window)


def _named(part: Any, name: str) -> Any:
    if not isinstance(part, Explorer):
        return part
    charts, pictures = ([each._replace(name=f"{name}.{each.name}") for each in own] for own in part[1:])
    return part._replace(charts=charts, pictures=pictures)


def compare_page(compare: Summary, curves: list[Curve], call: Call) -> Page:
    places = {each["name"]: place for place, each in enumerate(compare["detectors"])}
    order = ranked(compare)
    best, curve_of = order[0], {each["name"]: curves[places[each["name"]]] for each in order[: len(SERIES)]}
    headline, parts = opening(best, curve_of[best["name"]], own_basis(best))
    meaning = (
        "Average precision is the share of alerts that are real, averaged over all thresholds: 1 is perfect. "
        "A detector is worse only if the whole 95% interval of its difference from the first is under 0."
    )
    side_by_side = [
        Prose(meaning),
        *(_curves(curve_of) if best["roc_auc"] is not None else []),
        *from_terminal(area_lines(compare)),
    ]
    explorers = {}
    for each in order[:_EXPLORED]:
        name = each["name"]
        explorers[name] = [_named(explorer(curve_of[name], points_of(each), _alone(call, compare, places[name])), name)]
    return Page(
        "compare",
        _verdict(compare, best),
        [Prose(f"This is what it does. {headline}"), *parts],
        compare["notes"],
        [Section("Side by side", side_by_side), Section("Try another threshold", [Choice("Detector", explorers)])],
    )
