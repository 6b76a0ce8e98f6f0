"""Which routes to try on a structured problem, and in which order."""

import math

import numpy as np

from convexlearn.errors import SpecError, suggest
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.separable import separable
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.solvers.compact import Compact
from convexlearn.families.structured.solvers.cutting_planes import CuttingPlanes
from convexlearn.families.structured.solvers.frank_wolfe import FrankWolfe
from convexlearn.families.structured.solvers.lbfgs import LBFGS
from convexlearn.families.structured.solvers.proximal import Proximal
from convexlearn.solvers.conic.bridge import Bridge
from convexlearn.solvers.registry import CONIC, SOLVERS, SPECIALISED, plugged
from convexlearn.spec.sections import Solve

# The most parts and weights on which Clarabel takes about a second, and about a minute.
_SMALL = 20_000, 1000
_BEARABLE = 200_000, 3000
_NATIVE = [LBFGS(), Proximal(), FrankWolfe(), CuttingPlanes()]
# Up to this width a few dense cuts are quickly solved over.
_NARROW = 2000


def all_routes(form: str) -> dict[str, StructuredSolver]:
    return {each.name: each for each in [*_NATIVE, *(Compact(s.in_form(form) or s) for s in CONIC)]}


def obstacle(route: StructuredSolver, problem: StructuredProblem, form: str) -> str | None:
    has_form = form in ("auto", *route.forms) or (form == "kernel" and problem.gram is not None)
    return route.obstacle(problem) or (None if has_form else f"it has no {form} form")


def routes_for(problem: StructuredProblem, options: Solve) -> list[StructuredSolver]:
    name, form, routes = options.solver.lower(), options.form, all_routes(options.form)
    if name in ("auto", "native"):
        open_to = [*(each.name for each in _NATIVE), *["clarabel"] * (name == "auto")]
        able = [key for key in open_to if obstacle(routes[key], problem, form) is None]
        if chosen := _automatic(problem, able):
            return [routes[key] for key in chosen]
    if name.startswith("cvxpy:"):
        bridge = Bridge(options.solver.partition(":")[2])
        if options.time_limit is not None and not bridge.honours_time_limit:
            raise SpecError(
                f"There is no known way to give {bridge.name} the `time_limit`. Remove it."
            )
        routes[name] = Compact(bridge.in_form(form) or bridge)
    elif plugin := plugged(name):
        routes[name] = Compact(plugin.in_form(form) or plugin)
    if name in routes and (why := obstacle(routes[name], problem, form)) is None:
        return [routes[name]]
    if name in routes:
        message = f"{routes[name].name} cannot solve this problem: {why}."
    elif name in ("auto", "native", *SOLVERS, *SPECIALISED):
        message = f"{name} has no route for this structured loss with these penalties."
    else:
        raise SpecError(
            f"Unknown solver {options.solver!r}. {suggest(name, ['auto', 'native', *routes])}"
        )
    others = [key for key, route in routes.items() if obstacle(route, problem, form) is None]
    raise SpecError(
        f"{message} These can: {', '.join(others)}."
        if others
        else f"{message} Use `l2`, and `form: auto`."
    )


def _automatic(problem: StructuredProblem, able: list[str]) -> list[str]:
    parts = problem.structure.size().parts if "clarabel" in able else math.inf
    small, bearable = (
        parts <= most and problem.width <= wide for most, wide in (_SMALL, _BEARABLE)
    )
    if problem.kind == "crf":
        first = [name for name in ("lbfgs", "proximal_gradient") if name in able][:1]
        order = first + ["clarabel"] * (bearable or not first)
    else:
        # Frank-Wolfe is quick where every weight but the intercepts has a square on it.
        penalty, order = (
            separable(problem),
            ["frank_wolfe", *["clarabel"] * bearable, "cutting_planes"],
        )
        lines = slice(problem.n_coupled // problem.k, None)
        flat = penalty is None or np.count_nonzero((penalty.l2 + penalty.rate)[lines] == 0) > 1
        if small and (flat or problem.kind == "hard"):
            order.insert(0, "clarabel")
        if (
            problem.structure.n_examples == 1
            and problem.width <= _NARROW
            and (flat or problem.free.any())
        ):
            order.insert(0, "cutting_planes")
    return [name for name in dict.fromkeys(order) if name in able]
