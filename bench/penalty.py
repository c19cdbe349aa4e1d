"""Average precision for each penalty on a feature that was constant in training and then moves.

Usage: python bench/penalty.py DATA, where DATA holds `adbench/*.parquet` (features and `label`) and
`smd/` and `asd/` (`train/` and `test/` with one folder a machine, and `fault`).
Only sets in which a constant feature does move are shown.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from speed import print_table

import jaxeval

PENALTIES = [0, 2, 5, 10, 20, 50, 100, 1000, 1e6]


def cases(root):
    """Name, training data, test data and label. ADBench sets train on half their healthy rows."""
    for path in sorted(root.glob("adbench/*.parquet")):
        table = pq.read_table(path)
        train = (table["label"].to_numpy() == 0) & (np.random.default_rng(0).random(len(table)) < 0.5)
        yield path.stem, table.filter(train).drop_columns("label"), table.filter(~train), "label"
    for train in sorted(root.glob("*/train/*=*")):
        yield train.name.partition("=")[2], train, train.parent.parent / "test" / train.name, "fault"


def main(root):
    found = {}
    for name, train, test, label in cases(root):
        model = jaxeval.fit(train)
        margins = [replace(model.density.margins, penalty=penalty) for penalty in PENALTIES]
        models = [replace(model, density=replace(model.density, margins=each)) for each in margins]
        if model.constant and (models[0].score(test) != models[-1].score(test)).any():
            found[name] = [jaxeval.sweep(test, model=each, label=label).average_precision for each in models]
    found["mean"] = np.mean(list(found.values()), axis=0)
    rows = [[name, *(f"{value:.4f}" for value in values)] for name, values in found.items()]
    print_table("Average precision", ["penalty, nats", *(f"{penalty:,.0f}" for penalty in PENALTIES)], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
