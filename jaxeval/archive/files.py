"""Which of the files that were found are data, and opening each as a part."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from os.path import basename, realpath

import pyarrow as pa

from jaxeval.archive.columns import is_numeric
from jaxeval.archive.csv_header import Header, Hints, read_header
from jaxeval.archive.ipc import ipc_part
from jaxeval.archive.parquet import Footers
from jaxeval.archive.part import Layout, Part, fold
from jaxeval.archive.paths import ARROW, CSV, PARQUET, Found, find_files, partition_keys, without_suffix
from jaxeval.archive.shelves import Scratch
from jaxeval.archive.stores import shown
from jaxeval.errors import InputError, listing

#: The column that holds each file's name, for `--group file`.
FILE = "file"
#: Footers are read on this many threads, or as many as there are cores; a store's mostly wait.
_LOCAL_THREADS, _STORE_THREADS = 4, 32
_NO_FORMAT, _EMPTY = "not Parquet, Arrow IPC or CSV", "empty"
Keys = dict[str, str | None]


def stem(path: str) -> str:
    return basename(without_suffix(path))


def _rank(part: Part) -> int:
    """What jaxeval wrote is read only where there is nothing of a lower rank."""
    return {None: 0, "synthetic": 0, "windows": 1, "scores": 2}.get(part.role, 3)


def _shared(parts: Sequence[Part]) -> None:
    """Gives parts with equal layouts the same one."""
    layouts: dict[str, Layout] = {}
    for part in parts:
        part.layout = layouts.setdefault(repr(part.layout), part.layout)


def _blank_out(parts: Sequence[Part]) -> None:
    """Some writers store a column that has no values as text. Beside numbers in other files, it is just absent."""
    layouts = {part.layout for part in parts}
    numeric = {fold(name) for layout in layouts for name, kind in layout.types.items() if is_numeric(kind)}
    odd = {
        layout: [name for name, kind in layout.types.items() if fold(name) in numeric and not is_numeric(kind)]
        for layout in layouts
    }
    changed: dict[object, Layout] = {}
    for part in parts:
        known, layout = {name: part.bounds(name) for name in odd[part.layout]}, part.layout
        if blank := [name for name, groups in known.items() if groups and all(each.all_null for each in groups)]:
            types = layout.types | dict.fromkeys(blank, pa.null())
            part.layout = changed.setdefault((layout, *blank), replace(layout, types=types))


class Files:
    """`wanted` tells from a file's partition keys whether to open it, and `others` are files that are no data."""

    def __init__(
        self,
        patterns: Sequence[str],
        hints: Hints,
        wanted: Callable[[Keys], bool] | None = None,
        *,
        by_file: bool = False,
        others: Collection[str] = (),
    ) -> None:
        self.name, self._hints, self._by_file = ", ".join(map(shown, patterns)), hints, by_file
        self._notes: list[str] = []
        #: The files that are not read, by the reason.
        self._unread: dict[str, list[str]] = {}
        found, skipped = [], set(map(realpath, others))
        for each in find_files(patterns):
            if skipped and realpath(each.file.name) in skipped:
                continue
            if each.form and each.file.size:
                found.append(each)
            else:
                self._leave(each, _EMPTY if each.form else _NO_FORMAT)
        kept = [each for each in found if wanted is None or wanted(self._keys(each))]
        #: How many files were not opened, because of their keys.
        self.pruned = len(found) - len(kept)
        parts = self._columnar([each for each in kept if each.form != CSV], all_rows=wanted is None)
        parts += self._text([each for each in kept if each.form == CSV], parts)
        named = {each.file.name for each in found if each.named}
        least = 0 if self.pruned else min(map(_rank, parts), default=0)
        results = [part for part in parts if _rank(part) > least and part.name not in named]
        self._unread["they are jaxeval's own results"] = [part.name for part in results]
        self.parts = sorted(set(parts).difference(results), key=lambda part: part.name)
        if not (self.parts or self.pruned):
            causes = "".join(f" {note}" for note in self.notes)
            raise InputError(f"No data files in {self.name}.{causes} Give Parquet, Arrow IPC or CSV files.")
        _blank_out(self.parts)

    @property
    def notes(self) -> list[str]:
        unread = {reason: names for reason, names in self._unread.items() if names}
        return [f"Not read, because {reason}: {listing(names, 3)}." for reason, names in unread.items()] + self._notes

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    def _leave(self, found: Found, reason: str) -> None:
        self._unread.setdefault(reason, []).append(found.file.name)

    def _keys(self, found: Found) -> Keys:
        return ({FILE: stem(found.file.name)} if self._by_file else {}) | partition_keys(found.file.name)

    def _columnar(self, found: Sequence[Found], *, all_rows: bool) -> list[Part]:
        parts = [ipc_part(each.file, self._keys(each), self._scratch) for each in found if each.form == ARROW]
        _shared(parts)
        stored = [(each.file, self._keys(each)) for each in found if each.form == PARQUET]
        threads = _STORE_THREADS if any(file.system for file, _ in stored) else min(_LOCAL_THREADS, pa.cpu_count())
        footers, step = Footers(len(stored), all_rows=all_rows), min(len(stored) // threads + 1, 64)
        with ThreadPoolExecutor(threads) as pool:
            batches = pool.map(footers.parts, (stored[start : start + step] for start in range(0, len(stored), step)))
            return parts + [part for batch in batches for part in batch]

    def _headers(self, found: Sequence[Found], columnar: Sequence[Part]) -> Iterator[tuple[Found, Header]]:
        """Among other formats, a CSV file that nobody named may be an export of one, or a table of something else."""
        data = [part for part in columnar if not _rank(part)]
        stems, layouts = {without_suffix(part.name) for part in data}, {part.layout for part in data}
        stored = [{fold(name) for name in each.types if name not in each.members} for each in layouts]
        for each in found:
            beside = bool(data) and not each.named
            try:
                header = read_header(each.file, self._hints)
            except InputError:
                if not beside:
                    raise
                header = Header(0, ",", [], [])
            names = set(map(fold, header.names if header else ()))
            alike = names & set(map(fold, self._hints.times)) or any(2 * len(names & own) > len(own) for own in stored)
            if header is None:
                self._leave(each, _EMPTY)
            elif beside and without_suffix(each.file.name) in stems:
                self._leave(each, "another format has its name")
            elif beside and not alike:
                self._leave(each, "its columns are not those of the other formats")
            else:
                yield each, header

    def _text(self, found: Sequence[Found], columnar: Sequence[Part]) -> list[Part]:
        if not found:
            return []
        from jaxeval.archive.csv_tables import converting  # Arrow's compute functions are slow to import.

        with converting(self._scratch, self._hints) as converter:
            parts = [
                converter.part(each.file, header, self._keys(each)) for each, header in self._headers(found, columnar)
            ]
        _shared(parts)
        if blanked := converter.blanked:
            self._notes.append(
                f"{sum(count for count, _ in blanked.values()):,} cells of {listing(list(blanked), 3)} hold a word for "
                f"no value, such as {next(iter(blanked.values()))[1]}, and are read as missing."
            )
        return parts
