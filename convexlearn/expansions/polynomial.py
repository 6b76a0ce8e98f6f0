"""Monomials of the inputs. Each is listed as the sorted positions of its factors."""

import math
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from itertools import combinations_with_replacement, groupby, pairwise, product
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from convexlearn.arrays import LEAST_SPARSE_ENTRIES, Array, SparseMatrix, dense, side_by_side
from convexlearn.coded_matrix import CodedMatrix, written_out
from convexlearn.components.values import Count
from convexlearn.expansions.base import Feature, FitContext, Pieces, Powers, State, all_sources
from convexlearn.expansions.interactions import Interactions
from convexlearn.expansions.newton import NewtonBasis, newton_basis
from convexlearn.expansions.working_basis import (
    LARGEST_GROUP,
    BasisChange,
    Demand,
    ExactMatrix,
    FeatureGroup,
    decimals,
    factored,
    long_decimals,
    mixed,
    rounded,
)

# About this many of an input's values show whether its powers can be left as they are.
_SCREENED = 1000


class Polynomial(Powers):
    """All products of up to `degree` inputs, or without `interactions` only each one's powers."""

    type: Literal["polynomial"] = "polynomial"
    degree: Annotated[Count, Field(ge=1, le=50)] = 2
    interactions: bool = True
    positional = ("degree",)
    keeps_levels = True
    is_polynomial = True
    takes_codes = True
    learns = "shape"

    def fit(self, X: Any, context: FitContext) -> State:
        inputs = context.inputs
        n, p = X.shape
        d = self.degree
        width = math.comb(p + d, d) - 1 if self.interactions else p * d
        density = X.size / max(n * p, 1)
        context.reserve(min(width, 1e300), density)

        def is_new(factors: tuple[int, ...]) -> bool:
            """Return whether the monomial is no multiple of a lower one.

            An indicator times another input of its column is a multiple of that indicator.
            """
            pairs = ((inputs[a], inputs[b]) for a, b in pairwise(factors))
            return not any((a.is_level or b.is_level) and a.sources == b.sources for a, b in pairs)

        monomials: list[tuple[int, ...]] = []
        for degree in range(1, d + 1):
            powers = ((j,) * degree for j in range(p))
            crossed = combinations_with_replacement(range(p), degree)
            monomials += filter(is_new, crossed if self.interactions else powers)
        return {"monomials": list(map(list, monomials))}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        def feature(factors: list[int]) -> Feature:
            powers = [(inputs[j].name, k) for j, k in Counter(factors).items()]
            name = "*".join(name if k == 1 else f"{name}^{k}" for name, k in powers)
            return Feature(name, all_sources([inputs[j] for j in factors]))

        return [feature(m) if len(m) > 1 else inputs[m[0]] for m in state["monomials"]]

    def times(self, X: Any, state: State, coef: Array) -> Array:
        if _keeps_codes(X, state):
            return Interactions(X, state["monomials"]).times(X, coef)
        return super().times(X, state, coef)

    def apply(self, X: Any, state: State) -> Any:
        if _keeps_codes(X, state):
            return Interactions(X, state["monomials"]).of(X)
        X = written_out(X)
        basis = state.get("basis")
        if basis is None:
            return _products(X, state["monomials"])
        bases = _newton_bases(basis["anchors"])
        factors = [newton.factors(dense(X[:, [j]])[:, 0]) for j, newton in bases.items()]
        starts = {j: X.shape[1] + i * self.degree for i, j in enumerate(bases)}
        # The k-th occurrence of such an input stands for its k-th factor.
        factor_lists = [
            [starts[j] + m[:i].count(j) if j in starts else j for i, j in enumerate(m)]
            for m in state["monomials"]
        ]
        functions = _products(side_by_side([X, *factors]), factor_lists)
        if basis["mixing"] is None:
            return functions
        return mixed(side_by_side([functions, np.ones((X.shape[0], 1))]), basis["mixing"])

    def pieces(self, state: State, index: int) -> Pieces:
        return Pieces(np.zeros(0), self.degree)

    def anchors(
        self,
        state: State,
        inputs: list[Feature],
        values_of: Callable[[list[int]], list[Array]],
        limit: float,
    ) -> list[Any]:
        """Return each ill-conditioned input's position, with the fields of its Newton basis."""
        numeric = [j for j, each in enumerate(inputs) if not each.is_level]
        if self.degree == 1 or not numeric:
            return []
        anchors = []
        for j, values in zip(numeric, values_of(numeric), strict=True):
            # Fewer values with the same range only make the powers look worse.
            sample = np.append(
                values[:: len(values) // _SCREENED + 1], [values.min(), values.max()]
            )
            screened = newton_basis(sample, self.degree)
            if screened.amplification() > limit or screened.rank <= self.degree:
                newton = newton_basis(values, self.degree)
                if newton.amplification() > limit:
                    anchors.append([j, *newton])
        return anchors

    def change(self, state: State, anchors: list[Any], demand: Demand) -> BasisChange | None:
        """Return the change of basis, or None if it is too large.

        The stable functions are the monomials with Newton polynomials for powers, and then 1.
        """
        monomials = [tuple(m) for m in state["monomials"]]
        bases = _newton_bases(anchors)
        width = len(monomials)
        C = _substituted(monomials, {j: each.of_powers() for j, each in bases.items()})
        if demand.penalty == "none" and demand.has_intercept:
            T = _substituted(monomials, {j: each.in_powers() for j, each in bases.items()})
            return BasisChange(None, T, C, (width, width))
        # Monomials mix with those that have the same other factors.
        members: dict[Any, list[int]] = {}
        for position, m in enumerate(monomials):
            others = tuple(j for j in m if j not in bases)
            members.setdefault((others, self.interactions or m[0]), []).append(position)
        if max(map(len, members.values())) > LARGEST_GROUP:
            return None
        is_unseen = [any(m.count(j) >= bases[j].rank for j in m if j in bases) for m in monomials]
        unseen = np.array([*is_unseen, False])
        groups = []
        for (others, _), features in members.items():
            functions = features if others else [*features, width]
            matrix = np.array([[C.get((i, j), Decimal(0)) for j in features] for i in functions])
            has_constant = demand.has_intercept and not others
            constant = 1.0 * (np.array(functions) == width) if has_constant else None
            if len(functions) > 1:
                groups.append(
                    FeatureGroup(functions, features, matrix, constant, unseen[functions])
                )
        return factored(groups, width + 1, width, demand)


def _keeps_codes(X: Any, state: State) -> bool:
    """Return whether the inputs have codes, and the stated monomials are too many to write out."""
    if not isinstance(X, CodedMatrix) or X.sparse is not None or "basis" in state:
        return False
    return X.shape[0] * len(state["monomials"]) > LEAST_SPARSE_ENTRIES


def _newton_bases(anchors: list[Any]) -> dict[int, NewtonBasis]:
    """Return the Newton basis of each anchored input, by the input's position."""
    bases = {j: NewtonBasis(*fields) for j, *fields in anchors}
    if not all(min(newton.divisors) > 0 for newton in bases.values()):
        raise ValueError("the divisors of Newton polynomials must be positive")
    return bases


def _products(X: Any, lists: list[list[int]]) -> Array | SparseMatrix:
    """Return the product of the columns in each list, which without its last is an earlier list."""
    blocks: list[Any] = []
    positions: dict[tuple[int, ...], int] = {}
    for _, group in groupby(lists, len):
        monomials = list(map(tuple, group))
        block = X[:, [m[-1] for m in monomials]]
        if blocks:
            block = block * blocks[-1][:, [positions[m[:-1]] for m in monomials]]
        blocks.append(block)
        positions = {m: j for j, m in enumerate(monomials)}
    return side_by_side(blocks or [X])


def _substituted(monomials: list[tuple[int, ...]], rules: dict[int, np.ndarray]) -> ExactMatrix:
    """Return the matrix that rewrites the monomials, with a last row for the constant.

    Column k of an input's rule rewrites its k-th power in the lower ones. Other inputs stay.
    """
    positions = {m: j for j, m in enumerate([*monomials, ()])}
    entries = ExactMatrix()
    for column, factors in enumerate(monomials):
        choices = [
            [((j,) * i, rules[j][i, k]) for i in range(k + 1) if rules[j][i, k]]
            if j in rules
            else [((j,) * k, Decimal(1))]
            for j, k in Counter(factors).items()
        ]
        for terms in product(*choices):
            powers, values = zip(*terms, strict=True)
            entries[positions[sum(powers, ())], column] = math.prod(values, start=Decimal(1))
    return entries


def substitution(state: State, gain: Array, shift: Array) -> SparseMatrix:
    """Return the map from coefficients on the monomials of gain·x + shift to those on x's own.

    Its last row is what the intercept grows by.
    """
    monomials = [tuple(m) for m in state["monomials"]]
    degree = len(monomials[-1])
    k = np.arange(degree + 1)
    binomials = np.array([[float(math.comb(power, i)) for power in k] for i in k])
    lowered = np.maximum(k - k[:, None], 0)
    rules = {
        j: decimals(binomials * gain[j] ** k[:, None] * shift[j] ** lowered)
        for j in range(len(gain))
    }
    with long_decimals():
        return rounded(_substituted(monomials, rules), (len(monomials) + 1, len(monomials)))
