"""Objectives and lower bounds, from any point and any guess at its dual."""

import math

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.certificate.denominator import FLOOR
from convexlearn.certificate.gap import Certificate, stricter
from convexlearn.families.latent.problem.clustering import Affinity, Exemplars, KMeans
from convexlearn.families.latent.problem.reconstruction import Coded, Reconstruction
from convexlearn.problem.terms import Solution

_NO_POINT = Solution(np.zeros(0), [])
FAILED = Certificate(_NO_POINT, math.inf, 0.0, math.inf, math.inf)
_EPSILON = float(np.finfo(float).eps)


def _judged(objective: float, bound: float, scale: float, violation: float = 0.0) -> Certificate:
    """No objective here is negative, so zero is always a bound."""
    if not math.isfinite(objective + violation):
        return FAILED
    bound = bound if bound > 0 else 0.0
    denominator = max(objective, FLOOR * scale) or 1.0
    inconsistent = bound - objective > 1e-9 * denominator + (1e-12 + 10 * violation) * scale
    bound = bound if inconsistent or violation > 1e-8 else min(bound, objective)
    gap = (objective - bound) / denominator
    return Certificate(_NO_POINT, objective, bound, gap, violation, inconsistent)


def certify_codes(problem: Reconstruction, point: Coded) -> Certificate:
    """The dual is put in the loss's domain with columns that sum to zero for the intercepts, and
    then shrunk until its dual norm is within the strength."""
    codes, dictionary, level, dual = point
    penalty = float(problem.sizes(codes) @ np.sqrt(row_squares(dictionary)))
    scores = codes @ dictionary + level
    dual = dual if np.isfinite(dual).all() else np.zeros(problem.shape)
    own = [part.feasible(dual[:, span], problem.has_intercept) for part, span in problem.spans()]
    excess = max(problem.dual_norm(np.hstack(own)) / problem.strength, 1.0)

    def judged(each: Reconstruction) -> Certificate:
        objective = each.loss(scores) + each.strength * penalty
        bound = sum(part.least(alpha / excess) for part, alpha in zip(each.parts, own, strict=True))
        return _judged(objective, bound, each.reference)

    nearer = problem.pulled_in(scores)
    return judged(problem) if nearer is problem else stricter(judged(problem), judged(nearer))


def certify_kmeans(problem: KMeans, point: Affinity) -> Certificate:
    """A feasible Z has the eigenvector u, and eigenvalues from 0 to 1 that sum to the count. So for
    any N ≥ 0, ⟨C, Z⟩ ≥ ⟨C − N, Z⟩ ≥ u′(C − N)u + the count − 1 least eigenvalues of C − N across u.
    """
    Z = point.matrix()
    u = problem.u
    k = problem.count
    objective = max(float(np.vdot(problem.cost, Z)), 0.0)
    breaches = -np.min(Z / u / u[:, None]), np.abs(Z @ u / u - 1).max(), abs(Z.trace() / k - 1)
    dual = np.maximum(np.nan_to_num(point.dual, posinf=0.0), 0.0)
    bound = max(_kmeans_bound(each, dual) for each in (problem, problem.pulled_in) if each)
    return _judged(objective, bound, problem.ordinary, float(max(*breaches, -point.ridge, 0.0)))


def _kmeans_bound(problem: KMeans, dual: Array) -> float:
    u = problem.u
    k = problem.count
    gain = (dual + dual.T) / 2 - problem.cost
    largest = np.linalg.eigvalsh(problem.across(gain))[len(u) - k + 1 :]
    rounding = 4 * k * math.sqrt(len(u)) * _EPSILON * float(np.linalg.norm(gain))
    return -float(u @ gain @ u + largest.sum()) - rounding


def certify_exemplars(problem: Exemplars, shares: Array) -> Certificate:
    """By Jensen's inequality, no shares gain more than T·Σw·log maxⱼ ηⱼ, where ηⱼ is the weighted
    mean of exemplar j's likeness to a row over the mixture's."""
    T = problem.temperature
    weight = problem.weight
    used = np.flatnonzero(shares > 0)
    if not len(used):
        return FAILED
    logs = np.log(shares[used]) - problem.divergences[:, used] / T
    top = logs.max(axis=1)
    objective = -T * float(weight @ (top + np.log(np.exp(logs - top[:, None]).sum(axis=1))))
    mixture = problem.likeness[:, used] @ shares[used]
    best = float(np.max((weight / weight.sum() / mixture) @ problem.likeness))
    bound = float(weight @ (problem.nearest - T * np.log(mixture * best)))
    violation = float(max(abs(shares.sum() - 1), -shares.min()))
    return _judged(max(0.0, objective), bound, problem.ordinary or T, violation)
