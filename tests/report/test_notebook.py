"""What notebooks show."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.html.markup import formula
from convexlearn.model.numerals import number
from tests.conftest import SPECS
from tests.support.report_cases import NAMES, Parsed, awkward


@given(st.text("xwe1μ_^²ᵢ′(),[]<>&$'Σ½√-/+", min_size=1, max_size=40))
def test_any_formula_is_shown_as_it_is_written(text):
    shown = Parsed(formula(text))
    assert shown.text == text
    assert shown.tags == ["span"]


@given(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300))
def test_numbers_keep_four_digits(value):
    shown = float(number(value).replace(",", "").replace("−", "-"))
    assert shown == pytest.approx(value, rel=5.1e-4, abs=0)


def test_a_model_its_path_and_its_explanation_show_names_as_text():
    compiled = cl.compile(*awkward())
    model, explanation = compiled.solve(), compiled.explain()
    for each in (model, explanation):
        shown = Parsed(each._repr_html_())
        assert all(name in shown.text for name in NAMES) and not {"script", "img"} & set(shown.tags)
        assert "tex2jax_ignore" in shown.attributes[0][1]
    assert explanation.objective in shown.text and explanation.reason in shown.text
    assert not any(key.startswith("_") for key in explanation.to_dict())


def test_a_model_shows_its_coefficients_as_they_stand():
    model = cl.solve(SPECS / "stackloss.yaml")
    model.coef[0] = 12.5
    assert Parsed(model._repr_html_()).figures_of(model.feature_names[0]) == [12.5]


def test_a_long_path_shows_both_ends():
    path = cl.solve_path(SPECS / "diabetes_lasso.yaml", count=40)
    rows = Parsed(path._repr_html_()).rows[1:]
    assert len(rows) == 25 and [row[0:3:2] for row in rows[::24]] == [
        ["path[0]", "0"],
        ["path[39]", "10"],
    ]
