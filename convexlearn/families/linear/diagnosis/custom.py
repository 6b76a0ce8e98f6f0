"""Infeasibility, and whether a minimiser exists, where some terms are written in CVXPY.

Clarabel looks for a ray of the conic program, and the ray is then checked here.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from convexlearn.arrays import Array, total
from convexlearn.certificate.existence import free_side
from convexlearn.certificate.gap import Certificate
from convexlearn.certificate.violation import LARGEST_VIOLATION, violation
from convexlearn.compiler.family import ExplicitTask
from convexlearn.errors import InfeasibleError, UnboundedError, dotted, listing
from convexlearn.families.linear.diagnosis.separation import gains_of
from convexlearn.features.operators import Dense, Sparse
from convexlearn.functions.comparative.base import Comparative, centred
from convexlearn.functions.cones import into_dual_cone
from convexlearn.functions.conic import Cone
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.problem.custom import has_negative
from convexlearn.problem.terms import ORDERING, Problem, Term
from convexlearn.rewrite.lowering import ConicProgram, lower
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Answer, Effort
from convexlearn.solvers.conic.clarabel import Clarabel

# What a ray may miss its equations and cones by, beside the numbers that are added up in them.
_SLACK = 1e-7
# The best direction is taken to be zero if it moves no score by this much.
_NO_CHANGE = 1e-3
# The search for a direction that misorders no pair of rows: what a round adds, and its limit.
_PAIRS_PER_COLUMN = 10
_MOST_ROUNDS = 50


def check_program(task: ExplicitTask, budget: Budget) -> None:
    """Raise if the problem can be shown to be infeasible, or its objective unbounded below."""
    problem = task.problem
    confining = (t for t in problem.terms if t.function.is_constraint or _is_custom(t))
    origins = list(dict.fromkeys(term.origin for term in confining))
    feasible = _is_feasible(problem, origins, budget)
    if feasible is False:
        for origin in reversed(origins.copy()):
            others = [other for other in origins if other != origin]
            if others and _is_feasible(problem, others, budget) is False:
                origins = others
        raise InfeasibleError(_conflict(task, origins))
    if feasible and has_negative(problem):
        program = lower(problem)
        answer = _run(program, budget)
        if answer.claim == "unbounded" and answer.ray is not None:
            fall = -float(program.q @ answer.ray)
            is_real = fall > _SLACK * np.abs(program.q) @ np.abs(answer.ray)
            if is_real and _recedes(program, answer.ray):
                raise _no_minimiser_error(task, answer.ray[: problem.width])


def check_minimiser(task: ExplicitTask, best: Certificate, budget: Budget) -> bool:
    """Raise if the objective falls for ever without reaching its infimum.

    Return whether that could be settled. What leaves the custom terms' arguments as they are is the
    usual check's to find.
    """
    problem = task.problem
    w = best.solution.w
    if best.feasible and _falls_along(problem, w, abs(best.gap) <= 1e-3):
        raise _no_minimiser_error(task, w)
    if problem.loss.attains_minimum or not any(map(_is_custom, problem.penalties)):
        return True
    if problem.loss.compares_rows:
        return _check_pairs(task, budget)
    sides = [1.0 * free_side(block) for block in problem.blocks]
    if not any(side.any() for side in sides):
        return True
    # Rows may move only to their free sides, and the other terms may not grow.
    confined = (
        replace(block, function=Piecewise(Piece(lower=0.0, sign=np.where(up, -1.0, 1.0))))
        for block, side in zip(problem.blocks, sides, strict=True)
        for up in (side >= 0, side > 0)
    )
    program = lower(replace(problem, blocks=tuple(confined)))
    gain = total(b.operator.adjoint(side) for b, side in zip(problem.blocks, sides, strict=True))
    answer = _run(_directions(program, gain), budget)
    if answer.x is None or not np.isfinite(answer.x).all():
        return False
    direction = answer.x[: problem.width]
    if max(np.abs(block.operator.apply(direction)).max() for block in problem.blocks) < _NO_CHANGE:
        return True
    if _recedes(program, answer.x) and program.q @ answer.x <= _SLACK:
        raise _no_minimiser_error(task, direction)
    return False


def _check_pairs(task: ExplicitTask, budget: Budget) -> bool:
    """Do as `check_minimiser` for a loss that compares rows, whose pairs must stay in order.

    They are too many to list, so each round adds some that the last direction misorders.
    """
    problem = task.problem
    (block,) = problem.blocks
    loss, design = block.function, block.operator
    assert isinstance(loss, Comparative)
    gain = gains_of(block)
    in_order = Piecewise(Piece(lower=0.0, sign=-1.0))
    pairs = [Term(in_order, Dense(np.zeros((1, problem.width))))]
    while not budget.spent:
        program = lower(replace(problem, blocks=tuple(pairs)))
        answer = _run(_directions(program, gain), budget)
        if answer.x is None or not np.isfinite(answer.x).all():
            break
        direction = answer.x[: problem.width]
        change = centred(design.apply(direction), loss.components)
        if np.abs(change).max() < _NO_CHANGE:
            return True
        higher, lagged = loss.misordered(change)
        lags = change[lagged] - change[higher]
        worst = np.argsort(-lags)[: min(np.sum(lags > _SLACK), _PAIRS_PER_COLUMN * problem.width)]
        if not len(worst):
            if _recedes(program, answer.x) and program.q @ answer.x <= _SLACK:
                raise _no_minimiser_error(task, direction)
            break
        if len(pairs) > _MOST_ROUNDS:
            break
        rows = design.rows(higher[worst]).to_sparse() - design.rows(lagged[worst]).to_sparse()
        pairs.append(Term(in_order, Sparse(rows)))
    return False


def _is_custom(term: Term) -> bool:
    return isinstance(term.function, CvxpyFunction)


def _run(program: ConicProgram, budget: Budget) -> Answer:
    with budget.nested():
        return Clarabel().run(program, Effort(1e-10), budget)


def _is_feasible(problem: Problem, origins: list[str], budget: Budget) -> bool | None:
    """Return whether these terms can all be finite at once, or None if that stays open."""
    nothing = (Term(Piecewise(Piece(-1.0, 1.0)), Dense(np.zeros((1, problem.width)))),)
    part = replace(
        problem,
        blocks=problem.blocks if "loss" in origins else nothing,
        penalties=tuple(term for term in problem.penalties if term.origin in origins),
    )
    program = lower(part)
    answer = _run(replace(program, P=0 * program.P, q=0 * program.q), budget)
    if answer.claim != "infeasible" or answer.ray is None:
        return answer.claim == "solved" or None
    # Farkas: no x has b − Ax in K, if y is in its dual with A'y = 0 and b'y < 0.
    y = answer.ray.copy()
    for cone, rows, sizes, exponent in _cones(program):
        y[rows] = into_dual_cone(cone, y[rows], np.array(sizes), exponent)
    residual = np.abs(program.A.T @ y).max()
    shortfall = -float(program.b @ y)
    is_real = shortfall > 1e-10 * np.abs(program.b) @ np.abs(y)
    return False if is_real and residual <= 10 * _SLACK * shortfall else None


def _cones(program: ConicProgram) -> list[tuple[Cone, slice, list[int], float]]:
    """Return each kind of cone in the program, with its rows, sizes and any exponent."""
    k = program.cones
    cones = []
    first = 0
    kinds: list[tuple[Cone, list[int], float]] = [
        ("zero", [1] * k.zero, 0.0),
        ("nonnegative", [1] * k.nonnegative, 0.0),
        ("second_order", k.second_order, 0.0),
        ("semidefinite", [side * (side + 1) // 2 for side in k.semidefinite], 0.0),
        ("exponential", [3] * k.exponential, 0.0),
    ]
    kinds += [("power", [3], exponent) for exponent in k.power]
    for cone, sizes, exponent in kinds:
        if sizes:
            end = first + sum(sizes)
            cones.append((cone, slice(first, end), sizes, exponent))
            first = end
    return cones


def _recedes(program: ConicProgram, direction: Array) -> bool:
    """Return whether a feasible point can go along it for ever, with no square growing."""
    slack = -(program.A @ direction)
    most = _SLACK * np.abs(direction).max()
    for cone, rows, sizes, exponent in _cones(program):
        in_cone = slack[rows]
        if cone == "zero":
            miss = in_cone
        elif cone == "exponential":
            x, y, z = in_cone.reshape(-1, 3).T
            y = np.maximum(y, 0.0) + most / 2
            z = np.maximum(z, 0.0) + most / 2
            miss = np.append(np.maximum(x - y * np.log(z / y), 0.0), np.minimum(in_cone[1::3], 0.0))
            miss = np.append(miss, np.minimum(in_cone[2::3], 0.0))
        else:
            # The others are their own duals, a power cone once it is stretched.
            in_cone = in_cone * [exponent, 1 - exponent, 1] if cone == "power" else in_cone
            miss = in_cone - into_dual_cone(cone, in_cone, np.array(sizes), exponent)
        if np.abs(miss).max() > most:
            return False
    return bool(np.all(np.abs(direction[program.P.diagonal() > 0]) <= most))


def _directions(program: ConicProgram, gain: Array) -> ConicProgram:
    """Return the program for the most gain among directions that cost nothing.

    They go up to one in each coefficient.
    """
    n = len(program.q)
    width = len(gain)
    k = program.cones
    each = sparse.eye_array(n, format="csr")
    A = program.A.tocsr()
    still = each[np.flatnonzero(program.P.diagonal())]
    cost = sparse.csr_array(program.q[None, :] / (np.abs(program.q).max() or 1.0))
    rows = sparse.vstack([still, A[: k.zero], each[:width], -each[:width], cost, A[k.zero :]])
    b = np.zeros(rows.shape[0])
    b[still.shape[0] + k.zero :][: 2 * width] = 1.0
    return replace(
        program,
        P=0 * program.P,
        q=np.append(-gain / (np.abs(gain).max() or 1.0), np.zeros(n - width)),
        A=sparse.csc_matrix(rows),
        b=b,
        cones=replace(k, zero=k.zero + still.shape[0], nonnegative=k.nonnegative + 2 * width + 1),
    )


def _falls_along(problem: Problem, w: Array, is_nearly_optimal: bool) -> bool:
    """Return whether growing all the coefficients together helps, however far they go.

    Near the infimum what is left to gain is soon lost to rounding.
    """
    if problem.needs is not None and problem.needs <= {"quadratic"}:
        return False
    values: list[float] = []
    for factor in (1.0, 1.1, 1.2, 2.0, 1e1, 1e3, 1e6, 1e12, 1e50):
        arguments = problem.arguments(factor * w)
        values.append(problem.value(arguments))
        steps = np.diff(values)
        if not (np.all(steps[:2] < 0) and np.all(steps <= 0)):
            return False
        if violation(problem, factor * w, arguments) > LARGEST_VIOLATION:
            return False
    return is_nearly_optimal or values[-1] < values[-2]


def _no_minimiser_error(task: ExplicitTask, direction: Array) -> UnboundedError:
    """Return the error that names the columns which grow along this direction."""
    sizes = np.abs(direction)
    order = np.argsort(-sizes, kind="stable")
    names = task.names_of(order[sizes[order] > 1e-4 * sizes.max()])
    return UnboundedError(
        f"No minimiser exists: the objective keeps falling as the coefficients of "
        f"{listing(names)} grow without bound. Check the terms written in CVXPY, or add a "
        "regularizer, such as `l2`, that covers these columns."
    )


def _conflict(task: ExplicitTask, origins: list[str]) -> str:
    """Return the message that names the terms which cannot hold together."""
    spec = task.spec
    texts = {"loss": f"the loss ({spec.loss.formula()})", ORDERING: "the order of the quantiles"}
    for key in ("regularizer", "constraints"):
        for index, each in enumerate(getattr(spec, key)):
            domain = "the domain of " if key == "regularizer" else ""
            texts[dotted((key, index))] = f"{domain}{dotted((key, index))} ({each.formula()})"
    if not spec.loss.is_constraint:
        texts["loss"] = f"the domain of {texts['loss']}"
    named = [texts[origin] for origin in origins]
    if len(named) == 1:
        return f"Infeasible: no coefficients satisfy {named[0]}. Loosen or remove it."
    return f"Infeasible: {' and '.join(named)} cannot hold together. Loosen or remove one."
