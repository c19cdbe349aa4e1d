"""Times seasons, backtests and `drift` against a plain fit and sweep, and backtests the public fleets.

`public` needs the folder of public data in JAXEVAL_PUBLIC_DATA.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from archives import archive, extended
from timing import print_ratios, print_table, process, run_parts, warm

import jaxeval

ROWS, FEATURES, DEVICES, DAYS = 2_000_000, 256, 50, 30


def timed(folder, encoding, by_device=False):
    """The standard archive over 30 days. Its devices report in turn, or one after the other."""

    def keys(rows):
        device, step = np.divmod(rows, ROWS // DEVICES) if by_device else np.divmod(rows, DEVICES)[::-1]
        times = 1_767_571_200_000 + step * (DAYS * 86_400_000 * DEVICES // ROWS)
        names = pa.array([f"server-{number:02}" for number in range(DEVICES)])
        return {"device": names.take(device), "time": pa.array(times, pa.timestamp("ms"))}

    path = folder / f"timed-{encoding}{'-by-device' * by_device}.parquet"
    return extended(archive(folder, ROWS, FEATURES, encoding), path, encoding, keys)


def _timings(calls, options):
    return warm({name: (call, None) for name, call in calls.items()}, [], options.rounds)


def seasons(options):
    rows = []
    for encoding in ("snappy", "plain"):
        path = timed(options.data, encoding)
        for name, model in {
            "diagonal": {},
            "diagonal by device": {"group": "device"},
            "full": {"kind": "full"},
        }.items():
            fits = {
                season: partial(jaxeval.fit, path, label="fault", season=season, **model)
                for season in ("none", "day", "week")
            }
            calls = fits | {f"score {season}": partial(fit().score, path) for season, fit in fits.items()}
            found = _timings({"jaxeval": calls.pop("none")} | calls, options)
            for job, plain in {"": found["jaxeval"][0], "score ": found["score none"][0]}.items():
                added = (f"{found[job + season][0] / plain - 1:+.0%}" for season in ("day", "week"))
                rows.append([f"{job or 'fit '}{name}, {encoding}", f"{plain:.2f}", *added])
    print_table("What a season adds, warm", ["", "seconds without", "day", "week"], rows)


def backtests(options):
    cases, peaks = {}, []
    for case, file in {"snappy": ["snappy"], "plain": ["plain"], "snappy, by device": ["snappy", True]}.items():
        path, fleet = timed(options.data, *file), {"label": "fault", "group": "device"}
        model, backtest = jaxeval.fit(path, **fleet), partial(jaxeval.backtest, path, **fleet)
        calls = {
            "jaxeval": partial(jaxeval.sweep, path, model=model, time="time", **fleet),
            "pooled sweep, no time": partial(
                jaxeval.sweep, path, model=jaxeval.fit(path, label="fault"), label="fault"
            ),
            "backtest": backtest,
            "backtest, pooled": partial(backtest, pooled=True),
            "backtest, alerts-per-day with a cooldown": partial(backtest, choose="alerts-per-day=20", cooldown="1h"),
            "drift of two such archives": partial(jaxeval.drift, path, path, model=model),
        }
        cases[case] = _timings(calls, options)
        with tempfile.TemporaryDirectory() as out:
            command = ["backtest", path, "--label", "fault", "--group", "device", "--out", out]
            elapsed, peak = process([sys.executable, "-m", "jaxeval", *command])
        peaks.append([case, f"{elapsed:.1f}", f"{peak:,.0f}"])
    print_ratios("Against a sweep by device and time (`jaxeval`), warm", cases, 2)
    print_table("A backtest as a whole process", ["", "seconds", "peak MB"], peaks)


def public(_options):
    rows, root = [], Path(os.environ["JAXEVAL_PUBLIC_DATA"])
    for name, group in {"smd": "machine", "asd": "server"}.items():
        train, test = (root / name / part for part in ("train", "test"))
        for rule in ("fpr=0.001", "alerts-per-day=2"):
            # One model and threshold from the training span, kept through the test span.
            once = jaxeval.run(train, group=group, time="time", kind="diagonal", choose=rule).model
            kept = (
                jaxeval.sweep(test, model=once, label="fault", time="time", threshold=once.threshold).points[0].events
            )
            rows.append(
                [
                    f"`{name}`, {rule}, one `run`",
                    f"{kept['caught']} / {kept['total']}",
                    f"{kept['false_episodes']:,}",
                    f"mean {kept['pages_per_day']:.1f}",
                ]
            )
            result = jaxeval.backtest([train, test], label="fault", group=group, choose=rule).to_dict()
            first = str(pq.read_table(test, columns=["time"])["time"][0].as_py().date())
            for policy, prefix in {"daily refit": "", "the backtest's first model": "fixed_"}.items():
                own = result["fixed"] if prefix else result
                events, pages = own["events"], own["pages_per_day"]
                false = sum(day[f"{prefix}false_pages"] for day in result["days"] if day["day"] >= first)
                counts = f"{events['caught']} / {events['total']}", f"{false:,} ({events['false_episodes']:,} in all)"
                rows.append([policy, *counts, f"{pages['median']:g}, {pages['worst']}"])
    print_table(
        "The public fleets",
        ["", "incidents caught", "false episodes in the test span", "pages on the median, worst day"],
        rows,
    )


if __name__ == "__main__":
    run_parts(__doc__, seasons, backtests, public)
