"""What an expansion is given, and what it tells the compiler.

Fitting gives a state, of plain data and arrays, which the model file keeps.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.components.base import Component
from convexlearn.components.values import Count
from convexlearn.data.places import Places
from convexlearn.errors import SpecError
from convexlearn.expansions.working_basis import BasisChange, Demand
from convexlearn.kernels.pairs import Pairs

State: TypeAlias = dict[str, Any]
MOST_FEATURES = 5_000_000
# A fit holds its features about this many times over.
_COPIES = 3
Width = Annotated[Count, Field(ge=1, le=MOST_FEATURES)]


class Feature(NamedTuple):
    """A feature's name, and where it comes from."""

    name: str
    # The columns of the data that it depends on.
    sources: tuple[str, ...]
    # Whether it is one level of a categorical column.
    is_level: bool = False


@dataclass(frozen=True)
class FitContext:
    """All that fitting needs beside the training rows."""

    inputs: list[Feature]
    weight: Array
    random: np.random.Generator
    # The columns that are to lose a feature which only duplicates the intercept.
    baselines: frozenset[str]
    # In bytes.
    memory_budget: float
    places: Places | None = None
    # Where the inputs are standardised columns, what was taken from each and what divided it.
    means: Array | None = None
    deviations: Array | None = None
    # Whether the rows are one fold's, whose range may not hold every listed knot.
    is_fold: bool = False

    def standardised(self, index: int, values: Array) -> Array:
        """Return these values of one input's column as the expansion receives them."""
        centred = values if self.means is None else values - self.means[index]
        return centred if self.deviations is None else centred / self.deviations[index]

    def in_own_units(self, index: int, value: float) -> float:
        """Return the value of one input's column that the expansion receives as `value`."""
        scaled = value if self.deviations is None else value * self.deviations[index]
        return scaled if self.means is None else scaled + self.means[index]

    def reserve(self, width: float, density: float = 1.0) -> None:
        """Refuse this many features, with this fraction of nonzeros, if they would not fit."""
        needed = 8.0 * _COPIES * len(self.weight) * width * density
        if width > MOST_FEATURES:
            count = f"{width:,.0f}" if width < 1e15 else f"{width:.0e}"
            raise SpecError(f"It gives {count} features, over {MOST_FEATURES:,}. Use fewer.")
        if needed > self.memory_budget:
            raise SpecError(
                f"Its {width:,.0f} features would take {needed / 1e9:,.2g} GB to fit on "
                f"{len(self.weight):,} rows, and `solve.memory` allows "
                f"{self.memory_budget / 1e9:g} GB. "
                "Raise that, or use fewer features or a `kernel`."
            )


class Pieces(NamedTuple):
    """Functions of one input that are polynomials of this degree between these points."""

    breaks: Array
    degree: int


class Expansion(Component):
    """A map from a block's inputs to its features, which is fitted on the training rows.

    X is a matrix of inputs, dense or sparse, or for one that `takes_text` a list of columns.
    """

    takes_text: ClassVar[bool] = False
    # Whether indicators among its inputs are among its features too.
    keeps_levels: ClassVar[bool] = False
    # Whether it only asks for its columns to be read in another way, such as categories.
    is_reading: ClassVar[bool] = False
    # Whether it only passes on its inputs, from each row and from the row's neighbours.
    only_shifts: ClassVar[bool] = False
    # Whether its features are monomials of its inputs.
    is_polynomial: ClassVar[bool] = False
    # Whether, as a block's only step, it takes a `CodedMatrix`. It may then return one.
    takes_codes: ClassVar[bool] = False
    # What fitting takes from the training rows. All but the rows themselves add up over parts.
    learns: ClassVar[Literal["shape", "moments", "quantiles", "counts", "rows"]] = "rows"

    @property
    def needs_own_units(self) -> bool:
        """Whether it takes its inputs in their own units, even from a standardised block."""
        return False

    @property
    def is_bspline(self) -> bool:
        """Whether its features are B-splines, which for each input sum to one."""
        return False

    @abstractmethod
    def fit(self, X: Any, context: FitContext) -> State:
        """Return the state that the training rows decide."""

    @abstractmethod
    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        """Return the features that it makes of these inputs."""

    @abstractmethod
    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        """Return the matrix of the features of these rows."""

    def with_lookups(self, state: State) -> State:
        """Return the state with what `apply` would otherwise work out at every call."""
        return state

    def apply_at(self, X: Any, state: State, places: Places | None) -> Array | SparseMatrix:
        """Return the features of rows at these places, for one that looks at neighbours too."""
        return self.apply(X, state)

    def times(self, X: Any, state: State, coef: Array) -> Array:
        """Return the features times `coef`, computing them a few rows at a time."""
        if self.takes_text:
            return self.apply(X, state) @ coef
        step = max(2**22 // max(len(coef), 1), 1)
        parts = [self.apply(X[i : i + step], state) @ coef for i in range(0, X.shape[0], step)]
        return np.concatenate(parts)

    def times_at(self, X: Any, state: State, coef: Array, places: Places | None) -> Array:
        """Return the features of rows at these places, times `coef`."""
        return self.times(X, state, coef)

    def some_input(self, width: int, state: State) -> Any:
        """Return one row of this width that it can take, on which a saved state can be tried."""
        return [[""]] * width if self.takes_text else np.zeros((1, width))

    def check(self, text: str) -> None:
        """Raise ValueError, with cause and remedy, if it cannot take this text."""

    def pieces(self, state: State, index: int) -> Pieces | None:
        """Return how the features depend on one input, or None if that is not known.

        Pieces of degree zero are steps.
        """
        return None


class Powers(Expansion):
    """An expansion whose stated features may be so ill conditioned that they need a working basis.

    The state then has a `basis`, and `apply` gives the working features. The basis follows from its
    anchors, which are plain data that the training rows decide.
    """

    @abstractmethod
    def anchors(
        self,
        state: State,
        inputs: list[Feature],
        values_of: Callable[[list[int]], list[Array]],
        limit: float,
    ) -> list[Any]:
        """Return an anchor for each input whose features magnify rounding over `limit` times."""

    @abstractmethod
    def change(self, state: State, anchors: list[Any], demand: Demand) -> BasisChange | None:
        """Return the exact change of basis, or None if it is too large. Needs `long_decimals`."""


class TermCounts(NamedTuple):
    """A text column's total weight, and how many rows and how much weight have each term."""

    weight: float
    rows: Counter[str]
    weights: Counter[str]


class Counting(Expansion):
    """An expansion whose features are the terms that texts contain."""

    takes_text = True
    learns = "counts"

    @abstractmethod
    def presence(self, texts: list[str], vocabulary: dict[str, int]) -> SparseMatrix:
        """Return whether each row has each term. New terms are added to the vocabulary."""

    @abstractmethod
    def state_from(self, columns: list[TermCounts], context: FitContext) -> State:
        """Return the state, given the counts of each column over all the training rows."""

    @abstractmethod
    def terms_of(self, state: State) -> list[list[str]]:
        """Return each column's terms, in the order of their features."""

    def with_lookups(self, state: State) -> State:
        if "vocabularies" in state:
            return state
        positions = [{term: j for j, term in enumerate(terms)} for terms in self.terms_of(state)]
        return state | {"vocabularies": positions}

    def counts(self, X: Any, weight: Array) -> list[TermCounts]:
        """Return the counts of each column on these rows."""
        columns = []
        for texts in X:
            vocabulary: dict[str, int] = {}
            presence = self.presence(texts, vocabulary)
            rows = dict(zip(vocabulary, presence.sum(axis=0).tolist(), strict=False))
            weights = dict(zip(vocabulary, (weight @ presence).tolist(), strict=False))
            columns.append(TermCounts(weight.sum(), Counter(rows), Counter(weights)))
        return columns

    def from_counts(self, parts: list[list[TermCounts]], context: FitContext) -> State:
        """Return the state, given the counts of each partition. Those of the first are changed."""
        columns = []
        for first, *rest in zip(*parts, strict=True):
            for each in rest:
                first.rows.update(each.rows)
                first.weights.update(each.weights)
            columns.append(first._replace(weight=first.weight + sum(e.weight for e in rest)))
        return self.state_from(columns, context)

    def fit(self, X: Any, context: FitContext) -> State:
        return self.state_from(self.counts(X, context.weight), context)


class Learner(ABC):
    """A supply of features for boosting, numbered from zero, on the training rows. The edge of a
    feature h against a matrix G, which has a column for each output, is h′G."""

    # Whether it knows all its features from the start.
    is_exact = False

    @property
    @abstractmethod
    def count(self) -> int:
        """How many features it knows."""

    @abstractmethod
    def edges(self, G: Array) -> Array:
        """Return the edges of all the features that it knows."""

    @abstractmethod
    def columns(self, chosen: Indices) -> Array:
        """Return the values of the chosen features on the training rows."""

    @abstractmethod
    def state(self, chosen: Indices) -> State:
        """Return the state of the expansion that has only the chosen features."""

    def search(self, G: Array) -> None:  # noqa: B027
        """Look for new features with large edges."""

    def adopt(self, state: State) -> None:  # noqa: B027
        """Add the features of this state to those that it knows."""

    def promising(self, sizes: Array) -> Array:
        """Return these sizes of edges, with zero for a feature that resembles a better one."""
        return sizes

    def pairs(self) -> Pairs:
        """Return the inner products between rows over all the features. It must be exact."""
        raise NotImplementedError


class BoostedExpansion(Expansion):
    """Features that are too many to write out, so that boosting finds those that help."""

    rounds: Width | None = None

    @abstractmethod
    def learner(self, X: Any, context: FitContext) -> Learner:
        """Return the supply of its features on these training rows."""


def all_sources(inputs: Sequence[Feature]) -> tuple[str, ...]:
    """Return the columns that any of these inputs depends on, each once and in order."""
    return tuple(dict.fromkeys(source for each in inputs for source in each.sources))


def numbered(stem: str, count: int, inputs: Sequence[Feature]) -> list[Feature]:
    """Return features that each depend on all the inputs, named like rbf3(a, b)."""
    sources = all_sources(inputs)
    shown = ", ".join(sources) if len(sources) <= 3 else f"{sources[0]}, …, {sources[-1]}"
    return [Feature(f"{stem}{j + 1}({shown})", sources) for j in range(count)]


def short_numbers(values: Sequence[float]) -> list[str]:
    """Return the numbers as text, with as few digits, from six on, as tell them apart."""
    for digits in (6, 9, 12):
        texts = [f"{value:.{digits}g}" for value in values]
        if len(set(texts)) == len(texts):
            return texts
    return list(map(repr, values))
