"""Sweeps and runs in a terminal."""

from jaxeval.report.events import device_lines, event_lines, span_text
from jaxeval.report.ledger import TITLES, point_lines
from jaxeval.report.models import diagnosis_lines, kind_text, model_lines, selection_lines
from jaxeval.report.tables import Lines, line, table
from jaxeval.report.text import amount, counted, decimal, percent, span
from jaxeval.summary import Summary


def windows_text(sweep: Summary) -> str:
    text, verified = counted(sweep["windows"], "window"), sweep["faults"] + sweep["healthy"]
    text += f": {counted(sweep['faults'], 'fault')}, {sweep['healthy']:,} healthy" if verified else ""
    if sweep["unverified"]:
        text += f", {sweep['unverified']:,} unverified"
    if sweep["unscored"]:
        text += f", {sweep['unscored']:,} unscored ({counted(sweep['unscored_faults'], 'fault')} among them)"
    how = "weighted" if sweep["weighted"] else f"{sweep['faults']:,} / {verified:,}"
    return f"{text}. Base rate {percent(sweep['base_rate'])} ({how})." if verified else f"{text}."


def _area(figures: Summary, name: str) -> str:
    if figures[name] is None:
        return f"undefined ({figures['undefined'][name]})"
    return f"{figures[name]:.6f} ({span(figures['intervals'][name], decimal)})"


def _areas(sweep: Summary) -> Lines:
    if sweep["faults"] + sweep["healthy"]:
        yield line(f"ROC area {_area(sweep, 'roc_auc')}, average precision {_area(sweep, 'average_precision')}.")
    if (expected := sweep["projected"]) and expected["base_rate"] != sweep["base_rate"]:
        rate = percent(expected["base_rate"])
        yield line(f"At a base rate of {rate}, expect average precision {_area(expected, 'average_precision')}.")


def alert_text(summary: Summary, threshold: object) -> str:
    """With every digit, so that a copy gives the same counts."""
    return f"score {'<' if summary['anomalous'] == 'low' else '>'} {threshold}"


def _threshold(sweep: Summary, where: str) -> Lines:
    if (point := sweep["chosen"]) is None:
        yield line(f"Rule {sweep['rule']} chose no threshold: {sweep['undefined']['chosen']}.", "bold")
        if sweep["nearest"]:
            yield line(f"That one alerts when {alert_text(sweep, sweep['nearest']['threshold'])}.")
        return
    yield line(f"Alert when {alert_text(sweep, point['threshold'])}", "bold")
    yield line(f"Chosen by {sweep['rule']} {where if point['optimistic'] else 'from the model alone'}.")
    if sweep["healthy"] and not point["tn"] and not point["unverified_quiet"]:
        yield line("It alerts on every healthy window there: these scores do not single out the faults.", "bold")


def _outcome(sweep: Summary, whose: str) -> Lines:
    if not (point := sweep["chosen"] or sweep["nearest"]):
        return
    yield ""
    if point["events"]:
        yield from event_lines(point["events"], sweep["time"], bool(sweep["faults"] + sweep["healthy"]))
    yield from point_lines(point)
    if (target := sweep["target"]) and target["figure"] == "alerts_per_day" and target["measured"] is not None:
        yield ""
        yield line(
            f"Pages a day: {target['asked']:g} asked for, {amount(target['measured'])} measured on {whose}.", "bold"
        )
    elif target and target["measured"] is not None:
        name = (
            TITLES[target["figure"]][0]
            if target["figure"] in TITLES
            else target["figure"].replace("_", " ").capitalize()
        )
        how = "expected from" if target["figure"] == "precision" and point["projected"] else "measured on"
        yield ""
        yield line(
            f"{name}: {percent(target['asked'])} asked for, "
            f"{percent(target['measured'])} ({span(target['interval'])}) {how} {whose}.",
            "bold",
        )
    if cost := sweep["cost"]:
        rate = ", with healthy windows scaled to the base rate" if point["projected"] else ""
        yield ""
        yield line(f"Cost {amount(cost['chosen'])}, against {amount(cost['never_alerting'])} for never alerting{rate}.")


def points_lines(sweep: Summary) -> Lines:
    shown, more = sweep["points"], sweep["more_points"]
    first = shown[0]
    cells, ratios = ["tp", "fp", "fn", "tn"], ["recall", "precision", "fpr"]
    if not any(first[name] for name in cells):
        cells, ratios = [], []
    columns: dict[str, list[object]] = {"threshold": [f"{float(point['threshold']):.8g}" for point in shown]}
    columns |= {name: [point[name] for point in shown] for name in cells}
    columns |= {name.replace("fpr", "FPR"): [percent(point[name]) for point in shown] for name in ratios}
    if first["events"]:
        columns["incidents caught"] = [
            f"{point['events']['caught']:,} / {point['events']['total']:,}" for point in shown
        ]
        columns["false episodes"] = [point["events"]["false_episodes"] for point in shown]
    if first["projected"]:
        title = f"precision at {percent(first['projected']['base_rate'])}"
        columns[title] = [percent(point["projected"] and point["projected"]["precision"]) for point in shown]
    if first["unverified_alerts"] + first["unverified_quiet"]:
        columns["unverified alerts"] = [point["unverified_alerts"] for point in shown]
    made = table(list(columns), zip(*columns.values(), strict=True), left=())
    made.padding = (0, 0)
    yield made
    if more:
        yield line(f"... and {more:,} more in --json and summary.json.")


def sweep_lines(sweep: Summary) -> Lines:
    if sweep["time"]:
        yield line(span_text(sweep["time"]))
    yield line(windows_text(sweep))
    yield from _areas(sweep)
    yield ""
    rate = f" at a base rate of {percent(sweep['projected']['base_rate'])}" if sweep["projected"] else ""
    yield from _threshold(sweep, f"on these same windows{rate}, so the figures are optimistic")
    yield from _outcome(sweep, "these windows")
    if sweep["groups"]:
        yield from device_lines(sweep)
    if sweep["points"]:
        yield ""
        yield from points_lines(sweep)


def _split(run: Summary) -> Lines:
    how = run["splitting"]
    yield line(
        {
            "time": f"Split by time in column {how.get('time')}",
            "random": f"Split at random within each class, seed {how.get('seed')}",
            "given": "Split as given",
        }[how["method"]]
        + (". Faults in train are not fitted." if run["split"]["train"]["anomalous"] else ".")
    )
    header = ["", "healthy", "faults", "unverified"]
    rows = [[part, *counts.values()] for part, counts in run["split"].items() if any(counts.values())]
    if how["method"] == "time":
        header += ["incidents", "from"]
        rows = [[*row, how["incidents"][row[0]], how["starts"].get(row[0], "")] for row in rows]
    yield table(header, rows, left=(0, 5))


def run_lines(run: Summary) -> Lines:
    yield line(f"Model: a {kind_text(run['model'])}", "bold")
    yield from model_lines(run["model"])
    yield ""
    yield from _split(run)
    yield from selection_lines(run["model"])
    yield ""
    yield from diagnosis_lines(run["diagnostics"])
    yield ""
    whose = {"given": "given", "validation": "validation data's", "archive": "archive's"}[run["base_rate_from"]]
    rate = f", at the {whose} base rate of {percent(run['base_rate'])}" if run["base_rate"] else ""
    yield from _threshold(run["validation"], f"on validation{rate}")
    part = "test" if run["test"] else "validation"
    yield ""
    yield line(f"{part.title()}, {windows_text(run[part])}")
    if run[part]["time"]:
        yield line(span_text(run[part]["time"]))
    yield from _areas(run[part])
    yield from _outcome(run[part], "the test windows" if run["test"] else "the windows that chose it")
    if run[part]["groups"]:
        yield from device_lines(run[part])
