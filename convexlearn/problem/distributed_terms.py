"""One term that stands for all the blocks of rows that workers hold.

Its arguments and duals are remote (see `remote`). What comes back from it is a sum over rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.features.design import shrunk
from convexlearn.features.operators import Operator
from convexlearn.features.per_output import PerOutput
from convexlearn.problem.terms import Term
from convexlearn.remote import Remote, held, summed


class DistributedOperator(Operator):
    """The operators of all the workers' blocks, stacked. Products run where the rows are."""

    def __init__(self, terms: Remote, prototype: Operator) -> None:
        """Ask the workers for its size. `prototype`, of a few rows, shows what kind it is."""
        self.terms = terms
        self._prototype = prototype
        n_rows, width, self._n_stored, self.n_blocks = summed(_sizes, terms)
        self.shape = n_rows, width // self.n_blocks

    @cached_property
    def remote(self) -> Remote:
        result: Remote = held(attrgetter("operator"), self.terms)
        return result

    @cached_property
    def first(self) -> "DistributedOperator":
        """The operator of the first block alone."""
        terms = held(lambda term: None if term.start else term, self.terms)
        return DistributedOperator(terms, self.prototype)

    @cached_property
    def base(self) -> "DistributedOperator":
        """The design that all outputs share."""
        if not isinstance(self.prototype, PerOutput):
            return self
        terms = held(lambda term: replace(term, operator=term.operator.base), self.terms)
        return DistributedOperator(terms, self.prototype.base)

    @property
    def prototype(self) -> Operator:
        return self._prototype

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

    def shrunk(self, by: Array) -> "DistributedOperator":
        """Return it with its columns divided. This one must not be used again."""
        self.terms.update(lambda term: replace(term, operator=shrunk(term.operator, by)))
        return DistributedOperator(self.terms, self.prototype)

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


def _sizes(term: Term) -> tuple[int, int, int, int]:
    return *term.operator.shape, term.operator.n_stored, 1


def _of_operator(method: str, term: Term, *arguments: Any) -> Array:
    result: Array = getattr(term.operator, method)(*arguments)
    return result


@dataclass(frozen=True, eq=False)
class DistributedTerm(Term):
    """The loss on all the workers' blocks.

    Its `function` is that of a few rows, and only shows what the loss is capable of.
    """

    operator: DistributedOperator

    @property
    def remote(self) -> Remote:
        return self.operator.terms

    def at(self, w: Array) -> Any:
        return held(Term.at, self, w)

    def of(self, terms: Remote, prototype: Operator | None = None) -> "DistributedTerm":
        """Return the term of other blocks, which were made from its own."""
        return replace(
            self, operator=DistributedOperator(terms, prototype or self.operator.prototype)
        )


@dataclass(frozen=True, eq=False)
class WorkerBlock(Term):
    """One block of the loss's rows, as its worker has it."""

    # The place of its first row among all the rows.
    start: int = 0


def places(term: Term) -> Indices:
    """Return the places of a term's entries among all the loss's, wherever blocks are cut."""
    if not isinstance(term, WorkerBlock):
        return np.arange(term.operator.shape[0])
    operator = term.operator
    n = operator.n if isinstance(operator, PerOutput) else operator.shape[0]
    per_row = operator.shape[0] // n
    return (per_row * (term.start + np.arange(n)) + np.arange(per_row)[:, None]).ravel()


def designs(blocks: tuple[Term, ...]) -> list[Operator]:
    """Return the blocks of the one design that all outputs share."""
    first = blocks[0].operator
    if isinstance(first, DistributedOperator) or (
        isinstance(first, PerOutput) and len(blocks) == 1
    ):
        return [first.base]
    return [block.operator for block in blocks]
