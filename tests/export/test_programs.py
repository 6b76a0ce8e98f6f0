"""Exported programs, read back and solved by readers that share no code with the writers.

MPS is read by HiGHS, CBF by PICOS, and SDPA by SDPA's own package. PICOS reads no exponential or
power cones, so for those there is a short reader here, written from the format's manual.
"""

import cvxpy as cp
import highspy
import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from tests.conftest import SPECS, run_cli
from tests.support.cases import data_for, fit
from tests.support.exported_programs import read_cbf
from tests.support.matrix_cases import classes_for, targets_for
from tests.support.oracle import optimum_of

pytestmark = pytest.mark.filterwarnings("ignore")


def read_mps(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus().name == "kOptimal"
    return highs.getObjectiveValue(), np.array(highs.getSolution().col_value)


def read_sdpa(path):
    sdpap = pytest.importorskip("sdpap", reason="sdpa-python has no wheel for this platform")
    # It gives the file's dual: Ax = b with x in the cones, and A's rows the matrices F.
    A, b, c, K, _ = sdpap.importsdpa(str(path), flipsign=True)
    x = cp.Variable(A.shape[0])
    slack, first = c.toarray().ravel() - A.T @ x, K.l
    constraints = [slack[:first] >= 0]
    for side in K.s:
        constraints.append(cp.reshape(slack[first : first + side**2], (side, side), "F") >> 0)
        first += side**2
    return optimum_of(cp.Problem(cp.Minimize(-b.toarray().ravel() @ x), constraints)), x.value


def read_any_cbf(path):
    text = "\n".join(line for line in path.read_text().splitlines() if not line.startswith("#"))
    blocks = (block.splitlines() for block in text.split("\n\n"))
    parts = {block[0]: [line.split() for line in block[1:]] for block in blocks}

    def filled(keyword, *shape):
        array = np.zeros(shape)
        for *place, value in parts.get(keyword, [])[1:]:
            array[tuple(map(int, place))] = float(value)
        return array

    n, m = int(parts["VAR"][0][0]), int(parts["CON"][0][0])
    x, constraints, first = cp.Variable(n), [], 0
    A, b = filled("ACOORD", m, n), filled("BCOORD", m)
    for name, size in parts["CON"][1:]:
        g = A[first : first + int(size)] @ x + b[first : first + int(size)]
        first += int(size)
        if name.endswith("POW"):
            one, other = (float(parts["POWCONES"][3 * int(name[1:-4]) + k][0]) for k in (2, 3))
            constraints.append(cp.PowCone3D(g[0], g[1], g[2], one / (one + other)))
        elif name == "EXP":
            constraints.append(cp.ExpCone(g[2], g[1], g[0]))
        else:
            constraints.append(
                cp.SOC(g[0], g[1:]) if name == "Q" else g >= 0 if name == "L+" else g == 0
            )
    sides = [int(side) for (side,) in parts.get("PSDCON", [])[1:]]
    for c, side in enumerate(sides):
        H = filled("HCOORD", len(sides), n, max(sides), max(sides))[c, :, :side, :side]
        D = filled("DCOORD", len(sides), max(sides), max(sides))[c, :side, :side]
        lower = cp.reshape(x @ H.reshape(n, -1), (side, side), "C") + D
        constraints.append(lower + lower.T - cp.diag(cp.diag(lower)) >> 0)
    objective = filled("OBJACOORD", n) @ x + float(parts["OBJBCOORD"][0][0])
    return optimum_of(cp.Problem(cp.Minimize(objective), constraints)), x.value


LINEAR = [
    {"loss": "absolute", "regularizer": "l1", "features": {"standardize": True}},
    {"loss": "absolute", "constraints": "simplex", "intercept": False},
    {"loss": "multiclass_hinge", "regularizer": ["l2", "induced_l1"]},
    {"loss": "huber", "regularizer": "elastic_net", "constraints": cl.Bounds(upper=0.1)},
]
CONIC = [
    {"loss": "squared", "regularizer": "trace"},
    {"loss": "multiclass_hinge", "regularizer": ["l2", "spectral", "l21"]},
]
NONSYMMETRIC = [
    {"loss": "softmax", "regularizer": ["l2", "trace"]},
    {"loss": cl.Power(1.5), "regularizer": "l1"},
    {"loss": "softmax", "regularizer": ["l2", cl.Schatten(p=3)]},
]
CASES = [
    *((spec, "mps", read_mps) for spec in LINEAR),
    *((spec, "cbf", read_cbf) for spec in LINEAR + CONIC),
    *((spec, "cbf", read_any_cbf) for spec in NONSYMMETRIC),
    *((spec, "dat-s", read_sdpa) for spec in LINEAR + CONIC + NONSYMMETRIC[1:2]),
]


@pytest.mark.parametrize(("spec", "ending", "read"), CASES)
def test_the_file_has_the_same_optimum_and_coefficients(spec, ending, read, tmp_path):
    if spec["loss"] in ("softmax", "multiclass_hinge"):
        X, y, _ = classes_for({"type": "softmax"}, n=24, p=4)
    else:
        X, y = targets_for("squared", n=15, p=4) if spec in CONIC else data_for("squared", n=21)
    cl.compile(spec, X, y).export(path := tmp_path / f"program.{ending}")
    model, (optimum, x) = fit(spec, X, y), read(path)
    assert optimum == pytest.approx(model.result.objective, rel=1e-6)
    assert x[: model.coef.size] == pytest.approx(model.coef.ravel(), abs=3e-3)
    if np.ndim(y) == 2:
        assert x[model.coef.size :][:3] == pytest.approx(model.intercept, abs=1e-2)


def test_a_matrix_held_as_factors_is_written_out(tmp_path):
    rows, columns = np.divmod(np.random.default_rng(0).permutation(30)[:24], 5)
    spec = {"loss": "squared", "regularizer": "trace", "outputs": cl.Matrix()}
    compiled = cl.compile(
        {**spec, "solve": {"solver": "low_rank"}}, np.c_[rows, columns], rows * columns
    )
    compiled.export(path := tmp_path / "program.cbf")
    assert read_cbf(path)[0] == pytest.approx(compiled.solve().result.objective, rel=1e-6)


@pytest.mark.parametrize(
    ("ending", "read"), [("mps", read_mps), ("cbf", read_cbf), ("dat-s", read_sdpa)]
)
def test_names_cannot_break_out_of_their_comments(ending, read, tmp_path):
    X, y = data_for("absolute", n=15, p=3)
    frame = pd.DataFrame(X, columns=["a\nENDATA", "VER\r\n9 ü", "x" * 5000])
    cl.compile({"loss": "absolute"}, frame, y).export(path := tmp_path / f"p.{ending}")
    assert read(path)[0] == pytest.approx(
        fit({"loss": "absolute"}, X, y).result.objective, rel=1e-6
    )


def test_the_command_writes_the_published_stackloss_fit(tmp_path):
    assert run_cli("export", SPECS / "stackloss.yaml", "--out", tmp_path / "p.mps").returncode == 0
    published = [0.83188406, 0.57391304, -0.06086957, -39.68985507]
    assert read_mps(tmp_path / "p.mps")[1][:4] == pytest.approx(published)


@pytest.mark.parametrize(
    ("name", "message"), [("p.mps", "class EXP"), ("p.dat-s", ".cbf"), ("p.lp", "the ending")]
)
def test_a_format_that_cannot_hold_the_program_is_refused(name, message, tmp_path):
    done = run_cli("export", SPECS / "crabs_logistic.yaml", "--out", tmp_path / name)
    assert (done.returncode, message in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
