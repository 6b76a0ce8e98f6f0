"""Which solvers to try, in which order, and why the others were passed over."""

from dataclasses import dataclass

from convexlearn.errors import SpecError, suggest
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.terms import Problem
from convexlearn.solvers.base import Solver
from convexlearn.solvers.conic.base import ConicSolver
from convexlearn.solvers.conic.bridge import Bridge
from convexlearn.solvers.native.least_squares import LeastSquares
from convexlearn.solvers.native.newton import Newton
from convexlearn.solvers.registry import CONIC, NATIVE, SOLVERS

# With more numbers than this in the data, a conic solver is too slow and large to fall back on.
_LARGEST_CONIC_RESERVE = 20_000_000


@dataclass(frozen=True)
class Plan:
    """The first route is taken, and the next only if the certificate is not yet met."""

    routes: list[Solver]
    reason: str


def plan(problem: Problem, choice: str = "auto", has_time_limit: bool = False) -> Plan:
    name = choice.lower()
    if name in ("auto", "native"):
        return _automatic(problem, native_only=name == "native")
    if name.startswith("cvxpy:"):
        solver: Solver = Bridge(choice.partition(":")[2])
    elif name in SOLVERS:
        solver = SOLVERS[name]
    else:
        valid = ["auto", "native", *SOLVERS, "cvxpy:NAME"]
        raise SpecError(f"Unknown solver {choice!r}. {suggest(choice, valid)}")
    obstacle = solver.obstacle(problem)
    if obstacle is None and has_time_limit and not solver.honours_time_limit:
        obstacle = "there is no known way to give it the `time_limit`"
    if obstacle is not None:
        raise _refusal(problem, f"{solver.name} cannot solve this problem: {obstacle}.")
    return Plan([solver], "the spec names it")


def _able(problem: Problem, solvers: list[Solver]) -> list[Solver]:
    return [solver for solver in solvers if solver.obstacle(problem) is None]


def _refusal(problem: Problem, message: str) -> SpecError:
    able = [solver.name for solver in _able(problem, list(SOLVERS.values()))]
    return SpecError(f"{message} These can: {', '.join(able)}. Or leave it to `auto`.")


def _automatic(problem: Problem, native_only: bool) -> Plan:
    native = _able(problem, NATIVE)
    if native_only and not native:
        obstacles = "; ".join(f"for {s.name}, {s.obstacle(problem)}" for s in NATIVE)
        raise _refusal(problem, f"No native solver takes this problem: {obstacles}.")
    conic = [] if native_only else _able(problem, CONIC)
    # What one interior-point solver cannot certify, these three would only try for a long time.
    slow = ("scs", "osqp", "highs" if problem.needs else "")
    conic = conic[:1] + [solver for solver in conic[1:] if solver.name not in slow]
    newton = next((solver for solver in native if isinstance(solver, Newton)), None)
    if not native:
        return Plan(conic, "no native solver takes this problem")
    if newton is not None:
        inner, is_quadratic = newton.inner(problem), as_quadratic(problem.loss) is not None
        tall = problem.n_rows >= 4 * problem.width
        if conic and isinstance(inner, ConicSolver) and (is_quadratic or not tall):
            return Plan(
                conic[:1] + native + conic[1:], "a Newton step would cost as much as its solve"
            )
        if tall and isinstance(inner, LeastSquares) and not is_quadratic:
            native = [newton, *(solver for solver in native if solver is not newton)]
    if sum(term.operator.n_stored for term in problem.terms) > _LARGEST_CONIC_RESERVE:
        conic = []
    return Plan(native + conic, native[0].merit)


def passed_over(problem: Problem, chosen: Plan) -> dict[str, str]:
    """For every other solver, why it is not the first route."""
    return {
        name: solver.obstacle(problem)
        or ("it is kept in reserve" if solver in chosen.routes else "another route comes first")
        for name, solver in SOLVERS.items()
        if solver is not chosen.routes[0]
    }
