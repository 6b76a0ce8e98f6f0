"""Which cells of an interaction are fixed at zero, because earlier terms span them already.

A category's indicators sum to one, and so do a column's B-splines. Call either a *partition*, with
one member as its reference. The products of some numbers N with the partitions C span one *margin*
(N, S) for each subset S of C: the contrasts in S, times N. A cell belongs to the margin of those
partitions in which it is not at the reference. Leaving out the cells of the margins that earlier
terms span gives a basis of the rest, which is R's treatment coding wherever that has full rank.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.expansions.base import Feature
from convexlearn.expansions.univariate import Spline
from convexlearn.features.columns import Columns
from convexlearn.features.crossed import Crossed, Factor, encoder_of

# Beyond this many operations, the cells that empty ones make redundant are not searched for. The
# fit then warns of collinear features.
_MOST_ELIMINATION_WORK = 1e9
# The rows are of zeros and ones, so what is left of one is either far above this or rounding.
_LEAST_RESIDUAL = 1e-9


class _Variable(NamedTuple):
    """A number or a partition. Its key is the same in every term that has it."""

    key: Hashable
    is_partition: bool
    # A polynomial's x^2 is the number x twice, and so the same as the product x:x.
    power: int = 1


class _Margin(NamedTuple):
    # Each number with its power.
    numbers: frozenset[tuple[Hashable, int]]
    partitions: frozenset[Hashable]


class SpannedMargins:
    """The margins that the unpenalised terms so far span."""

    def __init__(self, has_constant: bool) -> None:
        self._margins = {_margin([], [])} if has_constant else set()

    def add_main_effects(self, part: Factor, free_columns: set[str]) -> None:
        """Add the features of a block without `by` that are made from unpenalised columns."""
        pairs = zip(_variables(part), part.features, strict=True)
        for variable in {each for each, made in pairs if free_columns.issuperset(made.sources)}:
            self._margins.update(_margins_of([variable]))
        if isinstance(_only_step(part), Spline):
            # With the constant, a spline spans a straight line.
            encoder = encoder_of(part)
            for column in free_columns.intersection(part.columns) - encoder.levels.keys():
                self._margins.add(_margin([_Variable(encoder.number_name(column), False)], []))

    def add_product(self, product: Crossed, cells: Indices) -> Mask:
        """Add an unpenalised product that has these cells, and return those spanned already."""
        places = np.array(product.places_of(cells))
        variables = [_variables(factor) for factor in product.factors]
        references = [_references(factor) for factor in product.factors]
        is_contrast = ~np.array([each[at] for each, at in zip(references, places, strict=True)])
        sizes = list(map(Counter, variables))
        is_spanned = np.zeros(len(cells), bool)
        for members in _grids(variables, places):
            grid = [each[at] for each, at in zip(variables, places[:, members[0]], strict=True)]
            axes = [k for k, variable in enumerate(grid) if variable.is_partition]
            spanned = [each for each in _subsets(axes) if _margin(grid, each) in self._margins]
            contrasts = is_contrast[:, members][axes].T
            for subset in spanned:
                is_spanned[members] |= (contrasts == np.isin(axes, subset)).all(axis=1)
            if spanned and len(members) < math.prod(sizes[k][grid[k]] for k in axes):
                is_spanned[members] = _with_aliased(
                    places[:, members], spanned, is_spanned[members]
                )
            self._margins.update(_margins_of(grid))
        return is_spanned


def _margin(variables: Sequence[_Variable], axes: Sequence[int]) -> _Margin:
    """Return the margin of all the numbers among the variables, and the partitions at `axes`."""
    powers = Counter[Hashable]()
    for each in variables:
        if not each.is_partition:
            powers[each.key] += each.power
    return _Margin(frozenset(powers.items()), frozenset(variables[k].key for k in axes))


def _margins_of(variables: Sequence[_Variable]) -> Iterator[_Margin]:
    axes = [k for k, variable in enumerate(variables) if variable.is_partition]
    return (_margin(variables, subset) for subset in _subsets(axes))


def _subsets(axes: list[int]) -> list[tuple[int, ...]]:
    return [subset for size in range(len(axes) + 1) for subset in combinations(axes, size)]


def _only_step(part: Factor) -> object:
    return None if isinstance(part, Columns) or len(part.steps) > 1 else part.steps[0]


def _variables(part: Factor) -> list[_Variable]:
    """Return the number that each feature is, or the partition that it is a member of."""
    encoder = encoder_of(part)
    steps = [] if isinstance(part, Columns) else part.steps
    is_known_by_name = isinstance(part, Columns) or part.is_polynomial
    recipe = repr([step.to_dict() for step in steps])
    counts = Counter[tuple[str, ...]]()
    variables = []
    for feature in part.features:
        column = feature.sources[0]
        if feature.is_level and column in encoder.levels:
            variables.append(_Variable((column, encoder.bands.get(column)), True))
        elif steps and is_known_by_name and (power := _power_of(feature, encoder)):
            variables.append(_Variable(encoder.number_name(column), False, power))
        elif feature.is_level or is_known_by_name:
            variables.append(_Variable(feature.name, False))
        elif len(steps) == 1 and steps[0].is_bspline:
            variables.append(_Variable((encoder.number_name(column), recipe), True))
        else:
            # Names would differ with standardising, which changes no span.
            inputs = tuple(map(encoder.number_name, feature.sources))
            counts[inputs] += 1
            variables.append(_Variable((inputs, recipe, counts[inputs]), False))
    return variables


def _power_of(feature: Feature, encoder: Columns) -> int | None:
    """Return the k of a polynomial's feature x^k, or None if it is no power of one column."""
    base, _, exponent = feature.name.rpartition("^")
    is_power = base == encoder.number_name(feature.sources[0]) and exponent.isdecimal()
    return int(exponent) if is_power else None


def _references(factor: Factor) -> Mask:
    """Return which of a factor's features is the reference of its partition."""
    encoder = encoder_of(factor)
    is_reference = np.zeros(len(factor.names), bool)
    seen = Counter[_Variable]()
    for j, (variable, feature) in enumerate(zip(_variables(factor), factor.features, strict=True)):
        is_reference[j] = seen[variable] == encoder.references.get(feature.sources[0], 0)
        seen[variable] += 1
    return is_reference


def _grids(variables: list[list[_Variable]], places: Indices) -> list[Indices]:
    """Return the cells in groups that are products of the same variables."""
    codes = np.zeros(places.shape[1], np.intp)
    for of_factor, at in zip(variables, places, strict=True):
        numbering = {variable: j for j, variable in enumerate(dict.fromkeys(of_factor))}
        codes = codes * len(numbering) + np.array([numbering[each] for each in of_factor])[at]
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(order) else []


def _with_aliased(places: Indices, spanned: list[tuple[int, ...]], is_fixed: Mask) -> Mask:
    """Return which cells to fix in a grid that has empty ones, given those of spanned margins.

    An empty reference cell fixes nothing, so another takes its place. Like R, this takes the last.
    """
    largest = [one for one in spanned if not any({*one} < {*other} for other in spanned)]
    codes = [np.unique(places[list(axes)], axis=1, return_inverse=True)[1] for axes in largest]
    widths = [int(each.max()) + 1 for each in codes]
    if places.shape[1] * sum(widths) ** 2 > _MOST_ELIMINATION_WORK:
        return is_fixed
    indicators = np.hstack([np.eye(w)[each.ravel()] for w, each in zip(widths, codes, strict=True)])
    preferred = np.append(np.flatnonzero(is_fixed), np.flatnonzero(~is_fixed)[::-1])
    with_aliased = np.zeros(len(is_fixed), bool)
    with_aliased[preferred[_first_independent(indicators[preferred])]] = True
    return with_aliased


def _first_independent(matrix: Array) -> list[int]:
    """Return the rows that are no combination of those before them."""
    basis = np.zeros((matrix.shape[1], matrix.shape[1]))
    chosen: list[int] = []
    for position, row in enumerate(matrix):
        known = basis[: len(chosen)]
        residual = row - (known @ row) @ known
        if (square := residual @ residual) > _LEAST_RESIDUAL:
            basis[len(chosen)] = residual / math.sqrt(square)
            chosen.append(position)
    return chosen
