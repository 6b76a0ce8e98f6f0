"""Every structure, on every route, against the program with all its outputs written out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

import convexlearn as cl
from convexlearn.families.structured.solvers.block_dual import Shard
from tests.conftest import installed
from tests.support.cases import fit
from tests.support.structure_cases import CASES, spec_for, written_out

WITH_CRF = [name for name, make in CASES.items() if name not in ("matching", "f_measure")]


def agrees(spec, case, expected, **rows):
    model = fit(spec, case.frame, **rows)
    assert model.result.objective == pytest.approx(expected, rel=2e-6, abs=1e-8), model.result
    assert model.result.lower_bound <= expected * (1 + 1e-7) + 1e-9
    return model


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("regularizer", "solvers"),
    [
        (
            "l2",
            ["auto", "frank_wolfe", "cutting_planes", "clarabel", "ecos", "scs", "osqp", "highs"],
        ),
        ("l1", ["auto", "cutting_planes", "highs", "ecos"]),
        ("elastic_net", ["frank_wolfe", "clarabel"]),
        ("frobenius", ["auto", "cutting_planes"]),
        (None, ["auto", "cutting_planes"]),
    ],
)
@pytest.mark.grid
def test_the_hinge_reaches_the_optimum_over_all_outputs(name, regularizer, solvers, tmp_path):
    case = CASES[name]()
    expected = written_out(case.examples, "hinge", regularizer, case.signed)[0]
    for solver in installed(solvers):
        spec = spec_for(case, regularizer=regularizer, solver=solver)
        model = agrees(spec, case, expected)
        assert model.result.program == {"l1": "LP", None: "LP", "frobenius": "SOCP"}.get(
            regularizer, "QP"
        )
        model.save(tmp_path / "m.zip")
        assert cl.compile(spec, case.frame).verify(tmp_path / "m.zip").status == "optimal", solver


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("regularizer", ["l2", "l1", None])
@pytest.mark.grid
def test_the_interior_point_method_reaches_the_optimum_over_all_outputs(name, regularizer):
    case = CASES[name]()
    expected = written_out(case.examples, "hinge", regularizer, case.signed)[0]
    agrees(spec_for(case, regularizer=regularizer, solver="interior_point"), case, expected)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.grid
def test_frank_wolfe_closes_its_gap_under_l1_alone(name):
    case = CASES[name]()
    expected = written_out(case.examples, "hinge", "l1", case.signed)[0]
    spec = spec_for(case, regularizer="l1", solver="frank_wolfe", tolerance=1e-4)
    result = fit(spec, case.frame).result
    assert result.lower_bound - 1e-7 <= expected <= result.objective + 1e-7


def test_frank_wolfe_converges_where_most_weights_rest_on_their_bound():
    case = CASES["associative_grid"]()
    expected = written_out(case.examples, "hinge", "elastic_net", case.signed)[0]
    agrees(spec_for(case, regularizer="elastic_net", solver="frank_wolfe"), case, expected)


@pytest.mark.parametrize("name", WITH_CRF)
@pytest.mark.parametrize(
    ("regularizer", "solvers"),
    [
        ("l2", ["lbfgs", "clarabel", "ecos"]),
        ("l1", ["lbfgs", "clarabel"]),
        ("elastic_net", ["lbfgs"]),
        ("frobenius", ["auto"]),
    ],
)
def test_the_crf_reaches_the_optimum_over_all_outputs(name, regularizer, solvers, tmp_path):
    case = CASES[name]()
    expected = written_out(case.examples, "crf", regularizer, case.signed)[0]
    for solver in installed(solvers):
        spec = spec_for(case, "crf", regularizer, solver=solver)
        model = agrees(spec, case, expected)
        assert model.result.program == "EXP"
        model.save(tmp_path / "m.zip")
        assert cl.compile(spec, case.frame).verify(tmp_path / "m.zip").status == "optimal", solver


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=8)
@given(seed=st.integers(0, 99), size=st.sampled_from([0.3, 3.0, 500.0]))
def test_inference_is_enumeration(name, seed, size):
    """At any weights, up to those whose exponentials underflow."""
    case, random = CASES[name](), np.random.default_rng(seed)
    problem, change = _posed(name, "structured_hinge")
    w = size * random.normal(size=change.shape[1])
    w[case.signed] = np.abs(w[case.signed])
    scores = [(psi - psi[0]) @ w for _, psi, _ in case.examples]
    expected = [np.max(s + delta) for s, (*_, delta) in zip(scores, case.examples, strict=True)]
    assert problem.losses(change @ w) == pytest.approx(expected, abs=1e-9 * size)
    if case.has_crf:
        value, slope = _posed(name, "crf")[0].tangent(change @ w)
        assert value == pytest.approx(sum(map(logsumexp, scores)), abs=1e-9 * size)
        pairs = zip(scores, case.examples, strict=True)
        means = sum(np.exp(s - logsumexp(s)) @ (psi - psi[0]) for s, (_, psi, _) in pairs)
        assert slope @ change == pytest.approx(means, abs=1e-8)


def _posed(name, loss):
    """The problem, and the matrix from the case's weights to its own."""
    case = CASES[name]()
    task = cl.compile(spec_for(case, loss), case.frame)._task
    problem, width = task.problem, case.examples[0][1].shape[1]
    scale, k = task.coordinates.scale, problem.k
    change = np.eye(problem.width, width)
    if name == "parse":
        # The case's symbols are @S, N, S, V and the bare word, and ours the bare word, @S, N, S, V.
        order, layout = np.array([1, 2, 3, 4, 0]), task.layout
        cells = (np.arange(2) * k + 5 * np.arange(4)[:, None, None] + order[:, None]).ravel()
        names = ["w", "@S", "N", "S", "V"]
        rules = [tuple(names[j] for j in (c, a, b)) for a, b, c in layout.grammar.rules]
        ordered = 2 * k + np.array([rules.index(rule) for rule in sorted(rules)])
        lengths = 2 * k + len(rules) + 5 * np.array([0, 9, 1, 2, 3])[:, None] + order
        change = np.eye(problem.width)[:, np.concatenate([cells, ordered, lengths.ravel()])]
    change[: len(scale) * k] *= np.repeat(scale, k)[:, None]
    return problem, change


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("parse", "f_measure")])
def test_predictions_are_the_best_outputs(name):
    case = CASES[name]()
    model = fit(spec_for(case), case.frame)
    w = np.concatenate([model.coef.ravel(), *map(np.ravel, model.structure_weights.values())])
    predicted = iter(model.predict(case.frame).ravel().tolist())
    for outputs, psi, _ in case.examples:
        output = tuple(next(predicted) for _ in outputs[0])
        assert psi[outputs.index(output)] @ w == pytest.approx((psi @ w).max())


def test_probabilities_are_the_marginals():
    case = CASES["sequence_with_everything"]()
    model = fit(spec_for(case, "crf"), case.frame)
    w = np.concatenate([model.coef.ravel(), *map(np.ravel, model.structure_weights.values())])
    expected = [
        np.einsum("o,otk->tk", np.exp(psi @ w - logsumexp(psi @ w)), np.eye(3)[np.array(outputs)])
        for outputs, psi, _ in case.examples
    ]
    assert model.predict_proba(case.frame) == pytest.approx(np.vstack(expected))


@pytest.mark.parametrize("loss", ["structured_hinge", "crf"])
@pytest.mark.parametrize("solver", ["auto", "native", "clarabel"])
def test_a_free_intercept_and_weights(loss, solver):
    case, weights = CASES["sequence"](), [1, 3, 0.5, 2, 1]
    examples = [
        (outputs, np.column_stack([psi, np.eye(3)[np.array(outputs)].sum(axis=1)]), delta)
        for outputs, psi, delta in case.examples
    ]
    expected = written_out(examples, loss, "l2", weights=weights, free=3)[0]
    spec = spec_for(case, loss, solver=solver) | {"intercept": True}
    model = agrees(spec, case, expected, weight=np.array(weights)[case.frame.g])
    assert model.intercept.sum() == pytest.approx(0.0, abs=1e-12)


@pytest.mark.parametrize("solver", ["auto", "frank_wolfe", "clarabel"])
def test_the_f_measure_with_an_intercept(solver):
    case = CASES["f_measure"]()
    ((outputs, psi, delta),) = case.examples
    example = outputs, np.column_stack([psi, np.sum(outputs, axis=1)]), delta
    expected = written_out([example], "hinge", "l2", free=1)[0]
    model = agrees(spec_for(case, solver=solver) | {"intercept": True}, case, expected)
    assert 1 - model.result.metrics["train"]["f1"] <= model.result.objective


@pytest.mark.parametrize("solver", ["auto", "cutting_planes", "highs"])
def test_a_hard_margin(solver):
    case = CASES["sequence"]()
    few = case._replace(frame=case.frame[case.frame.g.isin([1, 2])], examples=case.examples[1:3])
    agrees(
        spec_for(few, "hard_margin", solver=solver),
        few,
        written_out(few.examples, "hard_margin", "l2")[0],
    )
    # The same items with other labels.
    twins = pd.concat([few.frame, few.frame.assign(g=few.frame.g + 2, y=(few.frame.y + 1) % 3)])
    with pytest.raises(cl.InfeasibleError, match="margin of Δ"):
        cl.solve(spec_for(case, "hard_margin", solver=solver), twins)


@pytest.mark.parametrize("loss", ["structured_hinge", "crf"])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("solve", [{}, {"solver": "clarabel"}, {"form": "dual", "solver": "ecos"}])
def test_a_polynomial_kernel_is_its_expansion(loss, intercept, solve, tmp_path):
    case = CASES["sequence"]()
    u, v, root = case.frame.u, case.frame.v, np.sqrt(2)
    frame = case.frame.assign(a=u * u, b=v * v, c=root * u * v, d=root * u, f=root * v, one=1.0)
    spec = spec_for(case, loss, **solve) | {"intercept": intercept}
    written = fit(spec | {"features": [*"abcdf", "one"]}, frame)
    spec["kernel"] = {"type": "polynomial", "degree": 2}
    agrees(spec, case, written.result.objective).save(tmp_path / "m.zip")
    assert cl.compile(spec, frame).verify(tmp_path / "m.zip").status == "optimal"
    assert list(cl.load(tmp_path / "m.zip").predict(frame)) == list(written.predict(frame))


def test_a_kernel_in_shards_changes_nothing(monkeypatch):
    case, sizes = CASES["sequence"](), []
    spec = spec_for(case, solver="frank_wolfe") | {"kernel": "rbf", "intercept": True}
    expected = fit(spec, case.frame).result.objective
    monkeypatch.setattr(
        Shard, "in_use", lambda s, f=Shard.in_use: sizes.append(len(s.rows)) or f(s)
    )
    spec["solve"]["memory"] = 1.2e-6
    agrees(spec, case, expected)
    assert max(sizes) < len(case.frame)


@pytest.mark.parametrize("loss", ["structured_hinge", "crf"])
@pytest.mark.parametrize("name", ["sequence", "matching"])
def test_the_program_for_cvxpy_has_the_same_optimum_and_weights(loss, name):
    case = CASES[name]()
    spec = spec_for(case, loss if case.has_crf else "structured_hinge") | {"intercept": True}
    model, problem = fit(spec, case.frame), cl.to_cvxpy(spec, case.frame)
    assert problem.solve(solver="CLARABEL") == pytest.approx(model.result.objective, rel=2e-6)
    assert problem.var_dict["coef"].value == pytest.approx(model.coef, abs=5e-3)


@pytest.mark.parametrize("loss", ["structured_hinge", "crf"])
@pytest.mark.parametrize("solver", ["auto", "native"])
def test_ones_own_structure(loss, solver, tmp_path):
    """Each example's input is its list of outputs, and an output is a position in that list."""
    examples = CASES["tree"]().examples

    def oracle(x, w, true):
        return x[0], int(np.argmax(x[1] @ w + (0 if true is None else examples[x[0]][2])))

    def marginals(x, w):
        return (total := logsumexp(x[1] @ w)), np.exp(x[1] @ w - total) @ x[1]

    own = cl.Structure(
        lambda x, y: x[1][y[1]], oracle, lambda _, y: examples[y[0]][2][y[1]], marginals=marginals
    )
    spec = cl.Spec(
        outputs=own, loss=loss, regularizer=cl.L2(0.7), solve={"solver": solver, "tolerance": 1e-6}
    )
    X, y = [(i, psi) for i, (_, psi, _) in enumerate(examples)], [(i, 0) for i in range(3)]
    model, (expected, w) = cl.solve(spec, X, y), written_out(examples, loss, "l2")
    assert (model.result.status, model.result.program) == ("optimal", None)
    assert (model.result.objective, model.coef) == (
        pytest.approx(expected, 2e-6),
        pytest.approx(w, abs=5e-3),
    )
    model.save(tmp_path / "m.zip")
    assert cl.compile(spec, X, y).verify(tmp_path / "m.zip").status == "optimal"
    assert list(cl.load(tmp_path / "m.zip", spec).predict(X)) == [
        oracle(x, model.coef, None) for x in X
    ]


def test_an_approximate_oracle_proves_nothing(tmp_path):
    own = cl.Structure(
        lambda x, y: [x * y], lambda x, w, true: -(true or -1), lambda a, b: a != b, exact=False
    )
    spec = cl.Spec(outputs=own, objective=cl.StructuredHinge() + cl.L2())
    with pytest.warns(cl.ConvexLearnWarning, match="not `exact`"):
        model = cl.solve(spec, [1.0, -2.0], [1, -1])
    model.save(tmp_path / "m.zip")
    for result in (
        cl.load(tmp_path / "m.zip", spec).result,
        cl.compile(spec, [1.0, -2.0], [1, -1]).verify(model),
    ):
        assert (result.status, result.lower_bound, result.gap) == ("inaccurate", None, None)
    assert "n/a" in model.summary()


@pytest.mark.parametrize(
    ("loss", "solver"),
    [("structured_hinge", "frank_wolfe"), ("structured_hinge", "clarabel"), ("crf", "lbfgs")],
)
def test_the_laplace_prior_has_zhu_and_xings_objective_and_posterior(loss, solver):
    case = CASES["sequence"]()
    spec = spec_for(case, loss, "laplace", solver=solver)
    model = agrees(spec, case, written_out(case.examples, loss, "laplace")[0])
    # Their posterior is the prior tilted by exp(ηw), whose mean is 2η/(β − η²).
    mean, grid = model.coef[0, 0], np.linspace(-400, 400, 400_001)
    tilt = (np.sqrt(1 + 0.7 * mean**2) - 1) / mean
    density = np.exp(tilt * grid - np.sqrt(0.7) * np.abs(grid))
    assert np.average(grid, weights=density) == pytest.approx(mean, 1e-5)
    variance = np.average((grid - mean) ** 2, weights=density)
    assert model.coef_std[0, 0] ** 2 == pytest.approx(variance, 1e-5)


def test_the_gaussian_prior_is_the_network_with_a_posterior():
    case = CASES["sequence"]()
    plain, model = (
        fit(spec_for(case, regularizer=r), case.frame) for r in ("l2", "relative_entropy")
    )
    assert (plain.coef_std, np.array_equal(plain.coef, model.coef)) == (None, True)
    expected = np.hypot(case.frame.u, case.frame.v) / np.sqrt(0.7)
    assert model.predict_std(case.frame) == pytest.approx(expected.to_numpy())
