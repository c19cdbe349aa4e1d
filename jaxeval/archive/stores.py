"""A file, on this machine or behind a URI that `pyarrow.fs` serves."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from jaxeval.errors import InputError

#: Keys come before the `@`, and may hold slashes. Options, which may be tokens, come after the `?`.
_URI = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]+)://(?P<keys>[^/:]*:(?!\d{1,5}/).*@)?(?P<path>.*?)(?P<options>\?\w+=.*)?", re.DOTALL
)
_REFUSAL = re.compile("AWS Error|google::cloud|Azure Error")


def shown(name: str) -> str:
    """A path as it is, or a URI without its keys and options."""
    return f"{found['scheme']}://{found['path']}" if (found := _URI.fullmatch(name)) else name


@dataclass(frozen=True)
class File:
    #: What the user knows it by.
    name: str
    #: Absolute, or within its `system`.
    path: str
    size: int
    #: What else changes when it is written to.
    stamp: tuple[int | None, ...]
    #: A `pyarrow.fs.FileSystem`, unless the file is on this machine.
    system: Any = None

    @property
    def version(self) -> tuple[Any, ...]:
        return self.name if self.system else self.path, self.size, *self.stamp

    def open(self, *, mapped: bool = True) -> pa.NativeFile:
        if self.system:
            return self.system.open_input_file(self.path)
        return pa.memory_map(self.path) if mapped else pa.OSFile(self.path)


@contextmanager
def blaming(place: str, form: str) -> Iterator[None]:
    """For reading a file of this format."""
    try:
        yield
    except (MemoryError, InputError):
        raise
    except (PermissionError, FileNotFoundError) as error:
        cause = "permission denied" if isinstance(error, PermissionError) else "it is gone"
        raise InputError(f"Cannot read {place}: {cause}. Check the path and its permissions.") from error
    except (pa.ArrowException, OSError, ValueError) as error:
        if _REFUSAL.search(cause := " ".join(str(error).split())):
            raise InputError(f"Cannot read {place}: {cause}. Check the connection and the credentials.") from error
        raise InputError(
            f"Cannot read {place}: it is damaged or not {form} ({cause}). "
            f"Restore the file, save it as {form}, or leave it out."
        ) from error


def local_path(name: str) -> str | None:
    """None for the URI of a store."""
    if (found := _URI.fullmatch(name)) is None:
        return os.path.expanduser(name)
    return unquote(found["path"]).removeprefix("localhost") if found["scheme"].lower() == "file" else None


def stored_files(uri: str) -> tuple[str, list[File]]:
    """The part of a URI before its first wildcard, and the file that this names or those under it."""
    from pyarrow import fs

    found = _URI.fullmatch(uri)
    assert found
    scheme, keys, options = found["scheme"], found["keys"] or "", found["options"] or ""
    base = re.sub(r"/[^/]*[*?[].*", "", found["path"]).rstrip("/")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if scheme == "s3" and region and "region=" not in options:  # Arrow would ask AWS for it.
        options += f"{'&' if options else '?'}region={region}"
    try:
        system, path = fs.FileSystem.from_uri(f"{scheme}://{quote(keys, ':@%')}{quote(base, '/:@')}{options}")
        infos = [system.get_file_info(path)]
        if infos[0].type == fs.FileType.Directory:
            infos = system.get_file_info(fs.FileSelector(path, recursive=True))
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        cause = re.sub(r"\w+://\S*[^\s'\".]", lambda each: shown(each[0]), " ".join(str(error).split()))
        raise InputError(f"Cannot open {shown(uri)}: {cause}. Check the address and the credentials.") from None
    root = f"{scheme}://{base}"
    return root, [
        File(root + info.path.removeprefix(path), info.path, info.size, (info.mtime_ns,), system)
        for info in infos
        if info.is_file
    ]
