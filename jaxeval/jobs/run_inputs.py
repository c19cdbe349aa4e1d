"""A run's data, opened and checked before any work starts."""

import os
from itertools import combinations
from typing import Any

from jaxeval.archive.annotations import Annotations
from jaxeval.archive.archive import Archive, Where, open_archive
from jaxeval.archive.clock import time_columns
from jaxeval.archive.features import Names, choose_features, find_features
from jaxeval.archive.labels import Labels, Positive, open_labelled
from jaxeval.errors import InputError, listing
from jaxeval.jobs.judging import Judging
from jaxeval.jobs.recipe import Recipe
from jaxeval.jobs.split import PARTS, TRAIN, VALIDATION
from jaxeval.jobs.tracking import Tracking


def _clock(archive: Archive, time: str | None, split: str) -> str | None:
    """The column to split by, or None to split at random."""
    if split not in ("auto", "time", "random"):
        raise InputError(f"--split is {split!r}. Give auto, time or random.")
    found = time_columns(archive) if time is None else [archive.column(time, "--time")]
    if split == "random":
        return None
    if len(found) == 1:
        return found[0]
    if split == "time":
        columns = f"several timestamp columns ({listing(found)})" if found else "no timestamp column"
        raise InputError(f"{archive.name} has {columns} for --split time. Name the time with --time.")
    if found:
        archive.notes.append(
            f"{listing(found)} are all times, so none was used. Name one with --time: "
            "a random split flatters a detector whose data drifts."
        )
    return None


class RunInputs:
    def __init__(
        self,
        data: dict[int, Any],
        *,
        label: Any,
        positive: Positive,
        features: Names,
        exclude: Names,
        tracking: Tracking,
        split: str,
        where: Where,
        judging: Judging,
        recipe: Recipe,
        threads: int,
    ) -> None:
        """`data` has an entry for each part that was given; the others come out of the one for TRAIN."""
        if len(data) > 1 and not isinstance(label, str | None):
            raise InputError("With `validation` or `test`, `label` must be the name of a column.")
        #: The part whose data holds the validation rows, and so sets the base rate.
        self.judged = VALIDATION if VALIDATION in data else TRAIN
        self.archives: dict[int, Archive] = {}
        self.labels: dict[int, Labels | None] = {}
        self.annotations: dict[int, Annotations | None] = {TRAIN: None}
        for part, rows in data.items():
            if part < self.judged:  # Rows that only train need no labels.
                archive = self.archives[part] = open_archive(rows, where=where)[0]
                self.labels[part] = (
                    None if label is None or archive.find(label) is None else Labels(archive, label, positive)
                )
            else:
                self.archives[part], self.labels[part] = open_labelled(rows, label, positive, where)
                self.annotations[part] = judging.annotations(self.archives[part], self.labels[part])
        self.tracking = tracking.timed(self.archives[self.judged], judging.rule)
        time = self.tracking.time
        self.clock = _clock(self.archives[self.judged], time, split)
        self.must_split_by_time = time is not None or split == "time"
        if split == "random" and (tracking.ordered or judging.rule.on_events):
            option = "--persist" if tracking.persist else "--cooldown"
            needs = option if tracking.ordered else f"--choose {judging.rule.text}"
            raise InputError(f"{needs} needs consecutive windows, which --split random parts. Split by time.")
        train, labels = self.archives[TRAIN], self.labels[TRAIN]
        named = {"time": time, "group": tracking.group, **judging.columns}
        roles = {train.find(name): role.replace("_", " ") for role, name in named.items() if name is not None}
        roles[labels.name if labels else None] = "label"
        features, self.left_out = choose_features(train, features, exclude, roles)
        self.shaping = recipe.shaping(train, features, roles, threads)
        #: The columns to read, as each part's data spells them.
        self.columns = {TRAIN: self.shaping.inputs} | {
            part: find_features(self.archives[part], self.shaping.inputs, self.left_out)
            for part in data
            if part != TRAIN
        }

    @property
    def files(self) -> list[str]:
        return [file for archive in self.archives.values() for file in archive.files]

    def notes(self) -> list[str]:
        files = {part: set(map(os.path.realpath, archive.files)) for part, archive in self.archives.items()}
        return [*dict.fromkeys(note for archive in self.archives.values() for note in archive.notes)] + [
            f"The {PARTS[a]} and {PARTS[b]} data share files, such as {min(shared)}, which flatters the figures."
            for a, b in combinations(files, 2)
            if (shared := files[a] & files[b])
        ]
