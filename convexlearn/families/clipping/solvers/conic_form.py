"""The relaxation of a clipped loss as a conic program.

Each row has a chance ρ of being kept, and a = E[z; kept]. With ζ = x·θ and τ = x′Tx,

    minimise Σ weight·(ρ·ℓ(a/ρ + shift) + (1 − ρ)·cap) + ½·tr T_w
    subject to  a²/ρ + (ζ − a)²/(1 − ρ) ≤ τ,  [[1, θ′], [θ, T]] ⪰ 0,  and the region.

ρ·ℓ(·/ρ) is the loss's own description, with every constant multiplied by ρ.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.families.clipping.problem import ClippedRelaxation, Minorants, ParameterMoments
from convexlearn.features.operators import Selection
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ConicForm, Need, packed
from convexlearn.problem.custom import cone_multipliers_of
from convexlearn.problem.terms import Problem, Solution, Term

_ONLY_CONES = "the relaxation has a certificate of its own"


def needs_of(loss: Function) -> frozenset[Need] | None:
    """Return the cones that the relaxation of this loss needs, or None if it has no conic form."""
    return None if loss.needs is None else loss.needs - {"quadratic"} | {*_OWN_NEEDS}


_OWN_NEEDS: tuple[Need, ...] = ("second_order", "semidefinite")


def _times(matrix: Array, x: Affine) -> Affine:
    """Return matrix·x, for an x whose entries are one variable each, in order."""
    rows, columns = np.nonzero(matrix)
    values = matrix[rows, columns] * x.values[columns]
    return Affine(rows, x.columns[columns], values, np.zeros(len(matrix)))


def _over(form: ConicForm, x: Affine, divisor: Affine, unit: Array) -> Affine:
    """Return an expression that is at least x²/divisor."""
    bound = form.variable(unit)
    n = len(unit)
    pairs = (bound - divisor * unit).placed(2 * np.arange(n), 2 * n)
    pairs += (2.0 * x).placed(2 * np.arange(n) + 1, 2 * n)
    form.second_order(bound + divisor * unit, pairs, np.full(n, 2))
    return bound * unit


class LiftedObjective(Function):
    """The whole objective, as a function of θ/sizes that only describes itself."""

    def __init__(self, problem: ClippedRelaxation) -> None:
        self.problem = problem
        loss = problem.rows.function
        self.needs = needs_of(loss)
        self.exponent = loss.exponent
        self.cone_sides = [problem.width + 1]
        # The natural sizes of θ's entries and of the scores.
        square = problem.size(problem.ceiling)
        self.sizes = np.full(problem.width, np.sqrt(square / max(problem.n_features, 1)))
        if problem.region is not None:
            self.sizes[-1] = np.sqrt(problem.region.constant + problem.region.growth * square)
        self.unit = float(self.sizes[-1]) if problem.region else 1.0

    def as_problem(self) -> Problem:
        """Return it as a problem whose coefficients are θ·unit/sizes."""
        width = self.problem.width
        problem = self.problem
        term = Term(self, Selection(np.arange(width), np.ones(width), width))
        size = problem.size(problem.ceiling) * width / len(problem.weight)
        return Problem((term,), (), self.unit, size, problem.reference, lambda: None)

    def describe(self, form: ConicForm, z: Affine) -> None:
        problem = self.problem
        rows = self.problem.rows
        X = problem.X * self.sizes
        n, q = problem.X.shape
        weight = problem.weight
        theta = z * (1 / self.unit)
        i, j = np.tril_indices(q)
        places = packed(q + 1)
        T = form.variable(np.ones(len(i)))
        entries = places[-1, -1] + 1
        Z = theta.placed(places[0, 1:], entries) + T.placed(places[i + 1, j + 1], entries)
        form.semidefinite(Z + np.eye(1, entries)[0])
        squares = T.take(np.flatnonzero(i == j)) * self.sizes**2
        is_weight = np.arange(q) < problem.n_features
        form.add_linear(squares * (is_weight / 2))

        unit = np.full(n, rows.unit)
        score_size = np.maximum(np.linalg.norm(X, axis=1), rows.unit)
        zeta = form.variable(score_size)
        tau = form.variable(score_size**2)
        ones = np.ones(n, np.intp)
        second = X[:, i] * X[:, j] * np.where(i == j, 1.0, 2.0)
        named = [form.member("zero", zeta - _times(X, theta), ones)]
        named.append(form.member("zero", tau - _times(second, T), ones))
        if (region := problem.region) is not None:
            slack = (squares * np.where(is_weight, region.growth, -1.0)).sum() + region.constant
            named.append(form.member("nonnegative", slack, ones[:1]))
        rho = form.variable(np.ones(n))
        a = self._perspective(form, rho, unit) - rho * problem.shift
        form.add_linear((1.0 - rho) * (weight * rows.cap))
        form.nonnegative(
            tau - _over(form, a, rho, score_size) - _over(form, zeta - a, 1.0 - rho, score_size)
        )
        form.read_multipliers = lambda values, multipliers: np.concatenate(
            [values[T.columns], *(multipliers[place] for place in named)]
        )

    def _perspective(self, form: ConicForm, rho: Affine, unit: Array) -> Affine:
        """Add Σ weight·ρ·ℓ(u/ρ) to the objective, and return u."""
        of_loss = ConicForm(unit, form.available - {"quadratic"})
        n = len(unit)
        first = form.n_variables
        self.problem.rows.function.describe(of_loss, of_loss.argument)
        form.variable(np.ones(of_loss.n_variables))

        def homogeneous(x: Affine) -> Affine:
            # Each row's entries are together.
            varying = replace(x, columns=x.columns + first, constant=np.zeros(len(x)))
            return varying + rho.take(np.arange(len(x)) * n // len(x)) * x.constant

        for each in of_loss.memberships:
            form.member(each.cone, homogeneous(each.expression), each.sizes, each.exponent)
        for cost in of_loss.linear:
            form.add_linear(homogeneous(cost) * self.problem.weight)
        return homogeneous(of_loss.argument)

    def read(self, solution: Solution) -> tuple[ParameterMoments, Minorants]:
        """Return the primal and dual points that a conic solver's solution stands for."""
        problem = self.problem
        multipliers = cone_multipliers_of(solution)
        if multipliers is None or not np.isfinite(multipliers).all():
            return problem.zero_point()
        n, q = problem.X.shape
        theta = solution.w / self.unit
        entries, on_mean, on_square, price = np.split(
            multipliers, np.cumsum([q * (q + 1) // 2, n, n])
        )
        values, vectors = np.linalg.eigh(entries[packed(q)] - np.outer(theta, theta))
        factor = self.sizes[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))
        point = ParameterMoments(theta * self.sizes, factor)
        slope = on_mean + 2 * on_square * (problem.X @ point.mean)
        return point, Minorants(slope, -2 * on_square, 2 * float(price.sum()))

    def value(self, z: Array) -> float:
        raise NotImplementedError(_ONLY_CONES)

    def conjugate(self, alpha: Array) -> float:
        raise NotImplementedError(_ONLY_CONES)

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        raise NotImplementedError(_ONLY_CONES)

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        raise NotImplementedError(_ONLY_CONES)
