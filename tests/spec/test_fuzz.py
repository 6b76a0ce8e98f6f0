"""Whatever a spec, a setting, a model file or a kernel's text holds, the answer is a result or one
of our errors."""

import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.spec.spec import read_spec
from tests.conftest import FIXTURES, SPECS

EXAMPLES = [path.read_text(encoding="utf-8") for path in sorted(SPECS.glob("*.yaml"))]
MODELS = sorted(FIXTURES.rglob("*.zip"))
WORDS = [
    "type",
    "try",
    "from",
    "to",
    "count",
    "auto",
    "l1",
    "rbf",
    "sum",
    "kernels",
    "strength",
    "",
]
NUMBERS = [0, 1, -1, 0.5, 10**30, 1e308, float("nan"), float("inf"), "1e999", "-0"]
VALUES = st.recursive(
    st.sampled_from([*WORDS, *NUMBERS, None, True]) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner),
    max_leaves=5,
)
SYNTAX = st.text("{}[]:,-#&*!|>'\"%@ \t\n.=0a\x00\u2028", max_size=4)


def places(node, at=()):
    items = node.items() if isinstance(node, dict) else enumerate(node[:4])
    for key, value in items:
        yield (*at, key)
        if isinstance(value, dict | list):
            yield from places(value, (*at, key))


def spoil(tree, data):
    *above, last = data.draw(st.sampled_from(list(places(tree))))
    node = tree
    for key in above:
        node = node[key]
    node[last] = data.draw(VALUES)
    return tree


def spliced(text, data, pieces):
    at = data.draw(st.integers(0, len(text)))
    return text[:at] + data.draw(pieces) + text[at + data.draw(st.integers(0, 3)) :]


@settings(max_examples=300)
@given(st.sampled_from(EXAMPLES), st.data())
def test_spoilt_yaml(text, data):
    try:
        spec = cl.Spec.from_yaml(spliced(text, data, SYNTAX))
    except cl.SpecError as error:
        assert str(error).startswith("the spec")
    else:
        assert cl.Spec.from_yaml(spec.to_yaml()) == spec


@settings(max_examples=400)
@given(st.sampled_from(EXAMPLES), st.data())
def test_any_value_under_any_key(text, data):
    tree = spoil(cl.Spec.from_yaml(text).to_dict(), data)
    for build in (lambda: cl.Spec(**tree), lambda: cl.Spec.from_yaml(yaml.safe_dump(tree))):
        with suppress(cl.SpecError):
            spec = build()
            assert cl.Spec(**spec.to_dict()).to_yaml() == spec.to_yaml()


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(["loss", "regularizer", "tune", "data", "0", "²", *WORDS]), max_size=4
    ),
    st.builds(json.dumps, VALUES) | SYNTAX,
)
def test_any_setting(key, value):
    try:
        read_spec(SPECS / "diabetes_lasso.yaml", [f"{'.'.join(key)}={value}"])
    except cl.SpecError as error:
        assert "--set" in str(error) or "diabetes_lasso.yaml" in str(error)


def opens_or_is_refused(path):
    try:
        model = cl.load(path)
    except cl.ModelFileError as error:
        assert str(path) in str(error)
    else:
        assert model.summary() and model.to_dict()["status"]


@settings(max_examples=300)
@given(st.sampled_from(MODELS), st.data())
def test_a_model_with_any_value_in_its_header(tmp_path, model, data):
    with zipfile.ZipFile(model) as old, zipfile.ZipFile(tmp_path / "m.zip", "w") as new:
        for name in old.namelist():
            raw = old.read(name)
            new.writestr(
                name, json.dumps(spoil(json.loads(raw), data)) if name == "model.json" else raw
            )
    opens_or_is_refused(tmp_path / "m.zip")


@settings(max_examples=150)
@given(st.sampled_from(MODELS), st.data())
def test_a_model_with_any_bytes(tmp_path, model, data):
    (tmp_path / "m.zip").write_bytes(spliced(model.read_bytes(), data, st.binary(max_size=3)))
    opens_or_is_refused(tmp_path / "m.zip")


def test_a_model_that_unpacks_to_too_much_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("convexlearn.fitted.file.LARGEST_CONTENT", 100)
    monkeypatch.setattr(zipfile.ZipFile, "read", None)
    with pytest.raises(cl.ModelFileError, match="at most"):
        cl.load(MODELS[0])


@pytest.mark.parametrize(
    ("kernel", "text"),
    [("subtree", "(S (NP dogs) (VP bark))"), ("weisfeiler_lehman", "C C O; 0-1 1-2")],
)
@settings(max_examples=60)
@given(st.data())
def test_any_tree_or_graph(kernel, text, data):
    rows = {"x": [text, spliced(text, data, st.text("() ;-0129a", max_size=3))]}
    try:
        cl.compile({"loss": "squared", "regularizer": "l2", "kernel": kernel}, rows, [0, 1])
    except cl.DataError as error:
        assert "row 1" in str(error)


def test_a_spec_nested_without_end_is_refused():
    kernel = {"type": "sum", "scale": [1, 2]}
    kernel["kernels"] = [kernel]
    with pytest.raises(cl.SpecError, match="levels"):
        cl.solve({"loss": "squared", "kernel": kernel}, np.eye(3), np.ones(3))
