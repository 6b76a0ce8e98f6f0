"""Features of the items of a structure: a word's form, and what the neighbours have."""

import re
from functools import lru_cache
from itertools import accumulate, chain, product
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array, SparseMatrix, side_by_side
from convexlearn.components.values import Count
from convexlearn.data.labels import composed
from convexlearn.data.places import Places
from convexlearn.errors import SpecError
from convexlearn.expansions.base import Counting, Expansion, Feature, FitContext, State, TermCounts

_Short = Annotated[Count, Field(le=20)]
_REPEATED = re.compile(r"(.)(?=\1)")


def _character_shape(character: str) -> str:
    """Return X for a capital, x for another letter, d for a digit, and else the character."""
    if character.isupper():
        return "X"
    if character.isalpha():
        return "x"
    return "d" if character.isdigit() else character


def _case(text: str) -> str:
    """Return how a word is written: lower, title, upper or other."""
    if text.islower():
        return "lower"
    if text.istitle():
        return "title"
    return "upper" if text.isupper() else "other"


# A few thousand words make up most of any text.
@lru_cache(maxsize=2**13)
def _traits(
    text: str, word: bool, case: bool, prefixes: int, suffixes: int, shape: bool
) -> tuple[str, ...]:
    """Return the names of the features that a word has, under the parameters of a `Token`."""
    lower = text.lower()
    traits = [f"word={lower}"] if word else []
    traits += [f"prefix={lower[:k]}" for k in range(1, min(prefixes, len(lower)) + 1)]
    traits += [f"suffix={lower[-k:]}" for k in range(1, min(suffixes, len(lower)) + 1)]
    if case:
        traits.append(f"case={_case(text)}")
    if shape:
        traits.append("shape=" + _REPEATED.sub("", "".join(map(_character_shape, text))))
    return tuple(traits)


class Token(Counting):
    """For a column of words: the `word` in lower case, its `case`, its `prefixes` and `suffixes` up
    to these lengths, and its `shape`, such as Xx-d; each where at least `min_rows` training rows
    have it."""

    type: Literal["token"] = "token"
    word: bool = True
    case: bool = True
    prefixes: _Short = 3
    suffixes: _Short = 3
    shape: bool = True
    min_rows: Annotated[Count, Field(ge=1)] = 1

    def _counts(self, texts: list[str], vocabulary: dict[str, int], grow: bool) -> SparseMatrix:
        """Return whether each word has each trait, working on each distinct word once."""
        from scipy import sparse

        parameters = self.word, self.case, self.prefixes, self.suffixes, self.shape
        columns_of = {}
        for text in dict.fromkeys(texts):
            traits = _traits(text, *parameters)
            if grow:
                for trait in traits:
                    vocabulary.setdefault(trait, len(vocabulary))
            columns_of[text] = sorted([vocabulary[each] for each in traits if each in vocabulary])
        rows = [columns_of[text] for text in texts]
        columns = np.fromiter(chain.from_iterable(rows), np.intp)
        ends = np.fromiter(accumulate(map(len, rows), initial=0), np.intp)
        shape = len(texts), len(vocabulary)
        return sparse.csr_array((np.ones(len(columns)), columns, ends), shape)

    def presence(self, texts: list[str], vocabulary: dict[str, int]) -> SparseMatrix:
        return self._counts(list(map(composed, texts)), vocabulary, grow=True)

    def state_from(self, columns: list[TermCounts], context: FitContext) -> State:
        fitted = []
        for counts, each in zip(columns, context.inputs, strict=True):
            fitted.append(sorted(t for t, rows in counts.rows.items() if rows >= self.min_rows))
            if not fitted[-1]:
                raise SpecError(f"The column {each.name!r} gives no features. Lower `min_rows`.")
        context.reserve(sum(map(len, fitted)), density=0.0)
        return {"traits": fitted, "composes": True}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        pairs = zip(inputs, state["traits"], strict=True)
        return [Feature(f"{c.name}:{trait}", c.sources) for c, traits in pairs for trait in traits]

    def terms_of(self, state: State) -> list[list[str]]:
        return list(state["traits"])

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        from scipy import sparse

        # Models of formats 1 and 2 tell the Unicode forms of a word apart.
        if state.get("composes"):
            X = [list(map(composed, texts)) for texts in X]
        columns = zip(X, self.with_lookups(state)["vocabularies"], strict=True)
        blocks = [self._counts(texts, known, grow=False) for texts, known in columns]
        # Even a sentence's matrix would be far slower to fill in than to multiply.
        return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")


class Window(Expansion):
    """The inputs of the items up to `size` before and after, or in a grid the square around, and
    for each such place whether it is outside the example."""

    type: Literal["window"] = "window"
    size: Annotated[Count, Field(ge=1, le=50)] = 1
    positional = ("size",)
    only_shifts = True
    learns = "shape"

    def _offsets(self, state: State) -> list[tuple[int, ...]]:
        """Return the offset of each place in the window, along a line or in a grid."""
        if state["dimensions"] not in (1, 2):
            raise ValueError("neither a line nor a grid")
        return list(product(range(-self.size, self.size + 1), repeat=state["dimensions"]))

    def fit(self, X: Any, context: FitContext) -> State:
        if context.places is None:
            raise SpecError(
                "A window needs items in order. Use a structure, such as `outputs.type: sequence`; "
                "with `pairs: none` its items are still labelled one by one."
            )
        state = {"dimensions": context.places.coordinates.shape[1]}
        density = 1.5 * X.size / np.prod(X.shape, dtype=float)
        context.reserve((X.shape[1] + 1) * len(self._offsets(state)), min(density, 1.0))
        return state

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        features = []
        first = inputs[0]
        for offset in self._offsets(state):
            place = f"[{', '.join(f'{step:+}' if step else '0' for step in offset)}]"
            features += [Feature(each.name + place, each.sources) for each in inputs]
            if any(offset):
                features.append(Feature(f"outside({first.sources[0]}){place}", first.sources))
        return features

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        """Return the features of rows that have no places, so that each is alone."""
        return self.apply_at(X, state, None)

    def apply_at(self, X: Any, state: State, places: Places | None) -> Array | SparseMatrix:
        from scipy import sparse

        n = X.shape[0]
        blocks = []
        stack = np.vstack if isinstance(X, np.ndarray) else sparse.vstack
        padded = stack([X, 0 * X[:1]])
        for offset in self._offsets(state):
            if not any(offset):
                blocks.append(X)
                continue
            # Row −1 is the padding, which stands for a place outside the example.
            rows = np.full(n, -1) if places is None else places.shifted(offset)
            is_outside = rows[:, None] < 0
            blocks += [padded[rows], is_outside.astype(float)]
        return side_by_side(blocks)

    def times_at(self, X: Any, state: State, coef: Array, places: Places | None) -> Array:
        """Shift the products of X with each place's coefficients, in place of X itself."""
        n, width = X.shape
        scores = np.zeros((n, *coef.shape[1:]))
        start = 0
        for offset in self._offsets(state):
            products = X @ coef[start : start + width]
            start += width
            if any(offset):
                # Row −1 is the coefficient of a place outside the example.
                rows = np.full(n, -1) if places is None else places.shifted(offset)
                products = np.concatenate([products, coef[start : start + 1]])[rows]
                start += 1
            scores += products
        return scores
