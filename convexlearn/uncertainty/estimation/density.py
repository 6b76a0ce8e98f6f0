"""The posterior ∝ exp(−objective/noise) within the constraints, as the sampler needs it."""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array, dense, total
from convexlearn.functions.base import Function
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.functions.smooth import CurveSum
from convexlearn.problem.hessian import gram_of
from convexlearn.problem.terms import Term
from convexlearn.uncertainty.estimation.laplace import undetermined
from convexlearn.uncertainty.estimation.local_objective import (
    LocalObjective,
    entry_outputs,
    inverse_root,
    is_equation,
)

# The envelope that stands in for a subgradient is this many times as curved as the posterior.
_SHARP = 1e4


def separates_outputs(objective: LocalObjective) -> bool:
    """Return whether each output is a problem of its own, which may have its own noise."""
    return all(isinstance(term.function, Piecewise | CurveSum) for term in objective.problem.terms)


def _tempered(objective: LocalObjective, term: Term, temperatures: Array) -> tuple[Function, float]:
    """Return a function and a factor, whose product is the term's part of −log density."""
    function = term.function
    if np.ptp(temperatures) == 0:
        return function, 1 / float(temperatures[0])
    factors = 1 / temperatures[entry_outputs(term.operator, objective.outputs)]
    if isinstance(function, CurveSum):
        return CurveSum(function.curve, function.y, function.weight * factors), 1.0
    assert isinstance(function, Piecewise)
    return Piecewise(*function.pieces, weight=factors), 1.0


def _slope_rule(function: Function, stiffness: float) -> Callable[[Array], Array]:
    """Return a rule for the function's slope.

    Any rule that depends on the point alone leaves the sampler exact.
    """
    if isinstance(function, CurveSum):
        return lambda z: function.derivatives(z)[0]
    if isinstance(function, Piecewise) and not function.smooth:
        pieces = [(p, p.sign * p.lower, p.sign * p.upper) for p in function.pieces]
        return lambda z: total(np.where(p.residual(z) > 0, high, low) for p, low, high in pieces)
    if function.has_gradient:
        return lambda z: function.local(z).slope
    return lambda z: function.envelope(z, stiffness).slope


def _prior_curvature(function: Function, factor: float, z: Array) -> Array:
    """Return a diagonal curvature that makes a Gaussian about as wide as this prior is near z."""
    if isinstance(function, OfNorm) and function.outer.smooth:
        return np.full(len(z), factor * function.outer.largest_curvature)
    if function.smooth:
        return factor * function.derivatives(z)[1]
    rate = factor * np.asarray(function.dual_box()[1])
    return rate / (np.abs(z) + 2 / rate)


class Density:
    """The negative log posterior, as a function of a change d of the mode.

    Its linear inequalities are `boundaries`·d ≤ `slack`. Quadratic terms are summed into `linear`
    and `square`, and the others are kept in `curved`.
    """

    def __init__(self, objective: LocalObjective, temperatures: Array, of_loss: Array) -> None:
        self.mode = objective.mode
        width = objective.problem.width
        self.linear = np.zeros(width)
        self.square = np.zeros((width, width))
        self.curved: list[tuple[Term, Function, float, Callable[[Array], Array]]] = []
        self.balls: list[Term] = []
        root_precision = 1 / np.sqrt(temperatures[objective.outputs])
        curvature = of_loss * root_precision * root_precision[:, None]
        # The curvature of a Gaussian that is about as wide as the prior.
        self.prior = np.zeros((width, width))
        costs = [term for term in objective.problem.terms if not term.function.is_constraint]
        for term in costs:
            (function, factor) = _tempered(objective, term, temperatures)
            z = term.at(objective.mode)
            if term not in objective.problem.blocks:
                of_prior = term.operator.gram(_prior_curvature(function, factor, z))
                curvature = curvature + of_prior
                self.prior += of_prior
            if as_quadratic(function) is not None:
                local = function.local(z)
                self.linear += factor * term.operator.adjoint(local.slope)
                self.square += factor * gram_of(term.operator, local.curvature())
            else:
                size = curvature.diagonal().max() / np.mean(term.operator.row_norms**2)
                self.curved.append(
                    (term, function, factor, _slope_rule(function, _SHARP * size / factor))
                )
        self.root = self._confine(objective, curvature, root_precision**2)

    def _confine(self, objective: LocalObjective, curvature: Array, precision: Array) -> Array:
        """Set up the constraints, and return R with RR′ a first guess at the covariance.

        A constraint whose multiplier is α leaves a layer 1/α thick. An improper posterior is
        refused.
        """
        boundaries = [np.zeros((0, len(self.mode)))]
        slack = [np.zeros(0)]
        of_constraints = 0 * curvature
        for term, alpha in zip(objective.problem.penalties, objective.duals, strict=True):
            function = term.function
            operator = term.operator
            if not function.is_constraint or is_equation(term):
                continue
            if isinstance(function, Piecewise):
                rows = dense(operator.to_sparse())
                boundaries += [(rows.T * p.sign).T for p in function.pieces]
                slack += [-p.residual(term.at(self.mode)) for p in function.pieces]
                loose = 1 / (100 * objective.problem.score_unit * operator.row_norms)
                of_constraints += operator.gram(alpha**2) * precision * precision[:, None]
                of_constraints += operator.gram(loose**2)
            else:
                self.balls.append(term)
                curvature = curvature + operator.gram(operator.shape[0] / term.size**2)
                normal = operator.adjoint(alpha) * precision
                of_constraints += np.outer(normal, normal)
        self.boundaries = np.vstack(boundaries)
        self.slack = np.maximum(np.concatenate(slack), 0.0)
        root, flat = inverse_root(objective, curvature)
        if flat.size and _escapes(self.boundaries @ flat):
            raise undetermined(objective, flat, "the posterior is improper")
        root = (
            inverse_root(objective, curvature + of_constraints)[0] if of_constraints.any() else root
        )
        # An equation may settle an inequality too.
        sizes = np.linalg.norm(self.boundaries @ root, axis=1)
        is_met = sizes > 1e-12 * np.linalg.norm(self.boundaries, axis=1) * np.abs(root).max(
            initial=0.0
        )
        self.boundaries = self.boundaries[is_met]
        self.slack = self.slack[is_met]
        return root

    @property
    def is_confined(self) -> bool:
        """Whether some inequality or norm ball limits the draws."""
        return bool(self.balls or len(self.boundaries))

    def value(self, d: Array) -> float:
        v = self.mode + d
        quadratic = float(d @ (self.linear + self.square @ d / 2))
        return quadratic + sum(factor * f.value(term.at(v)) for term, f, factor, _ in self.curved)

    def gradient(self, d: Array) -> Array:
        gradient = self.linear + self.square @ d
        v = self.mode + d
        for term, _, factor, slope in self.curved:
            gradient += factor * term.operator.adjoint(slope(term.at(v)))
        return gradient

    def outward(self, d: Array) -> Array | None:
        """Return the direction that leads further out of a norm ball, or None inside them all."""
        for term in self.balls:
            if term.function.excess(z := term.at(self.mode + d)).max() > 0:
                return term.operator.adjoint(term.function.envelope(z, 1.0).slope)
        return None

    def inward(self) -> Array:
        """Return the change that takes the balls' coefficients to zero."""
        seen = total([0 * self.mode, *(term.operator.column_norms for term in self.balls)])
        return -self.mode * (seen > 0)


def _escapes(rates: Array) -> bool:
    """Return whether some combination of the columns has no entry above zero."""
    rates = rates[np.abs(rates).max(axis=1) > 1e-9 * np.abs(rates).max(initial=0.0)]
    if len(rates) <= rates.shape[1] or np.linalg.matrix_rank(rates) < rates.shape[1]:
        return True
    from scipy.optimize import linprog

    rates = rates / np.linalg.norm(rates, axis=1, keepdims=True)
    limits = np.repeat([0.0, 1.0], len(rates))
    result = linprog(rates.sum(axis=0), np.vstack([rates, -rates]), limits, bounds=(None, None))
    return bool(result.status != 0 or result.fun < -0.5)
