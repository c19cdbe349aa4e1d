"""What a sweep found, as attributes and as a summary."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from jaxeval.archive.thresholds import Numbers, gather
from jaxeval.curves.curve import MOST_FULL_POINTS, Curve, Verdict, anomalous_end
from jaxeval.curves.devices import by_device
from jaxeval.curves.event_rules import STUCK
from jaxeval.curves.figures import NO_FAULTS, NO_HEALTHY, NO_VERIFIED, base_rate_of
from jaxeval.curves.intervals import counted_share
from jaxeval.curves.ledger import ASSUMPTION, Ledger
from jaxeval.curves.rules import PAGES, Rule
from jaxeval.curves.spill import Scores
from jaxeval.defaults import CURVE_POINTS
from jaxeval.jobs.curve_table import curve_tables
from jaxeval.jobs.shown import Shown
from jaxeval.report.call import Call
from jaxeval.summary import MARK, Summary
from jaxeval.version import __version__

if TYPE_CHECKING:
    from jaxeval.jobs.model import Model
    from jaxeval.report.page.parts import Page

#: An incident dominates with this share of the fault windows, if that is twice an even share.
_DOMINANT = 0.3
_MOST_SHOWN_POINTS = 20
#: Even with no false alert, an FPR is shown to be under this over the healthy windows, and no lower.
_RULE_OF_THREE = 3


class SweepResult(Shown):
    """The exact curve of some scores. It keeps them sorted, so any threshold can still be asked."""

    _job = "sweep"

    def __init__(
        self,
        curve: Curve,
        rule: Rule,
        hardware: Summary,
        notes: list[str],
        given: Scores | None = None,
        earlier: Verdict | None = None,
        model: "Model | None" = None,
    ) -> None:
        """With `earlier`, the rule has already chosen on other windows."""
        tally = curve.tally
        self._curve, self._rule = curve, rule
        self.binning, verdict = curve.examine(None if earlier else rule)
        self.verdict, self.areas = earlier or verdict, self.binning.finish(curve.followed and curve.followed.blocks)
        self._chose = earlier is None and rule.fixed is None
        self.healthy, self.faults, self.unverified = tally.healthy.count, tally.faults.count, tally.unverified.count
        self.unscored = tally.unscored
        self.windows = self.healthy + self.faults + self.unverified + self.unscored
        #: Faults over the scored, verified windows.
        self.base_rate = base_rate_of(tally.faults.total(), tally.healthy.total())
        self.roc_auc, self.average_precision = self._area("roc_auc"), self._area("average_precision")
        self.intervals = {name: self._limits(name) for name in ("roc_auc", "average_precision")}
        self.rule, self.hardware = rule.text, hardware
        self.chosen = self._ledger(self.verdict.threshold)
        #: Where no threshold reaches the rule's target, the one that comes nearest.
        self.nearest = self._ledger(self.verdict.nearest)
        #: The ledger at each given threshold.
        self.points = [] if given is None else curve.ledgers(given)
        course = curve.followed and curve.followed.course
        #: With a model for each device: the devices that it has not seen, and their windows.
        self.unseen, unseen = model.unseen(course.names, course.counts) if model and course else (None, [])
        self.notes = [*notes, *unseen, *self._event_warnings(), *self._warnings()]

    @cached_property
    def groups(self) -> list[Summary] | None:
        """Each device's figures, at the chosen threshold or else the first given one. The noisiest come first."""
        followed, point = self._curve.followed, self.chosen or next(iter(self.points), None)
        if not (followed and followed.group):
            return None
        value = None if point is None or point.threshold is None else self._curve.sign * point.threshold
        return by_device(followed.course, followed.events, value)

    @property
    def time(self) -> Summary | None:
        """What the windows cover, if there is a time column."""
        if not ((followed := self._curve.followed) and (events := followed.events)):
            return None
        lengths, step = events.incidents["length"], float(np.median(events.course.steps))
        return {
            "column": followed.time,
            "step_seconds": events.unit and step * events.unit,
            "persist": followed.persist and str(followed.persist),
            "devices": len(events.course.names),
            "days": events.days,
            "device_days": events.device_days,
            "incidents": events.total,
            "fault_windows": int(lengths.sum()),
            "largest_incident": int(lengths.max(initial=0)),
        }

    def _event_warnings(self) -> Iterator[str]:
        if (time := self.time) is None:
            return
        largest, faults = time["largest_incident"], time["fault_windows"]
        if largest > 1 and largest >= faults * min(max(_DOMINANT, 2 / time["incidents"]), 0.75):
            yield (
                f"One incident holds {largest:,} of {faults:,} fault windows ({largest / faults:.0%}), so it dominates "
                "the window figures. Go by the incidents caught."
            )
        if self.chosen and self.chosen.events and (share := self.chosen.events["healthy_in_alarm"] or 0) > STUCK:
            yield (
                f"The alarm is stuck: it is on for {share:.0%} of the {'healthy ' * bool(self.healthy)}windows, so "
                "catching incidents in few episodes means nothing here."
            )
        if self._chose and self.verdict.stuck:
            yield f"{self.rule} was not used up: any looser, the alarm is on for over {STUCK:.0%} of healthy time."

    def _area(self, name: str) -> float | None:
        return area.estimate.value if (area := self.areas[name]) else None

    def _limits(self, name: str) -> list[float] | None:
        return area.estimate.limits if (area := self.areas[name]) else None

    def _ledger(self, threshold: float | None) -> Ledger | None:
        if threshold is None:
            return None
        return replace(self._curve.ledgers(np.array([threshold]))[0], optimistic=self._chose)

    def _warnings(self) -> Iterator[str]:
        rule, tally = self._rule, self._curve.tally
        if self._curve.one_sided or any(ledger and ledger.blind for ledger in (self.chosen, *self.points[:1])):
            yield (
                "Only alerts were verified, so recall and FPR are unknown, and the areas and the choice of threshold "
                "describe the verified windows alone. `jaxeval audit` draws a weighted sample of the rest to check."
            )
        if not (self._chose and rule.target and rule.target.figure == "fpr"):
            return
        runs, kind = (tally.healthy, "healthy") if self.healthy else (tally.unverified, "unverified")
        if runs.count and not self.healthy:
            yield f"No window is known to be healthy, so {rule.text} limits the alert rate of the unverified ones."
        count, limit = runs.effective_count, rule.target.value
        if count and count * limit < _RULE_OF_THREE:
            needed = f"about {math.ceil(_RULE_OF_THREE / limit):,}" if limit > 1e-15 else "more than any archive holds"
            worth = f" (worth {count:,.0f} of equal weight)" if round(count) != runs.count else ""
            yield (
                f"There are too few {kind} windows to support {rule.text}: it takes {needed}, and {runs.count:,}"
                f"{worth} chose the threshold. Even with no false alert among them, the rate may be "
                f"{min(_RULE_OF_THREE / count, 1):.2g}."
            )

    @property
    def projected(self) -> Summary | None:
        """Average precision at the base rate that was asked for."""
        if self.areas["projected"] is None:
            return None
        return {
            "base_rate": self._curve.projection,
            "average_precision": self._area("projected"),
            "intervals": {"average_precision": self._limits("projected")},
            "meaning": ASSUMPTION,
        }

    @property
    def target(self) -> Summary | None:
        """What the rule asked for, beside what its threshold gives on these windows."""
        if self._rule.target is None:
            return None
        (name, asked), point = self._rule.target, self.chosen
        measured = interval = None
        if self._rule.on_events:
            events = (point and point.events) or {}
            measured = events.get("pages_per_day" if name == PAGES else "recall")
            interval = None if name == PAGES else events.get("interval")
        elif name == "fpr" and not self.healthy:
            name = "alert_rate"
            if point and (found := counted_share(point.unverified_alerts, point.unverified_quiet)):
                measured, interval = found.value, found.limits
        elif point and name == "precision" and (expected := point.projected(point.projection)):
            measured, interval = expected[name], expected["intervals"][name]
        elif point:
            measured, interval = point.figure(name), point.intervals[name]
        return {"figure": name, "asked": asked, "measured": measured, "interval": interval}

    @property
    def cost(self) -> Summary | None:
        """For `cost=`, the total at the chosen threshold and with no alerts at all."""
        if self._rule.severity is None or self.verdict.threshold is None:
            return None
        thresholds = {"chosen": self.verdict.threshold, "never_alerting": -self._curve.sign * math.inf}
        return {name: 0.0 - self._curve.merit_at(self._rule, value) for name, value in thresholds.items()}

    def at(self, thresholds: Numbers) -> list[Ledger]:
        """The ledger at each of these thresholds."""
        return self._curve.ledgers(gather(thresholds, None, None))

    def curve(self, points: int | str = CURVE_POINTS) -> pa.Table:
        """Exact points from no alerts to all, dense where alerts are rare; `"all"` gives every one."""
        return pa.concat_tables(curve_tables(self._curve, points, self.chosen))

    def to_dict(self) -> Summary:
        spell = Ledger.to_dict if len(self.points) <= MOST_FULL_POINTS else Ledger.brief
        return self._summary([*map(spell, self.points)])

    def preview(self) -> Summary:
        """For a terminal: the summary with the first few given thresholds, and how many more there are."""
        shown = self.points[:_MOST_SHOWN_POINTS]
        return self._summary([*map(Ledger.brief, shown)]) | {"more_points": len(self.points) - len(shown)}

    def _page(self, summary: Summary, call: Call) -> "Page":
        from jaxeval.report.page.sweeps import sweep_page

        return sweep_page(summary, self._curve, call)

    def _tables(self) -> dict[str, pa.Table]:
        return {"curve": self.curve()}

    def _summary(self, points: list[Summary]) -> Summary:
        reasons = {
            "base_rate": NO_VERIFIED,
            "roc_auc": NO_FAULTS if self.average_precision is None else NO_HEALTHY,
            "average_precision": NO_FAULTS,
            "chosen": self.verdict.obstacle,
        }
        return {
            MARK: __version__,
            **{name: getattr(self, name) for name in ("windows", "healthy", "faults", "unverified", "unscored")},
            "unscored_faults": self._curve.tally.unscored_faults,
            "weighted": self._curve.weighted,
            "base_rate": self.base_rate,
            "roc_auc": self.roc_auc,
            "average_precision": self.average_precision,
            "intervals": dict(self.intervals),
            "projected": self.projected,
            "anomalous": anomalous_end(self._curve.sign),
            "rule": self.rule,
            "target": self.target,
            "cost": self.cost,
            "chosen": self.chosen and self.chosen.to_dict(),
            "nearest": self.nearest and self.nearest.to_dict(),
            "points": points,
            "time": self.time,
            "group": self._curve.followed and self._curve.followed.group,
            "groups": self.groups,
            "unseen": self.unseen,
            "undefined": {name: reason for name, reason in reasons.items() if getattr(self, name) is None},
            **self.hardware,
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        names = ("windows", "faults", "roc_auc", "average_precision", "rule", "chosen")
        return f"SweepResult({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
