"""Every contender of the benchmark, each written as its own users would write it for speed.

Libraries are imported inside each function, so that a whole process pays only for what it uses.
`python bench/contenders.py JOB NAME DATA MODEL` runs one and prints its answer.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

LABEL = "fault"
THREADS = len(os.sched_getaffinity(0))


def parameters(model):
    """Names, means and standard deviations, read from the model file without jaxeval."""
    with np.load(model) as file:
        return json.loads(file["jaxeval"].tobytes())["features"], file["mean"], np.sqrt(file["variance"])


def exact_curve(distance, fault, xp=np):
    """ROC area, average precision and best F1 by the quickest plain NumPy: sort each class, then search."""
    healthy, faults = xp.sort(distance[~fault]), xp.sort(distance[fault])
    tp = len(faults) - faults.searchsorted(faults)
    under, upto = healthy.searchsorted(faults), healthy.searchsorted(faults, "right")
    fp = len(healthy) - under
    return [(under + upto).mean() / 2 / len(healthy), (tp / (tp + fp)).mean(), (2 * tp / (tp + fp + len(faults))).max()]


def sklearn_curve(distance, fault):
    from sklearn.metrics import precision_recall_curve, roc_auc_score

    precision, recall, _ = precision_recall_curve(fault, distance)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
    return [roc_auc_score(fault, distance), -np.sum(np.diff(recall) * precision[:-1]), f1.max()]


def _decode(data, groups_at_once, columns_at_once):
    import pyarrow.parquet as pq

    files = sorted(Path(data).iterdir()) if os.path.isdir(data) else [data]
    footers = {file: pq.read_metadata(file) for file in files}

    def read(task):
        file, first = task
        footer = footers[file]
        groups, columns = range(footer.num_row_groups), range(footer.num_columns)
        reader = pq.ParquetFile(file, metadata=footer, memory_map=True, pre_buffer=False).reader
        for column in columns[::columns_at_once]:
            some = columns[column : column + columns_at_once]
            reader.read_row_groups(groups[first : first + groups_at_once], some, use_threads=False)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(read, [(f, n) for f in files for n in range(0, footers[f].num_row_groups, groups_at_once)]))


def decode_floor(data, model):
    """pyarrow decodes every column and computes nothing: a reader per core, 8 columns of a row group a call."""
    _decode(data, 1, 8)


def decode_least(data, model):
    """The quickest decoding found: one long column a call, dropped at once, so it never leaves the cache."""
    _decode(data, 4, 1)


def jaxeval_sweep(data, model, label=LABEL, **where):
    import jaxeval

    result = jaxeval.sweep(data, model=model, label=label, progress=False, **where)
    return [result.roc_auc, result.average_precision, result.chosen.f1]


def _scan(data):
    """A path, or a Polars frame."""
    import polars as pl

    return data.lazy() if isinstance(data, pl.DataFrame) else pl.scan_parquet(data)


def _polars_distance(names, means, deviations):
    """In float32, which is quicker than float64 and less exact."""
    import polars as pl

    terms = []
    for name, mean, deviation in zip(names, means, deviations, strict=True):
        z = (pl.col(name).cast(pl.Float32) - pl.lit(mean, pl.Float32)) * pl.lit(1 / deviation, pl.Float32)
        terms.append(z * z)
    return pl.sum_horizontal(terms).alias("d")


def polars_sweep(data, model):
    frame = _scan(data).select(_polars_distance(*parameters(model)), LABEL).collect(engine="streaming")
    return exact_curve(frame["d"].to_numpy(), frame[LABEL].to_numpy())


def numpy_sweep(data, model):
    """The baseline: batches, stacked, broadcast."""
    import pyarrow.parquet as pq

    names, mean, deviation = parameters(model)
    distances, faults = [], []
    for batch in pq.ParquetFile(data, pre_buffer=False).iter_batches(columns=[*names, LABEL]):
        z = (np.column_stack([batch[name].to_numpy() for name in names]) - mean) / deviation
        distances.append((z * z).sum(axis=1))
        faults.append(batch[LABEL].to_numpy(zero_copy_only=False))
    return exact_curve(np.concatenate(distances), np.concatenate(faults))


def pandas_sweep(data, model):
    import pandas as pd
    from scipy.stats import norm

    frame = pd.read_parquet(data)
    score = sum(
        norm.logpdf(frame[name].to_numpy(), *moments) for name, *moments in zip(*parameters(model), strict=True)
    )
    return sklearn_curve(-score, frame[LABEL].to_numpy())


def jaxeval_fit(data, model, **where):
    import jaxeval

    fitted = jaxeval.fit(data, label=LABEL, progress=False, **where)
    return [*fitted.mean, *fitted.variance]


def polars_fit(data, model):
    import polars as pl

    features = pl.exclude(LABEL)
    healthy = _scan(data).filter(~pl.col(LABEL))
    moments = healthy.select(features.mean(), features.var(ddof=0).name.suffix(" variance"))
    return list(moments.collect(engine="streaming").row(0))


def jaxeval_score(data, model):
    import jaxeval

    jaxeval.score(data, model=model, out=Path(model).with_name("ours.parquet"), progress=False)


def polars_score(data, model):
    """One float32 column, where jaxeval writes two in float64."""
    _scan(data).select(_polars_distance(*parameters(model))).sink_parquet(Path(model).with_name("polars.parquet"))


def jaxeval_run(data, model):
    import jaxeval

    return [jaxeval.run(data, label=LABEL, kind="diagonal", progress=False).test.roc_auc]


def polars_run(data, model):
    """Healthy rows 60/20/20 and faults 0/50/50 by their numbers, a fit, and a curve of each held-out part."""
    import polars as pl

    scan, turn = _scan(data).with_row_index("turn"), pl.col("turn")
    trains, features = ~pl.col(LABEL) & (turn % 10 < 6), pl.exclude(LABEL, "turn")
    moments = scan.filter(trains).select(features.mean(), features.std(ddof=0).name.suffix(" deviation"))
    found = moments.collect(engine="streaming")
    names, values = found.columns[: found.width // 2], np.reshape(found.row(0), (2, -1))
    held = scan.filter(~trains).select(_polars_distance(names, *values), LABEL, turn % 2 == 0)
    distance, fault, first = (each.to_numpy() for each in held.collect(engine="streaming"))
    return [exact_curve(distance[part], fault[part]) for part in (first, ~first)][1][:1]


def pandas_run(data, model):
    import pandas as pd
    from scipy.stats import norm

    frame = pd.read_parquet(data)
    fault, turn = frame.pop(LABEL).to_numpy(), np.arange(len(frame))
    trains = ~fault & (turn % 10 < 6)
    train, held, fault, first = frame[trains], frame[~trains], fault[~trains], turn[~trains] % 2 == 0
    moments = zip(frame.columns, train.mean(), train.std(ddof=0), strict=True)
    score = sum(norm.logpdf(held[name].to_numpy(), *own) for name, *own in moments)
    return [sklearn_curve(-score[part], fault[part]) for part in (first, ~first)][1][:1]


def jaxeval_scores(scores, fault):
    import jaxeval

    result = jaxeval.sweep_scores(scores, fault, anomalous="high", progress=False)
    return [result.roc_auc, result.average_precision, result.chosen.f1]


def rapidstats_scores(scores, fault):
    """Average precision alone, where the others also give the ROC area and the best F1."""
    from rapidstats.metrics import average_precision

    return [np.nan, average_precision(fault, scores), np.nan]


def sklearn_scores(scores, fault):
    """Average precision alone."""
    from sklearn.metrics import average_precision_score

    return [np.nan, average_precision_score(fault, scores), np.nan]


#: For each job, the contenders and how closely each must agree with jaxeval.
JOBS = {
    "sweep": {
        "jaxeval": (jaxeval_sweep, 0),
        "decode floor": (decode_floor, None),
        "decode, least": (decode_least, None),
        "Polars": (polars_sweep, 1e-3),
        "NumPy baseline": (numpy_sweep, 1e-9),
        "pandas + scikit-learn": (pandas_sweep, 1e-9),
    },
    "fit": {"jaxeval": (jaxeval_fit, 0), "decode floor": (decode_floor, None), "Polars": (polars_fit, 1e-4)},
    "score": {"jaxeval": (jaxeval_score, None), "decode floor": (decode_floor, None), "Polars": (polars_score, None)},
    # Their splits differ, so their test rows do.
    "run": {"jaxeval": (jaxeval_run, 0), "Polars": (polars_run, 0.2), "pandas + scikit-learn": (pandas_run, 0.2)},
    "sweep_scores": {
        "jaxeval": (jaxeval_scores, 0),
        "NumPy by class": (exact_curve, 1e-12),
        "rapidstats": (rapidstats_scores, 1e-9),
        "scikit-learn": (sklearn_scores, 1e-12),
    },
}

if __name__ == "__main__":
    job, name, *inputs = sys.argv[1:]
    print(JOBS[job][name][0](*inputs))
