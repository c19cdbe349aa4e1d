"""The exact curve over all distinct scores: its ledgers, its areas, its points, and a rule's choice among them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jaxeval.curves import event_rules, gaps
from jaxeval.curves.areas import Areas
from jaxeval.curves.blocks import Blocks
from jaxeval.curves.choice import Choice
from jaxeval.curves.course import Course, Persist
from jaxeval.curves.events import Events
from jaxeval.curves.figures import NO_FAULTS, NO_HEALTHY, Cells, healthy_weight
from jaxeval.curves.intervals import Mass
from jaxeval.curves.ledger import Caught, Dependence, Ledger
from jaxeval.curves.rules import PAGES, Rule, Standing, aim
from jaxeval.curves.runs import COST, SQUARES, WEIGHT, Runs, Tally
from jaxeval.curves.segments import Points, Segment, segments, spread_ranks, union
from jaxeval.curves.spill import Scores
from jaxeval.defaults import BETA

_INFINITE = "no finite threshold meets the rule, because of infinite scores"
#: With this many verified windows, chance cannot put them all in the anomalous half.
_LEAST_ONE_SIDED = 20
#: A whole ledger with its intervals takes a millisecond and 3 kB, and its episodes a pass over the windows.
MOST_FULL_POINTS = 100


class Verdict(NamedTuple):
    """What a rule chose."""

    threshold: float | None = None
    #: Why it chose no threshold.
    obstacle: str | None = None
    #: The threshold that comes nearest to a target that none reaches.
    nearest: float | None = None
    #: Whether it stopped short of its budget, because the alarm would have been stuck.
    stuck: bool = False


class Followed(NamedTuple):
    """The same windows by device and, with a time column, through time."""

    course: Course
    #: The columns' names.
    group: str | None
    time: str | None = None
    persist: Persist | None = None
    events: Events | None = None
    blocks: Blocks | None = None


def anomalous_end(sign: float) -> str:
    return "low" if sign > 0 else "high"


def _split(runs: Runs, values: Scores, name: str | None) -> Iterator[tuple[Any, Any]]:
    """For each value, the count or sum under it and the rest."""
    under = runs.below(values, name)
    return zip(under.tolist(), ((runs.total(name) if name else runs.count) - under).tolist(), strict=True)


@dataclass(frozen=True)
class Curve:
    """Thresholds go in and out on the user's scale: `sign` times the tally's."""

    tally: Tally
    sign: float
    #: Scores closer than this (relative) are never parted by a chosen threshold.
    rounding: float
    #: The base rate that choices are made for and figures are projected to.
    projection: float | None = None
    beta: float = BETA
    weighted: bool = False
    typed: bool = False
    followed: Followed | None = None

    @property
    def events(self) -> Events | None:
        return self.followed.events if self.followed else None

    @cached_property
    def weight(self) -> float | None:
        """What a healthy window counts for in the projection, if there is one."""
        return healthy_weight(self.tally.faults.total(), self.tally.healthy.total(), self.projection)

    @cached_property
    def one_sided(self) -> bool:
        """Whether most windows look more normal than every verified one, as when only alerts were looked at."""
        healthy, faults, unverified = self.tally.healthy, self.tally.faults, self.tally.unverified
        verified = healthy.count + faults.count
        if not healthy.count or not _LEAST_ONE_SIDED <= verified < unverified.count:
            return False
        last = max(float(run()[-1]) for run in healthy.runs + faults.runs)
        beyond = unverified.count - int(unverified.below(np.array([last]), side="right")[0])
        return 2 * beyond > verified + unverified.count

    def _segments(self) -> Iterator[Segment]:
        return segments(self.tally.healthy, self.tally.faults)

    def _no_alerts(self, *others: Runs) -> Points:
        firsts = [float(run()[0]) for runs in (self.tally.healthy, self.tally.faults, *others) for run in runs.runs]
        zero = np.zeros(1, np.int64)
        return Points(np.array([np.nan]), np.array([min(firsts, default=np.nan)]), zero, zero)

    def _thresholds(self, points: Points) -> Scores:
        return self.sign * gaps.thresholds(points) + 0.0  # No negative zero.

    def standing(self, points: Points) -> Standing:
        def upto(runs: Runs, name: str, otherwise: Any) -> Any:
            if not runs.carries(name):
                return otherwise
            return np.where(np.isnan(points.last), 0.0, runs.below(points.last, name, "right"))

        healthy, faults = self.tally.healthy, self.tally.faults
        tp, fp = upto(faults, WEIGHT, points.tp), upto(healthy, WEIGHT, points.fp)
        missed = faults.total(COST if faults.carries(COST) else WEIGHT) - upto(faults, COST, tp)
        return Standing(Cells(tp, fp, faults.total() - tp, healthy.total() - fp), self.weight or 1.0, missed)

    def merit_at(self, rule: Rule, threshold: float) -> float:
        last = np.nextafter([self.sign * threshold], -np.inf) if np.isfinite(threshold) else np.array([np.nan])
        tp, fp = (runs.below(np.array([self.sign * threshold])) for runs in (self.tally.faults, self.tally.healthy))
        return float(rule.merit(self.standing(Points(last, last, tp, fp)))[0])

    def _cells(self, values: Scores, name: str | None) -> list[Cells]:
        both = zip(*(_split(runs, values, name) for runs in (self.tally.faults, self.tally.healthy)), strict=True)
        return [Cells(tp, fp, fn, tn) for (tp, fn), (fp, tn) in both]

    def _caught(self, values: Scores) -> list[dict[str, Caught]]:
        found: list[dict[str, Caught]] = [{} for _ in values]
        for name, runs in sorted(self.tally.types.items()):
            another = runs.total(SQUARES) / runs.total() if runs.total() else 1.0
            sums = (_split(runs, values, each) for each in (None, WEIGHT, SQUARES))
            for types, (tp, fn), weights, squares in zip(found, *sums, strict=True):
                types[name] = Caught(tp, fn, *map(Mass, weights, squares, [another] * 2))
        return found

    def ledgers(self, thresholds: Scores, *, detail: bool = True) -> list[Ledger]:
        values, nothing = self.sign * thresholds, [None] * len(thresholds)
        columns: list[Iterable[Any]] = [
            thresholds.tolist(),
            self._cells(values, None),
            _split(self.tally.unverified, values, None),
            *(self._cells(values, name) if self.weighted else nothing for name in (WEIGHT, SQUARES)),
            self._caught(values) if self.typed else nothing,
        ]
        shared: dict[str, Any] = {"beta": self.beta, "projection": self.projection, "one_sided": self.one_sided}
        found = [
            Ledger(threshold, tp, fp, fn, tn, loud, quiet, weights, squares, types, **shared)
            for threshold, (tp, fp, fn, tn), (loud, quiet), weights, squares, types in zip(*columns, strict=True)
        ]
        if not (self.events and self.followed and (blocks := self.followed.blocks)):
            return found
        events = self.events.summaries(self.tally, values, detail=detail and len(values) <= MOST_FULL_POINTS)
        clumps = Cells(blocks.incident, blocks.burst, blocks.incident, 1)
        return [
            replace(ledger, events=own, dependence=Dependence(cells, clumps))
            for ledger, own, cells in zip(found, events, blocks.cells(values), strict=True)
        ]

    def _obstacle(self, rule: Rule) -> str | None:
        if not rule.needs_labels:
            return None if self.tally.healthy.total() else NO_HEALTHY
        return None if self.tally.faults.total() else f"{NO_FAULTS}, so no threshold catches more than another"

    def _walk(self, rule: Rule | None, areas: Areas | None) -> Choice | None:
        """Only a fault's score adds area or raises recall, so the other points are seldom built."""
        choice = None
        if rule:
            choice = Choice(rule if self.tally.faults.total() else rule.without_faults(), self.standing, self.rounding)
            choice.offer(self._no_alerts())
        areas = areas if self.tally.faults.count else None
        pieces = self._segments()
        if not any(map(self.tally.faults.carries, (WEIGHT, COST))):  # Sums are looked up in every run for each piece.
            pieces = chain.from_iterable(map(Segment.cached, pieces))
        for segment in pieces if areas or choice else []:
            points = segment.fault_points()
            standing = self.standing(points)
            if areas:
                areas.add(segment, points, *standing.cells[:2])
            if choice:
                choice.visit(segment, points, standing)
                if choice.closed and not areas:
                    break
        return choice

    def _verdict(self, rule: Rule, choice: Choice | None) -> Verdict:
        if choice is None or choice.best is None:
            return Verdict(obstacle=_INFINITE)
        if not rule.target or choice.merit > 0:
            return Verdict(float(self._thresholds(choice.best)[0]))
        figure = rule.target.figure
        reached = float(self.standing(choice.best).share(figure)[0])
        nearest = self.examine(aim(figure, reached), with_areas=False)[1].threshold
        return Verdict(obstacle=f"no threshold reaches it; the nearest is {figure}={reached!r}", nearest=nearest)

    def _on_events(self, rule: Rule) -> Verdict:
        assert self.events
        assert rule.target
        if rule.target.figure != PAGES and not self.events.total:
            return Verdict(obstacle="there are no incidents")
        start = self._no_alerts(self.tally.unverified)
        best, stuck = event_rules.choose(self.events, self.tally, rule.target, start, self.rounding)
        if best is None:
            return Verdict(obstacle=_INFINITE)
        threshold = float(self._thresholds(best)[0])
        if stuck and rule.target.figure != PAGES:
            obstacle = f"no threshold reaches it before the alarm is on for {event_rules.STUCK:.0%} of healthy time"
            return Verdict(obstacle=obstacle, nearest=threshold)
        return Verdict(threshold, stuck=stuck)

    def _clear_of_scores(self, threshold: float) -> float:
        """The threshold, or the next under it that has no score within rounding."""
        tally, step = self.tally, self.rounding * max(abs(threshold), 1)
        while any(
            np.ptp(runs.below(threshold + np.array([-step, step])))
            for runs in (tally.healthy, tally.faults, tally.unverified)
        ):
            threshold -= 2 * step
        return threshold

    def examine(self, rule: Rule | None, *, with_areas: bool = True) -> tuple[Areas, Verdict]:
        """The areas and the rule's choice, in one walk."""
        tally, verdict = self.tally, Verdict()
        if rule and rule.on_events:
            verdict, rule = self._on_events(rule), None
        elif rule and rule.fixed is not None:
            verdict, rule = Verdict(self._clear_of_scores(rule.fixed)), None
        elif rule and not rule.needs_labels and not tally.healthy.count and tally.unverified.count:
            presumed = replace(self, tally=tally.presuming_healthy())
            rule, verdict = None, presumed.examine(rule, with_areas=False)[1]
        elif rule and (obstacle := self._obstacle(rule)):
            rule, verdict = None, Verdict(obstacle=obstacle)
        areas = Areas(tally.healthy, tally.faults, self.weight)
        choice = self._walk(rule, areas if with_areas else None)
        return areas, self._verdict(rule, choice) if rule else verdict

    def points(self, most: int | None, include: float | None = None) -> Iterator[tuple[Scores, Points]]:
        """Thresholds and points from no alerts to all: every one, or `most` at most with that of `include`."""
        healthy, faults = self.tally.healthy.count, self.tally.faults.count
        start = self._no_alerts()
        yield self._thresholds(start), start
        if most is not None:
            room = most - 3  # The start, and a score from each class for `include`.
            for_faults = min(faults, max(room // 2, room - healthy))
            ranks = [spread_ranks(healthy, room - for_faults), spread_ranks(faults, for_faults)]
            for ledger in self.ledgers(np.array([] if include is None else [include])):
                ranks = [np.union1d(ranks[0], [ledger.fp - 1]), np.union1d(ranks[1], [ledger.tp - 1])]
        for segment in self._segments():
            if most is None:
                found: Iterable[Points] = map(Segment.all_points, segment.finer())
            else:
                found = [segment.points(union(segment.healthy.at_ranks(ranks[0]), segment.faults.at_ranks(ranks[1])))]
            for points in found:
                points = points.select(points.last < np.inf)
                yield self._thresholds(points), points
