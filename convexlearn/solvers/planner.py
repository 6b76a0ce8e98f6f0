"""Which solvers to try, in which order, and why the others were passed over."""

from dataclasses import dataclass

from convexlearn.errors import SpecError, suggest
from convexlearn.problem.custom import has_custom
from convexlearn.problem.normal import space_of
from convexlearn.problem.terms import Problem
from convexlearn.rewrite.footprint import dense_blocks
from convexlearn.solvers.base import Solver
from convexlearn.solvers.conic.base import ConicSolver
from convexlearn.solvers.conic.bridge import Bridge
from convexlearn.solvers.native.augmented_lagrangian import AugmentedLagrangian
from convexlearn.solvers.native.proximal_gradient import ProximalGradient
from convexlearn.solvers.preferences import in_order, is_matrix
from convexlearn.solvers.registry import (
    CONIC,
    NATIVE,
    SOLVER_PLUGINS,
    SOLVERS,
    SPECIALISED,
    plugged,
)

# With more numbers than this in the data, a conic solver is too slow and large to fall back on.
_LARGEST_CONIC_RESERVE = 20_000_000
# The same goes for semidefinite cones whose dense blocks take more bytes than this.
_LARGEST_CONE_RESERVE = 50e6
_SMALL = 300_000
_ONLY_CONIC = "a term written in CVXPY needs a conic solver"


@dataclass(frozen=True)
class Plan:
    """The first route is taken, and the next only if the certificate is not yet met."""

    routes: list[Solver]
    reason: str


def plan(
    problem: Problem,
    choice: str = "auto",
    has_time_limit: bool = False,
    form: str = "auto",
    warm: bool = False,
) -> Plan:
    """`warm` says that most solves will have a point to start from."""
    name = choice.lower()
    if name in ("auto", "native"):
        return _automatic(problem, name == "native", form, warm)
    if name.startswith("cvxpy:"):
        solver: Solver = Bridge(choice.partition(":")[2])
    elif name in SOLVERS:
        solver = SOLVERS[name]
    elif name in SPECIALISED:
        raise _refusal(problem, f"{name} is for {SPECIALISED[name]}.", form)
    elif plugin := plugged(name):
        solver = plugin
    else:
        valid = ["auto", "native", *SOLVER_PLUGINS.names(), *SOLVERS, *SPECIALISED, "cvxpy:NAME"]
        raise SpecError(f"Unknown solver {choice!r}. {suggest(choice, valid)}")
    obstacle = _obstacle(solver, problem)
    if obstacle is None and has_time_limit and not solver.honours_time_limit:
        obstacle = "there is no known way to give it the `time_limit`"
    if obstacle is None and (able := solver.in_form(form)) is not None:
        return Plan([able], "the spec names it")
    obstacle = obstacle or f"it has no {form} form"
    raise _refusal(problem, f"{solver.name} cannot solve this problem: {obstacle}.", form)


def _obstacle(solver: Solver, problem: Problem) -> str | None:
    if not isinstance(solver, ConicSolver) and has_custom(problem):
        return _ONLY_CONIC
    return solver.obstacle(problem)


def _able(problem: Problem, solvers: list[Solver]) -> list[Solver]:
    return [solver for solver in solvers if _obstacle(solver, problem) is None]


def _refusal(problem: Problem, message: str, form: str) -> SpecError:
    able = [each.name for each in _able(problem, list(SOLVERS.values())) if each.in_form(form)]
    return SpecError(f"{message} These can: {', '.join(able)}. Or leave it to `auto`.")


def _automatic(problem: Problem, native_only: bool, form: str, warm: bool) -> Plan:
    if has_custom(problem):
        return _for_custom(problem, native_only, form)
    native = in_order(problem, _able(problem, NATIVE), warm)
    nonzeros = sum(term.operator.n_nonzero for term in problem.terms)
    conic = [] if native_only or nonzeros > _LARGEST_CONIC_RESERVE else _conic_routes(problem)
    routes = native + conic
    # The two methods that take nearly anything are no match for Clarabel with one output, or on a
    # small LP or QP with a loss that has kinks.
    polyhedral = problem.needs in (frozenset(), {"quadratic"}) and not problem.loss.has_gradient
    easy = not is_matrix(problem) or (polyhedral and nonzeros <= _SMALL)
    general = [s for s in native if isinstance(s, ProximalGradient | AugmentedLagrangian)]
    if conic and easy and space_of(problem) != "iterative":
        routes = [s for s in native if s not in general] + conic[:1] + general + conic[1:]
    if form == "dual":
        # Smooth terms have no multipliers for the augmented Lagrangian to move.
        rough = not all(term.function.has_gradient for term in problem.terms)
        last = [s for s in routes if isinstance(s, AugmentedLagrangian)]
        routes = (
            [s for s in routes if s not in last] + last * rough if easy or not rough else routes
        )
    routes = [able for solver in routes if (able := solver.in_form(form))]
    if not routes:
        raise SpecError(
            f"No {'native ' * native_only}solver takes this problem in its {form} form. Use "
            f"`form: auto`{', or `solver: auto`' * native_only}."
        )
    return Plan(routes, routes[0].merit or "no native solver has an edge on this problem")


def _for_custom(problem: Problem, native_only: bool, form: str) -> Plan:
    if native_only:
        raise _refusal(problem, f"No native solver can solve this problem: {_ONLY_CONIC}.", form)
    solvers = _conic_routes(problem) or _able(problem, CONIC)[-1:]
    if not (routes := [able for solver in solvers if (able := solver.in_form(form))]):
        raise SpecError(
            f"No solver takes this problem: {_ONLY_CONIC}, but {CONIC[0].obstacle(problem)}. "
            "Use built-in terms in its place."
        )
    return Plan(routes, _ONLY_CONIC)


def _conic_routes(problem: Problem) -> list[Solver]:
    able = _able(problem, CONIC) if dense_blocks(problem) <= _LARGEST_CONE_RESERVE else []
    # What one interior-point solver cannot certify, these three would only try for a long time.
    slow = ("scs", "osqp", "highs" if problem.needs else "")
    return able[:1] + [solver for solver in able[1:] if solver.name not in slow]


def passed_over(problem: Problem, chosen: Plan) -> dict[str, str]:
    """For every other solver, why it is not the first route."""
    names = [solver.name for solver in chosen.routes]
    return {
        name: _obstacle(solver, problem)
        or ("it is kept in reserve" if name in names else "another route comes first")
        for name, solver in SOLVERS.items()
        if name != names[0]
    }
