"""The spec's JSON Schema, including its short spellings, generated from the classes."""

import warnings
from typing import Any

from convexlearn.components.choices import AUTO
from convexlearn.components.plugins import plugin_errors
from convexlearn.components.registry import Registry
from convexlearn.errors import ConvexLearnWarning, SpecError
from convexlearn.spec.spec import REGISTRIES, Spec


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a spec, with the components of the installed plug-ins."""
    schema = Spec.model_json_schema()
    for registry in REGISTRIES:
        schema["$defs"] |= _definitions(registry)
    ends = {key: {"type": "number"} for key in ("from", "to", "count")}
    schema["$defs"]["Range"] = {
        "type": "object",
        "properties": ends | {"scale": {"enum": ["log", "linear"]}},
        "required": ["from", "to"],
        "additionalProperties": False,
    }
    properties = schema["properties"]
    block = {"anyOf": [{"$ref": "#/$defs/Block"}, {"type": ["string", "number"]}]}
    for key, item in (
        ("features", block),
        ("regularizer", {"component": "regularizer"}),
        ("constraints", {"component": "constraint"}),
    ):
        absent = [None] if key == "features" else [None, "none"]
        properties[key] = {"anyOf": [item, {"type": "array", "items": item}, {"enum": absent}]}
    output_keys = schema["$defs"]["Outputs"]["properties"]
    output_keys["edge_features"] = properties["features"]
    schema["$defs"]["Block"]["properties"]["by"] = properties["features"]
    step = {"component": "expansion"}
    schema["$defs"]["Block"]["properties"]["expand"] = {
        "anyOf": [step, {"type": "array", "items": step}, {"type": "null"}]
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_linked(schema)}


def _definitions(registry: Registry[Any]) -> dict[str, Any]:
    """Return the schema's definitions for one kind of component: one for each, and their union."""
    classes = registry.classes
    definitions = {name: cls.model_json_schema() for name, cls in classes.items()}
    nested: dict[str, Any] = {}
    for name, cls in registry.plugins.load_all().items():
        prefix = f"{registry.kind}.{name}."
        try:
            with plugin_errors(registry.kind, name):
                definitions[name] = cls.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
        except SpecError as error:
            warnings.warn(str(error), ConvexLearnWarning, stacklevel=2)
            continue
        nested |= {
            prefix + key: subschema for key, subschema in definitions[name].pop("$defs", {}).items()
        }
    bare_names = [
        name for name, definition in definitions.items() if not definition.get("required")
    ]
    for name, definition in definitions.items():
        built_in = classes.get(name)
        for key, subschema in definition["properties"].items():
            if key != "type":
                is_ambiguous = built_in and built_in.other_meaning_of_list(key, {})
                definition["properties"][key] = _or_choice(key, subschema, not is_ambiguous)
        definition["required"] = ["type", *definition.get("required", [])]
    # Components of different kinds may share a name.
    definitions = {f"{registry.kind}.{name}": each for name, each in definitions.items()}
    choices = [{"enum": bare_names}, *({"$ref": f"#/$defs/{name}"} for name in definitions)]
    return definitions | nested | {registry.kind: {"anyOf": choices}}


def _or_choice(key: str, schema: dict[str, Any], takes_bare_list: bool) -> dict[str, Any]:
    """Return a parameter's schema, widened to take values to tune among."""
    value = {
        name: schema[name] for name in schema if name not in ("title", "default", "description")
    }
    listed = {"type": "array", "items": value, "minItems": 1}
    tried = {"type": "object", "properties": {"try": listed}, "required": ["try"]}
    others: list[dict[str, Any]] = [tried, {"$ref": "#/$defs/Range"}]
    if takes_bare_list:
        others.insert(0, listed)
    if key == "strength":
        others.append({"const": AUTO})
    return {name: schema[name] for name in schema if name not in value} | {
        "anyOf": [value, *others]
    }


def _linked(node: Any) -> Any:
    """Return the schema with each placeholder for a component turned into a reference."""
    if isinstance(node, list):
        return [_linked(item) for item in node]
    if not isinstance(node, dict):
        return node
    if isinstance(node.get("component"), str):
        return {"$ref": f"#/$defs/{node['component']}"}
    return {key: _linked(value) for key, value in node.items()}
