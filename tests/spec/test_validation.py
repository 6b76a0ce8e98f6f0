"""The spec in YAML and in Python, and what it refuses."""

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.solvers.registry import CONIC
from convexlearn.spec.schema import json_schema
from convexlearn.spec.spec import read_spec
from tests.conftest import SPECS
from tests.support.cases import ALL_CONSTRAINTS, ALL_LOSSES, ALL_REGULARIZERS

VALIDATOR = jsonschema.Draft202012Validator(json_schema())
NAMES = st.text(min_size=1) | st.sampled_from(["no", "010", "1e-3", "null", "~", "1:30", "="])


def test_the_dsl_and_yaml_build_the_same_spec():
    written = cl.Spec(objective=cl.Hinge() + 0.1 * cl.L1() + cl.L2(), outputs=cl.Binary("sex"))
    assert written == cl.Spec.from_yaml(
        "loss: hinge\nregularizer: [{type: l1, strength: 0.1}, l2]\n"
        "outputs: {target: sex, type: binary}"
    )
    doubled = cl.Spec(objective=cl.Huber(2) + 2 * (cl.L1(3) + cl.Linf() * 4))
    assert [each.strength for each in doubled.regularizer] == [6, 8]


@given(
    loss=st.sampled_from(ALL_LOSSES),
    regularizer=st.lists(st.sampled_from(ALL_REGULARIZERS), max_size=3),
    constraints=st.lists(st.sampled_from(ALL_CONSTRAINTS), max_size=3),
    target=NAMES,
    columns=st.lists(NAMES, min_size=1, max_size=3),
    tolerance=st.floats(1e-14, 0.5),
)
def test_a_spec_round_trips_and_meets_its_schema(target, columns, tolerance, **components):
    spec = cl.Spec(
        outputs=cl.Real(target),
        features=cl.Block(columns),
        solve={"tolerance": tolerance},
        **components,
    )
    assert cl.Spec.from_yaml(spec.to_yaml()) == spec
    VALIDATOR.validate(spec.to_dict())
    VALIDATOR.validate(components)


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_meet_the_schema_and_solve(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text(encoding="utf-8")))
    result = cl.solve(path).result
    assert (result.status, result.warnings) == ("optimal", [])
    assert result.solver not in CONIC


@pytest.mark.parametrize(
    "bad",
    [
        {},
        {"loss": "hing"},
        {"loss": "power"},
        {"loss": {"type": "quantile", "tau": 2}},
        {"loss": "hinge", "x": 1},
    ],
)
def test_the_schema_rejects_what_the_spec_does(bad):
    assert not VALIDATOR.is_valid(bad)
    with pytest.raises(cl.SpecError):
        cl.Spec(**bad)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loss: zero_one", r"not convex.*`hinge`"),
        ("loss: clipped", r"not convex.*`huber`"),
        ("loss: {type: robust_hinge}", r"not convex.*`hinge`"),
        ("loss: squared\nregularizer: l0", r"line 2.*not convex.*`l1`"),
        ("loss: squared\nregularizer:\n - l1\n - rank", r"line 4.*not convex.*`trace`"),
        ("loss:\n  type: power\n  p: 0.5", r"line 3: loss\.p: .*not convex.*`absolute`"),
        ("loss: {type: squared, transfer: sigmoid}", r"local minima.*matching, transfer: sigmoid"),
        ("loss: hubber", r"line 1: loss: Unknown loss 'hubber'. Did you mean 'huber'"),
        ("loss:\n  type: quantile\n  tua: 0.5", r"line 3: loss\.tua: .*Did you mean 'tau'"),
        ("loss:\n  type: quantile\n  tau: 1", r"line 3: loss\.tau: .*less than 1"),
        (
            "loss: hinge\nregularizer:\n  type: l1\n  strength: -1",
            r"line 4: regularizer\[0\]\.strength",
        ),
        ("loss: hinge\nregularizer: {type: l1, strength: .nan}", r"line 2.*number"),
        ("loss: hinge\nregularizer: {type: l1, strength: yes}", r"line 2.*number"),
        ("loss: hinge\nregularizer: {type: l1, weights: {a: x}}", r"weights\.a: .*number"),
        ("loss: hinge\nregularizer: {strength: 1}", r"line 2.*mapping with `type`"),
        ("loss: hinge\nconstraints: bounds", r"line 2.*`lower`, `upper` or both"),
        ("loss: hinge\nconstraints: {type: bounds, lower: 2, upper: 1}", r"Swap them"),
        ("loss: hinge\nconstraints: {type: linear, terms: {a: 1}}", r"`equals`"),
        ("loss: hinge\nconstraints: {type: norm_ball, norm: elastic_net, radius: 1}", "not a norm"),
        ("loss: hinge\noutputs: {type: binry}", r"line 2.*Did you mean 'binary'"),
        ("loss: hinge\ndata: {test: a, holdout: 0.2}", "not both"),
        ("loss: hinge\nversion: 2", "Upgrade"),
        ("seed: 1", r"loss: This key is required"),
        ("", "empty"),
        ("- loss", "Expected keys and values"),
        ("loss: [hinge\nseed: 1", r"line 2, column 5: not valid YAML.*from line 1"),
        ("loss:\n\ttype: hinge", "spaces instead of tabs"),
        ("loss: hinge\n---\nloss: huber", "line 3: a second YAML document"),
        ("loss: !!python/name:os.getcwd ''", "plain data"),
        ("loss: &a [*a]", "aliases"),
        ("loss: " + "[" * 2000 + "]" * 2000, "levels"),
    ],
    ids=lambda value: value[:40],
)
def test_errors_name_the_place_the_cause_and_the_remedy(write, text, message):
    with pytest.raises(cl.SpecError, match=message) as caught:
        read_spec(write("bad.yaml", text))
    assert "bad.yaml" in str(caught.value)


@pytest.mark.parametrize(
    "build",
    [
        lambda: cl.Quantile(2),
        lambda: cl.L1(True),
        lambda: -1 * cl.L1(),
        lambda: 2 * cl.Hinge(),
        lambda: cl.Hinge(3),
        lambda: cl.Spec(objective=cl.L1()),
        lambda: cl.Spec(objective=cl.Hinge() + cl.Logistic()),
        lambda: cl.Matching(lambda z: -z, lambda z: -(z**2) / 2),
        lambda: cl.Matching(lambda z: z, lambda z: z**2),
        lambda: cl.Matching(lambda z: z),
        lambda: cl.solve(3),
    ],
)
def test_the_dsl_raises_our_own_errors(build):
    with pytest.raises(cl.SpecError):
        build()


def test_short_spellings():
    spec = cl.Spec.from_yaml(
        "loss: {type: logistic, transfer: sigmoid}\nregularizer: none\nfeatures: [a, 2020]\n"
        "outputs: {target: [y]}\nintercept: no\n"
        "constraints: [{type: bounds, lower: -.inf, upper: 1},"
        " {type: norm_ball, norm: 2, radius: 1}]"
    )
    assert spec == cl.Spec(
        loss="logistic",
        features=[cl.Block(["a"]), cl.Block(["2020"])],
        outputs={"target": "y"},
        intercept=False,
        constraints=[cl.Bounds(upper=1), cl.NormBall("l2", 1)],
    )


def test_settings_reach_into_bare_names_and_lists(write):
    path = write("s.yaml", "loss: quantile\nregularizer: l1\nconstraints: [simplex, simplex]")
    settings = [
        "loss.tau=0.9",
        "regularizer.strength=1e-3",
        "regularizer[1]=l2",
        "constraints.1.features=[a, b]",
        "data.holdout=.5",
    ]
    assert read_spec(path, settings) == cl.Spec(
        objective=cl.Quantile(0.9) + cl.L1(1e-3) + cl.L2(),
        constraints=["simplex", cl.Simplex(["a", "b"])],
        data={"holdout": 0.5},
    )
    for bad, message in [
        ("loss.tau=9", "less than 1"),
        ("tau", "key.path=value"),
        ("constraints.features=a", "which item"),
        ("0=1", "key"),
    ]:
        with pytest.raises(cl.SpecError, match=f"^--set {bad}: .*{message}"):
            read_spec(path, [bad])
