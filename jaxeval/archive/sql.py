"""A private DuckDB, which reads CSV and groups rows out of core."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxeval.scratch import scratch_folder


@contextmanager
def database(memory: int, threads: int) -> Iterator[tuple[Any, Path]]:
    """A connection that downloads nothing, and a folder that only this user can open."""
    import duckdb

    with scratch_folder() as folder:
        config = {
            "autoinstall_known_extensions": "false",
            "autoload_known_extensions": "false",
            "memory_limit": f"{memory}B",
            "temp_directory": str(folder / "spill"),
            "threads": str(threads),
        }
        with duckdb.connect(config=config) as connection:  # type: ignore[arg-type]
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            try:
                yield connection, folder
            except duckdb.OutOfMemoryException as error:
                raise MemoryError(f"{str(error).splitlines()[0]}. Raise --memory, or lower --threads.") from None
            except RuntimeError as error:  # What DuckDB makes of a signal.
                if "Query interrupted" in str(error):
                    raise error.__cause__ or KeyboardInterrupt from None
                raise


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
