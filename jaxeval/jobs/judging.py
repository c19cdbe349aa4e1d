"""How scores are to be judged: the options that `sweep`, `run`, `compare` and `drift` share."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jaxeval.archive.annotations import Annotations
from jaxeval.archive.archive import Archive
from jaxeval.archive.labels import Labels
from jaxeval.curves.curve import Curve, Followed
from jaxeval.curves.rules import Rule, parse_rule
from jaxeval.curves.runs import Tally
from jaxeval.defaults import BETA
from jaxeval.errors import InputError
from jaxeval.options import base_rate_option, beta_option

if TYPE_CHECKING:
    from jaxeval.jobs.model import Model


class Judging:
    def __init__(
        self,
        choose: str,
        *,
        base_rate: Any = None,
        weight: str | None = None,
        fault_type: str | None = None,
        beta: Any = None,
    ) -> None:
        self.rule, self.base_rate = parse_rule(choose), base_rate_option(base_rate)
        self.columns = {"weight": weight, "severity": self.rule.severity or None, "fault_type": fault_type}
        self._beta = beta_option(beta, self.rule.beta or BETA)
        if self.rule.beta not in (None, self._beta):
            raise InputError(f"--beta {beta} and --choose {self.rule.text} disagree. Leave out --beta.")

    def annotations(self, archive: Archive, labels: Labels | None) -> Annotations | None:
        """The columns to read beside the label. It also refuses what cannot be done without one."""
        needing = {
            f"--choose {self.rule.text}": self.rule.needs_labels,
            "--base-rate": self.base_rate,
            "--weight": self.columns["weight"],
            "--fault-type": self.columns["fault_type"],
        }
        if labels is None and (option := next((name for name, needs in needing.items() if needs), None)):
            other = (
                ", or use a rule that needs none: fpr=RATE, sigma=K or alerts-per-day=N"
                if option.startswith("--choose")
                else ""
            )
            raise InputError(
                f"Nothing says which windows of {archive.name} are faults, which {option} needs. "
                f"Name the column with --label{other}."
            )
        if all(name is None for name in self.columns.values()):
            return None
        found = Annotations(archive, **self.columns)
        if labels and labels.name in (found.weight, found.severity):
            raise InputError(
                f"Column {labels.name!r} is the label, so it cannot be the {found.roles[labels.name]} too."
            )
        return found

    def rule_for(self, model: "Model | None") -> Rule:
        if model is None or model.fleet or self.rule.sigma is None:
            return self.rule
        return replace(self.rule, fixed=model.density.sigma_level(self.rule.sigma))

    def curve(
        self,
        tally: Tally,
        annotations: Annotations | None,
        sign: float,
        rounding: float,
        usual_rate: float | None = None,
        followed: Followed | None = None,
    ) -> Curve:
        """`usual_rate` is the base rate to project to if the user gave none."""
        weighted, typed = bool(annotations and annotations.weight), bool(annotations and annotations.fault_type)
        if annotations:
            annotations.require_few_types(len(tally.types))
        return Curve(tally, sign, rounding, self.base_rate or usual_rate, self._beta, weighted, typed, followed)
