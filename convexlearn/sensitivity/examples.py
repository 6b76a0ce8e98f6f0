"""The dual coefficients of the training rows, and the support vectors among those rows.

A row's dual coefficient is −α: how fast the loss falls as its score rises. Results call it the
row's `pull`. They call a free support vector `free`, and a bounded one `bounded`.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.compiler.family import CompiledTask
from convexlearn.data import Table, label_text
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.losses.base import Loss
from convexlearn.model.duals import CAPPED, PINNED, PULLS, Example, ExampleDuals, Role
from convexlearn.model.schema import OutputSchema
from convexlearn.problem.terms import Problem
from convexlearn.sensitivity.top_k import top_k

_LEADING = 10
# Within this fraction of an end of its range, a dual is at that end.
_CLOSE = 1e-6


class LossDuals(NamedTuple):
    """The loss's duals without the solver's noise. The rest is for a loss with kinks or caps."""

    alpha: Array
    # The entries at a kink, and those whose dual is at an end of its range other than zero.
    at_kink: Mask | None = None
    bounded: Mask | None = None
    # How far each is from a kink.
    distance: Array | None = None


class TrainingRows(NamedTuple):
    """What describes the training rows, apart from their features."""

    loss: Loss
    schema: OutputSchema
    # It is asked only where its rows are.
    table: Table
    y: Array
    # Where each row has one of many outputs, which.
    output: Indices | None
    scores: Array


def cleaned_loss_duals(
    task: CompiledTask, problem: Problem, alpha: Array, scores: Array
) -> LossDuals:
    """Return the loss's duals without the solver's noise. `problem` has the task's loss."""
    loss = problem.loss
    if not isinstance(loss, Piecewise) or as_quadratic(loss):
        if loss.has_gradient:
            return LossDuals(alpha)
        return LossDuals(alpha * (np.abs(alpha) > _CLOSE * np.abs(alpha).max()))
    largest = float(max(alpha.max(), -alpha.min()))
    products = _from_origin(task, problem.per_output, scores)
    start = 0
    at_kink, bounded = np.zeros((2, len(alpha)), bool)
    cleaned = np.zeros(len(alpha))
    distance = np.empty(len(alpha))
    for block in problem.blocks:
        span = slice(start, start + block.operator.shape[0])
        start = span.stop
        function = block.function
        assert isinstance(function, Piecewise)
        z = block.shift + products[span]
        (lower, upper) = function.dual_box()
        residuals = [piece.residual(z) for piece in function.pieces]
        distance[span] = reduce(np.minimum, map(np.abs, residuals))
        # With no dual at all, the objective is zero and there are no support vectors.
        if largest and function.smooth:
            for piece, residual in zip(function.pieces, residuals, strict=True):
                cleaned[span] += piece.sign * piece.clip(residual / piece.softness)
        elif largest:
            cleaned[span], at_kink[span] = _at_kinks(
                function, z, alpha[span], largest, problem.score_unit
            )
            at_kink[span] |= distance[span] <= 1e-13 * problem.score_unit
        bounded[span] = ((cleaned[span] == upper) | (cleaned[span] == lower)) & (cleaned[span] != 0)
    return LossDuals(cleaned, at_kink, bounded, distance)


def _at_kinks(
    function: Piecewise, z: Array, alpha: Array, largest: float, unit: float
) -> tuple[Array, Mask]:
    """Return the duals, and the entries at a kink. Most duals are at an end of their range."""
    lower, upper = function.dual_box()
    cleaned = np.clip(alpha * (1 + _CLOSE), lower, upper)
    at_kink = np.zeros(len(z), bool)
    if len(inside := np.flatnonzero((cleaned > lower) & (cleaned < upper))):
        rest = Piecewise(*(piece.rows(inside) for piece in function.pieces))
        face = rest.face(z[inside], alpha[inside], largest / unit)
        assert face.slope is not None
        on_face = np.where(face.held, alpha[inside], face.slope)
        cleaned[inside] = on_face * (np.abs(on_face) > 1e-9 * largest)
        at_kink[inside] = face.held
    return cleaned, at_kink


def _from_origin(task: CompiledTask, design: PerOutput | None, scores: Array) -> Array:
    """Return what the coefficients add to each entry of the loss's argument."""
    rows = task.samples["train"]
    origin = task.coordinates.origin
    products = (scores.T - rows.offset).T if np.ndim(rows.offset) else scores
    if design is None:
        return products - origin
    if task.schema.kind == "tasks":
        products = products - np.asarray(origin)[rows.inputs.output]
        return products if design.plus is None else products[design.plus % design.n]
    return design.of_scores((products - origin).T.ravel())


def example_duals(
    training: TrainingRows,
    design: PerOutput | None,
    duals: LossDuals,
    saved: Array,
    unique: bool | None,
) -> tuple[ExampleDuals, dict[str, Array]]:
    """Return the summary of the rows' dual coefficients, and the arrays that hold every row's.

    The coefficients are left out of the arrays where the `saved` dual point is those already.
    """
    scores = training.scores
    table = training.table
    n = len(scores)
    owners = None if design is None else _owners(design)

    def by_row(values: np.ndarray) -> Array:
        return values if owners is None else np.bincount(owners, values, n).view(np.float64)

    if design is None or scores.ndim == 1:
        alpha = by_row(duals.alpha)
        sizes = np.abs(alpha)
    else:
        alpha = design.on_scores(duals.alpha).T
        sizes = np.abs(alpha).max(axis=1)
    count = int(np.count_nonzero(sizes))
    free = np.zeros(0, np.intp)
    bounded = np.zeros(0, np.intp)
    if duals.at_kink is not None and duals.bounded is not None and duals.distance is not None:
        is_free = by_row(duals.at_kink & ~duals.bounded & (duals.alpha != 0)) > 0
        free = np.flatnonzero(is_free)
        bounded = np.flatnonzero((by_row(duals.bounded) > 0) & ~is_free)
        far = duals.distance if owners is None else by_row(duals.distance * (duals.alpha != 0))
        # Of equal coefficients, that of the row farthest from a kink comes first.
        sizes += sizes * far * (_CLOSE / (far.max() or 1.0))
    first = free[top_k(sizes[free], _LEADING)]
    sizes[free] = 0.0
    others = top_k(sizes, _LEADING)
    is_bounded = np.searchsorted(bounded, others, "right") > np.searchsorted(bounded, others)
    roles: list[Role] = ["pinned"] * len(first)
    roles += ["capped" if each else "pulling" for each in is_bounded]
    positions = None if table.n_rows == table.n_all_rows else table.positions()
    leading = _examples(training, np.append(first, others), roles, alpha, positions)
    arrays = {
        key: (rows if positions is None else positions[rows]).astype(float)
        for key, rows in ((PINNED, free), (CAPPED, bounded))
        if len(rows)
    }
    if positions is not None:
        on_all_rows = np.zeros((table.n_all_rows, *alpha.shape[1:]))
        on_all_rows[positions] = 0.0 - alpha
        arrays[PULLS] = on_all_rows.ravel()
    elif alpha is not saved:
        arrays[PULLS] = (0.0 - alpha).ravel()
    width = 1 if alpha.ndim == 1 else alpha.shape[1]
    return ExampleDuals(n, width, count, len(free), len(bounded), leading, unique), arrays


def _owners(design: PerOutput) -> Indices:
    """Return the row of each entry."""
    return (np.arange(design.shape[0]) if design.plus is None else design.plus) % design.n


def _examples(
    training: TrainingRows,
    chosen: Indices,
    roles: list[Role],
    alpha: Array,
    positions: Indices | None,
) -> list[Example]:
    """Return a record of each chosen row, for the output in which its coefficient is largest."""
    table = training.table
    schema = training.schema
    coefficient = -alpha[chosen]
    score = training.scores[chosen]
    y = training.y[chosen]
    outputs = None if training.output is None else training.output[chosen]
    if coefficient.ndim > 1:
        # Of two classes with opposite coefficients, this picks the row's own.
        outputs = (np.abs(coefficient) + _CLOSE * coefficient).argmax(axis=1)
        coefficient, score, y = (
            each[np.arange(len(chosen)), outputs] for each in (coefficient, score, y)
        )
    residuals = [None] * len(chosen)
    if schema.classes is None and schema.kind != "shares" and not training.loss.compares_rows:
        miss = y - training.loss.mean(score)
        residuals = np.where(np.abs(miss) > 1e-13 * np.abs(y), miss, 0.0).tolist()
    names = (
        [None] * len(chosen) if outputs is None else [label_text(schema.names[c]) for c in outputs]
    )
    places = (table.where(row).removeprefix(f"{table.source}, ") for row in chosen.tolist())
    original = (chosen if positions is None else positions[chosen]).tolist()
    return list(
        map(
            Example, original, places, roles, coefficient.tolist(), names, score.tolist(), residuals
        )
    )
