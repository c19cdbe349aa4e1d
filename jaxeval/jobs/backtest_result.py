"""What a backtest found, as attributes and as a summary."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive import zones
from jaxeval.curves.course import stacked
from jaxeval.curves.curve import Verdict
from jaxeval.curves.devices import over_budget, over_budget_notes
from jaxeval.curves.order import Track
from jaxeval.curves.spill import Scores
from jaxeval.defaults import BACKTEST_RULE
from jaxeval.errors import listing
from jaxeval.execution.runner import Runner
from jaxeval.jobs.choosing import tally_of
from jaxeval.jobs.judging import Judging
from jaxeval.jobs.model import Model, describe
from jaxeval.jobs.moves import between_models
from jaxeval.jobs.schedule import Schedule, edges
from jaxeval.jobs.seasons import DAY_MICROS, BoundCycle, to_micros
from jaxeval.jobs.shown import Shown
from jaxeval.jobs.split import TEST
from jaxeval.jobs.sweep_result import SweepResult
from jaxeval.jobs.tracking import Following
from jaxeval.jobs.walk import Walk
from jaxeval.report.call import Call
from jaxeval.summary import MARK, Summary
from jaxeval.version import __version__

if TYPE_CHECKING:
    from jaxeval.report.page.parts import Page


@dataclass(frozen=True)
class Calendar:
    """It turns the windows' times into periods and days."""

    cycle: BoundCycle
    #: Each period's start and the last one's end, in microseconds.
    edges: zones.Micros
    schedule: Schedule

    def micros(self, times: Scores) -> zones.Micros:
        return to_micros(times, self.cycle.clock)

    def periods(self, times: Scores) -> NDArray[np.intp]:
        return self.edges.searchsorted(self.micros(times), "right") - 1

    @property
    def midnights(self) -> zones.Micros:
        return edges(int(self.edges[0]), int(self.edges[-1]) - 1, DAY_MICROS, self.cycle.wall)

    def spell(self, micros: Any) -> str:
        """On the wall clock that the days follow."""
        return str(np.datetime64(int(zones.wall_clock(np.array([micros]), self.cycle.wall)[0]) // 10**6, "s"))


def _spread(pages: NDArray[np.int64]) -> Summary:
    return {"median": float(np.median(pages)), "worst": int(pages.max()), "mean": float(pages.mean())}


class Outcome:
    """One policy's measured periods. Its scores are less their thresholds, so those under 0 alert."""

    def __init__(self, following: Following, judging: Judging, calendar: Calendar, runner: Runner, budget: int) -> None:
        followed = following.followed(TEST, judging.rule)
        assert followed
        assert followed.events
        curve = judging.curve(tally_of(followed.course, runner, budget // 2), None, 1.0, 0.0, None, followed)
        self.rule, self._calendar, self._course, self._events = judging.rule, calendar, followed.course, followed.events
        self.sweep = SweepResult(curve, judging.rule, runner.hardware(), [], earlier=Verdict(0.0))
        assert self.sweep.chosen
        self.ledger, self.pages, midnights = self.sweep.chosen, self._events.pages(0.0), calendar.midnights
        #: For each day: its start, and the pages and false pages of the fleet. Days without a window are left out.
        reported = np.unique(np.concatenate([self._days(track, midnights) for track in self._course]))
        days, incidents = (
            self._days(self.pages | {"time": self.pages["start"]}, midnights, distinct=False),
            self._events.incidents,
        )
        size, begun = (
            len(midnights),
            self._days({"time": incidents["start"], "device": incidents["device"]}, midnights, distinct=False),
        )
        present = np.unique(reported % size)
        counted = {
            "pages": days,
            "false_pages": days[~self.pages["fault"]],
            "incidents": begun,
            "caught": begun[incidents["lowest"] < 0],
        }
        self.days = {name: np.bincount(each % size, minlength=size)[present] for name, each in counted.items()}
        self.dates = [calendar.spell(each)[:10] for each in midnights[present]]
        own = np.bincount(reported.searchsorted(days), minlength=len(reported))
        devices, starts = np.unique(reported // size, return_index=True)
        self._by_device = dict(
            zip((self._course.names[each] for each in devices), np.split(own, starts[1:]), strict=True)
        )

    def _days(self, track: Track, midnights: zones.Micros, *, distinct: bool = True) -> NDArray[np.int64]:
        """A number for each window's device and day. They are in order."""
        keys = (
            track["device"].astype(np.int64) * len(midnights)
            + midnights.searchsorted(self._calendar.micros(track["time"]), "right")
            - 1
        )
        return keys[np.diff(keys, prepend=-1) != 0] if distinct else keys

    def alerts(self, thresholds: Scores) -> Track:
        """In input order. `thresholds` has a row for each measured period: its number and its threshold."""
        found = stacked(
            [{name: track[name][track["score"] < 0] for name in ("row", "time", "own")} for track in self._course]
        )
        found = {name: each[found["row"].argsort()] for name, each in found.items()}
        own = thresholds[thresholds[:, 0].searchsorted(self._calendar.periods(found["time"])), 1]
        return {
            "row": found["row"],
            "score": found["own"],
            "threshold": own,
            "page": np.isin(found["row"], self.pages["row"]),
        }

    def summary(self) -> Summary:
        sweep, groups, delays = self.sweep.to_dict(), None, self._events.median_delays(0.0)
        if self.sweep.groups:
            places = {name: place for place, name in enumerate(self._course.names)}
            groups = [
                each
                | {
                    "pages_per_day": _spread(self._by_device[each["group"]]),
                    "delay_seconds": delays.get(places[each["group"]]),
                }
                for each in self.sweep.groups
            ]
        return {
            "pages_per_day": _spread(self.days["pages"]),
            "events": self.ledger.events,
            "ledger": sweep["chosen"] | {"threshold": None},
            **{
                name: sweep[name]
                for name in ("target", "windows", "healthy", "faults", "unverified", "unscored", "time")
            },
            "groups": groups,
            "over_budget": over_budget(self.sweep.groups, self.rule, self._events.days),
        }


class BacktestResult(Shown):
    """Each key of the summary is also an attribute, but `model` is the latest model itself."""

    _job = "backtest"

    def __init__(
        self,
        model: Model,
        refitted: Outcome,
        fixed: Outcome,
        walk: Walk,
        calendar: Calendar,
        held: dict[str, int],
        hardware: Summary,
        notes: list[str],
    ) -> None:
        self._curve = refitted.sweep._curve
        self.model, schedule, grouped = model, calendar.schedule, model.card.group is not None
        pages = np.bincount(calendar.periods(refitted.pages["start"]), minlength=len(calendar.edges))
        days = refitted.days | {f"fixed_{name}": fixed.days[name] for name in ("pages", "false_pages", "caught")}
        spans = {
            "warm_up": schedule.warm_up,
            "train_span": schedule.train,
            "choose_span": schedule.choose,
            "settle": schedule.settle,
        }
        self._summary = {
            **refitted.summary(),
            "fixed": fixed.summary(),
            "rule": refitted.rule.text,
            "group": model.card.group,
            "schedule": {
                "refit_every_seconds": schedule.every,
                **{f"{name}_periods": each for name, each in spans.items()},
                "timezone": calendar.cycle.wall,
                "start": calendar.spell(calendar.edges[0]),
                "measured_from": calendar.spell(calendar.edges[walk.steps[0].period]),
                "end": calendar.spell(calendar.edges[-1]),
            },
            "days": [
                {"day": date} | {name: int(each[n]) for name, each in days.items()}
                for n, date in enumerate(refitted.dates)
            ],
            "periods": [
                {
                    "start": calendar.spell(calendar.edges[each.period]),
                    "windows": each.windows,
                    "threshold": each.threshold,
                    "pages": int(pages[each.period]),
                }
                for each in walk.steps
            ],
            "shifts": [
                {
                    "group": each["group"] if grouped else None,
                    "kind": each["kind"],
                    "since": calendar.spell(calendar.micros(np.array([each["since"]]))[0]),
                    "fitted_from": calendar.spell(calendar.edges[each["period"]]),
                    "windows": each["windows"],
                    "features": each["features"],
                }
                for each in walk.shifts
            ],
            "held": [
                {"group": name if grouped else None, "windows": held[name]}
                for name in sorted(held, key=lambda name: -held[name])
                if held[name]
            ],
            "moved": between_models(walk.deployed[1].model, model),
            "model": describe(model),
            **hardware,
        }
        over = over_budget_notes(self._summary["over_budget"], refitted.rule, "with refits")
        self._summary["notes"] = [*notes, *over, *refitted.sweep.notes, *self._remarks(walk)]

    def _remarks(self, walk: Walk) -> Iterator[str]:
        if kept := [each.obstacle for each in walk.steps if each.obstacle]:
            yield (
                f"In {len(kept):,} of {len(walk.steps):,} periods {self.rule} chose no threshold ({kept[-1]}). "
                f"The one before stayed, or at first that of {BACKTEST_RULE}."
            )
        if stale := [each.stale for each in walk.steps if each.stale]:
            yield f"In {len(stale):,} of {len(walk.steps):,} periods the model before stayed. {stale[-1]}"
        if self.held:
            whose = f" ({listing([each['group'] for each in self.held], 5, str)})" if self.group else ""
            yield (
                f"{sum(each['windows'] for each in self.held):,} alerting windows look like unlabelled faults, "
                f"and were kept out of the refits{whose}."
            )

    def _page(self, summary: Summary, call: Call) -> "Page":
        from jaxeval.report.page.backtests import backtest_page

        return backtest_page(summary, self._curve, call)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._summary:
            raise AttributeError(f"There is no {name!r} in this result.")
        return self._summary[name]

    def to_dict(self) -> Summary:
        return {MARK: __version__, **deepcopy(self._summary)}

    def __repr__(self) -> str:
        events = {name: self.events[name] for name in ("total", "caught", "false_episodes")}
        return f"BacktestResult(pages_per_day={self.pages_per_day}, events={events})"
