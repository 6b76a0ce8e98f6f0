"""All of a model's features: their names, how to find them, and their values on any rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convexlearn.arrays import (
    LEAST_SPARSE_ENTRIES,
    Array,
    Indices,
    Mask,
    SparseMatrix,
    is_large_and_sparse,
    side_by_side,
    total,
)
from convexlearn.coded_matrix import CodedMatrix, coded_side_by_side, written_out
from convexlearn.data import Table, label_text
from convexlearn.data.labels import composed
from convexlearn.data.places import Places
from convexlearn.errors import DataError, SpecError, listing, suggest
from convexlearn.expansions.base import BoostedExpansion, Expansion, State
from convexlearn.expansions.working_basis import without_noise
from convexlearn.features.columns import Columns, standardised
from convexlearn.features.crossed import Crossed
from convexlearn.features.expanded import Expanded, read_texts
from convexlearn.features.operators import LEAST_COMPILED
from convexlearn.kernels.base import Kernel, Points

FeaturePart: TypeAlias = Columns | Expanded | Crossed
# In place of a feature's position: a baseline level, whose coefficient is fixed at zero.
LEFT_OUT = -1
# With fewer entries than this, a fit on a dense matrix is done before numba would have loaded.
_LEAST_CODED_ENTRIES = 2 * LEAST_SPARSE_ENTRIES


class ChangeOfUnits(NamedTuple):
    """Coefficients w become matrix·w, and the intercept grows by constant·w."""

    matrix: SparseMatrix
    constant: Array


@dataclass(frozen=True)
class Features:
    """The fitted blocks of features side by side, with any columns that a kernel reads as text."""

    parts: list[FeaturePart]
    # The columns that a kernel reads as text.
    texts: list[str] = field(default_factory=list)
    # How many columns the training data had, if it was an array and they had no names.
    array_width: int | None = None
    # If it was a LIBSVM file, the index of its first column.
    first_index: int | None = None
    # Whether kernels see equal Unicode texts as equal. Those of model formats 1 and 2 do not.
    composes: bool = True
    # Whether they were fitted on one fold, which may lack a level that the spec names.
    is_fold: bool = False

    @cached_property
    def columns(self) -> list[str]:
        named = (column for part in self.parts for column in part.columns)
        return list(dict.fromkeys([*named, *self.texts]))

    @cached_property
    def names(self) -> list[str]:
        return list(chain.from_iterable(part.names for part in self.parts))

    @cached_property
    def spans(self) -> list[slice]:
        """The positions of each part's features."""
        ends = np.cumsum([0, *(len(part.names) for part in self.parts)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def sources(self) -> list[tuple[str, ...]]:
        """For each feature, the columns that it is made from."""
        if self.are_columns:
            return list(zip(self.names))
        return [each.sources for part in self.parts for each in part.features]

    def _per_feature(self, key: str, default: float) -> Array | None:
        """Return the parts' "means" or "deviations" in one array, or None if no block has any."""
        scaled = [part.inputs if isinstance(part, Expanded) else part for part in self.parts]
        if all(getattr(each, key) is None for each in scaled):
            return None
        by_part = []
        for part in self.parts:
            values = getattr(part, key, None)
            by_part.append(np.full(len(part.names), default) if values is None else values)
        return np.concatenate(by_part)

    @cached_property
    def deviations(self) -> Array | None:
        """What each feature is divided by for the regularizers, if any block is standardised.

        An expansion's inputs are standardised before it, so its features have ones.
        """
        return self._per_feature("deviations", 1.0)

    @cached_property
    def means(self) -> Array | None:
        return self._per_feature("means", 0.0)

    def change_of_units(self, back: bool = False) -> ChangeOfUnits | None:
        """Return the change from the fitted coefficients to those in the columns' own units.

        They differ only for a polynomial of standardised columns, and in a working basis.
        """
        return self._whole_change(lambda part: part.change_of_units(back))

    def change_for_regularizers(self) -> ChangeOfUnits | None:
        """Return the change from the fitted coefficients to those that regularizers must see."""
        return self._whole_change(Expanded.change_for_regularizers)

    def stated(self, coef: Array, in_own_units: bool = False) -> Array:
        """Return the stated features' coefficients, with the zeros that a penalty's kink makes."""
        converted = coef
        for part, span in zip(self.parts, self.spans, strict=True):
            if not isinstance(part, Expanded):
                continue
            change = part.change_of_units(False) if in_own_units else part.change_to_stated()
            if change is None:
                continue
            if converted is coef:
                converted = coef.copy()
            if part.has_mixed_kinks:
                converted[span] = without_noise(change[:-1], coef[span])
            else:
                converted[span] = change[:-1] @ coef[span]
        return converted

    def _whole_change(self, of: Callable[[Expanded], SparseMatrix | None]) -> ChangeOfUnits | None:
        """Return the changes of all the blocks as one, or None if no block has any."""
        changes = [of(part) if isinstance(part, Expanded) else None for part in self.parts]
        if all(change is None for change in changes):
            return None
        from scipy import sparse

        widths = (len(part.names) for part in self.parts)
        blocks = [
            sparse.eye_array(p + 1, p, format="csr") if change is None else change
            for change, p in zip(changes, widths, strict=True)
        ]
        matrix = sparse.block_diag([block[:-1] for block in blocks], format="csr")
        constant = np.concatenate([block[[-1]].toarray()[0] for block in blocks])
        return ChangeOfUnits(matrix, constant)

    @property
    def has_expansions(self) -> bool:
        return any(isinstance(part, Expanded) for part in self.parts)

    @cached_property
    def has_working_basis(self) -> bool:
        return any(isinstance(part, Expanded) and part.basis for part in self.parts)

    @cached_property
    def are_mixed_for_regularizers(self) -> Mask:
        """For each feature, whether regularizers see its block through a change of basis."""
        return self._in_blocks(lambda part: part.change_for_regularizers() is not None)

    @cached_property
    def have_mixed_kinks(self) -> Mask:
        """For each feature, whether a term with kinks sees its block through a change of basis."""
        return self._in_blocks(lambda part: part.has_mixed_kinks)

    def _in_blocks(self, is_chosen: Callable[[Expanded], bool]) -> Mask:
        chosen = [isinstance(part, Expanded) and is_chosen(part) for part in self.parts]
        return np.repeat(np.array(chosen, bool), [len(part.names) for part in self.parts])

    @cached_property
    def _by_column(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {c: [] for part in self.parts for c in part.columns}
        for position, sources in enumerate(self.sources):
            for source in sources:
                positions[source].append(position)
        return positions

    @cached_property
    def terms(self) -> dict[str, list[int]]:
        """The positions of the products that `by` makes, by their columns' names, as in "a:b"."""
        positions: dict[str, list[int]] = {}
        for part, span in zip(self.parts, self.spans, strict=True):
            for position in range(span.start, span.stop) if isinstance(part, Crossed) else ():
                if len(sources := self.sources[position]) > 1:
                    positions.setdefault(":".join(sources), []).append(position)
        return positions

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def are_columns(self) -> bool:
        """Whether every feature is a column of its own."""
        return all(isinstance(part, Columns) and part.are_as_given for part in self.parts)

    @cached_property
    def level_encoders(self) -> dict[str, Columns]:
        """What holds the levels of each category whose indicators are among the features."""
        encoders: dict[str, Columns] = {}
        for part in self.parts:
            if isinstance(part, Columns):
                encoders |= dict.fromkeys(part.levels, part)
            elif isinstance(part, Expanded) and all(step.keeps_levels for step in part.steps):
                encoders |= dict.fromkeys(part.inputs.levels, part.inputs)
        return encoders

    @cached_property
    def level_positions(self) -> dict[str, Indices]:
        """For each of those categories, every level's position among the features."""
        return {
            column: np.array(
                [self._by_name.get(name, LEFT_OUT) for name in encoder.level_names(column)], np.intp
            )
            for column, encoder in self.level_encoders.items()
        }

    @property
    def with_splines(self) -> list[str]:
        """The numeric columns whose features are B-splines, which sum to one as levels do."""
        return [
            column
            for part in self.parts
            if isinstance(part, Expanded) and ends_in_bsplines(part.steps)
            for column in part.columns
            if column not in part.inputs.levels
        ]

    def column_with_baseline(self, name: str) -> str | None:
        """Return the column whose baseline level has this name, if any has."""
        for column, encoder in self.level_encoders.items():
            baseline = encoder.baseline(column)
            if baseline is None:
                continue
            if name == f"{column}={label_text(encoder.levels[column][baseline])}":
                return column
        return None

    def with_baselines(self, chosen: Indices) -> Indices:
        """Return these positions with `LEFT_OUT` where each one's baseline level would be."""
        for positions in self.level_positions.values():
            places = np.flatnonzero(np.isin(chosen, positions[positions != LEFT_OUT]))
            if len(places) and len(places) == len(positions) - 1:
                chosen = np.insert(chosen, places[0] + positions.argmin(), LEFT_OUT)
        return chosen

    def spelling(self, name: str) -> str:
        """Return the exact name of the column or feature that the user means."""
        for spelling in (name, f"x{name}"):
            if spelling in self._by_column or spelling in self._by_name:
                return spelling
        for term in self.terms:
            if sorted(term.split(":")) == sorted(name.split(":")):
                return term
        known = [*(self._by_column | self._by_name | self.terms)]
        alike = [other for other in known if other.casefold() == name.strip().casefold()]
        if len(alike) == 1:
            return alike[0]
        if self.column_with_baseline(name) is not None:
            raise SpecError(
                f"{name!r} is the baseline level, which has no coefficient: the others are "
                "measured from it. Name another level, or give its block another `reference`."
            )
        raise SpecError(f"There is no feature {name!r}. {suggest(name, known)}")

    def _find(self, name: str, narrow: bool) -> list[int]:
        if name.endswith("^1") and name not in self._by_name and name not in self._by_column:
            name = name.removesuffix("^1")
            narrow = True
        name = self.spelling(name)
        if name in self._by_column and not (narrow and name in self._by_name):
            return self._by_column[name]
        if name in self.terms and not (narrow and name in self._by_name):
            return self.terms[name]
        return [self._by_name[name]]

    def select(self, names: Sequence[str] | None, narrow: bool = False) -> Indices:
        """Return the positions of the named features, or of all if `names` is None.

        A column's name stands for all that is made from it, and "a:b" for all the products of those
        columns. If `narrow`, either stands for the one feature of that name where there is one.
        """
        if names is None:
            return np.arange(len(self.names))
        if self.are_columns and all(map(self._by_name.__contains__, names)):
            return np.fromiter(map(self._by_name.__getitem__, dict.fromkeys(names)), np.intp)
        chosen = dict.fromkeys(index for name in names for index in self._find(name, narrow))
        return np.fromiter(chosen, np.intp)

    def by_source(self, chosen: Indices) -> list[Indices]:
        """Return the chosen positions in groups that are made from the same columns."""
        groups: dict[tuple[str, ...], list[int]] = {}
        for position in np.sort(chosen).tolist():
            groups.setdefault(self.sources[position], []).append(position)
        return list(map(np.array, groups.values()))

    @cached_property
    def by_position(self) -> tuple[str, ...]:
        """The names that the columns of an array are taken to have, in order."""
        first = self.first_index or 0
        numbered = (f"x{first + j}" for j in range(self.array_width or 0))
        return tuple(numbered if self.array_width else self.columns)

    def aligned(self, table: Table) -> Table:
        """Return the table with its columns named as in training.

        Where either side has no names, the order decides.
        """
        if not self.columns or (table.array_width is None and self.array_width is None):
            return table
        trained = self.by_position
        if table.first_index is not None:
            table = self._as_wide(table)
        elif self._is_matched_by_name(table):
            return table
        width = table.array_width or len(table.names)
        if width != len(trained):
            raise DataError(
                f"{table.source} has {width} columns, but the model takes {len(trained)}, "
                f"and uses {listing(self.columns)}. Give the same columns, in the same order."
            )
        if table.names[:width] == trained:
            return table
        others = (name + "_" if name in trained else name for name in table.names[width:])
        return table.renamed([*trained, *others])

    def _is_matched_by_name(self, table: Table) -> bool:
        has_names = None in (self.array_width, table.array_width) and not table.positional
        return has_names and all(map(table.has, self.columns))

    def _as_wide(self, table: Table) -> Table:
        """Return a LIBSVM table at training's width. It shows no zero columns at its ends."""
        width = len(self.by_position)
        file_width = table.array_width or 0
        first = table.first_index
        if (file_width, first) == (width, self.first_index):
            return table
        shift = int((first, self.first_index) == (1, 0))
        if (first, self.first_index) == (0, 1):
            table.warn(
                f"{table.source} numbers its features from 0, and training's file from 1. Index k "
                "is taken for training's k + 1."
            )
        elif first == 1 and self.first_index is None and file_width < width:
            table.warn(f"{table.source} has no index 0, so 1 is taken for {self.by_position[0]!r}.")
        if file_width + shift > width:
            if self.array_width is None:
                return table
            warning = (
                f"{table.source} has {file_width + shift - width:,} feature(s) after the last of "
                "training's. They are ignored."
            )
            if shift:
                warning += " Training numbered its features from 0: check that this file does."
            table.warn(warning)
        return table.resized(width, shift)

    def matrix(self, table: Table, keeps_codes: bool = False) -> Any:
        """Return the features of these rows, as `joined` chooses to hold them."""
        table = self.aligned(table)
        matrices = [
            part.read(table) if isinstance(part, Columns) else part.matrix(table)
            for part in self.parts
        ]
        return joined(matrices, table.n_rows, keeps_codes)

    def read(self, table: Table) -> Unexpanded | Array | SparseMatrix | CodedMatrix:
        """Return these rows' features or, if those could be large, what multiplies like them."""
        if not self.parts or (table.places and not self.has_expansions):
            return self.matrix(table)
        if len(self.parts) == 1 and isinstance(self.parts[0], Columns):
            return self.parts[0].read(self.aligned(table))
        inputs = [part.read(self.aligned(table)) for part in self.parts]
        return Unexpanded(self, inputs, table.places)

    @cached_property
    def generated(self) -> int | None:
        """The position of the part that ends in an expansion for boosting, if one does."""
        parts = ((j, part) for j, part in enumerate(self.parts) if isinstance(part, Expanded))
        return next((j for j, part in parts if isinstance(part.steps[-1], BoostedExpansion)), None)

    def generated_state(self) -> State:
        """Return the state of the expansion for boosting: the features found so far."""
        part = self.parts[self.generated or 0]
        assert isinstance(part, Expanded)
        return part.states[-1]

    def with_generated(self, state: State) -> tuple[Features, int]:
        """Return the features with those that boosting has found, and the position of the first."""
        parts = self.parts.copy()
        j = self.generated
        assert j is not None
        part = parts[j]
        assert isinstance(part, Expanded)
        parts[j] = replace(part, states=[*part.states[:-1], state])
        return replace(self, parts=parts), self.spans[j].start

    def points(self, table: Table, kernel: Kernel, matrix: Array | None = None) -> Points:
        """Return these rows as the kernel sees them. `matrix` is their features, if at hand."""
        matrix = self.matrix(table) if matrix is None else matrix
        table = self.aligned(table)
        leaves = [leaf for leaf in kernel.leaves() if leaf.takes_text]
        texts = {}
        for column in self.texts:
            checks = (leaf.check for leaf in leaves if column in (leaf.columns or ()))
            texts[column] = read_texts(table, column, *checks)
        if self.composes:
            texts = {column: list(map(composed, cells)) for column, cells in texts.items()}
        matrix = standardised(matrix, self.means, self.deviations)
        return Points(matrix, texts, table.positions(), self.select, self.deviations)


@dataclass(frozen=True)
class Unexpanded:
    """Some rows' inputs to each part, which are expanded a few at a time for a product."""

    features: Features
    inputs: list[Any]
    places: Places | None = None

    def __matmul__(self, coef: Array) -> Array:
        each = zip(self.features.parts, self.inputs, self.features.spans, strict=True)
        return total(part.times(X, coef[span], self.places) for part, X, span in each)


def ends_in_bsplines(steps: Sequence[Expansion]) -> bool:
    """Return whether the last of these steps gives B-splines, which sum to one."""
    return steps[-1].is_bspline


def joined(
    matrices: list[Array | SparseMatrix | CodedMatrix], n_rows: int, keeps_codes: bool
) -> Array | SparseMatrix | CodedMatrix:
    """Return the matrices side by side. A single dense or sparse one is not copied.

    If it `keeps_codes`, categories stay codes where that makes a fit faster.
    """
    if keeps_codes and _gains_from_codes(matrices, n_rows):
        return coded_side_by_side(matrices)
    written = list(map(written_out, matrices))
    return written[0] if len(written) == 1 else side_by_side(written or [np.zeros((n_rows, 0))])


def _gains_from_codes(matrices: list[Array | SparseMatrix | CodedMatrix], n_rows: int) -> bool:
    """Return whether the features are large, mostly indicators, and not mostly a sparse block."""
    if not any(isinstance(matrix, CodedMatrix) for matrix in matrices):
        return False
    parts = list(map(CodedMatrix.of, matrices))
    entries = n_rows * sum(part.shape[1] for part in parts)
    stored = sum(part.size for part in parts)
    in_sparse = sum(part.sparse.values.size for part in parts if part.sparse is not None)
    if stored < LEAST_COMPILED or 2 * in_sparse > stored:
        return False
    is_mostly_zero = is_large_and_sparse(stored, entries)
    return is_mostly_zero or (entries >= _LEAST_CODED_ENTRIES and 2 * stored <= entries)
