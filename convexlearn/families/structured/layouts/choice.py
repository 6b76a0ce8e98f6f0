"""The layout that a spec calls for."""

from typing import Any

from convexlearn.families.structured.layouts.base import StructureLayout
from convexlearn.families.structured.layouts.labelled import Labelled, Multilabel
from convexlearn.families.structured.layouts.linked import Linked
from convexlearn.families.structured.layouts.supplied import Supplied
from convexlearn.features.fitted import Features
from convexlearn.model.packing import checked, features_from
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.arrangement import spec_of_edges
from convexlearn.spec.spec import Spec


def layout_for(spec: Spec, schema: OutputSchema, on_edges: Features | None) -> StructureLayout:
    """Return the layout of any structure but a parse, which makes its own schema."""
    if spec.structure == "custom":
        return Supplied(spec)
    simple = {"matching": Linked, "multilabel": Multilabel}.get(spec.structure or "")
    return simple(spec, schema) if simple else Labelled(spec, schema, on_edges)


def layout_from(spec: Spec, schema: OutputSchema, state: dict[str, Any]) -> StructureLayout:
    """Return the layout that a model file holds. Raise if its state is malformed."""
    if spec.structure == "parse":
        from convexlearn.families.structured.layouts.parsed import Parsed

        return Parsed.restored(spec, state)
    if spec.structure == "custom":
        return Supplied(spec, checked(int, state["width"]))
    if spec.structure in ("matching", "multilabel") and schema.two_classes is None:
        raise ValueError("no classes")
    edges = spec.outputs.edge_features
    return layout_for(
        spec, schema, features_from(state["edges"], spec_of_edges(spec)) if edges else None
    )
