"""Monomials of the inputs. Each is listed as the sorted positions of its factors."""

import math
from collections import Counter
from itertools import combinations_with_replacement, groupby, pairwise, product
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array, SparseMatrix, side_by_side
from convexlearn.components.values import Count
from convexlearn.expansions.base import Expansion, Feature, Pieces, Setting, State, all_sources


class Polynomial(Expansion):
    """All products of up to `degree` inputs, or without `interactions` only each one's powers."""

    type: Literal["polynomial"] = "polynomial"
    degree: Annotated[Count, Field(ge=1, le=50)] = 2
    interactions: bool = True
    positional = ("degree",)
    keeps_levels = True
    learns = "shape"

    def fit(self, X: Any, setting: Setting) -> State:
        inputs, (n, p), d = setting.inputs, X.shape, self.degree
        width = math.comb(p + d, d) - 1 if self.interactions else p * d
        filled = 1.0 if isinstance(X, np.ndarray) else X.nnz / max(n * p, 1)
        setting.reserve(min(width, 1e300), filled)

        def is_new(factors: tuple[int, ...]) -> bool:
            """An indicator times another input of its column is a multiple of that indicator."""
            pairs = ((inputs[a], inputs[b]) for a, b in pairwise(factors))
            return not any((a.is_level or b.is_level) and a.sources == b.sources for a, b in pairs)

        monomials: list[tuple[int, ...]] = []
        for degree in range(1, d + 1):
            powers = ((j,) * degree for j in range(p))
            mixed = combinations_with_replacement(range(p), degree)
            monomials += filter(is_new, mixed if self.interactions else powers)
        return {"monomials": list(map(list, monomials))}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        def feature(factors: list[int]) -> Feature:
            powers = [(inputs[j].name, k) for j, k in Counter(factors).items()]
            name = "*".join(name if k == 1 else f"{name}^{k}" for name, k in powers)
            return Feature(name, all_sources([inputs[j] for j in factors]))

        return [feature(m) if len(m) > 1 else inputs[m[0]] for m in state["monomials"]]

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        blocks: list[Any] = []
        places: dict[tuple[int, ...], int] = {}
        for _, group in groupby(state["monomials"], len):
            monomials = list(map(tuple, group))
            block = X[:, [m[-1] for m in monomials]]
            if blocks:
                block = block * blocks[-1][:, [places[m[:-1]] for m in monomials]]
            blocks.append(block)
            places = {m: j for j, m in enumerate(monomials)}
        return side_by_side(blocks or [X])

    def pieces(self, state: State, index: int) -> Pieces:
        return Pieces(np.zeros(0), self.degree)


def substitution(state: State, gain: Array, shift: Array) -> tuple[SparseMatrix, Array]:
    """M and m, where w weighs the monomials of gain·x + shift as Mw does those of x, plus m·w."""
    from scipy import sparse

    places = {tuple(m): j for j, m in enumerate([*state["monomials"], ()])}
    entries = []
    for column, factors in enumerate(state["monomials"]):
        powers = list(Counter(factors).items())
        for kept in product(*(range(k + 1) for _, k in powers)):
            terms = list(zip(powers, kept, strict=True))
            value = math.prod(
                math.comb(k, i) * gain[j] ** i * shift[j] ** (k - i) for (j, k), i in terms
            )
            if value:
                entries.append((value, places[sum(((j,) * i for (j, _), i in terms), ())], column))
    values, rows, columns = zip(*entries, strict=True)
    whole = sparse.csr_array((values, (rows, columns)), shape=(len(places), len(places) - 1))
    return whole[:-1], whole[[-1]].toarray()[0]
