"""Which structure a spec has, and whether its keys go together."""

from convexlearn.components.values import invalid
from convexlearn.losses.base import Loss
from convexlearn.spec.outputs import STRUCTURES, Outputs

# The structures that give each item a label.
LABELLED = ("sequence", "tree", "graph", "grid")
# The structures that take each key.
_STRUCTURES_WITH_KEY = {
    "group": (*LABELLED, "matching", "parse"),
    "order": ("sequence", "tree", "graph", "parse"),
    "id": ("tree", "graph"),
    "parent": ("tree",),
    "neighbours": ("graph",),
    "pairs": (*LABELLED, "multilabel"),
    "edges": ("multilabel",),
    "edge_features": LABELLED,
    "edge_values": LABELLED,
    "forbid": ("sequence",),
    "structure": ("custom",),
}
_REQUIRED_KEYS = {
    "graph": ("id", "neighbours"),
    "grid": ("row", "column"),
    "matching": ("row", "column"),
    "custom": ("structure",),
}


def structure_of(loss: Loss, outputs: Outputs) -> str | None:
    """Return the type of the structured outputs, or None if the outputs have no structure.

    The loss `f_measure` has none: its outputs are ordinary classes.
    """
    scores_whole_outputs = loss.is_structured and loss.sums_over_rows
    if outputs.type is not None:
        is_structure = outputs.type in STRUCTURES or (
            outputs.type == "multilabel" and scores_whole_outputs
        )
        return outputs.type if is_structure else None
    if outputs.structure is not None:
        return "custom"
    if scores_whole_outputs:
        return "multilabel" if isinstance(outputs.target, list) else "sequence"
    return None


def check_structure(loss: Loss, outputs: Outputs) -> None:
    """Refuse a loss or a key of `outputs` that does not suit the structure, or its absence."""
    kind = structure_of(loss, outputs)
    scores_whole_outputs = loss.is_structured and loss.sums_over_rows
    if kind is None and scores_whole_outputs:
        remedy = "Use a structure such as `sequence`, or the loss `softmax` or `multiclass_hinge`."
        raise invalid(f"The {loss.type} loss is for whole outputs. {remedy}", "outputs", "type")
    if kind is not None and not scores_whole_outputs and loss.type != "hard_margin":
        message = f"A {kind} takes `structured_hinge`, `crf` or `hard_margin`, not `{loss.type}`."
        raise invalid(f"{message} To label items one by one, add `outputs.pairs: none`.", "loss")
    for key, kinds in _STRUCTURES_WITH_KEY.items():
        if getattr(outputs, key) is not None and kind not in kinds:
            types = ", ".join(kinds)
            raise invalid(
                f"This is for a structured loss on the types {types}. Remove it.", "outputs", key
            )
    for key in _REQUIRED_KEYS.get(kind or "", ()):
        if getattr(outputs, key) is None:
            raise invalid(f"A {kind} needs this key. Add it.", "outputs", key)
    if kind is None and not loss.is_structured:
        return
    refused_keys = ["task", "class_weight"]
    if kind not in (None, "matching", "multilabel"):
        refused_keys.append("positive")
    if kind not in ("grid", "matching"):
        refused_keys += ["row", "column"]
    for key in refused_keys:
        if getattr(outputs, key) is not None:
            raise invalid(f"A {kind or loss.type} has no `{key}`. Remove it.", "outputs", key)
    if kind != "multilabel" and (
        isinstance(outputs.target, list) or (not kind and outputs.type not in (None, "binary"))
    ):
        raise invalid(
            f"A {kind or loss.type} has one column of classes. Name one.", "outputs", "target"
        )
    if kind == "multilabel" and outputs.pairs in ("associative", "cut"):
        raise invalid(
            "Labels have one weight for each pair. Use `full` or `none`.", "outputs", "pairs"
        )
    _check_loss(loss, kind)


def _check_loss(loss: Loss, kind: str | None) -> None:
    """Refuse a loss, or a key of its cost Δ, that this structure cannot take."""
    if loss.type == "crf" and kind == "matching":
        raise invalid(
            "The sum over all matchings is intractable (#P-hard). Use `structured_hinge`.", "loss"
        )
    parameters = vars(loss)
    if kind in (*LABELLED, "multilabel"):
        if parameters.get("costs") is not None and parameters["mistakes"] == "pairs":
            raise invalid("These are the costs of items. Use `mistakes: both`.", "loss", "costs")
        return
    message = f"A {kind} has its own Δ. Remove this key."
    if parameters.get("costs"):
        raise invalid(message, "loss", "costs")
    if parameters.get("mistakes", "items") != "items":
        raise invalid(message, "loss", "mistakes")
    if kind == "custom" and parameters.get("normalize"):
        raise invalid(message, "loss", "normalize")
