"""YAML to plain data with line numbers, and back.

Every scalar but null stays text, and the key it belongs to decides what it means. So `1e-4` is a
number under `strength`, while `no` and `010` are names under `target` and `positive`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from convexlearn.errors import SpecError

Key: TypeAlias = tuple[str | int, ...]

LARGEST_FILE = 4_000_000
# Aliases can make a small file expand without bound.
_MOST_VALUES = 500_000
_DEEPEST = 30
_PLAIN_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "value", "seq", "map"}


@dataclass(frozen=True)
class Origin:
    """Where a spec was written. Specs that differ only in this are equal."""

    name: str = field(default="", compare=False)
    folder: Path = field(default=Path(), compare=False)
    # A key's line, or the words for where else it was set.
    places: dict[Key, int | str] = field(default_factory=dict, compare=False)

    def locate(self, error: SpecError) -> SpecError:
        """Return the error with its file and line in front."""
        return SpecError(f"{self.place(error.key)}: {error}", error.key) if self.name else error

    def place(self, key: Sequence[str | int]) -> str:
        """Return where a key was written, such as "spec.yaml, line 3"."""
        # Parts that the file does not spell out, such as the index in a list of one, are skipped.
        known: Key = ()
        for part in key:
            if (*known, part) in self.places:
                known = (*known, part)
        place = self.places.get(known)
        if isinstance(place, str):
            return place
        return self.name if place is None else f"{self.name}, line {place}"


def read(path: Path) -> tuple[Any, Origin]:
    """Return the plain data in a YAML file, and where each key is."""
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise SpecError(
            f"{path}: cannot read the spec: {error.strerror}. Check the path."
        ) from None
    if len(raw) > LARGEST_FILE:
        raise SpecError(f"{path}: a spec may be at most {LARGEST_FILE:,} bytes. Is this the data?")
    return parse(raw, str(path), path.parent)


def parse(text: str | bytes, name: str, folder: Path = Path()) -> tuple[Any, Origin]:
    """Return the plain data in YAML text, and where each key is. PyYAML decodes bytes strictly: as
    UTF-8, or as UTF-16 if a byte-order mark says so."""
    origin = Origin(name, folder)
    try:
        documents = list(yaml.compose_all(text, Loader=yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except yaml.reader.ReaderError as error:
        raise _character_error(error, text, name) from None
    except RecursionError:
        raise SpecError(f"{name}: nested more than {_DEEPEST} levels deep. Flatten it.") from None
    documents = [node for node in documents if node.value != "" or not node.tag.endswith("null")]
    if len(documents) > 1:
        line = documents[1].start_mark.line + 1
        raise SpecError(f"{name}, line {line}: a second YAML document. Keep one spec in a file.")
    if not documents:
        return None, origin
    return _Reader(origin).value(documents[0], ()), origin


def _character_error(error: yaml.reader.ReaderError, text: str | bytes, name: str) -> SpecError:
    if isinstance(text, str):
        line = text.count("\n", 0, error.position) + 1
    elif error.encoding != "unicode":  # The position is that of a byte that cannot be decoded.
        line = text.count(b"\n", 0, error.position) + 1
        return SpecError(f"{name}, line {line}: not UTF-8 text. Save the spec as UTF-8.")
    else:
        line = text.count(b"\n", 0, text.find(chr(error.character).encode())) + 1
    return SpecError(
        f"{name}, line {line}: YAML cannot hold this character. Remove it, and save the spec as "
        "UTF-8."
    )


def _syntax_error(error: yaml.MarkedYAMLError, text: str | bytes, name: str) -> SpecError:
    mark = error.problem_mark or error.context_mark
    place = f"{name}, line {mark.line + 1}, column {mark.column + 1}" if mark else name
    remedy = "Check the indentation, brackets and quotes."
    if "'\\t'" in str(error.problem):
        remedy = "Use spaces instead of tabs."
    elif (line := _no_break_line(text)) is not None:
        remedy = f"Line {line} has a no-break space, which YAML takes for text. Type a plain one."
    elif error.context_mark and mark and error.context_mark.line != mark.line:
        remedy = f"{remedy[:-1]}, from line {error.context_mark.line + 1} on."
    return SpecError(f"{place}: not valid YAML: {error.problem}. {remedy}")


def _no_break_line(text: str | bytes) -> int | None:
    """Return the first line with a no-break space in its indentation, or after a colon."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    match = re.search(rb"(?m)(?:^[ -]*|:)\xc2\xa0", data)
    return match and data.count(b"\n", 0, match.start()) + 1


class _Reader:
    """Turns YAML's nodes into plain data, and notes the line of each key in `origin`."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.count = 0

    def _refuse(self, node: yaml.Node, message: str) -> SpecError:
        return SpecError(f"{self.origin.name}, line {node.start_mark.line + 1}: {message}")

    def value(self, node: yaml.Node, key: Key) -> Any:
        """Return the plain data of the node that is at this key."""
        self.count += 1
        if self.count > _MOST_VALUES or len(key) > _DEEPEST:
            limits = f"{_MOST_VALUES:,} values and {_DEEPEST} levels"
            raise self._refuse(node, f"a spec may expand to at most {limits}. Check its aliases.")
        tag = node.tag.removeprefix("tag:yaml.org,2002:")
        if tag not in _PLAIN_TAGS:
            raise self._refuse(node, f"a spec is plain data. Remove the tag {tag!r}.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.origin.places[(*key, index)] = item.start_mark.line + 1
            return [self.value(item, (*key, index)) for index, item in enumerate(node.value)]
        return None if tag == "null" else node.value

    def _mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        stated: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for name_node, item in node.value:
            if not isinstance(name_node, yaml.ScalarNode):
                raise self._refuse(name_node, "a key must be a name, not a list or a mapping.")
            name = name_node.value
            if name_node.tag.endswith(":merge") and isinstance(item, yaml.MappingNode):
                merged |= self.value(item, (*key, name))
                continue
            if name in stated:
                first = self.origin.places[(*key, name)]
                raise self._refuse(name_node, f"the key {name!r} repeats line {first}. Keep one.")
            self.origin.places[(*key, name)] = name_node.start_mark.line + 1
            stated[name] = self.value(item, (*key, name))
        return merged | stated


def write(data: Any) -> str:
    """Return plain data as YAML text that reads back the same."""
    # PyYAML writes Unicode's own line breaks in a way that it does not read back.
    plain = all(line_break not in repr(data) for line_break in ("\\x85", "\\u2028", "\\u2029"))
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=plain, default_flow_style=None)


def one_line(data: Any) -> str:
    """Return a mapping or a list as one line of YAML."""
    return yaml.safe_dump(
        data, width=LARGEST_FILE, sort_keys=False, allow_unicode=True, default_flow_style=True
    ).strip()
