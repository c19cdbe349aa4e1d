"""The charts that follow the controls. A trace's `meta` names the figures that the script redraws it from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxeval.curves.curve import Curve
from jaxeval.curves.event_rules import STUCK
from jaxeval.curves.figures import Cells, figure, healthy_weight
from jaxeval.curves.ledger import Ledger
from jaxeval.curves.runs import WEIGHT
from jaxeval.curves.stops import classes
from jaxeval.report.page import plots
from jaxeval.report.page.parts import Chart
from jaxeval.report.page.plots import FALSE, GREEN, GREY, INK, REAL, axis, log_axis, share_axis, stroke
from jaxeval.report.page.scale import Scale
from jaxeval.report.text import amount, percent
from jaxeval.summary import Summary

SHOWN = ("recall", "precision", "fpr", "f1", "accuracy")
_BINS = 60
RECALL, PRECISION, FPR = (
    "Faults caught (recall)",
    "Alerts that are real (precision)",
    "Healthy windows that alert (FPR)",
)
_CLASSES = {
    "healthy": (GREY, "rgba(123,135,148,.3)", "dot"),
    "unverified": (GREEN, "rgba(0,158,115,.15)", "dash"),
    "faults": (REAL, "rgba(0,114,178,.22)", "solid"),
}


def cells_at(ledger: Ledger, rate: float | None) -> Cells:
    """As many windows in all, if faults were this share of them."""
    tp, fp, fn, tn = cells = ledger.cells
    if ledger.blind or (weight := healthy_weight(tp + fn, fp + tn, rate)) in (None, 1):
        return cells
    scaled = cells.scaled(weight or 1)
    return Cells(*(each * sum(cells) / sum(scaled) for each in scaled))


def figures_at(ledger: Ledger, rate: float | None) -> Summary:
    cells = cells_at(ledger, rate)
    return {name: ledger.figure(name) if ledger.blind else figure(name, cells) for name in SHOWN} | {"rate": rate}


def floor_of(values: list[Any]) -> float:
    """The power of ten that stands for 0 on a logarithmic axis of these values."""
    return 10.0 ** math.floor(math.log10(min(filter(None, values), default=1) / 2))


def floored(values: list[Any], floor: float) -> list[Any]:
    return [each if each is None else each or floor for each in values]


@dataclass
class CurveCharts:
    curve: Curve
    ledgers: list[Ledger]
    scale: Scale
    start: int
    rate: float | None
    #: The base rates that the control offers.
    rates: list[float]

    @cached_property
    def _logged(self) -> dict[str, list[Any]]:
        """The figures for logarithmic axes. Those of a stuck alarm's episodes would mislead."""
        days = self.curve.events and self.curve.events.days
        events = [each.events or {} for each in self.ledgers]
        free = [each if each and (each["healthy_in_alarm"] or 0) <= STUCK else None for each in events]
        return {
            "log_fpr": [each.fpr for each in self.ledgers],
            "log_alerts": [each.alert_rate for each in self.ledgers],
            "log_false": [each and each["false_episodes"] / (days or 1) for each in free],
        }

    @cached_property
    def places(self) -> list[Summary]:
        """For each stop, where it stands on the axes that the base rate does not move."""
        columns = {name: floored(values, floor_of(values)) for name, values in self._logged.items()}
        columns["place"] = self.scale.place([each.threshold for each in self.ledgers])
        columns["caught"] = [each.events and each.events["recall"] for each in self.ledgers]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    @cached_property
    def _views(self) -> dict[str, list[Summary]]:
        every = [figures_at(each, self.rate) | own for each, own in zip(self.ledgers, self.places, strict=True)]
        by_rate = [figures_at(self.ledgers[self.start], rate) for rate in self.rates]
        return {"stops": every, "now": [every[self.start]], "rates": by_rate}

    def _bound(self, over: str, x: str, y: str, name: str, **more: Any) -> Summary:
        xs, ys = ([view[each] for view in self._views[over]] for each in (x, y))
        return plots.trace(name, xs, ys, meta={"over": over, "x": x, "y": y}, **more)

    def _series(self, x: str, y: str, name: str, line: Summary, hover: str = "", over: str = "stops") -> list[Summary]:
        """A line, and the marker on it."""
        marker = {"color": line["color"], "size": 13, "line": {"color": "white", "width": 2}}
        own: Summary = {"hovertemplate": f"{name} %{{y:.3~%}}{hover}<extra></extra>"}
        if over == "stops":
            own["text"] = [f"{each.threshold:.6g}" for each in self.ledgers]
            own["hovertemplate"] = "threshold %{text}<br>" + own["hovertemplate"]
        now = {"mode": "markers", "marker": marker, "showlegend": False, "hoverinfo": "skip", "cliponaxis": False}
        return [self._bound(over, x, y, name, line=line, **own), self._bound("now", x, y, "this threshold", **now)]

    def _log_axis(self, name: str, title: str, spell: Any = percent) -> Summary:
        values = self._logged[name]
        return log_axis(title, floor_of(values), max(filter(None, values), default=1), spell, zero=True)

    def _shapes(self) -> list[Summary]:
        """The threshold, and the side of it that alerts."""
        place, whole = self.places[self.start]["place"], {"yref": "paper", "y0": 0, "y1": 1}
        side = {"x0": self.scale.ends[self.curve.sign < 0], "fillcolor": "rgba(230,159,0,.1)", "line": {"width": 0}}
        return [
            {"name": "alerting", "type": "rect", "x1": place, "layer": "below", **side, **whole},
            {"name": "threshold", "type": "line", "x0": place, "x1": place, "line": stroke(INK, width=1.5), **whole},
        ]

    def _incidents(self) -> Chart:
        title = "False episodes" + (
            " a day, all devices" if self.curve.events and self.curve.events.days else " in all"
        )
        traces = self._series("log_false", "caught", "incidents caught", stroke(REAL))
        return Chart(
            "incidents",
            "What catching more incidents costs",
            "An episode is an unbroken run of alerts. The line bends back where episodes merge, and ends where the "
            "alarm would be stuck on.",
            plots.figure(traces, self._log_axis("log_false", title, amount), share_axis("Incidents caught")),
        )

    def _precision_recall(self) -> Chart:
        traces = self._series("recall", "precision", "precision", stroke(REAL), "<br>recall %{x:.3~%}")
        return Chart(
            "precision_recall",
            "Precision against recall",
            "Catching more of the faults makes fewer of the alerts real. The top right corner is perfect.",
            plots.figure(traces, share_axis(RECALL), share_axis(PRECISION)),
        )

    def _roc(self) -> Chart:
        traces = self._series("log_fpr", "recall", "recall", stroke(REAL))
        return Chart(
            "roc",
            "Recall against false alerts (ROC)",
            "The axis is logarithmic, since a usable threshold lets very few healthy windows alert.",
            plots.figure(traces, self._log_axis("log_fpr", FPR), share_axis(RECALL)),
        )

    def _by_threshold(self) -> Chart:
        lines = {"precision": stroke(FALSE), "recall": stroke(REAL, "dash"), "f1": stroke(GREEN, "dot")}
        traces = [each for y, line in lines.items() for each in self._series("place", y, y.replace("f1", "F1"), line)]
        return Chart(
            "threshold",
            "Precision, recall and F1 at each threshold",
            "F1 is high only where precision and recall both are.",
            plots.figure(traces, self.scale.axis("Threshold"), share_axis(""), legend=True, shapes=self._shapes()[1:]),
        )

    def _by_rate(self) -> Chart:
        traces = self._series("rate", "precision", "precision", stroke(REAL), "<br>base rate %{x:.3~%}", "rates")
        rates = log_axis("Windows that are faults (base rate)", self.rates[0], self.rates[-1], percent)
        return Chart(
            "base_rate",
            "Precision against the base rate",
            "With the same detector and threshold, the rarer faults are, the fewer alerts are real.",
            plots.figure(traces, rates, share_axis(PRECISION)),
        )

    def _alert_rate(self) -> Chart:
        traces = self._series("place", "log_alerts", "alerting", stroke(REAL))
        share = self._log_axis("log_alerts", "Windows that alert")
        return Chart(
            "alert_rate",
            "Alerts at each threshold",
            "This counts all scored windows, whether or not anyone verified them.",
            plots.figure(traces, self.scale.axis("Threshold"), share, shapes=self._shapes()[1:]),
        )

    def _scores(self) -> Chart:
        places, sign, traces = np.linspace(*self.scale.ends, _BINS + 1), int(self.curve.sign), []
        inner = (sign * self.scale.score(places[1:-1]))[::sign]
        for name, runs in classes(self.curve.tally).items():
            shares = np.diff([0, *runs.below(inner, WEIGHT), runs.total()])[::sign] / (runs.total() or 1)
            colour, fill, dash = _CLASSES[name]
            look = {"fill": "tozeroy", "fillcolor": fill, "line": stroke(colour, dash, 1.5)}
            traces.append(plots.steps(f"{name} ({runs.count:,})", places, shares, look))
        share = axis("Share of its class", tickformat=".0%", rangemode="tozero")
        return Chart(
            "scores",
            "How each class scores",
            "Windows on the shaded side alert. Scores beyond the axis are counted at its ends.",
            plots.figure(traces, self.scale.axis("Score"), share, legend=True, shapes=self._shapes()),
        )

    def __iter__(self) -> Iterator[Chart]:
        if self.curve.events and self.curve.events.total:
            yield self._incidents()
        yield self._scores()
        if self.rates:
            yield from (self._precision_recall(), self._roc(), self._by_threshold(), self._by_rate())
        else:
            yield self._alert_rate()
