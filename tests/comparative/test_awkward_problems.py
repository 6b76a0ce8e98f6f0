"""Designs and terms on which the losses that compare rows could be slow, or get a wrong verdict."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, sparse

import convexlearn as cl
from convexlearn.coded_matrix import CodedMatrix
from convexlearn.losses.ordinal import Ordinal
from convexlearn.problem.build import comparative_terms
from convexlearn.solvers.native.coordinate.proximal_newton import ProximalNewton
from tests.comparative.definitions import CASES, optimum, sample, spec_of

X, TABLE = sample(n=80)
SEPARATING = {"cox": 1.0 - TABLE["event"], "ordinal": 1.0 * (TABLE["level"] == 3)}
SUM = {"type": "linear", "terms": {"x0": 1, "x1": 2}, "equals": 1.0}


def with_many_levels(n, n_levels):
    """A sample with a category, and a column that depends on it."""
    table = sample(n=n)[1]
    codes = np.arange(n) % n_levels
    return table | {"place": np.char.add("p", codes.astype(str)), "region": 1.0 * (codes // 10)}


@pytest.mark.parametrize("case", SEPARATING)
@pytest.mark.parametrize(
    "terms",
    [
        {"regularizer": cl.CustomPenalty(lambda w: cp.abs(w[0]))},
        {"constraints": cl.CustomConstraint(lambda w: [w[0] >= 0])},
    ],
)
def test_monotone_likelihood_is_seen_past_a_term_written_in_cvxpy(case, terms):
    with pytest.raises(cl.UnboundedError, match="'x2'"):
        cl.solve(spec_of(case, **terms), TABLE | {"x2": SEPARATING[case]})
    assert cl.solve(spec_of(case, **terms), TABLE).result.status == "optimal"


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
@pytest.mark.parametrize("case", ["cox", "hinge"])
def test_a_constraint_on_columns_that_the_loss_cannot_see(case):
    table = TABLE | {"x0": np.ones(80), "x1": np.ones(80)}
    result = cl.solve(spec_of(case, constraints=SUM), table).result
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum(CASES[case], X[:, 2:], table), rel=2e-6)


def test_constraints_that_do_conflict_are_both_named():
    with pytest.raises(cl.InfeasibleError, match=r"Infeasible: constraints\[0\].*together"):
        cl.solve(spec_of("cox", constraints=[SUM, {"type": "bounds", "upper": 0.0}]), TABLE)


@pytest.mark.parametrize("case", ["cox", "ordinal", "hinge"])
def test_calibration_is_refused(case):
    with pytest.raises(cl.SpecError, match="cannot be calibrated"):
        cl.solve(spec_of(case, constraints={"type": "calibration", "column": "group"}), TABLE)


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
@pytest.mark.parametrize("case", SEPARATING)
def test_dependent_columns_need_no_linear_program_and_hide_no_separation(case, monkeypatch):
    table = with_many_levels(4000, 120)
    spec = CASES[case] | {"features": {"columns": ["place", "region", "x0"]}}
    with monkeypatch.context() as patch:
        patch.delattr(optimize, "linprog")
        assert cl.solve(spec, table).result.status == "optimal"
    with pytest.raises(cl.UnboundedError, match="'x2'"):
        cl.solve(spec_of(case), TABLE | {"x2": SEPARATING[case], "x3": TABLE["x0"]})


@pytest.mark.parametrize("offset", [0.0, 35.0, 60.0])
@pytest.mark.parametrize("loss", ["cox", "ordinal"])
def test_one_column_that_orders_every_row_is_unbounded_even_if_no_slope_is_left(loss, offset):
    x = np.arange(8.0)
    table = {"x0": x, "time": 9 - x, "event": np.ones(8), "level": x, "offset": offset * x}
    with pytest.raises(cl.UnboundedError):
        cl.solve(spec_of(loss, 1, data={"offset": "offset"}), table)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array, "coded", "coded sparse"])
def test_full_columns_are_centred_in_every_kind_of_matrix(kind):
    values = np.column_stack([X[:, 0] > 1, X[:, 1] + 1e6, X[:, 2] > 0.5])
    if isinstance(kind, str):
        matrix = CodedMatrix.of(values if kind == "coded" else sparse.csr_array(values))
    else:
        matrix = kind(values)
    function = Ordinal().function(1.0 * TABLE["level"], np.ones(80))
    terms = comparative_terms(function, matrix, 0.0, may_centre=True)
    design = terms.blocks[0].operator.to_sparse().toarray() * terms.coordinates.scale
    assert abs(design[:, 1].mean()) < 1e-9
    assert design - design[0] == pytest.approx(values - values[0])


def test_a_lasso_on_all_the_levels_of_a_category_does_not_crawl(monkeypatch):
    steps = []
    backtrack = ProximalNewton._backtrack
    monkeypatch.setattr(
        ProximalNewton, "_backtrack", lambda *given: steps.append(1) or backtrack(*given)
    )
    spec = CASES["squared hinge"] | {"features": {"columns": ["place", "x0"]}, "regularizer": "l1"}
    spec["solve"] = {"tolerance": 1e-8}
    assert cl.solve(spec, with_many_levels(15000, 300)).result.status == "optimal"
    assert len(steps) < 120


def test_coefficients_that_the_hinge_fuses_are_exactly_equal():
    regularizer = {"type": "total_variation", "strength": 8000.0}
    model = cl.solve(spec_of("hinge", 20, regularizer=regularizer), sample(1, n=2000, p=20)[1])
    steps = np.abs(np.diff(model.coef))
    assert (steps == 0).any() and np.all((steps == 0) | (steps > 1e-6))


@pytest.mark.parametrize("loss", ["cox", "ordinal", "pairwise"])
def test_the_regressor_is_scored_by_concordance(loss):
    y = np.column_stack([TABLE["time"], TABLE["event"]]) if loss == "cox" else TABLE["level"]
    regressor = cl.ConvexRegressor({"loss": loss}).fit(X, y)
    concordance = regressor.result_.metrics["train"]["concordance"]
    assert regressor.score(X, y) == pytest.approx(concordance) and concordance > 0.6
