"""What a kernel is given, and what it tells the compiler."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field

from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix, dense, row_squares, total
from convexlearn.components.base import Component
from convexlearn.components.values import Names, Positive
from convexlearn.errors import SpecError
from convexlearn.kernels import KERNELS
from convexlearn.kernels.pairs import Inner, Pairs, ScaledPairs, Sum

if TYPE_CHECKING:
    from convexlearn.penalties.selection import KernelSelection

T = TypeVar("T")


@dataclass(frozen=True)
class Points:
    """Rows as kernels see them."""

    # Their features, standardised where the spec says so.
    matrix: Array | SparseMatrix
    # The columns that hold strings, trees or graphs.
    texts: dict[str, list[str]]
    # Their positions in the data that they came from.
    rows: Indices
    # From names to columns of `matrix`.
    select: Callable[[Sequence[str]], Indices]
    # What each column of `matrix` was divided by; None where none is standardised.
    deviations: Array | None = None
    # What kernels have worked out from these rows, where they are compared with new ones again and
    # again, as support vectors are. With None, nothing is kept.
    memo: dict[Hashable, Any] | None = field(default=None, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def numbers(self, columns: Sequence[str] | None) -> Array | SparseMatrix:
        """Return the features of these columns, or all the features for None."""
        return self.matrix if columns is None else self.matrix[:, self.select(columns)]

    def deviations_of(self, columns: Sequence[str] | None) -> Entrywise:
        """Return what the `numbers` of these columns were divided by."""
        if self.deviations is None:
            return 1.0
        return self.deviations if columns is None else self.deviations[self.select(columns)]

    def take(self, kept: Indices) -> Points:
        """Return the points at these positions."""
        texts = {name: [cells[i] for i in kept.tolist()] for name, cells in self.texts.items()}
        return replace(self, matrix=self.matrix[kept], texts=texts, rows=self.rows[kept], memo=None)

    def remembered(self, kernel: Kernel, name: str, make: Callable[[], T]) -> T:
        """Return what `make` works out from these rows for a kernel, from any memo."""
        if self.memo is None:
            return make()
        key = repr(kernel), name
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]


class Kernel(Component):
    """A positive semidefinite function k(x, x′), times `scale` after any normalising."""

    columns: Annotated[Names, Field(min_length=1)] | None = None
    normalize: bool = False
    scale: Positive = 1.0

    # Whether it reads its columns as text. Otherwise it takes features.
    takes_text: ClassVar[bool] = False
    # False where nothing but a check of its matrix shows that it is positive semidefinite.
    is_trusted: ClassVar[bool] = True
    # Whether the features are the kernel's values with the training rows.
    is_precomputed: ClassVar[bool] = False
    # Whether it is a sum of kernels whose weights are learnt with the model.
    learns_weights: ClassVar[bool] = False

    @abstractmethod
    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        """Return the values between two sets of rows, before normalising and scaling.

        The right rows are from the training data.
        """

    @abstractmethod
    def plain_diagonal(self, points: Points) -> Array:
        """Return k(x, x) for each row, before normalising and scaling."""

    @abstractmethod
    def plain_formula(self) -> str:
        """Return the formula, before normalising and scaling."""

    def pairs(self, left: Points, right: Points) -> Pairs:
        """Return the kernel matrix between two sets of rows, computed on demand."""
        pairs = self.plain_pairs(left, right)
        if not self.normalize:
            return pairs if self.scale == 1 else ScaledPairs(pairs, self.scale)
        left_factors = _inverse_root(self.plain_diagonal(left))
        right_factors = left_factors
        if right is not left:
            diagonal = right.remembered(self, "diagonal", lambda: self.plain_diagonal(right))
            right_factors = _inverse_root(diagonal)
        return ScaledPairs(pairs, self.scale * left_factors, right_factors)

    def diagonal(self, points: Points) -> Array:
        """Return k(x, x) for each row."""
        plain = self.plain_diagonal(points)
        return self.scale * (np.sign(plain) if self.normalize else plain)

    def formula(self) -> str:
        text = self.plain_formula()
        if self.columns:
            text += f" on {', '.join(self.columns)}"
        if self.normalize:
            text = f"normalised ({text})"
        return text if self.scale == 1 else f"{self.scale:g}·{text}"

    def is_linear(self, select: Callable[[Sequence[str] | None], Indices]) -> bool:
        """Return whether it gives the linear model on all features, which `select` finds by
        name."""
        return False

    def dimension(self, points: Points) -> float:
        """Return an upper bound on the dimension of the feature space."""
        return np.inf

    def leaves(self) -> list[Kernel]:
        """Return the kernels that this one is made of, which are not made of others."""
        return [self]

    def with_leaves(self, change: Callable[[Kernel], Kernel]) -> Kernel:
        """Return the same combination of kernels, with `change` applied to each leaf."""
        return change(self)

    def fitted(self, points: Points, weight: Array) -> Self:
        """Return this leaf with the parameters filled in whose defaults depend on the data."""
        return self

    def selection_penalty(self, strength: float) -> KernelSelection:
        """Return what `l2` at this strength becomes, for a kernel that `learns_weights`."""
        raise NotImplementedError(f"{self.type} has no weights to learn")

    def check(self, text: str) -> None:
        """Raise ValueError, with cause and remedy, if a kernel on text cannot take this cell."""

    def _joined(self, kind: str, other: Any) -> Kernel:
        """Return the "sum" or the "product" of this kernel and another."""
        if not isinstance(other, Kernel):
            raise SpecError("A kernel is no part of the objective. Pass it as `kernel=`.")
        return KERNELS.load(kind)(**dict[str, Any](kernels=[self, other]))

    def __add__(self, other: Kernel) -> Kernel:
        return self._joined("sum", other)

    def __radd__(self, other: Any) -> Kernel:
        """Accept the zero from which Python's `sum` starts."""
        return self if other == 0 else self + other

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Component):
            return self._joined("product", other)
        return self._scaled("scale", other)

    __rmul__ = __mul__


AnyKernel = Annotated[
    Kernel,
    *KERNELS.field(),
    BeforeValidator(lambda k: {"type": "custom", "function": k} if callable(k) else k),
]


def _inverse_root(squares: Array) -> Array:
    """Return 1/√x for each entry, and zero where x is not positive."""
    return 1 / np.sqrt(np.where(squares > 0, squares, np.inf))


class TextKernel(Kernel):
    """A kernel on the cells of text columns. Several columns are summed over."""

    takes_text = True

    @abstractmethod
    def text_pairs(self, left: list[str], right: list[str]) -> Pairs:
        """Return the values between the cells of one column on two sets of rows."""

    @abstractmethod
    def text_diagonal(self, texts: list[str]) -> Array:
        """Return each cell's value with itself."""

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        parts = [self._column_pairs(left, right, column) for column in self.columns or left.texts]
        return parts[0] if len(parts) == 1 else Sum(parts, parts[0].shape)

    def _column_pairs(self, left: Points, right: Points, column: str) -> Pairs:
        return self.text_pairs(left.texts[column], right.texts[column])

    def plain_diagonal(self, points: Points) -> Array:
        return total(self.text_diagonal(points.texts[c]) for c in self.columns or points.texts)


class _Counted(NamedTuple):
    """How often some texts have each of their parts, and how those parts are numbered."""

    counts: Array | SparseMatrix
    vocabulary: dict[Hashable, int]
    codes: dict[Hashable, int]


class CountingKernel(TextKernel):
    """A kernel that counts the pairs of equal parts, one from each input."""

    @abstractmethod
    def parts(self, text: str, codes: dict[Hashable, int]) -> Iterable[Hashable]:
        """Return the parts of one input, with repeats.

        `codes` is shared by all the inputs, to give large parts short names.
        """

    def _counted(self, texts: list[str]) -> _Counted:
        codes: dict[Hashable, int] = {}
        vocabulary: dict[Hashable, int] = {}
        counts = count_matrix([self.parts(text, codes) for text in texts], vocabulary, grow=True)
        if counts.nnz > 0.1 * np.prod(counts.shape, dtype=float):
            counts = counts.toarray()
        return _Counted(counts, vocabulary, codes)

    def _pairs_with(self, left: list[str], right: _Counted) -> Pairs:
        """Return the values between texts and counted ones. Parts that those lack add nothing."""
        codes = right.codes.copy()
        parts = [self.parts(text, codes) for text in left]
        counts = count_matrix(parts, right.vocabulary, grow=False)
        return Inner(
            dense(counts) if isinstance(right.counts, np.ndarray) else counts, right.counts
        )

    def text_pairs(self, left: list[str], right: list[str]) -> Pairs:
        counted = self._counted(right)
        if left is right:
            return Inner(counted.counts, counted.counts)
        return self._pairs_with(left, counted)

    def _column_pairs(self, left: Points, right: Points, column: str) -> Pairs:
        if right.memo is None:
            return super()._column_pairs(left, right, column)
        count = partial(self._counted, right.texts[column])
        return self._pairs_with(
            left.texts[column], right.remembered(self, f"counts of {column}", count)
        )

    def text_diagonal(self, texts: list[str]) -> Array:
        return row_squares(self._counted(texts).counts)


def count_matrix(
    rows: Iterable[Iterable[Hashable]], vocabulary: dict[Any, int], grow: bool
) -> SparseMatrix:
    """Return how often each row holds each item, in the column that `vocabulary` gives it.

    A new item is added to the vocabulary if `grow` is set, and is otherwise ignored.
    """
    from scipy import sparse

    columns: list[int] = []
    values: list[int] = []
    ends = [0]
    for row in rows:
        counted = Counter(row if grow else filter(vocabulary.__contains__, row))
        columns += [vocabulary.setdefault(item, len(vocabulary)) for item in counted]
        values += counted.values()
        ends.append(len(columns))
    csr_arrays = np.array(values, float), np.array(columns, np.intp), np.array(ends)
    return sparse.csr_array(csr_arrays, shape=(len(ends) - 1, len(vocabulary))).sorted_indices()
