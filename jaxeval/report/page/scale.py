"""An axis for scores. Faults often score thousands of times further out than healthy windows, so it can bend."""

import math
from typing import Any

import numpy as np

from jaxeval.curves.curve import Curve
from jaxeval.curves.spill import Scores
from jaxeval.curves.stops import classes, landmarks
from jaxeval.report.page.plots import axis, finite
from jaxeval.summary import Summary

#: It is straight if all scores lie within this many widths of the usual ones, and never shows more than the second.
_STRAIGHT, _FURTHEST = 15, 1e6
_LARGEST = 1e150
_TICKS = 6
_SAMPLED, _TRIMMED_FROM = {"healthy": 4001, "unverified": 4001, "faults": 201}, 200


def _round(value: float, error: float) -> float:
    """The roundest number within `error` of it."""
    digits = range(-math.ceil(math.log10(max(abs(value), error))) - 1, 330)
    return next(near for each in digits if abs((near := round(value, each)) - value) <= error) + 0.0


class Scale:
    def __init__(self, curve: Curve, threshold: float) -> None:
        """It shows the threshold, and all but each class's most extreme scores."""
        samples = [curve.sign * landmarks(runs, _SAMPLED[name]) for name, runs in classes(curve.tally).items()]
        samples = [each[1:-1] if len(each) > _TRIMMED_FROM else each for each in samples] + [np.array([threshold])]
        samples = [kept for each in samples if len(kept := each[np.abs(each) < _LARGEST])] or [np.zeros(1)]
        every = np.concatenate(samples)
        lower, self._centre, upper = np.quantile(samples[0], [0.2, 0.5, 0.8]).tolist()
        least = max(abs(self._centre) * 1e-12, 1 / _LARGEST)
        widths = upper - lower, float(np.ptp(every)) / 4, 1.0, 2 * least
        self._width = next(each for each in widths if each > least)
        self._bent = bool(np.abs(every - self._centre).max() > _STRAIGHT * self._width)
        reach = _FURTHEST * self._width
        low, high = self._place(np.clip([every.min(), every.max()], self._centre - reach, self._centre + reach))
        margin = (high - low) * 0.03 or self._width
        self.ends = float(low - margin), float(high + margin)

    @np.errstate(over="ignore")
    def _place(self, scores: Any) -> Scores:
        return np.arcsinh((np.asarray(scores) - self._centre) / self._width) if self._bent else np.asarray(scores)

    def place(self, scores: Any) -> list[float]:
        """Scores beyond an end stand at it."""
        return finite(self._place(scores).clip(*self.ends))

    def score(self, places: Scores) -> Scores:
        return self._centre + np.sinh(places) * self._width if self._bent else places

    def axis(self, title: str) -> Summary:
        if not self._bent:
            return axis(title, range=list(self.ends))
        edges = self.score(np.linspace(*self.ends, 4 * _TICKS + 1)).tolist()
        ticks = [
            _round(edges[n], min(edges[n] - edges[n - 1], edges[n + 1] - edges[n])) for n in range(2, 4 * _TICKS, 4)
        ]
        texts = [f"{tick:,.12g}" if abs(tick) < 1e6 or len(f"{tick:g}") > 8 else f"{tick:g}" for tick in ticks]
        title += " (scale squeezed far out)"
        return axis(title, range=list(self.ends), tickvals=self.place(ticks), ticktext=texts)
