"""Features of the items of a structure: a word's form, and what the neighbours have."""

import re
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array, SparseMatrix, side_by_side
from convexlearn.components.values import Count
from convexlearn.data.labels import composed
from convexlearn.data.places import Places
from convexlearn.errors import SpecError
from convexlearn.expansions.base import Counting, Expansion, Feature, FitContext, State, TermCounts
from convexlearn.kernels.base import count_matrix

_Short = Annotated[Count, Field(le=20)]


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

    def _traits(self, text: str) -> list[str]:
        lower = text.lower()
        traits = [f"word={lower}"] * self.word
        traits += [f"prefix={lower[:k]}" for k in range(1, min(self.prefixes, len(lower)) + 1)]
        traits += [f"suffix={lower[-k:]}" for k in range(1, min(self.suffixes, len(lower)) + 1)]
        if self.case:
            cases = {"lower": text.islower(), "title": text.istitle(), "upper": text.isupper()}
            traits.append(f"case={next(filter(cases.get, cases), 'other')}")
        if self.shape:
            kinds = (
                "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c
                for c in text
            )
            traits.append("shape=" + re.sub(r"(.)\1+", r"\1", "".join(kinds)))
        return traits

    def _counts(self, texts: list[str], places: dict[str, int], grow: bool) -> SparseMatrix:
        distinct: dict[str, int] = {}
        codes = [distinct.setdefault(text, len(distinct)) for text in texts]
        return count_matrix(map(self._traits, distinct), places, grow)[np.array(codes)]

    def present(self, texts: list[str], places: dict[str, int]) -> SparseMatrix:
        return self._counts(list(map(composed, texts)), places, True)

    def state_of(self, columns: list[TermCounts], setting: FitContext) -> State:
        fitted = []
        for counts, each in zip(columns, setting.inputs, strict=True):
            fitted.append(sorted(t for t, rows in counts.rows.items() if rows >= self.min_rows))
            if not fitted[-1]:
                raise SpecError(f"The column {each.name!r} gives no features. Lower `min_rows`.")
        setting.reserve(sum(map(len, fitted)), filled=0.0)
        return {"traits": fitted, "composes": True}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        pairs = zip(inputs, state["traits"], strict=True)
        return [Feature(f"{c.name}:{trait}", c.sources) for c, its in pairs for trait in its]

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        # Models of formats 1 and 2 tell the Unicode forms of a word apart.
        if state.get("composes"):
            X = [list(map(composed, texts)) for texts in X]
        places = ({trait: j for j, trait in enumerate(its)} for its in state["traits"])
        return side_by_side([self._counts(*pair, False) for pair in zip(X, places, strict=True)])


class Window(Expansion):
    """The inputs of the items up to `size` before and after, or in a grid the square around, and
    for each such place whether it is outside the example."""

    type: Literal["window"] = "window"
    size: Annotated[Count, Field(ge=1, le=50)] = 1
    positional = ("size",)
    learns = "shape"

    def _offsets(self, state: State) -> list[tuple[int, ...]]:
        if state["dimensions"] not in (1, 2):
            raise ValueError("neither a line nor a grid")
        return list(product(range(-self.size, self.size + 1), repeat=state["dimensions"]))

    def fit(self, X: Any, setting: FitContext) -> State:
        if setting.places is None:
            raise SpecError(
                "A window needs items in order. Use a structure, such as `outputs.type: sequence`; "
                "with `pairs: none` its items are still labelled one by one."
            )
        state = {"dimensions": setting.places.coordinates.shape[1]}
        filled = 1.5 * X.size / np.prod(X.shape, dtype=float)
        setting.reserve((X.shape[1] + 1) * len(self._offsets(state)), min(filled, 1.0))
        return state

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        found = []
        first = inputs[0]
        for offset in self._offsets(state):
            place = f"[{', '.join(f'{step:+}' if step else '0' for step in offset)}]"
            found += [Feature(each.name + place, each.sources) for each in inputs]
            found += [Feature(f"outside({first.sources[0]}){place}", first.sources)] * any(offset)
        return found

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        """With no places, every row is alone."""
        return self.apply_at(X, state, None)

    def apply_at(self, X: Any, state: State, places: Places | None) -> Array | SparseMatrix:
        from scipy import sparse

        n = X.shape[0]
        blocks = []
        stack = np.vstack if isinstance(X, np.ndarray) else sparse.vstack
        padded = stack([X, 0 * X[:1]])
        for offset in self._offsets(state):
            rows = np.full(n, -1) if places is None else places.shifted(offset)
            blocks += [padded[rows], 1.0 * (rows[:, None] < 0)] if any(offset) else [X]
        return side_by_side(blocks)
