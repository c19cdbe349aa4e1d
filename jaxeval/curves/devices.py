"""Each device's own figures. They are never weighted."""

import math
from typing import Any

import numpy as np

from jaxeval.curves.course import Course
from jaxeval.curves.events import Events
from jaxeval.curves.pages import DAY
from jaxeval.curves.rules import PAGES, Rule
from jaxeval.curves.spill import Scores
from jaxeval.errors import listing
from jaxeval.summary import Summary

#: A device is far over budget at this many times its share, and beyond what chance gives.
_FAR = 3


def _areas(course: Course, healthy: Any) -> tuple[Scores, Scores]:
    """Average precision and the ROC area, NaN where undefined. `healthy` counts each device's scored ones."""
    pieces, size = [], len(course.names)
    for track in course:
        rows = np.flatnonzero(track["fault"] & ~np.isnan(track["score"]))
        pieces.append((track["device"][rows], track["score"][rows]))
    device, score = (np.concatenate(each) for each in zip(*pieces, strict=True))
    order = np.lexsort([score, device])
    device, score = device[order], score[order]
    firsts, under, upto = device.searchsorted(np.arange(size + 1)), np.zeros(len(score)), np.zeros(len(score))
    for track in course:
        calm = np.where(track["healthy"], track["score"], np.nan)  # NaN sorts last.
        starts = track["device"].searchsorted(np.arange(size + 1, dtype=np.int32))
        both = np.flatnonzero((np.diff(starts) > 0) & (np.diff(firsts) > 0))
        for start, stop, first, last in np.transpose(
            [starts[both], starts[both + 1], firsts[both], firsts[both + 1]]
        ).tolist():
            own, theirs = calm[start:stop], score[first:last]
            own.sort()
            under[first:last] += own.searchsorted(theirs)
            upto[first:last] += own.searchsorted(theirs, "right")
    ends = np.flatnonzero(np.append((device[1:] != device[:-1]) | (score[1:] != score[:-1]), True)[: len(score)]) + 1
    tp = ends[ends.searchsorted(np.arange(len(score)), "right")] - firsts[device]
    with np.errstate(invalid="ignore", divide="ignore"):
        precision, wrong = (
            np.bincount(device, each, size) / np.diff(firsts) for each in (tp / (tp + upto), under + upto)
        )
        return precision, 1 - wrong / (2 * healthy)


def _tidy(values: Scores) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


@np.errstate(invalid="ignore", divide="ignore")
def by_device(course: Course, events: Events | None, value: float | None) -> list[Summary]:
    """With the counts when scores under `value` alert. The noisiest come first."""
    size = len(course.names)
    counts = np.zeros((size, 8), np.int64)
    for track in course:
        score, start = track["score"], int(track["device"][0])
        kinds = 2 * (track["fault"].view(np.int8) + 2 * (~track["fault"] & ~track["healthy"]).view(np.int8))
        kinds += score < (-np.inf if value is None else value)
        kinds[np.isnan(score)] = 6
        found = np.bincount((track["device"] - start) * 8 + kinds, minlength=(track["device"][-1] - start + 1) * 8)
        counts[start : start + len(found) // 8] += found.reshape(-1, 8)
    tn, fp, fn, tp, quiet, loud, unscored, _ = counts.T
    precision, roc = _areas(course, tn + fp)
    columns = {
        "group": course.names,
        **{"windows": course.counts, "faults": tp + fn, "healthy": fp + tn, "unverified": loud + quiet},
        **{"unscored": unscored, "average_precision": precision, "roc_auc": roc},
    }
    noise = [fp + loud]
    if value is not None:
        columns |= {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "unverified_alerts": loud}
        columns |= {"recall": tp / (tp + fn), "precision": tp / (tp + fp), "fpr": fp / (fp + tn)}
    if value is not None and events:
        episodes, incidents = events.episodes(value), events.incidents
        false = np.bincount(episodes["device"][~episodes["fault"]], minlength=size)
        days = course.counts * course.steps * (events.unit or np.nan) / DAY
        days, pages = np.where(days > 0, days, np.nan), np.bincount(events.pages(value)["device"], minlength=size)
        columns |= {
            "incidents": np.bincount(incidents["device"], minlength=size),
            "caught": np.bincount(incidents["device"][incidents["lowest"] < value], minlength=size),
            "false_episodes": false,
            "false_episodes_per_day": false / days,
            "pages": pages,
            "pages_per_day": pages / days,
        }
        noise.append(false)
    order = np.lexsort([-each for each in noise])
    lists = [np.array(each, object if name == "group" else None)[order] for name, each in columns.items()]
    rows = zip(*(_tidy(each) if each.dtype.kind == "f" else each.tolist() for each in lists), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def over_budget(groups: list[Summary] | None, rule: Rule, days: float | None) -> list[Summary]:
    """The devices far over their share of a rule's pages or FPR in so many days, the worst first."""
    if not (groups and rule.target and rule.target.figure in (PAGES, "fpr") and "fp" in groups[0]):
        return []
    (figure, asked), windows, found = rule.target, sum(each["windows"] for each in groups), []
    for each in groups:
        if figure == PAGES:
            count, budget = each["pages"], asked * (days or 0) * each["windows"] / windows
        elif each["healthy"]:
            count, budget = each["fp"], asked * each["healthy"]
        else:
            count, budget = each["unverified_alerts"], asked * each["unverified"]
        if count > max(_FAR * budget, budget + 3 * math.sqrt(budget) + 2):
            unit = "pages" if figure == PAGES else "false alerts" if each["healthy"] else "alerts"
            found.append({"group": each["group"], "counted": unit, "count": count, "budget": budget})
    return sorted(found, key=lambda each: each["budget"] - each["count"])


def over_budget_notes(found: list[Summary], rule: Rule, where: str) -> list[str]:
    named = [f"{each['group']} ({each['count']:,} {each['counted']} for {each['budget']:,.1f})" for each in found]
    return [f"Far over their share of {rule.text} {where}: {listing(named, 5, str)}."] * bool(found)
