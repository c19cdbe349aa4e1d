"""The decision in plain words: how many alerts, how many of them real, and how many faults missed."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxeval.curves.intervals import Estimate, counted_share, jointly
from jaxeval.report.events import lasting
from jaxeval.report.ledger import INDEPENDENT, unverified_text
from jaxeval.report.page.parts import Card, Cards, Prose
from jaxeval.report.text import amount, counted, percent
from jaxeval.summary import Summary

_UNKNOWN = "only alerts were verified"
_AIMS = {
    "f1": "the best balance of false alerts and missed faults",
    "fbeta": "a weighted balance of false alerts and missed faults",
    "precision": "at least that share of alerts real",
    "recall": "at least that share of faults caught",
    "fpr": "at most that share of healthy windows alerting",
    "alerts-per-day": "at most that many pages a day",
    "incident-recall": "at least that share of incidents caught",
    "cost": "the least cost of missed faults and false alerts",
}


def rough(value: float) -> str:
    """Two significant digits, and a whole number from 10 up."""
    if value >= 9.95 or not value:
        return f"{value:,.0f}"
    return f"{value:.{1 - math.floor(math.log10(value))}f}".rstrip("0").rstrip(".")


def hundred(share: float) -> str:
    """Out of 100, and never rounded to none or to all."""
    return rough(100 * share) if share < 0.99 else percent(share).removesuffix("%")


def _between(limits: Sequence[float] | None, spell: Callable[[float], str]) -> str:
    return "" if limits is None else f"95% interval {spell(limits[0])} to {spell(limits[1])}"


def _others(limits: Sequence[float] | None) -> list[float] | None:
    return None if limits is None else [1 - limits[1], 1 - limits[0]]


def _undefined(label: str, reason: str) -> Card:
    return Card("unknown" if reason == _UNKNOWN else "undefined", label, "", f"{reason.capitalize()}.")


def _are(count: float) -> str:
    return "is" if count == 1 else "are"


def pager_text(events: Summary, days: float | None, labelled: bool) -> str:
    pages, false = events["pages"], events["false_episodes"]
    text = counted(pages, "page") + (f" ({rough(pages / days)} a day)" if days else "")
    if labelled and pages:
        merged = f" from {counted(events['episodes'], 'run')} of alerts" * (pages != events["episodes"])
        text += f"{merged}, of which {false:,} {_are(false)} false"
    text += f"; {events['caught']:,} of {counted(events['total'], 'incident')} caught" * bool(events["total"])
    return (
        f"{text}. The alarm is on for {percent(events['healthy_in_alarm'])} of {'healthy' if labelled else 'the'} time."
    )


def _pager_cards(point: Summary, days: float | None, limits: Sequence[float] | None) -> Iterator[Card]:
    events = point["events"]
    pages, real, total = events["pages"], events["pages"] - events["false_pages"], events["total"]
    yield Card(
        rough(pages / (days or 1)),
        "pages a day" if days else "pages in all",
        _between(limits, lambda each: rough(each / (days or 1))),
        f"{counted(pages, 'page')} in {rough(days)} days." if days else "The times do not say how long a day is.",
    )
    if not point["margins"]["all"]:
        return
    if share := counted_share(real, pages - real):
        found = f"{real:,} of {counted(pages, 'page')} came during a known fault."
        label = f"of each 100 pages are {'known to be ' * bool(point['unverified_alerts'])}real"
        yield Card(hundred(share.value), label, _between(share.limits, hundred), found)
    else:
        yield _undefined("share of pages that are real", "there are no pages")
    if total:
        missed, doubt = total - events["caught"], _between(_others(events["interval"]), lambda x: f"{hundred(x)}%")
        found = f"{events['caught']:,} of {total:,} raised an alert."
        yield Card(f"{missed:,} of {total:,}", f"incidents {_are(missed)} missed", doubt, found)
    else:
        yield _undefined("share of incidents missed", "there are no incidents")


def _expected(point: Summary) -> Summary | None:
    """The figures at the base rate that the decision is for, if that is not the counted one."""
    return found if (found := point["projected"]) and found["base_rate"] != point["base_rate"] else None


def _alert_rate(point: Summary) -> Estimate:
    """A projection or weights apply to the verified windows, and the others are as counted."""
    if not (point["projected"] or point["weighted"]) or None in (point["recall"], point["fpr"]):
        return Estimate(point["alert_rate"], *point["intervals"]["alert_rate"])
    rate = (point["projected"] or point)["base_rate"]
    recall, fpr = (Estimate(point[name], *point["intervals"][name]) for name in ("recall", "fpr"))
    found = jointly(lambda hits, false: [rate * hits + (1 - rate) * false], recall, fpr)[0]
    assert found
    unverified = 0 if point["weighted"] else point["unverified_alerts"] + point["unverified_quiet"]
    if not unverified:
        return found
    verified = point["margins"]["all"]
    return Estimate(*((each * verified + point["unverified_alerts"]) / (verified + unverified) for each in found))


def _volume(point: Summary, daily: float | None, page_limits: Sequence[float] | None) -> Card:
    alerts, rate = point["tp"] + point["fp"] + point["unverified_alerts"], _alert_rate(point)
    windows = alerts + point["fn"] + point["tn"] + point["unverified_quiet"]
    if page_limits and (pages := point["events"]["pages"]):  # Alerts come in runs, so they vary no less than pages.
        low, high = (rate.value * each / pages for each in page_limits)
        rate = Estimate(rate.value, min(rate.low, low), min(max(rate.high, high), 1))
    size: float = 1000
    label, found = f"of each {size:,} windows alert", f"Counted: {alerts:,} of {counted(windows, 'window')}"
    if daily and not point["weighted"]:
        size, label, found = daily, "alerts a day", f"{found}; a day has {rough(daily)}"
    return Card(rough(rate.value * size), label, _between(rate.limits, lambda each: rough(each * size)), f"{found}.")


def window_cards(
    point: Summary, daily: float | None = None, page_limits: Sequence[float] | None = None
) -> Iterator[Card]:
    """`daily` is how many windows a day has."""
    if point["alert_rate"] is None:
        yield _undefined("share of windows that alert", "no window has a score")
    else:
        yield _volume(point, daily, page_limits)
    if not point["margins"]["all"]:
        return
    cells, expected = point["weighted"] or point, _expected(point) or point
    tp, fp, fn = (cells[name] for name in ("tp", "fp", "fn"))
    how = "Weighted" if point["weighted"] else "Counted"
    if expected["precision"] is None:
        yield _undefined("share of alerts that are real", point["undefined"]["precision"])
    else:
        doubt = _between(expected["intervals"]["precision"], hundred)
        found = f"{how}: {amount(tp)} of {amount(tp + fp)} alerts (precision {percent(point['precision'])})."
        label = f"of each 100 {'verified ' * bool(point['unverified_alerts'])}alerts are real"
        yield Card(hundred(expected["precision"]), label, doubt, found)
    if point["recall"] is None:
        yield _undefined("share of faults missed", point["undefined"]["recall"])
    else:
        doubt = _between(_others(point["intervals"]["recall"]), hundred)
        found = f"{how}: {amount(fn)} of {amount(tp + fn)} faults (recall {percent(point['recall'])})."
        yield Card(hundred(fn / (tp + fn)), "of each 100 faults are missed", doubt, found)


def headline(cards: Sequence[Card], point: Summary) -> str:
    if point["alert_rate"] is None:
        return "No window has a score."
    first, *others = (f"{card.value} {card.label}" for card in cards if card.value[0].isdigit())
    if not point["margins"]["all"]:
        return f"About {first}. Without labels, nobody knows how many are real."
    if not point["margins"]["faults"]:
        return f"About {first}. The data has no known fault, so nobody knows how many would be caught."
    rest = ", and ".join(others).replace(f"100 {first.split()[1]} are", "100 are")
    loud = point["unverified_alerts"]
    unverified = f" Nobody verified {loud:,} of the {counted(loud + point['tp'] + point['fp'], 'alert')}." * bool(loud)
    return f"About {first}{': ' * bool(rest)}{rest}.{unverified}"


def chosen_by(rule: str, where: str, what: str = "it") -> str:
    aim = _AIMS.get(re.split("[=:]", rule)[0].strip().lower())
    return f"The rule {rule}{f' ({aim})' * bool(aim)} chose {what} {where}. "


def _pager_remark(events: Summary, labelled: bool) -> str:
    text = "An unbroken run of alerts from one device is one page."
    if cooldown := events["cooldown"]:
        text = f"A device's alerts under {cooldown} apart are one page, with a daily reminder while they last."
    text += " A run of faults is one incident." * labelled
    text += f" The alarm is on for {percent(events['healthy_in_alarm'])} of {'healthy' if labelled else 'the'} time"
    longest = events["longest_episode"]
    return text + (f", at the longest for {lasting(longest)}." if longest else ".")


def rows(point: Summary, days: float | None, daily: float | None, limits: Sequence[float] | None) -> list[Cards]:
    """The first is the one to decide from. `limits` are those of the number of pages."""
    labelled, found = bool(point["margins"]["all"]), []
    if events := point["events"]:
        cards = [*_pager_cards(point, days, limits)]
        found.append(Cards("As whoever is on call sees it", cards, _pager_remark(events, labelled)))
    title, remark = "Window by window", "A window is one row of the data: one device at one time."
    if expected := _expected(point):
        title += f", if {percent(expected['base_rate'])} of windows are faults"
    remark += " With --time, this would be in alerts a day." * (not events and not daily)
    remark += f" {INDEPENDENT}" * (not events)
    return [*found, Cards(title, [*window_cards(point, daily, limits)], remark)]


def cautions(point: Summary) -> Iterator[Any]:
    if (silent := point["never_alerting"]) and point["margins"]["faults"] and point["accuracy"] is not None:
        yield Prose(
            f"Do not go by accuracy. It is {percent(point['accuracy'])} here, and a detector that never alerts "
            f"scores {percent(silent['accuracy'])}. Accuracy is out of all windows; precision is out of the alerts."
        )
    if point["margins"]["all"] and point["ranges"]:
        yield Prose(unverified_text(point, "Left out of the shares of real alerts and missed faults"))
