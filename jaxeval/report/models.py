"""A model in a terminal: its features, how it was chosen, and where it goes wrong."""

import shlex

from jaxeval.report.tables import Lines, line, table
from jaxeval.report.text import amount, counted, decimal, names
from jaxeval.summary import Summary

_FEATURES, _WINDOWS = 6, 3
_SEASONS = {"day": "daily", "week": "weekly"}


def kind_text(model: Summary) -> str:
    most = "up to " if model["groups"] and model["modes"] > 1 else ""
    mixture = f"mixture of {most}{counted(model['modes'], 'Gaussian')}"
    each = f" for each {model['group']}" if model["groups"] else ""
    each = f" with a {_SEASONS[model['season']['name']]} season{',' * bool(each)}{each}" if model["season"] else each
    return (mixture if model["kind"] == "mixture" else f"{model['kind']} Gaussian") + each


def _grouped(reasons: dict[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(name)
    return "; ".join(f"{names(some)} ({reason})" for reason, some in by_reason.items())


def feature_lines(found: Summary) -> Lines:
    yield line(f"Features ({len(found['features']):,}): {names(found['features'])}")
    if found["left_out"]:
        yield line(f"Left out: {_grouped(found['left_out'])}")


def model_lines(model: Summary) -> Lines:
    yield from feature_lines(model)
    if groups := model["groups"]:
        few = f", of which {groups['borrowing']:,} have under 1,000 windows and borrow from the fleet" * bool(
            groups["borrowing"]
        )
        yield line(
            f"{counted(groups['count'], 'device')}{few}. A score is the log-density less the device's usual one."
        )
    if season := model["season"]:
        zone = f"in {season['timezone']}" if season["timezone"] else "as written"
        yield line(f"The baseline follows the time of {season['name']} in column {season['time']}, {zone}.")
    for name, formula in model["derived"].items():
        yield line(f"Derived: {name} = {formula}")
    if model["transforms"]:
        yield line(f"Transformed: {_grouped({name: each['name'] for name, each in model['transforms'].items()})}")
    if model["constant"]:
        yield line(f"Constant in training, so any change is penalised: {names(model['constant'])}")
    if model["sample"]:
        which = "" if model["kind"] == "mixture" or model["groups"] else " among those with missing cells"
        yield line(f"It rests on a sample of {counted(model['sample'], 'window')}{which}; --sample changes that.")
    if model["trimmed"] is not None:
        fitted = model["training"]["healthy"] + model["training"]["unverified"]
        among = (
            "sampled"
            if (model["kind"] == "mixture" or model["groups"]) and model["sample"]
            else f"of {fitted:,} training"
        )
        yield line(f"The robust fit left out {model['trimmed']:,} {among} windows as likely faults.")


def selection_lines(model: Summary) -> Lines:
    if (selection := model["selection"]) is None:
        return
    judged, by_labels = selection["judged"], selection["by"] == "labels"
    yield ""
    yield line(
        f"Candidates, fitted to {counted(selection['fitted'], 'window')} and judged on {judged['healthy']:,} others"
        + (f" and {counted(judged['faults'], 'fault')}:" if by_labels else ":")
    )
    rows = []
    for each in selection["candidates"]:
        name = f"mixture of {each['modes']}" if each["kind"] == "mixture" else each["kind"]
        name += f", {_SEASONS[each['season']]}" if each.get("season") else ""
        name += "".join(f", {each[what]} {what}" for what in ("transformed", "dropped") if each[what])
        fit = "" if each["log_likelihood"] is None else f"{each['log_likelihood']:,.2f}"
        found = (
            [decimal(each["average_precision"]), f"{each['noise']:.3f}" if each["noise"] else ""] if by_labels else []
        )
        rows.append([name, fit, *found, "chosen" * each["chosen"]])
    yield table(["", "median log-likelihood", *["average precision", "noise"] * by_labels, ""], rows)
    yield line(selection["reason"])
    if selection["not_tried"]:
        yield line(f"Not tried on so many features or devices: {names(selection['not_tried'])}.")
    if selection["dropped"]:
        yield line(
            f"Dropped, since the labelled faults stand out more without: {names(selection['dropped'])}. "
            "A new kind of fault that shows only there will be missed; --no-drop keeps them.",
            "bold",
        )


def by_interest(features: list[Summary]) -> list[Summary]:
    """Those that best separate faults first or, without faults, those least like a Gaussian."""
    return sorted(features, key=lambda each: (-(each["roc_auc"] or 0), -(each["before"] or {"gap": 0})["gap"]))


def _features(features: list[Summary]) -> Lines:
    labelled = any(each["roc_auc"] is not None for each in features)

    def gap(each: Summary, when: str) -> str:
        return f"{each[when]['gap']:.3f}" if each[when] else "constant"

    shown = by_interest(features)[:_FEATURES]
    changed = any(each["transform"] for each in shown)
    rows = [
        [each["name"], gap(each, "before")]
        + [f"{gap(each, 'after')} ({each['transform']})" if each["transform"] else ""] * changed
        + [decimal(each["roc_auc"]), each["faults_are"] or ""] * labelled
        for each in shown
    ]
    yield line(f"The features {'that best separate faults' if labelled else 'least like a Gaussian'} in validation:")
    yield table(["", "gap from a Gaussian", *["transformed"] * changed, *["ROC area", "faults are"] * labelled], rows)


def blamed(feature: Summary) -> str:
    value, low, high = (float(feature[name]) for name in ("value", "usual_low", "usual_high"))
    usual = f"usually {amount(low)} to {amount(high)}"
    return f"{feature['feature']} {amount(value)} ({usual}{', but odd beside the others' * (low <= value <= high)})"


def _windows(title: str, windows: list[Summary], why: bool) -> Lines:
    if windows:
        yield line(title)
    for window in windows[:_WINDOWS]:
        place = f"{window['file']} row {window['row']:,}" if window["file"] else f"row {window['row']:,}"
        most = f", most from {blamed(window['features'][0])}" if why and window["features"] else ""
        yield line(f"  {place}: score {float(window['score']):,.1f}{most}")


def diagnosis_lines(found: Summary) -> Lines:
    yield from _features(found["features"])
    yield from _windows("The worst false alerts there:", found["false_alerts"], why=True)
    yield from _windows("The missed faults that look most healthy:", found["missed"], why=False)
    for each in found["suggestions"]:
        option, (low, high) = shlex.quote(f"{each['name']} = {each['formula']}"), map(float, each["limits"])
        yield line(
            f"Try --derive {option}: {each['caught']:,} of {counted(each['missed'], 'missed fault')} lie outside "
            f"{amount(low)} to {amount(high)}, and {each['false_alerts']:,} of {each['healthy']:,} healthy windows."
        )
