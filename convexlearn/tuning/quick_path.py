"""A fold's path on few columns, where proving each point would cost many times its fit."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import dotted
from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.following import Follower, can_follow

# At this share of its first strength, a regularizer has no say in how columns are scaled.
_WEAK = 1e-20


def has_quick_path(task: CompiledTask) -> bool:
    options = task.spec.solve
    is_open = options.named_solver is None and options.form == "auto"
    is_plain = task.schema.kind == "single" and task.spec.kernel is None
    return is_open and is_plain and task.explicit is not None and can_follow(task.problem)


class QuickPath:
    def __init__(self, task: CompiledTask, index: int, budget: Budget) -> None:
        # Columns that were shrunk to suit a strong penalty would seem settled under a weak one.
        self.task = task = task.with_strength(index, _WEAK * task.spec.regularizer[index].strength)
        self._strength = task.spec.regularizer[index].strength
        problem = task.problem
        origin = dotted(("regularizer", index))
        own = tuple(term for term in problem.penalties if term.origin == origin)
        others = tuple(term for term in problem.penalties if term.origin != origin)
        own_penalty = groupwise(replace(problem, penalties=own))
        other_penalty = groupwise(replace(problem, penalties=others))
        assert isinstance(own_penalty, Groupwise) and isinstance(other_penalty, Groupwise)
        self._own = own_penalty.l1, own_penalty.l2
        self._others = other_penalty
        self._follower = Follower(problem, task.spec.solve.tolerance, budget)

    def scores(self, strengths: list[float]) -> list[Array]:
        """Those of the held-out rows at each strength, until it loses the path."""
        others = self._others
        (l1, l2) = self._own
        fits = []
        for factor in np.divide(strengths, self._strength):
            penalty = replace(others, l1=others.l1 + factor * l1, l2=others.l2 + factor * l2)
            if (w := self._follower.follow(penalty)) is None:
                break
            fits.append(self.task.coordinates.to_user(w))
        if not fits:
            return []
        (coefs, intercepts) = zip(*fits, strict=True)
        rows = self.task.samples["test"]
        products = rows.inputs.matrix @ np.column_stack(coefs) + np.array(intercepts)
        return list(np.ascontiguousarray(products.T) + rows.offset)
