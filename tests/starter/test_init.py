"""`convexlearn init`: its spec must solve, and make of each column what a person would."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import convexlearn as cl
from convexlearn.spec import yaml_text
from convexlearn.starter import text
from tests.conftest import SPECS

DATA = SPECS / "data"
RANDOM, N = np.random.default_rng(0), 80
X = RANDOM.normal(size=N).round(3)
Y = (2 * X + 0.3 * RANDOM.normal(size=N)).round(3)


@pytest.fixture
def start(run, tmp_path):
    """The spec as PyYAML reads it, the JSON of its fit, and what `init` said."""

    def start(data, *targets, flags=()):
        if isinstance(data, dict | pd.DataFrame):
            pd.DataFrame(data).to_csv(tmp_path / "data.csv", index=False)
            data = tmp_path / "data.csv"
        status, printed, said = run("init", data, *(f"--target={t}" for t in targets), *flags)
        assert status == 0, said
        (tmp_path / "spec.yaml").write_text(printed, encoding="utf-8")
        status, result, errors = run("solve", tmp_path / "spec.yaml", "--json")
        assert status == 0, errors + printed
        return yaml.safe_load(printed), json.loads(result), said

    return start


@pytest.mark.parametrize(
    ("file", "target", "metric", "least"),
    [
        ("penguins.csv", "species", "accuracy", 0.95),
        ("penguins.csv", "body_mass_g", "r2", 0.8),
        ("diamonds.csv.gz", "price", "r2", 0.9),
    ],
)
def test_three_commands(file, target, metric, least, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("init", DATA / file, "--target", target, "--out", "spec.yaml")[:2] == (0, "")
    solved = run("solve", "spec.yaml", "--json", "--out", "model.zip", "--report", "r.html")
    assert solved[0] == run("predict", "model.zip", DATA / file, "--out", "new.csv")[0] == 0
    assert target in (tmp_path / "r.html").read_text(encoding="utf-8")
    result = json.loads(solved[1])
    assert result["metrics"]["test"][metric] > least
    assert len(result["tuning"]["curve"]) > 5
    assert pd.read_csv("new.csv").prediction.count() == len(pd.read_csv(DATA / file))


def test_each_kind_of_column(start):
    words = np.array(["red fox", "old dog", "new car", "big sea", "dry hat"])
    frame = {
        "row": np.arange(1, N + 1),
        "customer": [f"C-{j:04}" for j in range(N)],
        "order_id": RANDOM.permutation(N) * 17,
        "same": 3,
        "same_word": "a",
        "empty": "",
        "split": RANDOM.choice(["train", "test"], N),
        "copy": np.where(np.arange(N) % 9 == 0, np.nan, Y),
        "typo": [X[0], "12o.5", *X[2:]],
        "length": [f"{x} mm" for x in X],
        "x": np.where(np.arange(N) % 7 == 1, np.nan, X),
        "year": np.arange(1940, 1940 + N),
        "day": pd.date_range("2024-01-01", periods=N),
        "colour": RANDOM.choice(["red", "blue", ""], N),
        "postcode": RANDOM.choice(["01234", "90210"], N),
        "storeId": RANDOM.integers(100, 104, N),
        "children": RANDOM.choice(["0", "1", "2", "3+"], N),
        "review": [" ".join(RANDOM.choice(words, 4)) for _ in range(N)],
        "dna": ["".join(RANDOM.choice(list("ACGT"), 30)) for _ in range(N)],
    }
    spec, result, said = start(frame | {"y": frame["copy"]}, "Y")
    assert spec["features"] == [
        {"columns": ["x", "year"], "standardize": True},
        {"columns": ["day"], "standardize": True},
        {"columns": ["colour"]},
        {"columns": ["postcode", "storeId", "children"], "categorical": True},
        {"columns": ["review"], "expand": "text"},
        {"columns": ["dna"], "expand": {"type": "text", "unit": "characters", "ngrams": 3}},
    ]
    assert result["coefficients"]["x"] == pytest.approx(2, abs=0.5)
    assert "postcode=01234" in result["coefficients"]
    assert "line 3 (row 2), column 'typo'" in said
    assert "'3+'" in said
    assert "column 'length': its numbers have units" in said
    assert "leading zeros" not in said


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        (Y, "squared"),
        (np.round(Y * 100 + 1000), "squared"),
        (Y > 0, "logistic"),
        (np.where(Y > 0, 4, 2), "logistic"),
        (np.where(Y > 0, "yes", "no"), "logistic"),
        (np.digitize(Y, [-1, 1]), "softmax"),
        (np.array(["1", "2", "3+"])[np.digitize(Y, [-1, 1])], "softmax"),
        (["rare", *np.where(Y > 0, "a", "b")[1:]], "softmax"),
        (["rare", *["usual"] * (N - 1)], "logistic"),
        ([f"class {j // 2}" for j in np.argsort(np.argsort(Y))], "softmax"),
        (RANDOM.poisson(np.exp(1.5 * X)), "poisson"),
        (np.ceil(np.exp(2 + 1.5 * X)), "poisson"),
        (np.maximum(Y, 0) ** 2, "tweedie"),
        (np.where(Y > 0, np.round(500 + 1000 * Y), 0), "tweedie"),
        (np.clip(Y / 3, 0, 1), "squared"),
    ],
)
def test_the_loss_suits_the_target(y, loss, start):
    assert start({"x": X, "y": y}, "y")[0]["loss"] == loss


def policies(n=300):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.normal(size=n), "Exposure": random.uniform(0.1, 2, n)})
    frame["claims"] = random.poisson(frame.Exposure * np.exp(frame.x / 2 - 1))
    return frame.assign(cost=frame.claims * random.gamma(2, 500, n))


@pytest.mark.parametrize(("target", "loss"), [("claims", "poisson"), ("cost", "tweedie")])
def test_claims_get_their_exposure_and_not_each_other(target, loss, start):
    spec, result, _ = start(policies(), target)
    assert (spec["loss"], spec["data"]["exposure"]) == (loss, "Exposure")
    assert result["coefficients"] == {"x": pytest.approx(0.5, abs=0.25)}


def test_an_exposure_must_be_positive_and_suit_the_target_unless_it_is_named(start):
    frame = policies().drop(columns="cost")
    with_zero = frame.assign(Exposure=frame.Exposure - frame.Exposure.min())
    assert "Exposure" in start(with_zero, "claims")[1]["coefficients"]
    assert "Exposure" in start(frame, "x")[1]["coefficients"]
    frame = frame.rename(columns={"Exposure": "size"}).assign(claims=frame.claims + 0.5)
    spec, result, _ = start(frame, "claims", flags=["--set", "data.exposure=size"])
    assert spec["loss"] == "gamma" and list(result["coefficients"]) == ["x"]


def test_only_overdispersed_counts_are_told_of_the_negative_binomial(run, tmp_path):
    policies()[["x", "Exposure", "claims"]].to_csv(tmp_path / "a.csv", index=False)
    assert "negative_binomial" not in run("init", tmp_path / "a.csv", "--target", "claims")[1]
    assert "negative_binomial" in run("init", DATA / "bikeshare.csv.gz", "--target", "bikers")[1]


@pytest.mark.parametrize(
    ("name", "days", "y", "is_in_time"),
    [
        ("sold", np.arange(N)[::-1], Y, True),
        ("sold", np.arange(N), np.arange(N) % 2, True),
        ("date_of_birth", np.arange(N), Y, False),
        ("sold", np.minimum(np.arange(N), 40), Y, False),
        ("sold", np.arange(N), np.arange(N) > 70, False),
    ],
)
def test_dates_order_the_folds_where_they_can(name, days, y, is_in_time, start):
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    spec, result, _ = start({"x": X, name: dates, "y": y}, "y")
    assert (result["tuning"]["split"] == "time") == (spec["tune"].get("by") == name) == is_in_time


@pytest.mark.parametrize(
    ("more", "targets", "keys"),
    [
        ({"died": Y > 0}, ["days"], {"event": "died"}),
        ({"status": 1 + (Y > 0)}, ["status", "days"], {"event": "status", "positive": 2}),
        (
            {"event": 1 * (Y > 0), "start": 0.01 * (X > 0), "id": np.arange(N) // 2},
            ["days"],
            {"event": "event", "start": "start"},
        ),
        ({"status": np.arange(N) % 3}, ["days"], None),
    ],
)
def test_a_time_beside_its_events_is_a_survival_time(more, targets, keys, start):
    spec, result, _ = start({"x": X, "days": np.exp(-Y) + 0.02} | more, *targets)
    assert (spec["loss"] == "cox") == (keys is not None)
    if keys is not None:
        assert spec["outputs"] == {"type": "survival", "target": "days"} | keys
        assert list(result["coefficients"]) == ["x"] and result["coefficients"]["x"] > 0
        assert spec["tune"].get("by") == ("id" if "id" in more else None)


def test_many_classes_of_much_text_get_a_shorter_search(run, tmp_path):
    texts = [f"some words here {j % 1500}" for j in range(6000)]
    for classes, strength in [(2, "auto"), (40, [100, 10, 1]), (200, 1)]:
        labels = [j % classes if classes < 100 else f"c{j % classes}" for j in range(6000)]
        pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / "a.csv", index=False)
        spec = yaml.safe_load(run("init", tmp_path / "a.csv", "--target", "label")[1])
        assert spec["regularizer"]["strength"] == strength
        assert spec["loss"] == ("logistic" if classes == 2 else "softmax")


@pytest.mark.parametrize("n", [2, 3, 5, 6, 19, 20])
@pytest.mark.parametrize("is_real", [True, False])
def test_few_rows(n, is_real, start):
    y = Y[:n] if is_real else np.array(["a", "b"])[np.arange(n) % 2]
    spec = start({"x": X[:n], "y": y}, "y")[0]
    assert ("holdout" in spec["data"]) == (n >= 20)


def test_na_is_missing_only_where_the_file_shows_it(start, tmp_path):
    pd.read_csv(DATA / "penguins.csv").to_csv(tmp_path / "r.csv", na_rep="NA", index=False)
    for target in ("sex", "species"):
        clean, from_r = (start(p, target)[1] for p in (DATA / "penguins.csv", tmp_path / "r.csv"))
        assert from_r["coefficients"] == clean["coefficients"]
    frame = {"country": RANDOM.choice(["NA", "ZA", "BW"], N), "x": X}
    assert "country=NA" in start(frame | {"y": Y}, "y")[1]["coefficients"]
    assert start({"x": X, "y": RANDOM.choice(["NA", "no", "yes"], N)}, "y")[0]["loss"] == "logistic"


def test_nothing_but_the_target_or_a_count(start):
    assert start({"same": 1, "y": Y}, "y")[1]["coefficients"] == {}
    assert list(start({"x": np.arange(N), "y": np.sort(Y)}, "y")[1]["coefficients"]) == ["x"]


def test_wide_data_are_not_listed(start):
    frame = pd.DataFrame(RANDOM.normal(size=(30, 60))).add_prefix("g").assign(same=0, kind="a")
    frame = frame.assign(y=frame.g3 * 5, kind=["a", "b"] * 15)
    spec, result, _ = start(frame, "y")
    assert spec["features"] == [{"exclude": ["same"], "standardize": True}, {"columns": ["kind"]}]
    assert spec["regularizer"]["type"] == "elastic_net"
    assert max(result["coefficients"], key=result["coefficients"].get) == "g3"


def test_several_targets(start):
    assert start({"x": X, "a": Y, "b": Y**2}, "a", "b")[1]["outputs"] == ["a", "b"]
    assert start({"x": X, "a": Y > 0, "b": Y > 1}, "a", "b")[0]["loss"] == "logistic"


def test_odd_names_stay_names(start):
    odd = ["no", "null", "~", "010", "1e3", "a: b", "#c", "[d]", 'e"\\', "f,g", "é\u2028ü", "*h"]
    frame = {name: RANDOM.normal(size=N) for name in odd}
    frame |= {"same\nloss: hinge": 1, "\x1b[31m": 2, "y\nseed: x": np.where(Y > 0, "a\nb: c", "#")}
    spec, result, _ = start(frame, "y\nseed: x")
    assert spec["features"][0]["columns"] == list(result["coefficients"]) == odd
    assert set(spec) == {"data", "features", "outputs", "loss", "regularizer", "tune"}


@settings(max_examples=60)
@given(
    st.lists(st.text(min_size=1) | st.sampled_from(["null", "On", "1_0", "a b" * 60]), max_size=9)
)
def test_any_text_survives_as_a_name_and_in_a_comment(names):
    lines = [*text.comment("".join(names)), *text.names("a", names, 0)]
    written = "\n".join([*lines, *text.entry("b", names, "".join(names))])
    for shown in (written, written.encode("ascii", "backslashreplace").decode()):
        assert yaml.safe_load(shown) == yaml_text.parse(shown, "")[0] == {"a": names, "b": names}


def test_a_repeated_name_is_left_out(start, write):
    rows = "".join(f"{x},1,{j % 3},{y}\n" for j, (x, y) in enumerate(zip(X, Y, strict=True)))
    _, result, said = start(write("twice.csv", f"x,z,z,y\n{rows}"), "y")
    assert list(result["coefficients"]) == ["x"]
    assert "more than one column 'z'" in said


@pytest.mark.parametrize("ending", ["tsv", "xlsx", "parquet", "jsonl", "svm", "npz", "sparse.npz"])
def test_every_format_gives_the_same_model(ending, start, tmp_path):
    frame, path = pd.DataFrame({"x1": X, "label": Y}), tmp_path / f"other.{ending}"
    stored = sparse.csr_array(X[:, None])
    parts = {key: getattr(stored, key) for key in ("data", "indices", "indptr", "shape", "format")}
    {
        "tsv": lambda: frame.to_csv(path, sep="\t", decimal=",", index=False),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "svm": lambda: dump_svmlight_file(X[:, None], Y, str(path), zero_based=False),
        "npz": lambda: np.savez(path, X=X[:, None], label=Y),
        "sparse.npz": lambda: np.savez(path, label=Y, **parts),
    }[ending]()
    found, expected = (start(each, "label")[1]["coefficients"].values() for each in (path, frame))
    assert list(found) == pytest.approx(list(expected), rel=0.01)


@pytest.mark.parametrize(
    ("file", "target", "flags"),
    [
        ("generated_sentences.conll", "chunk", ["--set", "data.columns=[word, tag, chunk]"]),
        ("generated_sentences.conllu", "upos", []),
        ("generated_sentences.tree", "tree", ["--set", "data.longest=8"]),
    ],
)
def test_annotated_text(file, target, flags, start):
    spec, result, _ = start(DATA / file, target, flags=flags)
    assert result["metrics"]["test"]["accuracy"] > 0.7
    assert spec.get("intercept", False) == (target != "tree")


def test_a_table_without_a_header_is_no_annotated_text(start, write):
    rows = "".join(
        f"{x} {y}\n" + "\n" * (j % 9 == 8) for j, (x, y) in enumerate(zip(X, Y, strict=True))
    )
    spec = start(write("plain.txt", rows), "y", flags=["--set", "data.columns=[x, y]"])[0]
    assert spec["loss"] == "squared"


def test_settings_settle_what_is_ambiguous(start, run, write):
    rows = "".join(f"{j % 9 + 1}.{100 + j};{j % 9 + 1};{j % 2 + 1}\n" for j in range(N))
    path = write("sales.csv", f"y;x;w\n{rows}")
    status, _, said = run("init", path, "--target", "y")
    assert status == 2
    assert "data.decimal" in said
    spec, result, _ = start(path, "y", flags=["--set", "data.decimal=,", "--set", "data.weight=w"])
    assert spec["data"]["decimal"] == ","
    assert result["coefficients"] == {"x": pytest.approx(1000, rel=0.02)}


def test_out_finds_the_data_from_its_own_folder_and_replaces_nothing(run, tmp_path, monkeypatch):
    (tmp_path / "old" / "specs").mkdir(parents=True)
    shutil.copy(DATA / "engel.csv", tmp_path / "old" / "my: data.csv")
    monkeypatch.chdir(tmp_path / "old")
    command = "init", "my: data.csv", "--target", "foodexp", "--out"
    assert run(*command, "specs/a.yaml")[0] == 0
    for taken in ("specs/a.yaml", "my: data.csv", "specs", "absent/a.yaml"):
        assert run(*command, taken)[0] == 2
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").rename("new")
    assert cl.solve("new/specs/a.yaml").result.status == "optimal"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target", "prise"], "Did you mean 'price'"),
        (["--target", "same"], "nothing to learn"),
        (["--target", "empty"], "has no values"),
        (["--target", "name"], "too many for classes"),
        (["--target", "typo"], "line 2 (row 1)"),
        (["--target", "name", "--target", "price"], "Make a spec for each"),
        (["--target", "price", "--set", "loss=huber"], "keys of `data`"),
        (["--target", "price", "--set", "data.seperator=x"], "Did you mean 'separator'"),
    ],
)
def test_what_cannot_be_learnt_is_refused(flags, words, run, tmp_path):
    frame = {"price": Y, "same": 1, "empty": "", "name": [f"n{j}" for j in range(N)]}
    pd.DataFrame(frame | {"typo": ["1o", *X[1:]]}).to_csv(tmp_path / "data.csv", index=False)
    status, printed, said = run("init", tmp_path / "data.csv", *flags, "--out", tmp_path / "s.yaml")
    assert (status, printed) == (2, "")
    assert words in said
    assert not (tmp_path / "s.yaml").exists()


def test_with_no_target_it_learns_codes_or_clusters(start, run, monkeypatch):
    frame = pd.read_csv(DATA / "penguins.csv")[::6].drop(columns="year")
    spec, result, said = start(frame)
    assert spec["outputs"] == {"type": "codes"} and "--target" in said
    assert 0.8 < result["metrics"]["train"]["r2"] < 1
    monkeypatch.setattr("convexlearn.starter.draft.MOST_TIGHT_ROWS", 30)
    spec, result, _ = start(frame, flags=["--clusters", "2"])
    assert len(result["sizes"]) == 2 and abs(sum(result["sizes"]) - 30) <= 1
    status, _, said = run("init", DATA / "generated_sentences.conllu")
    assert status == 2 and "Give --target" in said
    assert run("init", DATA / "engel.csv", "--target", "income", "--clusters", "2")[0] == 2
