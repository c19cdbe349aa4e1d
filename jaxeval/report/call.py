"""A job's call as a command to paste: for the shell where that can say it, and otherwise for Python."""

import os
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxeval.summary import MARK, Summary

_POSITIONAL = ("data", "before", "after", "scores", "labels")
#: These may be the windows or labels themselves, which a page never holds.
_DATA = (*_POSITIONAL, "label", "validation", "test")
#: These change no result, and no command has them.
_PASSING = ("executor", "progress")
_MOST_LISTED = 1000
#: Stands in a command until the threshold takes its place.
_SLOT = 1.2345678987654321e-123
_SCORING = ("data", "model", "group", "time", "every", "persist", "cooldown", "where")
_CHOOSING = ("threshold", "epsilon", "thresholds", "out", "curve_points", "report")


def _literal(name: str, value: Any) -> Any:
    """The value in Python's own types, or `...` if it cannot be written out."""
    if isinstance(value, str | os.PathLike):
        from jaxeval.archive.stores import shown  # It loads Arrow, which `ledger` does without.

        return shown(os.fspath(value))
    if hasattr(value, "total_seconds"):
        return f"{value.total_seconds():f}s"
    if name not in _DATA and hasattr(value, "tolist") and getattr(value, "size", 0) <= _MOST_LISTED:
        value = value.tolist()
    if isinstance(value, list | tuple) and len(value) <= _MOST_LISTED and not name.startswith("label"):
        items = [_literal(name, each) for each in value]
        return ... if ... in items else items
    if name in _DATA:
        return ...
    if isinstance(value, Mapping):
        pairs = {str(key): _literal(name, each) for key, each in value.items()}
        return ... if ... in pairs.values() else pairs
    return value if isinstance(value, int | float) else ...


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def _words(name: str, value: Any) -> list[str]:
    option = name.replace("_", "-")
    if isinstance(value, bool) and name != "positive":
        return [f"--{'' if value else 'no-'}{option}"]
    values = [*map(str, value)] if isinstance(value, list) else [str(value)]
    if name in _POSITIONAL:
        return [_quoted("./" * each.startswith("-") + each) for each in values]
    return [f"--{option} {_quoted(each)}" for each in values]


class Call(NamedTuple):
    job: str
    #: Those that differ from their defaults, as literals.
    arguments: Summary
    seed: int | None = None
    #: For each input: its name, files and rows.
    inputs: tuple[tuple[str, int, int], ...] = ()

    @classmethod
    def of(cls, job: Any, given: Summary) -> "Call":
        """`given` is the function's `locals()` on entry. It keeps no reference to data."""
        defaults = job.__kwdefaults__
        own = {name: _literal(name, value) for name, value in given.items() if value is not None}
        changed = {
            name: value for name, value in own.items() if name not in defaults or str(value) != str(defaults[name])
        }
        return cls(job.__name__, {name: changed[name] for name in changed if name not in _PASSING}, given.get("seed"))

    def reading(self, *archives: Any) -> "Call":
        return self._replace(inputs=tuple((each.name, len(each.files), each.rows) for each in archives))

    @property
    def for_shell(self) -> bool:
        def fits(name: str, value: Any) -> bool:
            repeats = name not in ("persist", "thresholds", "positive", "before", "after")
            return value is not ... and not isinstance(value, dict) and (repeats or not isinstance(value, list))

        return all(fits(*each) for each in self.arguments.items())

    def __str__(self) -> str:
        if self.for_shell:
            return " ".join([MARK, self.job, *(word for each in self.arguments.items() for word in _words(*each))])
        values = {name: name if value is ... else repr(value) for name, value in self.arguments.items()}
        spelled = [value if name in _POSITIONAL else f"{name}={value}" for name, value in values.items()]
        return f"{MARK}.{self.job}({', '.join(spelled)})"

    def applying(self, **changes: Any) -> list[str]:
        """The command that applies a threshold, in the parts before and after it.

        With a model it marks the alerts. Another detector's scores it can only count.
        """
        given = {
            name: value for name, value in ({"data": None} | self.arguments | changes).items() if value is not None
        }
        if "model" in given:
            kept = {name: given[name] for name in _SCORING if name in given}
            call = Call("score", kept | {"threshold": _SLOT, "out": "scores.parquet"})
        else:
            job = self.job if self.job == "sweep_scores" else "sweep"
            call = Call(job, {name: given[name] for name in given if name not in _CHOOSING} | {"threshold": _SLOT})
        return str(call).rsplit(repr(_SLOT), 1)

    def scoring(self, *inputs: str) -> list[str]:
        """The same with the model that the job wrote, on the first of these inputs that it was given."""
        data = next((self.arguments[name] for name in inputs if name in self.arguments), ...)
        model = os.path.join(self.arguments.get("out", ""), "model.npz")
        return Call("score", {}).applying(data=data, model=model, where=self.arguments.get("where"))
