"""Plotly figures as plain dicts, which cost nothing to make, and the look that they share."""

import html
from typing import Any

import numpy as np

from jaxeval.report.text import safe
from jaxeval.summary import Summary

#: Okabe and Ito's colours, which stay apart for colour-blind readers. No chart relies on colour alone.
REAL, FALSE, MISSED, GREEN = "#0072b2", "#e69f00", "#b8508c", "#009e73"
INK, GREY, FAINT = "#17212b", "#7b8794", "#e8ecf0"
SERIES = (REAL, FALSE, GREEN, MISSED, "#56b4e9", "#d55e00", INK, GREY)
DASHES = ("solid", "dash", "dot", "dashdot")
_LONGEST_LABEL = 28


def plain(text: object, most: int = _LONGEST_LABEL) -> str:
    """Users' text, cut short, and with nothing that Plotly reads as a tag, a template or TeX."""
    text = safe(text)
    short = text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return html.escape(short, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def finite(values: Any) -> list[Any]:
    """Numbers for JSON, with None where there is nothing to draw."""
    array = np.asarray(values, np.float64)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


def axis(title: str, **more: Any) -> Summary:
    look = {"gridcolor": FAINT, "linecolor": GREY, "showline": True, "zeroline": False, "automargin": True}
    return {
        "title": {"text": title, "standoff": 8},
        "fixedrange": True,
        "ticks": "",
        "ticklabelstandoff": 4,
        **look,
        **more,
    }


def share_axis(title: str) -> Summary:
    return axis(title, range=[-0.03, 1.04], tickformat=".0%", dtick=0.25)


def log_axis(title: str, low: float, high: float, spell: Any, *, zero: bool = False) -> Summary:
    """With `zero`, `low` is a power of ten that stands for 0."""
    powers = np.arange(np.ceil(np.log10(low) - 1e-9), np.floor(np.log10(high)) + 1)
    ticks = [float(f"1e{power:.0f}") for power in powers[:: -(-len(powers) // 6) or 1]]
    texts = ["0" if zero and not place else spell(tick) for place, tick in enumerate(ticks)]
    ends = finite(np.log10([low, high]) + np.array([-0.03, 0.03]) * np.log10(high / low))
    return axis(title, type="log", range=ends, tickvals=ticks, ticktext=texts, tickangle=0)


def trace(name: str, x: Any, y: Any, **more: Any) -> Summary:
    return {"type": "scatter", "mode": "lines", "name": name, "x": x, "y": y, **more}


def marks(name: str, x: Any, y: Any, colour: str, symbol: str, size: float = 9, **more: Any) -> Summary:
    return trace(name, x, y, mode="markers", marker={"color": colour, "symbol": symbol, "size": size}, **more)


def steps(name: str, edges: Any, shares: Any, look: Summary) -> Summary:
    """A histogram's outline."""
    own = look | {"line": look["line"] | {"shape": "hv"}, "hoverinfo": "skip"}
    return trace(name, finite(edges), finite(np.append(shares, shares[-1])), **own)


def stroke(colour: str, dash: str = "solid", width: float = 2.2) -> Summary:
    return {"color": colour, "dash": dash, "width": width}


def figure(traces: list[Summary], x: Summary, y: Summary, *, legend: bool = False, **more: Any) -> Summary:
    layout = {
        "height": 300,
        "xaxis": x,
        "yaxis": y,
        "showlegend": legend,
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1.02,
            "yanchor": "bottom",
            "traceorder": "normal",
            "bgcolor": "rgba(0,0,0,0)",
        },
        "margin": {"l": 8, "r": 14, "t": 10, "b": 8},
        "font": {
            "family": "-apple-system, BlinkMacSystemFont, Segoe UI, Roboto, Liberation Sans, sans-serif",
            "size": 12,
            "color": INK,
        },
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "bordercolor": GREY, "font": {"color": INK}},
        "dragmode": False,
    }
    return {"data": traces, "layout": layout | more}
