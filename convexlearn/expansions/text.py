"""Features of free text."""

import re
import unicodedata
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, WrapValidator

from convexlearn.arrays import Array, SparseMatrix, row_squares, side_by_side
from convexlearn.components.values import Count, invalid
from convexlearn.errors import SpecError
from convexlearn.expansions.base import Counting, Feature, FitContext, State, TermCounts
from convexlearn.kernels.base import count_matrix

_Length = Annotated[Count, Field(ge=1, le=20)]


def _lengths(given: Any, _: Any) -> Any:
    if not isinstance(given, list | tuple):
        return TypeAdapter(_Length).validate_python(given)
    ends = TypeAdapter(list[_Length]).validate_python(given)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise invalid("Write the longest length, or the shortest and the longest, as in [2, 4].")
    return ends


@cache
def _word_pattern() -> re.Pattern[str]:
    """Return the pattern of a word, with the combining marks that Python's class leaves out.

    Without them, words in many scripts would be cut up.
    """
    marks = "".join(c for c in map(chr, range(0x300, 0x3100)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[\w{marks}]+")


class Text(Counting):
    """Runs of up to `ngrams` words or characters, or with a pair of lengths those between them,
    that are in at least `min_rows` training rows. `tfidf` multiplies counts by
    1 + log((1 + rows)/(1 + rows with the run)), and scales each row to length one."""

    type: Literal["text"] = "text"
    ngrams: Annotated[_Length | list[_Length], WrapValidator(_lengths)] = 1
    unit: Literal["words", "characters"] = "words"
    weighting: Literal["counts", "tfidf"] = "tfidf"
    lowercase: bool = True
    min_rows: Annotated[Count, Field(ge=1)] = 1
    positional = ("ngrams", "unit", "weighting")

    def _terms(self, text: str) -> list[str]:
        """Return the runs of words or characters in a text, with repeats."""
        low, high = self.ngrams if isinstance(self.ngrams, list) else (1, self.ngrams)
        text = unicodedata.normalize("NFC", text.lower() if self.lowercase else text)
        if self.unit == "characters":
            text = " ".join(text.split())
            return [text[i : i + k] for k in range(low, high + 1) for i in range(len(text) - k + 1)]
        words = _word_pattern().findall(text)
        runs = (words[i : i + k] for k in range(low, high + 1) for i in range(len(words) - k + 1))
        return list(map(" ".join, runs))

    def presence(self, texts: list[str], vocabulary: dict[str, int]) -> SparseMatrix:
        return count_matrix(map(self._terms, texts), vocabulary, grow=True).sign()

    def state_from(self, columns: list[TermCounts], context: FitContext) -> State:
        fitted = []
        for counts, each in zip(columns, context.inputs, strict=True):
            terms = sorted(term for term, rows in counts.rows.items() if rows >= self.min_rows)
            if not terms:
                raise SpecError(
                    f"The column {each.name!r} gives no terms. Lower `ngrams` or `min_rows`."
                )
            context.reserve(len(terms), density=0.0)
            rows = np.array([counts.weights[term] for term in terms])
            fitted.append({"terms": terms, "idf": 1 + np.log((1 + counts.weight) / (1 + rows))})
        return {"inputs": fitted}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        pairs = zip(inputs, state["inputs"], strict=True)
        return [
            Feature(f"{c.name}:{term}", c.sources)
            for c, fitted in pairs
            for term in fitted["terms"]
        ]

    def terms_of(self, state: State) -> list[list[str]]:
        return [fitted["terms"] for fitted in state["inputs"]]

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        blocks = []
        vocabularies = self.with_lookups(state)["vocabularies"]
        for texts, fitted, vocabulary in zip(X, state["inputs"], vocabularies, strict=True):
            counts = count_matrix(map(self._terms, texts), vocabulary, grow=False)
            if self.weighting == "tfidf":
                counts.data *= fitted["idf"].reshape(len(vocabulary))[counts.indices]
                counts.data /= np.repeat(np.sqrt(row_squares(counts)), np.diff(counts.indptr))
            blocks.append(counts)
        return side_by_side(blocks)
