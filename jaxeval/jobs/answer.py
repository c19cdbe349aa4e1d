"""The result of a job that is just its summary."""

from copy import deepcopy
from typing import Any

from jaxeval.jobs.shown import Shown
from jaxeval.summary import MARK, Summary
from jaxeval.version import __version__


class Answer(Shown):
    """Each key of the summary is also an attribute."""

    __slots__ = ("_job",)

    def __init__(self, summary: Summary, job: str) -> None:
        """`job` is the command that gave it."""
        self._job = job
        vars(self).update(summary)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"There is no {name!r} in this result, which has {', '.join(vars(self))}.")

    def to_dict(self) -> Summary:
        return {MARK: __version__, **deepcopy(vars(self))}

    def __repr__(self) -> str:
        plain = {name: value for name, value in vars(self).items() if isinstance(value, int | float | str)}
        return f"Answer({', '.join(f'{name}={value!r}' for name, value in plain.items())})"
