"""Giving a task's cells to densities."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from jaxeval.archive.tasks import Task
from jaxeval.density.density import Density, Placed, log_densities
from jaxeval.density.fleet import Devices, Fleet
from jaxeval.density.tiles import CPU, GPU, Batching, Cells, Floats
from jaxeval.execution.devices import Device, Wish
from jaxeval.jobs.seasons import cells_of
from jaxeval.jobs.source import Reader
from jaxeval.jobs.tallies import Tiles


def feed(reader: Reader, task: Task, device: Device) -> tuple[Cells, Batching]:
    """A task's features, and the shapes to give them to this device in."""
    batching = (GPU if device.gpu else CPU).suited(*reader.usual_rows, len(reader.columns))
    if task.home is not None:
        batching = batching._replace(tile=task.rows)
    return cells_of(reader, task, narrow=device.gpu), batching


def devices_of(scorer: Density | Fleet, reader: Reader, task: Task) -> Devices | None:
    """Each row's place in a fleet."""
    if not isinstance(scorer, Fleet):
        return None
    assert reader.groups
    names, index = reader.groups.read(task)
    return scorer.places(names)[index]


def score_cells(scorer: Density | Fleet, cells: Cells, rows: int, batching: Batching, devices: Devices | None) -> Tiles:
    if isinstance(scorer, Fleet):
        assert devices is not None
        return [scorer.scores(cells, devices, batching)]
    width = len(scorer.shaping.inputs)
    return log_densities([(scorer, range(width))], cells, width, rows, batching)[0]


def log_density(scorer: Density | Fleet, scores: Floats, devices: Devices | None) -> Floats:
    return scores + scorer.levels[devices] if isinstance(scorer, Fleet) else scores


def score_together(densities: Sequence[Placed], reader: Reader, task: Task, device: Device) -> list[Any]:
    """Each density's tiles."""
    cells, batching = feed(reader, task, device)
    return log_densities(densities, cells, len(reader.columns), task.rows, batching)


def score_task(scorer: Density | Fleet, reader: Reader, task: Task, device: Device) -> Tiles:
    cells, batching = feed(reader, task, device)
    return score_cells(scorer, cells, task.rows, batching, devices_of(scorer, reader, task))


@contextmanager
def on_samples() -> Iterator[None]:
    """For the driver's own work. It uses the CPU whatever runs the tasks, so that no choice depends on that."""
    with Wish("auto", kernels=True).devices()[0].scope():
        yield


def map_on_samples(work: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(on_samples()(work), items))
