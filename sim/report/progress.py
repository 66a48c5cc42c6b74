"""Progress on stderr: a bar in a terminal, and a periodic line in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Protocol

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from sim.text import print_stderr

_TERMINAL_INTERVAL_S = 0.1
_LOG_INTERVAL_S = 10.0


class ProgressUpdate(Protocol):
    def __call__(self, text: str, completed: int | None = None) -> None: ...


@contextmanager
def show_progress(total: int | None = None) -> Iterator[ProgressUpdate]:
    """Yield `update(text, completed)`, which shows `text` and that `completed` of `total` steps are done.

    The bar is erased when the block ends. No thread is started, so runs may execute in the block.
    """
    progress = _create_progress() if sys.stderr.isatty() else None
    task = progress.add_task("", total=total) if progress else None
    shown_at = monotonic()

    def update_progress(text: str, completed: int | None = None) -> None:
        nonlocal shown_at
        now = monotonic()
        if now - shown_at < (_TERMINAL_INTERVAL_S if progress else _LOG_INTERVAL_S):
            return
        shown_at = now
        if progress and task is not None:
            progress.update(task, description=text, completed=completed, refresh=True)
            progress.start()
        else:
            print_stderr(text)

    try:
        yield update_progress
    finally:
        if progress:
            progress.stop()


def _create_progress() -> Progress:
    return Progress(
        BarColumn(24),
        TextColumn("{task.description}", markup=False),
        TimeRemainingColumn(),
        console=Console(file=sys.stderr),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
