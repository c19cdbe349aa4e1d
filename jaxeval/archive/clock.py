"""The column that says when a window is from."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Archive
from jaxeval.archive.columns import is_numeric
from jaxeval.archive.tasks import Task
from jaxeval.errors import InputError


def time_columns(archive: Archive) -> list[str]:
    """The timestamp columns or, if there are none, the date columns; or else text that is meant as times."""
    for test in (pa.types.is_timestamp, pa.types.is_date):
        if found := [name for name, kinds in archive.types.items() if kinds and all(map(test, kinds))]:
            return found
    return list(archive.unclear_times)


def epoch_unit(number: float) -> float | None:
    """The seconds in one unit of a time since 1970, if it falls from 1990 to 2100 in any of the usual units."""
    return next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if 6.3e8 <= number * unit <= 4.1e9), None)


class Clock:
    def __init__(self, archive: Archive, name: str) -> None:
        if not isinstance(name, str):
            raise InputError("--time takes the name of a column. Put the values in the data, or use sweep_scores.")
        self.name = archive.column(name, "--time")
        kinds = archive.types[self.name]
        if self.name in archive.unclear_times:
            raise InputError(archive.unclear_times[self.name])
        self.numeric, self._zoned = all(map(is_numeric, kinds)), any(getattr(kind, "tz", None) for kind in kinds)
        if not self.numeric and any(map(is_numeric, kinds)):
            raise InputError(f"Time column {self.name!r} is {archive.describe(self.name)}. Store it in one type.")

    def read(self, task: Task) -> NDArray[np.float64]:
        times = task.instants(self.name)
        if not np.isfinite(times).all():
            place, row = task.locate(int(np.isfinite(times).argmin()))
            raise InputError(
                f"Row {row:,} of {place} has no time in column {self.name!r}. Fill it in, or remove the row."
            )
        return times

    def unit(self, instant: float) -> float | None:
        """The seconds in one unit, given one of the times. None for numbers that only count steps."""
        return epoch_unit(instant) if self.numeric else 1e-6

    def spell(self, instant: float) -> float | str:
        if self.numeric:
            return instant
        moment = np.datetime64(round(instant), "us")
        return str(moment if instant % 1e6 else moment.astype("datetime64[s]")) + "Z" * self._zoned
