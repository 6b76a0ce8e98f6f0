"""The examples that hold a fit. A row's pull is −α: how fast the loss falls as its score rises."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.compiler.family import CompiledTask
from convexlearn.data import label_text
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.model.duals import CAPPED, PINNED, PULLS, Example, ExampleDuals, Role
from convexlearn.problem.terms import Problem
from convexlearn.sensitivity.top_k import top_k

_LEADING = 10
# Within this share of an end of its range, a dual is at that end.
_CLOSE = 1e-6


class LossDuals(NamedTuple):
    """The loss's duals without the solver's noise. The rest is for a loss with kinks or caps."""

    alpha: Array
    # The entries at a kink, and those whose dual is at an end of its range other than zero.
    held: Mask | None = None
    capped: Mask | None = None
    # How far each is from a kink.
    distance: Array | None = None


def settled(task: CompiledTask, problem: Problem, alpha: Array, scores: Array) -> LossDuals:
    """`problem` is one whose blocks are the task's loss."""
    loss = problem.loss
    if not isinstance(loss, Piecewise) or as_quadratic(loss):
        if loss.has_gradient:
            return LossDuals(alpha)
        return LossDuals(alpha * (np.abs(alpha) > _CLOSE * np.abs(alpha).max()))
    largest = float(max(alpha.max(), -alpha.min()))
    moved = _from_origin(task, problem.per_output, scores)
    start = 0
    held, capped = np.zeros((2, len(alpha)), bool)
    own = np.zeros(len(alpha))
    distance = np.empty(len(alpha))
    for block in problem.blocks:
        span = slice(start, start := start + block.operator.shape[0])
        function = block.function
        assert isinstance(function, Piecewise)
        z = block.shift + moved[span]
        (lower, upper) = function.dual_box()
        residuals = [piece.residual(z) for piece in function.pieces]
        distance[span] = reduce(np.minimum, map(np.abs, residuals))
        # With no dual at all, the objective is zero and nothing pulls.
        if largest and function.smooth:
            for piece, residual in zip(function.pieces, residuals, strict=True):
                own[span] += piece.sign * piece.clip(residual / piece.softness)
        elif largest:
            own[span], held[span] = _at_kinks(function, z, alpha[span], largest, problem.score_unit)
            held[span] |= distance[span] <= 1e-13 * problem.score_unit
        capped[span] = ((own[span] == upper) | (own[span] == lower)) & (own[span] != 0)
    return LossDuals(own, held, capped, distance)


def _at_kinks(
    function: Piecewise, z: Array, alpha: Array, largest: float, unit: float
) -> tuple[Array, Mask]:
    """The duals, and the entries that are held. Most are at an end of their range already."""
    lower, upper = function.dual_box()
    own = np.clip(alpha * (1 + _CLOSE), lower, upper)
    held = np.zeros(len(z), bool)
    if len(inside := np.flatnonzero((own > lower) & (own < upper))):
        rest = Piecewise(*(piece.rows(inside) for piece in function.pieces))
        face = rest.face(z[inside], alpha[inside], largest / unit)
        assert face.slope is not None
        found = np.where(face.held, alpha[inside], face.slope)
        own[inside], held[inside] = found * (np.abs(found) > 1e-9 * largest), face.held
    return own, held


def _from_origin(task: CompiledTask, design: PerOutput | None, scores: Array) -> Array:
    """What the coefficients add to each entry of the loss's argument."""
    rows = task.samples["train"]
    origin = task.coordinates.origin
    moved = (scores.T - rows.offset).T if np.ndim(rows.offset) else scores
    if design is None:
        return moved - origin
    if task.schema.kind == "tasks":
        moved = moved - np.asarray(origin)[rows.inputs.output]
        return moved if design.plus is None else moved[design.plus % design.n]
    return design.of_scores((moved - origin).T.ravel())


def pulls_of(
    task: CompiledTask,
    design: PerOutput | None,
    found: LossDuals,
    saved: Array,
    scores: Array,
    unique: bool | None,
) -> tuple[ExampleDuals, dict[str, Array]]:
    """With the arrays that hold every row's, unless the `saved` dual point is that already."""
    n = len(scores)
    table = task.training.table
    owners = None if design is None else _owners(design)

    def by_row(values: np.ndarray) -> Array:
        return values if owners is None else np.bincount(owners, values, n).view(np.float64)

    if design is None or scores.ndim == 1:
        alpha = by_row(found.alpha)
        sizes = np.abs(alpha)
    else:
        alpha = design.on_scores(found.alpha).T
        sizes = np.abs(alpha).max(axis=1)
    count, pinned, capped = int(np.count_nonzero(sizes)), *np.zeros((2, 0), np.intp)
    if found.held is not None and found.capped is not None and found.distance is not None:
        is_pinned = by_row(found.held & ~found.capped & (found.alpha != 0)) > 0
        pinned = np.flatnonzero(is_pinned)
        capped = np.flatnonzero((by_row(found.capped) > 0) & ~is_pinned)
        far = found.distance if owners is None else by_row(found.distance * (found.alpha != 0))
        sizes += sizes * far * (_CLOSE / (far.max() or 1.0))
    first = pinned[top_k(sizes[pinned], _LEADING)]
    sizes[pinned] = 0.0
    others = top_k(sizes, _LEADING)
    at_cap = np.searchsorted(capped, others, "right") > np.searchsorted(capped, others)
    roles: list[Role] = ["pinned"] * len(first)
    roles += ["capped" if each else "pulling" for each in at_cap]
    positions = None if table.n_rows == table.n_all_rows else table.positions()
    leading = _examples(task, np.append(first, others), roles, alpha, scores, positions)
    arrays = {
        key: (rows if positions is None else positions[rows]).astype(float)
        for key, rows in ((PINNED, pinned), (CAPPED, capped))
        if len(rows)
    }
    if positions is not None:
        whole = np.zeros((table.n_all_rows, *alpha.shape[1:]))
        whole[positions] = 0.0 - alpha
        arrays[PULLS] = whole.ravel()
    elif alpha is not saved:
        arrays[PULLS] = (0.0 - alpha).ravel()
    width = 1 if alpha.ndim == 1 else alpha.shape[1]
    return ExampleDuals(n, width, count, len(pinned), len(capped), leading, unique), arrays


def _owners(design: PerOutput) -> Indices:
    """The row of each entry."""
    return (np.arange(design.shape[0]) if design.plus is None else design.plus) % design.n


def _examples(
    task: CompiledTask,
    chosen: Indices,
    roles: list[Role],
    alpha: Array,
    scores: Array,
    positions: Indices | None,
) -> list[Example]:
    table = task.training.table
    schema = task.schema
    rows = task.samples["train"]
    pull = -alpha[chosen]
    score = scores[chosen]
    y = rows.y[chosen]
    outputs = None if rows.inputs.output is None else rows.inputs.output[chosen]
    if pull.ndim > 1:
        # Of two classes that are pulled apart, this picks the row's own.
        outputs = (np.abs(pull) + _CLOSE * pull).argmax(axis=1)
        pull, score, y = (each[np.arange(len(chosen)), outputs] for each in (pull, score, y))
    residuals = [None] * len(chosen)
    if schema.classes is None and schema.kind != "shares":
        miss = y - task.spec.loss.mean(score)
        residuals = np.where(np.abs(miss) > 1e-13 * np.abs(y), miss, 0.0).tolist()
    names = (
        [None] * len(chosen) if outputs is None else [label_text(schema.names[c]) for c in outputs]
    )
    places = (table.where(row).removeprefix(f"{table.source}, ") for row in chosen.tolist())
    original = (chosen if positions is None else positions[chosen]).tolist()
    return list(
        map(Example, original, places, roles, pull.tolist(), names, score.tolist(), residuals)
    )
