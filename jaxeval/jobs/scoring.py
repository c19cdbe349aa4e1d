"""Giving a task's cells to densities."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jaxeval.archive.tasks import Task
from jaxeval.density.density import Density, Placed, log_densities
from jaxeval.density.tiles import CPU, GPU, Batching, Cells
from jaxeval.execution.devices import Device, Wish
from jaxeval.jobs.source import Reader
from jaxeval.jobs.tallies import Tiles


def feed(reader: Reader, task: Task, device: Device) -> tuple[Cells, Batching]:
    """A task's features, and the shapes to give them to this device in."""
    batching = (GPU if device.gpu else CPU).suited(*reader.usual_rows, len(reader.columns))
    if task.home is not None:
        batching = batching._replace(tile=task.rows)
    return task.cells(reader.columns, narrow=device.gpu), batching


def score_cells(density: Density, cells: Cells, rows: int, batching: Batching) -> Tiles:
    width = len(density.shaping.inputs)
    return log_densities([(density, range(width))], cells, width, rows, batching)[0]


def score_together(densities: Sequence[Placed], reader: Reader, task: Task, device: Device) -> list[Any]:
    """Each density's tiles."""
    cells, batching = feed(reader, task, device)
    return log_densities(densities, cells, len(reader.columns), task.rows, batching)


def score_task(density: Density, reader: Reader, task: Task, device: Device) -> Tiles:
    return score_together([(density, range(len(reader.columns)))], reader, task, device)[0]


@contextmanager
def on_samples() -> Iterator[None]:
    """For the driver's own work. It uses the CPU whatever runs the tasks, so that no choice depends on that."""
    with Wish("auto", kernels=True).devices()[0].scope():
        yield
