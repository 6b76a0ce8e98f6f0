"""The layout that the training rows call for: their labels, grammar or edge features."""

from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.feature_fitter import fit_features
from convexlearn.compiler.inputs.targets import fit_schema
from convexlearn.families.structured.layouts.base import StructureLayout
from convexlearn.families.structured.layouts.choice import layout_for
from convexlearn.features.fitted import Features
from convexlearn.model.schema import Kind, OutputSchema
from convexlearn.spec.arrangement import spec_of_edges
from convexlearn.spec.spec import Spec


def fit_layout(spec: Spec, examples: Dataset) -> StructureLayout:
    """Return the spec's layout, with its labels, grammar or edge features taken from these rows."""
    if spec.structure == "parse":
        from convexlearn.families.structured.layouts.parsed import Parsed

        return Parsed.fitted(spec, examples.table, examples.targets[0])
    if spec.structure == "custom":
        return layout_for(spec, OutputSchema(), None)
    kinds: dict[str | None, Kind] = {"matching": "single", "multilabel": "targets"}
    schema = fit_schema(spec, examples, kinds.get(spec.structure, "classes"))
    on_edges: Features | None = None
    if spec.outputs.edge_features:
        on_edges = fit_features(spec_of_edges(spec), examples).features
    return layout_for(spec, schema, on_edges)
