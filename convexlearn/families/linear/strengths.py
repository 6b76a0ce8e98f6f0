"""An explicit problem at another strength of one regularizer, on the data as they already are.

The problems share their blocks and operators, and all that solvers have kept on those.
"""

import numpy as np

from convexlearn.compiler.family import ExplicitTask
from convexlearn.compiler.formulation import penalty_parts
from convexlearn.compiler.named_coefficients import NamedCoefficients
from convexlearn.errors import dotted
from convexlearn.problem.balance import initial_scale
from convexlearn.problem.penalty_path import times, with_functions, with_penalties
from convexlearn.problem.terms import Problem
from convexlearn.spec.spec import Spec

# Columns are scaled to suit the penalties. That is done anew once it is off by this factor.
_DRIFT = 256.0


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


def _has_shrunk_columns(problem: Problem) -> bool:
    """Return whether some columns are scaled far below their usual root mean square of one."""
    design = problem.per_output
    operators = [block.operator for block in problem.blocks] if design is None else [design.base]
    squares = sum(operator.column_norms**2 for operator in operators)
    return bool(np.any((squares > 0) & (16 * squares < sum(each.shape[0] for each in operators))))
