"""`bootstrap`: refits on resampled rows. Features and tuned parameters stay as they were fitted.

Where few rows or groups inform a coefficient, plain percentiles are too narrow. Three things mend
that: the percentiles are widened by Student's t, rows that a resample leaves out keep a trace of
their weight, and the refits of a smooth loss with no penalty get the variance that they lack beside
the bias-reduced sandwich.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.capabilities import HasCurvature, Resamplable
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import verdict
from convexlearn.errors import DataError, InfeasibleError, UnboundedError, listing
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.moves import thresholds_of
from convexlearn.model.nuisance import Thresholds, fit_nuisance
from convexlearn.model.scoring import scores_of
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.problem.custom import has_custom
from convexlearn.solvers.budget import Budget
from convexlearn.spec.uncertainty import Bootstrap
from convexlearn.uncertainty.estimation.bias_reduction import Sandwich, bias_reduced, symmetric_root
from convexlearn.uncertainty.estimation.biased_coefficients import (
    is_regularized,
    may_be_shrunken,
    withheld,
)
from convexlearn.uncertainty.estimation.compared_errors import shrunken_entries
from convexlearn.uncertainty.estimation.linearisation import Linearisation, linearised
from convexlearn.uncertainty.estimation.local_objective import (
    inverse_root,
    local_objective,
    on_few_features,
)
from convexlearn.uncertainty.estimation.outcome_laws import observed_outcomes
from convexlearn.uncertainty.estimation.resampling import TRACE, on_resample, resampling_factors
from convexlearn.uncertainty.estimation.result import UncertaintyResult, refusal, training_scores
from convexlearn.uncertainty.estimation.standard_errors import sandwich_factor
from convexlearn.uncertainty.estimation.weights import copies_of, counts_of
from convexlearn.uncertainty.prediction.base import scores_in_a_row
from convexlearn.uncertainty.prediction.coefficient_posterior import KernelBasis, SampledPosterior
from convexlearn.uncertainty.prediction.distribution import PredictiveDistribution

_LEAST_FITS = 10
# Below this leverage, a resample loses all the rows of a direction less than once in 20,000.
_HIGH_LEVERAGE = 0.1


class _DesignSummary(NamedTuple):
    """What the rows' features and weights say about how well the fit is known."""

    linear: Linearisation
    sandwich: Sandwich

    @property
    def is_fragile(self) -> bool:
        """Whether a resample may lose all the rows that inform some direction."""
        return self.sandwich.highest_leverage > _HIGH_LEVERAGE


def _design_of(task: CompiledTask, record: ModelState) -> _DesignSummary | None:
    """Return the linearised fit and its sandwich.

    The result is None where the features are not written out, or a penalty settles much of the fit.
    """
    explicit = on_few_features(task) if isinstance(task, HasCurvature) else None
    if explicit is None or has_custom(explicit.problem) or not task.spec.loss.sums_over_rows:
        return None
    linear = linearised(local_objective(task, record))
    rank = linear.rank / scores_in_a_row(record)
    n_observations = copies_of(task).sum()
    max_rank = n_observations / 2 if is_regularized(task) else n_observations - 1
    if not 0 < rank <= max_rank:
        return None
    return _DesignSummary(linear, bias_reduced(linear))


def _freedom_of_units(task: CompiledTask) -> float:
    """Return the effective number of rows or groups, less one."""
    if (groups := task.training.groups) is None:
        return max(float(counts_of(task).sum()) - 1, 1.0)
    fractions = np.bincount(
        groups.levels().codes, task.training.weight / task.training.weight.sum()
    )
    return max(1 / float(fractions @ fractions) - 1, 1.0)


def _missing_variation(
    design: _DesignSummary, moves: Array, random: np.random.Generator
) -> Array | None:
    """Return Gaussian moves that bring these up to the sandwich's variance, if there is one."""
    objective = design.linear.objective
    if objective.problem.penalties or not objective.problem.loss.has_gradient:
        return None
    bread, flat = inverse_root(objective, objective.information(False))
    if flat.shape[1] > objective.problem.width - design.linear.rank:
        return None
    factor = sandwich_factor(design.linear, design.sandwich, bread)
    basis = objective.parameters(design.linear.root.T)
    scale = np.linalg.norm(basis, axis=0) + 1e-300
    whitening = np.linalg.pinv(basis / scale) / scale[:, None]
    wanted = factor @ whitening
    drawn = (moves - moves.mean(axis=0)) @ whitening
    root = symmetric_root(wanted.T @ wanted - drawn.T @ drawn / (len(drawn) - 1))
    return random.normal(size=drawn.shape) @ root @ basis


def _best_thresholds(task: CompiledTask, scores: Array) -> Array:
    """Return the thresholds of an ordinal model that gives the task's rows these scores."""
    rows = task.samples["train"]
    thresholds = fit_nuisance(task.spec.loss.function(rows.y, rows.weight), task.schema, scores)
    assert isinstance(thresholds, Thresholds)
    return thresholds.values


class _Refits:
    """The fits to resamples so far, with their failures and their out-of-bag scores."""

    def __init__(
        self, task: CompiledTask, record: ModelState, budget: Budget, trace: float
    ) -> None:
        self.trace = trace
        self.task = task
        self.budget = budget
        self.rows = task.samples["train"]
        self.coefficients: list[Array] = []
        self.failures: list[str] = []
        assert isinstance(task, Resamplable)
        self.design, coef = task.design_and_coefficients(record)
        self.centre = np.append(np.append(record.intercept, coef), thresholds_of(record))
        # The columns without a penalty that were constant in some resample.
        self.constant_columns: set[int] = set()
        # Each row's scores, summed over the fits that left it out.
        self.sums = np.zeros(
            len(self.rows.y) if task.spec.loss.compares_rows else self.rows.y.shape
        )
        self.times = np.zeros(len(self.rows.y))

    def add(self, factors: Array) -> None:
        """Fit the resample that has these factors on the rows' weights."""
        whole = self.task
        k = self.task.schema.n_outputs
        try:
            with self.budget.nested():
                task, rows = on_resample(whole, np.maximum(factors, self.trace))
                outcome = task.solve(self.budget)
        except (DataError, InfeasibleError, UnboundedError) as error:
            self.failures.append(str(error))
            return
        status, reasons = verdict(outcome, whole.spec.solve, self.budget)
        if status != "optimal":
            if not self.budget.spent:
                self.failures += reasons[:1]
            return
        assert isinstance(outcome.predictor, AffinePredictor)
        coef = outcome.predictor.dense_coef()
        if outcome.predictor.expansion is not None:
            coef = np.zeros((len(factors), k))
            places = np.searchsorted(
                self.rows.inputs.matrix.rows, outcome.predictor.expansion.support.rows
            )
            np.add.at(coef, places, np.reshape(outcome.predictor.dense_coef(), (-1, k)))
            coef = coef[:, 0] if whole.schema.kind == "single" else coef
        elif task.explicit is not None:
            problem = task.explicit.problem
            norms = sum(block.operator.column_norms for block in problem.blocks)
            self.constant_columns.update(
                np.flatnonzero(problem.free_columns & (norms == 0)).tolist()
            )
        inputs = self.rows.inputs._replace(matrix=self.design)
        is_left_out = factors == 0
        scores = scores_of(
            whole.schema, inputs, coef, outcome.predictor.intercept, self.rows.offset
        )
        parameters = np.append(outcome.predictor.intercept, coef)
        if whole.spec.loss.type == "ordinal":
            parameters = np.append(parameters, _best_thresholds(task, scores[rows]))
        self.coefficients.append(parameters)
        self.sums[is_left_out] += scores[is_left_out]
        self.times += is_left_out

    def held_out_scores(self, record: ModelState) -> Array:
        """Return each row's out-of-bag scores, or the fit's own if every resample had the row."""
        fitted = record.scores_at(self.rows.inputs, self.rows.offset)
        return np.where(self.times > 0, self.sums.T / self.times, fitted.T).T

    def warnings(self) -> list[str]:
        """Return the warnings about resamples that failed, or that left a column constant."""
        warnings = []
        if self.failures:
            warnings.append(
                f"{len(self.failures):,} resample(s) could not be fitted and are left out, so the "
                f"intervals may be too narrow. The first: {self.failures[0]}"
            )
        if self.constant_columns:
            names = listing(self.task.names_of(np.array(sorted(self.constant_columns))))
            warnings.append(
                f"In some resamples {names} did not vary, and got the coefficient zero. Their "
                "intervals are not to be trusted. Merge rare levels, or add a regularizer."
            )
        return warnings


def _lone_unit_warnings(design: _DesignSummary) -> list[str]:
    """Return a warning that one unit sets some coefficients, unless there is a regularizer.

    A regularizer that lets a coefficient go when its one row is left out does show it vary.
    """
    if is_regularized(design.linear.objective.task):
        return []
    unit = "group" if design.linear.has_groups else "row"
    return [
        f"One {unit} alone sets some coefficients, so resampling cannot show how they vary. Merge "
        "rare levels, or use a smooth loss with no constraints."
    ]


def bootstrap(
    task: CompiledTask, record: ModelState, figures: Uncertainty, budget: Budget
) -> UncertaintyResult | None:
    """Return the distribution of refits on resamples, or None if the budget allows too few."""
    method = task.spec.uncertainty
    groups = task.training.groups
    basis = None
    assert isinstance(method, Bootstrap)
    n_units = copies_of(task).sum() if groups is None else len(groups.levels().values)
    if n_units < 2:
        raise refusal(task, "One row, or one group, cannot be resampled. Give more.")
    design = _design_of(task, record)
    is_fragile = design is not None and design.is_fragile
    is_hard = design is not None and design.linear.objective.problem.loss.is_constraint
    has_trace = is_fragile and not is_hard
    refits = _Refits(task, record, budget, TRACE if has_trace else 0.0)
    random = np.random.default_rng([task.spec.seed, 3])
    if (needed := 32e-9 * method.resamples * len(refits.centre)) > task.spec.solve.memory:
        message = f"They would take {needed:,.3g} GB. Use fewer, or raise `solve.memory`."
        raise refusal(task, message, "resamples")
    budget.begin("bootstrap")
    while len(refits.coefficients) + len(refits.failures) < method.resamples and not budget.spent:
        refits.add(resampling_factors(task, random))
        budget.report(None)
        if len(refits.failures) > max(len(refits.coefficients), _LEAST_FITS - 1):
            raise refusal(
                task,
                "Most resamples cannot be fitted. Add a regularizer, or use `conformal`. The "
                f"first: {refits.failures[0]}",
            )
    if len(refits.coefficients) < _LEAST_FITS:
        return None
    if (fitted := record.predictor.expansion) is not None:
        points = task.samples["train"].inputs.matrix
        basis = KernelBasis(
            KernelExpansion.of(fitted.kernel, points, np.arange(len(points)), None, np.zeros(0))
        )
    moves = np.array(refits.coefficients) - refits.centre
    extra_moves = _missing_variation(design, moves, random) if design and is_fragile else None
    freedom = (
        np.array([_freedom_of_units(task)]) if design is None else design.sandwich.model.freedom
    )
    if design is None or extra_moves is None:
        outcomes = observed_outcomes(task, refits.held_out_scores(record), np.ones(1), freedom)
    else:
        moves += extra_moves
        inflation = design.sandwich.model.inflation
        outcomes = observed_outcomes(task, training_scores(task, record), inflation, freedom)
    by_score = np.resize(freedom, scores_in_a_row(record)).tolist()
    draws = SampledPosterior.of(record, refits.centre, moves, 1, basis)
    draws = replace(draws, freedom=by_score if design is None else design.sandwich.freedom)
    is_shrunken = shrunken_entries(task, record) if may_be_shrunken(task) else None
    biased = withheld(task, record, design, is_shrunken)
    draws = replace(draws, unbounded=tuple(biased.places))
    warnings = refits.warnings() + biased.warnings
    if design and extra_moves is None and design.sandwich.has_lone_unit:
        warnings += _lone_unit_warnings(design)
    notes = [f"Percentiles of refits on resampled {'rows' if groups is None else 'groups'}."]
    if is_regularized(task):
        notes.append("They show how the fit varies, and not the regularizer's bias.")
    if extra_moves is not None:
        notes.append("Few of those inform some coefficients, so the refits are spread out further.")
    if outcomes.laws:
        notes.append("New outcomes are taken to scatter as the residuals do.")
    figures = replace(figures, resamples=len(refits.coefficients), notes=notes)
    is_complete = len(refits.coefficients) + len(refits.failures) == method.resamples
    return UncertaintyResult(
        PredictiveDistribution(draws, outcomes), figures, warnings, is_complete
    )
