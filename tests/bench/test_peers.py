"""Everybody in the benchmark is given the same objective, and the evaluator states it truly."""

import os
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import convexlearn as cl
from solvers_bench.harness import machine
from solvers_bench.harness.measure import scores
from solvers_bench.methods import CVXPY, SPECIALISTS, constrained, cvxpy_models
from solvers_bench.methods.base import UnableError
from solvers_bench.methods.crfsuite import CRFSUITE
from solvers_bench.methods.ours import AUTO
from solvers_bench.problems import drawn
from solvers_bench.problems.base import gaussian, heavy_tailed, make_spec, noisy_labels
from solvers_bench.problems.catalogue import FULL, HELD_OUT, TWEEDIE
from solvers_bench.problems.chains import chain_spec
from solvers_bench.problems.cliffs import cliffs
from solvers_bench.problems.comparisons import COMPARISONS, RANKINGS
from solvers_bench.problems.evaluator import chain_accuracy, objective
from solvers_bench.problems.frames import Frame, one_hot
from solvers_bench.problems.generated import Correlated, Text
from solvers_bench.problems.matrices import COMPLETION
from solvers_bench.problems.tasks import Task, lambda_max, pose

EVERY_MODEL = bool(os.environ.get("BENCH_EVERY_MODEL"))
NAMED = {problem.name: problem for problem in (*FULL, *HELD_OUT, *TWEEDIE, *COMPARISONS, *RANKINGS)}
CLASSES = NAMED["softmax-l21"].targets
TUBE = {"type": "epsilon_insensitive", "epsilon": 0.5}


def plain(name, loss, targets, kind=Correlated, **keys):
    return kind(name, make_spec(loss, "l2", 8.0, **keys), targets)


PROBLEMS = [
    *(
        NAMED[name]
        for name in (
            *("median-5k", "quantile-l1", "quantile-1m", "huber", "lasso", "lasso-path"),
            *("lasso-path-text", "elastic-net", "svm-text", "group-lasso", "multitask-l21"),
            *("sqrt-lasso", "trace-norm", "logistic-l1-text", "poisson-200k", "kernel-svm-1500"),
            *("kernel-quantile", "hinge-l1", "huber-l1-text", "squared-hinge-text", "svm-dense"),
            *("poisson-l1-frame-200k", "poisson-l2-frame-200k"),
            *("tweedie-1.2-dense", "tweedie-1.8-l1-frame"),
            *("logistic-elastic", "logistic-groups", "gamma-ridge", "softmax-l21"),
        )
    ),
    Text("median-l1-text", make_spec("absolute", "l1", 0.5), heavy_tailed),
    plain("plain-ridge", "squared", gaussian, intercept=False),
    plain("ridge", "squared", gaussian),
    plain("logistic", "logistic", noisy_labels),
    plain("softmax", "softmax", CLASSES),
    plain("sparse-svm", "hinge", noisy_labels, Text),
    plain("plain-svr", TUBE, gaussian, intercept=False),
    plain("plain-logistic", "logistic", noisy_labels, intercept=False),
    plain("plain-crammer-singer", "multiclass_hinge", CLASSES, intercept=False),
    plain("plain-quantile", {"type": "quantile", "tau": 0.8}, heavy_tailed, intercept=False),
    plain("plain-huber", {"type": "huber", "delta": 0.7}, heavy_tailed, intercept=False),
    Correlated(
        "plain-l1",
        make_spec("logistic", "l1", intercept=False),
        noisy_labels,
        strength_fraction=0.2,
    ),
]


def tiny(problem):
    columns = 2 * problem.group_size or 6
    problem = replace(problem, words=3) if isinstance(problem, Text) else problem
    problem = replace(problem, levels=(3, 12)) if isinstance(problem, Frame) else problem
    return replace(problem, rows=90, columns=columns, points=min(problem.points, 3))


def weak(task):
    """Strengths that are set for many rows would leave every coefficient at zero."""
    return task._replace(spec=task.at(2.0)) if task.strength >= 50 and not task.path else task


TASKS = {problem.name: weak(pose(tiny(problem))) for problem in PROBLEMS}

# As the car insurance data are posed: a frame with weights, and no penalty.
TASKS["tweedie-weighted"] = TASKS["tweedie-1.8-l1-frame"]._replace(
    spec=make_spec({"type": "tweedie", "power": 1.5}),
    y=np.arange(90) % 11 * 20.0,
    weight=np.linspace(0.1, 2, 90),
)


@cache
def proved(name):
    task = TASKS[name]
    specs = [task.at(strength) for strength in task.path] or [task.spec]
    options = {"solve": {"tolerance": 1e-8}}
    models = (cl.solve(spec | options, task.X, task.y, weight=task.weight) for spec in specs)
    return [model.result.objective for model in models]


def reached(method, task, tolerance):
    task = task.arranged(method.layout)._replace(tolerance=tolerance)
    with warnings.catch_warnings(action="ignore"):
        fit = method.call(task._replace(prepared=method.prepare(task)))
    return scores(task, fit._replace(coef=method.read(fit.coef)))


def installed(method):
    if machine.version(method.library.distribution) is None:
        pytest.skip(f"{method.library.distribution} is not installed; see the extra `peers`")


@pytest.mark.parametrize("name", [name for name in TASKS if TASKS[name].kind == "linear"])
def test_the_evaluator_agrees_with_cvxpy_and_the_certificate(name):
    task = TASKS[name]
    program, coef, intercept = cvxpy_models.build(task.spec, task.X, task.y)
    value = program.solve(solver="CLARABEL", canon_backend="SCIPY")
    assert np.abs(coef.value).max() > 0.01
    scored = objective(task.spec, task.X, task.y, coef.value, intercept.value)
    assert [scored, proved(name)[-1]] == pytest.approx([value, value], 1e-6)


@pytest.mark.parametrize("seed", range(1, 90, 3))
def test_a_drawn_combination_is_one_problem_for_everybody(seed, monkeypatch):
    monkeypatch.setattr(drawn, "_size", lambda *_: (150, 30))
    task = pose(drawn.draw(seed).problem)
    program, coef, intercept = cvxpy_models.build(task.spec, task.X, task.y)
    value = program.solve(solver="CLARABEL", canon_backend="SCIPY")
    scored = objective(task.spec, task.X, task.y, coef.value, intercept.value)
    assert [scored, *reached(AUTO, task, 1e-8)] == pytest.approx([value, value], 1e-6)


@pytest.mark.parametrize(
    "name", ["cox-path-3000x10", "ordinal-500x6", "ranking-hinge", "ranking-squared_hinge"]
)
def test_the_losses_that_compare_rows_are_the_same_for_everybody(name):
    task = pose(tiny(NAMED[name]))
    specs = [task.at(strength) for strength in task.path] or [task.spec]
    certified = [cl.solve(spec, task.X, task.y).result.objective for spec in specs]
    assert reached(AUTO, task, 1e-6) == pytest.approx(certified, 2e-6)
    for method in SPECIALISTS:
        if method.takes(task) and machine.version(method.library.distribution):
            assert reached(method, task, 1e-10) == pytest.approx(certified, 1e-5), method.name


def test_breaking_a_constraint_gains_nothing():
    X, y, w = np.eye(2), np.array([3.0, 4]), np.array([3.0, 4])
    ball = {"type": "norm_ball", "norm": "l2", "radius": 1}
    zero_sum = {"type": "linear", "terms": {"x0": 1, "x1": 1}, "equals": 0}
    for constraint, least in ((ball, 8), (zero_sum, 3.5**2), ({"type": "bounds", "upper": 3}, 0.5)):
        spec = make_spec("squared", constraints=[constraint])
        assert objective(spec, X, y, w, 0) == pytest.approx(least)


@pytest.mark.parametrize("method", constrained.BASELINES, ids=lambda method: method.name)
def test_the_specialists_for_constraints_reach_the_same_objective(method):
    installed(method)
    tasks = (pose(replace(each.problem, rows=60)) for each in cliffs()[:4])
    (task,) = filter(method.takes, tasks)
    assert reached(method, task, 1e-8) == pytest.approx(reached(AUTO, task, 1e-8), 1e-5)


def test_the_evaluator_on_values_worked_by_hand():
    X, y, w = np.array([[1.0, 0], [0, 2]]), np.array([0.0, 3]), np.array([3.0, -4])
    assert objective(make_spec("squared", "l1", 2), X, y, w, 1) == (16 + 100) / 2 + 14
    assert objective(make_spec({"type": "quantile", "tau": 0.9}), X, y, w, 1) == pytest.approx(9.4)
    grouped = {"regularizer": [{"type": "group_l2", "strength": 2, "groups": [["x0", "x1"]]}]}
    assert objective(make_spec("absolute") | grouped, X, y, w, 0) == 3 + 11 + 10


def pairs(contestants):
    return [
        pytest.param(each, name, id=f"{each.name}-{name}")
        for each in contestants
        for name, task in TASKS.items()
        if each.takes(task)
        # skglm compiles each model anew in every process, for up to half a minute.
        and (each.library.distribution != "skglm" or name == "lasso-path" or EVERY_MODEL)
    ]


@pytest.mark.parametrize(("method", "name"), pairs(SPECIALISTS))
def test_each_specialist_reaches_the_same_objective(method, name):
    installed(method)
    tolerance_grid = method.tolerances or (1e-8,)
    tolerance = tolerance_grid[-1]
    if not method.name.startswith(("adelie", "glmnet")):
        tolerance = max(tolerance, 1e-8)
    assert reached(method, TASKS[name], tolerance) == pytest.approx(proved(name), 1e-5)


@pytest.mark.parametrize(
    ("method", "name"),
    [
        pair
        for pair in pairs(CVXPY)
        if "dual" in pair.id
        or pair.id.startswith(("cvxpy-clarabel-kernel", "cvxpy-clarabel-lasso-path"))
        or pair.id == "cvxpy-clarabel-poisson-l1-frame-200k"
        or pair.values[1] in ("median-5k", "hinge-l1")
    ],
)
def test_cvxpy_reaches_the_same_objective(method, name):
    assert reached(method, TASKS[name], 1e-7) == pytest.approx(proved(name), 1e-5)


def test_a_solver_without_the_cones_is_unable():
    (osqp,) = (each for each in CVXPY if each.name == "cvxpy-osqp")
    with pytest.raises(UnableError):
        reached(osqp, TASKS["logistic"], 1e-3)


def test_a_frames_matrix_has_the_columns_of_pandas_dummies():
    import pandas as pd

    frame = TASKS["poisson-l1-frame-200k"].X
    columns = [pd.get_dummies(frame[[name]], dtype=float) for name in frame]
    assert np.array_equal(one_hot(frame).toarray(), pd.concat(columns, axis=1))


@pytest.mark.parametrize(
    "name", ["lasso-path", "multitask-l21", "kernel-svm-1500", "svm-text", "poisson-l1-frame-200k"]
)
def test_our_own_coefficients_are_read_truly(name):
    assert reached(AUTO, TASKS[name], 1e-8) == pytest.approx(proved(name), 1e-6)


def test_a_completion_is_scored_from_its_factors():
    task = pose(replace(COMPLETION, rows=120, columns=6))
    task = task._replace(spec=task.at(2.0))
    certified = cl.solve(task.spec, task.X, task.y).result.objective
    assert reached(AUTO, task, 1e-7) == pytest.approx([certified], 1e-6)


@pytest.mark.parametrize("name", [each.name for each in PROBLEMS if each.strength_fraction])
def test_the_largest_strength_is_where_the_coefficients_vanish(name):
    task = TASKS[name]

    def size(factor):
        spec = task.at(factor * lambda_max(task))
        program, coef, _ = cvxpy_models.build(spec, task.X, task.y)
        program.solve(solver="CLARABEL", canon_backend="SCIPY")
        return np.abs(coef.value).max()

    assert size(1.03) < 1e-4 < size(0.97)


@pytest.mark.parametrize("loss", ["crf", "structured_hinge"])
def test_everybody_is_given_the_same_chains(loss):
    random, ends = np.random.default_rng(0), np.array([0, 3, 4, 9, 12, 20])
    X, y = np.column_stack([random.random((20, 5)) < 0.5, np.ones(20)]), np.arange(20) ** 2 % 7 % 3
    spec, groups = chain_spec(loss, 2.0), np.repeat(range(5), np.diff(ends))
    model = cl.solve(spec | {"solve": {"tolerance": 1e-7}}, X, y, groups=groups)
    for method in [AUTO, CRFSUITE][: 1 + (loss == "crf")]:
        found = reached(method, Task(spec, (X, ends), y), 1e-7)
        assert found == pytest.approx([model.result.objective], 1e-6)
    if loss == "crf":
        coef = model.coef, *model.structure_weights.values()
        accuracy = model.result.metrics["train"]["accuracy"]
        assert chain_accuracy((X, ends), y, coef) == pytest.approx(accuracy)
