"""A task's path in batches of points, where a smooth loss and simple penalties allow that."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.compiler.task import EncodedRows
from convexlearn.errors import dotted
from convexlearn.families.linear.family import LinearStart
from convexlearn.model.nuisance import Nuisance, fit_nuisance
from convexlearn.problem.penalty_path import PenaltyPath
from convexlearn.problem.terms import Solution
from convexlearn.products import divided_product
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.path_search import SOLVER, PathSearch, ProvedPoints, searchable_path


def quick_penalties(task: CompiledTask, index: int) -> PenaltyPath | None:
    """Return a regularizer's path if a quick path can follow it, and the spec leaves that open."""
    options = task.spec.solve
    is_open = options.named_solver in (None, SOLVER) and options.form == "auto"
    is_plain = task.schema.kind == "single" and task.spec.kernel is None
    if not (is_open and is_plain) or task.explicit is None or task.features.have_mixed_kinks.any():
        return None
    return searchable_path(task.explicit.problem, dotted(("regularizer", index)))


def _no_nuisance() -> None:
    return None


class QuickPath:
    """Follows one regularizer's path, and proves each point."""

    def __init__(self, task: ExplicitTask, index: int, path: PenaltyPath, budget: Budget) -> None:
        self.task = task
        self.index = index
        self._search = PathSearch(task.problem, path, task.spec.solve.tolerance, budget)
        self._latest: ProvedPoints | None = None

    @classmethod
    def of(cls, task: CompiledTask, index: int, budget: Budget) -> QuickPath | None:
        """Return the quick path of a regularizer, or None if it has none."""
        path = quick_penalties(task, index)
        if path is None or task.explicit is None:
            return None
        return cls(task.explicit, index, path, budget)

    def batches(self, strengths: Sequence[float], is_returned: bool) -> Iterator[ProvedPoints]:
        """Yield the fits at these falling strengths, until the budget is spent or a proof fails.

        If they are to be returned to the user, they are judged as that will round them.
        """
        task = self.task
        factors = np.divide(strengths, task.spec.regularizer[self.index].strength)
        for batch in self._search.proved(factors, self._as_returned if is_returned else None):
            self._latest = batch
            yield batch

    def _as_returned(self, w: Array) -> Array:
        coordinates = self.task.coordinates
        return coordinates.from_user(*coordinates.to_user(w))

    def training_scores(self, batch: ProvedPoints) -> Array:
        """Return the training rows' linear scores, with a row for each point."""
        task = self.task
        if task.spec.loss.compares_rows:
            # It sees each score less a constant.
            return self._scores(batch, task.samples["train"])
        # The loss sees each score less its anchor.
        return np.hstack(batch.arguments) + task.spec.loss.anchor(task.samples["train"].y)

    def held_out_scores(self, batch: ProvedPoints) -> Array:
        """Return the test rows' linear scores, with a row for each point."""
        return self._scores(batch, self.task.samples["test"])

    def nuisances(self, scores: Array) -> list[Callable[[], Nuisance | None]]:
        """Return what gives each point's nuisance parameters, from its `training_scores`."""
        loss = self.task.problem.loss
        if not loss.compares_rows:
            return [_no_nuisance] * len(scores)
        return [partial(fit_nuisance, loss, self.task.schema, each) for each in scores]

    def _scores(self, batch: ProvedPoints, rows: EncodedRows) -> Array:
        coordinates = self.task.coordinates
        coefs = batch.W[:, : len(coordinates.scale)] / coordinates.scale
        matrix = rows.inputs.matrix
        if isinstance(matrix, np.ndarray):
            scores = divided_product(coefs, matrix.T)
        else:
            scores = np.ascontiguousarray((matrix @ coefs.T).T)
        if coordinates.has_intercept:
            intercepts = batch.W[:, -1] + (coordinates.origin - coefs @ coordinates.centre)
            scores += intercepts[:, None]
        return scores + rows.offset

    def start(self) -> LinearStart | None:
        """Return the latest proved point, for another solver to go on from."""
        if self._latest is None:
            return None
        point = Solution(self._latest.W[-1], self._latest.duals[-1].by_term())
        return LinearStart(point, coordinates=self.task.coordinates)
