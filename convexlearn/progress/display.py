"""Showing a fit's progress on standard error.

A terminal gets a bar from rich, which is erased at the end. A pipe or a file gets a plain line now
and then. Solvers only store their latest state, and a thread draws it.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, NamedTuple, Self

from convexlearn.printable import printable
from convexlearn.progress import FitCounter, Progress

if TYPE_CHECKING:
    from rich.console import Console

# A fit that is quicker than this shows nothing, and does not import rich.
_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
# The wait between the lines of a log doubles, up to this.
_LONGEST_LOG_SECONDS = 30.0


class _Count(NamedTuple):
    """How far a job of many fits is."""

    done: int
    total: int
    text: str


class ProgressDisplay:
    """A context within which the latest solver state, and any count of fits, are shown.

    If the user asked for it (`is_requested`), a terminal shows it at once, and the last count of a
    job stays as a line.
    """

    def __init__(self, is_requested: bool = False) -> None:
        self._is_requested = is_requested
        self._progress: Progress | None = None
        self._count: _Count | None = None
        self._started = time.perf_counter()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    def listen(self, progress: Progress) -> None:
        """Take a solver's latest state."""
        self._progress = progress

    def counting_tuning(self) -> AbstractContextManager[FitCounter]:
        """Return a context that shows how many fits of cross-validation are done."""
        return self._counting("tuning, {done:,} of at most {total:,} fits")

    def counting_path(self) -> AbstractContextManager[FitCounter]:
        """Return a context that shows how many points of a path are done."""
        return self._counting("{done:,} of {total:,} points done")

    @contextmanager
    def _counting(self, template: str) -> Iterator[FitCounter]:
        def count(done: int, total: int) -> None:
            self._count = _Count(done, total, template.format(done=done, total=total))

        try:
            yield count
        finally:
            if self._is_requested and self._count is not None:
                print(self._count.text, file=sys.stderr, flush=True)
            self._count = None

    def _show(self) -> None:
        # rich alone would send control codes to a pipe where FORCE_COLOR is set.
        is_terminal = sys.stderr.isatty()
        delay = 0.0 if is_terminal and self._is_requested else _QUIET_SECONDS
        if self._finished.wait(delay):
            return
        console = _console() if is_terminal else None
        if console is not None and console.is_interactive:
            self._draw_bar(console)
        else:
            self._write_lines()

    def _draw_bar(self, console: "Console") -> None:
        import rich.progress
        from rich.table import Column

        display = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=12, table_column=Column(no_wrap=True)),
            rich.progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(overflow="fold")
            ),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        display.add_task(self._describe(self._count), total=None)
        (task,) = display.tasks
        with display:
            # A cursor that rich hides would stay hidden if the process were killed or suspended.
            console.show_cursor()
            while not self._finished.wait(_REDRAW_SECONDS):
                count = self._count
                task.description = self._describe(count)
                task.completed = count.done if count else 0
                # With no total, the bar pulses.
                task.total = count.total if count else None
                display.refresh()

    def _write_lines(self) -> None:
        seconds = _QUIET_SECONDS
        while True:
            print(self._describe(self._count), file=sys.stderr, flush=True)
            seconds = min(2 * seconds, _LONGEST_LOG_SECONDS)
            if self._finished.wait(seconds):
                return

    def _describe(self, count: _Count | None) -> str:
        """Return the time so far, the count and the solver's state, as one line."""
        progress = self._progress
        parts = [f"{time.perf_counter() - self._started:.0f} s"]
        if count is not None:
            parts.append(count.text)
        if progress is not None:
            parts.append(printable(progress.solver))
            if progress.iteration:
                parts.append(f"iteration {progress.iteration}")
            if progress.gap is not None:
                parts.append(f"gap about {progress.gap:.1e}")
        elif count is None:
            parts.append("preparing")
        return ", ".join(parts) + " (Ctrl-C keeps the best so far)"


def _console() -> "Console":
    """Return standard error as a console that leaves text alone.

    Warnings pass through it while the bar is drawn, and may hold users' names.
    """
    from rich.console import Console

    return Console(
        file=sys.stderr,
        force_jupyter=False,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
    )
