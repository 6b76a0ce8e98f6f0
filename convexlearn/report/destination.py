"""Where a report may be written."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from convexlearn.data.parts import files_among
from convexlearn.errors import ConvexLearnError


def checked(given: Any, inputs: Iterable[Any], model: Path | None = None) -> Path:
    """Return the report's path. Refuse one that cannot be written, or holds something else.

    This comes before any work is done. Of the `inputs`, those that are paths count.
    """
    if not isinstance(given, str | os.PathLike):
        raise ConvexLearnError(f"`report` is a file name, such as 'report.html', not {given!r}.")
    path = Path(given)
    try:
        files = files_among(i for i in inputs if isinstance(i, str | os.PathLike))
        fault = _fault(path, list(map(Path, files)), model)
    except (OSError, ValueError, RuntimeError) as error:
        fault = f"cannot be written: {getattr(error, 'strerror', None) or error}"
    if fault:
        raise ConvexLearnError(
            f"{path} {fault}. Give the report another name, such as report.html."
        )
    return path


def _fault(path: Path, inputs: list[Path], model: Path | None) -> str:
    """Return what is wrong with the path, as a phrase that follows it, or nothing."""
    if path.is_dir():
        return "is a folder"
    if model is not None and _is_same(path, model):
        return "is where the model goes"
    if any(_is_same(path, each) for each in inputs):
        return "is an input, and would be lost"
    if path.exists() and not path.is_file():
        # A pipe or a device has nothing to lose.
        return ""
    folder = path.resolve().parent
    if not folder.is_dir():
        return "is in a folder that does not exist"
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        return "is not yours to write"
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as file:
            if file.read(14).lower() not in (b"", b"<!doctype html"):
                return "holds something other than a page, and would be lost"
    return ""


def _is_same(path: Path, other: Path) -> bool:
    """Return whether two paths lead to one file, through any links."""
    if os.path.exists(path) and os.path.exists(other):  # noqa: PTH110
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)
