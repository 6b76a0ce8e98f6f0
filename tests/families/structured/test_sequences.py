"""Structures as users meet them: files, laws, odd examples, refusals and saved models."""

import io
import json

import numpy as np
import pandas as pd
import pycrfsuite
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convexlearn as cl
from tests.conftest import ROOT, SPECS, run_cli
from tests.support.cases import fit
from tests.support.structure_cases import CASES, spec_for

FIXTURES = ROOT / "tests" / "fixtures" / "format_1_structures"
WORDS = {
    "features": {"columns": "word", "expand": ["token", "window"]},
    "outputs": {"type": "sequence", "target": "tag"},
    "loss": "crf",
    "regularizer": "l2",
}
CONLL = "The B-NP\ndog I-NP\nbarks O\n\n# O\n12 B-NP\n\nNA B-NP\n"
COLUMNS = {"data": {"columns": ["word", "tag"]}}
both_losses = pytest.mark.parametrize("loss", ["structured_hinge", "crf"])


def test_the_crf_is_crfsuites(tmp_path):
    frame, trainer = CASES["sequence"]().frame, pycrfsuite.Trainer(verbose=False)
    examples = [
        (rows[["u", "v"]].to_dict("records"), rows.y.astype(str)) for _, rows in frame.groupby("g")
    ]
    for x, y in examples:
        trainer.append(x, list(y))
    every = {f"feature.possible_{kind}": True for kind in ("states", "transitions")}
    trainer.set_params({"c2": 0.35, "delta": 0, "epsilon": 1e-7, "feature.minfreq": -1e9, **every})
    trainer.train(str(tmp_path / "crf"))
    model, tagger = fit(spec_for(CASES["sequence"](), "crf"), frame), pycrfsuite.Tagger()
    assert model.result.objective == pytest.approx(trainer.logparser.last_iteration["loss"], 2e-6)
    tagger.open(str(tmp_path / "crf"))
    assert [int(tag) for x, _ in examples for tag in tagger.tag(x)] == list(model.predict(frame))


@both_losses
@pytest.mark.parametrize("name", ["sequence", "tree", "graph", "associative_grid"])
@settings(max_examples=2)
@given(seed=st.integers(0, 99))
def test_weights_order_names_and_units_change_nothing(name, loss, seed):
    case, random = CASES[name](), np.random.default_rng(seed)
    spec, frame = spec_for(case, loss), case.frame
    spec["features"] = {"columns": ["u", "v"], "standardize": True}
    spec["outputs"] = spec["outputs"] | ({"order": "i"} if name == "sequence" else {})
    counts = random.integers(1, 3, frame.g.max() + 1)[frame.g]
    weighted = fit(spec, frame, weight=counts)
    other = pd.concat([frame, frame[counts == 2].assign(g=lambda rows: -1 - rows.g)])
    other = other.assign(i=(other.i + 8 * (name == "sequence")).astype(str))
    other = other.assign(y=np.array(["z", "m", "a"])[other.y], u=other.u * 1e4)
    repeated = fit(spec, other.iloc[random.permutation(len(other))])
    assert repeated.result.objective == pytest.approx(weighted.result.objective, 3e-6)
    order = random.permutation(len(frame))
    assert list(weighted.predict(frame.iloc[order])) == list(weighted.predict(frame)[order])


@pytest.mark.parametrize(
    ("loss", "alone"), [("structured_hinge", "multiclass_hinge"), ("crf", "softmax")]
)
def test_sequences_of_one_item_are_classes(loss, alone):
    frame = CASES["sequence"]().frame
    X, y, spec = (
        frame[["u", "v"]].to_numpy(),
        frame.y.to_numpy(),
        {"regularizer": "l2", "intercept": True},
    )
    model = fit(spec | {"loss": loss, "solve": {"tolerance": 1e-6}}, X, y, groups=np.arange(len(y)))
    assert model.result.objective == pytest.approx(
        fit(spec | {"loss": alone}, X, y).result.objective, 2e-6
    )
    assert len(model.predict(X, groups=np.zeros(len(y)))) == len(y)


@both_losses
def test_one_sequence_of_ten_thousand_items(loss):
    random = np.random.default_rng(0)
    y = np.cumsum(random.random(10_000) < 0.05) % 3
    X, one = np.eye(3)[y] + random.normal(size=(10_000, 3)), np.zeros(10_000)
    model = fit({"loss": loss, "regularizer": cl.L2(100)}, X, y, groups=one)
    assert (model.predict(X, groups=one) == y).mean() > 0.8 > (X.argmax(axis=1) == y).mean()


@both_losses
def test_unseen_words_and_labels_and_forbidden_tags(write, loss):
    test = write("test.conll", "Zyx I-LST\ndog I-NP\n\ndog B-NP\nThe B-NP\nbarks O\n")
    spec = WORDS | {"loss": loss, "outputs": WORDS["outputs"] | {"forbid": "bio"}}
    spec["data"] = COLUMNS["data"] | {"train": write("train.conll", CONLL), "test": test}
    with pytest.warns(cl.ConvexLearnWarning, match="I-LST"):
        model = cl.solve(spec)
    assert model.result.metrics["train"] | {"log_loss": 0} == {
        "accuracy": 1,
        "example_accuracy": 1,
        "span_f1": 1,
        "log_loss": 0,
    }
    assert model.result.metrics["test"]["example_accuracy"] <= 0.5
    tags = model.predict({"sentence": [1, 2, 2], "word": ["dog", "barks", "dog"]})
    assert tags[0] != "I-NP" and list(tags[1:]) != ["O", "I-NP"]


def test_span_f1_is_the_conll_scorers():
    from convexlearn.families.structured.layouts.tags import spans

    tags = ["I-A", "I-A", "B-A", "I-B", "O", "B-A", "I-A", "I-A"]
    assert list(spans(tags, np.array([0, 7, 8]), np.ones(8))) == [
        (0, 2, "A"),
        (2, 3, "A"),
        (3, 4, "B"),
        (5, 7, "A"),
        (7, 8, "A"),
    ]


def test_tokens_and_windows_have_readable_names():
    frame = {"sentence": [1, 1, 2], "word": ["Re-do", "it", "it"], "tag": ["v", "n", "n"]}
    model = fit(WORDS, frame)
    names = np.array(model.feature_names)
    model.coef = np.zeros_like(model.coef)
    wanted = ["word:shape=Xx-x[-1]", "word:suffix=it[0]", "outside(word)[+1]", "outside(word)[-1]"]
    for value, name in zip((1, 2, 4, 8), wanted, strict=True):
        model.coef[names == name, 0] = value
    assert list(model.decision_function(frame)[:, 0]) == [8, 7, 14]


def conllu(*rows):
    return "".join(
        "\t".join([*row, *"_" * (10 - len(row))]) + "\n" if row else "\n" for row in rows
    )


@pytest.mark.parametrize(
    ("name", "text", "keys"),
    [
        ("a.txt", "-DOCSTART- O\r\n\r\nThe\tD\r\ndog \t N\r\n\r\n\r\nno\tD", COLUMNS),
        ("a.txt", "The D\ndog N\n\nno D\n", {"outputs": {"type": "sequence", "target": "column2"}}),
        ("a.tsv", "sentence\tword\ttag\n1\tThe\tD\n1\tdog\tN\n2\tno\tD\n", {}),
        ("a.csv", "sentence,word,tag\n1,The,D\n1,dog,N\n2,no,D\n", COLUMNS),
        ("a.conll", "# id=1\nThe D\ndog N\n\n# a second one\nno D\n", COLUMNS),
        (
            "a.conll",
            "1 The D\n1 dog N\n2 no D\n",
            {"data": {"columns": ["sentence", "word", "tag"]}},
        ),
        (
            "a.mrg",
            "*x* banner *x*\n( (NP-SBJ (D The)\n (-NONE- *) (N dog)) )\n(X (Y (-NONE- 0)) (D no))",
            {},
        ),
        (
            "a",
            "# text = x\n"
            + conllu(
                ("1-2", "Thedog"), ("1", "The", "_", "D"), ("1.1", "x"), ("2", "dog", "_", "N"), ()
            )
            + conllu(("1", "no", "_", "D")),
            {
                "features": {"columns": "form", "expand": ["token", "window"]},
                "outputs": {"type": "sequence", "target": "upos"},
            },
        ),
    ],
)
def test_every_format_gives_the_tables_model(write, name, text, keys):
    table = {"sentence": [1, 1, 2], "word": ["The", "dog", "no"], "tag": ["D", "N", "D"]}
    assert np.array_equal(fit(WORDS | keys, write(name, text)).coef, fit(WORDS, table).coef)


PARSE = {"features": ["word"], "outputs": {"type": "parse", "target": "tree"}}


@pytest.mark.parametrize(
    ("name", "text", "keys", "message"),
    [
        ("a.conll", "a X\nb Y Z\n", COLUMNS, "line 2: this word has 3 column"),
        ("a.conllu", "1\ta\n", {}, "line 1: CoNLL-U has"),
        ("a.tree", "(S (N a))\n(S (N b)\n", PARSE, "line 2: a bracket .* never closed"),
        ("a.tree", "(S (N a)))\n", PARSE, r"line 1: '\)' is out of place"),
        ("a.tree", "( (NP (N a)) (VP (V b)))\n", PARSE, "line 1.*one phrase that has a label"),
        ("a.csv", "sentence,word,tree\n1,a,(S*\n1,b,*\n", PARSE, "line 3.*left open"),
        ("a.csv", "sentence,word,tag\n1,a,X\n1,b,\n", {}, "line 3.*needs all its items"),
        ("a.csv", "word,tag\na,X\nb,Y\n", {}, "outputs.group"),
        (
            "a.csv",
            "sentence,word,tag,w\n1,a,X,1\n1,b,Y,2\n",
            {"data": {"weight": "w"}},
            "whole sequence",
        ),
        (
            "a.conll",
            "a B\nb O\nc I\n",
            COLUMNS | {"outputs": WORDS["outputs"] | {"forbid": "bio"}},
            "line 3.*'I' follows 'O'",
        ),
        (
            "a.csv",
            "sentence,word,tag,id,head\n1,a,X,1,2\n1,b,Y,2,1\n",
            {"outputs": {"type": "tree", "target": "tag"}},
            "lead back",
        ),
        (
            "a.csv",
            "sentence,word,tag,id,head\n1,a,X,1,0\n1,b,Y,2,7\n",
            {"outputs": {"type": "tree", "target": "tag"}},
            "line 3.*'7'",
        ),
    ],
)
def test_bad_examples_are_named(write, name, text, keys, message):
    with pytest.raises(cl.DataError, match=message):
        cl.solve(WORDS | keys, write(name, text))


@pytest.mark.parametrize(
    ("name", "keys", "error", "message"),
    [
        ("matching", {"loss": "crf"}, cl.SpecError, "#P-hard"),
        ("multilabel", {"regularizer": "trace"}, cl.SpecError, "no rows of W"),
        ("sequence", {"regularizer": "total_variation"}, cl.SpecError, "no rows of W"),
        ("sequence", {"loss": "softmax"}, cl.SpecError, "pairs: none"),
        ("sequence", {"solve": {"solver": "lbfgs"}}, cl.SpecError, "These can: frank_wolfe"),
        ("sequence", {"kernel": "rbf", "regularizer": "frobenius"}, cl.SpecError, "takes `l2`"),
        ("sequence", {"loss": "crf", "regularizer": None}, cl.UnboundedError, "no minimiser"),
        (
            "sequence",
            {"constraints": [cl.Bounds(lower=1), cl.Bounds(upper=0)]},
            cl.InfeasibleError,
            "cannot hold together",
        ),
    ],
)
def test_refusals_say_why(name, keys, error, message):
    with pytest.raises(error, match=message):
        cl.solve(spec_for(CASES[name]()) | keys, CASES[name]().frame)


def test_two_links_to_one_end_are_no_matching():
    case = CASES["matching"]()
    with pytest.raises(cl.DataError, match=r"row 1.*same 'r'.*row 0"):
        cl.solve(spec_for(case), case.frame.assign(y=1 * (case.frame.r == 0)))


@both_losses
def test_a_spoilt_model_or_dual_point_proves_nothing(loss):
    case = CASES["sequence"]()
    compiled = cl.compile(spec_for(case, loss, solver="clarabel"), case.frame)
    model = compiled.solve()
    model.coef = model.coef * 1.1
    assert compiled.verify(model).status == "inaccurate"
    # Outputs that are no outputs would claim a higher bound.
    duals, random = model._state.duals, np.random.default_rng(0)
    for key in ("loss", "loss/shares", "loss/parts", "loss/examples"):
        kept = duals[key]
        for spoilt in (kept * 3, kept + 1, random.permutation(kept), -kept):
            duals[key] = spoilt
            assert compiled.verify(model).lower_bound <= model.result.objective * (1 + 1e-9)
        duals[key] = kept


def test_explain_counts_both_programs():
    case = CASES["sequence"]()
    compiled = cl.compile(spec_for(case, solver="clarabel"), case.frame)
    explanation, program = compiled.explain(), compiled.conic_program()
    assert f"the {sum(len(outputs) for outputs, *_ in case.examples)} margin" in str(explanation)
    assert (explanation.size["constraints"], explanation.size["variables"]) == program.A.shape


def test_the_exported_program_has_the_same_optimum_and_weights(tmp_path):
    import highspy

    case = CASES["sequence"]()
    compiled, reader = (
        cl.compile(spec_for(case, regularizer="l1") | {"intercept": True}, case.frame),
        highspy.Highs(),
    )
    compiled.export(tmp_path / "m3n.mps")
    reader.silent()
    reader.readModel(str(tmp_path / "m3n.mps"))
    reader.run()
    model = compiled.solve()
    assert reader.getObjectiveValue() == pytest.approx(model.result.objective, 1e-5)
    values = np.array(reader.getSolution().col_value)
    model.coef, model.intercept = values[:6].reshape(2, 3), values[6:9]
    model.structure_weights["(constant)"][:] = values[9:18].reshape(3, 3)
    assert compiled.verify(model).objective == pytest.approx(model.result.objective, 1e-5)


def test_tagging_from_the_shell(write, tmp_path):
    solved = run_cli("solve", SPECS / "tagging.yaml", "--json", "--out", tmp_path / "m.zip")
    found = json.loads(solved.stdout)
    assert (found["status"], found["tolerance"], found["program"]) == ("optimal", 1e-3, "EXP")
    assert np.shape(found["structure_weights"]["(constant)"]) == (7, 7)
    new = write("new.csv", "form,sentence\nwe,1\nthe,2\nwatch,1\nwatch,2\nshe,1\nsees,2\n")
    written = pd.read_csv(io.StringIO(run_cli("predict", tmp_path / "m.zip", new).stdout))
    assert list(written.prediction) == ["PRON", "DET", "VERB", "NOUN", "PRON", "VERB"]
    assert written.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1.0)


@pytest.mark.parametrize("name", CASES)
def test_format_1_structured_models_still_open(name):
    """These files were written by the first release. Never write them again."""
    model, case = cl.load(FIXTURES / f"{name}.zip"), CASES[name]()
    expected = json.loads((FIXTURES / "predictions.json").read_text("utf-8"))[name]
    assert model.predict(case.frame).tolist() == expected
    assert cl.compile(spec_for(case), case.frame).verify(model).status == "optimal"
    assert model.spec.structure is None or model.spec.structure in model.summary()


@both_losses
@pytest.mark.parametrize("regularizer", ["trace", "l21", "linf"])
def test_transitions_are_more_rows_of_a_matrix_norm(loss, regularizer):
    case = CASES["sequence"]()
    model = fit(spec_for(case, loss, regularizer), case.frame)
    W = np.vstack([model.coef, model.structure_weights["(constant)"]])
    norms = {
        "trace": np.linalg.svdvals(W),
        "l21": np.linalg.norm(W, axis=1),
        "linf": np.abs(W).max(),
    }
    total = 0.7 * norms[regularizer].sum()
    for _, psi, delta in case.examples:
        scores = (psi - psi[0]) @ W.ravel()
        total += np.logaddexp.reduce(scores) if loss == "crf" else np.max(scores + delta)
    assert model.result.objective == pytest.approx(total, 1e-9)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_an_example_that_can_have_no_labels_is_named(method):
    forbid = {"transitions": [["a", "a"], ["b", "a"], ["b", "b"]]}
    outputs = {"type": "sequence", "target": "y", "group": "g", "forbid": forbid}
    rows = {"g": [0, 0, 1, 1], "u": [1.0, 2.0, 3.0, 4.0], "y": list("abab")}
    model = cl.solve({"outputs": outputs, "loss": "crf", "regularizer": "l2"}, rows)
    with pytest.raises(cl.DataError, match="row 1: no labels of the example"):
        getattr(model, method)(rows | {"g": [0, 1, 1, 1]})
