"""A task's objective and constraints, in mathematics."""

import re
from collections.abc import Iterator

from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import listing
from convexlearn.features.crossed import Crossed, encoder_of
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import FeaturePart
from convexlearn.kernels.combined import MultipleKernel

_MOST_TARGETS = 8
_SCORES = {"single": "x·w", "tasks": "x·W[:, task]", "matrix": "W[row, column]"}


def statement_of(task: CompiledTask) -> Statement:
    """Return what the spec's components say of themselves, as the task's family amends it."""
    spec = task.spec
    costs = [regularizer.formula() for regularizer in spec.regularizer]
    constraints = [constraint.formula() for constraint in spec.constraints]
    if spec.loss.ordered_variants():
        constraints.insert(0, "z rises with τ in every row")
    if isinstance(spec.kernel, MultipleKernel):
        price = spec.kernel.selection
        if price:
            costs.append(f"{price:g}·Σμ")
        constraints.append("μ ≥ 0 and Σμ = 1" if price is None else "0 ≤ μ ≤ 1")
    if not spec.loss.is_constraint:
        costs.insert(0, _loss_formula(task))
    elif spec.structure:
        constraints.insert(0, "s(y) − s(ŷ) ≥ Δ(y, ŷ) for every example and output ŷ")
    else:
        constraints.insert(0, f"{spec.loss.formula()} in every row")
    usual = Statement(" + ".join(costs) or "0", constraints, _notation(task))
    return task.describe(usual)


def _loss_formula(task: CompiledTask) -> str:
    """Return the loss over all the rows, with its weights and any divisor."""
    spec = task.spec
    loss = spec.loss
    if task.distributed_rows:
        rows = task.distributed_rows["train"]
        is_weighted = rows.is_weighted
        total_weight = rows.total_weight
    else:
        is_weighted = bool((task.training.weight != 1).any())
        total_weight = task.training.weight.sum()
    formula = _row_formula(task)
    if loss.sums_over_rows:
        if is_weighted or spec.outputs.class_weight is not None:
            formula = f"weightᵢ·{formula}"
        is_one_against_rest = task.schema.kind == "classes" and loss.across_classes == "never"
        is_by_output = (task.schema.kind == "targets" or is_one_against_rest) and not spec.structure
        formula = f"Σᵢₖ {formula}" if is_by_output else f"Σᵢ {formula}"
    if loss.reduction != "mean":
        return formula
    divisor = "Σ weight" if spec.outputs.class_weight or spec.structure else f"{total_weight:g}"
    return f"(1/{divisor})·{formula}"


def _row_formula(task: CompiledTask) -> str:
    """Return the loss of one row, in the form that suits its target."""
    loss = task.spec.loss
    has_shares = loss.takes_shares and task.schema.classes is None and bool(task.training.targets)
    return loss.formula_of_shares() if has_shares else loss.formula()


def _notation(task: CompiledTask) -> list[str]:
    """Return a clause for each symbol that the objective uses."""
    schema = task.schema
    loss = task.spec.loss
    score = f"z = {_SCORES.get(schema.kind, 'x·W')}"
    if task.spec.intercept:
        score += " + b"
    if task.training.offset:
        score += " + offset"
    if task.spec.data.exposure:
        score += f" + log({task.spec.data.exposure})"
    names = [each.name for each in task.training.targets]
    if len(names) > _MOST_TARGETS:
        names[_MOST_TARGETS:] = ["…"]
    target = f"y = {', '.join(names)}"
    low, high = loss.class_codes() or (-1, 1)
    derived = {"m": "m = y·z", "r": "r = z − y"}
    if task.training.follow_up:
        roles = (f"{key} = {column.name}" for key, column in task.training.follow_up.items())
        target = ", ".join([f"time = {names[0]}", *roles])
    elif schema.levels:
        target += f", in the order {listing(schema.levels)}"
    elif schema.two_classes is not None:
        negative, positive = schema.two_classes.negative_and_positive()
        target = f"y = {high:g} for {positive!r} and {low:g} for {negative!r}"
    elif schema.kind == "classes" and loss.across_classes == "never":
        target = f"y = {high:g} for the row's class and {low:g} for each other"
    elif schema.kind == "classes":
        derived["m"] = "m = z_y − zₖ for each other class k"
    symbols = re.findall("[a-z]+", _row_formula(task))
    notes = [score, *(text for symbol, text in derived.items() if symbol in symbols), target]
    if kernel := task.kernel or task.spec.kernel:
        notes.append(f"x is mapped so that inner products are {kernel.formula()}")
    notes += dict.fromkeys(note for part in task.features.parts for note in _notes_on(part))
    if task.features.deviations is not None and task.spec.regularizer:
        notes.append("and regularizers see standardised w")
    return notes


def _notes_on(part: FeaturePart) -> Iterator[str]:
    """Yield a clause for each thing that is done to a part's columns."""
    if isinstance(part, Crossed):
        for factor in part.factors:
            yield from _notes_on(factor)
        yield " by ".join(listing(factor.columns, most=4) for factor in part.factors)
        return
    encoder = encoder_of(part)
    if encoder.logs:
        yield f"{listing([*encoder.logs], most=4)} in logarithms"
    for column, bands in encoder.bands.items():
        yield f"{column!r} cut into {len(bands.names):,} bands"
    if isinstance(part, Expanded):
        steps = " then ".join(step.type for step in part.steps)
        yield f"{listing(part.columns, most=4)} expanded by {steps}"
