"""Kernels on strings (Leslie, Eskin and Noble 2002; Lodhi and others 2002)."""

from collections.abc import Hashable, Iterable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array, Indices, row_squares
from convexlearn.components.values import Count, Positive
from convexlearn.kernels.base import CountingKernel, TextKernel
from convexlearn.kernels.pairs import Computed, Inner, Pairs, RowIndex

Length = Annotated[Count, Field(ge=1, le=100)]
Decay = Annotated[Positive, Field(le=1)]
# Up to this many, all the subsequences of an alphabet are counted one by one.
_MOST_EXPLICIT = 5000


class SpectrumKernel(CountingKernel):
    """The number of pairs of equal substrings of this `length`, one from each string. With
    `aligned`, they must also start at the same position."""

    type: Literal["spectrum"] = "spectrum"
    length: Length = 3
    aligned: bool = False
    positional = ("length",)

    def parts(self, text: str, codes: dict[Hashable, int]) -> Iterable[Hashable]:
        pieces = [text[i : i + self.length] for i in range(len(text) - self.length + 1)]
        return enumerate(pieces) if self.aligned else pieces

    def plain_formula(self) -> str:
        substrings = "aligned substrings" if self.aligned else "substrings"
        return f"the {substrings} of length {self.length} in common"


class SubsequenceKernel(TextKernel):
    """Pairs of equal subsequences of this `length`, which may have gaps. Each pair counts `decay`
    to the power of the characters that the two span."""

    type: Literal["subsequence"] = "subsequence"
    length: Length = 3
    decay: Decay = 0.5
    positional = ("length", "decay")

    def _explicit_features(self, codes: Indices, ends: Indices) -> Array | None:
        """Return the weight of every possible subsequence in each string, or None if too many."""
        n = len(ends) - 1
        letters = int(codes.max(initial=0)) + 1
        if letters**self.length > min(_MOST_EXPLICIT, 5e7 / max(n, 1)):
            return None
        # Level j holds the subsequences of j letters, decayed up to the current position.
        levels = [np.ones((n, 1)), *(np.zeros((n, letters**j)) for j in range(1, self.length + 1))]
        lengths = np.diff(ends)
        for position in range(int(lengths.max(initial=0))):
            unfinished = np.flatnonzero(lengths > position)
            letter = codes[ends[unfinished] + position]
            for j in range(self.length, 0, -1):
                if j < self.length:
                    levels[j][unfinished] *= self.decay
                levels[j].reshape(n, letters, -1)[unfinished, letter] += (
                    self.decay * levels[j - 1][unfinished]
                )
        return levels[-1]

    def text_pairs(self, left: list[str], right: list[str]) -> Pairs:
        codes, ends = _encoded(left if left is right else left + right)
        first = len(ends) - 1 - len(right)
        if (features := self._explicit_features(codes, ends)) is not None:
            return Inner(features[: len(left)], features[first:])
        from convexlearn.kernels.recursions import subsequences

        left_ids = np.arange(len(left))
        right_ids = first + np.arange(len(right))

        def block(i: RowIndex, j: RowIndex) -> Array:
            return subsequences(codes, ends, left_ids[i], right_ids[j], self.length, self.decay)

        return Computed((len(left), len(right)), block)

    def text_diagonal(self, texts: list[str]) -> Array:
        if (features := self._explicit_features(*_encoded(texts))) is not None:
            return row_squares(features)
        return self.text_pairs(texts, texts).compute_diagonal()

    def plain_formula(self) -> str:
        return f"the subsequences of length {self.length} in common, with decay {self.decay:g}"


def _encoded(texts: list[str]) -> tuple[Indices, Indices]:
    """Return all the characters as codes from zero, and where each text starts and the last
    ends."""
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    return np.unique(points, return_inverse=True)[1], np.cumsum([0, *map(len, texts)])
