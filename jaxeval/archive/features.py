"""Which columns are features."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from jaxeval.archive.archive import Archive, fold
from jaxeval.archive.clock import time_columns
from jaxeval.archive.columns import is_numeric, is_text
from jaxeval.archive.memory import MemoryPart
from jaxeval.archive.part import MOST_FEATURES
from jaxeval.errors import InputError, listing

Names = str | Sequence[str] | None

_IDENTIFIER = re.compile(r"(.*[_ .])?id|index|__index_level_\d+__|unnamed: \d+")
_CALENDAR = re.compile(r"year|quarter|month|week|day|weekday|day[_ ]?of[_ ]?(week|year)|hour|minute")


def match(archive: Archive, patterns: Names, option: str) -> dict[str, bool]:
    """The columns behind comma-separated names and globs, each with whether it was named outright."""
    columns: dict[str, bool] = {}
    for entry in [patterns] if isinstance(patterns, str) else [] if patterns is None else map(str, patterns):
        for pattern in [entry] if archive.find(entry) else filter(None, map(str.strip, entry.split(","))):
            named = archive.find(pattern) is not None
            for name in ([] if named else _globbed(archive, pattern)) or [archive.column(pattern, option)]:
                columns[name] = named or columns.get(name, False)
    return columns


def _globbed(archive: Archive, pattern: str) -> list[str]:
    """A struct or vector stands for all that is in it. The brackets of `v[*]` are its elements' own."""
    globs = {fold(pattern), re.sub(r"\[(?=[\d?]*[*?][\d*?]*\]$|\d+\]$)", "[[]", fold(pattern))}
    found = dict.fromkeys(name for name in archive.types if any(fnmatchcase(fold(name), each) for each in globs))
    return [name for name in found if archive.parents.get(name) not in found]


def _opened(archive: Archive, columns: dict[str, bool]) -> dict[str, bool]:
    """With the fields and elements of each struct or vector in its place."""
    inner: dict[str, list[str]] = {}
    for name, parent in archive.parents.items():
        inner.setdefault(parent, []).append(name)

    def opened(name: str) -> list[str]:
        return [leaf for each in inner[name] for leaf in opened(each)] if name in inner else [name]

    return {leaf: columns.get(leaf, False) for name in columns for leaf in opened(name)}


def why_no_feature(archive: Archive, name: str) -> str | None:
    """Why a column is no feature unless it is named."""
    kinds = archive.types[name]
    if name in archive.identifiers:
        return archive.identifiers[name]
    if _IDENTIFIER.fullmatch(re.sub(r"\[\d+\]$", "", fold(name)) if name in archive.parents else fold(name)):
        return "identifier"
    if _CALENDAR.fullmatch(fold(name)) and any(map(is_numeric, kinds)) and time_columns(archive):
        return "part of the time"  # Every later month would be an anomaly.
    if not kinds:
        return "no values"
    if any(map(is_numeric, kinds)) or name in archive.unclear_numbers:
        return None
    if all(map(pa.types.is_temporal, kinds)):
        return "time"
    return "text" if all(map(is_text, kinds)) else "not numeric"


def choose_features(
    archive: Archive, features: Names, exclude: Names, roles: dict[str | None, str]
) -> tuple[list[str], dict[str, str]]:
    """The features, and every other column with the reason. `roles` are the columns that are something else."""
    every = _opened(archive, dict.fromkeys(archive.types, False))
    wanted = every if features is None else _opened(archive, match(archive, features, "--features"))
    reasons = {name: "not in --features" for name in every if name not in wanted}
    reasons |= dict.fromkeys(_opened(archive, match(archive, exclude, "--exclude")), "excluded")
    reasons |= {name: role for name, role in roles.items() if name is not None}
    for name, named in wanted.items():
        if named and name in roles:
            raise InputError(f"Column {name!r} is the {roles[name]}, so it is no feature. Take it out of --features.")
        if not named and (reason := why_no_feature(archive, name)):
            reasons.setdefault(name, reason)
        if name not in reasons:
            archive.require_numeric(name, "Store it as numbers, or leave it out with --exclude.")
    chosen = [name for name in wanted if name not in reasons]
    if not chosen:
        found = ", ".join(f"{name!r} ({reason})" for name, reason in list(reasons.items())[:8]) or "no columns"
        raise InputError(f"{archive.name} has no features: it holds {found}. Name numeric columns with --features.")
    if len(chosen) > MOST_FEATURES:
        raise InputError(
            f"{archive.name} has {len(chosen):,} features, and the limit is {MOST_FEATURES:,}. "
            "Choose some with --features or --exclude."
        )
    archive.note_absent(chosen)
    return chosen, {name: reasons[name] for name in archive.types if name in reasons}


def _array_features(width: int, features: Sequence[str], left_out: Iterable[str]) -> list[str]:
    """A bare array has no names to check, so it must have the training array's columns or just the features."""
    names = [f"x{index}" for index in range(width)]
    if set(features) <= set(names) <= {*features, *left_out}:
        return list(features)
    if width != len(features):
        raise InputError(
            f"The array has {width} columns and the model {len(features)} features. "
            f"Give {listing(features)} in that order."
        )
    return names


def find_features(archive: Archive, features: Sequence[str], left_out: Iterable[str]) -> list[str]:
    """A model's features in the archive's spelling. `left_out` are the other columns that it was trained beside."""
    part = archive.parts[0]
    if isinstance(part, MemoryPart) and part.matrix is not None:
        return _array_features(part.matrix.shape[1], features, left_out)
    found = [archive.find(name) for name in features]
    folded = len(set(found)) < len(found)
    absent = [name for name, own in zip(features, found, strict=True) if own is None or (folded and own != name)]
    if absent:
        near = archive.nearest(absent[0], set(found))
        hint = f"The nearest to {absent[0]!r} here: {listing(near)}. " if near else ""
        raise InputError(
            f"{archive.name} lacks {len(absent):,} of the model's {len(features):,} features: {listing(absent)}. "
            f"{hint}Use data that has these columns, or fit a model without them (--exclude)."
        )
    columns = [name for name in found if name is not None]
    for name in columns:
        archive.require_numeric(name, "It is one of the model's features: store it as numbers.")
    used = set(columns)
    vectors = {archive.parents[name] for name in used & archive.parents.keys() if name.endswith("]")}
    known = used.union(map(archive.find, left_out))
    if more := [name for name, parent in archive.parents.items() if parent in vectors and name not in known]:
        raise InputError(
            f"{archive.name} has {listing(more, 3)}, but the model was fitted on a shorter vector. "
            "Use data with vectors of that length, or fit again."
        )
    archive.note_absent(columns)
    return columns
