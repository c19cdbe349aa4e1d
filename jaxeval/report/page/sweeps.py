"""The page of a sweep, and the parts that it shares with those of other jobs."""

from collections.abc import Iterator
from typing import Any

from jaxeval.curves.curve import Curve
from jaxeval.report.call import Call
from jaxeval.report.page import decision
from jaxeval.report.page.explorer import explorer
from jaxeval.report.page.parts import Grid, Page, Prose, Section, from_terminal
from jaxeval.report.page.timeline import page_limits, timeline
from jaxeval.report.sweep import alert_text, points_lines, windows_text
from jaxeval.report.text import counted, decimal, percent
from jaxeval.summary import Summary

_MOST_DEVICES = 200
UNMOVED = "at the threshold at the top of this page. The slider does not move these."


def point_of(sweep: Summary) -> Summary | None:
    return sweep["chosen"] or sweep["nearest"]


def points_of(sweep: Summary) -> list[Summary | None]:
    return [sweep["chosen"], sweep["nearest"], *sweep["points"]]


def decided(sweep: Summary, point: Summary, curve: Curve, daily: float | None = None) -> list[Any]:
    """The rows of cards, and what to mind. `daily` is how many windows a day has, for a sweep that does not know."""
    events, days = curve.events, (sweep["time"] or {}).get("days")
    limits = page_limits(events, events.pages(curve.sign * float(point["threshold"]))) if events else None
    daily = (sweep["windows"] - sweep["unscored"]) / days if days else daily
    return [*decision.rows(point, days, daily, limits), *decision.cautions(point)]


def opening(sweep: Summary, curve: Curve, basis: str, daily: float | None = None) -> tuple[str, list[Any]]:
    """The headline and what follows it. `basis` says what chose the threshold, and leads up to the windows."""
    refusal = f"The rule {sweep['rule']} chose no threshold: {sweep['undefined'].get('chosen')}."
    measured = Prose(f"{basis} {windows_text(sweep)}")
    if (point := point_of(sweep)) is None:
        return "No threshold was chosen.", [Prose(refusal, True), measured]
    parts, persist = decided(sweep, point, curve, daily), (sweep["time"] or {}).get("persist")
    rule = f"alert when {alert_text(sweep, point['threshold'])}"
    rule += f" in {persist.replace('/', ' of the last ')} windows." if persist else "."
    if sweep["chosen"] is None:
        return f"No threshold reaches {sweep['rule']}.", [Prose(f"The nearest is to {rule}", True), measured, *parts]
    return decision.headline(parts[0].cards, point), [Prose(f"The threshold: {rule}", True), measured, *parts]


def own_basis(sweep: Summary) -> str:
    """For a sweep whose windows both chose and measured."""
    if (point := sweep["chosen"]) is None:
        return "Measured on"
    where = "on these same windows, so expect somewhat worse on new ones" if point["optimistic"] else "from the model"
    return decision.chosen_by(sweep["rule"], where) + "Measured on"


def _device_columns(groups: list[Summary], labelled: bool) -> Iterator[tuple[str, list[str]]]:
    def fractions(part: str, whole: str) -> list[str]:
        return [f"{each[part]:,} of {each[whole]:,}" for each in groups]

    yield "Windows", [f"{each['windows']:,}" for each in groups]
    if "caught" in groups[0]:
        yield "Pages", [f"{each['pages']:,}" for each in groups]
        if labelled:
            yield "False episodes", [f"{each['false_episodes']:,}" for each in groups]
            yield "Incidents caught", fractions("caught", "incidents")
    if "tp" in groups[0] and labelled:
        yield "Healthy that alert", fractions("fp", "healthy")
        yield "Faults that alert", fractions("tp", "faults")
        yield "Precision", [percent(each["precision"]) for each in groups]
    if "tp" in groups[0] and any(each["unverified"] for each in groups):
        yield "Unverified that alert", fractions("unverified_alerts", "unverified")
    if labelled:
        yield "Average precision", [decimal(each["average_precision"]) for each in groups]


def _devices(sweep: Summary, labelled: bool) -> Grid:
    groups = sweep["groups"]
    shown = groups[:_MOST_DEVICES]
    columns = [(sweep["group"], [each["group"] for each in shown]), *_device_columns(shown, labelled)]
    header, cells = zip(*columns, strict=True)
    rest = f" (the other {len(groups) - len(shown):,} are in summary.json)" * (len(groups) > len(shown))
    return Grid(
        header, [*zip(*cells, strict=True)], title=f"{counted(len(groups), 'device')}, the noisiest first{rest}"
    )


def where_and_when(sweep: Summary, curve: Curve, whose: str) -> Iterator[Section]:
    point, labelled = point_of(sweep), bool(sweep["faults"] + sweep["healthy"])
    parts: list[Any] = []
    if point and curve.events:
        value = curve.sign * float(point["threshold"])
        parts.append(timeline(curve.events, curve.events.pages(value), value, sweep))
    if sweep["groups"]:
        parts.append(_devices(sweep, labelled))
    if parts:
        yield Section("Where and when it alerts" if point else "Devices", [Prose(whose)] * bool(point) + parts)


def sweep_page(sweep: Summary, curve: Curve, call: Call) -> Page:
    sections = [Section("Try another threshold", [explorer(curve, points_of(sweep), call.applying())])]
    if sweep["points"]:
        sections.append(Section("The thresholds that were asked about", from_terminal(points_lines(sweep))))
    sections += where_and_when(sweep, curve, f"On the same windows, {UNMOVED}")
    return Page("sweep", *opening(sweep, curve, own_basis(sweep)), sweep["notes"], sections)
