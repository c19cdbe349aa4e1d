"""Dealing an archive's windows into training, validation and test rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.labels import FAULT, Codes
from jaxeval.archive.tasks import Task
from jaxeval.execution.runner import Runner
from jaxeval.jobs.source import Reader, Source, count_classes

TRAIN, VALIDATION, TEST = range(3)
PARTS = ("train", "validation", "test")

#: With fewer faults than this, halving them would leave too few to choose on or to measure with.
LEAST_FAULTS = 10


#: Gives the part of each of a task's rows. It travels with that task.
Deal = Callable[[Task, Codes], Codes]


@dataclass(frozen=True)
class Split:
    dealer: Callable[[Task], Deal]
    #: The parts that get rows, each with about what share of the windows.
    shares: dict[int, float]
    #: How it was made, for the summary.
    about: dict[str, Any]
    notes: list[str] = field(default_factory=list)

    @property
    def parts(self) -> tuple[int, ...]:
        return tuple(sorted(self.shares))


def _deal_all(part: int, task: Task, codes: Codes) -> Codes:
    return np.full(task.rows, part, np.int8)


def whole(part: int) -> Split:
    return Split(lambda task: partial(_deal_all, part), {part: 1.0}, {"method": "given"})


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 output function, so that splits do not change with NumPy's generators."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def draws(seed: int, ordinals: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A different random number for each ordinal."""
    return _mix(_mix(np.array([seed % 2**64], np.uint64)) + ordinals * np.uint64(0x9E3779B97F4A7C15))


def _deal(hand: tuple[int, ...], first: int, count: int, total: int, seed: int) -> Codes:
    """The parts of ordinals `first` to `first + count` in a class of `total` windows.

    Each round of `len(hand)` consecutive ordinals gets a seeded shuffle of `hand`, so shares are exact
    and need no state. An unfinished last round gets the start of `hand`.
    """
    orders = np.array(list(permutations(hand)), np.int8)
    rounds = np.arange(first // len(hand), -(-(first + count) // len(hand)), dtype=np.uint64)
    picks = draws(seed, rounds) % np.uint64(len(orders))
    picks[rounds == total // len(hand)] = 0
    return orders.take(picks.view(np.int64), axis=0).ravel()[first % len(hand) :][:count]


def _deal_classes(
    hands: list[tuple[int, ...]],
    firsts: list[int],
    totals: list[int],
    seed: int,
    task: Task,
    codes: Codes,
) -> Codes:
    parts = np.empty(task.rows, np.int8)
    for code, hand in enumerate(hands):
        rows = codes == code
        parts[rows] = _deal(hand, firsts[code], int(np.count_nonzero(rows)), totals[code], 3 * seed + code + 1)
    return parts


def _count(reader: Reader, task: Task, _device: object) -> NDArray[np.int64]:
    return count_classes(reader.codes(task))


def random_split(source: Source, runner: Runner, seed: int, with_test: bool) -> Split:
    """By the seed and each window's ordinal in its class. Faults never train."""
    tasks = source.held().tasks  # Longer tasks start where one of these does.
    counts = runner.map(partial(_count, source.reader), tasks, "Reading labels")
    firsts = np.cumsum([np.zeros(3, np.int64), *counts], axis=0)
    totals, notes, places = firsts[-1].tolist(), [], {task.start: task.index for task in tasks}
    normal: tuple[int, ...] = (TRAIN, VALIDATION, TRAIN, TEST, TRAIN)
    faults: tuple[int, ...] = (VALIDATION, TEST)
    if not with_test:
        normal, faults = (TRAIN, VALIDATION, TRAIN, TRAIN), (VALIDATION,)
    elif source.labels and totals[FAULT] < LEAST_FAULTS:
        normal, faults = (TRAIN, VALIDATION, TRAIN, VALIDATION, TRAIN), (VALIDATION,)
        notes.append(
            f"With under {LEAST_FAULTS} faults ({totals[FAULT]}), all went to validation and none is left to test."
        )

    def dealer(task: Task) -> Deal:
        hands = [faults if code == FAULT else normal for code in range(3)]
        return partial(_deal_classes, hands, firsts[places[task.start]].tolist(), totals, seed)

    shares = {part: normal.count(part) / len(normal) * (1 - totals[FAULT] / max(sum(totals), 1)) for part in normal}
    return Split(dealer, shares, {"method": "random", "seed": seed}, notes)
