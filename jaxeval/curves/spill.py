"""Arrays set aside on disk."""

import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jaxeval.errors import InputError

Scores: TypeAlias = NDArray[np.float64]
#: Gives an array back, from memory or from disk.
Stored: TypeAlias = Callable[[], Scores]

_WRITE_SCORES = 1 << 21


def budget_bytes(memory: int | str) -> int:
    """A size such as `256MB`, `2GiB` or a number of bytes."""
    size = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(memory).strip().lower())
    if size is None or not float(size[1]):
        raise InputError(f"--memory is {memory!r}. Give a size such as 512MB or 2GB.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"Cannot spill scores to {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR or raise --memory."
        raise OSError(error.errno, cause) from error


class Spill:
    """Keeps arrays in memory up to `budget` bytes, and the rest in a temporary file.

    The file has no name, so nobody else can open it and it goes with the process, however that ends.
    """

    def __init__(self, budget: int = 0) -> None:
        self._room = budget
        self._file: IO[bytes] | None = None
        self.spilled = 0

    def keep(self, values: NDArray[Any]) -> Stored:
        """`values` may also be a run on a device, which is fetched a piece at a time."""
        if (size := values.dtype.itemsize * len(values)) <= self._room:
            self._room -= size
            return lambda: values
        offset, count, dtype = self.spilled, len(values), values.dtype
        with _explained():
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="jaxeval-")  # noqa: SIM115
                weakref.finalize(self, self._file.raw.close)  # Without the flush, which a full disk would fail again.
            self._file.seek(offset)
            for start in range(0, count, _WRITE_SCORES):
                self._file.write(np.asarray(values[start : start + _WRITE_SCORES]).data)
            self._file.flush()
        self.spilled += size
        return lambda: self._map(offset, count, dtype)

    def scratch(self, count: int) -> Scores:
        """An array to fill, in a file of its own if there is no room."""
        if 8 * count <= self._room or not count:
            self._room -= 8 * count
            return np.zeros(count)
        with _explained(), tempfile.TemporaryFile(prefix="jaxeval-") as file:
            if hasattr(os, "posix_fallocate"):  # Filling a sparse file on a full disk would end the process.
                os.posix_fallocate(file.fileno(), 0, 8 * count)
            return np.asarray(np.memmap(file, np.float64, "w+", shape=(count,)))

    def _map(self, offset: int, count: int, dtype: np.dtype[Any]) -> Scores:
        """Mapped anew at each use, so that pages once read do not stay resident."""
        assert self._file is not None
        return np.asarray(np.memmap(self._file, dtype, "r", offset, (count,)))
