"""One term that stands for all the blocks of rows that workers hold.

Its arguments and duals are remote (see `remote`). What comes back from it is a sum over rows.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.features.design import shrunk
from convexlearn.features.operators import Operator
from convexlearn.problem.terms import Term
from convexlearn.remote import Remote, held, summed


class PartedOperator(Operator):
    def __init__(self, terms: Remote, specimen: Operator, n_rows: int, n_stored: int) -> None:
        """`specimen` is the operator of a few rows, which shows what kind it is."""
        self.terms, self._specimen, self._n_stored = terms, specimen, n_stored
        self.shape = n_rows, specimen.shape[1]

    @property
    def specimen(self) -> Operator:
        return self._specimen

    def apply(self, w: Array) -> Any:
        return held(lambda term, w: term.operator.apply(w), self.terms, w)

    def _sum(self, method: str, *arguments: Any) -> Array:
        return summed(partial(_of_operator, method), self.terms, *arguments)

    def adjoint(self, alpha: Array) -> Array:
        return self._sum("adjoint", alpha)

    def diagonal(self, d: Entrywise) -> Array:
        return self._sum("diagonal", d)

    def gram(self, d: Entrywise) -> Array:
        return self._sum("gram", d)

    def _summands(self, alpha: Array) -> Array:
        return self._sum("summands", alpha)

    def shrunk(self, by: Array) -> "PartedOperator":
        """With its columns divided. This one is spent."""
        self.terms.update(lambda term: replace(term, operator=shrunk(term.operator, by)))
        return PartedOperator(self.terms, self.specimen, self.shape[0], self.n_stored)

    @property
    def n_stored(self) -> int:
        return self._n_stored

    def take(self, rows: Indices, columns: Indices) -> NoReturn:
        self.to_sparse()

    def rows(self, kept: Indices) -> NoReturn:
        self.to_sparse()

    @property
    def row_norms(self) -> NoReturn:
        self.to_sparse()

    def to_sparse(self) -> NoReturn:
        raise NotImplementedError("the rows stay with the workers")


def _of_operator(method: str, term: Term, *arguments: Any) -> Array:
    found: Array = getattr(term.operator, method)(*arguments)
    return found


@dataclass(frozen=True, eq=False)
class PartedTerm(Term):
    """Its `function` is that of a few rows, and only shows what the loss is capable of."""

    operator: PartedOperator

    @property
    def remote(self) -> Remote:
        return self.operator.terms

    def at(self, w: Array) -> Any:
        return held(Term.at, self, w)


@dataclass(frozen=True, eq=False)
class Block(Term):
    """Some of those rows, as their worker has them."""

    # The place of its first row among all the rows.
    start: int = 0
