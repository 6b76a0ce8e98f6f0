"""The certificate of the kernel form, from products with the kernel itself and no factor of it."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.certificate.gap import Certificate
from convexlearn.certificate.implicit import Price, certify_implicit
from convexlearn.features.gram import Gram, singular_values
from convexlearn.problem.kernel import KernelProblem, KernelSolution
from convexlearn.problem.terms import Solution

_EPSILON = float(np.finfo(float).eps)
# With no penalty Kα must vanish. It counts as zero when it is this small beside its summands,
# unless rounding hides part of the kernel's rank.
_VANISHING = 1e-12


class KernelCertificate(NamedTuple):
    # With the feasible dual behind the bound.
    solution: KernelSolution
    certificate: Certificate
    # KA, the scores without the intercept.
    scores: Array
    # How much the rounding of the kernel's values has been charged to the lower bound.
    rounding: float


def _reach(gram: Gram, A: Array) -> Array:
    """The length that each row of A adds to Φ′A."""
    return np.sqrt(np.maximum(gram.own, 0.0) * row_squares(A))


def _size(gram: Gram, A: Array) -> float:
    """Rounding errors add up to more than if independent, and less than if all of one sign."""
    reach = _reach(gram, A)
    return math.sqrt(float(reach.sum() * np.linalg.norm(reach)))


def lost_to_rounding(gram: Gram, G: Array) -> float:
    """What rounding may take from G′KG."""
    return _EPSILON * _size(gram, G) ** 2


def certify_kernel(problem: KernelProblem, solution: KernelSolution) -> KernelCertificate:
    A, mix, selection = solution.coef, solution.mix, problem.selection
    gram = problem.gram if mix is None else problem.mixed(mix).gram
    scores, beta, excess, charged = gram @ A, problem.strength, 0.0, [0.0]
    if beta is not None:
        penalty = beta * max(float(np.vdot(A, scores)), 0.0) / 2
        if selection is not None and mix is not None:
            penalty += (selection.price or 0.0) * float(mix.sum())
    else:
        z = np.diag(singular_values(A, scores)).ravel()
        penalty = sum(part.function.value(z) for part in problem.penalties)
        balls = [part for part in problem.penalties if part.function.is_constraint]
        excess = max((p.function.excess(z).max() / (p.size or 1.0) for p in balls), default=0.0)

    def price(G: Array, objective: float) -> Price:
        # The cost is found without and with what rounding may have taken.
        lost = np.array([lost_to_rounding(K, G) for K in problem.grams])
        if selection is not None:
            squares = np.array([np.vdot(G, K @ G) for K in problem.grams])
            plain, found = (Price(selection.conjugate(squares + e)) for e in (0.0, lost))
        elif beta is not None:
            square = _square_near(gram, G, -beta * A, -beta * scores, beta * objective)
            plain, found = (Price((square + e) / (2 * beta)) for e in (0.0, float(lost[0])))
        elif problem.penalties:
            KG = gram @ G
            plain, found = (
                _shared(problem, values, solution.shares, objective)
                for values in (
                    singular_values(G, KG),
                    singular_values(G, KG, partial(lost_to_rounding, gram)),
                )
            )
            found = found._replace(gained=2 * excess * found.cost)
        elif problem.unresolved() is None:
            KG, floor = gram @ G, _VANISHING * np.sqrt(gram.own) * _reach(gram, G).sum()
            vanishes = (np.abs(KG) <= floor[:, None]).all()
            plain = found = Price(abs(float(np.vdot(KG, A))) if vanishes else math.inf)
        else:
            charged[0] = objective
            return Price(math.inf)
        on_scores = _EPSILON * _size(gram, G) * _size(gram, A)
        charged[0] = (
            on_scores + found.cost - plain.cost + (1 - plain.shrink / found.shrink) * objective
        )
        return found._replace(cost=found.cost + on_scores)

    found = certify_implicit(
        problem.skeleton, scores, penalty, Solution(solution.w, solution.duals), price
    )
    found = replace(found, violation=max(found.violation, float(excess), _misfit(problem, mix)))
    return KernelCertificate(
        solution._replace(duals=found.solution.duals), found, scores, charged[0]
    )


def _misfit(problem: KernelProblem, mix: Array | None) -> float:
    """How far the kernels' weights are from those that are allowed."""
    if problem.selection is None or mix is None:
        return 0.0
    off_simplex = abs(mix.sum() - 1) if problem.selection.price is None else 0.0
    return float(max(-mix.min(), mix.max() - 1, off_simplex))


def _square_near(gram: Gram, G: Array, near: Array, product: Array, scale: float) -> float:
    """At least G′KG. Close to a point whose product with K is known, it needs no new one."""
    apart = G - near
    remainder = float(_reach(gram, apart).sum()) ** 2
    if remainder > 1e-13 * scale:
        return max(float(np.vdot(G, gram @ G)), 0.0)
    return max(float(np.vdot(near + 2 * apart, product)), 0.0) + remainder


def _shared(problem: KernelProblem, values: Array, shares: Array | None, objective: float) -> Price:
    """Each penalty takes its share of the singular values, and one of them what is left."""
    functions = [part.function for part in problem.penalties]
    if shares is None or shares.shape != (len(functions), len(values)):
        shares = np.zeros((len(functions), len(values)))
    taken = [f.clip(np.diag(share).ravel()) for f, share in zip(functions, shares, strict=True)]
    left, prices = np.diag(values).ravel() - sum(taken), []
    for taker, function in enumerate(functions):
        duals = [alpha + left * (j == taker) for j, alpha in enumerate(taken)]
        shrink = function.overshoot(duals[taker])
        cost = sum(f.conjugate(alpha / shrink) for f, alpha in zip(functions, duals, strict=True))
        prices.append(Price(cost, shrink))
    return min(prices, key=lambda price: price.cost + (1 - 1 / price.shrink) * objective)
