"""A digest of what some work would compute, the same in every process."""

import hashlib
import pickle
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jaxeval


class _Canonical(pickle.Pickler):
    """A plain pickle also depends on which objects are shared, the order of sets, and what has been cached."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if is_dataclass(value) and not isinstance(value, type):
            return [type(value), *(getattr(value, each.name) for each in fields(value) if each.compare)]
        return None


def fingerprint(value: Any) -> str:
    """Of anything that pickles. A dataclass counts by the fields that it compares."""
    digest = hashlib.sha256()
    pickler = _Canonical(SimpleNamespace(write=digest.update), 4)
    pickler.fast = True
    pickler.dump(value)
    return digest.hexdigest()[:32]


@cache
def software() -> str:
    """Of jaxeval's source, which can change under one version number, and the libraries that compute for it."""
    sources = [path.read_bytes() for path in sorted(Path(jaxeval.__file__).parent.rglob("*.py"))]
    return fingerprint([jaxeval.__version__, sources, *map(metadata.version, ("jax", "numpy", "pyarrow", "duckdb"))])
