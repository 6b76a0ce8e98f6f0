"""Small models of every family, and every single edit of their files.

An edit *slips through* if the file still loads, predicts otherwise on new rows, and is `optimal`
to `verify`. The check knows nothing of the format but that it is JSON and arrays in a zip.
"""

import copy
import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import convexlearn as cl


def table(seed, n, spread):
    rng = np.random.default_rng(seed)
    a, b = spread * rng.normal(size=(2, n))
    signal, places = a - 0.5 * b + rng.normal(size=n), np.arange(n)
    words = np.array(["red fox", "red hen", "old fox jumps", "hen naps"])
    return pd.DataFrame(
        {
            "a": a.round(3),
            "b": (5 + 2 * b).round(3),
            "year": 2000 + rng.integers(0, int(20 * spread), n),
            "gappy": np.where(places % 7 == 3, np.nan, rng.normal(size=n).round(2)),
            "colour": rng.choice(["red", "green", "blue", "grey", "RED"][: 1 + 2 * spread], n),
            "day": [f"2021-0{1 + i % 9}-1{i % 7}" for i in rng.permutation(n)],
            "words": words[rng.integers(0, 4, n)],
            "exposure": rng.uniform(0, 1, n).round(2),
            "other": rng.uniform(0, 1, n).round(2),
            "real": signal.round(3),
            "second": (b + rng.normal(size=n)).round(3),
            "count": rng.poisson(np.exp(1 + 0.3 * a.clip(-3, 3))),
            "size": np.exp(0.3 * signal).round(3),
            "sign": np.where(signal > 0, "yes", "no"),
            "flag": (b + rng.normal(size=n) > 0).astype(int),
            "tick": (signal > 0).astype(int),
            "kind": np.array(["x", "y", "z"])[np.digitize(signal, [-0.7, 0.7])],
            "group": places // 4,
            "place": places % 4,
            "reversed": 3 - places % 4,
            "parent": places % 4 - 1,
            "row": places % 4 // 2,
            "column": places % 2,
            "match": np.isin(places % 4, (0, 3)).astype(int),
            "user": places % 5,
        }
    )


def _spec(target, loss, features=("a", "b"), outputs=(), **rest):
    outputs = ({"target": target} if target else {}) | dict(outputs)
    features = list(features) if isinstance(features, tuple) else features
    spec = {"features": features, "outputs": outputs, "loss": loss, "regularizer": "l2"} | rest
    return {key: value for key, value in spec.items() if value is not None}


def _expanded(expansion, columns=("a", "b"), **rest):
    block = {"columns": list(columns), "expand": expansion}
    return _spec("real", "squared", block | rest.pop("block", {}), **rest)


_SCALED = {"columns": ["a", "b"], "standardize": True}
_TRACE = {"type": "trace", "strength": 2}
_CLIPPED = {"type": "relaxed_clipping", "base": "squared", "cap": 2}
_GRID = {"group": "group", "row": "row", "column": "column"}
_TWO_KERNELS = {"type": "multiple", "kernels": ["rbf", {"type": "polynomial", "degree": 2}]}
FAMILIES = {
    "columns": _spec("real", "huber", ("a", "gappy", "colour", "day"), data={"missing": "mean"}),
    "unpenalised": _spec("real", "squared", ("a", "colour"), regularizer=None),
    "levels": _spec(
        "real", "squared", {"columns": ["colour"], "reference": "red"}, regularizer=None
    ),
    "ordered": _spec(
        "real", "squared", {"columns": ["colour"], "levels": ["red", "grey", "green", "blue"]},
        regularizer={"type": "total_variation", "strength": 0.1},
    ),
    "offset": _spec("count", "poisson", _SCALED, data={"offset": "exposure"}),
    "two_classes": _spec("sign", "logistic", outputs={"positive": "no"}),
    "classes": _spec("kind", "softmax"),
    "quantiles": _spec("real", {"type": "quantile", "tau": [0.2, 0.8]}),
    "targets": _spec(["real", "second"], "squared", regularizer=_TRACE),
    "tasks": _spec("real", "squared", outputs={"task": "colour"}),
    "matrix": _spec(
        "real", "squared", None, {"type": "matrix", "row": "user", "column": "group"},
        regularizer=_TRACE,
    ),
    "tuned": _spec("real", "squared", regularizer={"type": "l2", "strength": [0.1, 10]}),
    "polynomial": _expanded({"type": "polynomial", "degree": 2}, block={"standardize": True}),
    "years": _expanded({"type": "polynomial", "degree": 4}, ["year"], regularizer=None),
    "spline": _expanded({"type": "spline", "knots": 2}),
    "waves": _expanded({"type": "trigonometric", "period": 7}),
    "random": _expanded({"type": "random_fourier", "components": 6}),
    "layer": _expanded("random_layer"),
    "landmarks": _expanded({"type": "nystroem", "components": 6}),
    "bumps": _expanded("rbf"),
    "neighbours": _expanded("knn"),
    "tokens": _expanded("token", ["colour"]),
    "text": _expanded({"type": "text", "weighting": "tfidf"}, ["words"]),
    "stumps": _expanded("stumps", regularizer={"type": "l1", "strength": 6}),
    "trees": _expanded("trees", regularizer={"type": "l1", "strength": 10}),
    "kernel": _spec("sign", "hinge", _SCALED, kernel="rbf"),
    "kernels": _spec("real", "squared", kernel=_TWO_KERNELS),
    "strings": _spec("real", "squared", None, kernel={"type": "spectrum", "columns": ["words"]}),
    "clipped": _spec("real", _CLIPPED),
    "codes": _spec(None, "squared", _SCALED, {"type": "codes"}, regularizer=_TRACE),
    "sparse_codes": _spec(None, "squared", _SCALED, {"type": "codes"}, regularizer="l1"),
    "kernel_clusters": _spec(
        None, "squared", _SCALED, {"type": "clusters", "count": 2}, regularizer=None, kernel="rbf"
    ),
    "transduction": _spec("sign", "logistic", _SCALED, {"transductive": True}, regularizer=_TRACE),
    "kmeans": _spec(None, "squared", _SCALED, {"type": "clusters", "count": 2}, regularizer=None),
    "exemplars": _spec(
        None, "gamma", ("size", "year"), {"type": "clusters", "count": 2}, regularizer=None
    ),
    "sequence": _spec(
        "kind", "crf", outputs={"type": "sequence", "group": "group", "order": "place",
                                "edge_features": ["other"]},
    ),
    "tree": _spec(
        "kind", "structured_hinge",
        outputs={"type": "tree", "group": "group", "id": "place", "parent": "parent"},
    ),
    "grid": _spec("sign", "structured_hinge", outputs={"type": "grid", **_GRID}),
    "matching": _spec("match", "structured_hinge", outputs={"type": "matching", **_GRID}),
    "multilabel": _spec(["flag", "tick"], "crf", outputs={"type": "multilabel"}),
    "f_measure": _spec("sign", "f_measure"),
    "laplace": _spec("sign", "logistic", uncertainty="laplace"),
    "laplace_classes": _spec("kind", "softmax", uncertainty="laplace"),
    "mcmc": _spec("count", "poisson", uncertainty={"type": "mcmc", "draws": 100, "warmup": 100}),
    "process": _spec(
        "real", "squared", kernel="rbf", uncertainty={"type": "gaussian_process", "optimize": True}
    ),
    "kernel_laplace": _spec("sign", "logistic", kernel="rbf", uncertainty="laplace"),
    "median": _spec("size", "gamma", uncertainty={"type": "predictive", "predictor": "median"}),
    "errors": _spec("sign", "logistic", regularizer=None, uncertainty="standard_errors"),
    "bootstrap": _spec("sign", "logistic", uncertainty={"type": "bootstrap", "resamples": 40}),
    "conformal": _spec("kind", "softmax", uncertainty={"type": "conformal", "level": 0.7}),
}  # fmt: skip

# Values that the file does not hold, and that would be valid in some.
_INSERTED = {
    ("spec", "loss"): [{"type": t} for t in ("squared", "poisson", "logistic", "hinge", "gamma")],
    ("spec", "data", "offset"): ["other", None],
    ("spec", "data", "missing_values"): [["red"]],
    ("spec", "data", "missing"): ["median", "drop"],
    ("spec", "data", "decimal"): [","],
    ("spec", "data", "merge_levels"): [True],
    ("spec", "outputs", "order"): ["reversed", None],
    ("spec", "outputs", "group"): ["user"],
    ("spec", "outputs", "positive"): ["yes"],
    ("spec", "regularizer"): [[{"type": "l1", "strength": 2.0}]],
    ("spec", "intercept"): [False],
    ("spec", "uncertainty"): [None, {"type": "laplace"}],
    ("belief",): [None],
    ("result", "uncertainty"): [None],
}


def _places(node, place=()):
    yield place, node
    if isinstance(node, dict):
        for key, each in node.items():
            yield from _places(each, (*place, key))
    elif isinstance(node, list):
        for index in sorted({0, len(node) - 1}) if node else ():
            yield from _places(node[index], (*place, index))


def _others(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 1, value - 1]
    if isinstance(value, float):
        return [1.3 * value + 0.1]
    if isinstance(value, str):
        return ["other", value.upper()]
    if isinstance(value, list):
        return [value[::-1], value[:-1]]
    return [1.5, True] if value is None else [None]


def with_value(header, place, value):
    header = node = copy.deepcopy(header)
    for key in place[:-1]:
        node = node.setdefault(key, {}) if isinstance(node, dict) else node[key]
    node[place[-1]] = value
    return header


def _npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def edits(members):
    """Yield a description of each edit, with the members of the zip that it replaces."""
    header = json.loads(members["model.json"])
    changes = [(place, value) for place, values in _INSERTED.items() for value in values]
    for place, own in _places(header):
        is_figure = place[:1] == ("result",) and "chosen" not in place and len(place) > 2
        if place and not is_figure and "$array" not in place:
            changes += [(place, value) for value in _others(own) if value != own]
    for place, value in changes:
        yield (
            f"{place} = {value!r:.40}",
            {"model.json": json.dumps(with_value(header, place, value))},
        )
    for name, content in members.items():
        if name.endswith(".npy") and (array := np.load(io.BytesIO(content))).size:
            last = array.copy()
            last.flat[-1] += 1
            versions = {"scaled": 1.3 * array, "reversed": array[::-1], "last entry": last}
            for how, version in versions.items():
                yield f"{name} {how}", {name: _npy(version)}


def _answers(model, rows):
    found = [model.predict(rows)]
    with suppress(cl.SpecError):
        found.append(model.predict_proba(rows))
    return [np.asarray(each) for each in found]


def _differ(ours, theirs):
    if ours.shape != theirs.shape or {ours.dtype.kind, theirs.dtype.kind} != {"f"}:
        return not np.array_equal(ours, theirs)
    return not np.allclose(ours, theirs, rtol=0, atol=1e-2 * np.abs(theirs).max())


class Trial:
    """One family's model, saved in a folder with its training rows and some new ones."""

    def __init__(self, family, folder: Path):
        self.path, self.rows = folder / "edited.zip", folder / "new.csv"
        table(0, 40, 1).to_csv(train := folder / "train.csv", index=False)
        table(1, 40, 2).to_csv(self.rows, index=False)
        spec = FAMILIES[family]
        self.spec = spec | {"data": {"train": str(train), **spec.get("data", {})}}
        self.compiled = cl.compile(self.spec)
        self.compiled.solve().save(self.path)
        self.expected = _answers(cl.load(self.path), self.rows)
        with zipfile.ZipFile(self.path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}

    def write(self, replaced):
        with zipfile.ZipFile(self.path, "w") as archive:
            for name, content in (self.members | replaced).items():
                archive.writestr(name, content)

    def predicts_otherwise(self):
        try:
            answers = _answers(cl.load(self.path), self.rows)
        except cl.ConvexLearnError:
            return False
        return len(answers) != len(self.expected) or any(map(_differ, answers, self.expected))

    def is_verified(self):
        try:
            return self.compiled.verify(self.path).status == "optimal"
        except cl.ConvexLearnError:
            return False
