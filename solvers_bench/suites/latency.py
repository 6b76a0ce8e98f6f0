"""The time to predict one text, one sentence or one record, beside each job's usual library."""

import csv
import statistics
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import BenchmarkRun, check_names
from solvers_bench.harness.report import Report, duration, ratio
from solvers_bench.harness.stopwatch import timed
from solvers_bench.problems.base import Spec, make_spec
from solvers_bench.problems.chains import Sentence, read_sentences, tag_features, word_features
from solvers_bench.problems.datasets import MissingDataError, locate, read_lines
from solvers_bench.suites.cases import CHUNKING_FEATURES, word_blocks

_TRAINING_EXAMPLES = 2000
_TIMED_EXAMPLES = 500
_TURNS = 5
_CATEGORIES = ["cut", "color", "clarity"]
_NUMBERS = ["carat", "depth", "table"]


class _Served(NamedTuple):
    """A fitted model's way to predict one example, and the examples in the form that it takes."""

    predict: Callable[[Any], Any]
    examples: Sequence[Any]


# From the examples to train on and those to predict, to a fitted model.
_Serve = Callable[[list[Any], list[Any]], _Served]


class _Job(NamedTuple):
    """A data set, and how we and a peer serve a model of it."""

    read: Callable[[Path | None], list[Any]]
    ours: _Serve
    peer: str  # its distribution
    theirs: _Serve


def _read_records(file: str, folder: Path | None) -> list[Any]:
    return list(csv.DictReader(read_lines(locate(file, folder))))


def _our_text(training: list[Any], later: list[Any]) -> _Served:
    import convexlearn as cl

    features = {"columns": "text", "expand": {"type": "text", "ngrams": 2, "weighting": "tfidf"}}
    spec = make_spec("logistic", "l2", 0.1, features=features)
    model = cl.solve(spec, {"text": [r["text"] for r in training]}, [r["label"] for r in training])
    return _Served(model.predict, [[record["text"]] for record in later])


def _their_text(training: list[Any], later: list[Any]) -> _Served:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=10))
    model.fit([r["text"] for r in training], [r["label"] for r in training])
    return _Served(model.predict, [[record["text"]] for record in later])


def _our_sentence(
    features: list[Spec], target: int, training: list[Sentence], later: list[Sentence]
) -> _Served:
    """Serve a CRF of one column of the sentences, from the columns before it."""
    import convexlearn as cl

    def columns(sentences: list[Sentence]) -> dict[str, list[Any]]:
        names = ("word", "tag")[:target]
        table: dict[str, list[Any]] = {
            name: [word[j] for sentence in sentences for word in sentence]
            for j, name in enumerate(names)
        }
        table["sentence"] = [k for k, sentence in enumerate(sentences) for _ in sentence]
        return table

    spec = make_spec("crf", "l2", features=features, outputs={"type": "sequence"})
    labels = [word[target] for sentence in training for word in sentence]
    model = cl.solve(spec | {"solve": {"tolerance": 0.01}}, columns(training), labels)
    return _Served(model.predict, [columns([sentence]) for sentence in later])


def _their_sentence(target: int, training: list[Sentence], later: list[Sentence]) -> _Served:
    """Serve the same with CRFsuite, for which Python has to name each word's features."""
    import pycrfsuite

    kinds = (word_features, tag_features)[:target]

    def items(sentence: Sentence) -> list[list[str]]:
        return [[name for of in kinds for name in of(sentence, t)] for t in range(len(sentence))]

    trainer = pycrfsuite.Trainer(params={"c2": 0.5, "max_iterations": 30}, verbose=False)
    for sentence in training:
        trainer.append(items(sentence), [word[target] for word in sentence])
    tagger = pycrfsuite.Tagger()
    with tempfile.TemporaryDirectory() as scratch:
        path = str(Path(scratch, "model"))
        trainer.train(path)
        tagger.open(path)
    return _Served(lambda sentence: tagger.tag(items(sentence)), later)


def _read_diamonds(folder: Path | None) -> list[Any]:
    """Return the diamonds in a shuffled order, since the file has them by price."""
    records = _read_records("diamonds.csv.gz", folder)
    return [
        records[row] | {name: float(records[row][name]) for name in (*_NUMBERS, "price")}
        for row in np.random.default_rng(0).permutation(len(records))
    ]


def _our_record(model_name: str, training: list[Any], later: list[Any]) -> _Served:
    import convexlearn as cl

    numbers: Spec = {"columns": _NUMBERS}
    numbers |= {"expand": "spline"} if model_name == "spline" else {"standardize": True}
    spec = make_spec("squared", "l2", features=[{"columns": _CATEGORIES}, numbers])
    if model_name == "kernel":
        spec["kernel"] = {"type": "rbf", "gamma": 0.1}
    columns = {name: [record[name] for record in training] for name in _CATEGORIES + _NUMBERS}
    return _Served(cl.solve(spec, columns, [record["price"] for record in training]).predict, later)


def _their_record(model_name: str, training: list[Any], later: list[Any]) -> _Served:
    """Serve a pipeline of scikit-learn. Each record is made a frame outside the timing."""
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False, handle_unknown="ignore"), _CATEGORIES),
        (SplineTransformer() if model_name == "spline" else StandardScaler(), _NUMBERS),
    )
    regressor = KernelRidge(kernel="rbf", gamma=0.1) if model_name == "kernel" else Ridge()
    frame = pd.DataFrame(training)
    model = make_pipeline(columns, regressor).fit(frame, frame["price"])
    return _Served(model.predict, [pd.DataFrame([record]) for record in later])


def _sentence_job(features: list[Spec], target: int) -> _Job:
    ours = partial(_our_sentence, features, target)
    theirs = partial(_their_sentence, target)
    return _Job(partial(read_sentences, "train"), ours, "python-crfsuite", theirs)


def _record_job(model_name: str) -> _Job:
    ours = partial(_our_record, model_name)
    return _Job(_read_diamonds, ours, "scikit-learn", partial(_their_record, model_name))


_JOBS = {
    "text": _Job(partial(_read_records, "sms_spam.csv.gz"), _our_text, "scikit-learn", _their_text),
    "sentence-tagging": _sentence_job(word_blocks("word"), target=1),
    "sentence-chunking": _sentence_job(CHUNKING_FEATURES, target=2),
    **{f"record-{name}": _record_job(name) for name in ("linear", "spline", "kernel")},
}


def _median_seconds(served: _Served, turn: int) -> float:
    """Time a turn's share of the examples. None comes twice, so no cache has seen it."""
    examples = served.examples[turn::_TURNS]
    return statistics.median(timed(partial(served.predict, each))[0] for each in examples)


def _row(job: _Job, folder: Path | None, n_training: int) -> dict[str, str]:
    """Fit both models, and time them in turns on examples that neither was fitted to."""
    try:
        examples = job.read(folder)
    except MissingDataError as error:
        return {"convexlearn": str(error)}
    later = examples[-min(_TIMED_EXAMPLES, len(examples) // 2) :]
    training = examples[: -len(later)][:n_training]
    has_peer = machine.version(job.peer) is not None
    servers = [job.ours, job.theirs] if has_peer else [job.ours]
    models = [serve(training, later) for serve in servers]
    turns = [[_median_seconds(model, turn) for model in models] for turn in range(_TURNS)]
    ours, *theirs = map(statistics.median, zip(*turns, strict=True))
    row = {"convexlearn": duration(ours), "peer": f"missing {job.peer}"}
    if has_peer:
        row["peer"] = f"{duration(theirs[0])}, {job.peer}"
        row["theirs / ours"] = ratio(theirs[0] / ours)
    return row


def latency(benchmark: BenchmarkRun) -> Report:
    """Compare the time to predict one example with that of scikit-learn or CRFsuite."""
    settings = benchmark.settings
    check_names(settings.only, _JOBS)
    n_training = settings.rows or _TRAINING_EXAMPLES
    report = Report(
        f"Median time to predict one example from its raw values, after training on {n_training:,}."
    )
    with warnings.catch_warnings(action="ignore"):
        for name in settings.only or _JOBS:
            report.table.append({"job": name, **_row(_JOBS[name], settings.data, n_training)})
    return report
