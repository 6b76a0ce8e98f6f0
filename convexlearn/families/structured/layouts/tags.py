"""Labels that mark spans, as B-NP and I-NP do, and those that a spec forbids."""

import re

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Label, label_text, match_levels
from convexlearn.errors import listing, suggest
from convexlearn.spec.spec import Spec, error_in

# A tag is O, or a letter for its place in a span, perhaps with the span's type.
_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?")
# The letters of IOBES and of BILOU, whose L and U are the other's E and S.
_SCHEMES = frozenset("BIES"), frozenset("BILU")


def _places(labels: list[Label]) -> set[str]:
    """Return the first letters of the labels other than O, and "?" for one that is no tag."""
    matches = (_TAG.fullmatch(text) for text in map(label_text, labels) if text != "O")
    return {match[1] if match else "?" for match in matches}


def are_bio(labels: list[Label]) -> bool:
    """Return whether the labels are O, B-… and I-…."""
    return _places(labels) in ({"B"}, {"B", "I"})


def mark_spans(labels: list[Label]) -> bool:
    """Return whether the labels are tags of the scheme BIO, IOBES or BILOU."""
    places = _places(labels)
    # Where every span is one item long there is no B, but bare letters may be anything.
    has_types = any(len(label_text(label)) > 2 for label in labels)
    has_beginning = "B" in places or (has_types and not places.isdisjoint("SU"))
    return has_beginning and any(places <= scheme for scheme in _SCHEMES)


def spans(tags: list[str], starts: Indices, weight: Array) -> dict[tuple[int, int, str], float]:
    """Return the weight of each span, by its start, end and type.

    They are found as CoNLL's scorer finds them: an I or an E that continues nothing begins a span
    too, and a span that lacks its E ends where it is not continued.
    """
    matches = {tag: _TAG.fullmatch(tag) for tag in {*tags, "O"}}
    parsed = {
        tag: (match[1], match[2] or "") if match else ("O", "") for tag, match in matches.items()
    }
    weights = {}
    first = -1
    last_place, last_type = "O", ""
    sentence_starts = set(starts.tolist())
    for t, tag in enumerate([*tags, "O"]):
        place, span_type = parsed[tag]
        follows = last_place in "BI" and place in "IEL" and span_type == last_type
        if not follows or t in sentence_starts:
            if first >= 0:
                weights[first, t, last_type] = float(weight[first])
            first = -1 if place == "O" else t
        last_place, last_type = place, span_type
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
