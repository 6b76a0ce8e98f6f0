"""Standard error: warnings, and live progress on long solves."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from convexlearn.data.parts import files_among
from convexlearn.printable import printable
from convexlearn.progress import Progress

_QUIET_SECONDS = 1.0


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr)


def warn_if_a_part(written: Path | None, inputs: Iterable[Path | str]) -> None:
    if written is None or not written.is_file():
        return
    for each in inputs:
        if written.resolve() in (Path(f).resolve() for f in files_among([each])):
            warn([f"{written} now counts as a part of {each}. Move it before that is read again."])


@contextmanager
def live_progress(stage: Callable[[], str] = str) -> Iterator[Callable[[Progress], None]]:
    """A line that is redrawn on a terminal, and repeated now and then in a log. Meanwhile
    anything that a solver prints is kept out of the results. `stage` says how far a longer
    job is."""
    latest: list[Progress] = []
    finished = threading.Event()
    started = time.perf_counter()
    on_terminal = sys.stderr.isatty()

    def draw() -> None:
        wait = _QUIET_SECONDS
        while not finished.wait(wait):
            line = _describe(latest[0] if latest else None, time.perf_counter() - started, stage())
            print(
                f"\r{line}\x1b[K" if on_terminal else f"{line}\n",
                end="",
                file=sys.stderr,
                flush=True,
            )
            wait = 0.2 if on_terminal else min(2 * wait, 30)
        if on_terminal and wait != _QUIET_SECONDS:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def listen(progress: Progress) -> None:
        latest[:] = [progress]

    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        with redirect_stdout(sys.stderr):
            yield listen
    finally:
        finished.set()
        drawer.join()


def _describe(progress: Progress | None, seconds: float, stage: str) -> str:
    parts = [
        f"{seconds:.0f} s",
        *[stage] * bool(stage),
    ]
    if progress or not stage:
        parts.append(progress.solver if progress else "preparing")
    if progress and progress.iteration:
        parts.append(f"iteration {progress.iteration}")
    if progress and progress.gap is not None:
        parts.append(f"gap about {progress.gap:.1e}")
    return ", ".join(parts) + " (Ctrl-C keeps the best so far)"
