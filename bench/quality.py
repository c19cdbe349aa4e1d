"""Average precision on public data beside kNN, IsolationForest and ECOD, and how often explanations name a true cause.

Usage: python bench/quality.py DATA [SEEDS], where DATA holds `adbench/*.parquet` (features and `label`), and `smd/` and
`asd/` (`train/` and `test/` with one folder a machine, and `causes/`). Every detector runs with its defaults, is fitted
to the same rows and is measured on the same test rows, which no choice sees.
"""

import math
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from pyod.models.ecod import ECOD
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from timing import print_table

import jaxeval

MOST_ROWS = 20_000
PEERS = {
    "kNN": lambda train, test: NearestNeighbors(n_neighbors=5).fit(train).kneighbors(test)[0][:, -1],
    "IForest": lambda train, test: -IsolationForest(random_state=0).fit(train).score_samples(test),
    "ECOD": lambda train, test: ECOD().fit(train).decision_function(test),
}


def tabular(path, seed):
    """Half the healthy rows train. The other rows of each class go in turn to validation and test."""
    table = pq.read_table(path)
    table = table.take(np.random.default_rng(seed).permutation(len(table))[:MOST_ROWS])
    fault = table["label"].to_numpy() == 1
    table = table.drop_columns("label").append_column("fault", [fault])
    healthy, faults = np.flatnonzero(~fault), np.flatnonzero(fault)
    train, rest = np.array_split(healthy, 2)
    return table.take(train), *(table.take(np.sort([*rest[turn::2], *faults[turn::2]])) for turn in (0, 1))


def machine(train):
    """The published test span is cut before its middle incident: validation first, then test."""
    later = pq.read_table(train.parent.parent / "test" / train.name)
    starts = np.flatnonzero(np.diff(later["fault"].to_numpy().astype(int), prepend=0) == 1)
    cut = starts[len(starts) // 2] - 1
    return pq.read_table(train), later[:cut], later[cut:]


def measure(train, validation, test):
    """Each detector's average precision, and jaxeval's models."""
    train = train.drop_columns("fault") if "fault" in train.column_names else train
    models = {kind: jaxeval.fit(train, kind=kind) for kind in ("diagonal", "full", "mixture")}
    models["auto, no labels"] = jaxeval.fit(train, kind="auto")
    models["auto, no drop"] = jaxeval.run(train, validation=validation, label="fault", drop=False).model
    models["auto"] = jaxeval.run(train, validation=validation, label="fault").model
    found = {name: jaxeval.sweep(test, model=model, label="fault").average_precision for name, model in models.items()}
    matrices = [
        np.column_stack(each.select(models["diagonal"].features).columns).astype(float) for each in (train, test)
    ]
    scaler = StandardScaler().fit(matrices[0])
    for name, peer in PEERS.items():
        found[name] = average_precision_score(test["fault"].to_numpy(), peer(*map(scaler.transform, matrices)))
    return found, models


def causes_named(model, train):
    """For each incident: whether its lowest-scoring window's top three features include a cause, and that by chance."""
    name, folder = train.name.partition("=")[2], train.parent.parent
    table = jaxeval.score(folder / "test" / train.name, model=model, explain=3).table.to_pydict()
    for entry in (folder / "causes" / f"{name}.txt").read_text().split():
        span, metrics = entry.split(":")
        (start, end), causes = map(int, span.split("-")), {f"m{int(each):02}" for each in metrics.split(",")}
        worst = start + np.argmin(table["score"][start : end + 1])
        width, others = len(model.features), len(set(model.features) - causes)
        named = {table[f"top{rank}_feature"][worst] for rank in (1, 2, 3)}
        yield bool(named & causes), 1 - math.comb(others, 3) / math.comb(width, 3)


def print_results(title, results, groups):
    """`groups` names subsets of the results to average."""
    detectors = list(next(iter(results.values())))
    means = {
        name: {each: np.mean([results[n][each] for n in names]) for each in detectors} for name, names in groups.items()
    }
    rows = [[name, *(f"{value:.3f}" for value in found.values())] for name, found in (results | means).items()]
    print_table(title, ["", *detectors], rows)


def by_group(root):
    """One threshold for a whole fleet, over its whole published test span; and the machines' own mean."""
    rows = []
    models = {kind: {"kind": kind} for kind in ("diagonal", "full", "mixture", "auto")}
    models |= {f"{kind}, daily": {"kind": kind, "season": "day"} for kind in ("diagonal", "full")}
    for train in sorted(root.glob("*/train")):
        key, test = next(train.glob("*=*")).name.partition("=")[0], train.parent / "test"
        for group in (None, key):
            found = []
            for options in models.values():
                swept = jaxeval.sweep(test, model=jaxeval.fit(train, group=group, **options), label="fault", group=key)
                own = np.mean([each["average_precision"] for each in swept.groups])
                found.append(f"{swept.average_precision:.3f} ({own:.3f})")
            rows.append([f"`{train.parent.name}`, {'`--group`' if group else 'pooled'}", *found])
    print_table("A model for each machine against one for all", ["", *models], rows)


def main(root, seeds=3):
    by_group(root)
    results = {}
    for path in sorted(root.glob("adbench/*.parquet"), key=lambda path: path.name.lower()):
        runs = [measure(*tabular(path, seed))[0] for seed in range(seeds)]
        results[path.stem] = {name: np.mean([run[name] for run in runs]) for name in runs[0]}
    names = list(results)
    print_results(f"ADBench, mean of {seeds} splits", results, {"mean": names, "odd": names[::2], "even": names[1::2]})

    by_machine(root)


def by_machine(root):
    results, fleets, named = {}, {}, {}
    for train in sorted(root.glob("*/train/*=*")):
        name, fleet = train.name.partition("=")[2], train.parent.parent.name
        results[name], models = measure(*machine(train))
        fleets.setdefault(fleet, []).append(name)
        for kind in ("diagonal", "full", "mixture", "auto"):
            named.setdefault(fleet, {}).setdefault(kind, []).extend(causes_named(models[kind], train))
    print_results("One model a machine", results, fleets | {"odd": list(results)[::2], "even": list(results)[1::2]})
    rows = []
    for fleet, kinds in named.items():
        hits = [f"{sum(hit for hit, _ in each)} / {len(each)}" for each in kinds.values()]
        rows.append([fleet, *hits, f"{sum(chance for _, chance in kinds['full']):.1f}"])
    print_table("Incidents with a true cause among the top three features", ["", *named[fleet], "by chance"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
