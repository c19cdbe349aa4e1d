"""Each job's summary in a terminal."""

from rich.console import Console
from rich.text import Text

from jaxeval.report.backtest import backtest_lines
from jaxeval.report.contrasts import compare_lines, drift_lines
from jaxeval.report.ledger import ledger_lines
from jaxeval.report.models import feature_lines, kind_text, model_lines, selection_lines
from jaxeval.report.sweep import run_lines, sweep_lines
from jaxeval.report.tables import Lines, line, table
from jaxeval.report.text import amount, counted, percent
from jaxeval.summary import Summary


def fit_lines(model: Summary) -> Lines:
    windows = model["training"]
    fitted = counted(windows["healthy"] + windows["unverified"], "window")
    yield line(
        f"Fitted a {kind_text(model)} to {fitted} ({windows['healthy']:,} healthy, "
        f"{windows['unverified']:,} unverified), leaving out {counted(windows['anomalous'], 'fault')}.",
        "bold",
    )
    yield from model_lines(model)
    yield from selection_lines(model)


def score_lines(result: Summary) -> Lines:
    scored = result["windows"] - result["unscored"]
    yield line(f"Scored {scored:,} of {counted(result['windows'], 'window')}.", "bold")
    if result["unscored"]:
        yield line(f"{result['unscored']:,} have no cell present: their score is NaN and they never alert.")
    if result["alerts"] is None:
        yield line("No alert column: the model has no threshold. Give --threshold for one.")
    else:
        share = percent(result["alerts"] / scored if scored else None)
        yield line(f"{result['alerts']:,} / {scored:,} alert ({share}) at score < {result['threshold']}.")
    if result["pages"] is not None:
        yield line(f"After the cooldown they make {counted(result['pages'], 'page')}.")


def synth_lines(made: Summary) -> Lines:
    yield line(
        f"Made up {counted(made['windows'], 'synthetic window')} of {counted(made['features'], 'sensor')} on "
        f"{counted(made['devices'], 'device')}; {made['faults']:,} are faults (column `fault`)."
    )


def windows_lines(made: Summary) -> Lines:
    faults = "" if made["label"] is None else f"; {made['faults']:,} are faults (column {made['label']})"
    yield line(
        f"Made {counted(made['windows'], 'window')} of {made['every_seconds']:g} s on "
        f"{counted(made['devices'], 'device')} from {counted(made['readings'], 'reading')}{faults}.",
        "bold",
    )
    yield from feature_lines(made)


def audit_lines(audit: Summary) -> Lines:
    yield line(f"Drew {audit['sampled']:,} of {counted(audit['unverified'], 'unverified window')} to check.", "bold")
    rows = [[each["windows"], each["sampled"], amount(each["windows"] / each["sampled"])] for each in audit["strata"]]
    yield table(["windows, most anomalous first", "drawn", "weight"], rows, left=())
    yield line(
        f"They follow the {counted(audit['verified'], 'verified window')} in the file. Fill in every null in its "
        f"column {audit['label']}, then sweep it with --score score --anomalous {audit['anomalous']} --weight weight."
    )


VIEWS = {
    "audit": audit_lines,
    "backtest": backtest_lines,
    "compare": compare_lines,
    "drift": drift_lines,
    "fit": fit_lines,
    "ledger": ledger_lines,
    "run": run_lines,
    "score": score_lines,
    "sweep": sweep_lines,
    "synth": synth_lines,
    "windows": windows_lines,
}


def show(job: str, summary: Summary, wrote: object) -> None:
    console = Console(highlight=False)
    closing = [f"Note: {note}" for note in summary.get("notes", [])]
    if "device" in summary:
        cluster = "" if summary["workers"] is None else f", in {counted(summary['workers'], 'worker')}"
        closing.append(f"Device: {summary['device']}{cluster}")
    if wrote is not None:
        closing.append(f"Wrote {wrote}")
    for each in [*VIEWS[job](summary), *([""] if closing else []), *map(line, closing)]:
        console.print(each, soft_wrap=isinstance(each, Text))
