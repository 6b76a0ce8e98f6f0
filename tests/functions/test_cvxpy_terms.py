"""Terms written in CVXPY, against the whole problem written in CVXPY and against built-in twins."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.certificate.gap import certify
from convexlearn.functions.cones import into_dual_cone
from convexlearn.problem.custom import ConicSolution
from tests.conftest import SPECS
from tests.support.cases import fit

Q = np.array([[2.0, 1, 0, 0], [1, 2, 1, 0], [0, 1, 2, 0], [0, 0, 0, 0]])
LOSSES = {
    "lopsided": lambda z, y: cp.square(cp.pos(y - z)) + cp.pos(z - y),
    "huber": lambda z, y: cp.huber(z - y, 0.5),
    "power": lambda z, y: cp.power(cp.abs(z - y), 1.5),
    "negative": lambda z, y: cp.exp(z) - cp.multiply(y, z) - 3,
    "domain": lambda z, y: z - cp.multiply(y, cp.log(z)),
    "summed": lambda z, y: cp.sum(cp.abs(z - y)),
    "tilted": lambda z, y: (4 * cp.sum(cp.pos(z - y)) - np.ones(len(y)) @ z) / 2,
}
PENALTIES = {
    "largest": lambda w: cp.sum_largest(cp.abs(w), 2),
    "coupled": lambda w: cp.quad_form(w, Q),
    "entropy": lambda w: -cp.sum(cp.entr(w)),
    "linear": lambda w: cp.sum_squares(w) - 4 * w[1] - 100,
    "eigenvalue": lambda w: cp.lambda_max(
        cp.bmat([[w[0], w[1], 1], [w[1], w[2], w[3]], [1, w[3], 0]])
    ),
    "powers": lambda w: cp.power(cp.abs(w[0]), 1.5, approx=False) + cp.pnorm(w, 3, approx=False),
}
CONSTRAINTS = {
    "order": lambda w: [w[0] <= w[1], cp.sum(w) == 0.5],
    "ball": lambda w: cp.norm(w - 1) <= 1.5,
    "signs": lambda w: [w >= 0],
    "cone": lambda w: cp.SOC(w[1], w[2:]),
    "definite": lambda w: cp.bmat([[w[0], w[1]], [w[1], w[2]]]) >> 0.1 * np.eye(2),
    "exponential": lambda w: cp.log_sum_exp(w) <= 1,
}


def rows(seed=0, n=40, p=4):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)) * [1, 2, 0.5, 1][:p] + 1
    return X, np.exp(0.3 * X[:, 0] - 0.2 * X[:, 1] + 0.3 * random.normal(size=n))


def optimum(cost, constraints=()):
    problem = cp.Problem(
        cp.Minimize(cost), constraints if isinstance(constraints, list | tuple) else [constraints]
    )
    # Squares go into cones. Left in the objective, square(pos(r)) closes its gap so slowly that
    # Clarabel loses the feasibility of an active ball first, and gives up.
    tight = {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "tol_feas": 1e-9}
    problem.solve(cp.CLARABEL, use_quad_obj=False, **tight)
    return problem.solution.opt_val


def agrees(model, least):
    assert model.result.objective == pytest.approx(least, rel=2e-6)
    assert model.result.lower_bound <= least + 1e-8 * abs(least)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_with_weights_offsets_and_built_in_terms(name):
    (X, y), random = rows(), np.random.default_rng(1)
    weight, offset = random.uniform(0.5, 2, 40), random.uniform(0, 0.2, 40)
    spec = {
        "loss": cl.CustomLoss(LOSSES[name]),
        "regularizer": cl.L1(2.0),
        "constraints": cl.Bounds(upper=0.2),
    }
    model = fit(spec, X, y, weight=weight, offset=offset)
    w, b = cp.Variable(4), cp.Variable()
    z = X @ w + b + offset
    by_row = {"summed": cp.abs(z - y), "tilted": 2 * cp.pos(z - y) - z / 2}
    each = by_row.get(name, LOSSES[name](z, y))
    agrees(model, optimum(weight @ each + 2 * cp.norm1(w), w <= 0.2))
    assert "residuals" in model.result.notes[0] and model.coef.max() <= 0.2


@pytest.mark.parametrize("solver", ["auto", "ecos"])
@pytest.mark.parametrize("name", PENALTIES)
def test_a_penalty_sees_standardised_coefficients(name, solver):
    X, y = rows()
    spec = {
        "loss": "huber",
        "regularizer": 3 * cl.CustomPenalty(PENALTIES[name]),
        "features": {"standardize": True},
    }
    if (name, solver) == ("eigenvalue", "ecos"):
        with pytest.raises(cl.SpecError, match=r"no semidefinite cones.*These can: clarabel, scs"):
            fit(spec, X, y, solver=solver)
        return
    w, b = cp.Variable(4), cp.Variable()
    cost = cp.sum(cp.huber(X @ w + b - y)) / 2 + 3 * PENALTIES[name](cp.multiply(X.std(axis=0), w))
    agrees(fit(spec, X, y, solver=solver), optimum(cost))


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_constraint_sees_named_features_in_their_own_units(name):
    X, y = rows()
    own = cl.CustomConstraint(CONSTRAINTS[name], features=["x3", "x1", "x0", "x2"])
    model = fit({"loss": "squared", "constraints": own, "features": {"standardize": True}}, X, y)
    w, b = cp.Variable(4), cp.Variable()
    cost = cp.sum_squares(X @ w + b - y) / 2
    agrees(model, optimum(cost, CONSTRAINTS[name](w[[3, 1, 0, 2]])))
    assert model.result.objective > 1.001 * optimum(cost)


@settings(max_examples=12)
@given(*map(st.sampled_from, map(list, (LOSSES, PENALTIES, CONSTRAINTS))), st.integers(0, 1000))
@example("lopsided", "linear", "ball", 89)
@example("lopsided", "coupled", "ball", 8)
def test_all_three_together(loss, penalty, constraint, seed):
    X, y = rows(seed)
    spec = {
        "objective": cl.CustomLoss(LOSSES[loss]) + cl.CustomPenalty(PENALTIES[penalty]),
        "constraints": cl.CustomConstraint(CONSTRAINTS[constraint]),
    }
    w, b = cp.Variable(4), cp.Variable()
    cost = cp.sum(LOSSES[loss](X @ w + b, y)) + PENALTIES[penalty](w)
    least = optimum(cost, CONSTRAINTS[constraint](w))
    if least == np.inf:
        with pytest.raises(cl.InfeasibleError):
            cl.solve(spec, X, y)
    else:
        agrees(fit(spec, X, y), least)


LASSO = cl.CustomLoss(lambda z, y: cp.square(z - y) / 2) + 4 * cl.CustomPenalty(cp.norm1)


@pytest.mark.parametrize("solver", ["clarabel", "ecos", "scs", "osqp", "highs", "cvxpy:CLARABEL"])
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_the_lasso_has_its_twins_zeros_on_every_conic_route(solver, form):
    twin = fit({"objective": cl.Squared() + cl.L1(4.0)}, *rows())
    model = fit({"objective": LASSO}, *rows(), solver=solver, form=form)
    assert model.coef == pytest.approx(twin.coef, abs=1e-4) and not twin.result.notes
    assert solver != "clarabel" or 0 < list(model.coef).count(0) == list(twin.coef).count(0)


@pytest.mark.parametrize(("unit", "level"), [(1e-6, 0), (1e6, 0), (1, 1e7)])
def test_units_do_not_matter(unit, level):
    X, y = rows()
    X, y = X * [1e-3, 1, 1e4, 1], y * unit + level
    own = cl.CustomLoss(lambda z, y: cp.abs(z - y)) + cl.CustomPenalty(cp.norm2)
    twin = fit({"objective": cl.Absolute() + cl.Frobenius()}, X, y)
    agrees(fit({"objective": own}, X, y), twin.result.objective)


def test_classes_and_transfers():
    X, y = rows()
    labels = np.where(y > 1, "yes", "no")
    own = cl.CustomLoss(lambda z, y: cp.logistic(-cp.multiply(y, z)), reduction="mean")
    model, twin = (fit({"loss": loss}, X, labels) for loss in (own, cl.Logistic(reduction="mean")))
    agrees(model, twin.result.objective)
    assert list(model.predict(X)) == list(twin.predict(X))
    counts = cl.CustomLoss(LOSSES["negative"], transfer=np.exp)
    expected = fit({"loss": "poisson"}, X, y).predict(X)
    assert fit({"loss": counts}, X, y).predict(X) == pytest.approx(expected, rel=1e-3)


def test_a_loss_over_all_rows_is_never_cut_into_blocks(monkeypatch):
    monkeypatch.setattr("convexlearn.parallel._BLOCK_ROWS", 8)
    X, y = rows(n=200)
    for own, twin in [
        (lambda z, y: cp.norm(z - y), "residual_norm"),
        (LOSSES["summed"], "absolute"),
    ]:
        agrees(fit({"loss": cl.CustomLoss(own)}, X, y), fit({"loss": twin}, X, y).result.objective)
    centred = cl.CustomLoss(lambda z, y: cp.square(z - y + y.mean()) / 2)
    assert fit({"loss": centred}, X, y).predict(X).mean() == pytest.approx(0, abs=1e-5)
    with pytest.raises(cl.DataError, match="no sum over rows"):
        cl.solve({"loss": centred}, X, y, weight=y)


def test_many_outputs_are_a_matrix_with_a_row_for_each_feature():
    X, y = rows()
    Y = np.column_stack([y, X[:, 2] - y, y**2])

    def rule(W):
        return [W[0, 1] == W[1, 2], W[3] >= 0.2]

    spec = {
        "objective": cl.CustomLoss(LOSSES["huber"])
        + 5 * cl.CustomPenalty(lambda W: cp.normNuc(W[:, :2])),
        "constraints": cl.CustomConstraint(rule),
    }
    W, b = cp.Variable((4, 3)), cp.Variable((1, 3))
    cost = cp.sum(cp.huber(X @ W + np.ones((40, 1)) @ b - Y, 0.5)) + 5 * cp.normNuc(W[:, :2])
    agrees(fit(spec, X, Y), optimum(cost, rule(W)))
    # Here the constraint is behind the change to the columns' own units.
    block = {"standardize": True, "expand": {"type": "polynomial", "degree": 2}}
    coef = fit(
        {"loss": "squared", "features": block, "constraints": spec["constraints"]}, X, Y
    ).coef
    assert coef[0, 1] == pytest.approx(coef[1, 2]) and coef[3].min() >= 0.2 - 1e-8
    classes = np.digitize(y, [0.8, 1.4])
    own, twin = (
        fit({"loss": "softmax", "regularizer": each}, X, classes)
        for each in (cl.CustomPenalty(lambda W: cp.sum(cp.norm(W, axis=1))), cl.L21())
    )
    agrees(own, twin.result.objective)


def test_tuning_and_paths():
    X, y = rows()
    own = cl.CustomLoss(lambda z, y: cp.square(z - y) / 2)

    def tuning(objective, **tune):
        return fit({"objective": objective, "tune": {"folds": 2, **tune}}, X, y).result.tuning

    strengths = [0.01, 1.0, 100.0]
    found = tuning(own + cl.CustomPenalty(cp.norm1, strengths))
    twin = tuning(cl.Squared() + cl.L1(strengths), metric="loss")
    assert [c.mean for c in found.curve] == pytest.approx([c.mean for c in twin.curve], rel=1e-4)
    assert found.chosen == twin.chosen
    wide = tuning(cl.Squared() + cl.CustomPenalty(cp.norm1, "auto"), count=7)
    assert wide.curve[0].mean == pytest.approx(2 * twin.curve[0].mean, rel=1e-4)
    assert wide.curve[wide.best_index].mean < 2.2 * twin.curve[twin.best_index].mean
    paths = [
        cl.solve_path({"loss": each, "regularizer": "l1"}, X, y, count=3)
        for each in (own, "squared")
    ]
    assert paths[0].strengths == pytest.approx(paths[1].strengths, rel=1e-4)


def test_explain_export_and_to_cvxpy(tmp_path):
    import highspy

    def tilted(w):
        return cp.norm1(w) - 50

    constraint = cl.CustomConstraint(CONSTRAINTS["order"], name="order")
    objective = cl.CustomLoss(LOSSES["lopsided"]) + 2 * cl.CustomPenalty(tilted)
    compiled = cl.compile({"objective": objective, "constraints": constraint}, *rows())
    found, model = compiled.explain(), compiled.solve()
    assert (found.objective, found.constraints) == ("Σᵢ loss(z, y) + 2·tilted(w)", ["order(w)"])
    assert (found.program, found.solver) == ("QP", "clarabel")
    assert "CVXPY" in found.passed_over["augmented_lagrangian"]
    agrees(model, compiled.to_cvxpy().solve(cp.CLARABEL) + 1e-7)
    compiled.export(tmp_path / "own.mps")
    reader = highspy.Highs()
    reader.silent()
    reader.readModel(str(tmp_path / "own.mps"))
    reader.run()
    assert reader.getObjectiveValue() == pytest.approx(model.result.objective, rel=1e-5)


def negative_spec(**more):
    objective = cl.CustomLoss(LOSSES["negative"]) + cl.CustomPenalty(PENALTIES["linear"])
    return {"objective": objective, "constraints": cl.CustomConstraint(CONSTRAINTS["order"])} | more


def test_saving_needs_the_spec_again_and_a_spoilt_model_fails(tmp_path):
    (X, y), spec, path = rows(), negative_spec(), tmp_path / "model.zip"
    model = fit(spec, X, y)
    model.save(path)
    with pytest.raises(cl.ModelFileError, match="Supply the spec again"):
        cl.load(path)
    assert list(cl.load(path, spec=spec).predict(X)) == list(model.predict(X))
    compiled = cl.compile(spec, X, y)
    verdict = compiled.verify(path)
    assert (verdict.status, verdict.notes) == ("optimal", model.result.notes)
    assert verdict.lower_bound == pytest.approx(model.result.lower_bound) and verdict.objective < 0

    record = model._current()
    worse = record.with_predictor(intercept=record.intercept + 0.01)
    outside = record.with_predictor(coef=record.predictor.coef + 1e-6 * np.eye(4)[3])
    unproved = replace(record, duals={k: 0 * v for k, v in record.duals.items()})
    for spoilt in (worse, outside, unproved, replace(record, duals={})):
        assert compiled.verify(cl.Model(spoilt)).status == "inaccurate"
    assert compiled.verify(cl.Model(unproved)).lower_bound == -np.inf
    assert cl.compile(spec, X, y[::-1]).verify(path).status == "inaccurate"
    looser = negative_spec(
        constraints=cl.CustomConstraint(lambda w: [w[0] <= w[1] + 1, cp.sum(w) == 0.5])
    )
    assert cl.compile(looser, X, y).verify(path).status == "inaccurate"


def test_no_disturbed_dual_lifts_the_bound_above_the_optimum():
    from convexlearn.compiler.outcome import duals_by_term

    compiled = cl.compile(negative_spec(), *rows())
    task, record, random = compiled._task, compiled.solve()._current(), np.random.default_rng(0)
    w, finite = task.coordinates.from_user(record.predictor.coef, record.intercept), 0
    for size in np.geomspace(1e-9, 1, 30):
        parts = [w, *duals_by_term(task.problem, record.duals), record.duals["witness"]]
        moved, *duals, witness = (x * (1 + size * random.normal(size=len(x))) for x in parts)
        bound = certify(task.problem, ConicSolution(moved, duals, witness)).lower_bound
        assert bound <= record.result.objective + 1e-7
        finite += bound > -np.inf
    assert 10 < finite < 30


@pytest.mark.parametrize("cone", ["second_order", "semidefinite", "exponential", "power"])
def test_multipliers_end_in_the_dual_cone(cone):
    random = np.random.default_rng(0)
    a, b, c = np.exp(random.normal(size=(3, 500)))
    c *= random.choice([-1, 1], 500)
    members = {
        "second_order": [np.hypot(a - b, c), a - b, c],
        "semidefinite": [a * a, np.sqrt(2) * a * c, c * c],
        "exponential": [a * np.log(b / a), a, b],
        "power": [a, b, np.sign(c) * a**0.3 * b**0.7],
    }[cone]
    given = random.normal(size=300)
    found = into_dual_cone(cone, given, np.full(100, 3), 0.3)
    assert (found.reshape(-1, 3) @ members).min() >= -1e-12 and found.any()
    assert into_dual_cone(cone, found, np.full(100, 3), 0.3) == pytest.approx(found)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"loss": cl.CustomLoss(lambda z, y: cp.sqrt(cp.abs(z - y)))}, "loss.* is not convex"),
        ({"loss": cl.CustomLoss(lambda z, y: -cp.square(z))}, "is concave"),
        ({"loss": cl.CustomLoss(lambda z, y: np.abs(z - y))}, "raised .*atoms"),
        ({"loss": cl.CustomLoss(lambda z: z)}, "raised TypeError"),
        ({"loss": cl.CustomLoss(lambda z, y: cp.abs(z - y)[:2])}, r"shape \(2,\) on 40 rows"),
        ({"loss": cl.CustomLoss(lambda z, y: 1.0)}, "not a float"),
        ({"loss": cl.CustomLoss(lambda z, y: cp.abs(y))}, "does not depend"),
        ({"loss": cl.CustomLoss(lambda z, y: cp.abs(z - y * np.nan))}, "finite"),
        ({"regularizer": cl.CustomPenalty(cp.abs)}, r"regularizer\[0\]: abs.*shape \(4,\)"),
        ({"regularizer": cl.CustomPenalty(lambda w: w[9])}, "raised IndexError"),
        ({"regularizer": cl.CustomPenalty(lambda w: cp.norm(w - cp.Variable()))}, "of its own"),
        ({"regularizer": cl.CustomPenalty(lambda w: cp.norm(w - cp.Parameter()))}, "no value"),
        (
            {"constraints": cl.CustomConstraint(lambda w: cp.norm(w) >= 1)},
            r"constraints\[0\].*not convex",
        ),
        ({"constraints": cl.CustomConstraint(lambda w: [w >= 0, True])}, "bool in place 2"),
        ({"constraints": cl.CustomConstraint(lambda w: [0 <= w[0] <= 1])}, "raised"),
        ({"regularizer": {"type": "custom", "of": "cp.norm1"}}, "must be a function"),
        ({"regularizer": cl.CustomPenalty(cp.norm1), "kernel": "rbf"}, "No kernel: .*CVXPY"),
        (
            {"regularizer": cl.CustomPenalty(cp.norm1), "solve": {"solver": "native"}},
            "These can: clarabel",
        ),
        (
            {"regularizer": cl.CustomPenalty(cp.norm1), "solve": {"solver": "newton"}},
            "needs a conic solver",
        ),
        ({"loss": "crf", "regularizer": cl.CustomPenalty(cp.norm1)}, "structured loss takes no"),
        ({"loss": cl.CustomLoss(LOSSES["huber"]), "kernel": "rbf"}, "nystroem"),
        ({"loss": cl.CustomLoss(LOSSES["huber"]), "features": {"expand": "stumps"}}, "explicit"),
        ({"loss": cl.CustomLoss(LOSSES["huber"]), "solve": {"form": "kernel"}}, "no kernel form"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(cl.SpecError, match=message):
        cl.solve({"loss": "squared"} | keys, *rows())


def test_infeasible_names_only_what_conflicts():
    def solve(*constraints, **keys):
        cl.solve({"loss": "squared", "constraints": list(constraints)} | keys, *rows())

    ball = cl.CustomConstraint(lambda w: cp.norm(w - 3) <= 1)
    with pytest.raises(
        cl.InfeasibleError, match=r"^Infeasible: constraints\[1\] .* and constraints\[2\]"
    ):
        solve(cl.Bounds(lower=-9), ball, cl.Bounds(upper=1))
    with pytest.raises(cl.InfeasibleError, match=r"no coefficients satisfy constraints\[1\]"):
        solve(ball, cl.CustomConstraint(lambda w: [w[0] >= 1, w[0] <= 0.999]))
    with pytest.raises(cl.InfeasibleError, match=r"the domain of regularizer\[0\]"):
        solve(cl.Bounds(upper=-1), regularizer=cl.CustomPenalty(PENALTIES["entropy"]))
    with pytest.raises(cl.InfeasibleError, match=r"Infeasible: the loss \(r = 0\)"):
        solve(ball, loss="exact")


def test_unbounded_and_unattained():
    X, y = rows()
    signs, flag = np.sign(X[:, 0] - 1), 1.0 * (y > 1.5)
    partly, noisy = np.column_stack([X[:, 1], flag]), np.sign(y - 1)
    logistic = cl.CustomLoss(lambda z, y: cp.logistic(-cp.multiply(y, z)))
    tilt = cl.CustomPenalty(lambda w: -w[2])
    for keys, data, named in [
        ({"objective": cl.Absolute() + 100 * tilt}, (X, y), "x2"),
        ({"loss": cl.CustomLoss(lambda z, y: -cp.log(z))}, (X, y), "No minimiser"),
        ({"loss": logistic}, (X, signs), "x0"),
        ({"loss": logistic}, (partly, noisy), "x1"),
        ({"loss": cl.CustomLoss(lambda z, y: cp.mean(logistic.of(z, y)))}, (partly, noisy), "x1"),
        ({"loss": cl.CustomLoss(LOSSES["negative"])}, (partly, y * (1 - flag)), "x1"),
        (
            {"loss": "logistic", "constraints": cl.CustomConstraint(lambda w: w[1] >= w[0])},
            (partly, noisy),
            "x1",
        ),
    ]:
        with pytest.raises(cl.UnboundedError, match=named):
            cl.solve(keys, *data)
    fit({"objective": cl.Absolute() + tilt}, X, y)
    fit({"loss": cl.CustomLoss(lambda z, y: cp.pos(1 - cp.multiply(y, z)))}, X, signs)
    fit(
        {"loss": "logistic", "constraints": cl.CustomConstraint(lambda w: w[1] <= w[0])},
        partly,
        noisy,
    )
    fit({"objective": logistic + cl.CustomPenalty(cp.norm2)}, X, signs)
    fit(
        {"loss": cl.CustomLoss(lambda z, y: cp.power(cp.pos(1 - cp.multiply(y, z)), 3))},
        partly,
        noisy,
    )


@pytest.mark.parametrize(("power", "exact"), [(1.5, False), (1.7, False), (1.7, True), (3, False)])
def test_powers_of_large_residuals(power, exact):
    """CVXPY compares each power with the number one, which no solver can do unaided."""
    table = np.loadtxt(SPECS / "data" / "engel.csv", delimiter=",", skiprows=1)
    X, y = table[:80, :1], 1e4 * table[:80, 1]
    own = cl.CustomLoss(lambda z, y: cp.power(cp.abs(z - y), power, approx=not exact) / power)
    agrees(fit({"loss": own}, X, y), fit({"loss": cl.Power(p=power)}, X, y).result.objective)


def test_an_infinite_bound_is_no_bound():
    X = np.random.default_rng(0).normal(size=(40, 3))
    y, upper = X @ [1.0, 2, 3], np.array([np.inf, 0.5, np.inf])
    own = cl.solve(
        cl.Spec(loss="squared", constraints=cl.CustomConstraint(lambda w: w <= upper)), X, y
    )
    plain = cl.solve(cl.Spec(loss="squared", constraints=cl.Bounds(upper=0.5, features="x1")), X, y)
    assert own.result.status == "optimal"
    assert own.result.objective == pytest.approx(plain.result.objective)
