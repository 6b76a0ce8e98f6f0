"""The pages of the manual that are generated. In a checkout, this writes them:

python -m convexlearn.spec.reference
"""

import inspect
import json
from itertools import takewhile
from pathlib import Path
from typing import Any

from convexlearn.components.base import Component
from convexlearn.components.registry import Registry
from convexlearn.spec.schema import json_schema
from convexlearn.spec.spec import REGISTRIES, read_spec

_HEADINGS = {"loss": "Losses", "regularizer": "Regularizers", "constraint": "Constraints"}
_HEADINGS |= {"expansion": "Expansions", "kernel": "Kernels", "uncertainty": "Uncertainty"}
_COLUMNS = "| `type` | Python | Parameters | Meaning |\n|---|---|---|---|"
_PREAMBLE = """Any loss goes with any regularizers and constraints.
Here z is the score, y the target, r = z − y,
and m = y·z with y in {−1, +1}; w is the coefficients, W their matrix with a column for each of
[many outputs](outputs.md), and β the `strength`. Parameters are shown with their defaults, and
those in bold are required. [The spec](spec.md) describes the shared ones. Every kernel also
takes `columns`, `normalize` and `scale`; its s² is the sum of its columns' training variances. See
[Nonlinear models](nonlinear.md), and for s(y) and Δ [Structured outputs](structures.md).
"""


def _component_row(name: str, cls: type[Component]) -> str:
    """Return a component's row in components.md."""
    parameters = []
    for key, field in cls.model_fields.items():
        if field.is_required():
            parameters.append(f"**`{key}`**")
        elif key not in ("type", "reduction", "strength", "columns", "normalize", "scale"):
            default = "" if field.default is None else f": {field.default}".lower()
            parameters.append(f"`{key}{default}`")
    description = " ".join((inspect.getdoc(cls) or "").split()).replace("|", "\\|")
    return f"| `{name}` | `cl.{cls.__name__}` | {', '.join(parameters)} | {description} |"


def _component_table(registry: Registry[Any]) -> str:
    """Return the section of components.md on one kind of component."""
    head = f"## {_HEADINGS[registry.kind]}\n\n{_COLUMNS}"
    return (
        "\n".join([head, *(_component_row(name, cls) for name, cls in registry.classes.items())])
        + "\n"
    )


_REFERENCE = """Every key in `convexlearn schema`, with what it takes.
Those in bold are required. [The spec](spec.md) and [Components](components.md) say what they mean.
Where a list is taken, so is one item, and a component's
parameter may also be [a choice](tuning.md#offering-values).
"""
_LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_LIMITS |= {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_WORDS = {"string": "text", "boolean": "true or false", "integer": "whole number", "null": ""}


def _accepted_values(node: dict[str, Any]) -> str:
    """Return in words the values that a node of the JSON Schema accepts."""
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        return f"[{name}]({'components.md' if name.islower() else '#' + name.lower()})"
    if options := node.get("anyOf"):
        # A name may be written as a number, and a choice follows the value itself.
        kinds = [option.get("type") for option in options]
        is_name = {"string", "number", "boolean"} <= set(map(str, kinds))
        if is_name:
            options = [each for each in options if each.get("type") not in ("number", "boolean")]
        if {"$ref": "#/$defs/Range"} in options:
            options = options[:1]
        texts = dict.fromkeys(filter(None, map(_accepted_values, options)))
        return " or ".join(text for text in texts if f"list of {text}" not in texts)
    if values := node.get("enum") or ([node["const"]] if "const" in node else []):
        return ", ".join(f"`{value}`" for value in values if value is not None)
    kind = node.get("type", "Python object" if "not" in node else "anything")
    if kind in ("array", "object"):
        inner = node.get("items") or node.get("additionalProperties")
        words = "list of" if kind == "array" else "mapping to"
        return f"{words} {_accepted_values(inner) if isinstance(inner, dict) else 'anything'}"
    ends = {sign: node[key] for key, sign in _LIMITS.items() if key in node}
    limits = ", ".join(f"{sign} {end:,g}" for sign, end in ends.items())
    return "text" if isinstance(kind, list) else f"{_WORDS.get(kind, kind)} {limits}".strip()


def _key_rows(definition: dict[str, Any], left_out: str = "") -> list[str]:
    """Return the cells for each key of a schema's definition: its name, values and default."""
    rows = []
    for key, node in definition["properties"].items():
        if key == left_out:
            continue
        name = f"**`{key}`**" if key in definition.get("required", ()) else f"`{key}`"
        default = "" if node.get("default") is None else f"`{json.dumps(node['default'])}`"
        default = default.replace('"', "")
        rows.append(f"{name} | {_accepted_values(node)} | {default} |")
    return rows


def _reference() -> list[str]:
    """Return the sections of reference.md."""
    schema = json_schema()
    head = "| Key | Takes | Default |\n|---|---|---|"
    sections = {"Spec": schema} | {
        name: each
        for name, each in schema["$defs"].items()
        if name[0].isupper() and "properties" in each
    }
    parts = [
        "\n".join([f"## {name}\n\n{head}", *(f"| {row}" for row in _key_rows(each))]) + "\n"
        for name, each in sections.items()
    ]
    for registry in REGISTRIES:
        rows = [f"## {_HEADINGS[registry.kind]}\n\n| `type` {head}---|"]
        for name in registry:
            definition = schema["$defs"][f"{registry.kind}.{name}"]
            for index, row in enumerate(_key_rows(definition, left_out="type")):
                label = f"`{name}`" if index == 0 else ""
                rows.append(f"| {label} | {row}")
        parts.append("\n".join(rows) + "\n")
    return [_REFERENCE, *parts]


def _gallery(folder: Path) -> list[str]:
    """Return the sections of gallery.md, which describes each spec by its opening comment."""
    rows = ["| Spec | Model | What it shows |\n|---|---|---|"]
    for path in sorted(folder.glob("*.yaml")):
        lines = path.read_text(encoding="utf-8").splitlines()
        spec = read_spec(path)
        words = " ".join(line[1:].strip() for line in takewhile(lambda x: x[:1] == "#", lines))
        steps = [step for block in spec.features or () for step in block.expand or ()]
        parts = [spec.loss, *spec.regularizer, *spec.constraints, *steps, spec.kernel]
        model = ", ".join(
            dict.fromkeys(f"`{part.type}`" for part in [*parts, spec.uncertainty] if part)
        )
        words = words.replace("|", "\\|")
        rows.append(f"| [{path.stem}](../specs/{path.name}) | {model} | {words} |")
    start = (
        "Each runs from a clone, as in `convexlearn solve specs/engel.yaml --report engel.html`."
    )
    return [
        f"{start}\nThe data have [their own credits](../specs/data/README.md).\n",
        "\n".join(rows) + "\n",
    ]


def pages(specs: Path) -> dict[str, str]:
    """Return the text of each generated page by its file name, given the folder of example
    specs."""
    mark = "<!-- Generated by: python -m convexlearn.spec.reference -->\n"
    bodies = {
        "components.md": ("Components", [_PREAMBLE, *map(_component_table, REGISTRIES)]),
        "reference.md": ("Spec reference", _reference()),
        "gallery.md": ("Gallery", _gallery(specs)),
    }
    return {
        name: "\n".join([f"# {title}\n", mark, *body]) for name, (title, body) in bodies.items()
    }


if __name__ == "__main__":
    for file, text in pages(Path("specs")).items():
        Path("docs", file).write_text(text, encoding="utf-8")
