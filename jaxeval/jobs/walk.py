"""Walking forward: refit, choose a threshold, score the next period, and only then learn from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxeval.archive.labels import FAULT
from jaxeval.curves.course import stacked
from jaxeval.curves.order import Track
from jaxeval.curves.spill import Scores
from jaxeval.density.fleet import Devices
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import CPU, GPU, Batching
from jaxeval.errors import InputError
from jaxeval.execution.devices import Device
from jaxeval.execution.runner import Runner
from jaxeval.jobs.choosing import Chooser, Chosen, as_piece
from jaxeval.jobs.guard import Guard, Shift
from jaxeval.jobs.history import Entry, History
from jaxeval.jobs.model import Model
from jaxeval.jobs.moves import blamed_features
from jaxeval.jobs.schedule import Schedule
from jaxeval.jobs.scoring import on_samples, score_cells
from jaxeval.jobs.shelf import Batch, Windows, joined_windows
from jaxeval.jobs.split import TEST
from jaxeval.jobs.tallies import on_host
from jaxeval.jobs.tracking import Following
from jaxeval.summary import Summary

#: A shift is explained from about this many of its windows.
_EXPLAINED = 500


@dataclass(frozen=True)
class Deployed:
    model: Model
    #: Its usual score.
    level: float
    base: Shaping
    names: Sequence[str]

    @property
    def threshold(self) -> float:
        return -np.inf if self.model.threshold is None else self.model.threshold

    @cached_property
    def devices(self) -> Devices | None:
        """Each device's place in its fleet."""
        return self.model.fleet.places(self.names) if self.model.fleet else None

    @cached_property
    def places(self) -> list[int]:
        return self.model.density.shaping.places_in(self.base)

    def scores(self, windows: Windows, batching: Batching) -> Scores:
        # Only kernels that take a few columns at a time gain by the padding.
        length = windows.cells.shape[1] if self.model.scorer.by_column else windows.rows
        own = np.pad(windows.track["device"], (0, length - windows.rows))
        cells, devices = (
            (windows.cells[n, :length] for n in self.places),
            None if self.devices is None else self.devices[own],
        )
        return on_host(score_cells(self.model.scorer, cells, length, batching, devices), windows.rows)


class Step(NamedTuple):
    """One measured period."""

    period: int
    windows: int
    threshold: float
    #: Why the rule chose no new threshold, and why there was no new fit.
    obstacle: str | None
    stale: str | None


class _Seen(NamedTuple):
    track: Track
    #: By the present model, and by the first.
    scores: list[Scores]
    quiet: Entry
    #: Those that alert and are no labelled faults.
    loud: Windows


def _batching(device: Device, windows: Windows) -> Batching:
    return (GPU if device.gpu else CPU)._replace(tile=windows.cells.shape[1])


class Walk:
    def __init__(
        self,
        schedule: Schedule,
        base: Shaping,
        names: Sequence[str],
        history: History,
        guard: Guard,
        chooser: Chooser,
        followings: Sequence[Following],
        runner: Runner,
        *,
        separate: bool,
    ) -> None:
        """`followings` get each window's score less its threshold: with refits, and without.

        Devices are `separate` unless they share a model.
        """
        self._schedule, self._base, self._names, self._history, self._guard = schedule, base, names, history, guard
        self._chooser, self._followings, self._runner, self._separate = chooser, followings, runner, separate
        #: The periods taken so far.
        self.filled = 0
        self._stale: str | None = None
        self._chosen: Chosen | None = None
        #: The present model, and the first that had a threshold.
        self.deployed: list[Deployed] = []
        self.steps: list[Step] = []
        self.shifts: list[Summary] = []

    def refit(self, period: int) -> Model | None:
        """For this period, from those before it. Once there is a model, one that cannot be renewed stays."""
        if self.filled < self._schedule.first_fit:
            return None
        self._stale = None
        try:
            model, level = self._history.fit(period, self._runner)
        except InputError as error:
            if not self.deployed:
                raise
            model, level, self._stale = self.deployed[0].model, self.deployed[0].level, str(error)
        if self.filled >= self._schedule.warm_up:
            self._chosen = self._chooser.choose(self._schedule.choose)
            model = model.with_threshold(self._chosen.threshold + level)
        present = Deployed(model, level, self._base, self._names)
        self.deployed = [present, *(self.deployed[1:] or [present] * bool(self._chosen))]
        return model

    def _see(self, batch: Batch, device: Device) -> _Seen:
        batching, scores = _batching(device, windows := batch.windows()), list[Scores]()
        for each in self.deployed:
            scores.append(scores[0] if scores and each is self.deployed[0] else each.scores(windows, batching))
        loud = windows.track["code"] != FAULT
        loud &= scores[0] < self.deployed[0].threshold if scores else False
        return _Seen(windows.track, scores, self._history.digest(windows, ~loud, batching), windows.only(loud))

    def _learn(self, period: int, windows: Windows) -> None:
        if windows.rows:
            with on_samples():
                self._history.add(period, self._history.digest(windows, np.ones(windows.rows, np.bool_), CPU))

    def _shifted(self, period: int, shift: Shift) -> None:
        windows, (present, *_) = joined_windows([each for _, each in shift.windows]), self.deployed
        for device in np.flatnonzero(shift.devices).tolist():
            rows = np.flatnonzero(windows.track["device"] == device)
            x = windows.cells[:, rows[:: len(rows) // _EXPLAINED + 1]][present.places].T.astype(np.float64)
            own = None if present.devices is None else np.full(len(x), present.devices[device])
            self.shifts.append(
                {
                    "group": self._names[device],
                    "kind": "step" if shift.moved[device] else "recurring",
                    "since": float(windows.track["time"][rows].min()),
                    "period": period + 1,
                    "windows": len(rows),
                    "features": blamed_features(present.model, x, own),
                }
            )
        if self._separate:
            self._history.forget(shift.moved)
        for number, each in shift.windows:
            self._learn(number, each)

    def _guarded(self, period: int, track: Track, scores: Scores, loud: list[Windows], fitted: Any) -> Any:
        """Learns from the alerts that are not held, and tells which are to have no say in a threshold."""
        assert self._chosen
        calm, present = track["code"] != FAULT, self.deployed[0]
        alerts, windows = (
            calm & (scores < present.threshold),
            np.bincount(track["device"][calm], minlength=len(self._names)),
        )
        excess = present.level - scores[alerts]
        held = self._guard.review(period, windows, track["device"][alerts], excess, fitted, self._chosen.share)
        every = joined_windows(loud)
        self._learn(period, every.only(~held[every.track["device"]]))
        if held.any():
            self._guard.hold(every.only(held[every.track["device"]]))
        if shift := self._guard.release():
            self._shifted(period, shift)
        return alerts & (held | (fitted == 0))[track["device"]]

    def take(self, period: int, batches: list[Batch]) -> None:
        self.refit(period)
        fitted, seen = self._history.rows, []
        for each in self._runner.map(self._see, batches, "Scoring", resumable=False):
            self._history.add(period, each.quiet)
            seen.append((each.track, each.scores, each.loud))
        self.filled += 1
        if not self.deployed:
            return
        tracks, pieces, loud = zip(*seen, strict=True)
        track, scores = stacked(list(tracks)), [np.concatenate(own) for own in zip(*pieces, strict=True)]
        held = (
            self._guarded(period, track, scores[0], list(loud), fitted)
            if self._chosen
            else np.zeros(len(scores[0]), np.bool_)
        )
        self._chooser.add(period, track, scores[0] - self.deployed[0].level, held)
        if self._chosen:
            thresholds = [each.threshold for each in self.deployed]
            self.steps.append(Step(period, len(held), thresholds[0], self._chosen.obstacle, self._stale))
            more = [{"row": track["row"], "own": scores[0]}, {}]
            for following, own, threshold, extra in zip(self._followings, scores, thresholds, more, strict=True):
                following.add(TEST, as_piece(self._names, track, own - threshold, **extra))
