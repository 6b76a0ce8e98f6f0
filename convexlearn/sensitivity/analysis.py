"""From an optimal outcome to `result.duals`."""

from dataclasses import replace

from convexlearn.arrays import Array
from convexlearn.compiler.capabilities import HasDuals
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.model.duals import Duals, ExampleDuals, InactiveSet, ShadowPrice
from convexlearn.model.state import ModelState
from convexlearn.sensitivity.examples import pulls_of, settled
from convexlearn.sensitivity.inactive import unused_of
from convexlearn.sensitivity.prices import kernel_prices, linear_prices, ordering_prices
from convexlearn.sensitivity.term_duals import side_of
from convexlearn.sensitivity.uniqueness import doubtful


def with_duals(
    task: CompiledTask, outcome: SolveResult, record: ModelState, scores: Array
) -> ModelState:
    """`scores` are the training rows'."""
    if record.result.status != "optimal" or not isinstance(task, HasDuals):
        return record
    if (view := task.dual_view(outcome)) is None:
        return record
    problem, terms, spectrum = view
    solution = outcome.certificate.solution
    objective = record.result.objective
    is_explicit = task.explicit is not None
    pairs = zip(terms, solution.duals[len(problem.blocks) :], strict=True)
    sides = [side_of(problem, t, t.at(solution.w), alpha, objective) for t, alpha in pairs]
    found = settled(task, problem, outcome.duals["loss"], scores)
    doubts = doubtful(problem, found.held, sides) if is_explicit else None

    def unique(origin: str) -> bool | None:
        if origin == "loss" and problem.loss.has_gradient:
            return True
        return None if doubts is None else doubts.get(origin, True)

    examples, arrays = pulls_of(
        task, problem.per_output, found, outcome.duals["loss"], scores, unique("loss")
    )
    prices = list[ShadowPrice]()
    unused = None
    if is_explicit:
        prices = list(linear_prices(task, sides, solution.w, unique))
        unused, shares = unused_of(task, sides, unique)
        arrays |= shares
    elif spectrum is not None:
        prices = kernel_prices(task, *spectrum, objective)
    prices += ordering_prices(sides, unique)
    duals = Duals(examples, prices, unused, _notes(examples, prices, unused))
    return replace(record, duals=record.duals | arrays, result=replace(record.result, duals=duals))


def _notes(
    examples: ExampleDuals, prices: list[ShadowPrice], unused: InactiveSet | None
) -> list[str]:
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
