"""From a spec and its examples to the structured problem, and between its w and a model's
weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix
from convexlearn.compiler.forms import entrywise_strengths
from convexlearn.compiler.formulation import NamedCoefficients, penalty_parts
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.task import EncodedRows
from convexlearn.data import Table
from convexlearn.errors import dotted
from convexlearn.families.structured.design import (
    centre_of,
    conditioned,
    largest_deviations,
    scale_for,
)
from convexlearn.families.structured.layouts.base import StructureLayout, Truth
from convexlearn.families.structured.loss_over_parts import LossKind
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.structures.base import Structure
from convexlearn.families.structured.structures.f_measure import FMeasureSigns
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.features.gram import Gram
from convexlearn.features.operators import Selection, Sparse
from convexlearn.functions.piecewise import Piece, Piecewise, at_least
from convexlearn.penalties.base import Part
from convexlearn.problem.build import selected
from convexlearn.problem.terms import Term
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.structured import LABELLED

# What regularizers call the shared weights.
SHARED = "(pairs)"
_OF_MATRICES = ("l21", "trace", "spectral", "schatten", "induced_l1", "induced_linf")
_KINDS: dict[str, LossKind] = {"crf": "crf", "hard_margin": "hard"}


@dataclass(frozen=True)
class StructuredCoordinates(Coordinates):
    """w is the scaled coefficients line by line, any intercepts, and then the shared weights."""

    k: int
    n_shared: int
    is_single: bool
    # Whether a common shift of the intercepts changes nothing.
    is_levelled: bool

    def places(self) -> Indices:
        return np.arange(len(self.scale) * self.k).reshape(-1, self.k)

    def to_user(self, v: Array) -> tuple[Array, Entrywise]:
        lines = v.reshape(-1, self.k)
        p = len(self.scale)
        W = lines[:p] / self.scale[:, None] + 0.0
        intercept = lines[p] - self.centre @ W if self.has_intercept else np.zeros(self.k)
        intercept = intercept - self.is_levelled * intercept.mean()
        return (W[:, 0], float(intercept[0])) if self.is_single else (W, intercept)

    def shared(self, v: Array) -> Array:
        return v[(len(self.scale) + self.has_intercept) * self.k :][: self.n_shared] + 0.0

    def joined(self, w: Array, intercept: Entrywise, shared: Array) -> Array:
        W = w.reshape(len(self.scale), self.k)
        level = (intercept + self.centre @ W)[: self.k * self.has_intercept]
        return np.concatenate(
            [(W * self.scale[:, None]).ravel(), level, shared, np.zeros(-len(shared) % self.k)]
        )


def structure_of(layout: StructureLayout | None, examples: Dataset, rows: EncodedRows) -> Structure:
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
    """With a kernel, `features` is not used."""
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
    """The sum of the examples' weighted losses."""
    (n, k) = structure.shape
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
    if problem.gram is not None:
        return with_square(replace(problem, strength=_strength(spec)), problem.first_shared)
    terms = penalties_of(spec, problem, coordinates, features, examples.table)
    return replace(problem, penalties=terms)


def _strength(spec: Spec) -> float:
    l1, l2 = entrywise_strengths(spec) or (0.0, 0.0)
    if l1 or not l2:
        message = (
            "With a structured loss, a kernel takes `l2` and no other regularizer or constraint."
        )
        raise error_in(spec, f"{message} Or use `expand: nystroem`.", "kernel")
    return l2


def _selection(problem: SummedProblem, columns: Indices) -> Selection:
    return Selection(columns, np.ones(len(columns)), problem.width)


def _signs(problem: SummedProblem) -> tuple[Term, ...]:
    if not problem.is_associative:
        return ()
    shared = _selection(problem, np.arange(problem.first_shared, problem.width))
    return (Term(Piecewise(at_least(0.0)), shared, origin="outputs.pairs"),)


def with_square(
    problem: StructuredProblem, first_shared: int, n_written: int = 0
) -> StructuredProblem:
    """A kernel's `l2` on the shared weights, and on this many that a factor has written out."""
    columns = np.append(np.arange(n_written), np.arange(first_shared, problem.width))
    square = Term(
        Piecewise(Piece(softness=1 / problem.strength)),
        _selection(problem, columns),
        origin="regularizer",
    )
    return replace(problem, penalties=(square,) * bool(len(columns)) + _signs(problem))


def penalties_of(
    spec: Spec,
    problem: SummedProblem,
    coordinates: StructuredCoordinates,
    features: Features,
    table: Table | None,
) -> tuple[Term, ...]:
    """The shared weights count as more lines of W, for regularizers and balls."""
    from scipy import sparse

    k = problem.k
    p = len(coordinates.scale)
    n_lines = (problem.width - problem.first_shared) // problem.k
    numbered = Columns([f"w{j}" for j in range(n_lines)])
    shared = (
        numbered
        if spec.structure == "custom"
        else Columns([SHARED], {SHARED: list(range(n_lines))}, orders={SHARED: np.arange(n_lines)})
    )
    everything = replace(features, parts=[*features.parts, *[shared] * bool(n_lines)])
    lines = np.append(np.arange(p), p + spec.intercept + np.arange(n_lines))
    places = lines[:, None] * k + np.arange(k)
    own_units = np.append(1 / coordinates.scale, np.ones(n_lines))
    standardised = own_units * (1.0 if everything.deviations is None else everything.deviations)

    def term(part: Part, factors: Array, origin: str) -> Term:
        view = part.view
        chosen = selected(view, factors, places, problem.width)
        if view.matrix is None:
            return Term(part.function, chosen, 0.0, origin, part.size)
        mixing = sparse.kron(sparse.csr_array(view.matrix), sparse.eye_array(k))
        return Term(part.function, Sparse(mixing @ chosen.to_sparse()), 0.0, origin, part.size)

    terms = []
    for key, factors in (("regularizer", standardised), ("constraints", own_units)):
        for index, component in enumerate(getattr(spec, key)):
            on_all = (
                key == "regularizer" or component.type == "norm_ball" or spec.structure == "custom"
            )
            seen = NamedCoefficients(everything if on_all else features, k, table)
            parts = penalty_parts(spec, key, index, seen)
            if any(part.view.columns.max() >= p for part in parts):
                _check_rows(
                    spec,
                    getattr(component, "norm", None) if key == "constraints" else component,
                    key,
                    index,
                )
            terms += [term(part, factors, dotted((key, index))) for part in parts]
    return (*terms, *_signs(problem))


def _check_rows(spec: Spec, norm: Any, key: str, index: int) -> None:
    """A norm that goes by rows and columns needs shared weights that have a column for each
    label."""
    by_label = spec.structure in LABELLED and spec.outputs.pairs != "cut"
    by_place = getattr(norm, "type", None) in (_OF_MATRICES * (not by_label) + ("total_variation",))
    if by_place and spec.structure != "custom":
        message = (
            f"For `{norm.type}`, this structure's own weights are no rows of W. List the "
            f"`features` that it covers, and add `{{type: l2, features: {SHARED}}}`."
        )
        raise error_in(spec, message, key, index)
