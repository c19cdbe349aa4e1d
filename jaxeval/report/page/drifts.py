"""The page of `drift`: two periods at one threshold."""

from collections.abc import Iterator
from typing import Any

from jaxeval.curves.curve import Curve
from jaxeval.report.call import Call
from jaxeval.report.contrasts import NAMES, change_lines
from jaxeval.report.moves import move_lines
from jaxeval.report.page import decision, plots
from jaxeval.report.page.explorer import explorer
from jaxeval.report.page.parts import Cards, Chart, Page, Prose, Section, from_terminal
from jaxeval.report.page.plots import FALSE, GREY, REAL, axis, plain
from jaxeval.report.sweep import alert_text
from jaxeval.report.text import percent
from jaxeval.summary import Summary

_DEVICES = 15
_CAUSES = {
    "base_rate": "how common faults are",
    "recall": "how many are caught",
    "fpr": "how often healthy windows alert",
}


def _headline(drift: Summary) -> str:
    def moved(name: str) -> str:
        limits, (before, after) = drift["intervals"][name], (drift[period][name] for period in ("before", "after"))
        chance = ", which may be chance" * bool(limits and limits[0] <= 0 <= limits[1])
        return f"went from {percent(before)} to {percent(after)}{chance}."

    if drift["change"]["precision"] is None:
        return f"The share of windows that alert {moved('alert_rate')}"
    verdict = {True: " The detector itself changed.", False: " The detector itself shows no change.", None: ""}
    return f"The share of alerts that are real {moved('precision')}{verdict[drift['detector_changed']]}"


def _rows(labels: list[str]) -> Summary:
    return axis("", tickvals=[*range(len(labels))], ticktext=labels, range=[len(labels) - 0.5, -0.5])


def _charts(drift: Summary) -> Iterator[Chart]:
    if parts := drift["parts"]:
        points = [100 * parts[name] for name in _CAUSES]
        bars: Summary = {"type": "bar", "orientation": "h", "x": points, "y": [*range(len(points))], "hoverinfo": "x"}
        bars["marker"] = {"color": [REAL if each > 0 else FALSE for each in points]}
        x = axis("Percentage points of precision", zeroline=True, zerolinecolor=GREY)
        meanings = ". ".join(f"{NAMES[name]} is {meaning}" for name, meaning in _CAUSES.items())
        figure = plots.figure([bars], x, _rows([NAMES[name] for name in _CAUSES]), height=220)
        yield Chart("causes", "What moved precision", f"{meanings}.", figure)
    if groups := (drift["groups"] or [])[:_DEVICES]:
        traces = [
            plots.marks(
                period, [(each[period] or {}).get("alert_rate") for each in groups], [*range(len(groups))], *look
            )
            for period, look in [("before", (GREY, "circle-open")), ("after", (REAL, "diamond"))]
        ]
        x, y = axis("Windows that alert", tickformat=".3~%"), _rows([plain(each["group"], 18) for each in groups])
        figure = plots.figure(traces, x, y, legend=True, height=130 + 22 * len(groups))
        yield Chart("devices", "Each device's alerts", "Those that changed most come first.", figure)


def drift_page(drift: Summary, after: Curve, call: Call) -> Page:
    opening: list[Any] = [Prose(f"The threshold: alert when {alert_text(drift, drift['threshold'])}.", True)]
    for period in ("after", "before"):
        opening.append(Cards(period, [*decision.window_cards(drift[period])]))
    opening += decision.cautions(drift["after"])
    command = call.applying(data=call.arguments.get("after"), before=None, after=None)
    trying = [Prose("This part uses the later period."), explorer(after, [drift["after"]], command)]
    sections = [
        Section(
            "What changed", [*from_terminal(change_lines(drift)), *_charts(drift), *from_terminal(move_lines(drift))]
        ),
        Section("Try another threshold", trying),
    ]
    return Page("drift", _headline(drift), opening, drift["notes"], sections)
