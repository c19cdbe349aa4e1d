"""Which rows `--where` keeps. Paths and footers rule out what they can, and only the tested columns are decoded."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from jaxeval.archive.columns import Column, repeated, to_arrow
from jaxeval.archive.conditions import Condition, Test, judge, tests
from jaxeval.archive.matching import Matcher, Passed
from jaxeval.archive.part import Bounds, Kept, Part, fold
from jaxeval.archive.pieces import Piece
from jaxeval.errors import InputError, listing

if TYPE_CHECKING:
    from jaxeval.archive.archive import Archive

#: Row groups are tested together up to this many rows.
_TESTED_ROWS = 1 << 19


class Selection:
    def __init__(self, condition: Condition, text: str) -> None:
        self._condition, self.text, self._tests = condition, text, list(dict.fromkeys(tests(condition)))
        self._matchers: dict[tuple[Test, pa.DataType], Matcher] = {}
        self._by_key: dict[tuple[Test, str | None], bool] = {}

    def _matcher(self, test: Test, kind: pa.DataType) -> Matcher:
        return self._matchers.get((test, kind)) or self._matchers.setdefault((test, kind), Matcher(test, kind))

    def _passes(self, test: Test, kind: pa.DataType, column: Column, place: str) -> Passed:
        try:
            return self._matcher(test, kind).passes(column)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"--where cannot compare column {test.column!r} of {place} with {listing(test.values)}: {error}. "
                "Give a value like those that it holds."
            ) from error

    def _key_passes(self, test: Test, value: str | None) -> bool:
        if (test, value) not in self._by_key:
            column = pa.chunked_array([repeated(value, 1)])
            self._by_key[test, value] = bool(self._passes(test, pa.string(), column, "the folders' names")[0])
        return self._by_key[test, value]

    def wants(self, keys: dict[str, str | None]) -> bool:
        """Whether a file with these partition keys may hold a row to keep."""
        own = {fold(key): value for key, value in keys.items()}
        return judge(
            self._condition, lambda test: fold(test.column) not in own or self._key_passes(test, own[fold(test.column)])
        )

    def _possible(self, test: Test, part: Part, own: str | None) -> Passed:
        """For each of a part's groups. `own` is its name for the tested column."""
        count = len(part.groups)
        if own is None:
            return np.full(count, test.operator == "null")
        if own in part.layout.keys:
            return np.full(count, self._key_passes(test, part.keys[own]))
        layout = part.layout
        if test.values and (doubt := layout.unclear_numbers.get(own) or layout.unclear_times.get(own)):
            raise InputError(doubt)
        return np.array([*map(self._matcher(test, layout.types[own]).possible, part.bounds(own) or [Bounds()] * count)])

    def _rows(self, piece: Piece, columns: dict[Test, str]) -> list[Kept]:
        """What to keep of each of a piece's groups."""
        layout, sizes = piece.part.layout, piece.part.groups[piece.groups.start : piece.groups.stop]
        names = [name for name in {*columns.values()} if piece.spelling.get(name) not in (None, *layout.keys)]
        read = dict(zip(names, piece.read(names), strict=True))

        def passes(test: Test) -> Passed:
            own = piece.spelling.get(columns[test])
            if own is None or own in layout.keys:
                return np.full(piece.rows, self._possible(test, piece.part, own)[0])
            return self._passes(test, layout.types[own], read[columns[test]], piece.part.name)

        each = np.split(judge(self._condition, passes), np.cumsum(sizes[:-1], dtype=np.intp))
        return [bool(some.any()) and (bool(some.all()) or to_arrow(some)) for some in each]

    def _candidates(self, archive: "Archive", columns: dict[Test, str]) -> Iterator[Piece]:
        for part in archive.parts:
            spelling = archive.spellings[part.layout]
            if any(part.groups):
                known = {test: self._possible(test, part, spelling.get(columns[test])) for test in self._tests}
                possible = judge(self._condition, known.__getitem__).tolist()
                yield from Piece.of(part, spelling, possible).cut(_TESTED_ROWS)

    def apply(self, archive: "Archive", pruned: int) -> None:
        """`pruned` files were not opened."""
        columns = {test: archive.column(test.column, "--where") for test in self._tests} if archive.parts else {}
        pieces, before = list(self._candidates(archive, columns)), archive.rows
        archive.kept = {part: [False] * len(part.groups) for part in archive.parts}
        with ThreadPoolExecutor(1 if archive.is_resident else pa.cpu_count()) as pool:
            for piece, kept in zip(pieces, pool.map(lambda piece: self._rows(piece, columns), pieces), strict=True):
                archive.kept[piece.part][piece.groups.start : piece.groups.stop] = kept
        archive.rows = sum(archive.whole(part).rows for part in archive.parts)
        for part in archive.parts:
            part.version = part.version and (*part.version, self.text)
        unmet = " ".join(self._unmet())
        if not archive.rows:
            raise InputError(f"No row of {archive.name} meets --where {self.text!r}. {unmet or 'Loosen it.'}")
        skipped = f", and skipped {pruned:,} more files by their folders" if pruned else ""
        archive.notes.append(f"--where {self.text} kept {archive.rows:,} of {before:,} rows{skipped}. {unmet}".strip())

    def _unmet(self) -> Iterator[str]:
        """Text that no row had may be misspelt."""
        for test in self._tests:
            own = [matcher for (each, _), matcher in self._matchers.items() if each == test]
            if test.operator == "in" and own and all(matcher.by_text for matcher in own):
                seen = set().union(*(matcher.seen for matcher in own))
                if unmet := [value for value in test.values if value not in seen]:
                    keys = sorted({value for each, value in self._by_key if each == test and value})
                    there = f"; its folders have {listing(keys)}" if keys else ""
                    yield f"No row that was read has {test.column} {listing(unmet)}{there}."
