"""From a spec and its rows to the task of codes, clusters or a transduction."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Mask, SparseMatrix
from convexlearn.compiler.formulation import Sample
from convexlearn.compiler.inputs.blocks import blocks_of
from convexlearn.compiler.inputs.examples import Examples
from convexlearn.compiler.inputs.featuring import fit_features
from convexlearn.compiler.inputs.magnitudes import SMALLEST_VALUE
from convexlearn.compiler.inputs.targets import fit_head
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.compiler.samples import sample_of
from convexlearn.compiler.task import Task
from convexlearn.errors import DataError
from convexlearn.families.latent.codes import DEGENERATE, Coding
from convexlearn.families.latent.exemplars import ConvexExemplars
from convexlearn.families.latent.kmeans import RelaxedKMeans
from convexlearn.families.latent.predictor.codes import has_l1_codes
from convexlearn.families.latent.predictor.reading import cells_in, gaps_of
from convexlearn.families.latent.problem.cells import Cells
from convexlearn.families.latent.problem.clustering import Exemplars, KMeans
from convexlearn.families.latent.problem.divergences import divergences, scores_for, touches_edge
from convexlearn.families.latent.problem.parts import Scaled, cells_of
from convexlearn.families.latent.problem.reconstruction import Reconstruction
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.in_fold import is_fold
from convexlearn.kernels.base import Kernel
from convexlearn.losses.base import ResidualLoss
from convexlearn.model.head import Head, Kind
from convexlearn.model.scoring import Inputs
from convexlearn.penalties.matrix import Trace
from convexlearn.spec.latent import is_semidefinite, is_squared, loss_on_features
from convexlearn.spec.spec import Spec, blaming, error_in

MOST_RELAXED_ROWS, MOST_EXEMPLAR_ROWS, MOST_L1_ROWS = 2_000, 5_000, 2_000
# Past this many rows, k-means's last digits take minutes and hardly move its bound.
MOST_TIGHT_ROWS, _LOOSE = 500, 1e-4
_BYTES_A_CELL = 100
# The share of a fold's cells that are hidden from its codes, and then score them.
_HIDDEN = 0.25
_SMOOTHING = 0.1
# Label columns as large as the features would pay for their own length, and the unlabelled rows'
# scores would shrink to the intercept.
_LIGHT = 0.03


def latent_task(
    spec: Spec, kind: Kind, training: Examples, test: Examples | None, started: float
) -> Task:
    everyone, is_labelled = training.with_unlabelled()
    _check_rows(spec, everyone)
    head = Head(kind) if kind in ("codes", "clusters") else fit_head(spec, training, kind)
    features, matrix, kernel, gappy = _features(spec, everyone)

    def inputs(examples: Examples, matrix: Any = None) -> Any:
        if kernel is not None:
            return features.points(examples.table, kernel, matrix)
        return cells_in(spec, features, examples.table, gappy, matrix)

    cells = inputs(everyone, matrix)
    own = cells if everyone is training else cells[is_labelled]
    samples = {"train": sample_of(spec, head, training, Inputs(own))}
    if test is not None:
        samples["test"] = sample_of(spec, head, test, Inputs(inputs(test)))
        if kind == "codes" and is_fold.get():
            samples["test"] = _partly_hidden(spec, samples["test"])
    loaded, kept_space = time.perf_counter(), None
    posed: Coding | RelaxedKMeans | ConvexExemplars
    if kind == "clusters":
        posed, kernel, kept_space = _clustering(spec, samples["train"], kernel, training)
        is_open = "tolerance" not in spec.solve.model_fields_set
        is_open &= spec.solve.solver.lower() in ("auto", "native", posed.native)
        if isinstance(posed, RelaxedKMeans) and is_open and posed.side > MOST_TIGHT_ROWS:
            solve = spec.solve.model_copy(update={"tolerance": _LOOSE})
            spec, posed = spec.model_copy(update={"solve": solve}), replace(posed, is_loose=True)
    else:
        labels = None if kind == "codes" else (samples["train"], is_labelled)
        posed = _coding(spec, head, features, cells, everyone, gappy, labels)
    tables = [t for e in (training, test) if e for t in (e.table, *(r.table for r in e.targets))]
    warnings = list(dict.fromkeys(warning for table in tables for warning in table.warnings))
    warnings += spec.loss.cautions() + [DEGENERATE] * (kind == "codes" and has_l1_codes(spec))
    timings = {"load": loaded - started, "compile": time.perf_counter() - loaded}
    nothing = Coordinates(np.zeros(0), np.zeros(0), False, 0.0)
    known = features, head, training, samples, warnings, timings, kernel, kept_space
    return Task(spec, posed, nothing, *known, test=test)


def _check_rows(spec: Spec, examples: Examples) -> None:
    if spec.outputs.type == "clusters" and is_semidefinite(spec):
        most, remedy = (
            MOST_RELAXED_ROWS,
            f"`method: exemplars` takes {MOST_EXEMPLAR_ROWS:,}. Or fit",
        )
    elif spec.outputs.type == "clusters":
        most, remedy = MOST_EXEMPLAR_ROWS, "Fit"
    else:
        most = MOST_L1_ROWS if has_l1_codes(spec) else examples.table.n_rows
        remedy = "Use `regularizer: trace`, or fit"
    if (n := examples.table.n_rows) > most:
        message = (
            f"This holds a number for each pair of rows, and takes at most {most:,} rows, not "
            f"{n:,}. {remedy} a sample, as with `data.holdout`, and predict the rest."
        )
        raise error_in(spec, message, "outputs")
    is_joint = spec.loss.across_classes == "always"
    if examples.offset is not None and (spec.outputs.type == "clusters" or is_joint):
        raise error_in(spec, "It has no meaning for these outputs. Remove it.", "data", "offset")
    if is_joint and spec.outputs.type == "codes" and has_l1_codes(spec):
        raise error_in(spec, "`l1` codes need a loss on single cells. Use `trace`.", "regularizer")


def _features(
    spec: Spec, examples: Examples
) -> tuple[Features, Array | SparseMatrix, Kernel | None, list[str]]:
    """Also the columns whose gaps are left out of the loss, as the spec has no rule for them."""
    has_gaps, gappy = spec.outputs.type != "clusters" and spec.data.missing is None, list[str]()
    # Under a regularizer, every level of a category is a feature.
    seen = spec.model_copy(update={"regularizer": [Trace()]})
    if has_gaps:
        blocks, columns, *_ = blocks_of(spec, examples)
        for block, names in zip(blocks, columns, strict=True):
            gappy += names * (not block.missing and not any(s.takes_text for s in block.steps()))
        seen = seen.model_copy(update={"data": spec.data.model_copy(update={"missing": "mean"})})
    features, matrix, kernel, _ = fit_features(seen, examples)
    with blaming(spec, "kernel"):
        kernel = None if kernel is None or kernel.is_linear(features.select) else kernel
    (n, p), loss = matrix.shape, loss_on_features(spec)
    if not p and kernel is None:
        raise error_in(spec, "There are no features to learn from. Name some.", "features")
    is_held = spec.outputs.type == "clusters" and is_squared(loss)
    if not is_held and n * p > (most := spec.solve.memory * 1e9 / _BYTES_A_CELL):
        message = f"{n:,} × {p:,} cells are over the {most:,.0f} that fit. Raise it, or use fewer."
        raise error_in(spec, message, "solve", "memory")
    if features.deviations is None:
        return features, matrix, kernel, list(dict.fromkeys(gappy))
    if loss.classifies or loss.across_classes == "always" or np.isfinite(loss.target_range()).any():
        message = f"The {loss.type} loss needs the values as they are. Remove `standardize`."
        raise error_in(spec, message, "features")
    if gappy and (gaps := gaps_of(features, examples.table, gappy)) is not None:
        features = _without_fills(features, examples.weight @ ~gaps / examples.weight.sum())
    return features, matrix, kernel, list(dict.fromkeys(gappy))


def _without_fills(features: Features, present: Array) -> Features:
    """Filling gaps with the mean has shrunk each variance to this share of itself."""
    parts = features.parts.copy()
    for j, (part, span) in enumerate(zip(parts, features.spans, strict=True)):
        if isinstance(part, Columns) and part.deviations is not None:
            is_scaled = (part.deviations != 1) & (present[span] > 0)
            shares = np.where(is_scaled, present[span], 1.0)
            parts[j] = replace(part, deviations=part.deviations / np.sqrt(shares))
    return replace(features, parts=parts)


def _partly_hidden(spec: Spec, rows: Sample) -> Sample:
    if spec.loss.across_classes == "always":
        message = "Tuning hides single cells, and this loss takes whole rows. Give plain values."
        raise error_in(spec, message, "loss")
    hidden = np.random.default_rng([spec.seed, 2]).random(rows.y.shape) < _HIDDEN
    shown, scored = (np.where(side, np.nan, rows.y) for side in (hidden, ~hidden))
    return rows._replace(inputs=Inputs(shown), y=scored)


def _coding(
    spec: Spec,
    head: Head,
    features: Features,
    cells: Array,
    rows: Examples,
    gappy: list[str],
    labels: tuple[Sample, Mask] | None,
) -> Coding:
    weight, offset = rows.weight, np.zeros(len(cells)) + rows.offsets()
    divisor = float(weight.sum()) if spec.loss.reduction == "mean" else 1.0
    if (spec.outputs.count or 0) > cells.shape[1] and not has_l1_codes(spec):
        message = f"{cells.shape[1]:,} features give at most as many codes. Ask for fewer."
        raise error_in(spec, message, "outputs", "count")
    shares, own_offset = weight[:, None] / divisor, rows.offsets() if labels is None else 0.0
    parts = [cells_of(loss_on_features(spec), cells, shares, own_offset, spec.intercept)]
    if not parts[0].seen.any() or not parts[0].unit > SMALLEST_VALUE:
        raise DataError(
            f"{rows.table.source}: the features are all missing, or spread over less than "
            f"{SMALLEST_VALUE:g}. Fill them in, or change their units."
        )
    names, scale, label_weight = features.names, np.zeros(0), None
    if labels is not None:
        known = float(weight @ parts[0].seen.sum(axis=1))
        is_scaled = features.deviations is not None
        part, scale, label_weight = _labels(spec, head, *labels, offset, known, divisor, is_scaled)
        share = float(labels[0].weight.sum() / weight.sum())
        factor = spec.outputs.label_scale or _LIGHT * share**0.5 * parts[0].unit / part.unit
        part, scale = Scaled(part, factor), scale / factor
        parts, names = [*parts, part], names + (head.texts or [rows.targets[0].name])
    strength = spec.regularizer[0].strength
    problem = Reconstruction(tuple(parts), weight, strength, spec.intercept, has_l1_codes(spec))
    placed = rows.table.positions(), offset
    return Coding(problem, names, *placed, gappy, divisor, scale, label_weight)


def _labels(
    spec: Spec,
    head: Head,
    rows: Sample,
    is_labelled: Mask,
    offset: Array,
    known: float,
    divisor: float,
    is_scaled: bool,
) -> tuple[Cells, Array, float]:
    """The loss on the labels, what each output is divided by, and a label's weight. By default the
    labels together weigh as much as the `known` cells of the features."""
    loss, k, y = spec.loss, head.n_outputs, rows.y.reshape(len(rows.y), -1)
    is_joint, scale = loss.across_classes == "always", np.ones(k)
    counts = rows.weight @ ~np.isnan(y)
    label_weight = spec.outputs.label_weight or known / float(counts.sum()) * (k if is_joint else 1)
    if head.kind == "classes" and not is_joint:
        y = np.where(y > 0, *reversed(loss.class_codes() or (-1.0, 1.0)))
    elif is_scaled and head.classes is None and isinstance(loss, ResidualLoss):
        means = rows.weight @ np.nan_to_num(y) / counts
        scale = np.sqrt(rows.weight @ np.nan_to_num(y - means) ** 2 / counts)
        scale = np.where(scale > 1e-14 * np.abs(means), scale, 1.0)
    summed = spec.model_copy(update={"loss": loss.model_copy(update={"reduction": "sum"})})
    own = loss_weights(summed, head, rows.y, rows.weight).reshape(len(y), -1)
    cells, weight = np.full((len(offset), k), np.nan), np.ones((len(offset), own.shape[1]))
    # A missing label of a labelled row may have a weight of zero, which no function takes.
    cells[is_labelled], weight[is_labelled] = y / scale, np.where(own > 0, own, 1.0)
    weight *= label_weight / divisor
    with blaming(spec, "loss"):
        part = cells_of(loss, cells, weight, offset[:, None] / scale, spec.intercept, head.names)
    return part, scale, label_weight


def _clustering(
    spec: Spec, rows: Sample, kernel: Kernel | None, examples: Examples
) -> tuple[RelaxedKMeans | ConvexExemplars, Kernel | None, Array | None]:
    cells, outputs, loss, kept_space = rows.inputs.matrix, spec.outputs, spec.loss, None
    share, smoothing = rows.weight / rows.weight.sum(), outputs.smoothing or 0.0
    if kernel is not None:
        from convexlearn.families.kernel.formulation import grams_of

        (gram,), kernel, kept_space = grams_of(spec, kernel, rows, examples.table)
        centres = gram.own
        apart = np.maximum((centres + centres[:, None]) / 2 - gram.pairs.matrix(), 0.0)
    else:
        if not is_squared(loss) and touches_edge(loss, cells):
            smoothing = smoothing or _SMOOTHING
        centres = (1 - smoothing) * cells + smoothing * (share @ cells) if smoothing else cells
        centres = centres if is_squared(loss) else scores_for(loss, centres)
        apart = divergences(loss, cells, centres)
    excess = apart - apart.diagonal()[:, None]
    distinct = np.sum(~np.tril(np.abs(excess) <= 1e-14 * excess.max(), -1).any(axis=1))
    if (outputs.count or 1) > distinct:
        some = f"are only {distinct:,} different rows" if len(apart) > 1 else "is only one sample"
        message = f"There {some}. Ask for no more clusters."
        raise error_in(spec, message, "outputs", "count")
    weight = share if loss.reduction == "mean" else rows.weight
    if is_semidefinite(spec):
        apart = (apart + apart.T) / 2
        np.fill_diagonal(apart, 0.0)
        return RelaxedKMeans(centres, KMeans(apart, weight, outputs.count or 1)), kernel, kept_space
    usual = float(share @ apart @ share - share @ apart.min(axis=1)) / np.log(max(len(apart), 2))
    problem = Exemplars(apart, weight, outputs.temperature or (float(usual) if usual > 0 else 1.0))
    return ConvexExemplars(centres, problem, smoothing), kernel, kept_space
