"""What the threshold slider and the base-rate control need. The script only projects these numbers and shows them."""

from collections.abc import Sequence
from typing import Any

from jaxeval.curves.curve import Curve, anomalous_end
from jaxeval.curves.figures import base_rate_of
from jaxeval.curves.ledger import Ledger
from jaxeval.curves.stops import stops
from jaxeval.report.page.curve_charts import SHOWN, CurveCharts
from jaxeval.report.page.decision import pager_text
from jaxeval.report.page.parts import Explorer, Prose
from jaxeval.report.page.pictures import dots, tree
from jaxeval.report.page.scale import Scale
from jaxeval.report.text import percent
from jaxeval.summary import Summary

_STOPS = 240
_RATES = [float(f"{digit}e{power}") for power in range(-5, 0) for digit in (1, 2, 3, 5)]
#: Where no threshold is chosen, the slider starts where about this share of the windows alert.
_FIRST_SHARE = 0.01


def _stop(ledger: Ledger, days: float | None) -> Summary:
    even = ledger.projected(0.5, ("precision",))
    return {
        "threshold": repr(ledger.threshold),
        "counts": ledger.counts._asdict(),
        "cells": ledger.cells._asdict(),
        "unverified": [ledger.unverified_alerts, ledger.unverified_quiet],
        "figures": {name: ledger.figure(name) for name in SHOWN} | {"alert_rate": ledger.alert_rate},
        "intervals": {name: (found := ledger.estimate(name)) and found.limits for name in SHOWN},
        "blind": ledger.blind,
        # The odds of precision at any base rate are these times the base rate's, and so are those of its limits.
        "even": even and even["intervals"],
        "pager": ledger.events and pager_text(ledger.events, days, bool(sum(ledger.counts))),
    }


def _start(ledgers: list[Ledger], marked: Sequence[float]) -> int:
    thresholds = [each.threshold for each in ledgers]
    if marked and marked[0] in thresholds:
        return thresholds.index(marked[0])
    return min(range(len(ledgers)), key=lambda place: abs((ledgers[place].alert_rate or 0) - _FIRST_SHARE))


def explorer(curve: Curve, points: Sequence[Any], command: Sequence[str], more: Sequence[Any] = ()) -> Explorer | Prose:
    """`points` get a stop each, and the first is the chosen one or None.

    `command` has the text before and after the threshold, and `more` other charts that follow it.
    """
    marked = [float(each["threshold"]) for each in points if each]
    if not (ledgers := stops(curve, _STOPS, marked)):
        return Prose("No finite threshold parts these scores, so there is nothing to try.")
    start, counted = _start(ledgers, marked), base_rate_of(curve.tally.faults.total(), curve.tally.healthy.total())
    rate, rates = counted, []
    if counted and counted < 1 and not curve.one_sided:
        # Whole counts read better than those expected at a rate that looks the same.
        rate = curve.projection if curve.projection and percent(curve.projection) != percent(counted) else counted
        rates = sorted({*_RATES, rate, counted})
    charts = CurveCharts(curve, ledgers, Scale(curve, ledgers[start].threshold or 0.0), start, rate, rates)
    days = curve.events.days if curve.events else None
    data = {
        "stops": [_stop(each, days) | {"places": places} for each, places in zip(ledgers, charts.places, strict=True)],
        "start": start,
        "chosen": points[0] is not None,
        "rate": rate,
        "counted_rate": counted,
        "rates": rates,
        "weighted": curve.weighted,
        "labelled": counted is not None,
        "anomalous": anomalous_end(curve.sign),
        "command": list(command),
    }
    pictures = [tree(ledgers[start], rate), dots(ledgers[start], rate)] if counted is not None else []
    return Explorer(data, [*charts, *more], pictures)
