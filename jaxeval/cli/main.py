"""The `jaxeval` command. Jobs are imported when called, so that help and usage errors are quick."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxeval
from jaxeval.cli import options as o
from jaxeval.cli.options import text
from jaxeval.defaults import (
    AUDIT_SIZE,
    BACKTEST_MEMORY,
    BACKTEST_RULE,
    CURVE_POINTS,
    DEFAULT_MEMORY,
    SETTLE,
    SYNTH_WINDOWS,
    WINDOWS_MEMORY,
)
from jaxeval.execution import process
from jaxeval.report.text import safe

app = typer.Typer(
    help="Fit Gaussian densities to monitoring windows and sweep every alert threshold exactly.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _call(job: str, arguments: dict[str, Any]) -> None:
    """Runs the job of this name with a command's arguments, and prints its result."""
    as_json = arguments.pop("json")
    try:
        result = getattr(jaxeval, job)(**arguments)
    except (jaxeval.InputError, OSError, MemoryError) as error:
        print(f"Error: {safe(error)}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, jaxeval.InputError) else 1) from None
    if as_json:
        from jaxeval.summary import to_json

        sys.stdout.write(to_json(result.to_dict()))
    else:
        from jaxeval.report import terminal

        summary = result.preview()
        terminal.show(job, summary, summary.get("path", arguments.get("out")))


def _version(asked: bool) -> None:
    if asked:
        print(f"jaxeval {jaxeval.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None: ...


@app.command()
def run(
    data: o.Data,
    label: o.MaybeLabel = None,
    out: Annotated[str | None, text("DIR", "Where to write the model, summary, curve, alerts and report.")] = None,
    validation: Annotated[
        list[str] | None, text("DATA", "Choose the threshold on this, and fit on all of DATA.")
    ] = None,
    test: Annotated[list[str] | None, text("DATA", "Measure the threshold on this.")] = None,
    choose: Annotated[str | None, text("RULE", f"{o.RULES} Default: f1, or fpr=0.001 under 5 incidents.")] = None,
    base_rate: o.BaseRate = None,
    weight: o.Weight = None,
    fault_type: o.FaultType = None,
    beta: o.Beta = None,
    kind: o.Kind = "auto",
    transform: o.Transform = None,
    derive: o.Derive = None,
    robust: o.Robust = False,
    drop: o.Drop = True,
    sample: o.Sample = None,
    features: o.Features = None,
    exclude: o.Exclude = None,
    positive: o.Positive = None,
    group: o.Group = None,
    time: o.Time = None,
    every: o.Every = None,
    persist: o.Persist = None,
    cooldown: o.Cooldown = None,
    season: o.Season = None,
    timezone: o.Timezone = None,
    pooled: o.Pooled = False,
    split: Annotated[str, Option(metavar="auto|time|random", help="auto: by time if there is a time column.")] = "auto",
    seed: Annotated[int, Option(metavar="N", help="Seeds the random split, samples and mixtures.")] = 0,
    curve_points: o.CurvePoints = str(CURVE_POINTS),
    report: o.Report = True,
    memory: o.Memory = DEFAULT_MEMORY,
    where: o.Where = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Split, fit, choose a threshold and test it."""
    _call("run", dict(locals()))


@app.command()
def fit(
    data: o.Data,
    out: Annotated[str, text("MODEL", "The model file to write.")],
    label: Annotated[str | None, text("COL", "Windows marked as faults in this column are not fitted.")] = None,
    kind: o.Kind = "diagonal",
    transform: o.Transform = None,
    derive: o.Derive = None,
    robust: o.Robust = False,
    drop: o.Drop = True,
    sample: o.Sample = None,
    features: o.Features = None,
    exclude: o.Exclude = None,
    positive: o.Positive = None,
    group: o.Group = None,
    time: o.Time = None,
    every: o.Every = None,
    persist: o.Persist = None,
    cooldown: o.Cooldown = None,
    season: o.Season = None,
    timezone: o.Timezone = None,
    pooled: o.Pooled = False,
    seed: Annotated[int, Option(metavar="N", help="Seeds samples and mixtures.")] = 0,
    where: o.Where = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Fit a density to healthy windows."""
    _call("fit", dict(locals()))


@app.command()
def score(
    data: o.Data,
    model: Annotated[str, text("FILE", "A model from fit or run.")],
    out: Annotated[str, text("FILE.parquet", "The file to write.")],
    keep: Annotated[
        list[str] | None, text("COLS", "Comma-separated names or globs to copy, such as the label.")
    ] = None,
    threshold: o.Threshold = None,
    epsilon: o.Epsilon = None,
    explain: Annotated[int | None, text("K", "Name the K features that most lowered each score.")] = None,
    group: o.Group = None,
    time: o.Time = None,
    every: o.Every = None,
    persist: o.Persist = None,
    cooldown: o.Cooldown = None,
    where: o.Where = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Write each window's log-density, and whether it alerts."""
    _call("score", dict(locals()))


@app.command()
def sweep(
    data: o.Data,
    label: o.MaybeLabel = None,
    model: o.Model = None,
    score: o.Score = None,
    anomalous: o.Anomalous = None,
    out: Annotated[str | None, text("DIR", "Where to write the summary, curve and report.")] = None,
    group: o.Group = None,
    time: o.Time = None,
    every: o.Every = None,
    persist: o.Persist = None,
    cooldown: o.Cooldown = None,
    choose: o.Choose = "f1",
    base_rate: o.BaseRate = None,
    weight: o.Weight = None,
    fault_type: o.FaultType = None,
    beta: o.Beta = None,
    threshold: Annotated[list[str] | None, text("T", "Also count at this threshold. Repeatable.")] = None,
    epsilon: Annotated[list[str] | None, text("E", "Also count at the threshold log E. Repeatable.")] = None,
    thresholds: Annotated[str | None, text("FILE", "Also count at these thresholds, one a line.")] = None,
    positive: o.Positive = None,
    curve_points: o.CurvePoints = str(CURVE_POINTS),
    report: o.Report = True,
    memory: o.Memory = DEFAULT_MEMORY,
    where: o.Where = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Count hits and false alerts at every threshold."""
    _call("sweep", dict(locals()))


@app.command()
def backtest(
    data: o.Data,
    time: Annotated[str | None, text("COL", "The time column. Default: the sole timestamp column.")] = None,
    refit_every: Annotated[str, Option(metavar="1d", help="The length of a period.")] = "1d",
    label: o.MaybeLabel = None,
    choose: o.Choose = BACKTEST_RULE,
    out: Annotated[str | None, text("DIR", "Where to write the latest model, summary, alerts and report.")] = None,
    train_span: Annotated[str | None, text("28d", "Fit on this much of the past. Default: all of it.")] = None,
    choose_span: Annotated[
        str | None, text("7d", "Choose thresholds on this much. Default: 7d, or more if the rule needs it.")
    ] = None,
    warm_up: Annotated[
        str | None, text("4d", "What comes before the first measured period. Default: about 4d.")
    ] = None,
    settle: Annotated[str, Option(metavar="3d", help="After this much alarm, take it for a new baseline.")] = SETTLE,
    base_rate: o.BaseRate = None,
    kind: o.Kind = "diagonal",
    transform: o.Transform = None,
    derive: o.Derive = None,
    robust: o.Robust = False,
    sample: o.Sample = None,
    features: o.Features = None,
    exclude: o.Exclude = None,
    positive: o.Positive = None,
    group: o.Group = None,
    every: o.Every = None,
    persist: o.Persist = None,
    cooldown: o.Cooldown = None,
    season: o.Season = None,
    timezone: o.Timezone = None,
    pooled: o.Pooled = False,
    seed: Annotated[int, Option(metavar="N", help="Seeds samples and mixtures.")] = 0,
    report: o.Report = True,
    memory: Annotated[str, Option(metavar="SIZE", help="Windows beyond this wait in TMPDIR.")] = BACKTEST_MEMORY,
    where: o.Where = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Refit period by period, and count what would have paged."""
    _call("backtest", dict(locals()))


@app.command()
def ledger(
    tp: Annotated[str | None, text("N", "Faults that alert.")] = None,
    fp: Annotated[str | None, text("N", "Healthy windows that alert.")] = None,
    fn: Annotated[str | None, text("N", "Faults that stay quiet.")] = None,
    tn: Annotated[str | None, text("N", "Healthy windows that stay quiet.")] = None,
    recall: Annotated[str | None, text("R", "Instead of counts: the share of faults that alert.")] = None,
    fpr: Annotated[str | None, text("F", "Instead of counts: the share of healthy windows that alert.")] = None,
    base_rate: o.BaseRate = None,
    precision: Annotated[str | None, text("P", "Find the FPR that this precision needs.")] = None,
    beta: o.Beta = None,
    json: o.Json = False,
) -> None:
    """Work out every figure from four counts, or from rates."""
    _call("ledger", dict(locals()))


@app.command()
def compare(
    data: o.Data,
    label: o.Label,
    model: Annotated[list[str] | None, text("FILE", "A model. Repeatable.")] = None,
    score: Annotated[list[str] | None, text("COL:high|low", "A column and its anomalous end. Repeatable.")] = None,
    out: o.SummaryOut = None,
    choose: o.Choose = "f1",
    base_rate: o.BaseRate = None,
    weight: o.Weight = None,
    positive: o.Positive = None,
    report: o.Report = True,
    memory: o.Memory = DEFAULT_MEMORY,
    where: o.Where = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Sweep several detectors in one read, and say which differences are real."""
    _call("compare", dict(locals()))


@app.command()
def drift(
    before: Annotated[str, Argument(metavar="BEFORE", help="The earlier period: a file, folder or quoted glob.")],
    after: Annotated[str, Argument(metavar="AFTER", help="The later period.")],
    label: Annotated[str | None, text("COL", "The column that marks faults, to explain precision too.")] = None,
    model: o.Model = None,
    score: o.Score = None,
    anomalous: o.Anomalous = None,
    group: o.Group = None,
    time: Annotated[str | None, text("COL", "The time column, if the model needs one under another name.")] = None,
    threshold: o.Threshold = None,
    epsilon: o.Epsilon = None,
    out: o.SummaryOut = None,
    weight: o.Weight = None,
    positive: o.Positive = None,
    report: o.Report = True,
    memory: o.Memory = DEFAULT_MEMORY,
    where: o.Where = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Say what moved between two periods, and what that does to alerts and precision."""
    _call("drift", dict(locals()))


@app.command()
def audit(
    data: o.Data,
    label: o.Label,
    out: Annotated[str, text("FILE.parquet", "The file to write.")],
    model: o.Model = None,
    score: o.Score = None,
    anomalous: o.Anomalous = None,
    size: Annotated[int, Option(metavar="N", help="How many windows to check.")] = AUDIT_SIZE,
    seed: Annotated[int, Option(metavar="N", help="Seeds the draw.")] = 0,
    positive: o.Positive = None,
    memory: o.Memory = DEFAULT_MEMORY,
    where: o.Where = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Draw unverified windows to check, so that recall can be estimated."""
    _call("audit", dict(locals()))


@app.command()
def windows(
    data: Annotated[
        list[str], Argument(metavar="READINGS", help="Parquet, Arrow or CSV: files, folders, globs or URIs.")
    ],
    time: Annotated[str, text("COL", "The time of each reading.")],
    out: Annotated[str, text("DIR", "The folder to write windows.parquet into.")],
    group: Annotated[str | None, text("COL", "The device of each reading; `file` makes each file one.")] = None,
    every: Annotated[str, Option(metavar="5m", help="The length of a window.")] = "5m",
    aggregate: Annotated[
        list[str] | None, text("[COLS=]NAME", "mean (default), min, max, sum, count, std, median, first, last or p99.")
    ] = None,
    metric: Annotated[str | None, text("COL", "In a long table, each reading's metric. Default: metric.")] = None,
    value: Annotated[str | None, text("COL", "In a long table, each reading's value. Default: value.")] = None,
    label: Annotated[str | None, text("COL", "A window is a fault if any of its readings is.")] = None,
    positive: o.Positive = None,
    incidents: Annotated[str | None, text("FILE", "Label from a table of start, end and perhaps the device.")] = None,
    timezone: Annotated[str | None, text("ZONE", "Where times without offsets were taken, and days begin.")] = None,
    time_format: Annotated[str | None, text("FORMAT", "The layout of times in CSV, such as '%d/%m/%Y %H:%M'.")] = None,
    features: o.Features = None,
    exclude: o.Exclude = None,
    where: o.Where = None,
    memory: Annotated[str, Option(metavar="SIZE", help="Grouping beyond this spills to TMPDIR.")] = WINDOWS_MEMORY,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Turn raw readings into one row for each device and interval."""
    _call("windows", dict(locals()))


@app.command()
def synth(
    out: Annotated[str, text("DIR", "The folder to write synthetic-fleet.parquet into.")],
    windows: Annotated[int, Option(metavar="N", help="Rows in all.")] = SYNTH_WINDOWS,
    features: Annotated[int, Option(metavar="D", help="Sensors.")] = 12,
    devices: Annotated[int | None, text("N", "Default: one per two weeks of windows, and at least 4.")] = None,
    fault_rate: Annotated[float, Option(metavar="P", help="About this share of windows are faults.")] = 0.01,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same data.")] = 0,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Make up a fleet of servers to try things on."""
    _call("synth", dict(locals()))


def main() -> None:
    process.own()
    app(prog_name="jaxeval")
