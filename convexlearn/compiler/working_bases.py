"""Which blocks of features are fitted in a working basis, and a model moved from one to another."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.compiler.forms import selection_of
from convexlearn.compiler.inputs.feature_fitter import FeatureFitter, FittedFeatures
from convexlearn.compiler.named_coefficients import NamedCoefficients
from convexlearn.errors import dotted
from convexlearn.expansions.base import Expansion, Powers
from convexlearn.expansions.items import Window
from convexlearn.expansions.polynomial import Polynomial
from convexlearn.expansions.working_basis import Demand, applied, decimals, long_decimals
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import FeaturePart, Features
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.model.schema import OutputSchema
from convexlearn.model.state import ModelState
from convexlearn.penalties.base import Part as PenaltyPart
from convexlearn.penalties.entropy import RelativeEntropy
from convexlearn.penalties.on_scores import OnScores
from convexlearn.solvers.registry import CONIC
from convexlearn.spec.spec import Spec, error_context, error_in

# Stated features stay while they magnify rounding at most this much, which leaves ten digits.
_LIMIT = 1e6
# The fastest solvers need a norm or a bound on the fitted coefficients, so those stay for longer.
_LIMIT_FOR_KINKS = 1e8
# Beyond this, rounding the stated features moves the optimum by more than the usual tolerance.
_HARD_LIMIT = 1e10
# A regularizer keeps a fit from using their differences, but beyond this they look dependent.
_HARD_LIMIT_IF_REGULARIZED = 1e14
_TOO_PARALLEL = (
    "Its powers are so nearly parallel that rounding would change the fit, and this problem cannot "
    "have a better basis. Set `standardize: true` on the block, lower the `degree`, or for a "
    "spline use `basis: bspline`. With a named solver, try `solver: auto`."
)
# Whatever penalty these take on the coefficients, they also take on a linear map of them.
_GENERAL_SOLVERS = frozenset(
    {"interior_point", "augmented_lagrangian", "least_squares"}
    | {"newton", "newton_cg", "quasi_newton"}
    | set(CONIC)
)


class _StatedPenalty(NamedTuple):
    """One part of a regularizer or constraint on the stated features' coefficients."""

    part: PenaltyPart
    is_regularizer: bool
    is_rotation_invariant: bool


def in_working_bases(
    spec: Spec, schema: OutputSchema, fitted: FittedFeatures, fitter: FeatureFitter
) -> FittedFeatures:
    """Return the features with a working basis for each block that needs one and can have one."""
    features = fitted.features
    table = fitter.examples.table
    if selection_of(spec):
        return fitted
    penalties = cache(partial(_stated_penalties, spec, schema, features))
    parts = features.parts.copy()
    for j, (part, span) in enumerate(zip(features.parts, features.spans, strict=True)):
        if not isinstance(part, Expanded):
            continue
        if anchors := _anchors(part, fitter, _LIMIT):
            demand = _demand(spec, penalties(), span)
            if demand.penalty == "kinks":
                anchors = _anchors(part, fitter, _LIMIT_FOR_KINKS)
            is_mixed = demand.penalty in ("squares", "kinks")
            if not is_mixed or not _needs_plain_penalties(spec, fitted):
                part = part.in_basis(anchors, demand)
                parts[j] = part
        for stated in _left_as_stated(part, bool(anchors)):
            is_damped = _is_regularized(penalties(), span)
            if _anchors(stated, fitter, _HARD_LIMIT_IF_REGULARIZED if is_damped else _HARD_LIMIT):
                raise error_in(spec, _TOO_PARALLEL, "features", part.block, "expand")
    features = replace(features, parts=parts)
    if not features.has_working_basis:
        return fitted
    # Where workers hold the rows, the matrix has none.
    matrix = features.matrix(table, fitter.keeps_codes) if fitted.matrix.shape[0] else fitted.matrix
    return fitted._replace(features=features, matrix=matrix)


def _anchors(block: Expanded, fitter: FeatureFitter, limit: float) -> list[Any]:
    """Return an anchor for each input whose last powers magnify rounding beyond `limit`."""
    last = block.steps[-1]
    if not isinstance(last, Powers):
        return []
    inputs = replace(block, states=block.states[:-1]).features
    return last.anchors(block.states[-1], inputs, partial(fitter.last_inputs, block), limit)


def _left_as_stated(block: Expanded, wants_basis: bool) -> Iterator[Expanded]:
    """Yield the block up to each step whose rounded powers may reach the fit as they are."""
    if wants_basis and block.basis is None:
        yield block
    count = len(block.steps)
    while count > 1 and isinstance(block.steps[count - 1], Polynomial | Window):
        count -= 1
        yield replace(block, steps=block.steps[:count], states=block.states[:count])


def _stated_penalties(spec: Spec, schema: OutputSchema, features: Features) -> list[_StatedPenalty]:
    """Return the parts of the regularizers and constraints that see the stated features."""
    penalties = []
    coefficients = NamedCoefficients(features, schema.n_outputs)
    for index, regularizer in enumerate(spec.regularizer):
        with error_context(spec, "regularizer", index):
            parts = regularizer.parts(coefficients)
        penalties += [
            _StatedPenalty(part, True, regularizer.is_rotation_invariant) for part in parts
        ]
    for index, constraint in enumerate(spec.constraints):
        if constraint.in_own_units and not isinstance(constraint, OnScores):
            with error_context(spec, "constraints", index):
                penalties += [
                    _StatedPenalty(part, False, False) for part in constraint.parts(coefficients)
                ]
    return penalties


def _is_regularized(penalties: list[_StatedPenalty], span: slice) -> bool:
    """Return whether regularizers see all the features at `span`."""
    seen = {j for each in penalties if each.is_regularizer for j in each.part.view.columns.tolist()}
    return seen.issuperset(range(span.start, span.stop))


def _demand(spec: Spec, penalties: list[_StatedPenalty], span: slice) -> Demand:
    """Return what the problem asks of the block whose features are at `span`."""
    is_seen = np.zeros(span.stop - span.start, bool)
    is_invariant = True
    has_kinks = False
    for part, _, is_rotation_invariant in penalties:
        view = part.view
        inside = (span.start <= view.columns) & (view.columns < span.stop)
        if not inside.any():
            continue
        scales = np.broadcast_to(view.scale, inside.shape)[inside]
        is_even = len(scales) == len(is_seen) and not np.ptp(scales)
        is_seen[view.columns[inside][scales != 0] - span.start] = True
        is_invariant &= is_rotation_invariant and is_even and view.matrix is None
        has_kinks |= as_quadratic(part.function) is None
    if not is_seen.any():
        return Demand(spec.intercept, "none", [])
    if is_invariant:
        return Demand(spec.intercept, "invariant", [])
    free = np.flatnonzero(~is_seen).tolist()
    return Demand(spec.intercept, "kinks" if has_kinks else "squares", free)


def _needs_plain_penalties(spec: Spec, fitted: FittedFeatures) -> bool:
    """Return whether the fit, or what follows it, counts on a penalty on each coefficient alone."""
    solver = spec.solve.named_solver
    is_general = solver is None or solver in _GENERAL_SOLVERS or solver.startswith("cvxpy:")
    has_prior = any(isinstance(each, RelativeEntropy) for each in spec.regularizer)
    has_own_route = spec.loss.is_relaxed or spec.has_oracle or fitted.learner is not None
    return not is_general or has_prior or has_own_route


def in_bases_of(model: ModelState, features: Features) -> ModelState:
    """Return the same model, with the working bases of these features in place of its own.

    They differ if an earlier release fitted it, or if one side read its rows in parts. A model
    whose features are not these, or whose basis does not follow from its anchors, stays as it is.
    """
    saved = model.features
    has_same_features = saved.names == features.names and saved.spans == features.spans
    if not has_same_features or not model.predictor.is_linear:
        return model
    for j, (part, other) in enumerate(zip(saved.parts, features.parts, strict=True)):
        if _recipe(part) != _recipe(other) and _are_alike(part, other):
            assert isinstance(part, Expanded)
            model = _moved(model, j, part, part.in_basis(*_recipe(other) or _AS_STATED))
    return model


_AS_STATED: tuple[list[object], Demand] = ([], Demand(False, "none", []))


def _recipe(part: FeaturePart) -> tuple[list[object], Demand] | None:
    """Return what a part's working basis follows from, if it has one."""
    basis = part.basis if isinstance(part, Expanded) else None
    return None if basis is None else (basis["anchors"], Demand(*basis["demand"]))


def _are_alike(part: FeaturePart, other: FeaturePart) -> bool:
    """Return whether both have the same steps, and the first is what its recipe makes it."""
    if not isinstance(part, Expanded) or not isinstance(other, Expanded):
        return False
    if list(map(Expansion.to_dict, part.steps)) != list(map(Expansion.to_dict, other.steps)):
        return False
    if (recipe := _recipe(part)) is None:
        return True
    saved = part.basis
    made = part.in_basis(*recipe).basis
    if saved is None or made is None:
        return False
    return all(_agree(saved[key], made[key]) for key in ("mixing", "to_stated", "from_stated"))


def _agree(saved: SparseMatrix | None, made: SparseMatrix | None) -> bool:
    """Return whether each entry is the same but for rounding, however small it is."""
    if saved is None or made is None:
        return saved is made
    return saved.shape == made.shape and bool((abs(saved - made) - 1e-12 * abs(made)).max() <= 0)


def _moved(model: ModelState, index: int, old: Expanded, new: Expanded) -> ModelState:
    """Return the model with one part replaced. The stated coefficients need long decimals."""
    span = model.features.spans[index]
    coef = model.affine.dense_coef().copy()
    exact = decimals(np.concatenate([coef[span], np.asarray(model.intercept)[None]]))
    with long_decimals():
        if (recipe := _recipe(old)) and (change := old.exact_change(*recipe)):
            exact = applied(change.to_stated, exact)
        if (recipe := _recipe(new)) and (change := new.exact_change(*recipe)):
            exact = applied(change.from_stated, exact)
    moved: Array = exact.astype(float)
    coef[span] = moved[:-1]
    parts = model.features.parts.copy()
    parts[index] = new
    intercept = moved[-1] if coef.ndim > 1 else float(moved[-1])
    features = replace(model.features, parts=parts)
    duals = model.duals | _rotated_duals(model, span, _rotation(new) @ _rotation(old).T)
    model = model.with_predictor(features=features, coef=coef, intercept=intercept)
    return replace(model, duals=duals)


def _rotation(part: Expanded) -> SparseMatrix:
    """Return the orthogonal map from its stated coefficients to those that regularizers see."""
    from scipy import sparse

    if part.basis is None or part.change_for_regularizers() is not None:
        return sparse.eye_array(len(part.names), format="csr")
    return part.basis["from_stated"][:-1]


def _rotated_duals(model: ModelState, span: slice, rotation: SparseMatrix) -> dict[str, Array]:
    """Return the duals of the rotation invariant regularizers on the block at `span`, rotated."""
    rotated = {}
    k = model.schema.n_outputs
    for index, regularizer in enumerate(model.spec.regularizer):
        origin = dotted(("regularizer", index))
        if not regularizer.is_rotation_invariant or origin not in model.duals:
            continue
        columns = model.features.select(regularizer.features)
        inside = np.flatnonzero((span.start <= columns) & (columns < span.stop))
        if len(inside) == rotation.shape[0] and len(model.duals[origin]) == len(columns) * k:
            by_feature = model.duals[origin].reshape(-1, k).copy()
            inside = inside[np.argsort(columns[inside])]
            by_feature[inside] = rotation @ by_feature[inside]
            rotated[origin] = by_feature.ravel()
    return rotated
