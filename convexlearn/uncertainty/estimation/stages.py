"""A fit with `uncertainty`: hold rows apart, tune, search, solve, and then measure."""

from collections.abc import Callable
from dataclasses import replace

from convexlearn import clock
from convexlearn.compiler.inputs.examples import Examples
from convexlearn.compiler.records import solve_task, solving
from convexlearn.compiler.task import Task
from convexlearn.model.record import Record
from convexlearn.progress import Progress
from convexlearn.solvers.budget import Budget
from convexlearn.spec.uncertainty import GaussianProcess
from convexlearn.uncertainty.estimation.bootstrap import bootstrap
from convexlearn.uncertainty.estimation.calibration import calibrated, held_apart
from convexlearn.uncertainty.estimation.finding import Finding, estimates_of, with_weights_told
from convexlearn.uncertainty.estimation.gaussian import laplace
from convexlearn.uncertainty.estimation.metrics import belief_metrics
from convexlearn.uncertainty.estimation.predictive import predictive
from convexlearn.uncertainty.estimation.process import choose, gaussian_process
from convexlearn.uncertainty.estimation.sampling import mcmc
from convexlearn.uncertainty.estimation.search_space import at_chosen
from convexlearn.uncertainty.estimation.standard_errors import standard_errors
from convexlearn.uncertainty.estimation.suitability import require_suitable
from convexlearn.uncertainty.prediction.figures import Uncertainty

Listener = Callable[[Progress], None] | None


def fitted_with_uncertainty(
    task: Task, tune: Callable[[Task], Task], listener: Listener, keep_after: float
) -> tuple[Task, Record]:
    method, started = task.spec.uncertainty, clock.now()
    assert method is not None
    require_suitable(task, method)
    task, apart = held_apart(task)
    # Tuning may choose what the method does not suit.
    if (tuned := tune(task)) is not task:
        require_suitable(task := tuned, method)
    figures, is_complete = Uncertainty(method.type, method.level), True
    if isinstance(method, GaussianProcess) and method.searched:
        budget = _budget(task, started, 0.5, listener)
        with solving(None, budget, keep_after):
            chosen, notes = choose(task, budget)
        warnings = []
        if not (is_complete := not budget.spent):
            warnings.append(
                f"{_stop(budget)}: the search for the marginal likelihood is unfinished."
            )
        task, figures = at_chosen(task, chosen), replace(figures, chosen=chosen, notes=notes)
        timings = task.timings | {"tune": clock.now() - started}
        task = replace(task, warnings=task.warnings + warnings, timings=timings)
    record = solve_task(task, listener, keep_after)
    budget, solved = _budget(task, started, 1.0, listener), clock.now()
    # The time that the fit took counts, or an early Ctrl-C would lose it.
    with solving(None, budget, keep_after - (solved - started)):
        record = _measured(task, record, figures, apart, budget)
    result = record.result
    timings = result.timings | {"uncertainty": clock.now() - solved}
    result = replace(result, timings=timings, status=result.status if is_complete else "limit")
    return task, replace(record, result=result)


def _budget(task: Task, started: float, share: float, listener: Listener) -> Budget:
    limit = task.spec.solve.time_limit
    return Budget(limit and share * (limit - (clock.now() - started)), listener)


def _stop(budget: Budget) -> str:
    return "Interrupted" if budget.interrupted else "Stopped at the time limit"


_METHODS: dict[str, Callable[[Task, Record, Uncertainty, Budget], Finding | None]] = {
    "predictive": predictive,
    "gaussian_process": gaussian_process,
    "laplace": laplace,
    "mcmc": mcmc,
    "standard_errors": standard_errors,
    "bootstrap": bootstrap,
}


def found_at(task: Task, record: Record, budget: Budget) -> Finding | None:
    """Run the spec's method, which must not be `conformal`, at a fit that is already made."""
    method = task.spec.uncertainty
    assert method is not None
    require_suitable(task, method)
    return _METHODS[method.type](task, record, Uncertainty(method.type, method.level), budget)


def _found(
    task: Task, record: Record, figures: Uncertainty, apart: Examples | None, budget: Budget
) -> Finding | None:
    """Calibration is valid for any model. All else rests on a fit that was not cut short."""
    if apart is not None:
        return with_weights_told(task, calibrated(task, record, figures, apart))
    result = record.result
    if result.status == "limit" and not (result.gap or 0.0) <= result.tolerance:
        return None
    found = _METHODS[figures.method](task, record, figures, budget)
    return found and with_weights_told(task, found)


def _measured(
    task: Task, record: Record, figures: Uncertainty, apart: Examples | None, budget: Budget
) -> Record:
    result, method = record.result, figures.method
    if (found := _found(task, record, figures, apart, budget)) is None:
        said = f"The fit ended before `{method}` had a result, so the model has no uncertainty."
        return replace(
            record, result=replace(result, status="limit", warnings=[*result.warnings, said])
        )
    record, figures = replace(record, belief=found.belief), found.figures
    figures = replace(figures, coefficients=figures.coefficients or estimates_of(record, figures))
    warnings = [*result.warnings, *found.warnings]
    if not found.is_complete:
        warnings.append(f"{_stop(budget)}: `{method}` keeps what it had so far.")
    status = result.status if found.is_complete else "limit"
    result = replace(result, uncertainty=figures, status=status, warnings=warnings)
    record, samples = replace(record, result=result), {"train": task.training, "test": task.test}
    metrics = {
        name: result.metrics[name] | belief_metrics(record, examples, task.samples[name].y)
        for name, examples in samples.items()
        if examples is not None
    }
    return replace(record, result=replace(result, metrics=metrics))
