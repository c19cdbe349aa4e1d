"""The page of `run`: the decision from the test windows, and the controls and diagnostics from validation."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeval.curves.curve import Curve
from jaxeval.errors import InputError, listing
from jaxeval.report.call import Call
from jaxeval.report.models import blamed, by_interest, kind_text, model_lines, selection_lines
from jaxeval.report.page.decision import chosen_by
from jaxeval.report.page.explorer import explorer
from jaxeval.report.page.features import drawable, histograms, pair
from jaxeval.report.page.parts import Choice, Grid, Page, Prose, Section, from_terminal
from jaxeval.report.page.render import plotly_figure
from jaxeval.report.page.sweeps import UNMOVED, opening, points_of, where_and_when
from jaxeval.report.sweep import windows_text
from jaxeval.report.text import percent
from jaxeval.summary import Summary

if TYPE_CHECKING:
    from jaxeval.density.portrait import Portrait

#: So many of the most telling features get a histogram, and so many are paired.
_FEATURES, _PAIRED = 12, 3


def _basis(run: Summary) -> str:
    validation, point = run["validation"], run["validation"]["chosen"]
    whose = {"given": "the given", "validation": "their", "archive": "the archive's"}[run["base_rate_from"]]
    rate = f", for {whose} base rate of {percent(run['base_rate'])}" if validation["projected"] else ""
    where = f"on validation windows{rate}" if point and point["optimistic"] else "from the model"
    chose = chosen_by(validation["rule"], where) * bool(point)
    if not run["test"]:
        return f"{chose}There is no test set, so expect worse on new data. Measured on the same"
    later = "later " * (run["splitting"]["method"] == "time")
    return f"{chose}The figures here are from {later}test data that had no part in any choice. It has"


def _daily(run: Summary) -> float | None:
    """The windows of a day, from the validation part of a split by timestamps."""
    starts = [run["splitting"].get("starts", {}).get(part) for part in ("validation", "test")]
    if not all(isinstance(each, str) for each in starts):
        return None
    first, last = (np.datetime64(each.removesuffix("Z")) for each in starts)
    return run["validation"]["windows"] / float((last - first) / np.timedelta64(1, "D"))


def _odd(feature: Summary) -> bool:
    return not float(feature["usual_low"]) <= float(feature["value"]) <= float(feature["usual_high"])


def _windows(title: str, windows: list[Summary], *, alerting: bool = True) -> Iterator[Any]:
    def row(window: Summary) -> list[str]:
        place = [window.get("group"), window.get("time") or f"{window['file'] or ''} row {window['row']:,}".strip()]
        why = [blamed(each) for each in window["features"] if alerting or _odd(each)][:2]
        label = [window["label"] or "unverified"] if "label" in window else []
        words = "; ".join(why) or "Nothing stood out"
        return [", ".join(map(str, filter(None, place))), *label, f"{float(window['score']):,.1f}", words]

    if windows:
        labelled = "label" in windows[0]
        header = ["Window", *["Its label"] * labelled, "Score", "What looked most unusual"]
        yield Grid(header, [*map(row, windows)], (0, 1, 3) if labelled else (0, 2), title)


def _examples(run: Summary, top: list[Summary]) -> Iterator[Section]:
    part, found = "test" if run["test"] else "validation", run["diagnostics"]
    parts = [
        *_windows(f"The strongest alerts in {part}, one of each kind", top),
        *_windows("The worst false alerts in validation", found["false_alerts"]),
        *_windows("The missed faults in validation that look most healthy", found["missed"], alerting=False),
    ]
    if parts:
        yield Section("Why it alerts, and what it misses", parts)


def _model(run: Summary, portrait: "Portrait", names: list[str], advice: list[str]) -> Section:
    model = run["model"]
    parts: list[Any] = [Prose(f"It is a {kind_text(model)}, fitted to training windows that are not known as faults.")]
    parts += from_terminal(model_lines(model)) + from_terminal(selection_lines(model)) + [*map(Prose, advice)]
    if names:
        some = f" (the {len(names)} most telling of {len(model['features']):,})" * (len(names) < len(model["features"]))
        parts.append(Choice(f"Feature in validation{some}", {name: histograms(portrait, name) for name in names}))
    return Section("The model", parts)


def run_page(run: Summary, curves: list[Curve], portrait: "Portrait", top: list[Summary], call: Call) -> Page:
    """`curves` are of the validation windows, and then of any test windows."""
    validation, part = run["validation"], "test" if run["test"] else "validation"
    telling = (each["name"] for each in by_interest(run["diagnostics"]["features"]))
    names = [*islice((name for name in telling if drawable(portrait, name)), _FEATURES)]
    pairs = {
        " and ".join(both): [pair(portrait, both, run["model"]["threshold"])]
        for both in combinations(names[:_PAIRED], 2)
    }
    untouched = " So its figures differ from those above: the test windows must stay out of any choice."
    trying = [
        Prose(
            f"This part uses the validation data, which has {windows_text(validation)}" + untouched * bool(run["test"])
        ),
        explorer(
            curves[0],
            points_of(validation),
            call.scoring("test", "validation", "data"),
            [Choice("Two features", pairs)] * bool(pairs),
        ),
    ]
    advice = [note for note in run["notes"] if "a supervised model" in note]
    sections = [
        Section("Try another threshold", trying),
        *where_and_when(run[part], curves[-1], f"On the {part} windows, {UNMOVED}"),
        *_examples(run, top),
        _model(run, portrait, names, advice),
    ]
    notes = [note for note in run["notes"] if note not in advice]
    return Page("run", *opening(run[part], curves[-1], _basis(run), _daily(run)), notes, sections)


def feature_figure(portrait: "Portrait", feature: str, other: str | None, threshold: float | None) -> Any:
    features = portrait.density.shaping.features
    for name in filter(None, (feature, other)):
        if name not in features or not drawable(portrait, name) or feature == other:
            raise InputError(f"Cannot draw {name!r}. Name one or two that vary, of {listing(features)}.")
    return plotly_figure(pair(portrait, (feature, other), threshold) if other else histograms(portrait, feature)[-1])
