"""An archive: every part's columns under one set of names."""

import difflib
import os
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from jaxeval.archive.columns import is_numeric
from jaxeval.archive.conditions import Where as Where
from jaxeval.archive.conditions import parse
from jaxeval.archive.csv_header import Hints
from jaxeval.archive.files import Files
from jaxeval.archive.memory import MemoryPart
from jaxeval.archive.part import Kept, Layout, Part
from jaxeval.archive.part import fold as fold
from jaxeval.archive.pieces import Piece
from jaxeval.errors import InputError, listing


class Archive:
    def __init__(self, name: str, parts: Sequence[Part], files: Sequence[str] = ()) -> None:
        self.name, self.parts, self.files = name, parts, files
        self.rows = sum(sum(part.groups) for part in parts)
        self.is_resident = any(part.homes for part in parts)
        #: What the user should know about how the data was read.
        self.notes: list[str] = []
        #: Whether `jaxeval score` wrote every part.
        self.is_scores = all(part.role == "scores" for part in parts)
        #: Whether other processes can read every part.
        self.travels = all(part.travels for part in parts)
        #: With `--where`, what it keeps of each part's groups.
        self.kept: dict[Part, list[Kept]] = {}
        # A file without rows has no say in the columns' types.
        filled = [part for part in parts if any(part.groups)] or parts
        self._examples = {part.layout: part.name for part in reversed(filled)}
        layouts = list(dict.fromkeys(part.layout for part in filled))
        # Names that one file tells apart by case alone are matched exactly.
        self._exact = {folded for layout in layouts for folded, n in Counter(map(fold, layout.types)).items() if n > 1}
        self._names: dict[str, str] = {}
        #: For each layout, its own spelling of the archive's names for the columns that it has values in.
        self.spellings: dict[Layout, dict[str, str]] = {part.layout: {} for part in parts}
        #: For each column, its types other than null, each with a part that has it.
        self.types: dict[str, dict[pa.DataType, str]] = {}
        self.identifiers: dict[str, str] = {}
        #: For each field or element, the struct or vector that it lies in.
        self.parents: dict[str, str] = {}
        #: For each column of text that is meant as numbers, or as times, why it cannot be read so.
        self.unclear_numbers: dict[str, str] = {}
        self.unclear_times: dict[str, str] = {}
        for layout in layouts:
            self._add(layout)

    def _add(self, layout: Layout) -> None:
        for own, kind in layout.types.items():
            column = self._names.setdefault(self._key(own), own)
            kinds = self.types.setdefault(column, {})
            if not pa.types.is_null(kind):
                self.spellings[layout][column] = own
                kinds.setdefault(kind, self._examples[layout])
        for mine, its in (
            (self.identifiers, layout.identifiers),
            (self.unclear_numbers, layout.unclear_numbers),
            (self.unclear_times, layout.unclear_times),
        ):
            mine |= {self.column(own, ""): text for own, text in its.items() if own in layout.types}
        for own, member in layout.members.items():
            parent = ".".join(member.path[: -1 if member.place is None else None])
            self.parents[self.column(own, "")] = self.column(parent, "")

    def whole(self, part: Part) -> Piece:
        return Piece.of(part, self.spellings[part.layout], self.kept.get(part))

    def nested_width(self, names: Collection[str]) -> int:
        """How many cells of a row lie in the structs and vectors that these columns are in."""

        def top(name: str) -> str:
            return top(self.parents[name]) if name in self.parents else name

        needed = set(map(top, self.parents.keys() & names))
        return sum(top(name) in needed for name in self.parents)

    def _key(self, name: str) -> str:
        return name if fold(name) in self._exact else fold(name)

    def find(self, name: str) -> str | None:
        return self._names.get(self._key(name))

    def nearest(self, name: str, besides: Collection[str | None] = ()) -> list[str]:
        folded = {fold(own): own for own in self.types if own not in besides}
        return [folded[each] for each in difflib.get_close_matches(fold(name), list(folded))]

    def column(self, name: str, option: str) -> str:
        """The archive's spelling of a column that the user named with `option`."""
        if (found := self.find(name)) is not None:
            return found
        near = self.nearest(name)
        hint = f"Did you mean {listing(near)}?" if near else f"Name one of {listing(list(self.types), 12)}."
        if self.is_scores:
            hint += f" A score file has only the kept columns: score again with --keep {name}."
        raise InputError(f"{self.name} has no column {name!r} ({option}). {hint}")

    def describe(self, name: str) -> str:
        """`double in a.parquet and string in b.parquet`."""
        return " and ".join(f"{kind} in {place}" for kind, place in self.types[name].items())

    def require_numeric(self, name: str, remedy: str) -> None:
        if name in self.unclear_numbers:
            raise InputError(self.unclear_numbers[name])
        if not all(map(is_numeric, self.types[name])):
            raise InputError(f"Column {name!r} must be numeric, but is {self.describe(name)}. {remedy}")
        if (parent := self.parents.get(name)) is None:
            return
        for layout, spelling in self.spellings.items():
            own = spelling.get(parent)
            # A struct may gain a field, but a longer vector's elements are no longer known to be the same features.
            if own and name not in spelling and layout.differs(own, vector=name.endswith("]")):
                raise InputError(
                    f"Column {parent!r} has {name!r} in {next(iter(self.types[name].values()), 'some files')}, but "
                    f"another shape in {self._examples[layout]}. Give it one, or leave it out with --exclude {parent}."
                )

    def common_type(self, name: str) -> pa.DataType | None:
        """A type that holds the column's values from every part, if there is one."""
        schemas = [pa.schema([(name, kind)]) for kind in [pa.null(), *self.types[name]]]
        try:
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            return None

    def note_absent(self, names: Sequence[str]) -> None:
        """Says how these columns, which a job uses, differ between files."""
        if len(self._examples) == 1 and all(name in self.spellings[next(iter(self._examples))] for name in names):
            return
        spellings = {layout: self.spellings[layout] for layout in self._examples}
        lacking = {layout: [name for name in names if name not in own] for layout, own in spellings.items()}
        notes = []
        if self.files and (
            parts := [part.name for part in self.parts if lacking.get(part.layout) and any(part.groups)]
        ):
            absent = list(dict.fromkeys(name for some in lacking.values() for name in some))
            notes.append(
                f"{len(parts):,} of {len(self.parts):,} files (such as {parts[0]}) lack one or more of "
                f"{listing(absent)}; those cells are read as null."
            )
        if mixed := [name for name in names if len(set(map(_family, self.types[name]))) > 1]:
            notes.append(
                f"Files differ in the type of {listing(mixed, 3)} ({mixed[0]!r} is {self.describe(mixed[0])}); "
                "each is read in its own."
            )
        spelt = {own[name]: name for own in spellings.values() for name in names if own.get(name, name) != name}
        if spelt:
            notes.append(f"Some files spell {listing(list(spelt.values()), 3)} as {listing(list(spelt), 3)}.")
        shared = set(names).intersection(*spellings.values())
        orders = {tuple(filter(shared.__contains__, own)): self._examples[layout] for layout, own in spellings.items()}
        if len(orders) > 1:
            first, second, *_ = orders.values()
            notes.append(f"{first} and {second} have their columns in different orders; they are matched by name.")
        self.notes += [note for note in notes if note not in self.notes]


def _family(kind: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_large_string(kind) else kind


def as_patterns(data: Any) -> list[str] | None:
    """None for data that is in memory."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return list(map(os.fspath, items)) if all(isinstance(item, str | os.PathLike) for item in items) else None


def open_archive(
    data: Any, label: Any = None, where: Where = None, hints: Hints | None = None, **options: Any
) -> tuple[Archive, str | None]:
    """Opens paths or in-memory data. `options` are those of `Files`.

    `label` is a column name, which is handed back, or the labels themselves, which become a column.
    """
    selection, pruned, named = None, 0, label is None or isinstance(label, str)
    if parsed := parse(where):
        from jaxeval.archive.selection import Selection  # Arrow's compute functions are slow to import.

        selection = Selection(*parsed)
    if (patterns := as_patterns(data)) is not None:
        if not named:
            raise InputError("For files, `label` is the name of a column, not the labels themselves.")
        hints = hints or Hints(label=label)
        files = Files(patterns, hints, selection.wants if selection else None, **options)
        archive, pruned = Archive(files.name, files.parts, [part.name for part in files.parts]), files.pruned
        archive.notes += files.notes
    else:
        part = MemoryPart(data)
        if not named:
            name = "label"
            while name in map(fold, part.layout.types):
                name += "_"
            part.add_labels(name, label)
            label = name
        archive = Archive(part.name, [part])
    if selection:
        selection.apply(archive, pruned)
    return archive, label
