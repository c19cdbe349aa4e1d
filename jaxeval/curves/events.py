"""Incidents and alert episodes at every threshold, from a few more sorted runs.

An incident is caught when its lowest score is under the threshold. Episodes are the alerts less the neighbouring pairs
that both alert. False ones are the same without faults, less those that touch an alerting fault; one that bridges two
incidents is taken away twice, and so added back.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.course import Course, Folds, folded, stacked
from jaxeval.curves.intervals import counted_share
from jaxeval.curves.order import Track
from jaxeval.curves.pages import DAY, Cooldown, Pages
from jaxeval.curves.runs import Group, Runs, Tally
from jaxeval.curves.spill import Scores, Spill
from jaxeval.summary import Summary

#: A run here is consecutive windows of one device that are all faults or all not.
_RUNS: Folds = {
    **dict.fromkeys(("device", "fault", "follows", "start", "first"), 0),
    **dict.fromkeys(("end", "last"), -1),
    "lowest": np.fmin,
    "highest": np.maximum,
}
_EPISODES: Folds = {"device": 0, "continues": 0, "start": 0, "end": -1, "fault": np.logical_or}


def _sorted_runs(values: Scores) -> Runs:
    runs = Runs()
    runs.add(Group(np.sort(values[~np.isnan(values)])), None)
    return runs


def _run_starts(table: Track) -> NDArray[np.intp]:
    breaks = ~table["follows"]
    breaks[1:] |= table["fault"][1:] != table["fault"][:-1]
    breaks[:1] = True
    return np.flatnonzero(breaks)


def _ratio(count: float, of: float | None) -> float | None:
    return count / of if of else None


class Events:
    def __init__(
        self,
        course: Course,
        unit: float | None,
        sort: Callable[[list[Scores]], Scores],
        spill: Spill,
        cooldown: Cooldown | None = None,
    ) -> None:
        """`unit` is the seconds in one unit of the times, if that is known. Without a cooldown, each episode pages."""
        self.course, self.unit, self._cooldown = course, unit, cooldown
        self._pages = Pages(course, cooldown.length, unit, spill) if cooldown else None
        #: The higher score of each neighbouring pair: of two faults, and of any other two.
        self._fault_pairs, self._other_pairs = Runs(), Runs()
        runs, faults, before = [], [], (np.nan, False)
        for track in course:
            score, time, fault = track["score"], track["time"], track["fault"]
            pairs, both = np.maximum(score, np.append(before[0], score[:-1])), fault & np.append(before[1], fault[:-1])
            linked, before = track["follows"] & ~np.isnan(pairs), (score[-1], fault[-1])
            self._fault_pairs.add(Group(np.sort(pairs[linked & both])), spill)
            self._other_pairs.add(Group(sort([pairs[linked & ~both]])), spill)
            ends = {"start": time, "end": time} | dict.fromkeys(("first", "last", "lowest", "highest"), score)
            runs.append(folded(track | ends, _run_starts(track), _RUNS))
            rows = np.flatnonzero(fault)
            faults.append({name: track[name][rows] for name in track.keys() & {"score", "time", "weight"}})
        table = stacked(runs)
        table, self.faults = folded(table, _run_starts(table), _RUNS), stacked(faults)
        self.incidents = {name: values[table["fault"]] for name, values in table.items()}
        self._lowest = _sorted_runs(self.incidents["lowest"])
        between = ~table["fault"][1:-1] & table["follows"][1:-1] & table["follows"][2:]
        self._bridges = _sorted_runs(
            np.max([table["last"][:-2], table["highest"][1:-1], table["first"][2:]], axis=0)[between]
        )
        self.total = len(self.incidents["length"])
        self.days = self._days(self._covered(table["start"], table["end"] + course.steps[table["device"]]))
        self.device_days = self._days(float(course.counts @ course.steps))
        self._last: dict[bool, tuple[float, Track]] = {}

    @staticmethod
    def _covered(starts: Scores, ends: Scores) -> float:
        """The time in which any device reported."""
        starts, ends = np.sort(starts), np.sort(ends)
        return float(ends[-1] - starts[0] - np.maximum(starts[1:] - ends[:-1], 0).sum())

    def _days(self, span: float) -> float | None:
        return span * self.unit / DAY if self.unit and span else None

    def counts(self, tally: Tally, values: Scores, side: Any = "left") -> dict[str, NDArray[np.int64]]:
        """When the scores under each value alert (`right`: or equal to it)."""

        def below(*classes: Runs) -> Any:
            return sum(runs.below(values, side=side) for runs in classes)

        others = below(tally.healthy, tally.unverified) - below(self._other_pairs)
        episodes = others + below(tally.faults) - below(self._fault_pairs)
        return {
            "caught": below(self._lowest),
            "episodes": episodes,
            "false_episodes": others + below(self._bridges),
            "pages": self._pages.counts(values, side) if self._pages else episodes,
        }

    def _alerts(self, value: float, pages: Pages | None) -> Track:
        if self._last.get(bool(pages), [None])[0] != value:
            tables, alerting = [], False
            for chunk, track in enumerate(self.course):
                rows = np.flatnonzero(track["score"] < value)
                if pages:
                    continues = ~np.isin(rows, pages.places(chunk, value))
                else:
                    continues = track["follows"][rows] & (np.diff(rows, prepend=-1 if alerting else -2) == 1)
                alerts = {name: track[name][rows] for name in track.keys() & {"device", "fault", "row"}} | {
                    "continues": continues
                }
                alerts |= dict.fromkeys(("start", "end"), track["time"][rows])
                folds = _EPISODES | ({"row": 0} if "row" in track else {})
                tables.append(folded(alerts, np.flatnonzero(~continues | (rows == rows[:1])), folds))
                alerting = bool(track["score"][-1] < value)
            table = stacked(tables)
            self._last[bool(pages)] = value, folded(table, np.flatnonzero(~table["continues"]), folds)
        return self._last[bool(pages)][1]

    def episodes(self, value: float) -> Track:
        """Each one's `device`, `length`, first and last time (`start`, `end`), and whether it holds a `fault`."""
        return self._alerts(value, None)

    def pages(self, value: float) -> Track:
        """The same of the alerts from each page up to the next."""
        return self._alerts(value, self._pages)

    def _seconds(self, span: float) -> float | None:
        return float(span) * self.unit if self.unit else None

    def _delays(self, value: float) -> tuple[NDArray[np.intp], Scores]:
        """From each caught incident's first window to its first alert, in windows and in time."""
        firsts = (self.incidents["length"].cumsum() - self.incidents["length"])[self.incidents["lowest"] < value]
        alerts, times = np.flatnonzero(self.faults["score"] < value), self.faults["time"]
        alerts = alerts[alerts.searchsorted(firsts)]
        return alerts - firsts, times[alerts] - times[firsts]

    def median_delays(self, value: float) -> dict[int, float | None]:
        """In seconds, for each device that has a caught incident."""
        devices, starts = np.unique(self.incidents["device"][self.incidents["lowest"] < value], return_index=True)
        spans = np.split(self._delays(value)[1], starts[1:])
        return {device: self._seconds(np.median(own)) for device, own in zip(devices.tolist(), spans, strict=False)}

    def _delay(self, value: float) -> Summary | None:
        windows, spans = self._delays(value)
        if not len(windows):
            return None
        return {
            "median": {"windows": float(np.median(windows)), "seconds": self._seconds(np.median(spans))},
            "worst": {"windows": int(windows.max()), "seconds": self._seconds(spans.max())},
        }

    def _detail(self, value: float, caught: int) -> Summary:
        episodes, longest = self.episodes(value), None
        if len(episodes["length"]):
            spans = episodes["length"] * self.course.steps[episodes["device"]]
            place = np.lexsort([episodes["length"], spans])[-1]
            longest = {"windows": int(episodes["length"][place]), "seconds": self._seconds(spans[place])}
        recall = counted_share(caught, self.total - caught)
        return {
            "false_pages": int(np.count_nonzero(~self.pages(value)["fault"])),
            "interval": recall and recall.limits,
            "delay": self._delay(value),
            "longest_episode": longest,
        }

    def summaries(self, tally: Tally, values: Scores, *, detail: bool) -> list[Summary]:
        """`detail` takes a pass over the windows for each value."""
        counts = {name: each.tolist() for name, each in self.counts(tally, values).items()}
        calm = tally.healthy if tally.healthy.count else tally.unverified
        found = []
        for value, caught, episodes, false, pages, loud in zip(
            values.tolist(), *counts.values(), calm.below(values).tolist(), strict=True
        ):
            own = {
                "total": self.total,
                "caught": caught,
                "recall": _ratio(caught, self.total),
                "episodes": episodes,
                "false_episodes": false,
                "episodes_per_day": _ratio(episodes, self.days),
                "cooldown": self._cooldown and self._cooldown.text,
                "pages": pages,
                "pages_per_day": _ratio(pages, self.days),
                "false_episodes_per_device_day": _ratio(false, self.device_days),
                "healthy_in_alarm": _ratio(loud, calm.count),
            }
            found.append(own | self._detail(value, caught) if detail else own)
        return found
