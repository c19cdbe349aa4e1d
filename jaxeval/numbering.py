"""Ordering small whole numbers, such as those of devices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def by_number(numbers: NDArray[Any], most: int) -> NDArray[np.intp]:
    """A stable argsort of whole numbers under `most`. NumPy sorts 16 bits in linear time."""
    order = numbers.astype(np.uint8 if most <= 256 else np.uint16).argsort(kind="stable")
    return order if most <= 1 << 16 else order[(numbers[order] >> 16).astype(np.uint16).argsort(kind="stable")]
