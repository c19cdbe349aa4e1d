"""The `synth` job: a made-up fleet of servers with five-minute windows and rare faults."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.columns import repeated, to_arrow
from jaxeval.archive.outputs import PathLike, write_parquet
from jaxeval.archive.staging import staged
from jaxeval.defaults import SYNTH_WINDOWS
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.shown import Shown
from jaxeval.summary import MARK
from jaxeval.version import __version__

FILE = "synthetic-fleet.parquet"
MOST_FEATURES = 100_000

_START_MS = 1_767_571_200_000  # Monday 2026-01-05, 00:00 UTC
_WINDOW_MS = 300_000
_DAY = 288
_SHORTEST, _LONGEST = 3, 12
_STRETCH_CELLS = 4_000_000


class Sensor(NamedTuple):
    name: str
    usual: float
    #: The change for one standard deviation of load, and the sensor's own noise.
    with_load: float
    noise: float
    decimals: int
    most: float = np.inf


_SENSORS = [
    Sensor("cpu_percent", 44, 8, 3, 1, 100),
    Sensor("latency_p99_ms", 120, 9, 8, 1),
    Sensor("cpu_temp_c", 58, 2.5, 1.2, 1),
    Sensor("memory_percent", 56, 2, 2.5, 1, 100),
    Sensor("requests_per_s", 840, 150, 45, 0),
    Sensor("error_percent", 0.4, 0.02, 0.08, 2, 100),
    Sensor("disk_io_mb_s", 62, 7, 6, 1),
    Sensor("fan_rpm", 5200, 260, 140, 0),
    Sensor("network_in_mbit_s", 210, 36, 14, 0),
    Sensor("network_out_mbit_s", 480, 82, 30, 0),
    Sensor("power_w", 265, 18, 6, 0),
    Sensor("queue_depth", 9, 1.2, 1.4, 1),
]

#: What each kind of fault does at usual severity, in standard deviations of each sensor.
_FAULTS: dict[str, dict[str, float]] = {
    "runaway process": {"cpu_percent": 4.5, "power_w": 4, "cpu_temp_c": 3, "latency_p99_ms": 2},
    "fan failure": {"cpu_temp_c": 5, "fan_rpm": -6},
    "memory leak": {"memory_percent": 6, "latency_p99_ms": 3, "disk_io_mb_s": 2},
    "disk stall": {"latency_p99_ms": 4, "disk_io_mb_s": -4.5, "queue_depth": 5},
    "packet loss": {"latency_p99_ms": 2.5, "error_percent": 6, "network_out_mbit_s": -2.5},
}
#: Backups are healthy but look unusual, which gives a detector something to be wrong about.
_BACKUP = {"disk_io_mb_s": 3.5, "network_out_mbit_s": 2.5, "cpu_percent": 1}
_BACKUP_RATE = 0.004


@dataclass(frozen=True)
class SynthResult(Shown):
    _job = "synth"

    path: str
    windows: int
    features: int
    devices: int
    faults: int
    seed: int

    def to_dict(self) -> dict[str, Any]:
        return {MARK: __version__, "synthetic": True, **asdict(self)}


class Stretch(NamedTuple):
    """Consecutive windows of one device."""

    device: int
    start: int
    rows: int


def _incidents(rng: np.random.Generator, rows: int, rate: float) -> Iterator[slice]:
    """Spans that cover about `rate` of the rows, each at a random place in its own equal share of them."""
    count = int(rows * rate / ((_SHORTEST + _LONGEST) / 2) + rng.random())
    for index in range(count):
        first, room = index * rows // count, rows // count - 1
        length = min(int(rng.integers(_SHORTEST, _LONGEST + 1)), room)
        start = first + int(rng.integers(room - length + 1))
        yield slice(start, start + length)


def _load(rng: np.random.Generator, steps: NDArray[np.int64]) -> NDArray[np.float64]:
    """Busy afternoons, quieter weekends and slow wandering, with a standard deviation near 1."""
    memory = 0.85 ** np.arange(24)
    wander = np.convolve(rng.standard_normal(len(steps) + 23), memory / np.linalg.norm(memory), "valid")
    return np.sin(2 * np.pi * (steps / _DAY - 0.35)) - 0.6 * (steps // _DAY % 7 >= 5) + 0.6 * wander


def _windows(
    sensors: list[Sensor], rate: float, seed: int, schema: pa.Schema, stretch: Stretch, _device: object
) -> pa.Table:
    rng = np.random.default_rng([seed, stretch.device, stretch.start, 1])
    steps = np.arange(stretch.start, stretch.start + stretch.rows)
    usual, with_load, noise = (np.array([sensor[k] for sensor in sensors], float)[:, None] for k in (1, 2, 3))
    spread = np.hypot(with_load, noise)

    def effect(moves: dict[str, float]) -> NDArray[np.float64]:
        return spread * np.array([moves.get(sensor.name, 0) for sensor in sensors])[:, None]

    own = np.random.default_rng([seed, stretch.device]).normal(0, 0.3, spread.shape)
    readings = usual + own * spread + with_load * _load(rng, steps)
    readings += noise * rng.standard_normal(readings.shape)
    readings[:, rng.random(stretch.rows) < _BACKUP_RATE] += effect(_BACKUP)
    visible = [moves for moves in map(effect, _FAULTS.values()) if moves.any()]
    fault = np.zeros(stretch.rows, np.bool_)
    for span in _incidents(rng, stretch.rows, rate):
        fault[span] = True
        onset = np.minimum(1, 0.55 + 0.25 * np.arange(span.stop - span.start))
        readings[:, span] += visible[rng.integers(len(visible))] * rng.lognormal(0, 0.25) * onset
    columns = [
        to_arrow(_START_MS + steps * _WINDOW_MS).view(schema.types[0]),
        repeated(f"server-{stretch.device + 1:03}", stretch.rows),
        *(
            to_arrow(values.clip(0, sensor.most).round(sensor.decimals).astype(np.float32))
            for sensor, values in zip(sensors, readings, strict=True)
        ),
        to_arrow(fault),
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def synth(
    *,
    windows: int = SYNTH_WINDOWS,
    features: int = 12,
    out: PathLike,
    devices: int | None = None,
    fault_rate: float = 0.01,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> SynthResult:
    """Writes a synthetic fleet into the folder `out`. By default each device has about two weeks of windows."""
    devices = max(round(windows / (14 * _DAY)), min(windows, 4)) if devices is None else devices
    for option, value, least, most in [
        ("--windows", windows, 1, 10**10),
        ("--features", features, 1, MOST_FEATURES),
        ("--devices", devices, 1, windows),
        ("--fault-rate", fault_rate, 0, 0.5),
        ("--seed", seed, 0, 2**64),
    ]:
        if not least <= value <= most:
            raise InputError(f"{option} is {value}. Give a value from {least} to {most:,}.")
    sensors = [_SENSORS[index % len(_SENSORS)] for index in range(features)]
    names = [
        sensor.name + (f"_{i // len(_SENSORS) + 1}" if i >= len(_SENSORS) else "") for i, sensor in enumerate(sensors)
    ]
    schema = pa.schema(
        [
            ("time", pa.timestamp("ms", "UTC")),
            ("device_id", pa.string()),
            *((n, pa.float32()) for n in names),
            ("fault", pa.bool_()),
        ],
        metadata={"synthetic": "Made up by `jaxeval synth`. No value is a real measurement."},
    )
    longest = _STRETCH_CELLS // features
    stretches = [
        Stretch(device, start, min(longest, rows - start))
        for device in range(devices)
        for rows in [windows // devices + (device < windows % devices)]
        for start in range(0, rows, longest)
    ]
    faults = 0

    def tables(runner: Runner) -> Iterator[pa.Table]:
        nonlocal faults
        for table in runner.map(partial(_windows, sensors, fault_rate, seed, schema), stretches, "Making up"):
            faults += sum(chunk.true_count for chunk in table["fault"].chunks)
            yield table

    with staged(out, {"synthetic": FILE}) as files, Runner(threads, progress) as runner:
        write_parquet(files["synthetic"], "synthetic", schema, tables(runner), use_dictionary=True, compression="zstd")
    return SynthResult(str(Path(out) / FILE), windows, features, devices, faults, seed)
