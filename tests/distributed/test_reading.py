"""Parts that the workers read give the rows, features and model that one table gives."""

import io
import logging
import pickle
import signal
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.data import as_table, pieces
from convexlearn.distributed import evaluation
from convexlearn.distributed.cluster.connection import _hushed, _uninterrupted, await_futures
from convexlearn.features import quantiles
from convexlearn.pipeline import compile_task
from convexlearn.spec.spec import as_spec
from tests.support.parts_cases import assert_as_in_memory, prepared, write_parts

on_cluster = pytest.mark.xdist_group("dask")


def frame_of(n=240, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": random.normal(size=n).round(4), "b": random.integers(0, 9, n)})
    frame["far"] = 1.7e9 + 10 * np.arange(n)
    frame["same"] = 0.1
    frame["town"] = np.sort(random.choice(["Ayr", "Bath", "Cork", "NA"], n))
    frame["gappy"] = np.where(np.arange(n) < n // 2, np.nan, random.exponential(size=n).round(3))
    frame["note"] = [
        " ".join(random.choice(list("abcdefgh"), 3)) + f" w{j // 50}" for j in range(n)
    ]
    frame["w"] = random.integers(0, 4, n) * (np.arange(n) >= 10)
    frame["y"] = (frame.a + 0.2 * frame.b + random.normal(size=n)).round(4)
    frame["side"] = np.where(frame.y > 1, "up", "down")
    frame["kind"] = np.where(np.arange(n) > n - 20, "late", frame.side)
    frame["unit"] = np.arange(n) // 7
    return frame


def spec_of(*blocks, loss="squared", target="y", **data):
    features = list(blocks) or [{"columns": ["a", "b", "town"]}]
    return {"loss": loss, "outputs": {"target": target}, "features": features, "data": data}


def expanding(columns, *steps, **keys):
    return spec_of({"columns": columns, "expand": list(steps), **keys}, weight="w")


GAPPY = {"columns": ["a", "gappy", "town"], "standardize": True}
SPECS = {
    "standardised": spec_of({"columns": ["a", "far", "same", "town"], "standardize": True}),
    "weights and offsets": spec_of(
        {"columns": ["far"], "standardize": True}, weight="w", offset="a"
    ),
    "numbers as levels": spec_of({"columns": ["b", "gappy"], "categorical": True}, missing="mean"),
    **{how: spec_of(GAPPY, missing=how, weight="w") for how in ("drop", "median", "indicator")},
    "spline": expanding(["a", "b", "town"], "spline", standardize=True),
    "chain": expanding(["a", "b"], "polynomial", {"type": "spline", "knots": 2}),
    "waves": expanding(["b"], {"type": "trigonometric", "period": 9}),
    "fourier": expanding(["a", "town"], "random_fourier"),
    "layer": expanding(["a", "b"], "random_layer", standardize=True),
    "text": expanding(["note"], {"type": "text", "ngrams": 2, "min_rows": 3}),
    "token": expanding(["town"], "token"),
    "holdout": spec_of(holdout=0.3, weight="w"),
    "two classes": spec_of(loss="logistic", target="side", holdout=0.3),
    "a class in one part": spec_of(loss="softmax", target="kind", holdout=0.2),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("parts"), frame_of()
    frame.to_csv(folder / "whole.csv", index=False)
    parts = {ending: write_parts(folder / ending, frame, ending) for ending in ("csv", "parquet")}
    return parts | {"whole": str(folder / "whole.csv")}


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("name", SPECS)
def test_parts_give_the_rows_and_features_of_one_file(written, name, ending):
    assert_as_in_memory(SPECS[name], written[ending], written["whole"])


def test_parts_give_the_knots_of_a_mostly_tied_column(tmp_path):
    random = np.random.default_rng(0)
    x = random.choice([0, 3000, 1], 30_000, p=[0.6, 0.15, 0.25]).astype(float)
    x[x == 1] = random.lognormal(8, 1, np.sum(x == 1))
    frame = pd.DataFrame({"x": x, "y": np.log1p(x)})
    parts = write_parts(tmp_path, frame, cuts=(10, 10, 15_000))
    assert_as_in_memory(spec_of({"expand": {"type": "spline", "knots": 7}}), parts, frame)


def test_values_beside_the_parts_are_cut_like_them(written):
    frame, spec = frame_of(), spec_of(target=None, holdout=0.3)
    beside = {"y": frame.y.tolist(), "weight": frame.w.to_numpy(), "groups": frame.unit}
    assert_as_in_memory(spec, written["parquet"], frame, **beside)
    with pytest.raises(cl.DataError, match="y has 5 rows, but the data have 240"):
        prepared(spec, written["parquet"], y=np.zeros(5))


def test_a_parquet_file_is_read_by_row_groups_and_a_large_one_in_slices(tmp_path, monkeypatch):
    frame, spec = frame_of(), spec_of()
    frame.to_parquet(path := str(tmp_path / "one.parquet"), row_group_size=50)
    monkeypatch.setattr(pieces, "PART_CELLS", 1300)
    assert [len(s.y) for s in prepared(spec, path).samples["train"]] == [100, 100, 40]
    sliced = prepared(spec, path, memory=12 * 8 * 12 * 20).samples["train"]
    assert max(len(each.y) for each in sliced) <= 20
    np.testing.assert_array_equal(np.concatenate([each.y for each in sliced]), frame.y)
    frame.loc[207, "a"] = np.inf
    frame.to_parquet(path, row_group_size=50)
    with pytest.raises(cl.DataError, match=r"one\.parquet, row 207, column 'a': .* infinite"):
        prepared(spec, path)


SPELLINGS = [
    ["1", "2", "1.0", "2.5", "010", "NA", ""],
    ["1", "2", "x", "y", "NA", "true"],
    ["true", "False", "", "1"],
    ["01/02/2024", "13/02/2024", "2024-03-01", "", "soon"],
]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from(SPELLINGS), st.booleans())
def test_a_column_is_typed_as_in_one_file(tmp_path_factory, data, spellings, categorical):
    cells = st.lists(st.sampled_from(spellings), min_size=1, max_size=3)
    parts, folder = data.draw(st.lists(cells, min_size=2, max_size=3)), tmp_path_factory.mktemp("t")
    lines = ["".join(f"{cell},{j}\n" for j, cell in enumerate(part)) for part in parts]
    for name, text in [*enumerate(lines), ("whole", "".join(lines))]:
        (folder / f"{name}.csv").write_text(f"x,y\n{text}")
    spec = spec_of({"columns": ["x"], "categorical": categorical}, missing="indicator")
    try:
        compile_task(as_spec(spec), FitArguments(str(folder / "whole.csv")))
    except cl.DataError:
        with pytest.raises(cl.DataError, match=r"\d\.csv, line \d"):
            prepared(spec, str(folder / "[0-9].csv"))
    else:
        assert_as_in_memory(spec, str(folder / "[0-9].csv"), str(folder / "whole.csv"))


@pytest.mark.parametrize("seed", range(4))
def test_quantiles_of_parts_are_exact(seed):
    random, shares = np.random.default_rng(seed), np.arange(1, 8) / 8
    parts = [
        random.normal(j * (seed % 2), size=n).round(3 + seed)
        for j, n in enumerate((9, 30_000, 9000))
    ]
    weights = [random.exponential(size=len(x)) ** (2 * seed) for x in parts]
    pairs, count = list(zip(parts, weights, strict=True)), quantiles.fineness(shares)
    focus = quantiles.focus_on(
        quantiles.pooled([quantiles.coarse(*p, count) for p in pairs]), shares
    )
    found = quantiles.pooled([quantiles.fine(*pair, focus) for pair in pairs])
    x = np.concatenate(parts)
    ours = np.quantile(found.values, shares, weights=found.weights, method="inverted_cdf")
    theirs = np.quantile(x, shares, weights=np.concatenate(weights), method="inverted_cdf")
    assert [found.values[0], *ours, found.values[-1]] == [x.min(), *theirs, x.max()]
    assert len(found.values) < len(x) / 6


@pytest.mark.parametrize(
    ("change", "spec", "message"),
    [
        ({"a": "oops"}, spec_of(), r"part-15\.csv, line 12 \(row 11\), column 'a': 'oops' is not"),
        ({"b": ""}, spec_of(), r"part-15\.csv, line 12 .*missing.*`data.missing`"),
        ({"w": -1}, spec_of(weight="w"), r"part-15\.csv, line 12 .*negative"),
        (
            {"side": "Up"},
            spec_of(loss="hinge", target="side"),
            r"'Up', is first at .*15\.csv, line 12",
        ),
    ],
)
def test_an_error_names_the_part_and_the_line(tmp_path, change, spec, message):
    frame = frame_of().astype(object)
    frame.loc[100, [*change]] = [*change.values()]
    with pytest.raises(cl.DataError, match=message):
        prepared(spec, write_parts(tmp_path, frame, "csv"))


def test_parts_with_different_decimal_marks_are_not_taken_for_levels(tmp_path):
    (tmp_path / "0.csv").write_text("x,y\n0.5,1\n1.25,2\n")
    (tmp_path / "1.csv").write_text("x;y\n0,5;1\n2,75;3\n")
    with pytest.raises(cl.DataError, match="column 'x': its parts are not written alike"):
        prepared(spec_of({"columns": ["x"]}), str(tmp_path))


def test_parts_must_have_the_same_columns_and_some_rows(tmp_path):
    folder = write_parts(tmp_path, frame_of().assign(w=0))
    with pytest.raises(cl.DataError, match="every weight is zero"):
        prepared(spec_of(weight="w"), folder)
    frame_of().drop(columns="b").to_parquet(tmp_path / "part-7.parquet")
    with pytest.raises(cl.DataError, match=r"part-7\.parquet lacks the column 'b'"):
        prepared(spec_of(), folder)


CHAINS = {
    "loss": "crf",
    "regularizer": "l2",
    "outputs": {"type": "sequence", "target": "kind", "group": "unit"},
    "features": [{"columns": ["town"], "expand": ["token", "window"]}, {"columns": ["a"]}],
    "data": {"holdout": 0.25},
}


def test_sequences_lie_within_parts(tmp_path, written):
    assert_as_in_memory(CHAINS, write_parts(tmp_path, frame_of(), cuts=(14, 70)), written["whole"])
    with pytest.raises(cl.DataError, match=r"sequence 1 has rows in .*part-0.* and in .*part-10"):
        prepared(CHAINS, written["csv"])


def test_expansions_that_choose_among_rows_are_refused(written):
    spec = expanding(["a"], "knn") | {"solve": {"engine": "dask"}}
    with pytest.raises(cl.SpecError, match="`knn` chooses among all the rows"):
        cl.solve(spec, written["csv"])


@on_cluster
@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
def test_a_cluster_fits_parts_as_memory_does(written, cluster):
    spec = spec_of(GAPPY, loss="logistic", target="side", missing="mean", weight="w")
    spec["data"] |= {"train": written["parquet"], "test": written["csv"] + "/*.csv"}
    spec["outputs"]["class_weight"] = "balanced"
    ours, theirs = cl.solve(spec | {"solve": {"scheduler": cluster}}), cl.solve(spec)
    assert ours.result.status == "optimal"
    assert ours.result.objective == pytest.approx(theirs.result.objective, rel=1e-6)
    for name in ("train", "test"):
        assert ours.result.metrics[name] == pytest.approx(theirs.result.metrics[name], rel=1e-3)


@on_cluster
def test_dask_collections_are_fitted_where_they_are(cluster):
    import dask.array as da
    import dask.dataframe as dd

    frame, there = frame_of(), {"solve": {"scheduler": cluster}}
    spec = spec_of({"columns": ["a", "b"]}, loss="absolute")
    best = cl.solve(spec, frame).result.objective
    model = cl.solve(spec | there, dd.from_pandas(frame, npartitions=3))
    assert model.result.objective == pytest.approx(best, rel=1e-6)
    X = da.from_array(frame[["a", "b"]].to_numpy(), chunks=(100, 1))
    model = cl.solve({"loss": "absolute"} | there, X, da.from_array(frame.y.to_numpy(), chunks=77))
    assert model.result.objective == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("ending", ["", "/*/*/*.parquet"])
def test_folders_named_like_hives_are_columns(tmp_path, ending):
    frame = frame_of().assign(
        town=lambda f: f.town.replace("NA", "St Ives/Bay"), b=lambda f: f.b % 2
    )
    frame.to_parquet(tmp_path / "x=1", partition_cols=["town", "b"])
    frame, path = frame.sort_values(["town", "b"], kind="stable"), f"{tmp_path}/x=1{ending}"
    assert_as_in_memory(spec_of(), path, frame)
    assert_as_in_memory(spec_of(), path, path)


@pytest.fixture(scope="module")
def saved(written, tmp_path_factory):
    """A model whose spec names a scheduler."""
    spec = spec_of(loss="logistic", target="side") | {"regularizer": "l2"}
    with pytest.warns(cl.ConvexLearnWarning, match="kept as a level"):
        record = cl.solve(spec, written["whole"])._state
    record = record.with_predictor(spec=as_spec(spec | {"solve": {"scheduler": "nowhere"}}))
    cl.Model(record).save(path := tmp_path_factory.mktemp("model") / "m.model")
    return path


@pytest.fixture
def no_dask(monkeypatch):
    for name in ("dask", "distributed"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_parts_are_predicted_in_order_with_no_dask(written, saved, run, no_dask, tmp_path, ending):
    expected = pd.read_csv(io.StringIO(run("predict", saved, written["whole"])[1]))
    out = tmp_path / f"p.{ending}"
    assert run("predict", saved, written[ending], "--out", out)[0] == 0
    pd.testing.assert_frame_equal(getattr(pd, f"read_{ending}")(out), expected)


def test_a_bad_part_leaves_no_output_and_no_part_is_overwritten(saved, run, tmp_path):
    frame = frame_of()
    frame.loc[200, "a"] = np.nan
    folder = write_parts(tmp_path / "new", frame)
    status, _, said = run("predict", saved, folder, "--out", tmp_path / "p.parquet")
    assert status == 2 and "part-20.parquet, row 30, column 'a'" in said
    assert [path.name for path in tmp_path.iterdir()] == ["new"]
    status, _, said = run("predict", saved, folder, "--out", f"{folder}/part-0.parquet")
    assert status == 2 and "is an input" in said


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
def test_large_parts_are_evaluated_one_at_a_time(written, saved, monkeypatch, no_dask):
    expected = cl.evaluate(saved, written["whole"])
    monkeypatch.setattr(evaluation, "JOINED_BYTES", 0)
    monkeypatch.setattr("convexlearn.data.joined_table._Joined", None)
    found = cl.evaluate(saved, written["csv"])
    assert found.rows == 240 and found.metrics == pytest.approx(expected.metrics)


def test_predictions_for_dask_collections_are_lazy(saved):
    import dask
    import dask.array as da
    import dask.dataframe as dd

    frame, model, seen = frame_of().set_index("far"), cl.load(saved), []
    frame = frame[frame.town != "NA"]
    parted = dd.from_pandas(frame, npartitions=3)
    watched = parted.map_partitions(lambda rows: seen.append(1) or rows, meta=parted._meta)
    lazy = [model.predict(watched), model.predict_proba(watched)]
    assert not seen
    labels, chances = dask.compute(*lazy, scheduler="sync")
    assert labels.index.equals(frame.index) and labels.tolist() == model.predict(frame).tolist()
    assert chances.columns.tolist() == model.classes
    np.testing.assert_allclose(chances, model.predict_proba(frame))
    assert cl.evaluate(model, parted).metrics == pytest.approx(cl.evaluate(model, frame).metrics)

    X, shift = frame[["a", "b"]].to_numpy(), frame.y.to_numpy()
    model = cl.solve({"loss": "logistic", "regularizer": "l2"}, X, frame.side, offset=shift)
    blocks, offset = da.from_array(X, (50, 1)), da.from_array(shift, 70)
    assert isinstance(model.predict_proba(blocks, offset=offset), np.ndarray)
    lazy = model.predict_proba(blocks, offset=offset, lazy=True)
    assert lazy.shape == (len(X), 2)
    np.testing.assert_allclose(lazy.compute(), model.predict_proba(X, offset=shift))


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
def test_a_sequence_in_two_parts_is_never_predicted_as_two(written, run, tmp_path):
    import dask.dataframe as dd

    frame = frame_of()
    (model := cl.solve(CHAINS, frame)).save(path := tmp_path / "m.model")
    whole = run("predict", path, written["whole"])[1]
    for folder in (written["csv"], write_parts(tmp_path / "apart", frame, cuts=(14, 70))):
        ours, theirs = (
            pd.read_csv(io.StringIO(t)) for t in (run("predict", path, folder)[1], whole)
        )
        pd.testing.assert_frame_equal(ours, theirs)
    lazy = model.predict(dd.from_pandas(frame, chunksize=70), lazy=True)
    assert lazy.compute().tolist() == model.predict(frame).tolist()
    with pytest.raises(cl.DataError, match="sequence 7 has rows in two partitions"):
        model.predict(dd.from_pandas(frame, chunksize=50), lazy=True)


def test_workers_that_are_all_paused_end_the_wait():
    def wait(timeout):
        raise TimeoutError

    running = iter([{"one"}] * 20)
    client = SimpleNamespace(
        run_on_scheduler=lambda f: f(SimpleNamespace(running=next(running, ())))
    )
    with pytest.raises(cl.ConvexLearnError, match="paused them for lack of memory"):
        await_futures(client, [SimpleNamespace(done=lambda: False, exception=wait)])
    assert next(running, None) is None


def test_dask_series_and_frames_need_no_engine():
    import dask.dataframe as dd

    frame = frame_of()
    lazy, spec = dd.from_pandas(frame, npartitions=3), {"loss": "squared"}
    expected = cl.solve(spec, frame[["a", "b"]], frame.y, weight=frame.w).result.objective
    for y in (lazy.y, lazy[["y"]]):
        found = cl.solve(spec, lazy[["a", "b"]], y, weight=lazy.w).result.objective
        assert found == pytest.approx(expected)


def test_a_part_with_no_bytes_is_told_of(tmp_path, run):
    folder, spec = write_parts(tmp_path / "parts", frame_of(), "csv"), spec_of({"columns": ["a"]})
    (tmp_path / "parts" / "part-7.csv").touch()
    with pytest.warns(cl.ConvexLearnWarning, match=r"part-7\.csv is empty, and"):
        cl.solve(spec, folder).save(tmp_path / "model.zip")
    assert "part-7.csv is empty" in prepared(spec, folder).warnings[0]
    status, _, said = run("predict", tmp_path / "model.zip", folder, "--out", f"{folder}/out.csv")
    assert not status and said.count("part-7.csv is empty") == 1
    assert "out.csv now counts as a part" in said


def test_a_glob_may_match_folders_and_skips_checkpoints(tmp_path):
    for year in (2023, 2024):
        write_parts(tmp_path / f"year={year}", frame_of())
    (tmp_path / "year=2024" / "model.zip.checkpoint").write_text("not rows")
    assert as_table(f"{tmp_path}/year=202*").n_rows == 480
    assert as_table(f"{tmp_path}/year=2024/*").n_rows == 240


def test_dask_stays_quiet_until_the_last_local_cluster_closes(monkeypatch):
    logger, shown = logging.getLogger("distributed"), io.StringIO()
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(shown)])
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(_hushed())
        second.enter_context(_hushed())
        first.close()
        logger.warning("hidden")
    logger.warning("shown")
    assert shown.getvalue() == "shown\n"


@pytest.mark.skipif(sys.platform == "win32", reason="It has no signal masks.")
def test_ctrl_c_waits_for_a_cluster_to_start():
    reached = []
    usual = signal.signal(signal.SIGINT, lambda *_: reached.append("interrupted"))
    try:
        with _uninterrupted():
            signal.raise_signal(signal.SIGINT)
            reached.append("started")
    finally:
        signal.signal(signal.SIGINT, usual)
    assert reached == ["started", "interrupted"]


def test_the_fault_behind_an_error_can_be_sent_with_it():
    """Once a task has failed, Dask pickles the context of errors too."""
    with pytest.raises(cl.DataError) as raised:
        as_table({"a": ["1", "", "2"]}).numbers("a")
    sent = pickle.loads(pickle.dumps(raised.value.__context__))
    assert sent.row == 1 and "missing" in str(sent)
