"""What a run found, as attributes and as a summary."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jaxeval.density.portrait import Portrait
from jaxeval.jobs.model import Model, describe
from jaxeval.jobs.shown import Shown
from jaxeval.jobs.sweep_result import SweepResult
from jaxeval.report.call import Call
from jaxeval.summary import MARK, Summary
from jaxeval.version import __version__

if TYPE_CHECKING:
    from jaxeval.report.page.parts import Page


@dataclass(frozen=True, eq=False)
class RunResult(Shown):
    _job = "run"

    #: The fitted model, with the chosen threshold.
    model: Model
    validation: SweepResult
    #: Its `chosen` is the validation threshold applied to the test rows.
    test: SweepResult | None
    #: Healthy, anomalous and unverified windows in each part.
    split: dict[str, dict[str, int]]
    #: How the split was made.
    splitting: dict[str, Any] = field(repr=False)
    #: The base rate that the threshold was chosen for.
    base_rate: float | None
    #: `given`, or whose it is: the `archive`'s or the `validation` data's.
    base_rate_from: str = field(repr=False)
    #: The features' shapes and the model's errors, on validation rows.
    diagnostics: dict[str, Any] = field(repr=False)
    notes: list[str] = field(repr=False)
    _portrait: Portrait = field(repr=False)
    #: The strongest of the alerts that were listed.
    _top: list[Summary] = field(repr=False)

    @property
    def hardware(self) -> dict[str, Any]:
        return self.validation.hardware

    def to_dict(self) -> dict[str, Any]:
        return {
            MARK: __version__,
            "model": describe(self.model),
            "split": self.split,
            "splitting": self.splitting,
            "base_rate": self.base_rate,
            "base_rate_from": self.base_rate_from,
            "validation": self.validation.to_dict(),
            "test": self.test and self.test.to_dict(),
            "diagnostics": self.diagnostics,
            **self.hardware,
            "notes": list(self.notes),
        }

    def _page(self, summary: Summary, call: Call) -> "Page":
        from jaxeval.report.page.runs import run_page

        curves = [each._curve for each in (self.validation, self.test) if each]
        return run_page(summary, curves, self._portrait, self._top, call)

    def _tables(self) -> dict[str, Any]:
        return {"validation.curve": self.validation.curve()}

    def feature_figure(self, feature: str, other: str | None = None) -> Any:
        """A Plotly figure of one feature beside its fitted bell, or of two with the σ rings and the alert boundary."""
        from jaxeval.report.page.runs import feature_figure

        return feature_figure(self._portrait, feature, other, self.model.threshold)
