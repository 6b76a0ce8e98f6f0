"""Bringing the header of an older model file up to the current format.

| Format | What it brought |
|---|---|
| 2 | Gaps, dates, tuning and duals. Their keys have defaults, so format 1 needs no change. |
| 3 | Periods and knots in the columns' own units, centred random projections, working bases. |
"""

from collections.abc import Iterator
from typing import Any

from convexlearn.spec.spec import Spec
from convexlearn.spec.tuning import settled
from convexlearn.spec.yaml_text import Key

FORMAT_VERSION = 3
_STANDARDIZED = {"in_units": "standardized"}


def upgrade(header: dict[str, Any]) -> None:
    """Change a header of any released format to the current one, all but its `format_version`."""
    if header["format_version"] < 3:
        parts = header["features"].get("parts", [])
        for part in parts:
            if "block" in part:
                _upgrade_block(part, header["spec"]["features"][part["block"]]["expand"])
        if any(part.get("deviations") is not None for part in parts):
            kernels = [header["spec"].get("kernel"), header.get("machine"), header.get("belief")]
            _mark_periodic_kernels(kernels)


def _upgrade_block(part: dict[str, Any], steps: list[dict[str, Any]]) -> None:
    """Upgrade a block of expanded columns, whose periods and knots were in standardised units."""
    for state in part["states"]:
        if "directions" in state:
            state["centre"] = None
        if "landmarks" in state:
            state["deviations"] = None
    if part.get("deviations") is None:
        return
    for step in steps:
        if step["type"] == "trigonometric" or isinstance(step.get("knots"), list):
            step |= _STANDARDIZED
    _mark_periodic_kernels([steps, part["states"]])


def _mark_periodic_kernels(saved: Any) -> None:
    """Say of every periodic kernel within plain data that its period is in standardised units."""
    for _, mapping in _mappings(saved, ()):
        if mapping.get("type") == "periodic":
            mapping |= _STANDARDIZED


def _mappings(node: Any, key: Key) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Yield every mapping within plain data, with the key that leads to it."""
    if isinstance(node, dict):
        yield key, node
        for name, value in node.items():
            yield from _mappings(value, (*key, name))
    elif isinstance(node, list):
        for index, item in enumerate(node):
            yield from _mappings(item, (*key, index))


def in_former_units(spec: Spec, saved: dict[str, Any]) -> Spec:
    """Return a spec as it was read when a model with this upgraded `saved` spec was fitted.

    The spec must have no choices left. Where it differs from the saved one, it stays as it is.
    """
    types = {key: mapping.get("type") for key, mapping in _mappings(spec.to_dict(), ())}
    marks = {
        (*key, "in_units"): "standardized"
        for key, mapping in _mappings(saved, ())
        if mapping.get("in_units") == "standardized" and types.get(key) == mapping["type"]
    }
    return settled(spec, marks) if marks else spec
