"""The kernel form as a linear model, for any solver.

With K = LL′ and V = L′A it is a linear model on the rows of L, whose regularizers see the same
singular values.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.outcome import duals_by_origin, duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.linear.family import LinearFamily, on_design
from convexlearn.features.gram import GramFactor, factor_bytes, pivoted_cholesky
from convexlearn.problem.terms import ORDERING, Solution
from convexlearn.spec.spec import error_in


@dataclass(frozen=True)
class Factored:
    """A kernel problem as a linear model, with the maps between their points."""

    task: LinearFamily
    problem: KernelProblem
    factors: list[GramFactor]

    def lengths(self, solution: Solution) -> Array:
        """Return the norm of each kernel's own weights."""
        ends = np.cumsum([factor.matrix.shape[1] for factor in self.factors])
        V = self.task.coordinates.to_user(solution.w)[0]
        return np.array([np.linalg.norm(part) for part in np.split(V, ends[:-1])])

    def duals(self, solution: Solution) -> list[Array]:
        """Return the duals of the loss-only problem's terms."""
        pairs = list(zip(self.task.problem.terms, solution.duals, strict=True))
        by_origin = ([a for term, a in pairs if term.origin == key] for key in ("loss", ORDERING))
        return [np.concatenate(parts) for parts in by_origin if parts]

    def lowered(self, solution: KernelSolution) -> Solution:
        """Return the linear model's point for these coefficients per example, to start from."""
        loss_only = self.problem.loss_only
        task = self.task
        (factor,) = self.factors
        L = factor.matrix
        duals = duals_by_term(task.problem, duals_by_origin(loss_only.problem, solution.duals))
        if len(self.problem.penalties) == 1 and L.shape[1]:
            duals[len(task.problem.blocks)] = -(L.T @ loss_only.on_scores(solution.duals)).ravel()
        V = L.T @ solution.coef
        V = V[:, 0] if task.schema.kind == "single" else V
        return Solution(task.coordinates.from_user(V, loss_only.intercept(solution.w)), duals)

    def lifted(self, solution: Solution) -> Iterator[KernelSolution]:
        """Yield coefficients per example that give these weights, the sparsest first."""
        loss_only = self.problem.loss_only
        (factor,) = self.factors
        L, preimage, _ = factor
        V, intercept = self.task.coordinates.to_user(solution.w)
        V = V.reshape(L.shape[1], loss_only.shape[1])
        duals = self.duals(solution)
        G = -loss_only.on_scores(duals)
        on_factor = L.T @ G
        point = KernelSolution(
            G, loss_only.w_of(intercept), duals, self._shares(on_factor, solution)
        )
        if self.problem.penalties and np.isfinite(on_factor).all() and np.isfinite(V).all():
            # The weights are the dual times a k × k multiplier, which for `l2` is 1/β.
            beta = self.problem.strength
            A = G * (np.abs(G) / (np.abs(G).max() or 1.0) > 1e-7)
            A = A / beta if beta else A @ np.linalg.lstsq(on_factor, V, rcond=1e-9)[0]
            yield point._replace(coef=A)
            support = np.flatnonzero(A.any(axis=1))
            A = A.copy()
            A[support] += np.linalg.lstsq(L[support].T, V - L.T @ A, rcond=1e-7)[0]
            yield point._replace(coef=A)
        yield point._replace(coef=preimage(V))

    def _shares(self, on_factor: Array, solution: Solution) -> Array | None:
        """Return how several penalties share the singular values of their total dual, L′G."""
        n_penalties = len(self.problem.penalties)
        if n_penalties < 2 or self.problem.strength or not np.isfinite(on_factor).all():
            return None
        left, values, right = np.linalg.svd(on_factor, full_matrices=False)
        duals = solution.duals[len(self.task.problem.blocks) :][:n_penalties]
        shares = np.zeros((len(duals), on_factor.shape[1]))
        for share, alpha in zip(shares, duals, strict=True):
            share[: len(values)] = np.diag(left.T @ alpha.reshape(on_factor.shape) @ right.T)
        return shares


def _constantly(factor: GramFactor) -> Callable[[], GramFactor]:
    return lambda: factor


def largest_rank(problem: KernelProblem) -> int:
    """Return the most columns that a factor may have within the memory budget."""
    return int(problem.memory_budget / factor_bytes(problem.loss_only.shape[0]))


def factored(
    task: Task, problem: KernelProblem, most_rank: int, keep: bool = False, is_rotated: bool = False
) -> Factored | None:
    """Return the linear model, or None if the kernels' ranks add up to more than `most_rank`.

    With `keep`, each kernel keeps its factor for the next time. One that `is_rotated` has columns
    of like size.
    """
    factors = []
    for gram in problem.grams:
        gram.release()
        factors.append(gram.factor() if gram.factor else pivoted_cholesky(gram, most_rank))
        most_rank -= factors[-1].matrix.shape[1]
        if not factors[-1].is_whole or most_rank < 0:
            return None
        if keep:
            gram.factor = _constantly(factors[-1])
    if is_rotated:
        factors = list(map(_rotated, factors))
    matrices = [factor.matrix for factor in factors]
    L = np.hstack(matrices) if len(matrices) > 1 else matrices[0]
    widths = [matrix.shape[1] for matrix in matrices] if problem.selection else None
    linear = on_design(task, L, lambda j: f"kernel feature {j + 1}", widths)
    return Factored(linear, problem, factors)


def _rotated(factor: GramFactor) -> GramFactor:
    """Return the factor after a random rotation, which gives it columns of like size."""
    rank = factor.matrix.shape[1]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank)))[0]
    return GramFactor(
        factor.matrix @ rotation, lambda V: factor.preimage(rotation @ V), factor.is_whole
    )


def required_factors(
    task: Task, problem: KernelProblem, keep: bool = False, is_rotated: bool = False
) -> Factored:
    """Return the linear model as `factored` does, or refuse with the memory that it would take."""
    most_rank = largest_rank(problem)
    linear = factored(task, problem, most_rank, keep, is_rotated)
    if linear is not None:
        return linear
    n = problem.loss_only.shape[0]
    raise error_in(
        task.spec,
        f"This route needs a factor of the kernel's {n:,} × {n:,} matrix, and its rank is over the "
        f"{most_rank:,} that fit in {problem.memory_budget / 1e9:g} GB. It may need up to "
        f"{factor_bytes(n, n) * len(problem.grams) / 1e9:,.3g} GB. Raise `solve.memory`; or use "
        "`solver: auto` with `l2`, which needs no factor for most losses; or approximate the "
        "kernel by `expand: nystroem`.",
        "solve",
        "memory",
    )
