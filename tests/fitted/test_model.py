"""What a `Model` offers for every kind of predictor, and what it loads to do so."""

import subprocess
import sys

import numpy as np
import pytest

import convexlearn as cl
from tests.conftest import FIXTURES, SPECS
from tests.support.report_cases import Parsed

ATTRIBUTES = (
    "coef support dual_coef kernel_weights outlier_weights structure_weights rows codes dictionary "
    "labels centres exemplars"
)
KINDS = {
    "format_1": "coef",
    "format_1_outputs/factors": "coef",
    "format_1_nonlinear/kernel": "support dual_coef",
    "format_1_structures/sequence": "coef structure_weights",
    "clipping/linear": "coef outlier_weights",
    "clipping/kernel": "support dual_coef outlier_weights",
    "latent/codes": "rows codes dictionary",
    "latent/transduction": "rows codes dictionary labels",
    "latent/kmeans": "rows labels centres",
    "latent/exemplars": "rows labels centres exemplars",
    "latent/kernel": "support dual_coef rows labels",
}


@pytest.mark.parametrize(("name", "expected"), KINDS.items())
def test_a_model_has_the_attributes_of_its_kind_alone(name, expected):
    model = cl.load(FIXTURES / f"{name}.zip")
    present = [each for each in ATTRIBUTES.split() if getattr(model, each) is not None]
    assert present == expected.split()


@pytest.mark.parametrize("name", KINDS)
def test_text_and_html_show_the_same_certificate(name):
    model = cl.load(FIXTURES / f"{name}.zip")
    (line,) = [each for each in model.summary().splitlines() if each.startswith("  objective")]
    shown = Parsed(model._repr_html_()).figures_of("Objective")
    assert shown == pytest.approx([float(line.split()[-1])], rel=1e-9)
    assert shown == pytest.approx([model.result.objective], rel=1e-9)


def test_a_completed_matrix_takes_new_coefficients(tmp_path):
    model = cl.load(FIXTURES / "format_1_outputs/factors.zip")
    left, right = model.factors
    model.coef = 2 * model.coef
    model.save(tmp_path / "doubled.zip")
    assert np.allclose(cl.load(tmp_path / "doubled.zip").coef, 2 * left @ right.T)


def test_a_model_without_features_has_empty_factors():
    model = cl.load(FIXTURES / "format_1_structures/planar_grid.zip")
    left, right = model.factors
    assert (left @ right.T).shape == model.coef.shape == (0, 2)


def test_a_lasso_on_the_command_line_loads_no_other_feature(tmp_path):
    spec = SPECS / "diabetes_lasso.yaml"
    model = tmp_path / "model.zip"
    commands = [
        ["solve", str(spec), "--out", str(model)],
        ["predict", str(model), str(SPECS / "data/diabetes.csv")],
    ]
    code = (
        "import atexit, sys; from convexlearn.cli.main import main\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    for command in commands:
        run = subprocess.run([sys.executable, "-c", code, *command], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        paths = [name.split(".")[1:] for name in run.stderr.split() if name.startswith("convexl")]
        families = {path[1] for path in paths if path[:1] == ["families"] and path[1:]}
        assert families == {"compiling", "linear"}
        assert not {"uncertainty", "distributed", "report", "html"} & {p[0] for p in paths if p}
