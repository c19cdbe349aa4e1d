"""A progress bar on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer

#: Work that ends sooner than this shows no bar.
_DELAY_SECONDS = 0.3


@contextmanager
def progress_bar(title: str, windows: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of windows done. `show=None` means: on a terminal."""
    if not (show or (show is None and sys.stderr is not None and sys.stderr.isatty())):
        yield lambda done: None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} of {task.total:,} windows"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=show is None,
        redirect_stdout=False,
    )
    task = bar.add_task(title, total=windows)
    timer = Timer(0 if show else _DELAY_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda done: bar.advance(task, done)
    finally:
        timer.cancel()
        timer.join()
        if show or bar.live.is_started:
            bar.stop()
