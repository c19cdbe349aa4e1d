"""Per-feature transforms. Each is y = (uᵖ − 1) / p, or log u for p = 0, of its own u:

log, sqrt, box-cox    u = x / scale
log1p                 u = 1 + x
yeo-johnson           u = 1 + |x − shift| / scale; under the shift, p becomes 2 − p and y changes sign
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from jaxeval.density.diagonal import CONSTANT_PENALTY
from jaxeval.density.tiles import Floats

#: Each transform, simplest first, with the values that it takes.
DOMAINS = {"log": "above 0", "sqrt": "from 0 up", "log1p": "above −1", "box-cox": "above 0", "yeo-johnson": "any"}
_POWERS = {"log": 0.0, "sqrt": 0.5, "log1p": 0.0}
#: Fitted powers stay in this range, where float64 keeps neighbouring values apart.
_LEAST_POWER, _MOST_POWER = -3.0, 5.0
_SEARCH_ROWS = 5000
#: `auto` transforms a feature with this many values, none of them this common, that is this skewed,
#: and takes a later transform only for this many more nats a window.
_LEAST_VALUES, _MOST_TIED, _LEAST_SKEW, _LEAST_GAIN = 10, 0.5, 0.5, 0.02


@dataclass(frozen=True)
class Transform:
    name: str
    power: float
    shift: float = 0.0
    scale: float = 1.0
    #: The least positive training u. A root's slope is infinite at 0, so values far under this take its slope.
    least: float = 1.0
    #: The mean log-slope in training, which a missing cell takes.
    slope: float = 0.0
    #: The y of a value outside the domain: far enough from the training values to cost the penalty.
    outside: float = math.inf

    @property
    def column(self) -> list[float]:
        """Its column of the table that `transformed` takes."""
        kind = [self.name == "yeo-johnson", self.name in ("log1p", "yeo-johnson"), self.name == "sqrt"]
        return [self.power, self.shift, self.scale, math.log(self.least), self.slope, self.outside, *kind]

    @np.errstate(all="ignore")
    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        return transformed(np, x, np.array(self.column))


def takes(name: str, value: float) -> bool:
    return name == "yeo-johnson" or value > -(name == "log1p") or (name == "sqrt" and value == 0)


def _logs(xp: ModuleType, x: Any, column: Any) -> tuple[Any, Any]:
    """u, and its log with the sign of a mirrored one. No power changes these."""
    _, shift, scale, _, _, _, mirrored, one, _ = column
    a = (x - shift) * (1 / scale)
    size = xp.where(mirrored > 0, xp.abs(a), a)
    u = size + one
    # The second term restores what rounding took from 1 + a, which spares a log1p beside the log.
    log = xp.log(u) + xp.where(u < 2, size - (u - one), 0.0)
    return u, xp.where((mirrored > 0) & (a < 0), -log, log)


def _raised(xp: ModuleType, log: Any, column: Any, powers: bool = True) -> tuple[Any, Any]:
    power, _, scale, least, _, _, mirrored, _, _ = column
    slope = (power - 1) * xp.where((power > 0) & (mirrored == 0) & (log < least - 7), least, log) - xp.log(scale)
    power = xp.where((mirrored > 0) & (log < 0), power - 2, power)
    return xp.where(power == 0, log, xp.expm1(power * log) / power) if powers else log, slope


def transformed(
    xp: ModuleType, x: Any, column: Any, powers: bool = True, keep: Callable[[Any], Any] = lambda log: log
) -> tuple[Any, Any]:
    """y and log dy/dx. NaN and ±inf stay as they are. Without `powers`, every power is 0."""
    *_, usual, outside, _, _, takes_zero = column
    u, log = _logs(xp, x, column)
    y, slope = _raised(xp, keep(log), column, powers)
    inside, finite = (u > 0) | ((u == 0) & (takes_zero > 0)), xp.isfinite(x)
    return xp.where(finite, xp.where(inside, y, outside), x), xp.where(finite & inside & (u < np.inf), slope, usual)


@np.errstate(all="ignore")
def _likelihood(y: Floats, slope: Any = 0.0) -> float:
    """The mean log-density of the best Gaussian of transformed values, up to a constant."""
    value = float(np.mean(slope) - np.log(y.var()) / 2)
    return value if math.isfinite(value) else -math.inf


def _peak(height: Callable[[float], float], low: float, high: float) -> float:
    """Golden-section search, to two decimals."""
    ratio = (math.sqrt(5) - 1) / 2
    left, right = high - ratio * (high - low), low + ratio * (high - low)
    at_left, at_right = height(left), height(right)
    while high - low > 0.01:
        if at_left > at_right:
            high, right, at_right = right, left, at_left
            at_left = height(left := high - ratio * (high - low))
        else:
            low, left, at_left = left, right, at_right
            at_right = height(right := low + ratio * (high - low))
    return round((low + high) / 2, 2) + 0.0


def _some(x: Floats) -> Floats:
    return x[:: -(-len(x) // _SEARCH_ROWS)]


@np.errstate(all="ignore")
def fit_transform(name: str, x: Floats) -> Transform:
    """To finite values in its domain, not all alike."""
    made = Transform(name, _POWERS.get(name, 1.0))
    if name == "yeo-johnson":
        made = replace(made, shift=float(np.median(x)), scale=float(x.std()))
    elif name in ("sqrt", "box-cox"):
        scale = float(np.median(x[x > 0]))
        made = replace(made, scale=scale, least=max(float(x[x > 0].min()) / scale, 1e-300))
    some = _some(x) if np.ptp(_some(x)) else x
    if name not in _POWERS:
        log, rest = _logs(np, some, made.column)[1], made.column[1:]
        power = _peak(lambda power: _likelihood(*_raised(np, log, np.array([power, *rest]))), _LEAST_POWER, _MOST_POWER)
        made = replace(made, power=power)
    y, slope = made(some)
    # Twice as far as the penalty asks, since these values may be a sample.
    return replace(
        made, slope=float(slope.mean()), outside=float(y.mean() - 2 * y.std() * (2 * CONSTANT_PENALTY) ** 0.5)
    )


def skewness(x: Floats) -> Any:
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    return (z * z * z).mean(axis=0)


@np.errstate(all="ignore")
def choose_transform(x: Floats) -> Transform | None:
    """The simplest transform that leaves finite values clearly more Gaussian, if one does."""
    if len(x) < _LEAST_VALUES or not abs(skewness(x)) > _LEAST_SKEW:
        return None
    values, counts = np.unique(x, return_counts=True)
    if len(values) < _LEAST_VALUES or counts.max() > _MOST_TIED * len(x):
        return None
    # A count that has always been 1 or more may yet be 0 in good health.
    positive = values[0] > 2 * np.diff(values).min()
    names: Sequence[str] = ["log"] * int(positive) + ["sqrt", "log1p"] * int(values[0] >= 0)
    some, best = _some(x), None
    height, margin = _likelihood(some), max(_LEAST_GAIN, math.log(len(some)) / len(some))
    for name in [*names, "box-cox" if positive else "yeo-johnson"]:
        transform = fit_transform(name, x)
        if (own := _likelihood(*transform(some))) > height + margin:
            best, height = transform, own
    return best
