"""`standard_errors`: the classical covariance noise·H⁻¹, and the sandwiches H⁻¹(Σ gg′)H⁻¹.

H is the loss's curvature, and g the gradient of a row or a group. Unless a textbook formula is
named, both are taken at Firth's estimate where the fit is biased.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, dense, side_by_side, total
from convexlearn.compiler.family import CompiledTask
from convexlearn.features.operators import Explicit
from convexlearn.losses.likelihoods import Gaussian
from convexlearn.model.moves import in_own_units
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.solvers.budget import Budget
from convexlearn.spec.uncertainty import StandardErrors
from convexlearn.uncertainty.estimation.bias_reduction import Sandwich, bias_reduced, symmetric_root
from convexlearn.uncertainty.estimation.compared_errors import compared_errors
from convexlearn.uncertainty.estimation.firth import (
    can_be_biased,
    firth_estimate,
    is_biased,
    likelihood_covariance,
)
from convexlearn.uncertainty.estimation.laplace import (
    determined_root,
    of_likelihood,
    posterior_at_mode,
    temperatures,
)
from convexlearn.uncertainty.estimation.linearisation import (
    Linearisation,
    derivatives_of,
    linearised,
)
from convexlearn.uncertainty.estimation.local_objective import LocalObjective, local_objective
from convexlearn.uncertainty.estimation.noise import Noise, noise_of, stated_noise
from convexlearn.uncertainty.estimation.outcome_laws import observed_outcomes
from convexlearn.uncertainty.estimation.result import (
    UncertaintyResult,
    has_groups,
    refusal,
    training_scores,
)
from convexlearn.uncertainty.estimation.weights import copies_of, is_survey, likelihood_of
from convexlearn.uncertainty.prediction.base import scores_in_a_row
from convexlearn.uncertainty.prediction.coefficient_posterior import GaussianPosterior
from convexlearn.uncertainty.prediction.distribution import PredictiveDistribution

_NO_ERRORS = "they have no standard errors"
_AS_RESIDUALS = "New outcomes are taken to scatter as the residuals do."
_CORRECTED = (
    "So many features on these rows bias the fit. The estimates, intervals and p-values are "
    "Firth's, which correct for that. The model's coefficients and predictions stay as fitted."
)
# The chance that rows of equal variance are taken for uneven ones.
_SIGNIFICANCE = 0.025


def standard_errors(
    task: CompiledTask, record: ModelState, figures: Uncertainty, budget: Budget
) -> UncertaintyResult | None:
    """Return the covariance that the spec names or the data call for, or None if time runs out."""
    method = task.spec.uncertainty
    objective = local_objective(task, record)
    assert isinstance(method, StandardErrors)
    if task.spec.loss.compares_rows:
        return compared_errors(objective, figures)
    if method.covariance == "sandwich":
        return _plain_sandwich(objective, record, figures)
    if method.asks_for_classical:
        return _classical(objective, record, figures, budget, is_named=True)
    if method.covariance is None and _likelihood_stands(objective, record):
        return _classical(objective, record, figures, budget, is_named=False)
    return _bias_reduced(objective, record, figures, budget)


def _likelihood_stands(objective: LocalObjective, record: ModelState) -> bool:
    """Return whether nothing in the spec or the residuals speaks against the classical formula."""
    task = objective.task
    likelihood = objective.task.spec.loss.likelihood()
    if likelihood is None or not likelihood.is_exponential or task.spec.outputs.class_weight:
        return False
    if has_groups(task) or is_survey(task):
        return False
    if task.schema.kind == "classes" and task.spec.loss.across_classes == "never":
        return False
    if not likelihood.has_noise:
        return stated_noise(task, record) is not None
    return task.schema.classes is None and not _is_uneven(linearised(objective), record)


def _is_uneven(linear: Linearisation, record: ModelState) -> bool:
    """Return whether the rows that move some coefficient most have larger residuals than the rest.

    This is White's test on the diagonal: with equal variances, the ratio of a coefficient's
    sandwich variance to its classical one is about χ² over its degrees of freedom.
    """
    from scipy.special import chdtrc

    contrasts = in_own_units(record, linear.objective.parameters(linear.root.T))
    entry_freedom = linear.residual_freedom
    freedom = np.bincount(linear.pools, entry_freedom)
    noise = np.bincount(linear.pools, linear.residuals**2) / np.maximum(freedom, 1e-9)
    if not noise.all() or freedom.min() < 1:
        return False
    squares = linear.residuals**2 / noise[linear.pools]
    seen, expected, scatter = np.zeros((3, contrasts.shape[1]))
    for entries, products in linear.along(contrasts):
        copies = linear.copies[entries]
        influence = np.square(products, out=products)
        seen += (squares[entries] / copies) @ influence
        expected += (entry_freedom[entries] / copies) @ influence
        scatter += (entry_freedom[entries] / copies**2) @ np.square(influence, out=influence)
    tested = expected > 1e-150
    # The ratio varies less than the sandwich alone, since both rest on the same residuals.
    variance = scatter[tested] / expected[tested] ** 2 - 1 / freedom.max()
    degrees = 1 / np.maximum(variance, 1e-4 / freedom.max())
    chances = chdtrc(degrees, degrees * seen[tested] / expected[tested])
    return bool(chances.min(initial=1.0) * len(chances) < _SIGNIFICANCE)


def _shift(objective: LocalObjective, centre: LocalObjective) -> Array:
    """Return the move from the fit to the centre of the intervals."""
    return objective.parameters((centre.mode - objective.mode)[None])[0]


def _classical_centre(
    objective: LocalObjective, noise: Noise, budget: Budget
) -> LocalObjective | None:
    """Return the objective around the fit, or around Firth's estimate if the fit is biased."""
    if not can_be_biased(objective):
        return objective
    linear = linearised(objective)
    covariance = likelihood_covariance(linear, temperatures(objective, noise))
    return (
        firth_estimate(linear, covariance, budget) if is_biased(linear, covariance) else objective
    )


def _classical(
    objective: LocalObjective,
    record: ModelState,
    figures: Uncertainty,
    budget: Budget,
    is_named: bool,
) -> UncertaintyResult | None:
    """Return the covariance noise·H⁻¹. Where the spec names it, nothing is corrected."""
    task = objective.task
    likelihood = likelihood_of(objective.task)
    noise = noise_of(task, record, objective)
    # The textbook formula takes a gamma's dispersion as known.
    if is_named and not isinstance(likelihood, Gaussian):
        noise = noise._replace(freedom=None)
    posterior = posterior_at_mode(objective, noise, is_expected=not likelihood.is_canonical)
    note = f"These standard errors hold if rows are independent, and outcomes {likelihood.name}."
    notes = [note]
    centre = objective if is_named else _classical_centre(objective, noise, budget)
    if centre is None:
        return None
    if centre is not objective:
        posterior = posterior_at_mode(centre, noise, is_expected=not likelihood.is_canonical)
        posterior = replace(posterior, shift=_shift(objective, centre))
        notes.append(_CORRECTED)
    figures = replace(figures, covariance="classical", notes=notes)
    return of_likelihood(
        task, PredictiveDistribution(posterior), noise, training_scores(task, record), figures
    )


def _residual_freedom(objective: LocalObjective, record: ModelState, rank: int) -> float:
    """Return the observations less the coefficients, and refuse too few rows or groups."""
    task = objective.task
    groups = objective.task.training.groups
    if (freedom := float(copies_of(task).sum()) - rank / scores_in_a_row(record)) < 1:
        raise refusal(task, "There are no more rows than coefficients. Use fewer features.")
    if groups is not None and len(groups.levels().values) < 2:
        raise refusal(task, "All the rows are in one group. Name a column with more.", "group")
    return freedom


def sandwich_factor(linear: Linearisation, sandwich: Sandwich, bread: Array) -> Array:
    """Return moves whose Gram matrix is the covariance. `bread` is a root of H⁻¹."""
    information = derivatives_of(linear.objective).information
    response = bread @ (bread.T @ information @ linear.root)
    return linear.objective.parameters(symmetric_root(sandwich.covariance) @ response.T)


def _bias_reduced(
    objective: LocalObjective, record: ModelState, figures: Uncertainty, budget: Budget
) -> UncertaintyResult | None:
    """Return the bias-reduced sandwich, or None if the budget ends before Firth's estimate."""
    task = objective.task
    bread = determined_root(objective, objective.information(False), _NO_ERRORS)
    _residual_freedom(objective, record, bread.shape[1])
    linear = linearised(objective)
    sandwich = bias_reduced(linear)
    model = sandwich.model
    centre = objective
    if is_biased(linear, sandwich.covariance):
        if (corrected := firth_estimate(linear, sandwich.covariance, budget)) is None:
            return None
        centre = corrected
        bread = determined_root(centre, centre.information(False), _NO_ERRORS)
        linear = linearised(centre)
        sandwich = bias_reduced(linear)
    factor = sandwich_factor(linear, sandwich, bread)
    posterior = GaussianPosterior(factor, _shift(objective, centre), freedom=sandwich.freedom)
    outcomes = observed_outcomes(
        task, training_scores(task, record), model.inflation, model.freedom
    )
    units = "rows"
    if task.training.groups is not None:
        units = f"groups, of which there are {len(task.training.groups.levels().values):,}"
    notes = [
        f"These standard errors hold for independent {units}, whatever their variances. The "
        f"intervals are Student's, on {sandwich.freedom.of_coefficients.min():,.1f} or more "
        "degrees of freedom."
    ]
    if centre is not objective:
        notes.append(_CORRECTED)
    if sandwich.has_lone_unit:
        notes.append(
            "Where one row or group alone sets a coefficient, it is taken to vary as the others."
        )
    if outcomes.laws:
        notes.append(_AS_RESIDUALS)
    figures = replace(figures, covariance="bias_reduced", notes=notes)
    return UncertaintyResult(PredictiveDistribution(posterior, outcomes), figures)


def _plain_sandwich(
    objective: LocalObjective, record: ModelState, figures: Uncertainty
) -> UncertaintyResult:
    """Return the textbook sandwich: HC0, or with groups CR1."""
    task = objective.task
    root = determined_root(objective, objective.information(False), _NO_ERRORS)
    count = float(copies_of(task).sum())
    freedom = _residual_freedom(objective, record, root.shape[1])
    meat = _meat(objective)
    notes = ["The sandwich (HC0) holds for many independent rows."]
    if task.training.groups is not None:
        groups = len(task.training.groups.levels().values)
        meat *= groups / (groups - 1) * (count - 1) / freedom
        notes = [f"The sandwich holds for many independent groups, of which there are {groups:,}."]
    factor = objective.parameters(symmetric_root(root.T @ meat @ root) @ root.T)
    inflation = np.sqrt([count / freedom])
    outcomes = observed_outcomes(task, training_scores(task, record), inflation, None)
    if outcomes.laws:
        notes.append(_AS_RESIDUALS)
    uncertainty_model = PredictiveDistribution(
        GaussianPosterior(factor, np.zeros(factor.shape[1])), outcomes
    )
    return UncertaintyResult(
        uncertainty_model, replace(figures, covariance="sandwich", notes=notes)
    )


def _meat(objective: LocalObjective) -> Array:
    """Return Σ gg′ over the gradients g of the rows, or of the groups."""
    from scipy import sparse

    groups = objective.task.training.groups
    design = objective.problem.per_output
    codes = None if groups is None else groups.levels().codes
    counts = copies_of(objective.task)
    sums = list[Array]()
    squares = list[Array]()
    first = 0
    for block in objective.problem.blocks:
        slope = block.function.local(block.at(objective.mode)).slope
        slopes = slope[None] if design is None else design.on_scores(slope)
        operator = design.base if design else block.operator
        assert isinstance(operator, Explicit)
        X = operator.matrix
        rows = np.arange(slopes.shape[1])
        if codes is None:
            slopes = slopes / np.sqrt(counts[first + rows])
            units = rows
            height = len(rows)
        else:
            units = codes[first + rows]
            height = int(codes.max()) + 1
        parts = [
            sparse.csr_array((of_output, (units, rows)), (height, len(rows))) @ X
            for of_output in slopes
        ]
        gradients = side_by_side(parts)
        first = first + len(rows)
        if codes is None:
            squares.append(dense(gradients.T @ gradients))
        else:
            sums = [total([*sums, gradients])]
    return total([*squares, *(dense(each.T @ each) for each in sums)])
