"""What moved between two periods, in a terminal."""

import math

from jaxeval.report.tables import Lines, line, table
from jaxeval.report.text import amount, counted, percent
from jaxeval.summary import Summary

_SHOWN = 10


def move_text(move: Summary) -> str:
    """`12 to 30 (+4.5σ, spread ×2)`."""
    if move["shift"] is None:
        return "has no value in one period"
    shift, spread = float(move["shift"]), float(move["spread"])
    how = f"{shift:+.2g}σ, spread ×{spread:.3g}" if math.isfinite(shift + spread) else "was constant"
    missing = move.get("missing")
    if missing and abs(missing["after"] - missing["before"]) > 0.1:
        how += f", missing {percent(missing['before'])} to {percent(missing['after'])}"
    return f"{amount(move['before'])} to {amount(move['after'])} ({how})"


def _rate(period: Summary | None) -> str:
    return f"{percent(period['alert_rate'])} ({period['alerts']:,} / {period['windows']:,})" if period else "absent"


def _moves(moves: list[Summary], group: str | None) -> Lines:
    rows = [
        [
            *[each.get("group")] * bool(group),
            each["feature"],
            move_text(each),
            *map(percent, each["alert_rate"].values()),
        ]
        for each in moves[:_SHOWN]
    ]
    header = [*filter(None, [group]), "feature", "mean", "alerts before", "after"]
    yield table(header, rows, left=range(len(header) - 2))


def move_lines(drift: Summary) -> Lines:
    if groups := drift["groups"]:
        yield ""
        yield line(f"Alert rates of {counted(len(groups), 'device')}, the most changed first:")
        yield table(
            [drift["group"], "before", "after"],
            [[each["group"], _rate(each["before"]), _rate(each["after"])] for each in groups[:_SHOWN]],
        )
    if drift["features"] is None:
        return
    moved = [each for each in drift["features"] if each["moved"]]
    yield ""
    if not (moved or drift["moves"]):
        yield line(f"None of the {counted(len(drift['features']), 'feature')} moved much in its mean or spread.")
        return
    yield line("What moved, with the share of windows that alert most for that feature:")
    yield from _moves(drift["moves"], drift["group"]) if drift["moves"] else _moves(moved, None)
    if len(drift["moves"] or moved) > _SHOWN:
        yield line("... and more in --json and summary.json.")
