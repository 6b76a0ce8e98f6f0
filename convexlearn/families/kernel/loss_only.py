"""The loss alone, as a function of all the scores and the intercept.

The problems of kernels and of boosting, whose coefficients are never written out, are built on it.
"""

from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import Array, Entrywise, total
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.per_output import PerOutput
from convexlearn.problem.terms import Problem, Term


@dataclass(frozen=True, eq=False)
class LossOnlyProblem:
    """A loss with no features, to which the scores are given.

    Scores are a matrix with a column for each output. w holds the intercepts, if there are any,
    measured from their origin.
    """

    # On no features, in one block. Its only penalty, if any, keeps the outputs in order.
    problem: Problem
    coordinates: Coordinates
    shape: tuple[int, int]

    @property
    def loss(self) -> Term:
        return self.problem.blocks[0]

    @property
    def has_intercept(self) -> bool:
        return self.problem.width > 0

    def sized(self, cheapest: float) -> "LossOnlyProblem":
        """Return it with a size for the objective, if its loss is a constraint and so has none.

        `cheapest` is the penalty on the cheapest weights that move a score by a unit.
        """
        if not self.loss.function.is_constraint or not cheapest:
            return self
        return replace(
            self, problem=replace(self.problem, objective_unit=cheapest, reference=cheapest)
        )

    def given(self, scores: Array) -> Problem:
        """Return the problem in the intercept alone, at these scores."""
        loss, *others = (
            replace(term, shift=term.shift + self.entries(term, scores))
            for term in self.problem.terms
        )
        return replace(self.problem, blocks=(loss,), penalties=tuple(others))

    @staticmethod
    def entries(term: Term, scores: Array) -> Array:
        """Return what one of its terms sees of these scores."""
        flat = scores.T.ravel()
        return term.operator.of_scores(flat) if isinstance(term.operator, PerOutput) else flat

    def with_problem(self, problem: Problem) -> "LossOnlyProblem":
        """Return another loss on the same rows, such as that of fewer outputs."""
        design = problem.per_output
        return replace(self, problem=problem, shape=(self.shape[0], design.k if design else 1))

    def on_scores(self, duals: list[Array]) -> Array:
        """Return the derivative of Σ α·z in the scores, for the duals of its first terms."""
        operators = (term.operator for term in self.problem.terms)
        return total(
            operator.on_scores(alpha).T if isinstance(operator, PerOutput) else alpha[:, None]
            for operator, alpha in zip(operators, duals, strict=False)
        )

    def dual_of(self, on_scores: Array) -> Array:
        """Return the loss's dual that has this derivative in the scores."""
        design = self.problem.per_output
        flat = on_scores.T.ravel()
        return flat if design is None or design.plus is None else flat[design.plus]

    def intercept(self, w: Array) -> Entrywise:
        """Return the intercept that w stands for."""
        return self.coordinates.to_user(w)[1]

    def w_of(self, intercept: Entrywise) -> Array:
        """Return the variables that stand for this intercept."""
        return np.atleast_1d(intercept - self.coordinates.origin)[: self.problem.width]
