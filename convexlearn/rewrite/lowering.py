"""Lowering: from terms to  minimise ½x'Px + q'x  subject to  Ax + s = b,  s in K.

Each function describes itself in its own variables (z, t), and z = Aⱼw + shift is substituted with
one sparse product. The function's dual is the derivative of the Lagrangian in z, so no function
needs a rule for its way back. x is w/score_unit followed by every t.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
from scipy import sparse

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.features.operators import Selection
from convexlearn.functions.conic import ALL_NEEDS, Cone, ConicForm, Membership, Need, side_of
from convexlearn.problem.custom import with_cone_multipliers
from convexlearn.problem.terms import Problem, Solution, Term


@dataclass(frozen=True)
class Cones:
    """The cone K, in row order.

    Exponential cones are (x, y, z) with y·exp(x/y) ≤ z; power cones are (x, y, z) with |z| ≤
    x^exponent·y^(1 − exponent). A semidefinite cone is given by its side, and holds the upper
    triangle by columns, with the entries off the diagonal times √2.
    """

    zero: int
    nonnegative: int
    second_order: list[int]
    semidefinite: list[int]
    exponential: int
    power: list[float]


@dataclass(frozen=True)
class ConicProgram:
    """A problem in the standard form that conic solvers take.

    The problem's objective is objective_scale·(½x'Px + q'x + constant). P is diagonal. Duals y lie
    in the dual cone and satisfy Px + q + A'y = 0.
    """

    P: SparseMatrix
    q: Array
    A: SparseMatrix
    b: Array
    cones: Cones
    constant: float
    objective_scale: float
    _problem: Problem = field(repr=False)
    _parts: list[_Lowered] = field(repr=False)
    # Where each row of the terms' own order went when rows were sorted by cone.
    _places: Indices = field(repr=False)
    # From its x and y to those of the program that it is the dual of, if it is one.
    _as_primal: Callable[[Array, Array], tuple[Array, Array]] | None = field(
        default=None, repr=False
    )

    def row_lower_bounds(self) -> Array:
        """Return l such that a linear or quadratic program's constraints read l ≤ Ax ≤ b."""
        return np.where(np.arange(len(self.b)) < self.cones.zero, self.b, -np.inf)

    def solution(self, x: Array, y: Array) -> Solution:
        """Return the solution of the problem that a solver's x and y stand for."""
        problem = self._problem
        x, y = self._as_primal(x, y) if self._as_primal else (x, y)
        w = problem.score_unit * x[: problem.width]
        y = self.objective_scale * y[self._places]
        ends = np.cumsum([len(part.b) for part in self._parts])
        lasts = problem.width + np.cumsum([len(part.cost_t) for part in self._parts])
        duals = []
        cone_multipliers = []
        for part, part_y, last in zip(self._parts, np.split(y, ends[:-1]), lasts, strict=True):
            duals.append(part.dual(w, part_y))
            cone_multipliers += part.cone_multipliers(x[last - len(part.cost_t) : last], part_y)
        return with_cone_multipliers(
            w, duals, np.concatenate(cone_multipliers) if cone_multipliers else None
        )


def _describe(term: Term, unit: Array, available: frozenset[Need]) -> ConicForm:
    """Return the conic description of a term's function."""
    form = ConicForm(unit, available)
    term.function.describe(form, form.argument)
    m = len(unit)
    uses = sum(np.count_nonzero(c.expression.columns < m) for c in form.memberships)
    squared = any((square.columns < m).any() for square in form.squares)
    if isinstance(term.operator, Selection) or (uses <= m and not squared):
        return form
    # Name z once, rather than repeat the data or multiply it by itself.
    form = ConicForm(unit, available)
    named = form.variable(unit)
    form.zero(named - form.argument)
    term.function.describe(form, named)
    return form


def _rows(memberships: list[Membership], n_variables: int) -> tuple[SparseMatrix, Array]:
    """Return M and c of the stacked expressions Mx + c."""
    parts = [
        sparse.csr_array((e.values, (e.rows, e.columns)), shape=(len(e), n_variables))
        for e in (membership.expression for membership in memberships)
    ]
    matrix = sparse.vstack([sparse.csr_array((0, n_variables)), *parts], format="csr")
    return matrix, np.concatenate([np.zeros(0), *(m.expression.constant for m in memberships)])


class _Lowered:
    """One term's part of the program, on w/score_unit and on its own variables t."""

    def __init__(
        self, term: Term, unit: Array, score_unit: float, available: frozenset[Need]
    ) -> None:
        form = _describe(term, unit, available)
        m = len(unit)
        self.term = term
        self.unit = unit
        self.memberships = form.memberships
        self._read_multipliers = form.read_multipliers
        curvature = np.zeros(form.n_variables)
        cost = np.zeros(form.n_variables)
        self.constant = 0.0
        for linear in form.linear:
            cost += np.bincount(linear.columns, linear.values, len(cost))
            self.constant += float(linear.constant.sum())
        for square in form.squares:
            curvature += np.bincount(square.columns, square.values**2, len(cost))
            cost += np.bincount(
                square.columns, square.values * square.constant[square.rows], len(cost)
            )
            self.constant += float(square.constant @ square.constant) / 2
        matrix, constant = _rows(form.memberships, form.n_variables)
        self.on_z = matrix[:, :m]
        self.on_t = matrix[:, m:]
        self.curvature_z = curvature[:m]
        self.curvature_t = curvature[m:]
        self.cost_z = cost[:m]
        self.cost_t = cost[m:]

        # The form's first variables are z/unit = gain ⊙ A(w/score_unit) + shift.
        gain = score_unit / unit
        shift = term.shift / unit
        self.on_scores = self.on_z @ sparse.diags_array(gain)
        self.b = constant + self.on_z @ shift
        self.curvature_w = (
            term.operator.diagonal(self.curvature_z * gain**2)
            if self.curvature_z.any()
            else np.zeros(term.operator.shape[1])
        )
        self.cost_w = term.operator.adjoint(gain * (self.cost_z + self.curvature_z * shift))
        self.constant += float(shift @ (self.cost_z + self.curvature_z * shift / 2))

    def dual(self, w: Array, y: Array) -> Array:
        """Return the function's dual, which is the Lagrangian's derivative in z."""
        z = self.term.at(w) / self.unit
        return (self.curvature_z * z + self.cost_z - self.on_z.T @ y) / self.unit

    def cone_multipliers(self, t: Array, y: Array) -> list[Array]:
        """Return its cone multipliers in a list, which is empty unless its function needs them."""
        if self._read_multipliers is None:
            return []
        ends = np.cumsum([len(each.scale) for each in self.memberships], dtype=int)
        unscaled = [
            m.scale * part for m, part in zip(self.memberships, np.split(y, ends), strict=False)
        ]
        return [self._read_multipliers(np.append(np.zeros(len(self.unit)), t), unscaled)]


def lower(problem: Problem, available: frozenset[Need] = ALL_NEEDS) -> ConicProgram:
    """Return the conic program, with anything outside `available` written in second-order cones."""
    parts = [
        _Lowered(term, np.broadcast_to(unit, term.operator.shape[0]), problem.score_unit, available)
        for term, (unit, _) in zip(problem.terms, problem.units, strict=True)
    ]
    memberships = [membership for part in parts for membership in part.memberships]
    order = get_args(Cone)
    ranks = [np.full(len(m.expression), order.index(m.cone)) for m in memberships]
    by_cone = np.argsort(np.concatenate([np.zeros(0, int), *ranks]), kind="stable")
    A = _matrix(parts, by_cone, problem.width)

    # The loss of one row becomes about one.
    scale = problem.objective_unit / problem.n_rows
    curvature = np.concatenate([sum(p.curvature_w for p in parts), *(p.curvature_t for p in parts)])
    cost = np.concatenate([sum(p.cost_w for p in parts), *(p.cost_t for p in parts)])
    P = sparse.csc_matrix(sparse.diags_array(curvature / scale))
    P.eliminate_zeros()
    b = np.concatenate([part.b for part in parts])[by_cone]
    constant = (problem.constant + sum(part.constant for part in parts)) / scale
    cones = _cones(memberships)
    places = np.argsort(by_cone)
    return ConicProgram(P, cost / scale, A, b, cones, constant, scale, problem, parts, places)


def _matrix(parts: list[_Lowered], rows: Indices, width: int) -> SparseMatrix:
    """Return A, with its rows in this order.

    Signs and order go into the small factor, since each copy of the data costs about as much as the
    product.
    """
    n_auxiliary = sum(len(part.cost_t) for part in parts)
    blocks = [part.on_scores for part in parts], [part.on_t for part in parts]
    small = sparse.hstack([sparse.block_diag(each, format="csr") for each in blocks], format="csr")
    maps = [sparse.csr_array(part.term.operator.to_sparse()) for part in parts]
    maps.append(sparse.eye_array(n_auxiliary, width + n_auxiliary, k=width, format="csr"))
    wide = [_compact(each, width + n_auxiliary) for each in maps]
    product = _compact(-small[rows], small.shape[1]) @ sparse.vstack(wide, format="csr")
    return sparse.csc_matrix(product.tocsc())


def _compact(matrix: SparseMatrix, width: int) -> SparseMatrix:
    """Return the same rows at this width, with short indices if they do.

    One long index would make all the others long.
    """
    index = sparse.get_index_dtype(maxval=max(width, matrix.nnz))
    indices, starts = (each.astype(index, copy=False) for each in (matrix.indices, matrix.indptr))
    return sparse.csr_array((matrix.data, indices, starts), shape=(matrix.shape[0], width))


def size_of(problem: Problem) -> dict[str, int]:
    """Count the program's variables, constraint rows and nonlinear cones, without building it."""
    size = Counter(variables=problem.width, constraints=0)
    for term, (unit, _) in zip(problem.terms, problem.units, strict=True):
        m = term.operator.shape[0]
        form = _describe(term, np.broadcast_to(unit, m), ALL_NEEDS)
        size["variables"] += form.n_variables - m
        for membership in form.memberships:
            size["constraints"] += len(membership.expression)
            if membership.cone not in ("zero", "nonnegative"):
                size[f"{membership.cone}_cones"] += len(membership.sizes)
    if sides := [side for term in problem.terms for side in term.function.cone_sides]:
        size["rows_in_the_largest_matrix"] = max(sides)
    return dict(size)


def _cones(memberships: list[Membership]) -> Cones:
    def sizes(cone: Cone) -> list[int]:
        return [size for m in memberships if m.cone == cone for size in m.sizes.tolist()]

    return Cones(
        zero=len(sizes("zero")),
        nonnegative=len(sizes("nonnegative")),
        second_order=sizes("second_order"),
        semidefinite=[side_of(size) for size in sizes("semidefinite")],
        exponential=len(sizes("exponential")),
        power=[m.exponent for m in memberships if m.cone == "power" for _ in m.sizes],
    )
