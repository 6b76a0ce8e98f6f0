"""The order of the solvers for one explicit problem, from its size, sparsity and capabilities.

The thresholds were set by timing every route on the benchmark's `full` suite and on a grid of
shapes. Where the best route depends on the conditioning, which is not known beforehand, the one
that may be much faster goes first, and gives way once its progress shows that it would be slower.
"""

from dataclasses import dataclass

from convexlearn.features.operators import Dense
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.problem.custom import has_custom
from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.problem.normal import LARGEST_FACTOR, space_of
from convexlearn.problem.terms import Problem, Solution
from convexlearn.rewrite.footprint import dense_blocks
from convexlearn.solvers.base import ProblemSolver, Solver
from convexlearn.solvers.native.augmented_lagrangian import AugmentedLagrangian
from convexlearn.solvers.native.coordinate.descent import CoordinateDescent
from convexlearn.solvers.native.coordinate.face_newton import SMALL_FACE
from convexlearn.solvers.native.dual.block import DualBlock
from convexlearn.solvers.native.dual.coordinate import DualCoordinate
from convexlearn.solvers.native.interior_point import InteriorPoint
from convexlearn.solvers.native.least_squares import LeastSquares
from convexlearn.solvers.native.newton import Newton
from convexlearn.solvers.native.newton_cg import NewtonCG
from convexlearn.solvers.native.proximal_gradient import ProximalGradient
from convexlearn.solvers.native.quasi_newton import QuasiNewton
from convexlearn.solvers.native.subsample import Subsample
from convexlearn.solvers.native.working_set import WorkingSet
from convexlearn.solvers.registry import CONIC, DISTRIBUTED_SOLVERS, NATIVE, SOLVERS

# With fewer numbers than this in the data, any route is done long before numba would have loaded.
_TINY = 10_000
_LARGE = 300_000
# The same goes for the interior-point method on many classes, below this size of n·k·(p·k)².
_QUICK = 5e8
# Up to this width its iterations are cheap at any height.
_NARROW = 200
# With more numbers than this in the data, a conic solver is too slow and large to fall back on.
_LARGEST_CONIC_RESERVE = 20_000_000
# The same goes for semidefinite cones whose dense blocks take more bytes than this.
_LARGEST_CONE_RESERVE = 50e6
ONLY_CONIC = "a term written in CVXPY needs a conic solver"
# These serve only where a rule below asks for them.
_ON_REQUEST = CoordinateDescent, DualCoordinate, QuasiNewton, Subsample, WorkingSet


@dataclass(frozen=True)
class _Design:
    """The matrix that all outputs share."""

    n: int
    p: int
    k: int
    stored: int
    is_dense: bool

    @property
    def is_tiny(self) -> bool:
        return self.stored * self.k < _TINY

    @property
    def factorisation(self) -> float:
        """What its normal equations cost to form and factorise, in passes over the data."""
        side = min(self.n, self.p)
        if self.is_dense:
            return side / 15
        return self.stored / max(self.n, self.p) / 2 + (side**3 / 100 + 10 * side**2) / (
            self.stored + 1
        )


def _design(problem: Problem) -> _Design:
    outputs = problem.per_output
    parts = [outputs.base] if outputs else [block.operator for block in problem.blocks]
    n = sum(part.shape[0] for part in parts)
    stored = sum(part.n_stored for part in parts)
    p = parts[0].shape[1]
    return _Design(n, p, problem.width // p, stored, isinstance(parts[0], Dense))


def is_matrix(problem: Problem) -> bool:
    return problem.per_output is not None or dense_blocks(problem) > 0


def why_unsupported(solver: Solver[Problem, Solution], problem: Problem) -> str | None:
    """Return why a solver cannot take this problem, or None if it can."""
    if isinstance(solver, ProblemSolver) and solver.is_native and has_custom(problem):
        return ONLY_CONIC
    return solver.why_unsupported(problem)


def preferred_solvers(
    problem: Problem, form: str = "auto", warm: bool = False
) -> list[ProblemSolver]:
    """Return the solvers to try, in order. `warm` says that there will be a point to start from."""
    if problem.is_distributed:
        return _for_distributed_rows(problem)
    if has_custom(problem):
        return _conic_solvers(problem) or _able(problem, CONIC)[-1:]
    native = _native_in_order(problem, _able(problem, NATIVE), warm)
    nonzeros = sum(term.operator.n_nonzero for term in problem.terms)
    conic = [] if nonzeros > _LARGEST_CONIC_RESERVE else _conic_solvers(problem)
    solvers = native + conic
    # The two methods that take nearly anything are no match for Clarabel with one output, or on a
    # small LP or QP with a loss that has kinks.
    is_polyhedral = problem.needs in (frozenset(), {"quadratic"}) and not problem.loss.has_gradient
    is_easy = not is_matrix(problem) or (is_polyhedral and nonzeros <= _LARGE)
    general = [each for each in native if isinstance(each, ProximalGradient | AugmentedLagrangian)]
    if conic and is_easy and space_of(problem) != "iterative":
        solvers = [each for each in native if each not in general] + conic[:1] + general + conic[1:]
    if form != "dual":
        return solvers
    multipliers = [each for each in solvers if isinstance(each, AugmentedLagrangian)]
    others = [each for each in solvers if each not in multipliers]
    if all(term.function.has_gradient for term in problem.terms):
        # Smooth terms have no multipliers for the augmented Lagrangian to move.
        return others
    return others + multipliers if is_easy else solvers


def _able(problem: Problem, solvers: list[ProblemSolver]) -> list[ProblemSolver]:
    return [solver for solver in solvers if solver.why_unsupported(problem) is None]


def _conic_solvers(problem: Problem) -> list[ProblemSolver]:
    able = _able(problem, CONIC) if dense_blocks(problem) <= _LARGEST_CONE_RESERVE else []
    # What one interior-point solver cannot certify, these three would only try for a long time.
    slow = ("scs", "osqp", "highs" if problem.needs else "")
    return able[:1] + [solver for solver in able[1:] if solver.name not in slow]


def _native_in_order(
    problem: Problem, able: list[ProblemSolver], warm: bool
) -> list[ProblemSolver]:
    """`able` is in the registry's order. `warm` says that there will be a point to start from."""
    routes: dict[type, ProblemSolver] = {type(solver): solver for solver in able}
    first = _specialists(problem, routes, warm)
    if ProximalGradient in routes:
        # Where Newton systems can be factorised, slow progress is soon not worth waiting for.
        routes[ProximalGradient] = ProximalGradient(400 if problem.width <= 2000 else 4000)
    narrow = problem.width <= _NARROW or problem.n_rows * problem.width**2 < _QUICK
    if DualBlock in routes and InteriorPoint in routes and narrow:
        routes = {InteriorPoint: routes[InteriorPoint]} | routes
    if isinstance(newton := routes.get(Newton), Newton):
        inner = newton.inner(problem)
        tall = problem.n_rows >= 4 * problem.width
        is_quadratic = as_quadratic(problem.loss) is not None
        if isinstance(inner, LeastSquares) and tall and not is_quadratic:
            routes = {Newton: newton} | routes
        has_cones = not isinstance(inner, LeastSquares | InteriorPoint)
        if has_cones and (is_quadratic or not tall or is_matrix(problem)):
            del routes[Newton]
    left_out = (*_ON_REQUEST, *map(type, first))
    rest = [solver for solver in routes.values() if not isinstance(solver, left_out)]
    return first + rest


def _specialists(
    problem: Problem, routes: dict[type, ProblemSolver], warm: bool
) -> list[ProblemSolver]:
    """Those that go before the general methods."""
    design = _design(problem)
    first = list[ProblemSolver]()
    if design.k > 1 and 8 * problem.n_rows < design.n * design.k:
        # Each row is one task's, and these methods would compute all tasks' scores for it.
        return first
    is_worth_numba = warm or not design.is_tiny
    penalty = groupwise(problem) if routes.keys() & {CoordinateDescent, WorkingSet} else ""
    if isinstance(penalty, Groupwise) and penalty.threshold.any():
        is_pivoted = design.k == 1 and design.p <= SMALL_FACE and not penalty.has_groups
        is_selective = 2 * (penalty.threshold > 0).sum() >= design.p or design.p <= _NARROW
        if CoordinateDescent in routes and is_selective and (is_worth_numba or is_pivoted):
            visits = _visits_to_try(problem, design) if is_worth_numba else 0.0
            # What makes it give way is seldom a small working set, so few columns are no gain.
            is_large = design.stored >= _LARGE
            return [CoordinateDescent(visits), *_by_columns(design, routes) * is_large]
        first += _by_columns(design, routes) * bool(is_selective)
    if DualCoordinate in routes and is_worth_numba and (passes := _passes_to_try(problem, design)):
        first.insert(0, DualCoordinate(passes))
    if NewtonCG in routes and design.k == 1 and not design.is_tiny:
        # A sample's Hessian misleads where curvature is confined to some rows, as under `huber`.
        is_curved = not isinstance(problem.loss, Piecewise)
        # On less data, the further digits that true Newton steps give cost next to nothing.
        is_long = design.n >= 1000 * design.p and design.stored >= 3 * _LARGE
        if QuasiNewton in routes and is_curved and design.is_dense and is_long:
            first.append(routes[QuasiNewton])
        if LeastSquares not in routes or design.factorisation > 100:
            first.append(routes[NewtonCG])
    elif Subsample in routes and design.n >= max(3000 * design.p, 80_000):
        first += [routes[Subsample]] * (not problem.loss.smooth)
    return first


def _for_distributed_rows(problem: Problem) -> list[ProblemSolver]:
    """The routes for rows that workers hold. Where they are many, the first two need fewer passes
    over them; the others bear any conditioning."""
    n = problem.n_rows
    p = problem.width
    is_piecewise = isinstance(problem.loss, Piecewise)
    is_dense = problem.blocks[0].operator.n_stored == n * p
    wanted = {
        "quasi_newton": not is_piecewise and is_dense and n >= 1000 * p and n * p >= 3 * _LARGE,
        "subsample": n >= max(3000 * p, 80_000) and p <= _NARROW,
    }
    solvers = (SOLVERS[name] for name in DISTRIBUTED_SOLVERS if wanted.get(name, True))
    return [solver for solver in solvers if solver.why_unsupported(problem) is None]


def _by_columns(design: _Design, routes: dict[type, ProblemSolver]) -> list[ProblemSolver]:
    is_wide = design.p * design.k >= 300 and design.p > _NARROW / 2 and not design.is_tiny
    return [routes[WorkingSet]] if WorkingSet in routes and is_wide else []


def _visits_to_try(problem: Problem, design: _Design) -> float:
    """About what the routes that factorise would cost, in visits to an entry."""
    if min(design.n, design.p) > LARGEST_FACTOR:
        return float("inf")
    steps = 30 if as_quadratic(problem.loss) else 100
    return steps * design.k * (design.stored * (10 + 2 * design.factorisation) + 1e6)


def _passes_to_try(problem: Problem, design: _Design) -> float:
    """How many passes of dual coordinate steps the other routes would cost as much as. Zero where
    they are not worth trying: with many rows for each column, they crawl."""
    if problem.loss.smooth:
        is_direct = as_quadratic(problem.loss) is not None and design.factorisation <= 100
        return 0.0 if is_direct or design.n > 4 * design.p else 100.0
    if space_of(problem) == "iterative":
        return float("inf")
    if design.is_dense and design.n > 4 * design.p:
        return 0.0
    return 8 * design.factorisation + 1000 * design.n / (design.stored + 1) + 30
