"""From an optimal outcome to `result.duals`."""

from dataclasses import replace

from convexlearn.arrays import Array
from convexlearn.compiler.capabilities import HasDuals
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.model.duals import Duals, ExampleDuals, InactiveSet, ShadowPrice
from convexlearn.model.state import ModelState
from convexlearn.sensitivity.examples import cleaned_loss_duals, example_duals
from convexlearn.sensitivity.inactive import inactive_set
from convexlearn.sensitivity.prices import kernel_prices, linear_prices, ordering_prices
from convexlearn.sensitivity.term_duals import term_dual
from convexlearn.sensitivity.uniqueness import uniqueness_by_key


def with_duals(
    task: CompiledTask, outcome: SolveResult, record: ModelState, scores: Array
) -> ModelState:
    """Return the model with `result.duals`, if it is optimal and its family has duals to read.

    `scores` are those of the training rows.
    """
    if record.result.status != "optimal" or not isinstance(task, HasDuals):
        return record
    if (view := task.dual_view(outcome)) is None:
        return record
    problem, terms, spectrum = view
    solution = outcome.certificate.solution
    objective = record.result.objective
    is_explicit = task.explicit is not None
    pairs = zip(terms, solution.duals[len(problem.blocks) :], strict=True)
    term_duals = [term_dual(problem, t, t.at(solution.w), alpha, objective) for t, alpha in pairs]
    loss_duals = cleaned_loss_duals(task, problem, outcome.duals["loss"], scores)
    uniqueness = uniqueness_by_key(problem, loss_duals.at_kink, term_duals) if is_explicit else None

    def unique(origin: str) -> bool | None:
        if origin == "loss" and problem.loss.has_gradient:
            return True
        return None if uniqueness is None else uniqueness.get(origin, True)

    examples, arrays = example_duals(
        task, problem.per_output, loss_duals, outcome.duals["loss"], scores, unique("loss")
    )
    prices = list[ShadowPrice]()
    inactive = None
    if is_explicit:
        prices = list(linear_prices(task, term_duals, solution.w, unique))
        inactive, shares = inactive_set(task, term_duals, unique)
        arrays |= shares
    elif spectrum is not None:
        prices = kernel_prices(task, *spectrum, objective)
    prices += ordering_prices(term_duals, unique)
    duals = Duals(examples, prices, inactive, _notes(examples, prices, inactive))
    return replace(record, duals=record.duals | arrays, result=replace(record.result, duals=duals))


def _notes(
    examples: ExampleDuals, prices: list[ShadowPrice], inactive: InactiveSet | None
) -> list[str]:
    """Return a sentence for each part whose figures may not be unique."""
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
    if inactive is not None and inactive.unique is False:
        notes.append(
            "The shares may not be unique. A feature stays out above its strength, but may need "
            "a lower one to enter."
        )
    return notes
