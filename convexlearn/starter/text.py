"""YAML with comments, in which a user's names stay names."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from convexlearn.printable import printable

_WIDTH = 100
_PLAIN = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*")


def flow(value: Any) -> str:
    """Return a value as YAML on one line, quoted unless any reader would take it as written.

    Letters beyond ASCII are always in double quotes, where they survive being escaped for a
    terminal.
    """
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow(key)}: {flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _PLAIN.fullmatch(value) and yaml.safe_load(value) == value:
        return value
    return '"' + printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def comment(text: str, indent: int = 0) -> list[str]:
    """Return the text as the lines of a comment."""
    start = " " * indent + "# "
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=start,
        break_long_words=False,
        break_on_hyphens=False,
    )


def entry(key: str, value: Any, note: str = "", indent: int = 0) -> list[str]:
    """Return the lines of a key and its value. The note is beside it if it fits, or else above."""
    line = f"{' ' * indent}{key}: {flow(value)}"
    with_note = f"{line}  # {printable(note)}"
    if note and len(with_note) <= _WIDTH:
        return [with_note]
    return [*comment(note, indent), line]


def names(key: str, columns: Iterable[str], indent: int) -> list[str]:
    """Return the lines of a key and its list of names, broken only between the names."""
    lines = [f"{' ' * indent}{key}: ["]
    for item in map(flow, columns):
        if lines[-1].endswith(", ") and len(lines[-1]) + len(item) >= _WIDTH:
            lines[-1] = lines[-1].rstrip()
            lines.append(" " * (indent + 4))
        lines[-1] += f"{item}, "
    return [*lines[:-1], lines[-1].removesuffix(", ") + "]"]
