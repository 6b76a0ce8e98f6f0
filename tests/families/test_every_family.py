"""Every family of problems, through solve, explain, verify, save, load, path and export."""

import inspect
import re
from contextlib import suppress

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.families.compiling import FAMILIES
from convexlearn.solvers.registry import SOLVERS, SPECIALISED

_random = np.random.default_rng(0)
X = _random.normal(size=(14, 3))
Y = X @ [2.0, -1.0, 0.0] + 0.3 * _random.normal(size=14)
ROWS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
REAL = ROWS | {"y": Y}
CELLS = {"row": np.arange(14) % 4, "column": np.arange(14) % 5, "y": Y}
TAGGED = ROWS | {"y": np.where(Y > 0, "in", "out"), "sentence": np.arange(14) // 4}
WIDE = {f"x{j}": _random.normal(size=14) for j in range(20)} | {"y": Y}

TARGET = {"outputs": {"target": "y"}}
SEQUENCE = {"outputs": {"type": "sequence", "target": "y", "group": "sentence"}}
MATRIX = {"outputs": {"type": "matrix", "target": "y", "row": "row", "column": "column"}}
CLIPPED = {"type": "relaxed_clipping", "base": "squared", "cap": 1}
STUMPS = {"features": {"expand": "stumps"}}

# For each case: the class that poses it, its spec and its rows.
CASES = {
    "lasso": ("LinearFamily", {"loss": "huber", "regularizer": "l1", **TARGET}, REAL),
    "wide ridge": ("LinearKernelFamily", {"loss": "squared", "regularizer": "l2", **TARGET}, WIDE),
    "kernel": (
        "KernelFamily",
        {"loss": "huber", "regularizer": "l2", "kernel": "rbf", **TARGET},
        REAL,
    ),
    "kernel selection": (
        "KernelFamily",
        {
            "loss": "squared",
            "regularizer": "l2",
            "kernel": {"type": "multiple", "kernels": ["rbf", "polynomial"]},
            **TARGET,
        },
        REAL,
    ),
    "boosting": (
        "BoostingFamily",
        {"loss": "squared", "regularizer": "l1", **STUMPS, **TARGET},
        REAL,
    ),
    "completion": (
        "CompletionFamily",
        {"loss": "squared", "regularizer": "trace", "solve": {"solver": "low_rank"}, **MATRIX},
        CELLS,
    ),
    "crf": ("StructuredFamily", {"loss": "crf", "regularizer": "l2", **SEQUENCE}, TAGGED),
    "max-margin": (
        "StructuredFamily",
        {"loss": "structured_hinge", "regularizer": "l2", **SEQUENCE},
        TAGGED,
    ),
    "clipping": ("ClippingFamily", {"loss": CLIPPED, "regularizer": "l2", **TARGET}, REAL),
    "codes": (
        "CodesFamily",
        {"loss": "huber", "regularizer": "trace", "outputs": {"type": "codes"}},
        ROWS,
    ),
    "k-means": (
        "KMeansFamily",
        {"loss": "squared", "outputs": {"type": "clusters", "count": 2}},
        ROWS,
    ),
    "exemplars": (
        "ExemplarsFamily",
        {"loss": "squared", "outputs": {"type": "clusters", "method": "exemplars"}},
        ROWS,
    ),
}
each_case = pytest.mark.parametrize("case", CASES)


def compiled(case, **solve):
    _, spec, rows = CASES[case]
    return cl.compile({**spec, "solve": spec.get("solve", {}) | solve}, rows)


def near(result):
    """Return what another proved objective of the same problem must equal."""
    return pytest.approx(result.objective, rel=3 * result.tolerance)


def test_every_family_has_a_case():
    assert {family[2] for family in FAMILIES} <= {name for name, _, _ in CASES.values()}


@each_case
def test_a_spec_goes_to_its_family(case):
    assert type(compiled(case)._task).__name__ == CASES[case][0]


@each_case
def test_solve_takes_the_route_that_explain_prints(case):
    problem = compiled(case)
    explanation = problem.explain()
    result = problem.solve().result
    assert result.status == "optimal"
    assert (result.solver, result.form) == (explanation.solver, explanation.form)
    assert result.program == explanation.program


@each_case
def test_a_saved_model_predicts_the_same_and_verifies(case, tmp_path):
    problem = compiled(case)
    rows = CASES[case][2]
    model = problem.solve()
    model.save(tmp_path / "model.zip")
    loaded = cl.load(tmp_path / "model.zip")
    assert np.array_equal(loaded.predict(rows), model.predict(rows))
    assert loaded.to_dict() == model.to_dict()
    verdict = problem.verify(tmp_path / "model.zip")
    assert (verdict.status, verdict.objective) == ("optimal", near(model.result))


@each_case
def test_the_exported_program_has_the_same_optimum(case, tmp_path):
    problem = compiled(case)
    result = problem.solve().result
    tolerance = max(3 * result.tolerance, 1e-5)
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(result.objective, rel=tolerance)
    problem.export(tmp_path / "program.cbf")
    assert "OBJSENSE" in (tmp_path / "program.cbf").read_text(encoding="utf-8")


@each_case
def test_each_point_of_a_path_is_the_fit_at_its_strength(case):
    _, spec, rows = CASES[case]
    if "regularizer" not in spec:
        with pytest.raises(cl.SpecError, match="no strength"):
            cl.solve_path(spec, rows)
        return
    path = cl.solve_path(spec, rows, count=3, ratio=0.05)
    assert len(path.strengths) == 3
    for strength, model in zip(path.strengths, path, strict=True):
        regularizer = {"type": spec["regularizer"], "strength": strength}
        alone = cl.solve({**spec, "regularizer": regularizer}, rows).result
        assert (model.result.status, model.result.objective) == ("optimal", near(alone))


def refusal_of(action):
    try:
        action()
    except cl.SpecError as error:
        return str(error)
    return None


@each_case
@pytest.mark.parametrize("form", ["auto", "dual"])
def test_explain_and_solve_refuse_alike_and_recommend_only_what_they_accept(case, form):
    recommended = set()
    for solver in [*SOLVERS, *SPECIALISED, "clarabl"]:
        options = {"solver": solver, "form": form}
        said = refusal_of(lambda: compiled(case, **options).explain())  # noqa: B023
        assert solver != "clarabl" or "Unknown solver" in said
        if said is not None:
            assert refusal_of(lambda: compiled(case, **options).solve()) == said  # noqa: B023
            recommended.update(*(names.split(", ") for names in re.findall(r"can: (.*?)\.", said)))
    assert recommended
    for solver in recommended:
        assert refusal_of(lambda: compiled(case, solver=solver, form=form).explain()) is None  # noqa: B023


@each_case
def test_a_conic_solver_reaches_the_native_optimum(case):
    native = compiled(case).solve().result
    conic = compiled(case, solver="clarabel").solve().result
    assert (conic.status, conic.solver) == ("optimal", "clarabel")
    assert conic.objective == near(native)


def test_a_solver_is_at_most_five_frames_from_the_pipeline(monkeypatch):
    solver = type(SOLVERS["coordinate_descent"])
    solutions = solver.solutions
    callers = []

    def watched(*arguments):
        callers.extend(frame.function for frame in inspect.stack(0))
        yield from solutions(*arguments)

    monkeypatch.setattr(solver, "solutions", watched)
    cl.solve({"loss": "squared", "regularizer": "l1"}, X, Y)
    assert callers.index("fit") < 5


def test_a_model_is_never_proved_by_the_problem_of_another_family():
    models = {case: compiled(case).solve() for case in CASES}
    for case in CASES:
        task = compiled(case)
        for other in CASES.keys() - {case}:
            with suppress(cl.DataError):
                assert task.verify(models[other]).status == "inaccurate", (case, other)
