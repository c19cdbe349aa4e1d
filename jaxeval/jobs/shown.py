"""How a result shows itself: as a page, in a notebook, as figures and as tables. All of that loads on first use."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxeval.report.call import Call
from jaxeval.summary import Summary, to_json

if TYPE_CHECKING:
    import pyarrow as pa

    from jaxeval.report.page.parts import Page


class Shown:
    #: The command whose view it takes.
    _job: str

    def to_dict(self) -> Summary:
        raise NotImplementedError

    def preview(self) -> Summary:
        """The summary, less what is too long to show."""
        return self.to_dict()

    def _page(self, summary: Summary, call: Call) -> "Page | None":
        return None

    def _tables(self) -> "dict[str, pa.Table]":
        """Those that are not in the summary."""
        return {}

    @property
    def tables(self) -> "dict[str, pa.Table]":
        """Each ledger and list of records in the summary as an Arrow table, named by its place there."""
        from jaxeval.report.page.records import tables_of

        return dict(tables_of(self.to_dict())) | self._tables()

    @property
    def figures(self) -> dict[str, Any]:
        """Each chart of the report as a Plotly figure, by name."""
        from jaxeval.report.page.parts import charts_of
        from jaxeval.report.page.render import plotly_figure

        page = self._page(self.preview(), Call(self._job, {}))
        return {chart.name: plotly_figure(chart) for chart in charts_of(page.sections if page else [])}

    def _repr_html_(self) -> str:
        from jaxeval.report.page.render import fragment

        return fragment(self._job, self.preview())


def with_report(files: dict[str, str], report: bool) -> dict[str, str]:
    return files | {"report": "report.html"} if report else files


def write_report(path: Path, result: Shown, call: Call) -> None:
    from jaxeval.report.page.render import write_page

    page = result._page(summary := result.preview(), call)
    assert page
    write_page(path, page, call, summary)


def write_results(files: dict[str, Path], result: Shown, call: Call) -> None:
    """The summary and, if it is among the files, the report."""
    files["summary"].write_text(to_json(result.to_dict()))
    if "report" in files:
        write_report(files["report"], result, call)
