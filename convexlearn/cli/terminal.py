"""What the commands write to standard error: warnings, refusals, and progress."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from convexlearn.data.parts import files_among
from convexlearn.errors import InfeasibleError, UnboundedError
from convexlearn.printable import printable
from convexlearn.progress.display import ProgressDisplay


def warn(messages: Iterable[str]) -> None:
    """Print each message as a warning."""
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr)


def warn_if_a_part(written: Path | None, inputs: Iterable[Path | str]) -> None:
    """Warn if a file that was just written would be read as part of an input folder or glob."""
    if written is None or not written.is_file():
        return
    for each in inputs:
        if written.resolve() in (Path(f).resolve() for f in files_among([each])):
            warn([f"{written} now counts as a part of {each}. Move it before that is read again."])


def report_no_solution(error: InfeasibleError | UnboundedError) -> str:
    """Print why there is no solution, and return the status for it."""
    print(printable(str(error)), file=sys.stderr)
    return "infeasible" if isinstance(error, InfeasibleError) else "unbounded"


@contextmanager
def live_progress() -> Iterator[ProgressDisplay]:
    """Show progress, and meanwhile keep anything that a solver prints out of the results."""
    with redirect_stdout(sys.stderr), ProgressDisplay() as display:
        yield display
