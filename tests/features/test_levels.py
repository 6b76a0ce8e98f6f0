"""The order of levels, and which level is left out. Values are checked against CVXPY and numpy."""

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import convexlearn as cl
from tests.conftest import FIXTURES

SIZES = ["small", "average", "large", "huge"]
COLOURS = ["red", "green", "blue"]
RANDOM = np.random.default_rng(0)
SIZE, COLOUR = RANDOM.integers(4, size=80), RANDOM.integers(3, size=80)
X = RANDOM.normal(size=80)
Y = np.array([0.0, 1.0, 0.6, 5.0])[SIZE] + np.array([9.0, 2.0, 2.2])[COLOUR] + X
Y = Y + 0.3 * RANDOM.normal(size=80)
DATA = {"size": np.take(SIZES, SIZE), "colour": np.take(COLOURS, COLOUR), "x": X, "y": Y}
FUSED = {"type": "total_variation", "strength": 6}
IN_ORDER = [{"columns": "size", "levels": SIZES}, {"columns": "colour", "levels": COLOURS}, {}]


def fit(data=DATA, **keys):
    return cl.solve({"loss": "squared", **keys}, data, "y")


def effects(model):
    return dict(zip(model.feature_names, model.coef, strict=True))


def by_cvxpy(penalty=lambda size, colour: 0, constraints=lambda size: []):
    """Return the fitted values, from a coefficient for every level."""
    size, colour, slope, constant = cp.Variable(4), cp.Variable(3), cp.Variable(), cp.Variable()
    scores = size[SIZE] + colour[COLOUR] + slope * X + constant
    objective = cp.sum_squares(scores - Y) / 2 + penalty(size, colour)
    cp.Problem(cp.Minimize(objective), constraints(size)).solve("CLARABEL")
    return pytest.approx(scores.value, abs=2e-3)


def fused_by_cvxpy(order=1):
    return by_cvxpy(lambda *each: 6 * sum(cp.norm1(cp.diff(w, order)) for w in each))


def ordered_frame():
    frame = pd.DataFrame(DATA)
    frame["size"] = pd.Categorical(frame["size"], ["tiny", *SIZES], ordered=True)
    frame["colour"] = pd.Categorical(frame["colour"], COLOURS, ordered=True)
    return frame


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "parquet", "parts", "cut"])
def test_a_frame_gives_the_order_of_its_levels(form, tmp_path):
    data = ordered_frame()
    if form == "polars":
        data = pl.DataFrame(DATA, schema_overrides={"size": pl.Enum(SIZES)})
        data = data.with_columns(pl.col("colour").cast(pl.Enum(COLOURS)))
    elif form == "arrow":
        data = pa.Table.from_pandas(data)
    elif form == "parquet":
        data.to_parquet(data := tmp_path / "rows.parquet")
    elif form == "parts":
        data[:30].to_parquet(tmp_path / "1.parquet")
        data[30:].to_parquet(tmp_path / "2.parquet")
        data = tmp_path
    elif form == "cut":
        data["size"] = pd.cut(4 * SIZE + 3, [0, 4, 8, 12, 16])
    assert fit(data, regularizer=FUSED).predict(data) == fused_by_cvxpy()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("reference", SIZES)
def test_levels_fuse_within_their_column_whichever_is_left_out(order, reference, tmp_path):
    features = [IN_ORDER[0] | {"reference": reference}, *IN_ORDER[1:]]
    fit(features=features, regularizer=FUSED | {"order": order}).save(tmp_path / "model")
    model = cl.load(tmp_path / "model")
    assert model.feature_names[:3] == [f"size={s}" for s in SIZES if s != reference]
    assert model.predict(DATA) == fused_by_cvxpy(order)


@pytest.mark.parametrize(
    "labels", [["2", "9", "10", "100"], ["Dec 2023", "Jan 2024", "Feb 2024", "Apr 2024"]]
)
def test_numbers_and_dates_have_their_own_order(labels):
    data = DATA | {"size": np.take(labels, SIZE)}
    features = [{"columns": "size", "categorical": True}, *IN_ORDER[1:]]
    assert fit(data, features=features, regularizer=FUSED).predict(data) == fused_by_cvxpy()


def test_levels_that_are_named_one_by_one_fuse_in_that_order():
    names = [f"size={s}" for s in SIZES] + [f"colour={c}" for c in COLOURS]
    assert fit(regularizer=FUSED | {"features": names}).predict(DATA) == fused_by_cvxpy()


@pytest.mark.parametrize("reference", SIZES)
@pytest.mark.parametrize("loss", ["squared", "poisson", "absolute"])
def test_levels_that_fuse_with_the_reference_are_exactly_zero(loss, reference):
    features = [{"columns": "size", "levels": SIZES, "reference": reference}, {"columns": "x"}]
    penalty = FUSED | {"features": "size", "strength": 500}
    found = effects(fit(DATA | {"y": abs(Y)}, loss=loss, features=features, regularizer=penalty))
    assert [value for name, value in found.items() if name != "x"] == [0.0] * 3


def test_a_ball_counts_the_step_from_the_baseline():
    ball = {"type": "norm_ball", "norm": "total_variation", "radius": 2, "features": "size"}
    expected = by_cvxpy(constraints=lambda size: [cp.norm1(cp.diff(size)) <= 2])
    assert fit(features=IN_ORDER, constraints=ball).predict(DATA) == expected


def test_numbers_fuse_with_no_level_and_no_mark_of_a_gap():
    data = {"a": X, "b": np.where(SIZE == 0, np.nan, X**2), "arm": DATA["colour"] == "red"}
    data |= {"arm": np.where(data["arm"], "p", "q"), "c": X**3, "y": Y + 5 * (SIZE == 0)}
    keys = {"regularizer": FUSED | {"strength": 1e4}}
    found = effects(
        cl.solve({"loss": "squared", "data": {"missing": "indicator"}, **keys}, data, "y")
    )
    assert [found["b"], found["c"], found["arm=q"]] == pytest.approx(
        [found["a"]] * 2 + [0], abs=1e-6
    )
    assert found["missing(b)"] > 1


def test_each_spline_is_fused_alone_and_is_identified():
    data = {"u": X, "v": Y - X, "y": Y**2}
    features = {"expand": {"type": "spline", "knots": [], "degree": 1}}
    model = fit(data, features=features, regularizer=FUSED | {"strength": 50})
    ramps = np.column_stack([(data[c] - data[c].min()) / np.ptp(data[c]) for c in "uv"])
    steps, constant = cp.Variable(2), cp.Variable()
    loss = cp.sum_squares(ramps @ steps + constant - data["y"]) / 2
    cp.Problem(cp.Minimize(loss + 50 * cp.norm1(steps))).solve("CLARABEL")
    assert model.coef == pytest.approx(steps.value, abs=1e-2)


@pytest.mark.parametrize("keys", [{"regularizer": FUSED}, {"constraints": cl.Monotone("size")}])
def test_a_level_that_training_lacks_keeps_its_place(keys, tmp_path):
    fit(ordered_frame()[SIZE != 2], **keys).save(tmp_path / "model")
    rows = {"size": ["tiny", *SIZES], "colour": ["red"] * 5, "x": [0] * 5}
    with pytest.warns(UserWarning, match="counts as its neighbour"):
        tiny, small, average, large, huge = cl.load(tmp_path / "model").predict(rows)
    assert tiny == small < average == large < huge


@pytest.mark.parametrize("reference", ["small", "large", "huge"])
@pytest.mark.parametrize("sign", [1, -1])
def test_monotone_follows_the_levels(reference, sign):
    features = [{"columns": "size", "levels": SIZES[::sign], "reference": reference}, {}]
    direction = "increasing" if sign > 0 else "decreasing"
    model = fit(features=features, constraints=cl.Monotone("size", direction))
    assert model.predict(DATA) == by_cvxpy(constraints=lambda size: [cp.diff(size) >= 0])


@pytest.mark.parametrize(
    "keys",
    [
        {"regularizer": FUSED},
        {"regularizer": FUSED | {"features": "size"}},
        {"constraints": {"type": "monotone", "column": "size"}},
        {"constraints": {"type": "norm_ball", "norm": "total_variation", "radius": 1}},
    ],
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_text_with_no_stated_order_is_refused(keys, dtype):
    with pytest.raises(cl.SpecError, match=r"'size'.* no stated order.*levels:"):
        fit(pd.DataFrame(DATA).astype({"size": dtype}), **keys)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"levels": SIZES[1:]}, "has 'small', which its block's `levels` does not list"),
        ({"levels": [*SIZES, "huge"]}, "'huge' is listed twice"),
        ({"reference": "smal"}, "Did you mean 'small'"),
        ({"reference": "small", "expand": "text"}, "has no levels"),
    ],
)
def test_levels_that_do_not_fit_the_data_are_refused(block, message):
    with pytest.raises(cl.ConvexLearnError, match=message):
        fit(features={"columns": "size", **block})


def test_a_reference_makes_levels_of_numbers():
    found = effects(fit({"dose": 10 * SIZE, "y": Y}, features={"reference": 20}))
    expected = {f"dose={10 * k}": Y[k == SIZE].mean() - Y[SIZE == 2].mean() for k in (0, 1, 3)}
    assert found == pytest.approx(expected)


def test_a_gap_is_filled_with_the_commonest_level_in_any_order():
    data = {"size": ["small", "huge", "huge", "large", None], "y": [1.0, 5.0, 5.0, 3.0, 5.0]}
    model = fit(data, features={"levels": SIZES, "reference": "large", "missing": "mean"})
    assert model.predict(data) == pytest.approx(data["y"])


EXEMPT = {"size": 0, "colour": 0}


@pytest.mark.parametrize(
    "regularizer",
    [
        {"type": "l2", "weights": EXEMPT},
        {"type": "l2", "weights": [0] * 7 + [1]},
        {"type": "l2", "weights": {f"size={s}": 0 for s in SIZES} | {"colour": 0}},
        [{"type": "l1", "strength": 0}, {"type": "l2", "features": "x"}],
        [{"type": "l2", "weights": EXEMPT}, {"type": "l1", "weights": EXEMPT | {"x": 0}}],
    ],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_a_category_that_no_penalty_weighs_loses_a_level(regularizer, intercept):
    model = fit(features=IN_ORDER, regularizer=regularizer, intercept=intercept)
    sizes = np.eye(4)[SIZE][:, intercept:]
    design = np.column_stack([sizes, np.eye(3)[COLOUR][:, 1:], X, *[np.ones(80)] * intercept])
    ridge = np.diag(np.arange(7) == 6 - intercept)
    expected = np.linalg.solve(design.T @ design + ridge, design.T @ Y)
    assert model.coef == pytest.approx(expected[: 7 - intercept], abs=1e-4)


def test_a_spline_of_weight_zero_loses_the_constant_too():
    keys = {"features": [{"columns": "x", "expand": "spline"}, {}]}
    exempt = fit(**keys, regularizer={"type": "l2", "weights": {"x": 0}})
    uncovered = fit(**keys, regularizer={"type": "l2", "features": ["size", "colour"]})
    assert effects(exempt) == pytest.approx(effects(uncovered), abs=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {"regularizer": {"type": "l2", "weights": {"size=small": 0}}},
        {"regularizer": [FUSED, "l2"]},
        {"regularizer": FUSED, "constraints": cl.Linear({"size": 1, "colour": 1}, equals=0)},
        {"intercept": False, "constraints": {"type": "bounds", "lower": 0}},
    ],
)
def test_every_level_stays_where_leaving_one_out_would_change_the_problem(keys):
    assert len(fit(features=IN_ORDER, **keys).coef) == 8


def test_a_model_of_format_2_keeps_its_sorted_levels_and_verifies():
    """It has all of `colour` although no penalty weighs it, and `size` in the alphabet's order."""
    model = cl.load(FIXTURES / "format_2_levels.zip")
    assert model.feature_names[:3] == ["size=average", "size=huge", "size=large"]
    assert model.predict(DATA) == by_cvxpy(lambda size, colour: cp.sum_squares(size) / 2)
    assert cl.compile(model.spec, ordered_frame(), "y").verify(model).status == "optimal"
