"""From an optimal outcome to `result.duals`."""

from collections.abc import Callable
from typing import cast

from convexlearn.arrays import Array
from convexlearn.compiler.capabilities import DualView, HasDuals
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.model.deferred import deferred
from convexlearn.model.duals import Duals, ExampleDuals, InactiveSet, ShadowPrice
from convexlearn.problem.terms import ORDERING
from convexlearn.sensitivity.examples import TrainingRows, cleaned_loss_duals, example_duals
from convexlearn.sensitivity.inactive import Coefficients, inactive_set
from convexlearn.sensitivity.term_duals import TermDual, term_dual
from convexlearn.sensitivity.uniqueness import uniqueness_by_key


def duals_of(
    task: CompiledTask, outcome: SolveResult, scores: Array, may_wait: bool
) -> Duals | None:
    """Return `result.duals` for an optimal outcome, or None if its family has no duals to read.

    `scores` are those of the training rows. If it `may_wait`, all that needs no features is
    `deferred`.
    """
    # Python remembers the answer for a class, and would look at every method of an instance.
    if not issubclass(type(task), HasDuals):
        return None
    if (view := cast(HasDuals, task).dual_view(outcome)) is None:
        return None
    problem, terms, _ = view
    solution = outcome.certificate.solution
    objective = outcome.certificate.objective
    saved = outcome.duals["loss"]
    is_explicit = task.explicit is not None
    pairs = zip(terms, solution.duals[len(problem.blocks) :], strict=True)
    term_duals = [term_dual(problem, t, t.at(solution.w), alpha, objective) for t, alpha in pairs]
    loss_duals = cleaned_loss_duals(task, problem, saved, scores)
    uniqueness = uniqueness_by_key(problem, loss_duals.at_kink, term_duals) if is_explicit else None
    is_loss_smooth = problem.loss.has_gradient

    def unique(origin: str) -> bool | None:
        if origin == "loss" and is_loss_smooth:
            return True
        return None if uniqueness is None else uniqueness.get(origin, True)

    prices = _prices(task, view, outcome, term_duals, unique)
    coefficients = None
    if is_explicit:
        n_outputs = task.schema.n_outputs
        coefficients = Coefficients(task.spec, task.features, task.coordinates, n_outputs)
    rows = task.samples["train"]
    table = task.training.table
    places = table.without_values() if may_wait else None
    # The targets may be the user's own array.
    y = rows.y if places is None else rows.y.copy()
    training = TrainingRows(
        task.spec.loss, task.schema, places or table, y, rows.inputs.output, scores
    )
    design = problem.per_output

    def describe() -> Duals:
        examples, arrays = example_duals(training, design, loss_duals, saved, unique("loss"))
        inactive = None
        if coefficients is not None:
            inactive, shares = inactive_set(coefficients, term_duals, unique)
            arrays |= shares
        duals = Duals(examples, prices, inactive, notes_on(examples, prices, inactive))
        duals.attach({"loss": saved} | arrays)
        return duals

    return describe() if places is None else deferred(describe)


def _prices(
    task: CompiledTask,
    view: DualView,
    outcome: SolveResult,
    term_duals: list[TermDual],
    unique: Callable[[str], bool | None],
) -> list[ShadowPrice]:
    """Return the shadow prices of the spec's constraints, and of any order among the outputs."""
    if not task.spec.constraints and not any(each.term.origin == ORDERING for each in term_duals):
        return []
    from convexlearn.sensitivity.prices import kernel_prices, linear_prices, ordering_prices

    certificate = outcome.certificate
    prices = list[ShadowPrice]()
    if task.explicit is not None:
        prices = list(linear_prices(task, term_duals, certificate.solution.w, unique))
    elif view.spectrum is not None:
        prices = kernel_prices(task, *view.spectrum, certificate.objective)
    return prices + ordering_prices(term_duals, unique)


def notes_on(
    examples: ExampleDuals | None, prices: list[ShadowPrice], inactive: InactiveSet | None
) -> list[str]:
    """Return a sentence for each part whose figures may not be unique."""
    notes = []
    if examples is not None and examples.unique is False and examples.pulling:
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
