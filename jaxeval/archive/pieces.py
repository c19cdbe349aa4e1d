"""Consecutive rows of one part, and reading them under the archive's names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.columns import Column, cast, plain_type, repeated, to_arrow, values_of
from jaxeval.archive.nested import Member, extract
from jaxeval.archive.part import Kept, Part
from jaxeval.archive.shelves import Slice


def _count(kept: Kept, rows: int) -> int:
    return rows * kept if isinstance(kept, bool) else kept.true_count


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups, or a slice of one."""

    part: Part
    groups: range
    #: The place of its first row in the part, and how many it spans there.
    first_row: int
    stored: int
    spelling: dict[str, str]
    #: With `--where`, what it keeps of each group.
    kept: Sequence[Kept] | None
    rows: int
    slice: Slice | None = None

    @classmethod
    def of(cls, part: Part, spelling: dict[str, str], kept: Sequence[Kept] | None) -> "Piece":
        stored = sum(part.groups)
        rows = stored if kept is None else sum(map(_count, kept, part.groups))
        return cls(part, range(len(part.groups)), 0, stored, spelling, kept, rows)

    def mask(self) -> NDArray[np.bool_] | None:
        """Which of the rows that it spans it keeps, unless that is all."""
        if self.kept is None or self.rows == self.stored:
            return None
        sizes = self.part.groups[self.groups.start : self.groups.stop]
        return np.concatenate(
            [
                np.full(size, kept) if isinstance(kept, bool) else values_of(kept)[0]
                for size, kept in zip(sizes, self.kept, strict=True)
            ]
        )

    def places(self, rows: Any) -> Any:
        """Where some of its rows lie in the part."""
        return self.first_row + (rows if (mask := self.mask()) is None else np.flatnonzero(mask)[rows])

    def _stored(self, names: list[str], threads: bool, readers: dict[Part, Any] | None) -> Iterator[Column]:
        if self.slice:
            columns: Iterator[Column] = self.slice.read(self.part, self.groups.start, names)
        elif self.part.decoded:
            columns = iter(_decoded(self, names, self.stored).columns)
        elif readers is not None and names and (table := self.part.table(self.groups, names, readers)) is not None:
            columns = iter(table.columns)
        else:
            columns = self.part.read(self.groups, names, threads=threads)
        if (mask := self.mask()) is None:
            return columns
        return (_only(column, mask) for column in columns)

    def read(
        self, names: Sequence[str], *, threads: bool = False, readers: dict[Part, Any] | None = None
    ) -> Iterator[Column]:
        """With `readers`, it may decode all at once, and leave the file open there."""
        layout, own = self.part.layout, [self.spelling.get(name) for name in names]
        wanted = [name for name in own if name is not None and name not in layout.keys]
        if layout.members or len(set(wanted)) < len(wanted):
            members = [layout.members.get(name) or Member((name,)) for name in wanted]
            tops = list(dict.fromkeys(member.path[0] for member in members))
            columns = extract(members, self._stored(tops, threads, readers), self.part.name)
        else:
            columns = self._stored(wanted, threads, readers)
        for name in own:
            if name is None:
                yield pa.chunked_array([pa.nulls(self.rows)])
            else:
                yield (
                    pa.chunked_array([repeated(self.part.keys[name], self.rows)])
                    if name in layout.keys
                    else next(columns)
                )

    def cut(self, target: int) -> Iterator["Piece"]:
        """Into pieces that span up to `target` rows, or one longer group. Groups with nothing to keep fall out."""
        if self.slice or len(self.groups) == 1:
            yield from [self] * bool(self.rows)
            return
        sizes, first, first_row, stored = self.part.groups, self.groups.start, self.first_row, 0
        kept = dict(zip(self.groups, self.kept or (), strict=False))
        for group in self.groups:
            stored, after = stored + sizes[group], group + 1
            ends = after == self.groups.stop or self.part.homes or stored + sizes[after] > target
            if ends or kept.get(group) is False or kept.get(after) is False:
                own = [kept[each] for each in range(first, after)] if kept else None
                if rows := stored if own is None else sum(map(_count, own, sizes[first:after])):
                    yield Piece(self.part, range(first, after), first_row, stored, self.spelling, own, rows)
                first, first_row, stored = after, first_row + stored, 0

    def sliced(self, first: Slice) -> Iterator["Piece"]:
        """One group, into `first` and the slices like it."""
        for number, start in enumerate(range(0, self.stored, first.rows)):
            stored = min(first.rows, self.stored - start)
            kept = self.kept and [
                each if isinstance(each, bool) else each[start : start + stored] for each in self.kept
            ]
            if rows := _count(kept[0], stored) if kept else stored:
                own = first._replace(number=number)
                yield replace(self, first_row=self.first_row + start, stored=stored, kept=kept, rows=rows, slice=own)


def _decoded(first: Piece, names: Sequence[str], rows: int) -> pa.Table:
    assert first.part.decoded
    table, start = first.part.decoded
    return table.select(names).slice(start + first.first_row, rows)


def tables_of(
    pieces: Sequence[Piece], names: Sequence[str], readers: dict[Part, Any]
) -> Iterator[tuple[Piece, pa.Table | None]]:
    """Stored columns at once, where a part can give them so. One table may run on through the following pieces."""
    first, rows = pieces[0], 0
    for piece, following in zip(pieces, [*pieces[1:], None], strict=True):
        first, rows, own = first if rows else piece, rows + piece.rows, piece.part.decoded
        if piece.slice or piece.rows < piece.stored:
            yield piece, None
        elif not own:
            yield piece, piece.part.table(piece.groups, names, readers)
        else:
            theirs, end = following and following.part.decoded, own[1] + piece.first_row + piece.rows
            if following and theirs and theirs[0] is own[0] and theirs[1] + following.first_row == end:
                continue
            yield first, _decoded(first, names, rows)
        rows = 0


def _only(column: Column, mask: NDArray[np.bool_]) -> Column:
    if not isinstance(column, pa.ChunkedArray):
        return column[mask]
    if not column.type.num_fields and not pa.types.is_dictionary(column.type):
        column = cast(column, plain_type(column.type))
    try:
        return column.filter(to_arrow(mask))
    except pa.ArrowNotImplementedError:  # For Polars' text inside a struct or list.
        runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
        return pa.chunked_array([chunk for start, stop in runs for chunk in column[start:stop].chunks], column.type)
