"""The order of the solvers for one explicit problem, from its size, sparsity and capabilities.

The thresholds were set by timing every route on the benchmark's `full` suite and on a grid of
shapes. Where the best route depends on the conditioning, which is not known beforehand, the one
that may be much faster goes first, and gives way once its progress shows that it would be slower.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from convexlearn.features.operators import Dense, Selection
from convexlearn.functions.of_norm import is_of_lengths
from convexlearn.functions.piecewise import Piecewise, as_quadratic, is_curve
from convexlearn.problem.constraint_rows import linear_constraints
from convexlearn.problem.custom import has_custom
from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.problem.spaces import LARGEST_FACTOR, space_of
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.rewrite.footprint import dense_blocks
from convexlearn.solvers.base import LazyRoutes, ProblemSolver, Solver
from convexlearn.solvers.costs import COMPILED_VISIT, prefers_newton
from convexlearn.solvers.registry import CONIC, DISTRIBUTED_SOLVERS, NATIVE, SOLVERS
from convexlearn.spec.kept import kept
from convexlearn.spec.spec import Spec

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
_ON_REQUEST = (
    "coordinate_descent",
    "dual_coordinate",
    "quasi_newton",
    "subsample",
    "working_set",
    "multipliers",
    "strength_search",
    "primal_dual",
    "smoothing",
)
# These take nearly anything, and are seldom the fastest.
_ALL_PURPOSE = "proximal_gradient", "augmented_lagrangian"
# These owe their speed to taking no constraint that joins coefficients. The others take them all.
_FIXED_MENU = (
    "least_squares",
    "coordinate_descent",
    "dual_coordinate",
    "dual_block",
    "newton_cg",
    "quasi_newton",
)


@dataclass(frozen=True)
class _DesignSize:
    """The size of the n × p matrix that all k outputs share."""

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
        to_form = self.stored / max(self.n, self.p) / 2
        return to_form + (side**3 / 100 + 10 * side**2) / (self.stored + 1)


def _design_size(problem: Problem) -> _DesignSize:
    outputs = problem.per_output
    parts = [outputs.base] if outputs else [block.operator for block in problem.blocks]
    n = sum(part.shape[0] for part in parts)
    stored = sum(part.n_stored for part in parts)
    p = parts[0].shape[1]
    return _DesignSize(n, p, problem.width // p, stored, isinstance(parts[0], Dense))


def is_matrix(problem: Problem) -> bool:
    """Return whether the coefficients form a matrix: for many outputs, or under a matrix norm."""
    return problem.per_output is not None or dense_blocks(problem) > 0


def why_unsupported(solver: Solver[Problem, Solution], problem: Problem) -> str | None:
    """Return why a solver cannot take this problem, or None if it can."""
    if isinstance(solver, ProblemSolver) and solver.is_native and has_custom(problem):
        return ONLY_CONIC
    return solver.why_unsupported(problem)


def preferred_routes(
    problem: Problem, spec: Spec, is_on_path: bool
) -> Sequence[Solver[Problem, Solution]]:
    """Return `preferred_solvers`, each ready to be used again at another strength.

    Where the first is clear without asking the others, they are asked only if it fails.
    """
    time_limit = spec.solve.time_limit or math.inf
    every = partial(preferred_solvers, problem, spec.solve.form, is_on_path, time_limit)

    def choose_first() -> ProblemSolver | None:
        return _clear_first_choice(problem, time_limit) or next(iter(every()), None)

    # A path keeps its routes to the end, and lazy ones would keep its first problem's data too.
    if is_on_path or problem.is_distributed or has_custom(problem):
        first = None
    elif (shape := _dense_shape(problem)) is not None:
        first = kept(spec, "route", shape, choose_first)
    else:
        first = _clear_first_choice(problem, time_limit)
    if first is None:
        return [solver.remembering() for solver in every()]
    return LazyRoutes(first.remembering(), lambda: [each.remembering() for each in every()[1:]])


def _dense_shape(problem: Problem) -> list[object] | None:
    """Return the kind and the size of each term, if the rules ask no more of this problem."""
    is_dense = all(isinstance(block.operator, Dense) for block in problem.blocks)
    if not is_dense or not all(isinstance(term.operator, Selection) for term in problem.penalties):
        return None
    return [(term.origin, type(term.function), term.operator.shape) for term in problem.terms]


def _clear_first_choice(problem: Problem, time_limit: float) -> ProblemSolver | None:
    """Return the first of `preferred_solvers` if no rule on the other solvers can displace it."""
    if problem.loss.compares_rows:
        return None
    if first := next(_specialists(problem, False, time_limit), None):
        return first
    return SOLVERS["least_squares"] if _can_take("least_squares", problem) else None


def preferred_solvers(
    problem: Problem, form: str = "auto", warm: bool = False, time_limit: float = math.inf
) -> list[ProblemSolver]:
    """Return the solvers to try, in order. `warm` says that there will be a point to start from."""
    if problem.is_distributed:
        return _for_distributed_rows(problem)
    if has_custom(problem):
        return _conic_solvers(problem) or _able(problem, CONIC)[-1:]
    if problem.loss.compares_rows:
        from convexlearn.solvers.comparative_routes import comparative_routes

        return comparative_routes(problem) + _conic_solvers(problem)[:1]
    specialists = list(_specialists(problem, warm, time_limit))
    native = specialists + _generalists(problem, {solver.name for solver in specialists})
    nonzeros = sum(term.operator.n_nonzero for term in problem.terms)
    conic = [] if nonzeros > _LARGEST_CONIC_RESERVE else _conic_solvers(problem)
    solvers = native + conic
    # The all-purpose methods are no match for Clarabel with one output, or on a small LP or QP
    # with a loss that has kinks.
    is_polyhedral = problem.needs in (frozenset(), {"quadratic"}) and not problem.loss.has_gradient
    is_easy = not is_matrix(problem) or (is_polyhedral and nonzeros <= _LARGE)
    if conic and is_easy and space_of(problem) != "iterative":
        all_purpose = [each for each in native[len(specialists) :] if each.name in _ALL_PURPOSE]
        faster = [solver for solver in native if solver not in all_purpose]
        solvers = faster + conic[:1] + all_purpose + conic[1:]
    if form != "dual":
        return solvers
    multipliers = [solver for solver in solvers if solver.name == "augmented_lagrangian"]
    others = [solver for solver in solvers if solver not in multipliers]
    if all(term.function.has_gradient for term in problem.terms):
        # Smooth terms have no multipliers for the augmented Lagrangian to move.
        return others
    return others + multipliers if is_easy else solvers


def _can_take(name: str, problem: Problem) -> bool:
    return SOLVERS[name].why_unsupported(problem) is None


def _able(problem: Problem, names: Iterable[str]) -> list[ProblemSolver]:
    return [SOLVERS[name] for name in names if _can_take(name, problem)]


def _conic_solvers(problem: Problem) -> list[ProblemSolver]:
    able = _able(problem, CONIC) if dense_blocks(problem) <= _LARGEST_CONE_RESERVE else []
    # What one interior-point solver cannot certify, these three would only try for a long time.
    slow = ("scs", "osqp", "highs") if problem.needs else ("scs", "osqp")
    return able[:1] + [solver for solver in able[1:] if solver.name not in slow]


def _generalists(problem: Problem, already_chosen: set[str]) -> list[ProblemSolver]:
    """Return the native solvers that follow the specialists, mostly in the registry's order."""
    from convexlearn.solvers.native.newton import Newton
    from convexlearn.solvers.native.proximal_gradient import ProximalGradient, are_penalties_apart

    names = (name for name in NATIVE if name not in _ON_REQUEST and name not in already_chosen)
    routes = {solver.name: solver for solver in _able(problem, names)}
    if "proximal_gradient" in routes:
        # Where Newton systems can be factorised, slow progress is soon not worth waiting for.
        routes["proximal_gradient"] = ProximalGradient(400 if problem.width <= 2000 else 4000)
        if _design_size(problem).is_tiny and not are_penalties_apart(problem):
            # Its prox would load numba.
            routes["proximal_gradient"] = routes.pop("proximal_gradient")
    is_narrow = problem.width <= _NARROW or problem.n_rows * problem.width**2 < _QUICK
    if "dual_block" in routes and "interior_point" in routes and is_narrow:
        routes = {"interior_point": routes["interior_point"]} | routes
    newton = routes.get("newton")
    if isinstance(newton, Newton):
        inner = newton.inner(problem).name
        is_tall = problem.n_rows >= 4 * problem.width
        is_quadratic = as_quadratic(problem.loss) is not None
        # With no barrier to keep, the interior-point method is Newton's without its safeguards.
        is_plain = inner == "least_squares" and not is_quadratic
        if prefers_newton(problem) or (is_plain and (is_tall or is_curve(problem.loss))):
            routes = {"newton": newton} | routes
        is_conic = inner not in ("least_squares", "interior_point")
        if is_conic and (is_quadratic or not is_tall or is_matrix(problem)):
            del routes["newton"]
    if is_matrix(problem) and any(is_of_lengths(term.function) for term in problem.terms):
        # Norms tie the outputs together, so that one system holds them all.
        factorising = [routes.pop(name) for name in ("interior_point", "newton") if name in routes]
        if problem.width > _NARROW or problem.loss.has_gradient:
            return [*routes.values(), *factorising]
        return [*factorising, *routes.values()]
    return list(routes.values())


def _specialists(problem: Problem, warm: bool, time_limit: float) -> Iterator[ProblemSolver]:
    """Yield the solvers that go before the general methods, on data of a shape that suits them."""
    design = _design_size(problem)
    if design.k > 1 and 8 * problem.n_rows < design.n * design.k:
        # Each row is one task's, and these methods would compute all tasks' scores for it.
        return
    is_wide = design.p > _NARROW and not design.is_tiny
    # On narrow data the general routes take the constraints at no further cost.
    if is_wide and any(_is_coupling(term) for term in problem.penalties):
        yield from _around_constraints(problem, design, time_limit)
    is_worth_numba = warm or not design.is_tiny
    penalty = groupwise(problem)
    is_selective = isinstance(penalty, Groupwise) and _is_selective(penalty, design)
    if isinstance(penalty, Groupwise) and is_selective:
        descent = _coordinate_descent(problem, penalty, design, is_worth_numba, time_limit)
        if descent is not None:
            yield descent
            # What makes it give way is seldom a small working set, so few columns are no gain.
            yield from _by_columns(problem, design) if design.stored >= _LARGE else ()
            return
    if is_worth_numba and _can_take("dual_coordinate", problem):
        from convexlearn.solvers.native.dual.coordinate import DualCoordinate

        if passes := _passes_to_try(problem, design):
            is_rival_late = passes * design.stored * COMPILED_VISIT > time_limit
            yield DualCoordinate(math.inf if is_rival_late else passes)
    is_smooth = all(term.function.has_gradient for term in problem.terms)
    if design.k > 1 and is_selective:
        yield from _by_columns(problem, design)
    elif design.k == 1 and is_smooth and not design.is_tiny:
        yield from _for_smooth_terms(problem, design)
    elif not (design.is_tiny or is_smooth or _cannot_be_factorised(problem)):
        from convexlearn.solvers.combinations import general_routes

        yield from general_routes(problem, time_limit)
    if design.n >= max(3000 * design.p, 80_000) and not problem.loss.has_gradient:
        yield from _able(problem, ["subsample"])


def _cannot_be_factorised(problem: Problem) -> bool:
    """Return whether a softmax, or a norm of singular values, rules out the factorising routes."""
    return problem.loss.differentiable or dense_blocks(problem) > 0


def _for_smooth_terms(problem: Problem, design: _DesignSize) -> Iterator[ProblemSolver]:
    # A sample's Hessian misleads where curvature is confined to some rows, as under `huber`.
    is_curved = not isinstance(problem.loss, Piecewise)
    # On less data, the further digits that true Newton steps give cost next to nothing.
    is_long = design.n >= 1000 * design.p and design.stored >= 3 * _LARGE
    if is_curved and design.is_dense and is_long:
        yield from _able(problem, ["quasi_newton"])
    if design.factorisation > 100 or not _can_take("least_squares", problem):
        yield SOLVERS["newton_cg"]


def _is_coupling(term: Term) -> bool:
    return term.function.is_constraint and not term.is_bound


def _around_constraints(
    problem: Problem, design: _DesignSize, time_limit: float
) -> list[ProblemSolver]:
    """Return a solver that prices the constraints, if a fast route takes the rest."""
    from convexlearn.problem.coupling import is_euclidean, norm_balls, without
    from convexlearn.solvers.native.multipliers import Multipliers
    from convexlearn.solvers.native.strength_search import StrengthSearch

    search = StrengthSearch(_fast_route)
    if search.why_unsupported(problem) is None:
        # With many outputs gradient steps are as fast, unless few of many features matter.
        selects = design.stored >= _LARGE and not is_euclidean(norm_balls(problem)[0])
        return [search] if design.k == 1 or selects else []
    if not _can_take("multipliers", problem):
        return []
    relaxed = without(problem, linear_constraints(problem))
    penalty = groupwise(relaxed)
    if not isinstance(penalty, Groupwise):
        return []
    inner = next(_specialists(relaxed, True, time_limit), None)
    if design.is_dense and design.p > design.n and penalty.has_bounds and not penalty.l2.any():
        # Bounds at zero select features as `l1` does, once the sum of the coefficients is priced.
        inner = _coordinate_descent(relaxed, penalty, design, True, time_limit)
    if inner is None:
        return []
    # A dual step takes a row to move all its coefficients, though `l1` or bounds hold most of them.
    is_ridge = not penalty.l1.any() and not penalty.has_bounds
    is_fast = inner.name == "coordinate_descent" or (inner.name == "dual_coordinate" and is_ridge)
    return [Multipliers(inner)] if is_fast else []


def _fast_route(problem: Problem) -> ProblemSolver | None:
    """Return the first route, unless it is one that would take a ball just as quickly."""
    first = _clear_first_choice(problem, math.inf)
    if first is None or first.name in _FIXED_MENU:
        return first
    return first if problem.per_output is not None and first.name == "working_set" else None


def _is_selective(penalty: Groupwise, design: _DesignSize) -> bool:
    """Return whether the penalty can set enough coefficients to zero for a working set to pay."""
    n_selectable = int((penalty.threshold > 0).sum())
    return n_selectable > 0 and (2 * n_selectable >= design.p or design.p <= _NARROW)


def _coordinate_descent(
    problem: Problem,
    penalty: Groupwise,
    design: _DesignSize,
    is_worth_numba: bool,
    time_limit: float,
) -> ProblemSolver | None:
    """Return coordinate descent with its allowance of work, or None if it is not worth trying."""
    from convexlearn.solvers.native.coordinate.descent import CoordinateDescent
    from convexlearn.solvers.native.coordinate.face_newton import SMALL_FACE

    if not _can_take("coordinate_descent", problem):
        return None
    if is_worth_numba:
        visits = _visits_to_try(problem, design)
        return CoordinateDescent(math.inf if visits * COMPILED_VISIT > time_limit else visits)
    can_pivot = design.k == 1 and design.p <= SMALL_FACE and not penalty.has_groups
    return CoordinateDescent(visits=0.0) if can_pivot else None


def _for_distributed_rows(problem: Problem) -> list[ProblemSolver]:
    """Return the routes for rows that workers hold.

    Where the rows are many, the first two need fewer passes over them. The others bear any
    conditioning.
    """
    n = problem.n_rows
    p = problem.width
    is_piecewise = isinstance(problem.loss, Piecewise)
    is_dense = problem.blocks[0].operator.n_stored == n * p
    wanted = {
        "quasi_newton": not is_piecewise and is_dense and n >= 1000 * p and n * p >= 3 * _LARGE,
        "subsample": n >= max(3000 * p, 80_000) and p <= _NARROW,
    }
    return _able(problem, (name for name in DISTRIBUTED_SOLVERS if wanted.get(name, True)))


def _by_columns(problem: Problem, design: _DesignSize) -> list[ProblemSolver]:
    """Return column generation, if the data are wide enough for it and it can take the problem."""
    is_wide = design.p * design.k >= 300 and design.p > _NARROW / 2 and not design.is_tiny
    return _able(problem, ["working_set"]) if is_wide else []


def _visits_to_try(problem: Problem, design: _DesignSize) -> float:
    """Return about what the routes that factorise would cost, in visits to an entry."""
    if min(design.n, design.p) > LARGEST_FACTOR:
        return float("inf")
    steps = 30 if as_quadratic(problem.loss) else 100
    return steps * design.k * (design.stored * (10 + 2 * design.factorisation) + 1e6)


def _passes_to_try(problem: Problem, design: _DesignSize) -> float:
    """Return how many passes of dual coordinate steps would cost as much as the other routes.

    That is zero where they are not worth trying: with many rows for each column, they crawl.
    """
    if problem.loss.smooth:
        is_direct = as_quadratic(problem.loss) is not None and design.factorisation <= 100
        return 0.0 if is_direct or design.n > 4 * design.p else 100.0
    if space_of(problem) == "iterative":
        return float("inf")
    if design.is_dense and design.n > 4 * design.p:
        return 0.0
    return 8 * design.factorisation + 1000 * design.n / (design.stored + 1) + 30
