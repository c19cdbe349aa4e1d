"""Incidents and pages through time, a lane for each device."""

from typing import Any

import numpy as np

from jaxeval.curves.blocks import block_edges
from jaxeval.curves.events import Events
from jaxeval.curves.intervals import Mass, block_variance, share
from jaxeval.curves.order import Track
from jaxeval.report.page import plots
from jaxeval.report.page.parts import Chart
from jaxeval.report.page.plots import FALSE, INK, MISSED, REAL, plain
from jaxeval.summary import Summary

_LANES, _COLUMNS = 12, 400
#: With so many marks in a lane, they are drawn smaller.
_CROWDED = 40
_ENDS = ("start", "end")
#: Each kind's colour, symbol, line width and height in its lane. Other pages are orange diamonds.
_LOOKS = {
    "incident caught": (REAL, "square", 4, -0.17),
    "incident missed": (MISSED, "x", 4, -0.17),
    "real page": (INK, "triangle-up", 2, 0.2),
}


def page_limits(events: Events, pages: Track) -> list[float]:
    """The 95% interval of the number of pages. They come in bursts, so it is as wide as blocks of time say."""
    edges, count = block_edges(events.course.times), len(pages["start"])
    blocks = np.bincount(edges.searchsorted(pages["start"], "right"), minlength=len(edges) + 1).tolist()
    burst, windows = max(block_variance(blocks) / max(count, 1), 1), int(events.course.counts.sum())
    found = share(Mass(count, count, 1).clumped(burst), Mass(windows - count, windows - count, 1))
    assert found
    return [each * windows for each in found.limits]


def moments(times: Any, unit: float | None) -> list[Any]:
    """As Plotly takes them. It would move a number into the reader's time zone."""
    return times.tolist() if unit is None else (times * unit * 1e3).astype("datetime64[ms]").astype(str).tolist()


def _lanes(names: list[str], troubles: Any) -> tuple[Any, list[str]]:
    """Each device's lane, and the lanes' labels. The devices with the least trouble share the last."""
    order = np.argsort(-np.bincount(troubles, minlength=len(names)), kind="stable")
    own = order if len(names) <= _LANES + 1 else order[:_LANES]
    lanes = np.full(len(names), len(own))
    lanes[own] = np.arange(len(own))
    return lanes, [plain(names[each], 18) for each in own] + [f"{len(names) - _LANES:,} others"] * (
        len(own) < len(names)
    )


def _spans(name: str, lanes: Any, table: Track, edges: Any, labels: list[Any]) -> list[Summary]:
    """Those that touch at the chart's resolution are drawn as one."""
    first, last = ((edges.searchsorted(table[end], "right") - 1).clip(0, _COLUMNS - 1) for end in _ENDS)
    steps = np.zeros((_LANES + 1, _COLUMNS + 1), np.int64)
    np.add.at(steps, (lanes, first), 1)
    np.add.at(steps, (lanes, last + 1), -1)
    rows, turns = np.nonzero(np.diff(steps.cumsum(axis=1) > 0, prepend=False))
    colour, symbol, width, height = _LOOKS.get(name, (FALSE, "diamond", 2, 0.2))
    starts, stops, ys = [labels[n] for n in turns[::2]], [labels[n] for n in turns[1::2]], (rows[::2] + height).tolist()
    lines = (
        [each for both in zip(a, b, strict=True) for each in (*both, None)] for a, b in [(starts, stops), (ys, ys)]
    )
    size = 9 if np.bincount(rows).max() < 2 * _CROWDED else 5
    hover = f"{name}<br>from about %{{x}}<extra></extra>"
    return [
        plots.trace(
            name, *lines, line=plots.stroke(colour, width=width), showlegend=False, hoverinfo="skip", legendgroup=name
        ),
        plots.marks(
            f"{name} ({len(first):,})", starts, ys, colour, symbol, size, hovertemplate=hover, legendgroup=name
        ),
    ]


def timeline(events: Events, pages: Track, value: float, sweep: Summary) -> Chart:
    """With the scores under `value` alerting."""
    incidents, times = events.incidents, events.course.times
    labelled = bool(sweep["faults"] + sweep["healthy"])
    other = "page" if not labelled else "page with no known fault" if sweep["unverified"] else "false page"
    caught = incidents["lowest"] < value
    kinds = {
        "incident caught": (incidents, caught),
        "incident missed": (incidents, ~caught),
        "real page": (pages, pages["fault"]),
        other: (pages, ~pages["fault"]),
    }
    troubles = np.append(incidents["device"][~caught], pages["device"][~pages["fault"]])
    lanes, names = _lanes(events.course.names, troubles)
    every = np.concatenate([times, *(table[end] for table in (incidents, pages) for end in _ENDS)])
    edges = np.linspace(every.min(), every.max() + events.course.steps.max(), _COLUMNS + 1)
    labels = moments(edges, events.unit)
    traces = [
        each
        for name, (table, rows) in kinds.items()
        if rows.any()
        for each in _spans(name, lanes[table["device"][rows]], {end: table[end][rows] for end in _ENDS}, edges, labels)
    ]
    ends = moments(edges[[0, -1]] + np.array([-0.01, 0.01]) * np.ptp(edges), events.unit)
    x = plots.axis("", range=ends, type="linear" if events.unit is None else "date")
    ticks = {"tickvals": [*range(len(names))], "ticktext": names, "showgrid": False, "showline": False}
    stripe = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "fillcolor": "#f4f6f8", "line": {"width": 0}}
    stripes = [stripe | {"y0": lane - 0.5, "y1": lane + 0.5, "layer": "below"} for lane in range(0, len(names), 2)]
    y = plots.axis("", range=[len(names) - 0.5, -0.5], **ticks)
    return Chart(
        "timeline",
        "Incidents and pages" if labelled else "Pages",
        "Marks that are close together are drawn as one." + " Times with a zone are in UTC." * bool(events.unit),
        plots.figure(traces, x, y, legend=True, shapes=stripes, height=160 + 30 * len(names)),
        wide=True,
    )
