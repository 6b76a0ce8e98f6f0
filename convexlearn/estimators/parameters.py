"""A spec's keys as scikit-learn's nested parameters, such as `spec__regularizer__strength`."""

from collections.abc import Iterator, Mapping
from typing import Any

from convexlearn.components.base import Component
from convexlearn.components.section import Section
from convexlearn.errors import SpecError
from convexlearn.spec.spec import SpecLike, as_spec

# Keys at which one item may stand for a list of one.
_LIST_KEYS = ("features", "edge_features", "regularizer", "constraints", "expand")


def parameters_of(node: Any, name: str = "spec") -> Iterator[tuple[str, Any]]:
    """Yield the name and value of every key of a spec, defaults included.

    The only item of a list needs no position.
    """
    if isinstance(node, Section):
        offered = node._offered() if isinstance(node, Component) else {}
        for key, value in (dict(node) | offered).items():
            yield from parameters_of(value, f"{name}__{key}")
    elif isinstance(node, list) and node and isinstance(node[0], Section):
        for index, item in enumerate(node):
            yield from parameters_of(item, f"{name}__{index}" if len(node) > 1 else name)
    else:
        yield name, node


def with_parameters(spec: SpecLike, values: Mapping[str, Any]) -> SpecLike:
    """Return a copy of the spec with these values: a dict if it is one, and else a `Spec`.

    As in scikit-learn, a wrong name is an error at once, and a wrong value only when it is used.
    """
    is_plain = isinstance(spec, Mapping) and "objective" not in spec
    changed: Any = spec if is_plain else as_spec(spec)
    for name in sorted(values, key=lambda name: name.count("__")):
        changed = _with_value(changed, "spec", name.split("__")[1:], values[name], name)
    try:
        valid = as_spec(changed)
    except SpecError as error:
        if "Unknown key" in str(error) and any(error.key[-1] in n.split("__") for n in values):
            raise SpecError(f"Invalid parameter of the spec. {error}", error.key) from None
        return changed
    return changed if is_plain else valid


def _with_value(node: Any, key: str, rest: list[str], value: Any, name: str) -> Any:
    """Return a copy of `node` in which the parameter `name` has this value.

    `node` is the value of `key`, and `rest` the way from it to the parameter.
    """
    if not rest:
        return value
    first = rest[0]
    if key in _LIST_KEYS and first.isdecimal() and not isinstance(node, list | tuple):
        node = [] if node is None else [node]
    if isinstance(node, list | tuple) and (node or first.isdecimal()):
        if len(node) == 1 and not first.isdecimal():
            return [_with_value(node[0], key, rest, value, name)]
        if not first.isdecimal() or int(first) > len(node):
            raise SpecError(
                f"Invalid parameter {name!r}: `{key}` is a list of {len(node)}. Say which item, "
                f"counting from zero, as in {key}__0__{rest[-1]}."
            )
        index = int(first)
        item = _with_value(node[index] if index < len(node) else None, key, rest[1:], value, name)
        return [*node[:index], item, *node[index + 1 :]]
    keys = _given_keys(node, key, name)
    return keys | {first: _with_value(keys.get(first), first, rest[1:], value, name)}


def _given_keys(node: Any, key: str, name: str) -> dict[str, Any]:
    """Return the keys that a node was given. Defaults stay out, as some depend on other keys."""
    if isinstance(node, Section):
        given = {field: value for field, value in node if field in node.model_fields_set}
        if isinstance(node, Component):
            return {"type": node.type} | given | node._offered()
        return given
    if isinstance(node, str):
        return {"columns" if key.endswith("features") else "type": node}
    if node is None or isinstance(node, Mapping | list | tuple):
        return dict(node or {})
    raise SpecError(f"Invalid parameter {name!r}: `{key}` is one value, with no keys below it.")
