"""Which structure a spec has, and whether its keys go together."""

from convexlearn.components.values import invalid
from convexlearn.losses.base import Loss
from convexlearn.spec.outputs import STRUCTURES, Outputs

LABELLED = ("sequence", "tree", "graph", "grid")
# The structures that take each key.
_KEYS = {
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
_NEEDED = {
    "graph": ("id", "neighbours"),
    "grid": ("row", "column"),
    "matching": ("row", "column"),
    "custom": ("structure",),
}


def structure_of(loss: Loss, outputs: Outputs) -> str | None:
    """Its type. `f_measure` has none: its outputs are ordinary classes."""
    on_outputs = loss.is_structured and loss.sums_over_rows
    if outputs.type is not None:
        takes = outputs.type in STRUCTURES or (outputs.type == "multilabel" and on_outputs)
        return outputs.type if takes else None
    if outputs.structure is not None:
        return "custom"
    if on_outputs:
        return "multilabel" if isinstance(outputs.target, list) else "sequence"
    return None


def check_structure(loss: Loss, outputs: Outputs) -> None:
    kind = structure_of(loss, outputs)
    on_outputs = loss.is_structured and loss.sums_over_rows
    if kind is None and on_outputs:
        remedy = "Use a structure such as `sequence`, or the loss `softmax` or `multiclass_hinge`."
        raise invalid(f"The {loss.type} loss is for whole outputs. {remedy}", "outputs", "type")
    if kind is not None and not on_outputs and loss.type != "hard_margin":
        message = f"A {kind} takes `structured_hinge`, `crf` or `hard_margin`, not `{loss.type}`."
        raise invalid(f"{message} To label items one by one, add `outputs.pairs: none`.", "loss")
    for key, kinds in _KEYS.items():
        if getattr(outputs, key) is not None and kind not in kinds:
            types = ", ".join(kinds)
            raise invalid(
                f"This is for a structured loss on the types {types}. Remove it.", "outputs", key
            )
    for key in _NEEDED.get(kind or "", ()):
        if getattr(outputs, key) is None:
            raise invalid(f"A {kind} needs this key. Add it.", "outputs", key)
    if kind is None and not loss.is_structured:
        return
    unfit = {
        "task": True,
        "class_weight": True,
        "positive": kind not in (None, "matching", "multilabel"),
    }
    unfit |= dict.fromkeys(("row", "column"), kind not in ("grid", "matching"))
    for key in filter(unfit.get, unfit):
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
    if loss.type == "crf" and kind == "matching":
        raise invalid(
            "The sum over all matchings is intractable (#P-hard). Use `structured_hinge`.", "loss"
        )
    own = vars(loss)
    if kind in (*LABELLED, "multilabel"):
        if own.get("costs") is not None and own["mistakes"] == "pairs":
            raise invalid("These are the costs of items. Use `mistakes: both`.", "loss", "costs")
        return
    changed = {"costs": own.get("costs"), "mistakes": own.get("mistakes", "items") != "items"}
    changed["normalize"] = kind == "custom" and own.get("normalize")
    for key in filter(changed.get, changed):
        raise invalid(f"A {kind} has its own Δ. Remove this key.", "loss", key)
