"""The page of `backtest`: what refitting on a schedule would have done, day by day."""

from typing import Any

from jaxeval.curves.curve import Curve
from jaxeval.report.backtest import policy_lines, promise_lines, shift_lines
from jaxeval.report.call import Call
from jaxeval.report.models import kind_text
from jaxeval.report.page import plots
from jaxeval.report.page.decision import chosen_by, headline
from jaxeval.report.page.parts import Chart, Command, Page, Prose, Section, from_terminal
from jaxeval.report.page.plots import FALSE, GREY, INK, REAL, axis, stroke
from jaxeval.report.page.sweeps import decided, where_and_when
from jaxeval.report.text import amount, counted
from jaxeval.summary import Summary

#: The charts show the latest so many days or periods.
_MOST_STEPS = 4000
#: The pages without refits may take the axis to this many times those with them.
_HEADROOM = 2


def _pages(backtest: Summary, labelled: bool) -> Chart:
    days = backtest["days"][-_MOST_STEPS:]
    dates, false, pages, fixed = (
        [day[name] for day in days] for name in ("day", "false_pages", "pages", "fixed_pages")
    )
    bars: Summary = {"pages": (pages, {"color": REAL})}
    if labelled:
        others = "pages with no known fault" if backtest["unverified"] else "false pages"
        real = [each - some for each, some in zip(pages, false, strict=True)]
        bars = {
            "real pages": (real, {"color": REAL}),
            others: (false, {"color": FALSE, "pattern": {"shape": "/", "fillmode": "overlay"}}),
        }
    traces = [{"type": "bar", "name": name, "x": dates, "y": y, "marker": look} for name, (y, look) in bars.items()]
    traces.append(plots.trace("pages if never refitted", dates, fixed, line=stroke(GREY, "dot"), mode="lines+markers"))
    if (target := backtest["target"]) and target["figure"] == "alerts_per_day":
        ends = [dates[0], dates[-1]]
        traces.append(plots.trace("asked for", ends, [target["asked"]] * 2, line=stroke(INK, "dash", 1.5)))
    spread, never = backtest["pages_per_day"], backtest["fixed"]["pages_per_day"]
    usual = max(*pages, *traces[-1]["y"][:1], 1)
    top = max(usual, min(max(fixed), _HEADROOM * usual))
    beyond = ", which is off the chart" * (never["worst"] > top)
    y = axis("Pages", range=[0, 1.05 * top])
    return Chart(
        "pages_per_day",
        "Pages on each day",
        f"With refits, the median day has {amount(spread['median'])} and the worst {spread['worst']:,}. "
        f"Without, the worst has {never['worst']:,}{beyond}.",
        plots.figure(traces, axis("", type="date"), y, legend=True, barmode="stack"),
        wide=True,
    )


def _thresholds(backtest: Summary) -> Chart:
    periods = backtest["periods"][-_MOST_STEPS:]
    starts, levels = [each["start"] for each in periods], plots.finite([float(each["threshold"]) for each in periods])
    line = plots.trace("threshold", [*starts, backtest["schedule"]["end"]], [*levels, levels[-1]])
    traces = [line | {"line": stroke(REAL) | {"shape": "hv"}}]
    return Chart(
        "thresholds",
        "The threshold in each period",
        "Each was chosen from the past alone. A lower one alerts less.",
        plots.figure(traces, axis("", type="date"), axis("Threshold"), height=220),
        wide=True,
    )


def backtest_page(backtest: Summary, curve: Curve, call: Call) -> Page:
    """`curve` is of the scores less their thresholds."""
    sweep, schedule = backtest | {"chosen": backtest["ledger"] | {"threshold": 0.0}}, backtest["schedule"]
    parts = decided(sweep, sweep["chosen"], curve)
    spread, model = backtest["pages_per_day"], backtest["model"]
    opening: list[Any] = [
        Prose(
            f"The policy: refit a {kind_text(model)} every {call.arguments.get('refit_every', 'day')}. It pages "
            f"{amount(spread['median'])} times on the median day and {spread['worst']:,} on the worst.",
            True,
        ),
        Prose(
            chosen_by(backtest["rule"], "from the past alone", "each threshold")
            + f"Measured on {counted(backtest['windows'], 'window')} in {counted(len(backtest['days']), 'day')} from "
            f"{schedule['measured_from'][:10]}. Each period was scored before anything was learnt from it."
        ),
        *parts,
    ]
    labelled = bool(backtest["faults"] + backtest["healthy"])
    deploy = [
        Prose(
            f"The latest model alerts when score < {model['threshold']}. "
            "For new windows, put them in place of the data."
        ),
        Command(repr(model["threshold"]).join(call.scoring("data"))),
    ]
    sections = [
        Section("Day by day", [_pages(backtest, labelled), _thresholds(backtest)]),
        Section(
            "Is refitting worth it?", from_terminal(policy_lines(backtest)) + from_terminal(promise_lines(backtest))
        ),
        *where_and_when(sweep, curve, "These are the alerts with refits."),
        Section("Baselines that moved", from_terminal(shift_lines(backtest))),
        Section("To deploy it", deploy),
    ]
    return Page("backtest", headline(parts[0].cards, sweep["chosen"]), opening, backtest["notes"], sections)
