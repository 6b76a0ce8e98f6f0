"""The models whose accuracy is reported."""

from typing import Any

from solvers_bench.problems.base import Spec
from solvers_bench.suites.accuracy import AccuracyCase
from solvers_bench.suites.data_files import alignments, by_column


def _spec(data: Spec, outputs: Spec, loss: Spec | str, strength: float = 1.0, **keys: Any) -> Spec:
    regularizer = {"type": "l2", "strength": strength}
    return {"data": data, "outputs": outputs, "loss": loss, "regularizer": regularizer, **keys}


def _sms(**expansion: Any) -> Spec:
    features = {"columns": ["text"], "expand": {"type": "text", **expansion}}
    return _spec(
        {"train": "sms_spam.csv.gz", "holdout": 0.25},
        {"target": "label"},
        "hinge",
        features=features,
    )


def _splice(**keys: Any) -> Spec:
    kernel = {"type": "spectrum", "columns": ["sequence"], "normalize": True, **keys}
    data = {"train": "splice.csv", "holdout": 0.25}
    return _spec(data, {"target": "junction"}, "multiclass_hinge", features=[], kernel=kernel)


def _crabs(loss: Spec | str, strength: float, **keys: Any) -> Spec:
    data = {"train": "crabs.csv", "holdout": 0.6}
    features = ["FL", "RW", "CL", "CW", "BD"]
    return _spec(data, {"target": "sex"}, loss, strength, features=features, **keys)


_MED = {"type": "med", "c": 5}
NONLINEAR = (
    AccuracyCase("sms", "SVM, TF-IDF of words", _sms(), "text"),
    AccuracyCase(
        "sms", "SVM, TF-IDF of 1 to 4 characters", _sms(unit="characters", ngrams=4), "text"
    ),
    AccuracyCase("splice", "SVM, `spectrum` of 3", _splice(), "sequence"),
    AccuracyCase("splice", "SVM, aligned `spectrum` of 3", _splice(aligned=True), "sequence"),
    AccuracyCase("crabs", "SVM with C = 5, linear", _crabs("hinge", 0.2)),
    AccuracyCase("crabs", "`med` with c = 5, linear", _crabs(_MED, 1.0)),
    AccuracyCase("crabs", "SVM with C = 5, `rbf`", _crabs("hinge", 0.2, kernel="rbf")),
    AccuracyCase("crabs", "`med` with c = 5, `rbf`", _crabs(_MED, 1.0, kernel="rbf")),
)


def _ocr(model: str, loss: str, pairs: str, degree: int) -> AccuracyCase:
    outputs = {
        "type": "sequence",
        "target": "letter",
        "group": "word",
        "order": "position",
        "pairs": pairs,
    }
    spec = _spec({"train": "ocr_letters.csv.gz"}, outputs, loss, intercept=True)
    strength = 10.0 if loss == "structured_hinge" else 2.0
    if degree > 1:
        # A letter has about 28 pixels set.
        spec["kernel"] = {"type": "polynomial", "degree": degree, "gamma": 1 / 28}
        strength /= 10
    name = ("linear", "quadratic", "cubic")[degree - 1]
    return AccuracyCase(
        "ocr",
        f"{model}, {name}",
        spec,
        None,
        by_column("fold", "1"),
        (strength / 3, strength, strength * 3),
    )


_CHAINS = (
    ("letters singly, SVM", "structured_hinge", "none"),
    ("CRF", "crf", "full"),
    ("M³N", "structured_hinge", "full"),
)
OCR = tuple(_ocr(*chain, degree) for degree in (1, 2, 3) for chain in _CHAINS)


def word_blocks(column: str) -> list[Spec]:
    """Return the blocks of features for a word's spelling, and for its neighbours."""
    word_only = {
        "type": "token",
        "case": False,
        "prefixes": 0,
        "suffixes": 0,
        "shape": False,
        "min_rows": 2,
    }
    return [
        {"columns": column, "expand": "token"},
        {"columns": column, "expand": [word_only, "window"]},
    ]


CHUNKING_FEATURES = [
    *word_blocks("word"),
    {"columns": "tag", "expand": {"type": "window", "size": 2}},
]


def _tagging(loss: str, strength: float, **outputs: Any) -> Spec:
    data = {key: f"ud_ewt/en_ewt-ud-{key}.conllu.gz" for key in ("train", "test")}
    return _spec(
        data,
        {"type": "sequence", "target": "upos"} | outputs,
        loss,
        strength,
        features=word_blocks("form"),
    )


def _chunking(loss: str, strength: float, **outputs: Any) -> Spec:
    data: Spec = {key: f"conll2000/{key}.txt.gz" for key in ("train", "test")}
    data["columns"] = ["word", "tag", "chunk"]
    return _spec(
        data,
        {"type": "sequence", "target": "chunk"} | outputs,
        loss,
        strength,
        features=CHUNKING_FEATURES,
    )


def _snakes(model: str, **outputs: Any) -> AccuracyCase:
    outputs |= {"type": "grid", "target": "label", "group": "image", "row": "row", "column": "col"}
    features = {"columns": "colour", "expand": "window"}
    spec = _spec({"train": "snakes.csv"}, outputs, "structured_hinge", 10.0, features=features)
    return AccuracyCase("snakes", model, spec, None, by_column("split", "train"))


def _scene(model: str, pairs: str) -> AccuracyCase:
    labels = ["Beach", "Sunset", "FallFoliage", "Field", "Mountain", "Urban"]
    outputs = {"type": "multilabel", "target": labels, "pairs": pairs}
    spec = _spec({"train": "scene.csv.gz"}, outputs, "structured_hinge", 10.0, intercept=True)
    return AccuracyCase("scene", model, spec, None, by_column("split", "train"))


def _alignment(model: str, loss: str, **outputs: Any) -> AccuracyCase:
    features = {"exclude": ["sentence", "i", "j"], "standardize": True, "expand": "polynomial"}
    spec = _spec(
        {"train": "xlwa_en_es"},
        {"target": "linked"} | outputs,
        loss,
        features=features,
        intercept=True,
    )
    return AccuracyCase("alignment", model, spec, None, alignments)


def _parsing(model: str, loss: str, strength: float, **outputs: Any) -> AccuracyCase:
    data = {"train": "craft/train.tree.gz", "test": "craft/test.tree.gz", "longest": 12}
    words = {"type": "token", "prefixes": 0, "suffixes": 0, "shape": False, "min_rows": 10}
    features = [{"columns": "word", "expand": words}, {"columns": "tag", "expand": "window"}]
    return AccuracyCase(
        "parsing",
        model,
        _spec(data, {"target": "tree"} | outputs, loss, strength, features=features),
    )


STRUCTURED = (
    AccuracyCase("tagging", "words singly", _tagging("crf", 0.3, pairs="none")),
    AccuracyCase("tagging", "chain CRF", _tagging("crf", 0.3)),
    AccuracyCase("tagging", "chain M³N", _tagging("structured_hinge", 5.0)),
    AccuracyCase("tagging", "CRF on the given dependency trees", _tagging("crf", 0.3, type="tree")),
    AccuracyCase("chunking", "words singly", _chunking("crf", 1.0, pairs="none")),
    AccuracyCase("chunking", "chain CRF", _chunking("crf", 1.0, forbid="bio")),
    AccuracyCase("chunking", "chain M³N", _chunking("structured_hinge", 10.0, forbid="bio")),
    _snakes("cells singly", pairs="none"),
    _snakes("grid, edges by direction"),
    _snakes("grid, edges by direction and colours", edge_features="colour"),
    _scene("labels singly", "none"),
    _scene("all pairs of labels", "full"),
    _alignment("links singly", "hinge"),
    _alignment("matching", "structured_hinge", type="matching", row="i", column="j"),
    _parsing("each word's brackets singly", "crf", 1.0, type="sequence", pairs="none"),
    _parsing("CKY, max-margin", "structured_hinge", 10.0, type="parse"),
)
