"""Whether the keys go together in a spec that gives codes or clusters, or is transductive."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convexlearn.components.values import invalid
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.functions.smooth import CurveSum
from convexlearn.losses.base import Loss
from convexlearn.losses.squared import Squared
from convexlearn.penalties.entrywise import L1
from convexlearn.penalties.matrix import L21, Trace
from convexlearn.spec.outputs import LATENT_SPELLINGS, STRUCTURES, Outputs
from convexlearn.spec.tuning import choices_of

if TYPE_CHECKING:
    from convexlearn.spec.spec import Spec


def loss_on_features(spec: Spec) -> Loss:
    """Return the loss by which the features are reconstructed."""
    return (spec.outputs.feature_loss or Squared()) if spec.outputs.transductive else spec.loss


def is_squared(loss: Loss) -> bool:
    """Return whether the loss is a quadratic in each score."""
    is_joint = loss.across_classes == "always"
    return not is_joint and as_quadratic(loss.function(np.ones(2), 1.0)) is not None


def is_semidefinite(spec: Spec) -> bool:
    """Return whether the spec asks for the semidefinite relaxation of k-means."""
    outputs = spec.outputs
    if outputs.type != "clusters" or outputs.method is not None:
        return outputs.method == "semidefinite"
    return is_squared(spec.loss) and outputs.temperature is None and outputs.smoothing is None


def check_latent(spec: Spec) -> None:
    """Refuse the keys that do not suit a latent problem, and set its default regularizer."""
    outputs = spec.outputs
    kind = outputs.latent
    assert kind is not None
    _check_outputs(outputs)
    if spec.uncertainty is not None:
        message = f"No uncertainty is defined with {LATENT_SPELLINGS[kind]}. Remove one of the two."
        raise invalid(message, "uncertainty")
    if spec.constraints:
        message = (
            f"With {LATENT_SPELLINGS[kind]} there are no coefficients to constrain. Remove these."
        )
        raise invalid(message, "constraints")
    _check_loss(spec.loss, kind == "transduction", "loss")
    if outputs.feature_loss is not None:
        _check_loss(outputs.feature_loss, False, "outputs", "feature_loss")
        if outputs.feature_loss.reduction != "sum":
            message = "The `reduction` of `loss` covers the features too. Set it there."
            raise invalid(message, "outputs", "feature_loss", "reduction")
    if spec.data.offset and (kind == "clusters" or spec.loss.across_classes == "always"):
        raise invalid("An offset has no meaning for these outputs. Remove it.", "data", "offset")
    if kind == "clusters":
        _check_clusters(spec)
    else:
        _check_codes(spec)


def _check_outputs(outputs: Outputs) -> None:
    if outputs.transductive:
        if outputs.type in ("codes", "clusters", *STRUCTURES) or outputs.is_matrix or outputs.task:
            message = "This is for real, binary, multiclass and multilabel targets, with no `task`."
            raise invalid(f"{message} Remove it.", "outputs", "transductive")
        return
    if outputs.target is not None:
        raise invalid(
            f"{str(outputs.type).capitalize()} have no target. To keep a column out of them, write "
            "`features: {exclude: [its name]}`; to learn from partly missing labels, "
            "`transductive: true` in place of the type.",
            "outputs",
            "target",
        )
    for key in ("positive", "class_weight", "task", "row", "column"):
        if getattr(outputs, key) is not None:
            raise invalid(f"There is no target, and so no `{key}`. Remove it.", "outputs", key)


def _check_loss(loss: Loss, on_labels: bool, *key: str) -> None:
    """Refuse a loss that is not finite on each cell. One `on_labels` may join a row's classes."""
    if loss.across_classes == "always":
        suits = on_labels or loss.class_probabilities(np.zeros((1, 2))) is not None
    else:
        suits = not (
            loss.is_structured
            or loss.is_relaxed
            or loss.is_written_in_cvxpy
            or loss.variants()
            or loss.is_constraint
        ) and isinstance(loss.function(np.ones(2), 1.0), Piecewise | CurveSum)
    if not suits:
        raise invalid(
            f"This needs a finite loss on each cell, which this `{loss.type}` is not. Use one such "
            "as `squared`, `absolute`, `huber`, `logistic`, `poisson` or `matching`.",
            *key,
        )


def _check_codes(spec: Spec) -> None:
    if spec.kernel is not None:
        message = "The features themselves are reconstructed. Use `expand: nystroem` in its place."
        raise invalid(message, "kernel")
    if not spec.regularizer:
        if "regularizer" in spec.model_fields_set:
            raise invalid("Without one, nothing is learnt. Use `trace`.", "regularizer")
        vars(spec)["regularizer"] = [Trace()]
    allowed = Trace if spec.outputs.transductive else Trace | L21 | L1
    others = "" if spec.outputs.transductive else ", or `l21` or `l1` on the codes"
    norm = spec.regularizer[0]
    if len(spec.regularizer) != 1 or not isinstance(norm, allowed):
        raise invalid(f"This takes one regularizer: `trace`{others}.", "regularizer")
    offered = choices_of(norm)
    for key in ("squared", "features", "weights"):
        if getattr(norm, key, None) or (key,) in offered:
            raise invalid("The norm of the codes is plain. Remove this.", "regularizer", 0, key)
    if norm.strength == 0 or 0.0 in list(offered.get(("strength",), ())):
        message = "At zero, every row would be its own reconstruction. Make it positive."
        raise invalid(message, "regularizer", 0, "strength")


def _check_clusters(spec: Spec) -> None:
    outputs = spec.outputs
    loss = spec.loss
    if spec.regularizer:
        message = "Clusters take none. `outputs.count` or `outputs.temperature` says how many."
        raise invalid(message, "regularizer")
    if not spec.intercept:
        raise invalid("The clusters' centres are always free. Remove this.", "intercept")
    tuned_keys = list(choices_of(spec)) if spec.tune is None else [("tune",)]
    if tuned_keys:
        message = "No held-out metric compares clusterings, so nothing is tuned. Give plain values."
        raise invalid(message, *tuned_keys[0])
    if loss.classifies and loss.across_classes != "always" and loss.log_odds(np.zeros(1)) is None:
        raise invalid(f"The {loss.type} loss is no divergence. Use `logistic`.", "loss")
    if spec.kernel is not None and spec.kernel.learns_weights:
        raise invalid("Clusters take fixed kernels. Use `type: sum`.", "kernel")
    if spec.kernel is not None and (not is_squared(loss) or outputs.smoothing):
        message = "A kernel gives squared distances. Use `loss: squared`, with no `smoothing`."
        raise invalid(message, "kernel")
    if not is_semidefinite(spec):
        return
    if not is_squared(loss):
        message = f"This relaxation is for `loss: squared`. For `{loss.type}` use `exemplars`."
        raise invalid(message, "outputs", "method")
    for key in ("temperature", "smoothing"):
        if getattr(outputs, key) is not None:
            raise invalid("This goes with `method: exemplars`. Remove it.", "outputs", key)
    if outputs.count is None:
        message = "Say how many clusters, or let `method: exemplars` find their number."
        raise invalid(message, "outputs", "count")
