"""How often the 95% intervals hold the truth, and how wide they are, in a seeded simulation.

Width is the mean width over that of the middle 95% of the estimates, which is the least that a method could
hope for if it knew the truth. It takes about 10 minutes, and exits with 1 if a coverage is under 93%
by more than the simulation's own noise.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.stats import binom, norm
from timing import print_table

import jaxeval
from jaxeval.curves.figures import FIGURES, Cells, figure

BASE_RATE, DEPLOYED = 0.02, 0.001
#: A second detector sees the same signal with this much more noise.
NOISE = 0.6
GRID = np.linspace(12, -9, 40_001)


class Scenario(NamedTuple):
    """Healthy scores are standard normal. Faults' are shifted, except for a `hidden` share. A `mimic` share of
    healthy windows is shifted too."""

    shift: float
    hidden: float
    threshold: float
    mimic: float = 0
    weighted: bool = False

    def alerts(self, threshold, spread=1.0):
        plain, shifted = norm.sf(threshold / spread), norm.sf((threshold - self.shift) / spread)
        return [share * shifted + (1 - share) * plain for share in (1 - self.hidden, self.mimic)]

    def areas(self, spread=1.0):
        recall, fpr = self.alerts(GRID, spread)
        precision = [rate * recall / (rate * recall + (1 - rate) * fpr) for rate in (BASE_RATE, DEPLOYED)]
        return [np.trapezoid(each, recall) for each in (1 - fpr, *precision)]

    def truths(self):
        here, there = (Cells.expected(*self.alerts(self.threshold), rate) for rate in (BASE_RATE, DEPLOYED))
        areas, gaps = self.areas(), np.subtract(self.areas(), self.areas(np.hypot(1, NOISE)))
        return (
            {name: figure(name, here, 2) for name in FIGURES}
            | {"projected precision": figure("precision", there), "projected f1": figure("f1", there)}
            | dict(zip(["roc_auc", "average_precision", "projected average_precision"], areas, strict=True))
            | dict(
                zip(
                    ["paired roc_auc", "paired average_precision", "paired projected_average_precision"],
                    gaps,
                    strict=True,
                )
            )
        )

    def draw(self, rng, faults):
        """`faults` are expected. When weighted, half or a fifth of the healthy windows are kept, by their site."""
        fault = rng.random(round(faults / BASE_RATE)) < BASE_RATE
        score = rng.standard_normal(len(fault)) + self.shift * (
            rng.random(len(fault)) < np.where(fault, 1 - self.hidden, self.mimic)
        )
        weight = np.where(fault | (not self.weighted), 1, rng.choice([2, 5], len(fault)))
        kept = rng.random(len(fault)) * weight < 1
        data = {"a": score, "b": score + NOISE * rng.standard_normal(len(fault)), "y": fault, "w": weight}
        return {name: column[kept] for name, column in data.items()}


SCENARIOS = {
    "weak": Scenario(1.0, 0, 1.5),
    "fair": Scenario(2.5, 0, 2.3),
    "strong": Scenario(4.5, 0, 3.3),
    "15% hidden": Scenario(4.5, 0.15, 3.3),
    "2% hidden, 0.2% mimic": Scenario(4.5, 0.02, 3.3, mimic=0.002),
    "weighted": Scenario(2.5, 0, 2.3, weighted=True),
}


def simulate(scenario, faults, trials, seed):
    """For each figure, the truth and a row of estimate and limits from each trial in which it is defined."""
    rng, found = np.random.default_rng([seed, faults, *(int(1000 * each) for each in scenario)]), defaultdict(list)
    options = {"label": "y", "score": ["a:high", "b:high"], "base_rate": DEPLOYED, "threads": 1, "progress": False}
    for _ in range(trials):
        both = jaxeval.compare(scenario.draw(rng, faults), weight="w" if scenario.weighted else None, **options)
        sweep = both.detectors["a:high"]
        point = sweep.at(scenario.threshold)[0].to_dict()
        sources = [("", point), ("", sweep.to_dict()), ("paired ", both.differences[0])]
        for prefix, figures in [*sources, ("projected ", point["projected"]), ("projected ", sweep.projected)]:
            for name, limits in figures["intervals"].items() if figures else []:
                if limits:
                    found[prefix + name].append([figures[name], *limits])
    return {name: (truth, np.array(found[name])) for name, truth in scenario.truths().items()}


def worst_share_coverage(trials):
    """Exactly, over every true rate: coverage is lowest just outside a limit."""
    hits = np.arange(trials + 1)
    low, high = np.array(
        [jaxeval.Ledger(None, k, 0, trials - k, 0).estimate("recall").limits for k in range(trials + 1)]
    ).T
    truths = np.concatenate([low[1:] - 1e-12, high[:-1] + 1e-12]).clip(0, 1)
    first, stop = high.searchsorted(truths), low.searchsorted(truths, "right")
    return (binom.cdf(hits[stop - 1], trials, truths) - binom.cdf(first - 1, trials, truths)).min()


def through_time(scenario, trials, seed):
    """Each figure's coverage with and without a time column, where scores are AR(1) and faults come in incidents."""
    memory, incidents, length, devices = scenario
    rng, size, covered = np.random.default_rng(seed), 20_000 // devices, defaultdict(list)
    rate, recall, fpr = incidents * length / 20_000, norm.sf(-0.5), norm.sf(2)
    grid = np.linspace(8, -6, 20_001)
    precisions = rate * norm.sf(grid - 2.5) / (rate * norm.sf(grid - 2.5) + (1 - rate) * norm.sf(grid))
    truths = {
        "recall": recall,
        "fpr": fpr,
        "precision": rate * recall / (rate * recall + (1 - rate) * fpr),
        "f1": 2 * rate * recall / (rate * recall + rate + (1 - rate) * fpr),
        "roc_auc": norm.cdf(2.5 / np.sqrt(2)),
        "average_precision": np.trapezoid(precisions, norm.sf(grid - 2.5)),
    }
    for _ in range(trials):
        fault = np.repeat(rng.random(20_000 // length) < rate, length)
        noise = rng.standard_normal((devices + 1, size + 1000))
        noise = lfilter([np.sqrt(1 - memory**2)], [1, -memory], (noise[1:] + noise[0]) / np.sqrt(2))[:, 1000:]
        scores, rows = noise.ravel() + 2.5 * fault, np.arange(20_000)
        for key, options in {True: {"time": rows % size, "group": rows // size}, False: {}}.items():
            result = jaxeval.sweep_scores(scores, fault, anomalous="high", threshold=2, threads=1, **options)
            limits = result.points[0].intervals | result.intervals
            for name, truth in truths.items():
                if limits[name]:
                    covered[name, key].append(limits[name][0] <= truth <= limits[name][1])
    return {name: f"{np.mean(covered[name, True]):.1%} ({np.mean(covered[name, False]):.0%})" for name in truths}


def dependent(options):
    scenarios = [(0, 200, 1, 1), (0.8, 50, 5, 1), (0.95, 20, 20, 1), (0.99, 8, 50, 1), (0.95, 30, 10, 10)]
    with ProcessPoolExecutor() as pool:
        found = list(pool.map(partial(through_time, trials=options.trials // 4, seed=options.seed), scenarios))
    rows = [[*map(str, scenario), *each.values()] for scenario, each in zip(scenarios, found, strict=True)]
    header = ["autocorrelation", "incidents", "their length", "devices", *found[0]]
    print_table("Coverage with --time (and without)", header, rows)


def main(options):
    dependent(options)
    if not options.faults:
        return False
    cells, failed = defaultdict(list), False
    for faults in options.faults:
        trials = options.trials // (4 if faults > 1000 else 1)
        with ProcessPoolExecutor() as pool:
            results = list(
                pool.map(partial(simulate, faults=faults, trials=trials, seed=options.seed), SCENARIOS.values())
            )
        for name in results[0]:
            covers, widths = [], []
            for truth, rows in (result[name] for result in results):
                covers.append(np.mean((rows[:, 1] <= truth) & (truth <= rows[:, 2])))
                widths.append(
                    np.mean(rows[:, 2] - rows[:, 1]) / max(np.ptp(np.quantile(rows[:, 0], [0.025, 0.975])), 1e-9)
                )
            failed |= min(covers) < 0.93 - np.sqrt(0.93 * 0.07 / trials)
            cells[name].append(f"{min(covers):.1%} / {np.mean(covers):.1%}, {np.median(widths):.2f}×")
            if options.verbose:
                print(faults, name, *(f"{c:.3f} {w:.2f} |" for c, w in zip(covers, widths, strict=True)))
    header = ["", *(f"{faults:,} faults" for faults in options.faults)]
    print_table("Worst / mean coverage, median width", header, [[name, *row] for name, row in cells.items()])
    print(
        "\nWorst coverage of a share, exactly:", *(f"{worst_share_coverage(n):.1%} of {n:,};" for n in options.faults)
    )
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, nargs="*", default=[10, 100, 10_000])
    parser.add_argument("--trials", type=int, default=4000, help="a quarter as many with over 1,000 faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="print each scenario")
    sys.exit(main(parser.parse_args()))
