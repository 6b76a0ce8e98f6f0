"""From the cells, and any labels, to the reconstruction that codes and transductions solve."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.compiler.inputs.size_checks import SMALLEST_VALUE
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.compiler.task import EncodedRows, Task
from convexlearn.errors import DataError
from convexlearn.families.latent.formulation.rows import LatentRows
from convexlearn.families.latent.predictor.codes import has_l1_codes
from convexlearn.families.latent.problem.cell_losses import CellLoss, ScaledLoss, cell_loss
from convexlearn.families.latent.problem.reconstruction import Reconstruction
from convexlearn.losses.base import ResidualLoss
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.latent import loss_on_features
from convexlearn.spec.spec import Spec, error_context, error_in

# Label columns as large as the features would pay for their own length, and the unlabelled rows'
# scores would shrink to the intercept.
_LIGHT = 0.03


class CodedColumns(NamedTuple):
    """What a reconstruction's rows and columns stand for."""

    names: list[str]
    # The rows' positions in the data, and their offsets.
    rows: Indices
    offset: Array
    gappy: list[str]
    # What the loss is divided by.
    divisor: float
    # For a transduction, what turns its columns into the scores of the outputs.
    scale: Array
    label_weight: float | None


def formulate_codes(task: Task, everyone: LatentRows) -> tuple[Reconstruction, CodedColumns]:
    """Return the reconstruction of the cells, with any labels as further columns."""
    spec = task.spec
    schema = task.schema
    features = task.features
    rows, cells, is_labelled, gappy = everyone
    labels = None if schema.kind == "codes" else (task.samples["train"], is_labelled)
    weight = rows.weight
    offset = np.zeros(len(cells)) + rows.offsets()
    divisor = float(weight.sum()) if spec.loss.reduction == "mean" else 1.0
    if (spec.outputs.count or 0) > cells.shape[1] and not has_l1_codes(spec):
        message = f"{cells.shape[1]:,} features give at most as many codes. Ask for fewer."
        raise error_in(spec, message, "outputs", "count")
    cell_weights = weight[:, None] / divisor
    feature_offset = rows.offsets() if labels is None else 0.0
    parts = [cell_loss(loss_on_features(spec), cells, cell_weights, feature_offset, spec.intercept)]
    if not parts[0].observed.any() or not parts[0].unit > SMALLEST_VALUE:
        raise DataError(
            f"{rows.table.source}: the features are all missing, or spread over less than "
            f"{SMALLEST_VALUE:g}. Fill them in, or change their units."
        )
    names = features.names
    scale = np.zeros(0)
    label_weight = None
    if labels is not None:
        known = float(weight @ parts[0].observed.sum(axis=1))
        is_scaled = features.deviations is not None
        part, scale, label_weight = _labels(
            spec, schema, *labels, offset, known, divisor, is_scaled
        )
        labelled_fraction = float(labels[0].weight.sum() / weight.sum())
        factor = (
            spec.outputs.label_scale or _LIGHT * labelled_fraction**0.5 * parts[0].unit / part.unit
        )
        part = ScaledLoss(part, factor)
        scale = scale / factor
        parts = [*parts, part]
        names = names + (schema.texts or [rows.targets[0].name])
    strength = spec.regularizer[0].strength
    problem = Reconstruction(tuple(parts), weight, strength, spec.intercept, has_l1_codes(spec))
    positions = rows.table.positions()
    return problem, CodedColumns(names, positions, offset, gappy, divisor, scale, label_weight)


def _labels(
    spec: Spec,
    schema: OutputSchema,
    rows: EncodedRows,
    is_labelled: Mask,
    offset: Array,
    known: float,
    divisor: float,
    is_scaled: bool,
) -> tuple[CellLoss, Array, float]:
    """Return the loss on the labels, what each output is divided by, and a label's weight.

    By default the labels together weigh as much as the `known` cells of the features.
    """
    loss = spec.loss
    k = schema.n_outputs
    y = rows.y.reshape(len(rows.y), -1)
    is_joint = loss.across_classes == "always"
    scale = np.ones(k)
    counts = rows.weight @ ~np.isnan(y)
    label_weight = spec.outputs.label_weight or known / float(counts.sum()) * (k if is_joint else 1)
    if schema.kind == "classes" and not is_joint:
        y = np.where(y > 0, *reversed(loss.class_codes() or (-1.0, 1.0)))
    elif is_scaled and schema.classes is None and isinstance(loss, ResidualLoss):
        means = rows.weight @ np.nan_to_num(y) / counts
        scale = np.sqrt(rows.weight @ np.nan_to_num(y - means) ** 2 / counts)
        scale = np.where(scale > 1e-14 * np.abs(means), scale, 1.0)
    summed = spec.model_copy(update={"loss": loss.model_copy(update={"reduction": "sum"})})
    row_weights = loss_weights(summed, schema, rows.y, rows.weight).reshape(len(y), -1)
    cells = np.full((len(offset), k), np.nan)
    weight = np.ones((len(offset), row_weights.shape[1]))
    # A missing label of a labelled row may have a weight of zero, which no function takes.
    weight[is_labelled] = np.where(row_weights > 0, row_weights, 1.0)
    cells[is_labelled] = y / scale
    weight *= label_weight / divisor
    with error_context(spec, "loss"):
        part = cell_loss(loss, cells, weight, offset[:, None] / scale, spec.intercept, schema.names)
    return part, scale, label_weight
