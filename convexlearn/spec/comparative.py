"""Whether a spec's keys suit a loss that compares rows, or the absence of one."""

from collections import Counter

from convexlearn.components.values import invalid
from convexlearn.losses.base import Loss
from convexlearn.losses.comparative import ComparativeLoss
from convexlearn.spec.outputs import Outputs

# The keys of `outputs` that each such loss takes beside `type` and `target`.
_KEYS = {
    "cox": ("event", "start", "strata", "positive"),
    "ordinal": ("levels",),
    "pairwise": ("group", "levels", "positive"),
}
# The types and keys of `outputs` that need one of them.
_LOSS_OF_TYPE = {"survival": "cox", "ordinal": "ordinal"}
_LOSS_OF_KEY = {"event": "cox", "start": "cox", "strata": "cox", "levels": "ordinal"}


def check_comparative(loss: Loss, outputs: Outputs) -> None:
    """Refuse a type or a key of `outputs` that does not go with the loss."""
    if not isinstance(loss, ComparativeLoss):
        if needed := _LOSS_OF_TYPE.get(outputs.type or ""):
            message = f"The {loss.type} loss cannot fit {outputs.type} outputs. Use `{needed}`."
            raise invalid(message, "loss")
        for key, needed in _LOSS_OF_KEY.items():
            if getattr(outputs, key) is not None:
                raise invalid(f"This goes with the loss `{needed}`. Remove it.", "outputs", key)
        return
    types = loss.output_types
    if outputs.type not in (None, *types):
        message = f"The {loss.type} loss cannot fit {outputs.type} outputs. Use `{types[0]}`."
        raise invalid(message, "outputs", "type")
    for key, value in outputs:
        if value is not None and key not in ("type", "target", *_KEYS[loss.type]):
            raise invalid(f"The {loss.type} loss takes no `{key}`. Remove it.", "outputs", key)
    if isinstance(outputs.target, list):
        remedy = "Name the time here, and the event as `event`." if "survival" in types else ""
        message = f"The {loss.type} loss has one target. {remedy or 'Name one.'}"
        raise invalid(message, "outputs", "target")
    for level, count in Counter(outputs.levels).most_common(1):
        if count > 1:
            raise invalid(f"{level!r} is listed twice. Keep one.", "outputs", "levels")
    if outputs.levels is not None and outputs.positive is not None:
        raise invalid("`levels` gives the order already. Remove this key.", "outputs", "positive")
