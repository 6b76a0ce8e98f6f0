"""An explicit problem at another strength of one regularizer, on the data as they already are.

The problems share their blocks and operators, and all that solvers have kept on those.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convexlearn.compiler.family import ExplicitTask
from convexlearn.compiler.formulation import penalty_parts
from convexlearn.compiler.named_coefficients import NamedCoefficients
from convexlearn.errors import dotted
from convexlearn.functions.base import Function
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.balance import initial_scale
from convexlearn.problem.terms import Problem, Term
from convexlearn.spec.spec import Spec

# Columns are scaled to suit the penalties. That is done anew once it is off by this factor.
_DRIFT = 256.0
# What a problem has worked out from its operators alone.
_SAME_AT_ANY_STRENGTH = ("free_columns", "coupling_rows", "units", "n_rows", "memo")


def with_penalties(problem: Problem, penalties: tuple[Term, ...]) -> Problem:
    """Return the problem with other penalties, which have the operators that its own have."""
    twin = replace(problem, penalties=penalties)
    known = vars(problem)
    vars(twin).update((name, known[name]) for name in _SAME_AT_ANY_STRENGTH if name in known)
    return twin


def times(function: Function, factor: float) -> Function | None:
    """Return a multiple of a function, or None if it must be built anew from its component."""
    if isinstance(function, Piecewise):
        return Piecewise(*function.pieces, weight=factor)
    if isinstance(function, OfNorm):
        return OfNorm(function.norm, Piecewise(*function.outer.pieces, weight=factor))
    return None


def at_strength(base: ExplicitTask, latest: Problem, index: int, spec: Spec) -> Problem | None:
    """Return the problem at the strength in `spec`, or None if it must be formulated anew.

    `latest` is that of `base` at any strength, and hands on what it has worked out.
    """
    problem = base.problem
    origin = dotted(("regularizer", index))
    factor = spec.regularizer[index].strength / base.spec.regularizer[index].strength
    if factor == 1:
        return problem
    # The sizes of a problem whose loss is a constraint come from its penalties.
    if problem.loss.is_constraint or all(term.origin != origin for term in problem.penalties):
        return problem if problem.is_distributed else None
    functions = [times(t.function, factor) for t in problem.penalties if t.origin == origin]
    if None in functions:
        coefficients = NamedCoefficients(base.features, base.schema.n_outputs, base.training.table)
        functions = [
            part.function for part in penalty_parts(spec, "regularizer", index, coefficients)
        ]
    restated = with_penalties(latest, with_functions(problem.penalties, origin, functions))
    if problem.is_distributed:
        return restated
    needs_shrinking = factor > _DRIFT and initial_scale(restated).max() >= _DRIFT
    is_too_shrunk = factor < 1 / _DRIFT and _has_shrunk_columns(problem)
    return None if needs_shrinking or is_too_shrunk else restated


def with_functions(
    terms: tuple[Term, ...], origin: str, functions: Sequence[Function | None]
) -> tuple[Term, ...]:
    """Return the terms, with these functions in turn in those that come from one key."""
    new = filter(None, functions)
    return tuple(replace(t, function=next(new)) if t.origin == origin else t for t in terms)


def _has_shrunk_columns(problem: Problem) -> bool:
    """Return whether some columns are scaled far below their usual root mean square of one."""
    design = problem.per_output
    operators = [block.operator for block in problem.blocks] if design is None else [design.base]
    squares = sum(operator.column_norms**2 for operator in operators)
    return bool(np.any((squares > 0) & (16 * squares < sum(each.shape[0] for each in operators))))
