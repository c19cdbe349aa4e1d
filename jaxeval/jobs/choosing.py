"""A backtest's thresholds, each chosen on the scores that the periods before it got while they were new.

Scores of the windows that a model was fitted to would flatter it. Each period's are kept less their model's usual
score, which puts successive models on one scale.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.groups import Members
from jaxeval.archive.labels import FAULT, HEALTHY, UNVERIFIED
from jaxeval.curves.course import Course
from jaxeval.curves.curve import Curve, Followed
from jaxeval.curves.gaps import ROUNDING
from jaxeval.curves.order import Piece, Track, in_order
from jaxeval.curves.rules import Rule, parse_rule
from jaxeval.curves.runs import Classes, Group, HostSorter, Runs, Tally
from jaxeval.curves.spill import Scores
from jaxeval.defaults import BACKTEST_RULE
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.source import Source
from jaxeval.jobs.split import TEST
from jaxeval.jobs.tracking import Following, Tracking


def as_piece(names: Sequence[str], track: Track, scores: Scores, **more: Scores) -> Piece:
    names, places = Members(list(names), track["device"]).only(slice(None))
    own = {"device": places, "time": track["time"], "score": scores}
    return Piece.of(names, own | {"fault": track["code"] == FAULT, "healthy": track["code"] == HEALTHY} | more)


def tally_of(course: Course, runner: Runner, budget: int) -> Tally:
    tally = Tally(HostSorter(runner.sort, budget))
    for track in course:
        tally.add(Classes.of(track["score"], track["fault"], ~track["fault"] & ~track["healthy"]))
    tally.seal()
    return tally


class Chosen(NamedTuple):
    #: Less the usual score.
    threshold: float
    #: The share of windows without a fault that it would have let alert.
    share: float
    #: Why the rule chose none, so that this is the one before or the stand-in's.
    obstacle: str | None = None


class Chooser:
    def __init__(
        self,
        rule: Rule,
        base_rate: float | None,
        tracking: Tracking,
        source: Source,
        names: Sequence[str],
        runner: Runner,
        budget: int,
    ) -> None:
        self._rule, self._base_rate, self._tracking, self._source = rule, base_rate, tracking, source
        self._names, self._runner, self._budget = names, runner, budget
        self._in_order = rule.on_events or bool(tracking.persist)
        self._pieces: dict[int, Piece] = {}
        self._sorted: dict[int, list[Group]] = {}
        self._last: Chosen | None = None
        #: Each device's usual step, as the warm-up shows it.
        self.steps: dict[str, float] = {}

    def add(self, period: int, track: Track, scores: Scores, held: NDArray[np.bool_]) -> None:
        """Windows that are `held` out of the refits would push the threshold out beyond themselves, so they count as
        unscored. But each run of them did page, and for a rule on pages it stands as one window."""
        track = track | {"score": np.where(held, np.nan, scores)}
        if self._rule.on_events and held.any():
            track = in_order(track | {"held": held, "own": scores}, len(self._names))
            rows = np.flatnonzero(track["held"])
            starts = np.flatnonzero((np.diff(rows, prepend=-2) > 1) | (np.diff(track["device"][rows], prepend=-1) != 0))
            track["score"][rows[starts]] = np.minimum.reduceat(track["own"][rows], starts)
        if self._in_order or self._last is None:
            self._pieces[period] = as_piece(self._names, track, track["score"])
        classes = Classes.of(track["score"], track["code"] == FAULT, track["code"] == UNVERIFIED)
        self._sorted[period] = [Group(np.sort(each.scores)) for each in classes[:3]]

    def _curve(self) -> Curve:
        tally, followed = Tally(HostSorter(self._runner.sort, self._budget)), None
        for groups in self._sorted.values():
            for runs, group in zip((tally.healthy, tally.faults, tally.unverified), groups, strict=True):
                runs.add(group, None)
        if self._pieces:  # The first time too, so that times that cannot be followed stop the job early.
            following = Following(self._tracking, self._source, self._runner, self._budget)
            for piece in self._pieces.values():
                following.add(TEST, piece)
            course = following.course(TEST)
            self.steps = self.steps or {
                name: step for name, step in zip(course.names, course.steps.tolist(), strict=True) if step
            }
            followed = Followed(course, None, events=following.events(TEST) if self._rule.on_events else None)
            tally = tally_of(course, self._runner, self._budget) if self._tracking.persist else tally
        if not (self._rule.needs_labels or self._rule.on_events):
            # Labels often begin halfway, and a limit on false alerts holds for all that is not known to be a fault.
            tally.healthy, tally.unverified = tally.healthy.with_others(tally.unverified), Runs()
        return Curve(tally, 1.0, ROUNDING, self._base_rate, followed=followed)

    def choose(self, span: int) -> Chosen:
        """On the last `span` periods that had windows."""
        for kept in (self._pieces, self._sorted):
            for period in list(kept)[:-span]:
                del kept[period]
        curve = self._curve()
        if not self._in_order:
            self._pieces.clear()
        tally, known = curve.tally, not (self._rule.on_events and curve.events and curve.events.days is None)
        verdict = curve.examine(self._rule, with_areas=False)[1] if known else None
        threshold, obstacle = verdict[:2] if verdict else (None, "the windows do not tell how long a day is")
        if threshold is None and self._last:
            return self._last._replace(obstacle=obstacle)
        if threshold is None:
            threshold = (
                replace(curve, projection=None).examine(parse_rule(BACKTEST_RULE), with_areas=False)[1].threshold
            )
        if threshold is None:
            raise InputError(
                f"The warm-up of {self._source.archive.name} gives no threshold: {obstacle}. Give a longer --warm-up."
            )
        calm = tally.healthy.with_others(tally.unverified)
        self._last = Chosen(threshold, int(calm.below(np.array([threshold]))[0]) / max(calm.count, 1), obstacle)
        return self._last
