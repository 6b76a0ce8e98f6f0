"""A fold's path on few columns, where proving each point would cost many times its fit."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.fit.restating import Restater
from convexlearn.fit.task import Task
from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.problem.terms import Problem
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.following import Follower, can_follow


def has_quick_path(task: Task) -> bool:
    options, posed = task.spec.solve, task.posed
    is_open = options.solver.lower() in ("auto", "native") and options.form == "auto"
    is_plain = task.head.kind == "single" and task.spec.kernel is None
    return is_open and is_plain and isinstance(posed, Problem) and can_follow(posed)


class QuickPath:
    def __init__(self, task: Task, index: int, budget: Budget) -> None:
        self.task, self._strength = task, task.spec.regularizer[index].strength
        doubled = Restater(task, index).at(2 * self._strength)
        once, twice = groupwise(task.problem), groupwise(doubled.problem)
        assert isinstance(once, Groupwise) and isinstance(twice, Groupwise)
        # The penalties are affine in the strength.
        self._own = twice.l1 - once.l1, twice.l2 - once.l2
        l1, l2 = (
            np.where(whole - own > 1e-14 * whole, whole - own, 0.0)
            for whole, own in zip((once.l1, once.l2), self._own, strict=True)
        )
        self._others = replace(once, l1=l1, l2=l2)
        self._follower = Follower(task.problem, task.spec.solve.tolerance, budget)

    def scores(self, strengths: list[float]) -> list[Array]:
        """Those of the held-out rows at each strength, until it loses the path."""
        others, (l1, l2), fits = self._others, self._own, []
        for factor in np.divide(strengths, self._strength):
            penalty = replace(others, l1=others.l1 + factor * l1, l2=others.l2 + factor * l2)
            if (w := self._follower.follow(penalty)) is None:
                break
            fits.append(self.task.coordinates.to_user(w))
        if not fits:
            return []
        (coefs, intercepts), rows = zip(*fits, strict=True), self.task.samples["test"]
        products = rows.inputs.matrix @ np.column_stack(coefs) + np.array(intercepts)
        return list(np.ascontiguousarray(products.T) + rows.offset)
