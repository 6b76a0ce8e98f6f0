"""The certificate of a structured loss.

The objective comes from exact inference at w. The dual point is a mixture of outputs, each checked
to be one, or for a smooth loss its tangents. Either gives one cut that is nowhere above the loss,
and the lower bound is the usual one for that cut with the penalties.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, dense
from convexlearn.certificate.absorption import absorbed
from convexlearn.certificate.denominator import denominator_of
from convexlearn.certificate.dual import ROUNDING, Bound, bound_at, lower_bound, trivial_bound
from convexlearn.certificate.gap import Certificate, Certified, judged
from convexlearn.certificate.violation import gain_of_breaking, is_within_bounds, violation
from convexlearn.families.kernel.certificate import lost_to_rounding
from convexlearn.families.structured.problem import (
    AffineCuts,
    StructuredProblem,
    StructuredSolution,
)
from convexlearn.families.structured.structures.base import StructuredOutputs
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.linear_systems import cholesky
from convexlearn.problem.terms import Problem

# The duals of more unpenalised weights than this are not corrected.
MOST_FREE = 2000
# Up to this width a least-squares correction of the penalties' duals is always worth trying.
_NARROW = 5000


class _LossCut(NamedTuple):
    """One affine function of the image that is nowhere above the whole loss."""

    slope: Array
    constant: float
    # The size of the numbers that were added up to get its value at w.
    magnitude: float


def certify_structured(
    problem: SummedProblem, solution: StructuredSolution, tolerance: float
) -> Certified[StructuredSolution]:
    """Judge any weights. The products are their image, which under a kernel begins with KA."""
    w = solution.w
    image = problem.image(solution.w)
    excess = 0.0
    cuts = []
    on_penalties = [term.at(w) for term in problem.penalties]
    penalty = sum(t.function.value(z) for t, z in zip(problem.penalties, on_penalties, strict=True))
    squared_norm = float(w[: problem.n_coupled] @ image[: problem.n_coupled])
    penalty += problem.strength * max(squared_norm, 0) / 2
    if problem.kind == "crf":
        loss, slope = problem.tangent(image)
    else:
        assert isinstance(problem, StructuredProblem)
        losses = problem.losses(image)
        if problem.kind == "hard":
            loss = 0.0
            excess = losses.max()
        else:
            loss = float(problem.weight @ losses)
    objective = float(loss + penalty)
    if not math.isfinite(objective):
        nothing = Certificate(
            problem.on_cut(0 * w, 0.0, 1.0).zero_solution(), math.inf, 0.0, math.inf, math.inf
        )
        return Certified(solution, nothing, image)
    without_loss = problem.on_cut(np.zeros(len(w)), 0.0, objective or 1.0)
    denominator = denominator_of(without_loss, objective)
    if solution.outputs is not None:
        assert isinstance(problem, StructuredProblem)
        solution, cut = _mixture(problem, solution, image)
        cuts.append(cut)
    if problem.kind == "crf" and objective > 0:
        cuts.append(_tangents(problem, image, loss, slope, tolerance * denominator))
    enough = objective - tolerance * denominator
    bounds = [_bound(problem, solution, cut, denominator, enough) for cut in cuts if cut]
    bound = max([trivial_bound(without_loss), *bounds], key=lambda each: each.value)
    arguments = [without_loss.blocks[0].at(w), *on_penalties]
    gained = gain_of_breaking(without_loss, arguments, bound.duals)
    gained += excess * (0.0 if solution.masses is None else solution.masses.sum())
    broken = max(violation(without_loss, w, arguments), float(excess))
    certificate = judged(without_loss, w, objective, denominator, bound, gained, broken)
    certificate = replace(certificate, within_bounds=is_within_bounds(without_loss, arguments))
    if not problem.is_exact:
        certificate = replace(certificate, inconsistent=False)
    return Certified(solution, certificate, image)


def _mixture(
    problem: StructuredProblem, solution: StructuredSolution, image: Array
) -> tuple[StructuredSolution, _LossCut | None]:
    """Return the solution with only its valid outputs, and the cut that their mixture gives."""
    outputs = solution.outputs
    masses = solution.masses
    structure = problem.structure
    assert outputs is not None and masses is not None
    usable = np.bincount(outputs.owners, ~structure.knows(outputs.parts), len(masses)) == 0
    usable &= (outputs.examples >= 0) & (outputs.examples < structure.n_examples)
    kept = np.flatnonzero(usable & (masses > 0) & np.isfinite(masses))
    kept = kept[structure.admits(outputs.take(kept))] if len(kept) else kept
    if not len(kept):
        return solution._replace(outputs=None, masses=None), None
    outputs = outputs.take(kept)
    masses = masses[kept]
    # Under a constraint an example has any weight that its outputs need.
    used = np.bincount(outputs.examples, masses, structure.n_examples)
    weight = 2 * used.astype(float) if problem.kind == "hard" else problem.weight
    masses *= (weight / np.maximum(used, weight + 1e-300))[outputs.examples]
    cuts = problem.cuts(outputs)
    balanced = _balanced(problem, cuts, outputs, masses, weight)
    if balanced is None:
        return solution._replace(outputs=outputs, masses=masses), None
    cut = _summed(problem, cuts, balanced, image)
    return solution._replace(outputs=outputs, masses=balanced), cut


def _summed(problem: SummedProblem, cuts: AffineCuts, masses: Array, image: Array) -> _LossCut:
    """Return the sum of these cuts at their masses, with no slope on the unpenalised weights."""
    slope = masses @ cuts.slopes
    # What rounding leaves on the unpenalised weights is charged against the bound.
    constant = masses @ cuts.constants - np.abs(slope[problem.free]) @ np.abs(image[problem.free])
    magnitude = masses @ (np.abs(cuts.constants) + abs(cuts.slopes) @ np.abs(image))
    return _LossCut(np.where(problem.free, 0.0, slope), float(constant), float(magnitude))


def _balanced(
    problem: StructuredProblem,
    cuts: AffineCuts,
    outputs: StructuredOutputs,
    masses: Array,
    weight: Array,
) -> Array | None:
    """Return nearby masses with no slope on the unpenalised weights, or None on failure.

    They add up to at most each example's weight. Each changes in proportion to itself, and so does
    the weight that its example has left.
    """
    from scipy import sparse

    if not problem.free.any():
        return masses
    slopes = cuts.slopes[:, np.flatnonzero(problem.free)]
    slopes = sparse.csr_array(slopes[:, np.flatnonzero(np.ones(len(masses)) @ abs(slopes))])
    groups = outputs.examples
    # A fractional output's slope is a sum of shares that may cancel, but keeps their rounding.
    fractions = np.bincount(outputs.owners, outputs.shares * (outputs.shares < 1), len(masses))
    for _ in range(12):
        residual = masses @ slopes
        size = np.max(masses @ abs(slopes), initial=float(masses @ fractions))
        if (np.abs(residual) <= ROUNDING * size).all():
            return masses
        if slopes.shape[1] > MOST_FREE:
            break
        weighted = sparse.csr_array(
            (masses, (groups, np.arange(len(masses)))), (len(weight), len(masses))
        )
        sums = weighted @ slopes
        means = sparse.diags_array(1 / (weight + 1e-300)) @ sums
        second_moment = dense(slopes.T @ (sparse.diags_array(masses) @ slopes))
        regularised = second_moment * (1 + 1e-13 * np.eye(len(second_moment)))
        try:
            step = cholesky(regularised - dense(sums.T @ means))(residual)
        except np.linalg.LinAlgError:
            break
        change = (means @ step)[groups] - slopes @ step
        masses = masses * np.maximum(1 + change / max(1.0, change.max() / 1e3), 0.0)
        used = np.bincount(groups, masses, len(weight))
        masses *= (weight / np.maximum(used, weight + 1e-300))[groups]
    return None


def _tangents(
    problem: SummedProblem, image: Array, loss: float, slope: Array, allowed: float
) -> _LossCut | None:
    """Return the tangent at w as a cut, or None if it cannot be made level where it must be.

    With unpenalised weights it is mixed with the tangents a little way along each of them.
    """
    free = np.flatnonzero(problem.free)
    if not len(free):
        return _LossCut(
            slope, loss - float(slope @ image), loss + float(np.abs(slope) @ np.abs(image))
        )
    if len(free) > MOST_FREE or 16.0 * len(free) * len(image) > problem.memory_budget:
        return None
    from scipy import sparse
    from scipy.optimize import nnls

    # A step this long lowers a tangent by a small part of what is allowed.
    items = problem.weight_of_items
    entries = np.repeat(free, 2)
    steps = np.tile([-1.0, 1.0], len(free)) * math.sqrt(allowed / items)
    values, slopes = problem.tangents_near(image, entries, steps)
    values -= steps * slopes[np.arange(len(steps)), entries]
    values = np.append(loss, values)
    slopes = np.vstack([slope, slopes])
    cuts = AffineCuts(sparse.csr_array(slopes), values - slopes @ image)
    on_free = slopes[:, free]
    scaled = on_free.T / (np.abs(on_free).max() or 1.0)
    try:
        # The others get just the mass that levels the tangent at w, since each loosens the cut.
        masses = np.append(1.0, nnls(scaled[:, 1:], -scaled[:, 0], maxiter=30 * len(slopes))[0])
    except (RuntimeError, ValueError):
        return None
    masses /= masses.sum()
    # A slope is a difference of sums over all the items, which is what its rounding goes by.
    if (np.abs(masses @ on_free) <= ROUNDING * items).all():
        return _summed(problem, cuts, masses, image)
    return None


def _bound(
    problem: SummedProblem, solution: StructuredSolution, cut: _LossCut, size: float, enough: float
) -> Bound:
    """Return the lower bound of the problem with this cut for its loss. It stops at `enough`."""
    w = solution.w
    slope = cut.slope.copy()
    conjugate = 0.0
    if problem.gram is not None:
        G = cut.slope[: problem.n_coupled].reshape(-1, problem.k)
        square = max(float(np.vdot(G, problem.gram @ G)), 0.0) + lost_to_rounding(problem.gram, G)
        slope[: problem.n_coupled] = 0.0
        conjugate = square / (2 * problem.strength)
    master = problem.on_cut(slope, cut.constant - conjugate, size)
    guesses = [_guessed_duals(master, w)]
    if solution.duals:
        guesses.append(solution.duals)
    best = trivial_bound(master)
    for guess in guesses:
        duals = [
            np.ones(1),
            *(t.function.clip(a) for t, a in zip(master.penalties, guess, strict=True)),
        ]
        is_feasible = (np.abs(master.adjoint(duals)) <= ROUNDING * master.summands(duals)).all()
        quick: list[Array] | None = duals
        if not is_feasible:
            corrected = absorbed(master, duals, lambda _, unchanged: unchanged)
            quick = corrected[0] if corrected else None
        if quick is not None:
            best = max(best, bound_at(master, w, quick), key=lambda each: each.value)
        if best.value < enough and not is_feasible and (quick is None or master.width <= _NARROW):
            repaired = lower_bound(master, w, duals, size, lambda each: each.value >= enough)
            best = max(best, repaired, key=lambda each: each.value)
    return best._replace(magnitude=best.magnitude + cut.magnitude)


def _guessed_duals(master: Problem, w: Array) -> list[Array]:
    """Return a guess at the penalties' duals.

    Smooth ones take their slopes, and the others what is left, but a bound only where it holds.
    """
    residual = -master.blocks[0].operator.adjoint(np.ones(1))
    duals = {}
    for term in sorted(
        master.penalties, key=lambda t: (not t.function.smooth, t.function.is_constraint)
    ):
        function = term.function
        operator = term.operator
        z = term.at(w)
        if function.smooth:
            alpha = function.derivatives(z)[0]
        else:
            alpha = function.clip(operator.apply(residual) / operator.row_norms**2)
        if isinstance(function, Piecewise) and function.is_constraint:
            alpha *= function.confine(z + np.sign(alpha)) == z
        duals[term] = alpha
        residual = residual - operator.adjoint(alpha)
    return [duals[term] for term in master.penalties]
