"""An archive: every part's columns under one set of names."""

import difflib
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from jaxeval.archive.columns import is_numeric
from jaxeval.archive.memory import MemoryPart
from jaxeval.archive.outputs import RESULT_ROLES
from jaxeval.archive.parquet import parquet_parts
from jaxeval.archive.part import Layout, Part
from jaxeval.archive.paths import find_files
from jaxeval.errors import InputError, listing

#: Conditions that a row must all meet.
Where = str | Sequence[str] | None


def fold(name: str) -> str:
    """Names that differ only in letter case or outer spaces are the same name."""
    return name.strip().casefold()


class Archive:
    def __init__(self, name: str, parts: Sequence[Part], files: Sequence[str] = ()) -> None:
        self.name, self.parts, self.files = name, parts, files
        self.rows = sum(sum(part.groups) for part in parts)
        self.is_resident = any(part.homes for part in parts)
        #: What the user should know about how the data was read.
        self.notes: list[str] = []
        #: Whether `jaxeval score` wrote every part.
        self.is_scores = False
        examples = {part.layout: part.name for part in reversed(parts)}
        layouts = list(dict.fromkeys(part.layout for part in parts))
        # Names that one file tells apart by case alone are matched exactly.
        self._exact = {folded for layout in layouts for folded, n in Counter(map(fold, layout.types)).items() if n > 1}
        self._names: dict[str, str] = {}
        #: For each layout, its own spelling of the archive's column names.
        self.spellings: dict[Layout, dict[str, str]] = {}
        #: For each column, its types other than null, each with a part that has it.
        self.types: dict[str, dict[pa.DataType, str]] = {}
        self.identifiers: dict[str, str] = {}
        for layout in layouts:
            spelling = self.spellings[layout] = {}
            for own, kind in layout.types.items():
                column = self._names.setdefault(self._key(own), own)
                spelling[column] = own
                kinds = self.types.setdefault(column, {})
                if not pa.types.is_null(kind):
                    kinds.setdefault(kind, examples[layout])
                if own in layout.identifiers:
                    self.identifiers[column] = layout.identifiers[own]

    def _key(self, name: str) -> str:
        return name if fold(name) in self._exact else fold(name)

    def find(self, name: str) -> str | None:
        return self._names.get(self._key(name))

    def column(self, name: str, option: str) -> str:
        """The archive's spelling of a column that the user named with `option`."""
        if (found := self.find(name)) is not None:
            return found
        near = difflib.get_close_matches(name, list(self.types))
        hint = f"Did you mean {listing(near)}?" if near else f"Name one of {listing(list(self.types), 12)}."
        if self.is_scores:
            hint += f" A score file has only the kept columns: score again with --keep {name}."
        raise InputError(f"{self.name} has no column {name!r} ({option}). {hint}")

    def describe(self, name: str) -> str:
        """`double in a.parquet and string in b.parquet`."""
        return " and ".join(f"{kind} in {place}" for kind, place in self.types[name].items())

    def require_numeric(self, name: str, remedy: str) -> None:
        if not all(map(is_numeric, self.types[name])):
            raise InputError(f"Column {name!r} must be numeric, but is {self.describe(name)}. {remedy}")

    def common_type(self, name: str) -> pa.DataType | None:
        """A type that holds the column's values from every part, if there is one."""
        schemas = [pa.schema([(name, kind)]) for kind in [pa.null(), *self.types[name]]]
        try:
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            return None

    def note_absent(self, names: Sequence[str]) -> None:
        """Says which of these columns some parts lack."""
        lacking = {layout: [n for n in names if n not in own] for layout, own in self.spellings.items()}
        if parts := [part.name for part in self.parts if lacking[part.layout] and sum(part.groups)]:
            absent = list(dict.fromkeys(name for some in lacking.values() for name in some))
            self.notes.append(
                f"{len(parts):,} of {len(self.parts):,} files (such as {parts[0]}) lack one or more of "
                f"{listing(absent)}; those cells are read as null."
            )


def maybe_data(paths: Sequence[str]) -> list[str]:
    """Of the files that were not read, those that a note should name."""
    return [path for path in paths if not fold(os.path.basename(path)).startswith(("readme", "licen"))]


def _open_files(patterns: list[str]) -> Archive:
    files, others = find_files(patterns)
    parts = parquet_parts(files)
    # Results kept inside an archive are not part of it.
    data = (
        [part for part in parts if part.role not in RESULT_ROLES or part.name in patterns]
        or [part for part in parts if part.role == "scores"]
        or parts
    )
    files = [part.name for part in data]
    archive = Archive(", ".join(patterns), data, files)
    archive.is_scores = all(part.role == "scores" for part in data)
    if others := maybe_data(others):
        archive.notes.append(f"Not read, because not Parquet: {listing(others, 3)}.")
    if results := sorted({part.name for part in parts}.difference(files)):
        archive.notes.append(f"Not read, because they are jaxeval's own results: {listing(results, 3)}.")
    return archive


def as_patterns(data: Any) -> list[str] | None:
    """None for data that is in memory."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return list(map(os.fspath, items)) if all(isinstance(item, str | os.PathLike) for item in items) else None


def open_archive(data: Any, label: Any = None, where: Where = None) -> tuple[Archive, str | None]:
    """Opens paths or in-memory data.

    `label` is a column name, which is handed back, or the labels themselves, which become a column.
    """
    if where:
        raise InputError("--where is not available yet.")
    named = label is None or isinstance(label, str)
    if (patterns := as_patterns(data)) is not None:
        if not named:
            raise InputError("For files, `label` is the name of a column, not the labels themselves.")
        return _open_files(patterns), label
    part = MemoryPart(data)
    if not named:
        name = "label"
        while name in map(fold, part.columns):
            name += "_"
        part.add_labels(name, label)
        label = name
    return Archive(part.name, [part]), label
