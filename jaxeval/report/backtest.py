"""A backtest in a terminal."""

from collections.abc import Callable

from jaxeval.report.events import lasting
from jaxeval.report.models import blamed, kind_text
from jaxeval.report.moves import move_text
from jaxeval.report.tables import Lines, line, table
from jaxeval.report.text import amount, counted, percent, span
from jaxeval.summary import Summary

_DEVICES, _SHIFTS, _MOVES = 10, 10, 3
_FIGURES = {"fpr": "FPR", "alerts_per_day": "Pages a day"}


def _of(part: int, whole: int) -> str:
    return f"{part:,} / {whole:,} ({percent(part / whole if whole else None)})"


def policy_lines(backtest: Summary) -> Lines:
    labelled, events = bool(backtest["faults"] + backtest["healthy"]), backtest["events"]
    rows: dict[str, Callable[[Summary, Summary, Summary], str]] = {}
    if events["total"]:
        rows["Incidents caught"] = lambda own, events, point: _of(events["caught"], events["total"])
        rows["  95% interval"] = lambda own, events, point: span(events["interval"])
        for name in ("median", "worst"):
            rows[f"  delay, {name}"] = lambda own, events, point, name=name: (
                lasting(events["delay"][name]) if events["delay"] else ""
            )  # type: ignore[misc]
    rows["Pages on the median day"] = lambda own, events, point: amount(own["pages_per_day"]["median"])
    rows["  on the worst day"] = lambda own, events, point: amount(own["pages_per_day"]["worst"])
    if labelled:
        rows["False pages"] = lambda own, events, point: _of(events["false_pages"], events["pages"])
        if events["cooldown"]:
            rows["False episodes"] = lambda own, events, point: _of(events["false_episodes"], events["episodes"])
        rows["Precision, in windows"] = lambda own, events, point: _of(point["tp"], point["tp"] + point["fp"])
        rows["Recall, in windows"] = lambda own, events, point: _of(point["tp"], point["tp"] + point["fn"])
        rows["Healthy windows in alarm"] = lambda own, events, point: _of(point["fp"], point["fp"] + point["tn"])
    if backtest["unverified"]:
        title = "Unverified windows in alarm" if labelled else "Windows in alarm"
        rows[title] = lambda own, events, point: _of(point["unverified_alerts"], own["unverified"])
    rows["Longest episode"] = lambda own, events, point: (
        lasting(events["longest_episode"]) if events["longest_episode"] else ""
    )
    both = [(own, own["events"], own["ledger"]) for own in (backtest, backtest["fixed"])]
    yield table(
        ["", "refitting", "never refitting"], [[name, *(spell(*own) for own in both)] for name, spell in rows.items()]
    )


def promise_lines(backtest: Summary) -> Lines:
    if not (target := backtest["target"]):
        return
    figure = target["figure"]
    spell = (lambda value: "undefined" if value is None else amount(value)) if figure == "alerts_per_day" else percent
    yield ""
    yield line(
        f"{_FIGURES.get(figure, figure.replace('_', ' ').capitalize())}: {spell(target['asked'])} asked for, "
        f"{spell(target['measured'])} measured with refits "
        f"and {spell(backtest['fixed']['target']['measured'])} without.",
        "bold",
    )


def _devices(backtest: Summary) -> Lines:
    groups, labelled = backtest["groups"], bool(backtest["faults"] + backtest["healthy"])
    rows = [
        [each["group"], each["pages"], amount(each["pages_per_day"]["median"]), each["pages_per_day"]["worst"]]
        + [
            f"{each['caught']:,} / {each['incidents']:,}",
            "" if each["delay_seconds"] is None else f"{amount(each['delay_seconds'] / 60)} min",
            each["false_episodes"],
            percent(each["precision"]),
        ]
        * labelled
        for each in groups[:_DEVICES]
    ]
    yield ""
    yield line(f"{counted(len(groups), 'device')} with refits, the noisiest first:")
    yield table(
        [
            backtest["group"],
            "pages",
            "median day",
            "worst day",
            *["caught", "delay", "false episodes", "precision"] * labelled,
        ],
        rows,
    )
    if len(groups) > _DEVICES:
        yield line(f"... and {len(groups) - _DEVICES:,} more in --json and summary.json.")


def shift_lines(backtest: Summary) -> Lines:
    shifts = backtest["shifts"]
    yield ""
    yield line(
        f"{counted(len(shifts), 'baseline shift')}, taken for normal after a long alarm. If one was a fault, label it:"
        if shifts
        else "No baseline shift: no alarm lasted long enough to be taken for normal.",
        "bold" if shifts else "",
    )
    for each in shifts[:_SHIFTS]:
        whose, why = f"{each['group']}: " if each["group"] else "", ", ".join(map(blamed, each["features"][:2]))
        yield line(f"  {whose}{each['kind']} since {each['since']}, fitted from {each['fitted_from']}: {why}")
    if len(shifts) > _SHIFTS:
        yield line(f"... and {len(shifts) - _SHIFTS:,} more in --json and summary.json.")
    if moved := backtest["moved"]:
        yield line("From the first model to the latest, these moved most:")
        for each in moved[:_MOVES]:
            yield line(f"  {each['group'] + ': ' if each['group'] else ''}{each['feature']} {move_text(each)}")


def backtest_lines(backtest: Summary) -> Lines:
    schedule, model = backtest["schedule"], backtest["model"]
    past = (
        f"the last {counted(schedule['train_span_periods'], 'period')}"
        if schedule["train_span_periods"]
        else "all the past"
    )
    yield line(f"Model: a {kind_text(model)}, refitted on {past}, with thresholds by {backtest['rule']}.", "bold")
    yield line(
        f"Measured on {counted(backtest['windows'], 'window')} in {counted(len(backtest['periods']), 'period')} "
        f"({counted(len(backtest['days']), 'day')}) from {schedule['measured_from']}, after a warm-up of "
        f"{counted(schedule['warm_up_periods'], 'period')}. Each was scored before anything was learnt from it."
    )
    yield ""
    yield from policy_lines(backtest)
    yield from promise_lines(backtest)
    if backtest["groups"]:
        yield from _devices(backtest)
    yield from shift_lines(backtest)
    yield ""
    yield line(f"The latest model alerts when score < {model['threshold']}")
