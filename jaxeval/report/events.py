"""Incidents, episodes and devices in a terminal."""

from jaxeval.report.tables import Lines, line, table
from jaxeval.report.text import amount, counted, decimal, percent, span
from jaxeval.summary import Summary

_DEVICES = 10
_KEY = " (fp and tp count windows; AP is average precision)"


def lasting(found: Summary) -> str:
    windows = f"{amount(found['windows'])} window{'s' * (found['windows'] != 1)}"
    if not (seconds := found["seconds"]):
        return windows
    size, unit = next(
        (size, unit)
        for size, unit in [(86_400, "d"), (3600, "h"), (60, "min"), (1, "s")]
        if seconds >= 2 * size or size == 1
    )
    return f"{windows} ({seconds / size:.3g} {unit})"


def span_text(time: Summary) -> str:
    days = "" if time["days"] is None else f" over {amount(time['days'])} days"
    persist = (
        f" A window alerts when {time['persist'].replace('/', ' of the last ')} pass the threshold."
        if time["persist"]
        else ""
    )
    return f"{counted(time['incidents'], 'labelled incident')} on {counted(time['devices'], 'device')}{days}.{persist}"


def event_lines(events: Summary, time: Summary, labelled: bool) -> Lines:
    rows = []
    if events["total"]:
        recall = f"{percent(events['recall'])}, 95% interval {span(events['interval'])}"
        rows.append(["Incidents caught", f"{events['caught']:,} / {events['total']:,}", recall])
    if delay := events["delay"]:
        rows.append(["Delay, median", lasting(delay["median"]), f"worst {lasting(delay['worst'])}"])
    rate = "" if time["days"] is None else f"{amount(events['episodes_per_day'])} a day, fleet-wide"
    rows.append(["Alert episodes", f"{events['episodes']:,}", rate])
    if labelled:
        rate = (
            time["device_days"]
            and f"{amount(events['false_episodes_per_device_day'])} a device-day, of {amount(time['device_days'])}"
        )
        rows.append(["  false", f"{events['false_episodes']:,} / {events['episodes']:,}", rate or ""])
    if events["longest_episode"]:
        rows.append(["  longest", lasting(events["longest_episode"]), ""])
    if events["cooldown"]:
        rate = "" if time["days"] is None else f"{amount(events['pages_per_day'])} a day, "
        rows.append(["Pages", f"{events['pages']:,}", f"{rate}with a cooldown of {events['cooldown']}"])
        if labelled:
            rows.append(["  false", f"{events['false_pages']:,} / {events['pages']:,}", ""])
    rows.append(
        ["Time in alarm", percent(events["healthy_in_alarm"]), f"of {'healthy' if labelled else 'all'} windows"]
    )
    yield table(["Incidents and episodes", "", ""], rows, left=(0, 2))
    yield ""


def device_lines(sweep: Summary) -> Lines:
    groups, labelled = sweep["groups"], bool(sweep["faults"] + sweep["healthy"])
    shown = groups[:_DEVICES]
    columns: dict[str, list[object]] = {sweep["group"]: [each["group"] for each in shown]}

    def fractions(part: str, whole: str) -> list[object]:
        return [f"{each[part]:,} / {each[whole]:,}" for each in shown]

    if "caught" in shown[0]:
        columns |= {"incidents caught": fractions("caught", "incidents")} if labelled else {}
        columns["false episodes" if labelled else "episodes"] = [each["false_episodes"] for each in shown]
    if "tp" not in shown[0]:
        columns["windows"] = [each["windows"] for each in shown]
    elif labelled:
        columns |= {
            "fp / healthy": fractions("fp", "healthy"),
            "tp / faults": fractions("tp", "faults"),
        }
    else:
        columns["windows alerting"] = fractions("unverified_alerts", "unverified")
    columns |= {"AP": [decimal(each["average_precision"]) for each in shown]} if labelled else {}
    yield ""
    yield line(f"{counted(len(groups), 'device')}, the noisiest first{_KEY * labelled}:")
    yield table(list(columns), zip(*columns.values(), strict=True))
    if len(groups) > len(shown):
        yield line(f"... and {len(groups) - len(shown):,} more in --json and summary.json.")
