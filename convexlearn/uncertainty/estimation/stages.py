"""A fit with `uncertainty`: hold rows apart, tune, search, solve, and then measure."""

from collections.abc import Callable
from dataclasses import replace

from convexlearn import clock
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.solve_run import solve_conditions
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.progress import Progress
from convexlearn.solvers.budget import Budget
from convexlearn.spec.uncertainty import GaussianProcess
from convexlearn.uncertainty.estimation.bootstrap import bootstrap
from convexlearn.uncertainty.estimation.conformal import calibrated, split_calibration_rows
from convexlearn.uncertainty.estimation.gaussian_process import (
    choose_hyperparameters,
    gaussian_process,
)
from convexlearn.uncertainty.estimation.laplace import laplace
from convexlearn.uncertainty.estimation.mcmc import mcmc
from convexlearn.uncertainty.estimation.metrics import uncertainty_metrics
from convexlearn.uncertainty.estimation.predictive import predictive
from convexlearn.uncertainty.estimation.result import (
    UncertaintyResult,
    estimates_of,
    with_weight_note,
)
from convexlearn.uncertainty.estimation.search_space import at_chosen
from convexlearn.uncertainty.estimation.standard_errors import standard_errors
from convexlearn.uncertainty.estimation.suitability import require_suitable

Listener = Callable[[Progress], None] | None


class UncertaintyStages:
    """What a method does before and after the solve, within one time limit."""

    def __init__(self, task: CompiledTask, listener: Listener, keep_after: float) -> None:
        assert task.spec.uncertainty is not None
        self._method = task.spec.uncertainty
        self._listener = listener
        self._keep_after = keep_after
        self._started = clock.now()
        self._figures = Uncertainty(self._method.type, self._method.level)
        self._is_complete = True
        require_suitable(task, self._method)
        self.on_fitted_rows, self._calibration_rows = split_calibration_rows(task)

    def choose_parameters(self, task: CompiledTask) -> CompiledTask:
        """Return the task at the values that any marginal likelihood chooses."""
        method = self._method
        if task is not self.on_fitted_rows:
            # Tuning may have chosen what the method does not suit.
            require_suitable(task, method)
        if not isinstance(method, GaussianProcess) or not method.searched:
            return task
        budget = _budget(task, self._started, 0.5, self._listener)
        with solve_conditions(None, budget, self._keep_after):
            chosen, notes = choose_hyperparameters(task, budget)
        self._is_complete = not budget.spent
        self._figures = replace(self._figures, chosen=chosen, notes=notes)
        task = at_chosen(task, chosen)
        warnings = task.warnings.copy()
        if budget.spent:
            warnings.append(
                f"{_cause_of_stop(budget)}: the search for the marginal likelihood is unfinished."
            )
        timings = task.timings | {"tune": clock.now() - self._started}
        return replace(task, warnings=warnings, timings=timings)

    def measure(self, task: CompiledTask, record: ModelState) -> ModelState:
        """Return the model with its uncertainty."""
        solved = clock.now()
        budget = _budget(task, self._started, 1.0, self._listener)
        # The time that the fit took counts, or an early Ctrl-C would lose it.
        with solve_conditions(None, budget, self._keep_after - (solved - self._started)):
            record = _with_uncertainty(task, record, self._figures, self._calibration_rows, budget)
        timings = record.result.timings | {"uncertainty": clock.now() - solved}
        status = record.result.status if self._is_complete else "limit"
        return replace(record, result=replace(record.result, timings=timings, status=status))


def _budget(task: CompiledTask, started: float, fraction: float, listener: Listener) -> Budget:
    """Return a budget of this fraction of what is left of the time limit."""
    limit = task.spec.solve.time_limit
    return Budget(limit and fraction * (limit - (clock.now() - started)), listener)


def _cause_of_stop(budget: Budget) -> str:
    return "Interrupted" if budget.interrupted else "Stopped at the time limit"


_METHODS: dict[
    str, Callable[[CompiledTask, ModelState, Uncertainty, Budget], UncertaintyResult | None]
] = {
    "predictive": predictive,
    "gaussian_process": gaussian_process,
    "laplace": laplace,
    "mcmc": mcmc,
    "standard_errors": standard_errors,
    "bootstrap": bootstrap,
}


def estimate_at_fit(
    task: CompiledTask, record: ModelState, budget: Budget
) -> UncertaintyResult | None:
    """Run the spec's method, which must not be `conformal`, at a fit that is already made."""
    method = task.spec.uncertainty
    assert method is not None
    require_suitable(task, method)
    return _METHODS[method.type](task, record, Uncertainty(method.type, method.level), budget)


def _estimate(
    task: CompiledTask,
    record: ModelState,
    figures: Uncertainty,
    calibration_rows: Dataset | None,
    budget: Budget,
) -> UncertaintyResult | None:
    """Run the method, and return None if it has no result.

    Calibration is valid for any model. All else rests on a fit that was not cut short.
    """
    if calibration_rows is not None:
        return with_weight_note(task, calibrated(task, record, figures, calibration_rows))
    result = record.result
    if result.status == "limit" and not (result.gap or 0.0) <= result.tolerance:
        return None
    estimate = _METHODS[figures.method](task, record, figures, budget)
    return estimate and with_weight_note(task, estimate)


def _with_uncertainty(
    task: CompiledTask,
    record: ModelState,
    figures: Uncertainty,
    calibration_rows: Dataset | None,
    budget: Budget,
) -> ModelState:
    """Return the model with the method's result, its warnings and its metrics."""
    result = record.result
    method = figures.method
    if (estimate := _estimate(task, record, figures, calibration_rows, budget)) is None:
        warning = f"The fit ended before `{method}` had a result, so the model has no uncertainty."
        return replace(
            record, result=replace(result, status="limit", warnings=[*result.warnings, warning])
        )
    record = replace(record, uncertainty_model=estimate.uncertainty_model)
    figures = estimate.figures
    figures = replace(figures, coefficients=figures.coefficients or estimates_of(record, figures))
    warnings = [*result.warnings, *estimate.warnings]
    if not estimate.is_complete:
        warnings.append(f"{_cause_of_stop(budget)}: `{method}` keeps what it had so far.")
    status = result.status if estimate.is_complete else "limit"
    result = replace(result, uncertainty=figures, status=status, warnings=warnings)
    record = replace(record, result=result)
    samples = {"train": task.training, "test": task.test}
    metrics = {
        name: result.metrics[name] | uncertainty_metrics(record, examples, task.samples[name].y)
        for name, examples in samples.items()
        if examples is not None
    }
    return replace(record, result=replace(result, metrics=metrics))
