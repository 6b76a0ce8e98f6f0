"""Labels that mark spans, as B-NP and I-NP do, and those that a spec forbids."""

import re

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Label, label_text, match_levels
from convexlearn.errors import listing, suggest
from convexlearn.spec.spec import Spec, error_in

_TAG = re.compile(r"O|[BI]([-_].+)?")


def are_bio(labels: list[Label]) -> bool:
    """Return whether the labels are O, B-… and I-…."""
    texts = list(map(label_text, labels))
    return all(map(_TAG.fullmatch, texts)) and any(text[0] == "B" for text in texts)


def spans(tags: list[str], starts: Indices, weight: Array) -> dict[tuple[int, int, str], float]:
    """Return the weight of each span, by its start, end and type.

    They are found as CoNLL's scorer finds them: an I that continues nothing begins a span too.
    """
    weights = {}
    first = -1
    sentence_starts = set(starts.tolist())
    for t, tag in enumerate([*tags, "O"]):
        continues = (
            first >= 0
            and tag[:1] == "I"
            and tag[2:] == tags[first][2:]
            and t not in sentence_starts
        )
        if first >= 0 and not continues:
            weights[first, t, tags[first][2:]] = float(weight[first])
        if not continues:
            first = t if tag[:1] in ("B", "I") else -1
    return weights


def forbidden(spec: Spec, labels: list[Label]) -> tuple[Array, Array]:
    """Return scores for the first label and for the transitions: −∞ if forbidden, and else zero."""
    k = len(labels)
    forbid = spec.outputs.forbid
    texts = list(map(label_text, labels))
    starts = np.zeros(k)
    pairs = np.zeros((k, k))

    def position(name: str) -> int:
        index = int(match_levels([name], labels)[0])
        if index < 0:
            message = f"There is no such label as {name!r} in training. {suggest(name, texts)}"
            raise error_in(spec, message, "outputs", "forbid")
        return index

    if forbid == "bio":
        if not are_bio(labels):
            message = f"The labels {listing(texts)} are not O, B-… and I-…. List what to forbid."
            raise error_in(spec, message, "outputs", "forbid")
        for j in [j for j, text in enumerate(texts) if text[0] == "I"]:
            starts[j] = -np.inf
            pairs[[text == "O" or text[2:] != texts[j][2:] for text in texts], j] = -np.inf
    elif forbid is not None:
        starts[list(map(position, forbid.starts))] = -np.inf
        for before, after in forbid.transitions:
            pairs[position(before), position(after)] = -np.inf
    return starts, pairs
