"""One suite for every conic adapter, on small programs with answers known in closed form."""

import math

import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn.rewrite.lowering import Cones, ConicProgram
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Effort
from convexlearn.solvers.conic.bridge import Bridge
from convexlearn.solvers.registry import CONIC, SOLVERS
from tests.support.cases import data_for, fit

ADAPTERS = [
    *(SOLVERS[name] for name in CONIC),
    *map(Bridge, ("CLARABEL", "ECOS", "SCS", "OSQP", "HIGHS")),
]
every_adapter = pytest.mark.parametrize("adapter", ADAPTERS, ids=lambda adapter: adapter.name)


def program(q, A, b, P=None, **cones):
    none = {"zero": 0, "nonnegative": 0, "exponential": 0}
    cones = Cones(**none | {"second_order": [], "semidefinite": [], "power": []} | cones)
    P = sparse.csc_matrix(np.diag(np.zeros(len(q)) if P is None else np.array(P, float)))
    A = sparse.csc_matrix(np.array(A, float))
    return ConicProgram(P, np.array(q, float), A, np.array(b, float), cones, 0, 1, None, [], None)


OUTER = np.array([1, 2 * math.sqrt(2), 4, 3 * math.sqrt(2), 6 * math.sqrt(2), 9])
# What each needs, the program, and its x and y.
KNOWN = {
    # min x + 2y  with  x + y = 1,  x ≤ 0.25,  x ≥ 0
    "linear": (
        None,
        program([1, 2], [[1, 1], [1, 0], [-1, 0]], [1, 0.25, 0], zero=1, nonnegative=2),
        [0.25, 0.75],
        [-2, 1, 0],
    ),
    # min x² + 2y²  with  x + y ≥ 3
    "quadratic": (
        "quadratic",
        program([0, 0], [[-1, -1]], [-3], P=[2, 4], nonnegative=1),
        [2, 1],
        [4],
    ),
    # min s + t  with  ‖(3, 4)‖ ≤ s,  |2| ≤ t
    "second_order": (
        "second_order",
        program(
            [1, 1], [[-1, 0], [0, 0], [0, 0], [0, -1], [0, 0]], [0, 3, 4, 0, 2], second_order=[3, 2]
        ),
        [5, 2],
        [1, -0.6, -0.8, 1, -1],
    ),
    # min t  with  2·exp(1/2) ≤ t
    "exponential": (
        "exponential",
        program([1], [[0], [0], [-1]], [1, 2, 0], exponential=1),
        [2 * math.exp(0.5)],
        [-math.exp(0.5), -math.exp(0.5) / 2, 1],
    ),
    # min t  with  2 ≤ t^(1/3)·1^(2/3)
    "power": ("power", program([1], [[-1], [0], [0]], [0, 1, 2], power=[1 / 3]), [8], [1, 16, -12]),
    # min t  with  tI − vv' semidefinite, for v = (1, 2, 3). The dual is vv'/14.
    "semidefinite": (
        "semidefinite",
        program([1], [[-1], [0], [-1], [0], [0], [-1]], -OUTER, semidefinite=[3]),
        [14],
        OUTER / 14,
    ),
}
ABLE = [
    pytest.param(adapter, *case, id=f"{adapter.name}-{name}")
    for adapter in ADAPTERS
    for name, (need, *case) in KNOWN.items()
    if need is None or need in adapter.handles
]


@pytest.mark.parametrize(("adapter", "problem", "x", "y"), ABLE)
def test_primal_and_dual_follow_our_conventions(adapter, problem, x, y, capfd):
    answer = adapter.run(problem, Effort(1e-9), Budget())
    assert answer.claim == "solved"
    assert answer.x == pytest.approx(x, rel=1e-5, abs=1e-5)
    assert answer.y == pytest.approx(y, rel=1e-3, abs=1e-4)
    assert capfd.readouterr() == ("", "")


@every_adapter
def test_infeasible_and_unbounded_programs_give_no_point(adapter):
    infeasible = program([1], [[1], [-1]], [0, -1], nonnegative=2)
    assert adapter.run(infeasible, Effort(1e-8), Budget())[:3] == ("infeasible", None, None)
    assert adapter.run(program([1], [[1]], [0], nonnegative=1), Effort(1e-8), Budget()).x is None


@every_adapter
def test_a_generous_time_limit_changes_nothing(adapter):
    X, y = data_for("absolute")
    limit = 600 if adapter.honours_time_limit else None
    options = {"solver": adapter.name, "time_limit": limit}
    limited = cl.solve({"loss": "absolute", "solve": options}, X, y)
    assert limited.result.status == "optimal"
    assert limited.result.solver == adapter.name
    assert limited.coef == pytest.approx(fit({"loss": "absolute"}, X, y).coef)


@every_adapter
def test_a_spent_time_limit_is_reported_or_refused(adapter):
    spec = {"loss": "absolute", "solve": {"solver": adapter.name, "time_limit": 1e-3}}
    X, y = data_for("absolute", n=4000, p=30)
    if not adapter.honours_time_limit:
        with pytest.raises(cl.SpecError, match="time_limit"):
            cl.solve(spec, X, y)
        return
    with pytest.warns(cl.ConvexLearnWarning, match="time limit"):
        result = cl.solve(spec, X, y).result
    assert result.status == "limit"
    assert result.objective <= np.abs(y - np.median(y)).sum() * (1 + 1e-9)


@pytest.mark.parametrize(
    ("solver", "loss", "lacks"),
    [
        ("osqp", "logistic", "exponential cones"),
        ("highs", "residual_norm", "second-order cones"),
        ("ecos", {"type": "power", "p": math.pi}, "power cones"),
        ("cvxpy:OSQP", "poisson", "exponential cones"),
        ("cvxpy:NOSUCH", "squared", "no such solver"),
        ("newton", "hinge", "not smooth"),
        ("proximal_gradient", "residual_norm", "not smooth"),
        ("low_rank", "squared", "partly observed matrix"),
    ],
)
def test_a_refusal_names_solvers_that_can(solver, loss, lacks):
    with pytest.raises(cl.SpecError, match=f"{lacks}.*These can: .*clarabel"):
        fit({"loss": loss}, *data_for(loss), solver=solver)


@pytest.mark.parametrize("p", [1.1, 1.25, 4 / 3, 2.5, 7])
def test_rational_powers_become_second_order_cones(p):
    pytest.importorskip("ecos")
    spec = {"loss": {"type": "power", "p": p}}
    X, y = data_for(spec["loss"])
    expected = fit(spec, X, y, solver="clarabel").result.objective
    assert fit(spec, X, y, solver="ecos").result.objective == pytest.approx(expected, rel=1e-6)
