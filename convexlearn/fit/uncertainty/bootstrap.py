"""`bootstrap`: refits on resampled rows. Features and tuned parameters stay as they were fitted."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.errors import DataError, InfeasibleError, UnboundedError, listing
from convexlearn.fit.driver import Fitter
from convexlearn.fit.formulation import Sample, formulate
from convexlearn.fit.kernel.posing import pose_kernel
from convexlearn.fit.outcome import verdict
from convexlearn.fit.task import Task
from convexlearn.fit.uncertainty.finding import Finding, counts_of, refusal
from convexlearn.fit.uncertainty.gaussian import observed_laws
from convexlearn.fit.uncertainty.landscape import on_all_rows
from convexlearn.in_fold import in_a_fold
from convexlearn.model.machine import Machine
from convexlearn.model.record import Record
from convexlearn.model.scoring import Inputs, scores_of
from convexlearn.model.uncertainty.belief import quietly
from convexlearn.model.uncertainty.distribution import Distribution
from convexlearn.model.uncertainty.figures import Uncertainty
from convexlearn.model.uncertainty.spread import Basis, Draws, parameters_of
from convexlearn.problem.kernel import KernelProblem
from convexlearn.solvers.budget import Budget
from convexlearn.spec.uncertainty import Bootstrap

_LEAST_FITS = 10


def _resampled(task: Task, random: np.random.Generator) -> Array:
    """The factor on each row's weight. Every task keeps its number of rows."""
    counts, groups = counts_of(task), task.training.groups
    if groups is not None:
        codes = groups.levels().codes
        drawn = random.integers(size := codes.max() + 1, size=size)
        return np.bincount(drawn, minlength=size)[codes].astype(float)
    output, factors = task.samples["train"].inputs.output, np.empty(len(counts))
    for rows in [slice(None)] if output is None else (output == c for c in np.unique(output)):
        own = counts[rows]
        factors[rows] = random.multinomial(max(round(own.sum()), 1), own / own.sum()) / own
    return factors


def _on_rows(task: Task, factors: Array) -> Task:
    """Rows repeat only where the loss takes no weights."""
    (matrix, output), y, weight, offset = task.samples["train"]
    if task.spec.loss.sums_over_rows:
        rows, weight = np.flatnonzero(factors), weight * factors
    else:
        rows = np.repeat(np.arange(len(factors)), factors.astype(np.intp))
    output = None if output is None else output[rows]
    has_gap = np.isnan(y[rows]).all(axis=0).any()
    if has_gap or (output is not None and len(np.unique(output)) < task.head.n_outputs):
        raise DataError("An output is left with no rows.")
    inputs = Inputs(matrix[rows] if task.kernel is None else matrix.take(rows), output)
    sample = Sample(inputs, y[rows], weight[rows], offset[rows] if np.ndim(offset) else offset)  # type: ignore[index]
    examples = task.training.take(rows)
    examples = replace(examples, table=quietly(examples.table), weight=sample.weight)
    task = replace(task, training=examples, samples={"train": sample})
    if task.kernel is None:
        posed, coordinates = formulate(task.spec, task.head, sample, task.features, examples.table)
        return replace(task, posed=posed, coordinates=coordinates)
    problem, _, kept_space = pose_kernel(task.spec, task.kernel, task.head, sample, examples.table)
    coordinates = problem.skeleton.coordinates
    return replace(task, posed=problem, coordinates=coordinates, kept_space=kept_space)


class _Refits:
    def __init__(self, task: Task, record: Record, budget: Budget) -> None:
        self.task, self.budget, self.rows = task, budget, task.samples["train"]
        self.lines: list[Array] = []
        self.failures: list[str] = []
        self.design, self.centre = self.rows.inputs.matrix, parameters_of(record)
        # The columns without a penalty that were constant in some resample.
        self.emptied: set[int] = set()
        # Each row's scores, summed over the fits that left it out.
        self.sums, self.times = np.zeros(self.rows.y.shape), np.zeros(len(self.rows.y))
        if isinstance(task.posed, KernelProblem):
            self.design = task.posed.gram
            self.centre = np.append(record.intercept, on_all_rows(task, record))

    def add(self, factors: Array) -> None:
        whole, k = self.task, self.task.head.n_outputs
        try:
            with in_a_fold(), self.budget.nested():
                task = _on_rows(whole, factors)
                outcome = Fitter(self.budget).outcome(task)
        except (DataError, InfeasibleError, UnboundedError) as error:
            self.failures.append(str(error))
            return
        if (status := verdict(outcome, whole.spec.solve, self.budget))[0] != "optimal":
            self.failures += status[1][:1] * (not self.budget.spent)
            return
        coef = np.asarray(outcome.coef)
        if outcome.machine is not None:
            coef = np.zeros((len(factors), k))
            places = np.searchsorted(self.rows.inputs.matrix.rows, outcome.machine.support.rows)
            np.add.at(coef, places, np.reshape(outcome.coef, (-1, k)))
            coef = coef[:, 0] if whole.head.kind == "single" else coef
        else:
            norms = sum(block.operator.column_norms for block in task.problem.blocks)
            self.emptied.update(np.flatnonzero(task.problem.free_columns & (norms == 0)).tolist())
        self.lines.append(np.append(outcome.intercept, coef))
        inputs, left = self.rows.inputs._replace(matrix=self.design), factors == 0
        scores = scores_of(whole.head, inputs, coef, outcome.intercept, self.rows.offset)
        self.sums[left] += scores[left]
        self.times += left

    def held_out_scores(self, record: Record) -> Array:
        """The fit's own, on a row that every resample had."""
        own = record.scores_at(self.rows.inputs, self.rows.offset)
        return np.where(self.times > 0, self.sums.T / self.times, own.T).T

    def warnings(self) -> list[str]:
        found = []
        if self.failures:
            found.append(
                f"{len(self.failures):,} resample(s) could not be fitted and are left out, so the "
                f"intervals may be too narrow. The first: {self.failures[0]}"
            )
        if self.emptied:
            names = listing(self.task.names_of(np.array(sorted(self.emptied))))
            found.append(
                f"In some resamples {names} did not vary, and got the coefficient zero. Their "
                "intervals are not to be trusted. Merge rare levels, or add a regularizer."
            )
        return found


def bootstrap(task: Task, record: Record, figures: Uncertainty, budget: Budget) -> Finding | None:
    method, groups, basis = task.spec.uncertainty, task.training.groups, None
    assert isinstance(method, Bootstrap)
    refits, random = _Refits(task, record, budget), np.random.default_rng([task.spec.seed, 3])
    if (needed := 32e-9 * method.resamples * len(refits.centre)) > task.spec.solve.memory:
        message = f"They would take {needed:,.3g} GB. Use fewer, or raise `solve.memory`."
        raise refusal(task, message, "resamples")
    if (counts_of(task).sum() if groups is None else len(groups.levels().values)) < 2:
        raise refusal(task, "One row, or one group, cannot be resampled. Give more.")
    budget.begin("bootstrap")
    while len(refits.lines) + len(refits.failures) < method.resamples and not budget.spent:
        refits.add(_resampled(task, random))
        budget.report(None)
        if len(refits.failures) > max(len(refits.lines), _LEAST_FITS - 1):
            raise refusal(
                task,
                "Most resamples cannot be fitted. Add a regularizer, or use `conformal`. The "
                f"first: {refits.failures[0]}",
            )
    if len(refits.lines) < _LEAST_FITS:
        return None
    if (own := record.machine) is not None:
        points = task.samples["train"].inputs.matrix
        basis = Basis(Machine.of(own.kernel, points, np.arange(len(points)), None, np.zeros(0)))
    draws = Draws.of(record, refits.centre, np.array(refits.lines) - refits.centre, 1, basis)
    laws = observed_laws(task, refits.held_out_scores(record), 1.0)
    notes = [f"Percentiles of refits on resampled {'rows' if groups is None else 'groups'}."]
    notes += ["They show how the fit varies, and not the regularizer's bias."] * any(
        each.strength for each in task.spec.regularizer
    )
    notes += ["New outcomes are taken to scatter as the left-out rows did."] * bool(laws)
    figures = replace(figures, resamples=len(refits.lines), notes=notes)
    is_complete = len(refits.lines) + len(refits.failures) == method.resamples
    return Finding(Distribution(draws, laws), figures, refits.warnings(), is_complete)
