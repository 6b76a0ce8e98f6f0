"""Writing CSV, in which users' text stays text."""

import csv
import io
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

from convexlearn.atomic import replacing
from convexlearn.cli.terminal import warn
from convexlearn.errors import ConvexLearnError
from convexlearn.printable import spreadsheet_text


def write_csv(
    out: Path | None,
    names: list[str],
    rows: Iterable[Iterable[object]],
    shown: Callable[[str], str] = str,
) -> None:
    """To a file, whole or not at all, or else to standard output."""
    heading = [shown(spreadsheet_text(name)) for name in _distinct(names)]

    def write(stream: TextIO) -> None:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(heading)
        writer.writerows(rows)

    if out is None:
        write(sys.stdout)
        return
    try:
        with replacing(out) as raw:
            write(text := io.TextIOWrapper(raw, "utf-8", newline=""))
            text.detach()
    except OSError as error:
        raise ConvexLearnError(f"{out}: cannot write: {error.strerror}. Check the path.") from None


def _distinct(names: list[str]) -> list[str]:
    """A target called score_a would otherwise share its heading with the score of a."""
    taken: dict[str, None] = {}
    for name in names:
        unique = name
        while unique in taken or (unique != name and unique in names):
            unique += "_"
        if unique != name:
            warn([f"Two columns would be called {name!r}, so the later one is {unique!r}."])
        taken[unique] = None
    return list(taken)
