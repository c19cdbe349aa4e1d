"""Following devices through time: the options that ask for it, and what a pass gathers for it."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive
from jaxeval.archive.clock import Clock, time_columns
from jaxeval.archive.groups import Groups, Members
from jaxeval.archive.labels import FAULT, HEALTHY, Codes
from jaxeval.archive.tasks import Task
from jaxeval.curves.blocks import Blocks
from jaxeval.curves.course import Course, Persist, Repeated
from jaxeval.curves.curve import Followed
from jaxeval.curves.events import Events
from jaxeval.curves.order import Ordering, Piece
from jaxeval.curves.pages import Cooldown
from jaxeval.curves.rules import PAGES, Rule
from jaxeval.curves.runs import Extras
from jaxeval.curves.spill import Scores, Spill
from jaxeval.errors import InputError
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.source import Reader, Source
from jaxeval.jobs.split import TRAIN, Deal, Split
from jaxeval.jobs.tallies import Tiles, on_host, only
from jaxeval.options import duration, duration_text

if TYPE_CHECKING:
    from jaxeval.jobs.model import Model

MOST_PERSISTED = 1000
_NO_COOLDOWN = ("none", "off", "0", "0s", "0m", "0h", "0:00:00")


def parse_persist(given: Any) -> Persist | None:
    text = "/".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    found = re.fullmatch(r"\s*(\d{1,9})\s*(?:/|of)\s*(\d{1,9})\s*", text.lower())
    if given is not None and not (found and 1 <= int(found[1]) <= int(found[2]) <= MOST_PERSISTED):
        raise InputError(f"--persist is {given!r}. Give K/N, such as 3/5, with 1 ≤ K ≤ N ≤ {MOST_PERSISTED:,}.")
    return Persist(int(found[1]), int(found[2])) if found else None


@dataclass(frozen=True)
class Tracking:
    group: str | None = None
    time: str | None = None
    #: The windows' spacing: a duration, or a number in the time column's unit.
    every: str | None = None
    persist: Persist | None = None
    #: A device's alerts that are closer than this make one page.
    cooldown: str | None = None

    @classmethod
    def of(
        cls,
        group: str | None,
        time: str | None,
        every: Any,
        persist: Any,
        model: "Model | None" = None,
        *,
        cooldown: Any = None,
    ) -> "Tracking":
        """A model's own settings stand in for those that its scores and pages depend on."""
        card = model and model.card
        persist = card.persist if card and persist is None else persist
        cooldown = card.cooldown if card and cooldown is None else cooldown
        cooldown = None if str(cooldown).strip().lower() in _NO_COOLDOWN else duration_text(cooldown, "--cooldown")
        persist, every = parse_persist(persist), None if every is None else duration_text(every, "--every")
        own = cls(group, time, every, None if persist == (1, 1) else persist, cooldown)
        if model and card:
            if model.fleet or own.ordered:
                own = replace(own, group=card.group if group is None else group)
            if own.ordered:
                own = replace(own, time=card.time if time is None else time, every=own.every or card.every)
        return own

    @property
    def ordered(self) -> bool:
        """Whether what a window does depends on those before it."""
        return bool(self.persist or self.cooldown)

    def cooldown_on(self, clock: Clock, instant: float) -> Cooldown | None:
        length = in_units(self.cooldown, "--cooldown", clock, instant)
        return Cooldown(self.cooldown, length) if self.cooldown and length else None

    def timed(self, archive: Archive, rule: Rule | None = None, job: str = "") -> "Tracking":
        """With the sole timestamp column, if something needs a time and none was named."""
        needs = {
            job: job,
            "--persist": self.persist,
            "--cooldown": self.cooldown,
            "--every": self.every,
            f"--choose {rule and rule.text}": rule and rule.on_events,
        }
        if self.time is not None or not (option := next((name for name, need in needs.items() if need), None)):
            return self
        if len(found := time_columns(archive)) != 1:
            raise InputError(
                f"{option} needs the windows of {archive.name} in time order. Name the column with --time."
            )
        return replace(self, time=found[0])

    def roles(self, archive: Archive) -> dict[str | None, str]:
        """The columns that are no features, of those that the archive has."""
        named = {"group": self.group, "time": self.time}
        return {archive.find(name): role for role, name in named.items() if isinstance(name, str)}

    def bind(self, source: Source) -> Source:
        groups = None if self.group is None else Groups(source.archive, self.group)
        return source.following(groups, None if self.time is None else Clock(source.archive, self.time))

    def hint(self, archive: Archive) -> list[str]:
        if self.time is not None or len(found := time_columns(archive)) != 1:
            return []
        more = "" if self.group else ", and --group COL if there are several devices"
        return [f"These figures count windows. For incidents and alert episodes, give --time {found[0]}{more}."]


def members_of(reader: Reader, task: Task) -> Members:
    """Without groups, all windows are of one nameless device."""
    return reader.groups.read(task) if reader.groups else Members([""], np.zeros(task.rows, np.intp))


def piece_of(
    reader: Reader,
    task: Task,
    scores: Scores,
    codes: Codes,
    extras: Extras | None,
    rows: Any = None,
    *,
    numbered: bool = False,
) -> Piece | None:
    """Some rows, or all, in order of device and time. Low scores are anomalous."""
    if not (reader.groups or reader.clock):
        return None
    members = members_of(reader, task)
    numbers = np.arange(task.start, task.start + task.rows) if numbered or not reader.clock else np.empty(0)
    time = reader.clock.read(task) if reader.clock else numbers.astype(np.float64)
    track = {"time": time, "score": scores, "fault": codes == FAULT, "healthy": codes == HEALTHY}
    track |= {"weight": extras.weights} if reader.clock and extras and extras.weights is not None else {}
    track |= {"row": numbers} if numbered else {}
    if rows is not None and not rows.all():
        members, track = members.only(rows), {name: values[rows] for name, values in track.items()}
    return Piece.of(members.names, track | {"device": members.places})


def _ahead(
    reader: Reader, scorer: Callable[[Task, Device], Tiles], sign: float, task: Task, device: Device, deal: Deal
) -> dict[int, Piece | None]:
    codes = reader.codes(task)
    if not (held := (dealt := deal(task, codes)) != TRAIN).any():
        return {}
    scores, extras = sign * on_host(scorer(task, device), task.rows), reader.extras(task, only(held, codes))
    parts = np.unique(dealt[held]).tolist()
    return {part: piece_of(reader, task, scores, codes, extras, dealt == part, numbered=True) for part in parts}


def _bare(reader: Reader, task: Task, _device: object) -> Piece | None:
    return piece_of(reader, task, np.zeros(task.rows), reader.codes(task), None)


class Following:
    """Gathers a source's windows part by part, and spills those beyond a budget."""

    def __init__(self, tracking: Tracking, source: Source, runner: Runner, budget: int) -> None:
        self._tracking, self._source, self._runner = tracking, source, runner
        self._spill, self._orderings, self._courses = Spill(budget), dict[int, Ordering](), dict[int, Course]()
        #: Devices' steps, to be taken as they are. With persistence, their median stands for other devices.
        self.steps: dict[str, float] | None = None

    def add(self, part: int, piece: Piece | None) -> None:
        if piece is not None:
            ordering = self._orderings.setdefault(part, Ordering(self._spill))
            ordering.add(piece)
            if self._source.reader.groups:
                self._source.reader.groups.require_few(len(ordering))

    def _repeated(self, found: Repeated, clock: Clock) -> InputError:
        groups, place = self._source.reader.groups, self._source.archive.name
        whose = f" and {groups.name} {found.device!r}" if groups else ""
        remedy = "Remove" if groups else "If they are of different devices, name that column with --group. Or remove"
        return InputError(
            f"{place} has more than one row for {clock.name} {clock.spell(found.time)}{whose}. "
            f"{remedy} the repeats, or make windows of such readings with `jaxeval windows`."
        )

    def course(self, part: int) -> Course:
        if part not in self._courses:
            clock, every = self._source.reader.clock, self._tracking.every
            try:
                course = self._courses[part] = Course(self._orderings.pop(part), self._spill, timed=bool(clock))
            except Repeated as found:
                assert clock
                raise self._repeated(found, clock) from None
            if clock:
                step: Any = in_units(every, "--every", clock, course.times[0])
                if step is None and self.steps:
                    usual = np.median(list(self.steps.values())) if self._tracking.persist else np.nan
                    step = np.array([self.steps.get(name, usual) for name in course.names])
                course.link(step, self._tracking.persist)
        return self._courses[part]

    def persisted(
        self, scorer: Callable[[Task, Device], Tiles], sign: float, split: Split, *, always: bool = False
    ) -> Iterable[Scores | None]:
        """For each task, the scores that thresholds apply to, if those are not its own. That takes a pass first."""
        tasks = self._source.tasks
        if not (self._tracking.persist or always):
            return repeat(None, len(tasks))
        work = partial(_ahead, self._source.reader, scorer, sign)
        for pieces in self._runner.map(work, tasks, "Scoring", map(split.dealer, tasks)):
            for part, piece in pieces.items():
                self.add(part, piece)
        scores = self._spill.scratch(self._source.archive.rows)
        for part in list(self._orderings):
            self.course(part).scores_by_row(scores)
        return _slices(scores, sign, tasks)

    def events(self, part: int) -> Events:
        course, clock = self.course(part), self._source.reader.clock
        assert clock
        cooldown = None if part == TRAIN else self._tracking.cooldown_on(clock, course.times[0])
        return Events(course, clock.unit(course.times[0]), self._runner.sort, self._spill, cooldown)

    def paging(self, part: int, value: float) -> Iterator[NDArray[np.intp]]:
        """After `persisted`: for each task, the places of its windows that page when scores under `value` alert."""
        rows = np.sort(self.events(part).pages(value)["row"]) if part in self._courses else np.empty(0, np.intp)
        for task in self._source.tasks:
            first, stop = rows.searchsorted([task.start, task.start + task.rows])
            yield rows[first:stop] - task.start

    def incidents(self) -> Events:
        """Of all the rows, without scores. It refuses times that cannot be used."""
        for piece in self._runner.map(partial(_bare, self._source.reader), self._source.tasks, "Reading times"):
            self.add(TRAIN, piece)
        return self.events(TRAIN)

    def followed(self, part: int, rule: Rule) -> Followed | None:
        if part not in self._orderings and part not in self._courses:
            return None
        reader, course = self._source.reader, self.course(part)
        found = Followed(course, reader.groups.name if reader.groups else None)
        if reader.clock is None:
            return found
        events = self.events(part)
        if rule.target and rule.target.figure == PAGES and events.days is None:
            raise InputError(
                f"--choose {rule.text} needs to know how long a day is, which column {reader.clock.name!r} does not "
                "tell. Give it several timestamps, or numbers that count from 1970."
            )
        persist = self._tracking.persist
        return found._replace(
            time=reader.clock.name, persist=persist, events=events, blocks=Blocks(events, self._spill)
        )


def _slices(scores: Scores, sign: float, tasks: list[Task]) -> Iterator[Scores]:
    return (sign * scores[task.start : task.start + task.rows] for task in tasks)


def in_units(text: str | None, option: str, clock: Clock, instant: float) -> float | None:
    """A duration in the unit of the clock's times, given one of them."""
    if text is None:
        return None
    (amount, in_seconds), unit = duration(text, option), clock.unit(instant)
    if in_seconds and unit:
        return float(f"{amount / unit:.15g}")  # A microsecond is no binary fraction.
    if in_seconds or not clock.numeric:
        wanted = "a plain number in its unit" if clock.numeric else "a duration with its unit, such as 5m"
        raise InputError(f"{option} {text} does not suit column {clock.name!r}. Give {wanted}.")
    return amount
