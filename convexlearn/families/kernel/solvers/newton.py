"""Newton's method on the coefficients per example, for any smooth loss with `l2`.

With g the loss's slope on the scores and SS′ its curvature, the step solves

    (βI + SS′K)·d = −e,    e = g + βA,    as    d = Su − rest/β,    (βI + S′KS)·u = S′K·rest/β − t,

for any split e = St + rest. That system is symmetric, and as well conditioned as β allows. It is
factorised while that is cheap, and otherwise solved by conjugate gradients, preconditioned by a
Nyström approximation of K, which does not change the answer. A loss that couples each row's
classes has its own system, in `among_classes.py`.

An intercept is one more constant feature, with a light penalty on each step's change in it.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.solvers.among_classes import ClassSystem
from convexlearn.families.kernel.solvers.base import KernelSolver
from convexlearn.features.gram import GramFactor, pivoted_cholesky
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.curvature import AmongChoices, Curvature
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.linear_systems import Solve, cholesky, conjugate_gradients
from convexlearn.progress import raise_if_abandoned
from convexlearn.solvers.budget import Budget

_MOST_ITERATIONS = 200
_MOST_PRODUCTS = 100
_FEW_ROWS = 300
# Far from the optimum the probabilities change so much that a step needs only this accuracy.
_ROUGHEST_STEP = 0.2
# So does each solve with a stand-in for the curvature, which only preconditions.
_ROUGH_PRECONDITIONING = 1e-2
# The operations that the factorisations of one step may take.
_CHEAP = 1.5e9


class KernelNewton(KernelSolver):
    """Takes damped Newton steps on the coefficients per example."""

    name = "kernel_newton"
    forms = ("kernel", "dual")
    rationale = "the loss is smooth, so a few linear systems in the kernel reach the optimum"

    def why_unsupported(self, problem: KernelProblem) -> str | None:
        smooth = problem.loss_only.loss.function.has_gradient
        return super().why_unsupported(problem) if smooth else "the loss is not smooth"

    def solutions(
        self, problem: KernelProblem, tolerance: float, budget: Budget
    ) -> Iterator[KernelSolution]:
        start = self.start or problem.zero_solution()
        iterate = _Iterate(problem, start, budget)
        goal = 10 * tolerance
        quadratic = iterate.is_quadratic
        gain = 1.0
        idle = 0
        # A step leaves a thousandth of the intercept's error, and a small ridge should be exact.
        is_small = problem.loss_only.has_intercept and problem.gram.shape[0] <= _FEW_ROWS
        for _ in range(_MOST_ITERATIONS):
            with budget.abandoning():
                for _ in range(3 if quadratic and is_small else 1):
                    gain = iterate.step(gain)
            budget.report(gain)
            budget.keep(lambda: next(iterate.solutions()))
            idle += gain < 1e-15
            if budget.spent or idle > 2:
                break
            if gain <= goal or quadratic:
                goal = min(gain, goal) / 10
                yield from iterate.solutions()
        yield from iterate.solutions()


class _Iterate:
    """The coefficients A, with their product KA and the intercepts b."""

    def __init__(self, problem: KernelProblem, start: KernelSolution, budget: Budget) -> None:
        assert problem.strength is not None
        self.loss_only = problem.loss_only
        self.beta = problem.strength
        self.gram = problem.gram
        self.A = start.coef
        self.KA = self.gram @ start.coef
        self.b = start.w if self.loss_only.has_intercept else np.zeros(self.A.shape[1])
        self.systems = _NewtonSystems(problem, budget)
        self.damping = 1e-6
        self.is_quadratic = as_quadratic(self.loss_only.loss.function) is not None

    def _entries(self, KA: Array, b: Array) -> Array:
        """Return the loss's argument at these scores and intercepts."""
        return np.asarray(self.loss_only.given(KA + b).blocks[0].shift)

    def _value(self, A: Array, KA: Array, b: Array) -> float:
        return (
            self.loss_only.loss.function.value(self._entries(KA, b))
            + self.beta * np.vdot(A, KA) / 2
        )

    def solutions(self) -> Iterator[KernelSolution]:
        """Yield the point with each of two duals. Both converge, but either may lead by far."""
        w = self.b[: self.loss_only.problem.width]
        yield KernelSolution(self.A, w, [self.loss_only.dual_of(-self.beta * self.A)])
        slope = self.loss_only.loss.function.local(self._entries(self.KA, self.b)).slope
        yield KernelSolution(self.A, w, [slope])

    def _curvatures(self, curvature: Curvature, slope: Array) -> tuple[Array, bool]:
        """Return the curvature on the scores, and whether a row's classes are coupled."""
        design = self.loss_only.problem.per_output
        if isinstance(curvature, AmongChoices):
            assert isinstance(design, Contrasts)
            return design.by_class(curvature.q).T, True
        # Levenberg's damping: no score asks to move further than 1/damping.
        least = np.abs(slope) * (self.damping / self.loss_only.problem.score_unit)
        return self.loss_only.on_scores([np.maximum(curvature.diagonal, least)]), False

    def _step_among_rows(self, curvature: Curvature, D: Array, e: Array, accuracy: float) -> Array:
        """Return the d that solves (βI + HK)·d = −e, for a curvature H that couples the rows.

        That is symmetric in the kernel's inner product. Conjugate gradients solve it there, with
        the system of the diagonal stand-in D as their preconditioner.
        """
        step = np.zeros_like(e)
        direction = np.zeros_like(e)
        scores = np.zeros_like(e)
        change = np.zeros_like(e)
        goal = curving = 0.0
        for count in range(_MOST_PRODUCTS):
            guess = self.systems.step(D, 0.0, e, np.zeros(1), _ROUGH_PRECONDITIONING)
            guess_scores = self.gram @ guess
            size = -float(np.vdot(e, guess_scores))
            if not size > goal or self.systems.budget.spent:
                break
            goal = goal or accuracy**2 * size
            # The preconditioner is not exact, so each direction is made conjugate to the last.
            overlap = float(np.vdot(change, guess_scores)) / curving if count else 0.0
            direction = guess - overlap * direction
            scores = guess_scores - overlap * scores
            change = self.beta * direction + curvature.times(scores[:, 0])[:, None]
            if not (curving := float(np.vdot(change, scores))) > 0:
                break
            length = -float(np.vdot(e, scores)) / curving
            step += length * direction
            e = e + length * change
        return step

    def step(self, gain: float) -> float:
        """Take one step with a line search, and return the fraction of the objective removed.

        The step is the more accurate, the smaller the `gain` of the one before.
        """
        loss_only = self.loss_only
        beta = self.beta
        A = self.A
        local = loss_only.loss.function.local(self._entries(self.KA, self.b))
        g = loss_only.on_scores([local.slope])
        D, coupled = self._curvatures(local.curvature(), local.slope)
        # The square of the constant feature that stands for the intercept.
        rho = 0.0
        if loss_only.has_intercept:
            mean_diagonal = float(self.gram.diagonal.mean())
            natural = 1e-6 * loss_only.problem.objective_unit / loss_only.problem.score_unit**2
            rho = 1e3 * (mean_diagonal + beta / max(D.sum(axis=0).min(), natural))
        if coupled:
            dA, db = self.systems.step_among_classes(D, rho, g + beta * A, g.sum(axis=0), gain)
        elif loss_only.loss.function.compares_rows:
            dA = self._step_among_rows(local.curvature(), D, g + beta * A, min(gain**0.5, 0.1))
            db = np.zeros(1)
        else:
            accuracy = 1e-5 if self.is_quadratic else min(max(gain, 1e-4), 1e-2)
            dA = self.systems.step(D, rho, g + beta * A, rho * A.sum(axis=0), accuracy)
            db = rho * (A + dA).sum(axis=0)
        dKA = self.gram @ dA
        value = self._value(A, self.KA, self.b)
        length = 1.0
        size = loss_only.problem.size(value)
        descent = float(np.vdot(g + beta * A, dKA) + g.sum(axis=0) @ db)
        for _ in range(40):
            trial = A + length * dA, self.KA + length * dKA, self.b + length * db
            reached = self._value(*trial)
            if reached <= value + 0.1 * length * min(descent, 0.0) + 1e-11 * size:
                self.A, self.KA, self.b = trial
                if length == 1:
                    self.damping *= 0.1
                elif length < 0.2:
                    self.damping /= length
                self.damping = min(max(self.damping, 1e-9), 1.0)
                return max(abs(value - reached), -descent / 2) / size
            length /= 2
        self.damping *= 100
        return 0.0


class _NewtonSystems:
    """Solves for the step, and keeps what serves again."""

    def __init__(self, problem: KernelProblem, budget: Budget) -> None:
        assert problem.strength is not None
        self.gram = problem.gram
        self.beta = problem.strength
        self.budget = budget
        n = self.gram.shape[0]
        self._most_entries = 0.1 * problem.memory_budget / 8
        # The factor has a row for each example, and each output has a square matrix of its own.
        fitting = min(
            self._most_entries / n, (self._most_entries / problem.loss_only.shape[1]) ** 0.5
        )
        self._most_rank = max(min(int(fitting), n), 1)
        self._rank = min(int(6 * n**0.5), self._most_rank)
        self._factor: GramFactor | None = None
        self._kept: tuple[Array, float, Solve] | None = None

    def step_among_classes(
        self, D: Array, rho: float, e: Array, on_intercepts: Array, gain: float
    ) -> tuple[Array, Array]:
        """Return the changes of A and of the intercepts, where each row's classes are coupled."""
        if self._factor is None:
            cheap = int((_CHEAP / (2 * D.shape[1])) ** (1 / 3))
            self._rank = min(max(self._rank, cheap), self._most_rank)
        system = ClassSystem(self.gram, self._nystroem_factor(), self.beta, D, rho)
        accuracy = min(max(gain**0.5, 1e-4), _ROUGHEST_STEP)
        dA, db, converged = system.step(e, on_intercepts, accuracy, _MOST_PRODUCTS)
        if not converged:
            self._raise_rank()
        return dA, db

    def _nystroem_factor(self) -> GramFactor:
        if self._factor is None:
            self._factor = pivoted_cholesky(self.gram, self._rank)
        return self._factor

    def _raise_rank(self) -> None:
        if self._rank < self._most_rank:
            self._rank = min(2 * self._rank, self._most_rank)
            self._factor = None
            self._kept = None

    def step(self, D: Array, rho: float, e: Array, lead: Array, accuracy: float) -> Array:
        """Return the d that solves (βI + SS′(K + ρ))·d = −e − SS′·lead."""
        root = np.sqrt(D)
        beta = self.beta

        def weighted_scores(d: Array) -> Array:
            return root * (self.gram @ d + rho * d.sum(axis=0))

        # Where the curvature hardly counts, dividing by its root would only swamp the other rows.
        rest = np.where(D * (self.gram.diagonal[:, None] + 1e-3 * rho) <= 1e-6 * beta, e, 0.0)
        t = (e - rest) / np.where(root > 0, root, np.inf) + root * lead
        right = weighted_scores(rest / beta) - t
        inverse = self._preconditioner(D, rho)
        # The preconditioner's norm ignores the large part that the constant feature adds.
        u, _, converged = conjugate_gradients(
            lambda u: beta * u + weighted_scores(root * u),
            inverse,
            right,
            accuracy,
            _MOST_PRODUCTS,
            lambda: self.budget.spent,
        )
        if not converged:
            self._raise_rank()
        return root * u - rest / beta

    def _preconditioner(self, D: Array, rho: float) -> Solve:
        """Return an approximate solve of the system, which treats each output alone."""
        if self._kept is None or self._kept[1] != rho or not np.array_equal(self._kept[0], D):
            by_output = D.T[:1] if (D[:, :1] == D).all() else D.T
            sizes = np.count_nonzero(by_output, axis=1).astype(float)
            fits = np.sum(sizes**2) <= self._most_entries and not (
                self.gram.is_explicit and sizes.max() > 600
            )
            exact = fits and (np.sum(sizes**3) / 3 <= _CHEAP or 3 * self._rank > sizes.max())
            if exact:
                solve = _by_column([self._exact(d, rho) for d in by_output])
            else:
                solve = self._nystroem(by_output.T, rho)
            self._kept = D, rho, solve
        return self._kept[2]

    def _exact(self, d: Array, rho: float) -> Solve:
        """Return the solve for one output whose curvatures are d, by a Cholesky factor."""
        rows = np.flatnonzero(d)
        self.gram.keep(rows)
        matrix = self.gram.matrix(rows, rows if len(rows) < len(d) else slice(None))
        root = np.sqrt(d[rows])
        matrix += rho
        matrix *= root
        matrix *= root[:, None]
        matrix.flat[:: len(rows) + 1] += self.beta
        factor = cholesky(matrix)

        def solve(r: Array) -> Array:
            u = r / self.beta
            u[rows] = factor(r[rows])
            return u

        return solve

    def _nystroem(self, D: Array, rho: float) -> Solve:
        """Return a solve by the Woodbury identity, with what the factor misses of K's diagonal."""
        L = self._nystroem_factor().matrix
        missed = np.maximum(self.gram.diagonal - row_squares(L), 0.0)
        inverse = 1 / (self.beta + D * missed[:, None])
        root = np.sqrt(D)
        constant = np.sqrt(rho)

        def factorised(weights: Array) -> Solve:
            raise_if_abandoned()
            scaled = np.column_stack([L, np.full(len(L), constant)])
            scaled *= weights[:, None]
            return cholesky(np.eye(scaled.shape[1]) + scaled.T @ scaled)

        small = _by_column([factorised(weights) for weights in (root * np.sqrt(inverse)).T])

        def solve(r: Array) -> Array:
            weighted = root * inverse * r
            x = small(np.vstack([L.T @ weighted, constant * weighted.sum(axis=0)]))
            return inverse * (r - root * (L @ x[:-1] + constant * x[-1]))

        return solve


def _by_column(solves: list[Solve]) -> Solve:
    """Return a solve of matrices, from one for each column or one for all."""
    if len(solves) == 1:
        return solves[0]
    return lambda r: np.hstack([each(r[:, [c]]) for c, each in enumerate(solves)])
