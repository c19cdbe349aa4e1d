"""Timing contenders in interleaved rounds, and printing the results as Markdown."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

#: A child's peak memory starts from its parent's, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in [header, ["---"] + ["---:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(row) + " |", flush=True)


def interleaved(calls, rounds):
    """The median of what each call measures, over rounds that each start with a different one."""
    names, found = list(calls), {name: [] for name in calls}
    for turn in range(rounds):
        for name in np.roll(names, turn):
            found[name].append(calls[name]())
    return {name: np.median(values, axis=0) for name, values in found.items()}


def seconds(function, inputs):
    start = time.perf_counter()
    function(*inputs)
    return [time.perf_counter() - start]


def warm(contenders, inputs, rounds):
    """One unmeasured call each, to compile, fill the page cache and compare answers; then the rounds.

    `contenders` has a function and a tolerance for each name, `jaxeval` among them.
    """
    ours = contenders["jaxeval"][0](*inputs)
    for name, (function, tolerance) in contenders.items():
        answer = function(*inputs)
        if tolerance is not None:
            np.testing.assert_allclose(np.where(np.isnan(answer), ours, answer), ours, tolerance, err_msg=name)
    return interleaved({name: partial(seconds, entry[0], inputs) for name, entry in contenders.items()}, rounds)


def process(command):
    """Seconds and peak resident MB of a whole process."""
    done = subprocess.run([sys.executable, "-c", MEASURE, *map(str, command)], check=True, stdout=subprocess.PIPE)
    return [float(word) for word in done.stdout.split()]


def print_ratios(title, cases, digits=3):
    """Seconds per case, and the geometric mean over cases of each contender's time over jaxeval's."""
    rows = []
    for name, measures in next(iter(cases.values())).items():
        ratio = statistics.geometric_mean(case[name][0] / case["jaxeval"][0] for case in cases.values())
        peak = [f"{max(case[name][1] for case in cases.values()):,.0f}"] if len(measures) > 1 else []
        rows.append([name, *(f"{case[name][0]:.{digits}f}" for case in cases.values()), f"{ratio:.2f}", *peak])
    print_table(title, ["seconds", *cases, "÷ jaxeval", *(["peak MB"] if peak else [])], rows)


def run_parts(description, *parts):
    """Runs the functions that the command line asks for, each with its options."""
    named = {each.__name__: each for each in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "jaxeval-bench")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=list(named), default=list(named))
    options = parser.parse_args()
    for name in options.only:
        named[name](options)
