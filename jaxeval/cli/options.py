"""The options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option


def text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, show_default=False)


Data = Annotated[
    list[str],
    Argument(metavar="DATA", help="Parquet, Arrow or CSV: files, folders, globs or URIs.", show_default=False),
]
Label = Annotated[str, text("COL", "The column that marks faults. Null means unverified.")]
MaybeLabel = Annotated[
    str | None, text("COL", "The column that marks faults. Not needed for fpr=, sigma= or alerts-per-day=.")
]
Model = Annotated[str | None, text("FILE", "Score with this model. A saved score file needs none.")]
Score = Annotated[str | None, text("COL", "Take another detector's scores from this column.")]
Anomalous = Annotated[str | None, text("high|low", "Which end of --score is anomalous.")]
RULES = (
    "f1, fbeta=2, precision=0.9, recall=0.99, fpr=0.001, cost=50:1 (miss:false alert), cost=COL:1, sigma=3, "
    "alerts-per-day=20 or incident-recall=0.9."
)
Choose = Annotated[str, Option(metavar="RULE", help=RULES)]
BaseRate = Annotated[str | None, text("P", "The share of faults in deployment, to project to.")]
Weight = Annotated[str | None, text("COL", "How many windows each row of a sampled archive stands for.")]
FaultType = Annotated[str | None, text("COL", "Give recall for each value of this column.")]
Beta = Annotated[str | None, text("B", "The beta of the F-beta that is shown. Default: the rule's, or 2.")]
Threshold = Annotated[str | None, text("T", "Alert when score < T. Default: the model's.")]
Epsilon = Annotated[str | None, text("E", "Alert when density < E.")]
SummaryOut = Annotated[str | None, text("DIR", "Where to write the summary and report.")]
Where = Annotated[
    list[str] | None, text("CONDITION", "Read only these rows, as in \"time >= '2026-03-01'\". Repeatable.")
]
Positive = Annotated[str | None, text("VALUE", "The label values that mean a fault; all others are healthy.")]
Features = Annotated[list[str] | None, text("COLS", "Comma-separated names or globs. Default: the numeric columns.")]
Exclude = Annotated[list[str] | None, text("COLS", "Comma-separated names or globs to leave out.")]
Kind = Annotated[str, Option("--kind", metavar="KIND", help="diagonal, full, mixture, or auto to try them all.")]
Transform = Annotated[
    list[str] | None,
    text("[COLS=]NAME", "auto, none, log, log1p, sqrt, box-cox or yeo-johnson, as in 'latency*=log'. Repeatable."),
]
Derive = Annotated[list[str] | None, text("NAME=FORMULA", "Add a feature, as in 'load = cpu / requests'. Repeatable.")]
Robust = Annotated[bool, Option("--robust", help="Leave out training windows that look like faults, up to 15%.")]
Drop = Annotated[bool, Option("--drop/--no-drop", help="Let auto drop features that clearly hide labelled faults.")]
Sample = Annotated[int | None, text("N", "Windows that mixtures and choices rest on. Default: up to 20,000.")]
Time = Annotated[str | None, text("COL", "The time column, for figures on incidents and alert episodes.")]
Group = Annotated[str | None, text("COL", "The column or partition key that tells devices apart.")]
Pooled = Annotated[bool, Option("--pooled", help="With --group, fit one model for all devices and not one each.")]
Every = Annotated[str | None, text("5m", "The windows' spacing; over 1.5 times it is a gap. Default: the usual one.")]
Persist = Annotated[str | None, text("K/N", "Alert when K of a device's last N windows pass the threshold.")]
Cooldown = Annotated[str | None, text("1h", "A device's alerts that are closer than this make one page.")]
Season = Annotated[str | None, text("day|week|none", "Follow the time of day or week. Default: none; auto tries all.")]
Timezone = Annotated[str | None, text("ZONE", "Whose clock the days follow. Default: the time column's, or UTC.")]
CurvePoints = Annotated[str, Option(metavar="N|all", help="The most rows in curve.parquet.")]
Report = Annotated[bool, Option("--report/--no-report", help="Write report.html into --out.")]
Memory = Annotated[str, Option(metavar="SIZE", help="Scores beyond this are spilled to TMPDIR.")]
Device = Annotated[str, Option(metavar="auto|cpu|gpu", help="auto: a GPU only where it should pay.")]
Scheduler = Annotated[str | None, text("ADDRESS", "Run on this Dask cluster, such as tcp://HOST:8786.")]
Threads = Annotated[int | None, text("N", "Default: one per core.")]
Json = Annotated[bool, Option("--json", help="Print only the summary, as JSON.")]
