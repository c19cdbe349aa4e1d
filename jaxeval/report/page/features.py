"""Features beside the Gaussians that were fitted to them."""

from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeval.curves.spill import Scores
from jaxeval.report.page import plots
from jaxeval.report.page.parts import Chart
from jaxeval.report.page.plots import FALSE, GREY, INK, REAL, axis, finite, plain, stroke
from jaxeval.summary import Summary

if TYPE_CHECKING:
    from jaxeval.density.portrait import Portrait

_BINS, _GRID, _DRAWN = 40, 51, 400
#: The plane shows the healthy range and the least of these shares of it on each side that shows the boundary.
_MARGINS = (0.3, 0.6, 1.0, 1.6)
_LARGEST = 1e150


def _range(values: Scores) -> tuple[float, float] | None:
    """That of nearly all the values, if they vary."""
    if len(values := values[np.abs(values) < _LARGEST]) < 2:
        return None
    ranges = np.quantile(values, [[0.002, 0.998], [0, 1]]).tolist()
    return next(((low, high) for low, high in ranges if high - low > 1e-12 * abs(high)), None)


def _some(values: Scores) -> Scores:
    return values[:: len(values) // _DRAWN + 1]


def drawable(portrait: "Portrait", name: str) -> bool:
    place = portrait.density.shaping.features.index(name)
    ranges = (_range(portrait.values(place, shaped=shaped)[0]) for shaped in (False, True))
    return bool(portrait.density.margins.varies[place]) and all(ranges)


def _shaping(portrait: "Portrait", name: str) -> str:
    """What the model does to a feature before it fits a bell."""
    shaping = portrait.density.shaping
    steps = [f"a {shaping.transforms[name].name} transform"] if name in shaping.transforms else []
    return " and ".join(steps + [f"taking off the time of {shaping.season}"] * bool(shaping.season))


def _whose(portrait: "Portrait") -> str:
    return "" if portrait.device is None else f" on {portrait.device}"


def _histogram(portrait: "Portrait", name: str, *, shaped: bool) -> Summary:
    place = portrait.density.shaping.features.index(name)
    calm, faults = (each[~np.isnan(each)] for each in portrait.values(place, shaped=shaped))
    low, high = _range(calm) or (0, 1)
    edges = np.linspace(low - (high - low) / 4, high + (high - low) / 4, _BINS + 1)
    width, xs = edges[1] - edges[0], np.linspace(edges[0], edges[-1], 4 * _BINS + 1)
    shares = np.histogram(calm.clip(edges[0], edges[-1]), edges)[0] / len(calm)
    look = {"fill": "tozeroy", "fillcolor": "rgba(123,135,148,.35)", "line": stroke(GREY, width=0)}
    traces = [plots.steps(portrait.calm_name, edges, shares, look)]
    if rug := finite(_some(faults).clip(edges[0], edges[-1])):
        traces.append(plots.marks("faults", rug, [0] * len(rug), REAL, "x", 8, cliponaxis=False, hoverinfo="x"))
    usable = calm[np.abs(calm) < _LARGEST]
    bell: Any = portrait.bell(place, xs) if shaped else [*map(NormalDist(usable.mean(), usable.std()).pdf, xs.tolist())]
    traces.append(
        plots.trace("fitted bell", finite(xs), finite(np.multiply(bell, width)), line=stroke(INK), hoverinfo="skip")
    )
    share = axis("Share of windows", tickformat=".0%", rangemode="tozero")
    return plots.figure(
        traces, axis(_shaped_name(portrait, name) if shaped else plain(name, 40)), share, legend=True, height=270
    )


def histograms(portrait: "Portrait", name: str) -> list[Chart]:
    """The feature as it was read and, if the model shapes it, as the model sees it."""
    how, ends = _shaping(portrait, name), "Far values are drawn at the ends."
    fitted = _histogram(portrait, name, shaped=True)
    if not how:
        caption = f"The model takes it as it is, with no transform. {ends}"
        return [Chart(f"feature.{name}", name + _whose(portrait), caption, fitted, wide=True)]
    before = _histogram(portrait, name, shaped=False)
    return [
        Chart(
            f"feature.{name}",
            f"{name}{_whose(portrait)}, as read",
            f"With the bell that would fit it as it is. {ends}",
            before,
        ),
        Chart(f"shaped.{name}", f"After {how}", "This is what the model sees, and the bell that it uses.", fitted),
    ]


def _shaped_name(portrait: "Portrait", name: str) -> str:
    shaping = portrait.density.shaping
    steps = [shaping.transforms[name].name] if name in shaping.transforms else []
    steps += ["less its season"] * bool(shaping.season)
    return plain(name, 40) + f" ({', '.join(steps)})" * bool(steps)


def _boundary(axes: list[Scores], scores: Scores, threshold: float) -> Summary:
    grid = {"x": finite(axes[0]), "y": finite(axes[1]), "z": finite(scores.clip(-1e9, 1e9).round(2))}
    look = {"line": stroke(FALSE, "dash", 3), "showscale": False, "showlegend": True, "hoverinfo": "skip"}
    level = {"start": threshold, "end": threshold, "size": 1, "coloring": "none"}
    return {"type": "contour", "name": "alert boundary (ε)", "contours": level, "meta": {"over": "level"}} | grid | look


def pair(portrait: "Portrait", names: tuple[str, str], threshold: float | None) -> Chart:
    features = portrait.density.shaping.features
    places = [features.index(name) for name in names]
    samples = [portrait.values(place, shaped=True) for place in places]
    ranges = [_range(calm) or (0, 1) for calm, _ in samples]
    for margin in _MARGINS:
        axes = [np.linspace(low - margin * (high - low), high + margin * (high - low), _GRID) for low, high in ranges]
        scores = portrait.plane(places, axes)
        if threshold is None or np.max([scores[[0, -1]], scores.T[[0, -1]]]) < threshold:
            break
    traces, looks = [], [(portrait.calm_name, GREY, "circle", 4), ("faults", REAL, "x", 7)]
    for kind, (label, colour, symbol, size) in enumerate(looks):
        xs, ys = (finite(_some(own[kind]).clip(ends[0], ends[-1])) for own, ends in zip(samples, axes, strict=True))
        traces += [plots.marks(label, xs, ys, colour, symbol, size, opacity=0.7, cliponaxis=False)] * bool(xs)
    rings = np.concatenate(portrait.rings(places, np.append(np.linspace(0, 2 * np.pi, 49), np.nan)))
    traces.append(plots.trace("1σ, 2σ and 3σ", *map(finite, rings.T), line=stroke(INK, width=1), hoverinfo="skip"))
    traces.append(_boundary(axes, scores, float(np.nanmin(scores)) - 1 if threshold is None else threshold))
    x, y = (axis(_shaped_name(portrait, a), range=finite(b[[0, -1]])) for a, b in zip(names, axes, strict=True))
    others = " if its other features are ordinary; one inside can still alert for those" * (len(features) > 2)
    modes = " The rings are of the larger modes." * (portrait.density.mode_count > 1)
    return Chart(
        f"pair.{names[0]}.{names[1]}",
        f"{names[0]} and {names[1]}{_whose(portrait)}",
        f"A window outside the boundary alerts{others}. The boundary may lie beyond the axes, and far points are "
        f"drawn at the edge.{modes}",
        plots.figure(traces, x, y, legend=True, height=420),
        wide=True,
    )
