"""From a spec and its examples to the structured problem, and between w and a model's weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.compiler.forms import entrywise_strengths
from convexlearn.compiler.formulation import penalty_parts
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.named_coefficients import NamedCoefficients
from convexlearn.compiler.task import EncodedRows
from convexlearn.data import Table
from convexlearn.errors import dotted
from convexlearn.families.structured.design import (
    centre_of,
    conditioned,
    largest_deviations,
    scale_for,
)
from convexlearn.families.structured.layouts.base import StructureLayout
from convexlearn.families.structured.loss_over_parts import LossKind
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.structures.base import Structure
from convexlearn.families.structured.structures.f_measure import FMeasureSigns
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import StructuredCoordinates
from convexlearn.features.fitted import Features
from convexlearn.features.gram import Gram
from convexlearn.features.operators import Selection, Sparse
from convexlearn.functions.piecewise import Piece, Piecewise, at_least
from convexlearn.model.capabilities import Truth
from convexlearn.penalties.base import Part
from convexlearn.problem.build import selected
from convexlearn.problem.terms import Term
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.structured import LABELLED

# What regularizers call the shared weights.
SHARED = "(pairs)"
_MATRIX_NORMS = ("l21", "trace", "spectral", "schatten", "induced_l1", "induced_linf")
_KINDS: dict[str, LossKind] = {"crf": "crf", "hard_margin": "hard"}


def structure_of(layout: StructureLayout | None, examples: Dataset, rows: EncodedRows) -> Structure:
    """Return the structure to train on. Plain labels, which have no layout, get the F-measure's."""
    if layout is None:
        return FMeasureSigns(rows.y > 0)
    return layout.structure(examples.table, Truth(examples.targets, rows.y))


def formulate_structured(
    spec: Spec,
    structure: Structure,
    examples: Dataset,
    rows: EncodedRows,
    features: Features,
    is_single: bool,
    gram: Gram | None = None,
) -> tuple[StructuredProblem, StructuredCoordinates]:
    """Return the spec's problem on this structure, and its coordinates.

    With a kernel, `features` is not used.
    """
    from scipy import sparse

    n, k = structure.shape
    if not n and spec.intercept:
        raise error_in(
            spec, "Your structure has none. Put a constant in its feature map.", "intercept"
        )
    matrix = sparse.eye_array(n, format="csr") if gram else rows.inputs.matrix[:n]
    centre = centre_of(matrix, spec.intercept)
    scale = scale_for(largest_deviations(matrix, centre), features.names, examples.table.source)
    design = conditioned(matrix, centre, scale, spec.intercept)
    levelled = spec.structure in LABELLED
    coordinates = StructuredCoordinates(
        centre, scale, spec.intercept, 0.0, k, structure.n_shared, is_single, levelled
    )
    problem = unpenalised(spec, structure, examples.table, rows, design)
    weight = problem.weight / (problem.weight.sum() if spec.loss.reduction == "mean" else 1.0)
    problem = replace(problem, weight=weight, gram=gram)
    return with_spec_penalties(spec, problem, coordinates, features, examples), coordinates


def unpenalised(
    spec: Spec, structure: Structure, table: Table, rows: EncodedRows, design: Array | SparseMatrix
) -> StructuredProblem:
    """Return the problem that is the sum of the examples' weighted losses."""
    n, k = structure.shape
    places = table.places
    if np.ndim(rows.offset) and (k > 1 or not n):
        raise error_in(spec, f"A {spec.structure} takes no offset. Remove it.", "data", "offset")
    weight = rows.weight if places is None else rows.weight[places.rows[places.ends[:-1]]]
    problem = StructuredProblem(
        structure,
        _KINDS.get(spec.loss.type, "hinge"),
        design,
        np.asarray(rows.offset) if np.ndim(rows.offset) else None,
        weight[: structure.n_examples],
        (),
        spec.solve.memory * 1e9,
    )
    if not problem.width and not spec.intercept:
        raise error_in(
            spec, "With no features, pairs or intercept there is nothing to fit.", "features"
        )
    return problem


def with_spec_penalties(
    spec: Spec,
    problem: StructuredProblem,
    coordinates: StructuredCoordinates,
    features: Features,
    examples: Dataset,
) -> StructuredProblem:
    """Return the problem with the spec's regularizers and constraints in place of its own."""
    if problem.gram is not None:
        return with_square(replace(problem, strength=_strength(spec)), problem.first_shared)
    terms = penalties_of(spec, problem, coordinates, features, examples.table)
    return replace(problem, penalties=terms)


def _strength(spec: Spec) -> float:
    """Return the strength of a kernel's `l2`, or refuse any other penalty."""
    l1, l2 = entrywise_strengths(spec) or (0.0, 0.0)
    if l1 or not l2:
        message = (
            "With a structured loss, a kernel takes `l2` and no other regularizer or constraint."
        )
        raise error_in(spec, f"{message} Or use `expand: nystroem`.", "kernel")
    return l2


def _selection(problem: SummedProblem, columns: Indices) -> Selection:
    return Selection(columns, np.ones(len(columns)), problem.width)


def _sign_constraints(problem: SummedProblem) -> tuple[Term, ...]:
    """Return the bound that keeps associative weights nonnegative, if there are any."""
    if not problem.is_associative:
        return ()
    shared = _selection(problem, np.arange(problem.first_shared, problem.width))
    return (Term(Piecewise(at_least(0.0)), shared, origin="outputs.pairs"),)


def with_square(
    problem: StructuredProblem, first_shared: int, n_on_factor: int = 0
) -> StructuredProblem:
    """Return the problem with a kernel's `l2` on its shared weights and first `n_on_factor`."""
    columns = np.append(np.arange(n_on_factor), np.arange(first_shared, problem.width))
    square = Term(
        Piecewise(Piece(softness=1 / problem.strength)),
        _selection(problem, columns),
        origin="regularizer",
    )
    squares = (square,) if len(columns) else ()
    return replace(problem, penalties=squares + _sign_constraints(problem))


def penalties_of(
    spec: Spec,
    problem: SummedProblem,
    coordinates: StructuredCoordinates,
    features: Features,
    table: Table | None,
) -> tuple[Term, ...]:
    """Return the terms of the spec's regularizers and constraints.

    The shared weights count as more rows of W, for regularizers and balls.
    """
    from scipy import sparse

    k = problem.k
    p = len(coordinates.scale)
    n_shared_rows = (problem.width - problem.first_shared) // problem.k
    if spec.structure == "custom":
        shared = Columns([f"w{j}" for j in range(n_shared_rows)])
    else:
        levels: dict[str, Any] = {SHARED: list(range(n_shared_rows))}
        shared = Columns([SHARED], levels, orders={SHARED: np.arange(n_shared_rows)})
    everything = replace(features, parts=[*features.parts, shared]) if n_shared_rows else features
    rows = np.append(np.arange(p), p + spec.intercept + np.arange(n_shared_rows))
    places = rows[:, None] * k + np.arange(k)
    user_units = np.append(1 / coordinates.scale, np.ones(n_shared_rows))
    standardised = user_units * (1.0 if everything.deviations is None else everything.deviations)

    def term(part: Part, factors: Array, origin: str) -> Term:
        view = part.view
        chosen = selected(view, factors, places, problem.width)
        if view.matrix is None:
            return Term(part.function, chosen, 0.0, origin, part.size)
        mixing = sparse.kron(sparse.csr_array(view.matrix), sparse.eye_array(k))
        return Term(part.function, Sparse(mixing @ chosen.to_sparse()), 0.0, origin, part.size)

    terms = []
    for key, factors in (("regularizer", standardised), ("constraints", user_units)):
        for index, component in enumerate(getattr(spec, key)):
            on_all = (
                key == "regularizer" or component.type == "norm_ball" or spec.structure == "custom"
            )
            coefficients = NamedCoefficients(everything if on_all else features, k, table)
            parts = penalty_parts(spec, key, index, coefficients)
            if any(part.view.columns.max() >= p for part in parts):
                norm = getattr(component, "norm", None) if key == "constraints" else component
                _check_matrix_norm(spec, norm, key, index)
            terms += [term(part, factors, dotted((key, index))) for part in parts]
    return (*terms, *_sign_constraints(problem))


def _check_matrix_norm(spec: Spec, norm: Any, key: str, index: int) -> None:
    """Refuse a norm that goes by rows and columns, on shared weights that are no rows of W.

    They are rows only if they have a column for each label, and are never in an order.
    """
    by_label = spec.structure in LABELLED and spec.outputs.pairs != "cut"
    name = getattr(norm, "type", None)
    by_place = name == "total_variation" or (name in _MATRIX_NORMS and not by_label)
    if by_place and spec.structure != "custom":
        message = (
            f"For `{norm.type}`, this structure's own weights are no rows of W. List the "
            f"`features` that it covers, and add `{{type: l2, features: {SHARED}}}`."
        )
        raise error_in(spec, message, key, index)
