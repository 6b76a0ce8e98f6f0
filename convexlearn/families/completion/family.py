"""A partly observed matrix under the trace norm, held as two factors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.certificate.gap import Certified
from convexlearn.compiler.capabilities import DualView
from convexlearn.compiler.description import program_size
from convexlearn.compiler.family import CompiledTask, ExplicitTask, Family, Recertified
from convexlearn.compiler.formulation import loss_on_cells
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.compiler.iterates import floats_in, named_arrays
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.strengths import PathStart, with_strength
from convexlearn.compiler.task import DataSplit, prepare_task
from convexlearn.errors import UnboundedError
from convexlearn.families.completion.certificate import certify_completion
from convexlearn.families.completion.predictor import CompletionPredictor
from convexlearn.families.completion.problem import Completion, LowRankSolution
from convexlearn.families.completion.solvers import LowRank
from convexlearn.families.completion.spectral_bound import FAILURE
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.families.linear.family import LinearFamily
from convexlearn.families.linear.null_fit import constant_fit
from convexlearn.features.factors import Factors
from convexlearn.functions.conic import Need
from convexlearn.model.state import ModelState
from convexlearn.penalties.matrix import Trace
from convexlearn.problem.build import assemble
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.base import ProblemSolver, Solver, Unavailable
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import LOW_RANK
from convexlearn.solvers.search import Incumbent, WarmStart
from convexlearn.spec.spec import Spec, error_in

# A matrix is kept as factors from this many cells on, where its spec allows.
_LEAST_FACTORED_CELLS = 2_500
MOST_DENSE_CELLS = 4_000_000
_LARGEST_DENSE_SIDE = 200
_NOTE = (
    "The lower bound rests on a randomised bound of a spectral norm, which fails with a chance of "
    f"at most {FAILURE:g}."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class CompletionFamily(Family[Completion, LowRankSolution]):
    """A completion whose matrix is never formed. A small one is a linear model on its cells."""

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        task = prepare_task(spec, data)
        sample = task.samples["train"]
        rows, columns = sample.inputs
        assert columns is not None
        shape = len(task.features.names), task.schema.n_outputs
        weight = loss_weights(spec, task.schema, sample.y, sample.weight)
        scalar, coordinates = assemble(loss_on_cells(spec, sample, weight), {}, {}, None)
        lacking = _what_factors_need(spec, scalar, shape)
        named = spec.solve.named_solver
        is_large = shape[0] * shape[1] >= _LEAST_FACTORED_CELLS
        if lacking is None and (named == LOW_RANK or (named is None and is_large)):
            problem = Completion(scalar, rows, columns, shape, spec.regularizer[0].strength)
            return cls(**task.task_fields(), problem=problem, coordinates=coordinates)
        if named == LOW_RANK:
            message = f"{LOW_RANK} cannot solve this problem: it needs {lacking}. Use `auto`."
            raise error_in(spec, message, "solve", "solver")
        key = ("outputs",) if lacking else ("solve", "solver")
        _require_few_cells(spec, shape, f"needs {lacking or '`solver: auto`'}", *key)
        return LinearFamily.on_task(task)

    @property
    def needs(self) -> frozenset[Need] | None:
        return self.problem.needs

    def as_problem(self) -> ExplicitTask:
        _require_few_cells(self.spec, self.problem.shape, "has no program to write out", "outputs")
        return LinearFamily.on_task(self)

    def solvers(self) -> list[Solver[Completion, LowRankSolution]]:
        return [LowRank(self.spec.seed)]

    def route_through(self, solver: ProblemSolver) -> Solver[Completion, LowRankSolution]:
        # A spec that names such a solver is compiled to a linear model instead.
        return Unavailable(solver.name, "it would hold every cell of the matrix")

    def check_minimiser(self, budget: Budget) -> bool:
        # The trace norm keeps W finite, so only the intercept could run off.
        scalar = self.problem.scalar
        return is_attained(self, scalar, scalar.zero_solution().duals, budget)

    def certify(
        self, point: LowRankSolution, tolerance: float, seconds: float = math.inf
    ) -> Certified[LowRankSolution]:
        as_returned = self.coordinates.from_user(*self.coordinates.to_user(point.w))
        return certify_completion(self.problem, point._replace(w=as_returned))

    def with_duals_of(self, point: LowRankSolution, other: LowRankSolution) -> LowRankSolution:
        return point._replace(dual=other.dual)

    def fallback(self, incumbent: Incumbent[LowRankSolution]) -> LowRankSolution | None:
        if incumbent.leader is not None:
            return None
        return self._of_rank_zero(self.problem.scalar.zero_solution())

    def _of_rank_zero(self, constant: Solution) -> LowRankSolution:
        nothing = (np.zeros((side, 0)) for side in self.problem.shape)
        return LowRankSolution(Factors(*nothing), constant.w, constant.duals[0])

    def outcome(
        self,
        incumbent: Incumbent[LowRankSolution],
        routes: Sequence[Solver[Completion, LowRankSolution]],
    ) -> SolveResult:
        point, certificate, _ = incumbent.best
        _, intercept = self.coordinates.to_user(point.w)
        return SolveResult(
            certificate,
            incumbent.has_minimiser,
            CompletionPredictor(self.spec, self.features, self.schema, intercept, point.factors),
            {"loss": point.dual},
            incumbent.found_by,
            incumbent.certify_seconds,
            notes=[_NOTE] if certificate.is_randomised else [],
            start=WarmStart(point, has_minimiser=incumbent.has_minimiser),
        )

    def recertify(self, model: ModelState) -> Recertified:
        if isinstance(model.predictor, CompletionPredictor):
            factors = model.predictor.factors
        else:
            factors = Factors.of(model.affine.dense_coef())
        dual = model.duals.get("loss", np.zeros(0))
        if len(dual) != len(self.problem.rows):
            dual = np.zeros(len(self.problem.rows))
        w = self.coordinates.from_user(np.zeros(0), model.intercept)
        point = LowRankSolution(factors, w, dual)
        certificate = certify_completion(self.problem, point).certificate
        try:
            holds = is_attained(self, self.problem.scalar, certificate.solution.duals, Budget())
        except UnboundedError:
            holds = False
        return Recertified(certificate, holds)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        return replace(self, spec=spec, problem=replace(self.problem, strength=strength))

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        null = self._of_rank_zero(constant_fit(self, self.problem.scalar, budget).solution)
        return PathStart(_spectral_norm(self.problem.spread(null.dual)), True, WarmStart(null))

    def program_size(self) -> dict[str, int] | None:
        side = sum(self.problem.shape)
        entries = side * (side + 1) // 2
        size = program_size(self.problem.scalar, entries)
        if size is None:
            return None
        size["constraints"] += entries
        return size | {"semidefinite_cones": 1, "rows_in_the_largest_matrix": side}

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        return named_arrays(iterate)

    def resume_from(self, arrays: Mapping[str, Array]) -> WarmStart[LowRankSolution]:
        problem = self.problem
        left = floats_in(arrays, "factors/left", problem.shape[0], None)
        right = floats_in(arrays, "factors/right", problem.shape[1], left.shape[1])
        w = floats_in(arrays, "w", problem.scalar.width)
        dual = floats_in(arrays, "dual", len(problem.rows))
        return WarmStart(LowRankSolution(Factors(left, right), w, dual))

    def dual_view(self, outcome: SolveResult) -> DualView:
        return DualView(self.problem.scalar, self.problem.scalar.penalties)


def _what_factors_need(spec: Spec, scalar: Problem, shape: tuple[int, int]) -> str | None:
    """Return what the spec lacks for its matrix to be held as factors, or None if nothing."""
    if spec.solve.form == "dual":
        return "the primal form"
    if not scalar.loss.smooth:
        return "a smooth loss, such as `squared`, `huber` or `logistic`"
    norm = spec.regularizer[0] if len(spec.regularizer) == 1 and not spec.constraints else None
    if not isinstance(norm, Trace) or norm.squared or norm.features or norm.strength == 0:
        return "the plain `trace` regularizer, and no other or constraint"
    return "at least two rows and columns" if min(shape) < 2 else None


def _require_few_cells(spec: Spec, shape: tuple[int, int], why_not_factors: str, *key: str) -> None:
    """Refuse a matrix that has too many cells to be held one by one."""
    cells = shape[0] * shape[1]
    if cells > MOST_DENSE_CELLS:
        message = (
            f"The matrix has {shape[0]:,} × {shape[1]:,} cells, {8 * cells / 1e9:,.2g} GB for each "
            f"copy, and at most {MOST_DENSE_CELLS:,} are held one by one. The solver {LOW_RANK} "
            f"has no such limit, but {why_not_factors}."
        )
        raise error_in(spec, message, *key)


def _spectral_norm(matrix: SparseMatrix) -> float:
    from scipy.sparse.linalg import svds

    matrix = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    if not matrix.data.any():
        return 0.0
    if matrix.shape[1] <= _LARGEST_DENSE_SIDE:
        return float(np.sqrt(np.linalg.eigvalsh((matrix.T @ matrix).toarray())[-1]))
    start = np.random.default_rng(0).standard_normal(matrix.shape[1])
    return float(svds(matrix, 1, v0=start, return_singular_vectors=False)[0])
