"""A fold's path on few columns, where proving each point would cost many times its fit."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import dotted
from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.path_follower import PathFollower, can_follow

# At this fraction of its first strength, a regularizer has no say in how columns are scaled.
_WEAK = 1e-20


def has_quick_path(task: CompiledTask) -> bool:
    """Return whether a quick path can follow this task, and the spec leaves the route open."""
    options = task.spec.solve
    is_open = options.named_solver is None and options.form == "auto"
    is_plain = task.schema.kind == "single" and task.spec.kernel is None
    return is_open and is_plain and task.explicit is not None and can_follow(task.problem)


class QuickPath:
    """Follows one regularizer's path with no certificates, to score a fold's held-out rows."""

    def __init__(self, task: CompiledTask, index: int, budget: Budget) -> None:
        # Columns that were shrunk to suit a strong penalty would seem settled under a weak one.
        task = task.with_strength(index, _WEAK * task.spec.regularizer[index].strength)
        self.task = task
        self._strength = task.spec.regularizer[index].strength
        problem = task.problem
        origin = dotted(("regularizer", index))
        varied_terms = tuple(term for term in problem.penalties if term.origin == origin)
        fixed_terms = tuple(term for term in problem.penalties if term.origin != origin)
        varied = groupwise(replace(problem, penalties=varied_terms))
        fixed = groupwise(replace(problem, penalties=fixed_terms))
        assert isinstance(varied, Groupwise) and isinstance(fixed, Groupwise)
        self._varied = varied
        self._fixed = fixed
        self._follower = PathFollower(problem, task.spec.solve.tolerance, budget)

    def scores(self, strengths: list[float]) -> list[Array]:
        """Return the held-out rows' linear scores at each strength, until the path is lost."""
        fits = []
        for factor in np.divide(strengths, self._strength):
            l1 = self._fixed.l1 + factor * self._varied.l1
            l2 = self._fixed.l2 + factor * self._varied.l2
            w = self._follower.follow(replace(self._fixed, l1=l1, l2=l2))
            if w is None:
                break
            fits.append(self.task.coordinates.to_user(w))
        if not fits:
            return []
        coefs, intercepts = zip(*fits, strict=True)
        rows = self.task.samples["test"]
        products = rows.inputs.matrix @ np.column_stack(coefs) + np.array(intercepts)
        return list(np.ascontiguousarray(products.T) + rows.offset)
