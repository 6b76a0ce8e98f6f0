"""Which categories leave a level out.

A category's indicators sum to one. Where the intercept or another category supplies that constant
too, all its coefficients can shift by one amount and leave the scores as they are. Unless a penalty
resists that shift they are not identified, and the reference level's is fixed at zero.
"""

from collections.abc import Iterable

import numpy as np

from convexlearn.errors import SpecError
from convexlearn.features.fitted import Features
from convexlearn.penalties.base import OnCoefficients, Regularizer
from convexlearn.spec.spec import Spec


class Baselines:
    """The choice of which columns leave a feature out, made for one column after another.

    The order matters, since without an intercept the first keeps all. `unweighted` are the columns
    whose penalties all have weight zero. `is_of_format_2` asks for the layout of model formats 1
    and 2, in which any mention by a regularizer keeps every level.
    """

    def __init__(
        self, spec: Spec, unweighted: frozenset[str] = frozenset(), is_of_format_2: bool = False
    ) -> None:
        self._spec = spec
        self._unweighted = unweighted
        self._is_of_format_2 = is_of_format_2
        self.has_constant = spec.absorbs_constant

    def leaves_out(self, columns: list[str], sums_to_one: bool) -> bool:
        """Return whether each of these columns is to lose a feature that the constant duplicates.

        If not, and their features are free and sum to one, they supply the constant from now on.
        """
        if not all(self.is_free(column) for column in columns):
            return False
        had_constant = self.has_constant
        # The features of a structure's edges have coefficients under another name.
        self.has_constant |= sums_to_one and not self._spec.structure
        return had_constant

    def is_free_product(self, columns: list[str]) -> bool:
        """Return whether the same holds for these columns' product, which `a:b` may name."""
        term = sorted(column.casefold() for column in columns)
        acting = [each for each in self._spec.regularizer if each.strength > 0 and each.sees_shifts]
        names = (name for each in acting for name in each.covered() or ())
        is_named = any(sorted(name.casefold().split(":")) == term for name in names)
        return not is_named and all(map(self.is_free, columns))

    def _covered(self, term: OnCoefficients) -> list[str] | None:
        """Return the names that a term covers, without those of single products."""
        names = term.covered()
        by = [name for block in self._spec.features or () for name in block.by_columns]
        if names is None or not by:
            return names
        return [name for name in names if not any(c in name.partition(":")[2] for c in by)]

    def is_free(self, column: str) -> bool:
        """Return whether nothing resists a shift of all the column's coefficients."""
        spec = self._spec
        covered = self._covered
        if spec.kernel is not None and spec.kernel.type != "linear":
            return False
        covering = [each for each in spec.regularizer if _mentions(covered(each), column)]
        if self._is_of_format_2:
            return spec.intercept and not covering
        acting = [each for each in covering if each.strength > 0]
        if column in self._unweighted:
            acting = [each for each in acting if not each.sees_shifts]
        if any(each.sees_shifts for each in acting):
            return False
        if any(each.sees_shifts and _names_a_level(covered(each), column) for each in covering):
            return False
        # Beside an intercept, the constraints on an unpenalised category are on its contrasts.
        if spec.absorbs_constant and not acting:
            return True
        return not any(
            each.sees_shifts and _mentions(covered(each), column) for each in spec.constraints
        )


def compared_columns(spec: Spec, columns: list[str]) -> frozenset[str]:
    """Return those of the columns whose neighbouring levels some term of the spec compares."""
    comparing = [each for each in [*spec.regularizer, *spec.constraints] if not each.sees_shifts]
    covered = [_with_factors(each.covered()) for each in comparing]
    return frozenset(c for names in covered for c in columns if _mentions(names, c))


def _with_factors(names: list[str] | None) -> list[str] | None:
    """Return the names, and the factors of any that is a product."""
    return names and [*names, *(part for name in names if ":" in name for part in name.split(":"))]


def unweighted_columns(spec: Spec, features: Features) -> frozenset[str]:
    """Return the columns that keep a feature too many, because their `weights` are all zero."""
    weighted = [each for each in spec.regularizer if each.has_zero_weights]
    if not weighted or features.are_columns:
        return frozenset()
    is_penalised = np.zeros(len(features.names), bool)
    for each in spec.regularizer:
        if each.strength > 0 and each.sees_shifts:
            try:
                is_penalised[each.penalised(features)] = True
            except SpecError:
                # Compiling the regularizer reports this, or knows further names.
                return frozenset()
    unweighted = [
        column
        for column, positions in features.level_positions.items()
        if len(positions) and positions.min() >= 0 and not is_penalised[positions].any()
    ]
    # A list has a place for a level that is left out, but none for a spline's first function.
    if not any(map(_lists_weights, weighted)):
        unweighted += [
            c for c in features.with_splines if not is_penalised[features.select([c])].any()
        ]
    return frozenset(unweighted)


def _lists_weights(regularizer: Regularizer) -> bool:
    return isinstance(getattr(regularizer, "weights", None), list)


def _mentions(names: Iterable[str] | None, column: str) -> bool:
    """Return whether these names cover the column or a level of it. None covers everything."""
    if names is None:
        return True
    spellings = column.casefold(), column.casefold().removeprefix("x")
    return any(name.casefold() in spellings for name in names) or _names_a_level(names, column)


def _names_a_level(names: Iterable[str] | None, column: str) -> bool:
    return any(name.casefold().startswith(f"{column.casefold()}=") for name in names or ())
