"""The spans that tags mark, in the schemes BIO, IOBES and BILOU."""

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.families.structured.layouts.tags import mark_spans, spans


def tags_of(marked, n, last, single):
    tags = ["O"] * n
    for start, end, kind in marked:
        places = single if end - start == 1 else "B" + "I" * (end - start - 2) + last
        tags[start:end] = [f"{place}-{kind}" for place in places]
    return tags


@pytest.mark.parametrize("scheme", ["IB", "ES", "LU"])
@pytest.mark.parametrize("seed", range(3))
def test_every_scheme_gives_back_the_spans_that_it_wrote(scheme, seed):
    random = np.random.default_rng(seed)
    ends = np.cumsum(random.integers(1, 4, 30)).tolist()
    pieces = zip([0, *ends], ends, random.choice(["A", "B-C", ""], 30), strict=False)
    marked = [piece for piece in pieces if piece[2]]
    tags = tags_of(marked, ends[-1], *scheme)
    assert mark_spans(sorted(set(tags)))
    assert list(spans(tags, np.array([0, len(tags)]), np.ones(len(tags)))) == marked


def test_ill_formed_tags_are_read_as_the_conll_scorer_reads_them():
    tags = ["E-A", "I-A", "E-A", "B-A", "S-A", "I-A", "O", "B-A", "E-B", "B-A", "E-A"]
    found = [span[:2] for span in spans(tags, np.array([0, 10, 11]), np.ones(11))]
    assert found == [(0, 1), (1, 3), (3, 4), (4, 5), (5, 6), (7, 8), (8, 9), (9, 10), (10, 11)]


@pytest.mark.parametrize("labels", [["S", "E"], ["B", "E", "L"], ["B-A", "NOUN"], ["O"], [1, 2]])
def test_other_labels_mark_no_spans(labels):
    assert not mark_spans(labels)


def test_a_tagger_has_its_span_f1():
    tags = ["B-A", "E-A", "S-A", "O"]
    frame = {"sentence": [1] * 4, "word": list("abcd"), "tag": tags}
    spec = {"loss": "crf", "outputs": {"type": "sequence", "target": "tag"}}
    model = cl.solve(spec | {"regularizer": cl.L2(0.01)}, frame)
    assert model.result.metrics["train"]["span_f1"] == 1
    # One of the two predicted spans is among three true ones.
    found = cl.evaluate(model, frame | {"tag": ["S-A", "S-A", "S-A", "O"]}).metrics
    assert found["span_f1"] == pytest.approx(2 / 5)
