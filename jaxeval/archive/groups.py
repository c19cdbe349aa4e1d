"""The column that says which device a window is from. Its values are compared as text, so `007` is not `7`."""

import threading
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive
from jaxeval.archive.columns import as_arrow, distinct_text
from jaxeval.archive.tasks import Task
from jaxeval.errors import InputError

MOST_GROUPS = 1_000_000
NO_GROUP = "(none)"

#: Scoring and counting both ask for a task's devices, one after the other.
_last = threading.local()


class Members(NamedTuple):
    """Distinct names in order, and each row's place among them."""

    names: list[str]
    places: NDArray[np.intp]

    def only(self, rows: NDArray[np.bool_] | slice) -> "Members":
        """Of these rows, without the names that none of them has."""
        index = self.places[rows]
        present = np.bincount(index, minlength=len(self.names)) > 0
        if present.all():
            return Members(self.names, index)
        return Members([self.names[place] for place in np.flatnonzero(present).tolist()], (present.cumsum() - 1)[index])


class Groups:
    def __init__(self, archive: Archive, name: str) -> None:
        if not isinstance(name, str):
            raise InputError("--group takes the name of a column. Put the values in the data, or use sweep_scores.")
        self.name, self._place = archive.column(name, "--group"), archive.name
        if any(map(pa.types.is_nested, archive.types[self.name])):
            raise InputError(f"Column {self.name!r} is {archive.describe(self.name)}. Give --group a plain one.")
        archive.note_absent([self.name])
        floats = any(map(pa.types.is_floating, archive.types[self.name]))
        self._parsed = floats and any(part.parsed for part in archive.parts)

    def read(self, task: Task) -> Members:
        if getattr(_last, "key", None) != (key := (task.token, self.name)):
            _last.members, _last.key = self._read(task), key
        return _last.members

    def _read(self, task: Task) -> Members:
        try:
            pieces = task.convert(self.name, lambda column, _: distinct_text(as_arrow(column)))
        except pa.ArrowException as error:
            raise InputError(f"Cannot read column {self.name!r} of {self._place} as text: {error}.") from error
        names = sorted({value or NO_GROUP for values, _ in pieces for value in values})
        if self._parsed and (decimal := next((name for name in names if "." in name), None)):
            raise InputError(
                f"Column {self.name!r} of {self._place} reads as numbers such as {decimal}, so {decimal}0 would be the "
                "same device. Start the names with a letter, or save them as text in Parquet."
            )
        places = {name: place for place, name in enumerate(names)}
        index = [np.array([places[value or NO_GROUP] for value in values])[own] for values, own in pieces]
        return Members(names, np.concatenate(index)).only(slice(None))

    def require_few(self, count: int, most: int = MOST_GROUPS) -> None:
        if count > most:
            raise InputError(
                f"Column {self.name!r} of {self._place} has over {most:,} values, which is too many groups for this "
                "job. Name the column that tells devices apart with --group."
            )
