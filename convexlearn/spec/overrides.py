"""Changes to a spec from outside its file: `--set key.path=value`."""

import re
from typing import Any

from convexlearn.errors import SpecError
from convexlearn.spec import yaml_text
from convexlearn.spec.yaml_text import Key, Origin

_LISTS = ("features", "regularizer", "constraints")
_FLAGS = {"solve.solver": "--solver", "solve.form": "--form"}
# The key that a bare word stands for.
_SHORT_FOR = dict.fromkeys(
    ("loss", "regularizer", "constraints", "norm", "kernel", "kernels", "expand"), "type"
)
_SHORT_FOR |= dict.fromkeys(("features", "by"), "columns")


def override(data: Any, origin: Origin, setting: str) -> Any:
    """Return `data` with one setting applied. Errors in the new value will point at the setting."""
    path, equals, text = setting.partition("=")
    parts = [part for part in re.split(r"[.\[\]]", path.strip()) if part]
    label = f"{_FLAGS[path]} {text}" if path in _FLAGS else f"--set {setting}"
    if not equals or not parts or parts[0].isdecimal():
        raise SpecError(f"{label}: write key.path=value, as in loss.tau=0.9.")
    # A separator or a decimal mark needs no quotes, though YAML would want them.
    is_mark = text in (",", "|", "\t", ":", "?", "-")
    # Nor does a formula, which YAML would cut at a colon or refuse for a backquote.
    is_formula = parts == ["formula"] and "~" in text and text.lstrip()[0] not in "'\""
    value = text if is_mark or is_formula else yaml_text.parse(text, label)[0]

    def put(node: Any, at: Key, rest: list[str]) -> Any:
        """Return the node at the key `at`, with the value put at the path `rest` below it."""
        if not rest:
            for stale in [key for key in origin.places if key[: len(at)] == at]:
                del origin.places[stale]
            origin.places[at] = label
            return value
        if rest[0].isdecimal() and not isinstance(node, list) and at[0] in _LISTS and len(at) == 1:
            node = [] if node is None else [node]
        if isinstance(node, list):
            if not rest[0].isdecimal() and len(node) == 1:
                return [put(node[0], (*at, 0), rest)]
            if not rest[0].isdecimal() or int(rest[0]) > len(node):
                raise SpecError(
                    f"{label}: `{at[-1]}` is a list of {len(node)}. "
                    f"Say which item, counting from zero, as in {at[-1]}.0."
                )
            index = int(rest[0])
            item = put(node[index] if index < len(node) else None, (*at, index), rest[1:])
            return [*node[:index], item, *node[index + 1 :]]
        if isinstance(node, str):
            name = next(part for part in reversed(at) if isinstance(part, str))
            node = {_SHORT_FOR[name]: node} if name in _SHORT_FOR else {}
        mapping = node or {}
        origin.places.setdefault((*at, rest[0]), label)
        return {**mapping, rest[0]: put(mapping.get(rest[0]), (*at, rest[0]), rest[1:])}

    return put(data, (), parts) if isinstance(data, dict) else data
