"""Pages as HTML, and their charts as Plotly objects. Users' text is escaped wherever a template shows it."""

import platform
import sys
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from jaxeval.report.call import Call
from jaxeval.report.page.parts import Chart, Command, Grid, Page, Prose, Section, from_terminal
from jaxeval.report.page.plots import plain
from jaxeval.report.terminal import VIEWS
from jaxeval.report.text import counted, safe
from jaxeval.summary import MARK, Summary
from jaxeval.version import __version__

_ASSETS = Path(__file__).with_name("assets")
_LONGEST_NAME = 200


def _shown(value: object) -> object:
    return safe(value) if type(value) is str and not value.isprintable() else value


@cache
def _templates() -> Environment:
    made = Environment(
        loader=FileSystemLoader(_ASSETS),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    made.filters["runs"] = lambda parts: [(kind.__name__, list(some)) for kind, some in groupby(parts, type)]
    made.globals["asset"] = lambda name: Markup((_ASSETS / name).read_text("utf-8"))
    return made


def _repeat(call: Call, summary: Summary) -> Section:
    rows = [
        ["Input", f"{name[:_LONGEST_NAME]}: {counted(rows, 'row')}" + f" in {counted(files, 'file')}" * bool(files)]
        for name, files, rows in call.inputs
    ]
    rows.append(["Seed", str(call.seed)] if call.seed is not None else ["Seed", "none: this job takes no seed"])
    loaded = [f"{name} {sys.modules[name].__version__}" for name in ("jax", "numpy", "pyarrow") if name in sys.modules]
    rows.append(["Version", f"{MARK} {__version__}, with Python {platform.python_version()}, {', '.join(loaded)}"])
    rows.append(["Device", summary["device"] + (f", in {counted(n, 'worker')}" if (n := summary["workers"]) else "")])
    how = "Every option that is not named there had its default."
    how += " Any keys and settings in a URI are left out." * ("://" in str(call))
    return Section("To repeat this", [Command(str(call)), Prose(how), Grid([], rows, (0, 1))])


def write_page(path: Path, page: Page, call: Call, summary: Summary) -> None:
    """Plotly's script is copied from its package, which is never imported for that."""
    plotly = find_spec("plotly")
    assert plotly
    script = (Path(str(plotly.origin)).with_name("package_data") / "plotly.min.js").read_bytes()
    closing = [Section("Every figure", from_terminal(VIEWS[page.job](summary)), folded=True), _repeat(call, summary)]
    text = (
        _templates()
        .get_template("page.html")
        .render(
            page=page._replace(sections=page.sections + closing),
            subject=" and ".join(name[:_LONGEST_NAME] for name, files, _ in call.inputs if files),
            version=__version__,
        )
    )
    before, _, after = text.encode().rpartition(b"/* plotly.js */")
    path.write_bytes(before + script + after)


def fragment(job: str, summary: Summary) -> str:
    """For a notebook: words and tables, with no script."""
    notes = [Prose(f"Note: {note}") for note in summary.get("notes", [])]
    return _templates().get_template("notebook.html").render(parts=from_terminal(VIEWS[job](summary)) + notes)


def plotly_figure(chart: Chart) -> Any:
    from plotly.graph_objects import Figure

    layout = chart.figure["layout"]
    titled = {"title": {"text": plain(chart.title, 200)}, "margin": layout["margin"] | {"t": 80}}
    zooming = {name: layout[name] | {"fixedrange": False} for name in ("xaxis", "yaxis")} | {"dragmode": "zoom"}
    return Figure(chart.figure["data"], layout | titled | zooming | {"height": layout["height"] + 120})
