"""A progress bar that stays out of logs and pipes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    label: str, total: int | None, *, show: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the amount done so far. It draws only on a terminal."""
    if not (show and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda done: None
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
