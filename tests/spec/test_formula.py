"""Formulas: their designs against patsy's, their keys, their round trips, and their faults."""

import json
import random
import time

import jsonschema
import numpy as np
import patsy
import pytest
import statsmodels.formula.api as smf

import convexlearn as cl
from convexlearn.spec.schema import json_schema
from tests.evaluation.reference_data import path_of
from tests.support.design_cases import POLICIES, effects, fit, reloaded
from tests.support.parts_cases import assert_as_in_memory, write_parts

# Each with patsy's spelling, where that is another.
SAME_COEFFICIENTS = {
    "x + area + C(code)": None,
    "area * fuel": None,
    "x * area": None,
    "x:area": None,
    "area / x": None,
    "area / fuel": None,
    "x * z * fuel": None,
    "area * fuel * C(code)": None,
    "(x + area + fuel)^2 - area:fuel": "(x + area + fuel)**2 - area:fuel",
    "0 + area + fuel": None,
    "area:fuel - 1": None,
    "x:area:fuel + x": "x + x:area + x:area:fuel",
    "C(area, Treatment('west')) * x": None,
    "relevel(factor(code), ref = '3') * fuel": "C(code, Treatment(3)) * fuel",
    "factor(code, levels = c(4, 2, 3, 1))": "C(code, levels=[4, 2, 3, 1])",
    "C(code) + x:code": None,
    "log(value) * fuel + log(1 + claims)": "np.log(value) * fuel + np.log(1 + claims)",
    "bs(x, df = 6) + area": None,
    "bs(x, knots = c(-1, 0.5), degree = 2) * fuel": "bs(x, knots=[-1, 0.5], degree=2) * fuel",
    "bs(x):fuel - 1": "bs(x, df=3):fuel - 1",
    "bs(x, 4) * bs(z)": "bs(x, df=4) * bs(z, df=3)",
    "(x + I(x^2)) * fuel": "(x + I(x**2)) * fuel",
    "x + I(x^2) + I(x^2):fuel": "x + I(x**2) + I(x**2):fuel",
    "poly(z, 3) + I(x**2)": "z + I(z**2) + I(z**3) + I(x**2)",
    "bins(age, c(30, 50)) * fuel": "C((age > 30) * 1 + (age > 50)) * fuel",
    "1": None,
}
# Here R's own coding has a column too many, and patsy's has other columns than ours.
SAME_SPAN = ("x:area:fuel + x",)


@pytest.mark.parametrize("terms", SAME_COEFFICIENTS)
def test_a_design_is_patsys(terms):
    peer = smf.ols(f"y ~ {SAME_COEFFICIENTS[terms] or terms}", POLICIES).fit()
    model = fit(target=None, formula=f"y ~ {terms}")
    assert model.predict(POLICIES) == pytest.approx(peer.fittedvalues, abs=1e-7)
    found = [*model.coef, model.intercept] if model.spec.intercept else model.coef
    assert len(found) == len(peer.params)
    if terms not in SAME_SPAN:
        assert sorted(found) == pytest.approx(sorted(peer.params), abs=1e-6)


def test_random_sets_of_terms_span_what_patsys_do_at_full_rank():
    draw = random.Random(0)
    variables = ["x", "z", "area", "fuel", "C(code)"]
    for _ in range(25):
        terms = [":".join(draw.sample(variables, draw.randint(1, 3))) for _ in range(4)]
        right = " + ".join([draw.choice("01"), *terms])
        design = np.asarray(patsy.dmatrix(right, POLICIES))
        coef, _, rank, _ = np.linalg.lstsq(design, POLICIES.y)
        model = fit(target=None, formula=f"y ~ {right}")
        assert len(model.coef) + model.spec.intercept == rank, right
        assert model.predict(POLICIES) == pytest.approx(design @ coef, abs=1e-7), right


def test_claim_counts_have_the_coefficients_and_deviance_of_rs_glm():
    formula = "numclaims ~ factor(agecat) + area + veh_value + offset(log(exposure))"
    model = fit(path_of("car_insurance.csv.gz"), None, formula=formula, loss="poisson")
    found = model.intercept, effects(model)["agecat=2"], effects(model)["veh_value"]
    assert found == pytest.approx((-1.694679, -0.171814, 0.049753), abs=5e-7)
    assert 2 * model.result.objective == pytest.approx(25383.732, abs=5e-4)


def test_names_join_with_colons_in_the_order_of_r():
    model = fit(target=None, formula="y ~ fuel:area + x + area + fuel + x:fuel")
    assert model.feature_names == [
        *("x", "area=south", "area=west", "fuel=petrol"),
        *("fuel=petrol:area=south", "fuel=petrol:area=west", "fuel=petrol:x"),
    ]


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        (".", "x z code"),
        (". - z", "x code"),
        (". + x:z - code", "x z x:z"),
        (". + log(code) - x", "z code log(code)"),
        (". + poly(x, 2) - code", "z x x^2"),
        (". + I(x^2) - code", "z x x^2"),
        (". + factor(code) + offset(z)", "x code=2 code=3 code=4"),
        ("(. - code) * z", "x z x:z"),
    ],
)
def test_a_dot_is_every_column_without_another_role(terms, names):
    model = fit(POLICIES[["x", "y", "z", "code"]], None, formula=f"y ~ {terms}")
    assert model.feature_names == names.split()


def test_unusual_names_and_standardising():
    data = POLICIES.rename(columns={"x": "a + b", "z": "Sepal.Länge", "y": "net cost"})
    formula = "`net cost` ~ standardize(`a + b` + Sepal.Länge) + Q('age')"
    found = fit(data, None, formula=formula, regularizer=cl.L2(99))
    expected = fit(features=[cl.Block(["x", "z"], standardize=True), "age"], regularizer=cl.L2(99))
    assert found.feature_names == ["a + b", "Sepal.Länge", "age"]
    assert found.coef == pytest.approx(expected.coef)


def test_offsets_go_with_any_link():
    terms = "x + offset(log(years)) + offset(z)"
    found = fit(target=None, formula=f"y ~ {terms}")
    shifted = POLICIES.y - np.log(POLICIES.years) - POLICIES.z
    assert [*found.coef, found.intercept] == pytest.approx(np.polyfit(POLICIES.x, shifted, 1))


def test_survival_with_late_entry_and_strata_matches_statsmodels():
    data = POLICIES.assign(entry=POLICIES.years / 3 * (POLICIES.z > 2) + 1e-4, state=POLICIES.code)
    formula = "Surv(entry, years, state == 2) ~ x * area + strata(fuel)"
    data["state"] = np.where(data.code > 1, 2, 1)
    keys = {"status": data.state == 2, "entry": data.entry, "strata": data.fuel, "ties": "efron"}
    peer = smf.phreg("years ~ x * area", data, **keys).fit()
    model = fit(data, None, formula=formula, loss="cox")
    assert sorted(model.coef) == pytest.approx(sorted(peer.params), abs=1e-4)
    outputs = cl.Spec(formula="Surv(t, event = d) ~ x - 1", loss="cox").outputs
    assert outputs == cl.Outputs(target="t", event="d")


RICH = "claims ~ bins(age, 3) * fuel + bs(x, df=4):area + log(value) + offset(log(years)) - 1"


def test_a_spec_is_written_with_its_formula_alone():
    spec = cl.Spec(formula=RICH, loss="poisson")
    written = spec.to_dict()
    assert (written["formula"], written["outputs"], written["data"]) == (RICH, {}, {})
    assert not {"features", "intercept"} & written.keys()
    assert cl.Spec.from_yaml(spec.to_yaml()) == cl.Spec(**written) == cl.Spec(**dict(spec)) == spec
    schema = json_schema()
    for each in (written, spec.model_dump(exclude_none=True)):
        jsonschema.validate(json.loads(json.dumps(each)), schema)


def test_another_formula_keeps_nothing_of_the_first():
    spec = cl.Spec(formula=RICH, loss="poisson", data={"weight": "code"})
    other = cl.Spec(formula="y ~ x", loss="poisson", data=spec.data, outputs=spec.outputs)
    assert (other.data, other.outputs) == (cl.Data(weight="code"), cl.Outputs("y"))


def test_a_model_is_saved_verified_and_explained(tmp_path):
    spec = {"formula": RICH, "loss": "poisson"}
    compiled = cl.compile(spec, POLICIES)
    model = compiled.solve()
    loaded = reloaded(model, tmp_path)
    assert loaded.predict(POLICIES) == pytest.approx(model.predict(POLICIES), rel=1e-12)
    assert compiled.verify(loaded).status == "optimal"
    explanation = compiled.explain()
    assert "- {columns: value, expand: {type: log}}" in str(explanation)
    keys = {"features": explanation.blocks, "intercept": False, "data": {"exposure": "years"}}
    assert cl.compile(keys | {"loss": "poisson"}, POLICIES, "claims").verify(loaded).gap < 1e-6


def test_a_target_in_the_call_takes_the_place_of_the_formulas(tmp_path):
    model = reloaded(fit(target="z", formula="y ~ x"), tmp_path)
    assert model.coef == pytest.approx(np.polyfit(POLICIES.x, POLICIES.z, 1)[:1])
    assert model.spec.outputs.target == "z"


def test_paths_tuning_and_parts_take_a_formula(tmp_path):
    spec = {"formula": "y ~ standardize(x * area + age)", "loss": "squared", "regularizer": "l1"}
    path = cl.solve_path(spec, POLICIES, strengths=[30, 3])
    alone = cl.solve(spec | {"regularizer": cl.L1(3)}, POLICIES)
    assert path[1].predict(POLICIES) == pytest.approx(alone.predict(POLICIES), abs=1e-2)
    tuned = cl.solve(spec | {"regularizer": cl.L1([1e5, 3])}, POLICIES)
    assert tuned.spec.regularizer[0].strength == 3
    assert reloaded(tuned, tmp_path).spec.formula == spec["formula"]
    weighted = {"formula": RICH, "loss": "poisson", "data": {"weight": "code"}}
    for number, each in enumerate((spec, weighted)):
        assert_as_in_memory(each, write_parts(tmp_path / str(number), POLICIES), POLICIES)


def test_the_command_line_sets_a_formula_and_places_its_faults(run, write, tmp_path):
    POLICIES.to_csv(tmp_path / "rows.csv", index=False)
    spec = write("spec.yaml", "data: rows.csv\nformula: y ~ x + log(area)\nloss: squared\n")
    spec.write_text(spec.read_text().replace("rows.csv", "{train: rows.csv}"))
    status, _, errors = run("explain", spec)
    assert status
    assert "spec.yaml, line 2: formula: `log` takes numbers" in errors
    status, output, _ = run("explain", spec, "--json", "--set", "formula=`y` ~ x: area")
    assert (status, json.loads(output)["blocks"]) == (0, [{"columns": "x", "by": "area"}])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y = x", "has a `~`"),
        ("y ~", "character 4: the formula ends where a term"),
        ("y ~ (a + b", r"where `\)` is needed"),
        ("y ~ net cost", "character 9: an operator .* backquotes"),
        ("y ~ a ~ b", "`~` is out of place"),
        ("y ~ s(age)", r"no function 's'.* bs\("),
        ("y ~ te(a, b)", r"no function 'te'.* bs\("),
        ("y ~ fctor(a)", "Did you mean 'factor'"),
        ("y ~ __import__('os')", "no function '__import__'"),
        ("y ~ (1 | school)", "Random effects"),
        ("y ~ x^2", r"x \+ I\(x\^2\)"),
        ("y ~ I(a / b)", "only a power"),
        ("y ~ .^2", "crossed with itself"),
        ("y ~ a:offset(k)", "stands alone"),
        ("y ~ a + cluster(id)", "standard_errors, group"),
        ("y ~ offset(a) + offset(b)", "one offset"),
        ("y ~ bs(x, df = 2)", "from 3 to"),
        ("y ~ bs(x, dof = 5)", "takes no 'dof'"),
        ("y ~ bins(x, c(2, 1))", "must rise"),
        ("y ~ C(a, Sum)", "only treatment"),
        ("y ~ a * y", "both sides"),
        ("log(y) ~ x", "Add the result to the data"),
        ("cbind(s, f) ~ x", "share of successes"),
        ("Surv(t, d) ~ x", "loss: cox"),
        ("y ~ " + "(" * 500 + "a" + ")" * 500, "nested more than 20"),
        ("y ~ " + "a + " * 30_000 + "a", "at most 100,000 characters"),
        ("y ~ " + "*".join(f"a{j}" for j in range(40)), "at most 8 variables"),
        ("y ~ (" + "+".join(f"a{j}" for j in range(900)) + ")^3", "over 5,000 terms"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named_quickly(formula, message):
    started = time.process_time()
    with pytest.raises(cl.SpecError, match=f"^formula: .*{message}"):
        cl.Spec(formula=formula, loss="squared")
    assert time.process_time() - started < 3


@pytest.mark.parametrize(
    "keys",
    [
        {"features": "a"},
        {"outputs": {"target": "z"}},
        {"intercept": True},
        {"data": {"offset": "j"}},
    ],
)
def test_a_key_may_not_contradict_the_formula(keys):
    with pytest.raises(cl.SpecError, match=f"^{next(iter(keys))}.*Remove"):
        cl.Spec(formula="y ~ 0 + x + offset(k)", loss="squared", **keys)


def test_any_text_is_a_spec_that_round_trips_or_a_spec_error():
    draw = random.Random(0)
    atoms = "a b c . 1 0 2 -1 1e999 'q' `k` TRUE c(1,2) [3] I(a^2) I(a^3) C(a) df=4 ref='u'"
    calls = "C factor relevel log bs poly bins I offset strata standardize Q Surv Treatment"
    atoms, calls = atoms.split(), calls.split()

    def expression(depth):
        kind = draw.random()
        if not depth or kind < 0.3:
            return draw.choice(atoms[:4] if draw.random() < 0.7 else atoms)
        if kind < 0.45:
            arguments = (expression(depth // 2) for _ in range(draw.choice([0, 1, 1, 1, 2, 3])))
            return f"{draw.choice(calls)}({', '.join(arguments)})"
        operator = draw.choice([*"+++--**::/^", "%in%", "=="])
        return f"({expression(depth - 1)} {operator} {expression(depth - 1)})"

    n_valid = 0
    for _ in range(3000):
        text = f"{draw.choice(['y', '', 'y + w', 'Surv(t, d)', expression(1)])} ~ {expression(3)}"
        if draw.random() < 0.3:
            at = draw.randrange(len(text))
            text = text[:at] + draw.choice(["", *"()[]`'~,=|\0é²\n"]) + text[at + 1 :]
        try:
            spec = cl.Spec(formula=text, loss="cox" if text.startswith("Surv") else "squared")
        except cl.SpecError:
            continue
        n_valid += 1
        assert cl.Spec(**spec.to_dict()) == spec
    assert n_valid > 500
