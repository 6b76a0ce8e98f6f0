"""From an optimal outcome to `result.duals`."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.outcome import Outcome
from convexlearn.compiler.task import Task
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.completion.problem import Completion
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.model.duals import Duals, Pulls, ShadowPrice, Unused
from convexlearn.model.record import Record
from convexlearn.sensitivity.prices import kernel_prices, linear_prices, ordering_prices
from convexlearn.sensitivity.pulls import pulls_of, settled
from convexlearn.sensitivity.sides import side_of
from convexlearn.sensitivity.uniqueness import doubtful
from convexlearn.sensitivity.unused import unused_of


def with_duals(task: Task, outcome: Outcome, record: Record, scores: Array) -> Record:
    """`scores` are the training rows'."""
    posed, solution, objective = task.posed, outcome.certificate.solution, record.result.objective
    if record.result.status != "optimal" or isinstance(posed, StructuredProblem | Bespoke):
        return record
    if isinstance(posed, KernelProblem | Boosting):
        assert outcome.products is not None
        problem = posed.skeleton.problem
        terms = problem.penalties and posed.skeleton.given(outcome.products).penalties
    else:
        problem = posed.scalar if isinstance(posed, Completion) else posed
        terms = problem.penalties
    pairs = zip(terms, solution.duals[len(problem.blocks) :], strict=True)
    sides = [side_of(problem, t, t.at(solution.w), alpha, objective) for t, alpha in pairs]
    found = settled(task, problem, outcome.duals["loss"], scores)
    doubts = doubtful(problem, found.held, sides) if problem is posed else None

    def unique(origin: str) -> bool | None:
        if origin == "loss" and problem.loss.has_gradient:
            return True
        return None if doubts is None else doubts.get(origin, True)

    examples, arrays = pulls_of(
        task, problem.per_output, found, outcome.duals["loss"], scores, unique("loss")
    )
    prices, unused = list[ShadowPrice](), None
    if problem is posed:
        prices = list(linear_prices(task, sides, solution.w, unique))
        unused, shares = unused_of(task, sides, unique)
        arrays |= shares
    elif isinstance(posed, KernelProblem) and task.spec.constraints:
        assert outcome.machine is not None and outcome.products is not None
        work = -float(np.vdot(posed.skeleton.on_scores(solution.duals), outcome.products))
        prices = kernel_prices(task, outcome.machine.spectrum, work, objective)
    prices += ordering_prices(sides, unique)
    duals = Duals(examples, prices, unused, _notes(examples, prices, unused))
    return replace(record, duals=record.duals | arrays, result=replace(record.result, duals=duals))


def _notes(examples: Pulls, prices: list[ShadowPrice], unused: Unused | None) -> list[str]:
    notes = []
    if examples.unique is False and examples.pulling:
        notes.append(
            "The pulls may not be unique: rows at a kink of the loss are repeated or depend on "
            "each other, so they can share their pull in other ways."
        )
    if keys := dict.fromkeys(each.key for each in prices if each.unique is False):
        notes.append(
            f"The price of {' and '.join(keys)} may not be unique, since something else holds the "
            "same coefficients. Tightening costs at least this much, and loosening gains at most."
        )
    if unused is not None and unused.unique is False:
        notes.append(
            "The shares may not be unique. A feature stays out above its strength, but may need "
            "a lower one to enter."
        )
    return notes
