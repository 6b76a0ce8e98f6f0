"""The certificate of the kernel form, from products with the kernel itself and no factor of it."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from convexlearn.arrays import Array, Entrywise, row_squares
from convexlearn.certificate.gap import Certified
from convexlearn.families.kernel.implicit_certificate import (
    ImplicitPenalty,
    PenaltyConjugate,
    certify_implicit,
)
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.features.gram import Gram, singular_values
from convexlearn.problem.terms import Solution

_EPSILON = float(np.finfo(float).eps)
# With no penalty Kα must vanish. It counts as zero when it is this small beside its summands,
# unless rounding hides part of the kernel's rank.
_VANISHING = 1e-12


def _feature_norms(gram: Gram) -> Array:
    """Return the length of each example's features."""
    return np.sqrt(np.maximum(gram.diagonal, 0.0))


def _magnitudes(gram: Gram, A: Array) -> Array:
    """Return the size of what each column of A adds up to give Φ′A.

    Rounding errors add up to more than if they were independent, and less than if all of one sign.
    """
    summands = _feature_norms(gram)[:, None] * np.abs(A)
    return np.sqrt(summands.sum(axis=0) * np.linalg.norm(summands, axis=0))


def _magnitude(gram: Gram, A: Array) -> float:
    """Return the size of what all the columns of A together add up."""
    return float(_magnitudes(gram, np.sqrt(row_squares(A))[:, None])[0])


def lost_to_rounding(gram: Gram, G: Array) -> float:
    """Return how much rounding may take from G′KG."""
    return _EPSILON * _magnitude(gram, G) ** 2


def certify_kernel(problem: KernelProblem, solution: KernelSolution) -> Certified[KernelSolution]:
    """Judge any coefficients per example, and any guess at the duals. The products are KA."""
    A = solution.coef
    mix = solution.mix
    selection = problem.selection
    gram = problem.gram if mix is None else problem.mixed(mix).gram
    scores = gram @ A
    beta = problem.strength
    excess = 0.0
    values: Entrywise
    if beta is not None:
        values = beta * np.maximum(np.vecdot(A.T, scores.T), 0.0) / 2
        if selection is not None and mix is not None:
            values = float(values.sum()) + (selection.price or 0.0) * float(mix.sum())
    else:
        z = np.diag(singular_values(A, scores)).ravel()
        values = float(sum(part.function.value(z) for part in problem.penalties))
        if not problem.penalties:
            values = np.zeros(A.shape[1])
        balls = [part for part in problem.penalties if part.function.is_constraint]
        excess = max((p.function.excess(z).max() / (p.size or 1.0) for p in balls), default=0.0)
    # How much of the gap is an allowance for rounding.
    charged = 0.0

    def conjugate(G: Array, objective: float) -> PenaltyConjugate:
        """Return the penalties' conjugate at −Φ′G, allowing for rounding."""
        nonlocal charged
        on_scores: Entrywise = _EPSILON * _magnitude(gram, G) * _magnitude(gram, A)
        if np.ndim(values):
            on_scores = _EPSILON * _magnitudes(gram, G) * _magnitudes(gram, A)
        # The cost is found without and with what rounding may have taken.
        if selection is not None:
            lost = np.array([lost_to_rounding(K, G) for K in problem.grams])
            squares = np.array([np.vdot(G, K @ G) for K in problem.grams])
            plain, safe = (PenaltyConjugate(selection.conjugate(squares + e)) for e in (0.0, lost))
        elif beta is not None:
            squares = _squares_near(gram, G, -beta * A, -beta * scores, beta * objective)
            lost = _EPSILON * _magnitudes(gram, G) ** 2
            plain, safe = (PenaltyConjugate((squares + e) / (2 * beta)) for e in (0.0, lost))
        elif problem.penalties:
            KG = gram @ G
            computed = singular_values(G, KG)
            at_most = singular_values(G, KG, partial(lost_to_rounding, gram))
            plain = _conjugate_of_several(problem, computed, solution.shares, objective)
            safe = _conjugate_of_several(problem, at_most, solution.shares, objective)
            safe = safe._replace(gained=2 * excess * safe.cost)
        elif problem.unresolved() is None:
            KG = gram @ G
            floor = _VANISHING * np.outer(_feature_norms(gram), _feature_norms(gram) @ np.abs(G))
            vanishes = (np.abs(KG) <= floor).all()
            plain = PenaltyConjugate(np.abs(np.vecdot(KG.T, A.T)) if vanishes else math.inf)
            safe = plain
        else:
            charged = objective
            return PenaltyConjugate(math.inf)
        safe = safe._replace(costs=safe.costs + on_scores)
        charged = safe.cost - plain.cost + (1 - plain.shrink / safe.shrink) * objective
        return safe

    penalty = ImplicitPenalty(
        values, conjugate, max(float(excess), _violation_of_mix(problem, mix))
    )
    certificate = certify_implicit(
        problem.loss_only, scores, penalty, Solution(solution.w, solution.duals)
    )
    point = solution._replace(duals=certificate.solution.duals)
    return Certified(point, replace(certificate, rounding=charged), scores)


def _violation_of_mix(problem: KernelProblem, mix: Array | None) -> float:
    """Return how far the kernels' weights are from those that are allowed."""
    if problem.selection is None or mix is None:
        return 0.0
    off_simplex = abs(mix.sum() - 1) if problem.selection.price is None else 0.0
    return float(max(-mix.min(), mix.max() - 1, off_simplex))


def _squares_near(gram: Gram, G: Array, near: Array, product: Array, scale: float) -> Array:
    """Return an upper bound on each column's G′KG.

    Close to a point whose `product` with K is known, that needs no new product.
    """
    apart = G - near
    remainders = (_feature_norms(gram) @ np.abs(apart)) ** 2
    squares = np.maximum(np.vecdot((near + 2 * apart).T, product.T), 0.0)
    if np.any(remainders > 1e-13 * (scale if G.shape[1] == 1 else squares)):
        return np.maximum(np.vecdot(G.T, (gram @ G).T), 0.0)
    return squares + remainders


def _conjugate_of_several(
    problem: KernelProblem, values: Array, shares: Array | None, objective: float
) -> PenaltyConjugate:
    """Return the penalties' conjugate at a dual with these singular values.

    Each penalty takes its share of them, and the one for which it is cheapest takes what is left.
    """
    functions = [part.function for part in problem.penalties]
    if shares is None or shares.shape != (len(functions), len(values)):
        shares = np.zeros((len(functions), len(values)))
    taken = [f.clip(np.diag(share).ravel()) for f, share in zip(functions, shares, strict=True)]
    remainder = np.diag(values).ravel() - sum(taken)
    choices = []
    for taker, function in enumerate(functions):
        duals = [alpha + remainder * (j == taker) for j, alpha in enumerate(taken)]
        shrink = function.overshoot(duals[taker])
        cost = sum(f.conjugate(alpha / shrink) for f, alpha in zip(functions, duals, strict=True))
        choices.append(PenaltyConjugate(cost, shrink))
    return min(choices, key=lambda choice: choice.cost + (1 - 1 / choice.shrink) * objective)
