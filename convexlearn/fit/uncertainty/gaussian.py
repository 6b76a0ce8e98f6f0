"""Gaussians around the fit: Laplace's approximation, and standard errors.

With H the objective's curvature, the covariance is noise·H⁻¹. The sandwich is H⁻¹(Σ gg′)H⁻¹, over
the gradients g of the rows or groups.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, dense, side_by_side, total
from convexlearn.errors import listing
from convexlearn.fit.task import Task
from convexlearn.fit.uncertainty.finding import (
    Finding,
    by_target,
    counts_of,
    reduction_of,
    refusal,
    training_scores,
)
from convexlearn.fit.uncertainty.landscape import Landscape, landscape_of
from convexlearn.fit.uncertainty.noise import Noise, noise_of, overdispersion
from convexlearn.losses.families import Family, Gaussian
from convexlearn.model.record import Record
from convexlearn.model.uncertainty.belief import scores_in_a_row
from convexlearn.model.uncertainty.distribution import Distribution
from convexlearn.model.uncertainty.figures import Uncertainty
from convexlearn.model.uncertainty.observed import Observed
from convexlearn.model.uncertainty.spread import Basis, Ellipsoid
from convexlearn.problem.hessian import gram_of
from convexlearn.solvers.budget import Budget

# On a unit diagonal, an eigenvalue below this share of the largest is rounding error.
_FLAT = 1e-13


def inverse_root(land: Landscape, curvature: Array) -> tuple[Array, Array]:
    """R with RR′ = H⁻¹ within the equations, and the directions in which H is flat."""
    within = land.directions
    H = curvature if within is None else within.T @ curvature @ within
    scale = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1.0))
    values, vectors = np.linalg.eigh((H + H.T) / (2 * scale * scale[:, None]))
    is_flat, vectors = values <= _FLAT * values.max(initial=1.0), vectors / scale[:, None]
    vectors = vectors if within is None else within @ vectors
    return vectors[:, ~is_flat] / np.sqrt(values[~is_flat]), vectors[:, is_flat]


def undetermined(land: Landscape, flat: Array, consequence: str) -> Exception:
    sizes = np.abs(flat).max(axis=1)
    names = listing(land.task.names_of(np.flatnonzero(sizes > 1e-6 * sizes.max())))
    takes_penalty = getattr(land.task.spec.uncertainty, "type", "") != "standard_errors"
    method = "" if takes_penalty else " and use `laplace` or `bootstrap`"
    return refusal(
        land.task,
        f"Nothing determines the coefficients of {names}: they can move together for ever at no "
        f"cost, so {consequence}. Remove redundant columns, or put `l2` on them{method}.",
    )


def _root(land: Landscape, curvature: Array, consequence: str) -> Array:
    root, flat = inverse_root(land, curvature)
    if flat.size:
        raise undetermined(land, flat, consequence)
    return root


def temperatures(land: Landscape, noise: Noise) -> Array:
    """For each output, what the objective is divided by in the posterior."""
    return np.resize(noise.values, land.task.head.n_outputs) * reduction_of(land.task)


def basis_at(land: Landscape, noise: Noise) -> Basis | None:
    if land.basis is None or land.basis.prior is None:
        return land.basis
    return replace(land.basis, prior=land.basis.prior * temperatures(land, noise))


def posterior_at_mode(land: Landscape, noise: Noise, is_expected: bool = False) -> Ellipsoid:
    curvature = land.information(is_expected)
    for term in land.problem.penalties:
        if not term.function.is_constraint:
            curvature = curvature + gram_of(
                term.operator, term.function.local(term.at(land.mode)).curvature()
            )
    is_posterior = getattr(land.task.spec.uncertainty, "type", "") != "standard_errors"
    so = "the posterior is improper" if is_posterior else "they have no standard errors"
    root = _root(land, curvature, so) * np.sqrt(temperatures(land, noise))[land.outputs, None]
    factor = land.parameters(root.T)
    return Ellipsoid(factor, np.zeros(factor.shape[1]), basis_at(land, noise))


def of_likelihood(
    task: Task, record: Record, belief: Distribution, noise: Noise, figures: Uncertainty
) -> Finding:
    """With the likelihood's outcomes, and what it has to say."""
    family = task.spec.loss.family() or Family()
    is_real = record.head.classes is None and not (family.of_classes and belief.spread)
    figures = replace(
        figures,
        noise=noise.shown() if family.has_noise else None,
        notes=[*figures.notes, *noise.notes],
    )
    belief = replace(belief, laws=noise.laws(family) * is_real)
    return Finding(belief, figures, overdispersion(task, record, family))


def laplace(task: Task, record: Record, figures: Uncertainty, budget: Budget) -> Finding:
    land = landscape_of(task, record)
    noise = noise_of(task, record, task.spec.loss.family() or Family(), land, budget)
    belief = Distribution(posterior_at_mode(land, noise), predictor="average")
    said = "The posterior is taken for a Gaussian at its mode, and predictions average over it."
    return of_likelihood(task, record, belief, noise, replace(figures, notes=[said]))


def classical(task: Task, record: Record, figures: Uncertainty, budget: Budget) -> Finding:
    land, family = landscape_of(task, record), task.spec.loss.family() or Family()
    noise = noise_of(task, record, family, land, budget)
    spread = posterior_at_mode(land, noise, is_expected=not family.is_canonical)
    spread = replace(spread, freedom=noise.freedom if isinstance(family, Gaussian) else None)
    said = f"These standard errors hold if rows are independent, and outcomes {family.name}."
    figures = replace(figures, covariance="classical", notes=[said])
    return of_likelihood(task, record, Distribution(spread), noise, figures)


def sandwich(task: Task, record: Record, figures: Uncertainty, budget: Budget) -> Finding:
    land, count = landscape_of(task, record), float(counts_of(task).sum())
    root = _root(land, land.information(False), "they have no standard errors")
    if (left := count - root.shape[1] / scores_in_a_row(record)) < 1:
        raise refusal(task, "There are no more rows than coefficients. Use fewer features.")
    meat, said = _meat(land), "The sandwich (HC0) holds for many independent rows."
    if task.training.groups is not None:
        if (groups := len(task.training.groups.levels().values)) < 2:
            raise refusal(task, "All the rows are in one group. Name a column with more.", "group")
        meat *= groups / (groups - 1) * (count - 1) / left
        said = f"The sandwich holds for many independent groups, of which there are {groups:,}."
    values, vectors = np.linalg.eigh(root.T @ meat @ root)
    factor = land.parameters((root @ (vectors * np.sqrt(np.maximum(values, 0.0)))).T)
    laws = observed_laws(task, training_scores(task, record), np.sqrt(count / left))
    belief = Distribution(Ellipsoid(factor, np.zeros(factor.shape[1])), laws)
    notes = [said, *["New outcomes are taken to scatter as the residuals do."] * bool(laws)]
    return Finding(belief, replace(figures, covariance="sandwich", notes=notes))


def observed_laws(task: Task, scores: Array, stretch: float) -> tuple[Observed, ...]:
    loss, family = task.spec.loss, task.spec.loss.family() or Family()
    if task.head.classes is not None or family.of_classes or loss.variants():
        return ()
    targets = by_target(task, scores, task.training.weight)
    if not all(len(y) for y, *_ in targets):
        raise refusal(task, "A target has too few rows to show how it scatters. Add more.")
    return tuple(Observed.of(loss, *own, stretch) for own in targets)


def _meat(land: Landscape) -> Array:
    from scipy import sparse

    groups, design = land.task.training.groups, land.problem.per_output
    codes, counts = None if groups is None else groups.levels().codes, counts_of(land.task)
    sums, squares, first = list[Array](), list[Array](), 0
    for block in land.problem.blocks:
        slope = block.function.local(block.at(land.mode)).slope
        lines = slope[None] if design is None else design.on_scores(slope)
        X, own = (
            vars(design.base if design else block.operator)["matrix"],
            np.arange(lines.shape[1]),
        )
        if codes is None:
            lines, units, height = lines / np.sqrt(counts[first + own]), own, len(own)
        else:
            units, height = codes[first + own], int(codes.max()) + 1
        parts = [sparse.csr_array((line, (units, own)), (height, len(own))) @ X for line in lines]
        gradients, first = side_by_side(parts), first + len(own)
        if codes is None:
            squares.append(dense(gradients.T @ gradients))
        else:
            sums = [total([*sums, gradients])]
    return total([*squares, *(dense(each.T @ each) for each in sums)])
