"""A task's objective and constraints, in mathematics."""

import re

from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import listing
from convexlearn.features.expanded import Expanded
from convexlearn.kernels.combined import MultipleKernel


def statement_of(task: CompiledTask) -> Statement:
    spec = task.spec
    costs = [regularizer.formula() for regularizer in spec.regularizer]
    constraints = [constraint.formula() for constraint in spec.constraints]
    if spec.loss.ordered_variants():
        constraints.insert(0, "z rises with τ in every row")
    if isinstance(spec.kernel, MultipleKernel):
        price = spec.kernel.selection
        costs += [f"{price:g}·Σμ"] if price else []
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
    loss = task.spec.loss
    weight = task.training.weight
    schema = task.schema
    parts = task.distributed_rows["train"] if task.distributed_rows else None
    weighted = parts.is_weighted if parts else bool((weight != 1).any())
    weighted = weighted or task.spec.outputs.class_weight is not None
    summed = parts.total_weight if parts else weight.sum()
    by_output = schema.kind == "targets" or (
        schema.kind == "classes" and loss.across_classes == "never"
    )
    by_output = by_output and not task.spec.structure
    total = f"Σᵢ{'ₖ' * by_output} {'weightᵢ·' * weighted}{loss.formula()}"
    total = total if loss.sums_over_rows else loss.formula()
    divisor = "Σ weight" if task.spec.outputs.class_weight or task.spec.structure else f"{summed:g}"
    return f"(1/{divisor})·{total}" if loss.reduction == "mean" else total


_SCORES = {"single": "x·w", "tasks": "x·W[:, task]", "matrix": "W[row, column]"}


def _notation(task: CompiledTask) -> list[str]:
    schema = task.schema
    loss = task.spec.loss
    score = f"z = {_SCORES.get(schema.kind, 'x·W')}" + " + b" * task.spec.intercept
    score += " + offset" * bool(task.training.offset)
    target = f"y = {', '.join(each.name for each in task.training.targets[:8])}"
    target += ", …" * (len(task.training.targets) > 8)
    low, high = loss.class_codes() or (-1, 1)
    derived = {"m": "m = y·z", "r": "r = z − y"}
    if schema.two_classes is not None:
        negative, positive = schema.two_classes.negative_and_positive()
        target = f"y = {high:g} for {positive!r} and {low:g} for {negative!r}"
    elif schema.kind == "classes" and loss.across_classes == "never":
        target = f"y = {high:g} for the row's class and {low:g} for each other"
    elif schema.kind == "classes":
        derived["m"] = "m = z_y − zₖ for each other class k"
    symbols = re.findall("[a-z]+", loss.formula())
    notes = [score, *(text for symbol, text in derived.items() if symbol in symbols), target]
    if kernel := task.kernel or task.spec.kernel:
        notes.append(f"x is mapped so that inner products are {kernel.formula()}")
    for part in task.features.parts:
        if isinstance(part, Expanded):
            steps = " then ".join(step.type for step in part.steps)
            notes.append(f"{listing(part.columns, most=4)} expanded by {steps}")
    if task.features.deviations is not None and task.spec.regularizer:
        notes.append("and regularizers see standardised w")
    return notes
