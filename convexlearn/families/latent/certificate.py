"""Objectives and lower bounds, from any point and any guess at its dual."""

import math

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.certificate.denominator import FLOOR
from convexlearn.certificate.gap import Certificate, stricter
from convexlearn.families.latent.problem.clustering import Exemplars, KMeans, KMeansPoint
from convexlearn.families.latent.problem.reconstruction import CodesPoint, Reconstruction
from convexlearn.problem.terms import Solution

_NO_POINT = Solution(np.zeros(0), [])
FAILED = Certificate(_NO_POINT, math.inf, 0.0, math.inf, math.inf)
_EPSILON = float(np.finfo(float).eps)


def _certificate(
    objective: float, bound: float, scale: float, violation: float = 0.0
) -> Certificate:
    """Return the certificate of these figures. No objective is negative, so zero is a bound."""
    if not math.isfinite(objective + violation):
        return FAILED
    bound = bound if bound > 0 else 0.0
    denominator = max(objective, FLOOR * scale) or 1.0
    inconsistent = bound - objective > 1e-9 * denominator + (1e-12 + 10 * violation) * scale
    bound = bound if inconsistent or violation > 1e-8 else min(bound, objective)
    gap = (objective - bound) / denominator
    return Certificate(_NO_POINT, objective, bound, gap, violation, inconsistent)


def certify_codes(problem: Reconstruction, point: CodesPoint) -> Certificate:
    """Certify a reconstruction.

    The dual is put in the loss's domain with columns that sum to zero for the intercepts, and then
    shrunk until its dual norm is within the strength.
    """
    codes, dictionary, bias, dual = point
    penalty = float(problem.sizes(codes) @ np.sqrt(row_squares(dictionary)))
    scores = codes @ dictionary + bias
    dual = dual if np.isfinite(dual).all() else np.zeros(problem.shape)
    duals = [
        part.dual_feasible(dual[:, span], problem.has_intercept) for part, span in problem.spans()
    ]
    excess = max(problem.dual_norm(np.hstack(duals)) / problem.strength, 1.0)

    def judged(each: Reconstruction) -> Certificate:
        objective = each.loss(scores) + each.strength * penalty
        bound = sum(
            part.dual_value(alpha / excess) for part, alpha in zip(each.parts, duals, strict=True)
        )
        return _certificate(objective, bound, each.reference)

    nearer = problem.pulled_in(scores)
    return judged(problem) if nearer is problem else stricter(judged(problem), judged(nearer))


def certify_kmeans(problem: KMeans, point: KMeansPoint) -> Certificate:
    """Certify a point of the k-means relaxation.

    A feasible Z has the eigenvector u, and eigenvalues from 0 to 1 that sum to the count. So for
    any N ≥ 0,

        ⟨C, Z⟩ ≥ ⟨C − N, Z⟩ ≥ u′(C − N)u + the count − 1 least eigenvalues of C − N across u.
    """
    Z = point.matrix()
    u = problem.u
    k = problem.count
    objective = max(float(np.vdot(problem.cost, Z)), 0.0)
    breaches = -np.min(Z / u / u[:, None]), np.abs(Z @ u / u - 1).max(), abs(Z.trace() / k - 1)
    dual = np.maximum(np.nan_to_num(point.dual, posinf=0.0), 0.0)
    bound = max(_kmeans_bound(each, dual) for each in (problem, problem.pulled_in) if each)
    return _certificate(
        objective, bound, problem.robust_reference, float(max(*breaches, -point.ridge, 0.0))
    )


def _kmeans_bound(problem: KMeans, dual: Array) -> float:
    u = problem.u
    k = problem.count
    gain = (dual + dual.T) / 2 - problem.cost
    largest = np.linalg.eigvalsh(problem.across(gain))[len(u) - k + 1 :]
    rounding = 4 * k * math.sqrt(len(u)) * _EPSILON * float(np.linalg.norm(gain))
    return -float(u @ gain @ u + largest.sum()) - rounding


def certify_exemplars(problem: Exemplars, mixing_weights: Array) -> Certificate:
    """Certify the mixing weights of the exemplars.

    By Jensen's inequality, no others gain more than T·Σw·log maxⱼ ηⱼ, where ηⱼ is the weighted mean
    of exemplar j's similarity to a row over the mixture's.
    """
    T = problem.temperature
    weight = problem.weight
    used = np.flatnonzero(mixing_weights > 0)
    if not len(used):
        return FAILED
    logs = np.log(mixing_weights[used]) - problem.divergences[:, used] / T
    top = logs.max(axis=1)
    objective = -T * float(weight @ (top + np.log(np.exp(logs - top[:, None]).sum(axis=1))))
    mixture = problem.similarity[:, used] @ mixing_weights[used]
    best = float(np.max((weight / weight.sum() / mixture) @ problem.similarity))
    bound = float(weight @ (problem.nearest - T * np.log(mixture * best)))
    violation = float(max(abs(mixing_weights.sum() - 1), -mixing_weights.min()))
    return _certificate(max(0.0, objective), bound, problem.robust_reference or T, violation)
