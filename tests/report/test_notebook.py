"""Formulas as MathML, and what notebooks show."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.html.mathml import typeset
from convexlearn.model.numerals import number
from tests.conftest import SPECS
from tests.support.report_cases import NAMES, Parsed, awkward


def outline(markup):
    """With each element as its name and brackets, and its leaves as their text."""
    markup = re.sub(r"</?(mi|mn|mo|mtext|mrow|math|span|mspace|wbr)\b[^>]*>", "", markup)
    return re.sub(r"<(\w+)[^>]*>", r"\1{", re.sub(r"</\w+>", "}", markup))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(1/331)·Σᵢ ½r²", "mfrac{1331}·munder{∑i}mfrac{12}msup{r2}"),
        ("1e-05·‖W‖₂,₁", "msup{10−5}·‖Wmsub{‖2,1}"),
        ("2.5e+06·‖w‖₂²", "2.5×msup{106}·‖wmsubsup{‖22}"),
        ("max_ŷ (s(ŷ) − z_y)", "munder{maxmover{yˆ}}(s(mover{yˆ})−msub{zy})"),
        ("‖w‖∞ + ‖W‖_trace", "‖wmsub{‖∞}+‖Wmsub{‖trace}"),
        ("√(1 + w²)", "msqrt{1+msup{w2}}"),
        ("|r|^1.5 / 1.5", "|rmsup{|1.5}/1.5"),
        ("(r if r ≤ 2, else 4)", "{mtable{mtr{mtd{r}mtd{ifr≤2}}mtr{mtd{4}mtd{otherwise}}}"),
    ],
)
def test_formulas_get_their_structure(formula, expected):
    assert outline(typeset(formula)) == expected


@given(
    st.text("xw1_^²(),[]<>&$'Σ½ -", min_size=1, max_size=8).filter(
        lambda name: name.strip() == name
    )
)
def test_any_name_in_a_formula_stays_whole(name):
    for formula in (f"3·‖w‖₁ on age, {name}", f"2·w[{name}] ≤ 1", f"the curve of {name} is rising"):
        assert name in "".join(
            text for text in Parsed(typeset(formula, ["age", name])).texts if name in text
        )


@given(st.text("xwe1μ_^²ᵢ′(),[]<&'Σ½√ -/+", max_size=40))
def test_any_formula_gives_sound_markup(formula):
    assert Parsed(typeset(formula)).text.count("x") == formula.count("x")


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
    assert "math" in shown.tags and explanation.reason in shown.text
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
