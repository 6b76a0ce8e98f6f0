"""A smooth structured loss whose examples are in parts, on the workers of a Dask cluster.

A part is a problem of its own, with no penalties. It has no state, so one that is lost is computed
again from its lineage. A question takes one round trip: the point goes out once, and the parts'
answers are added up on the workers, in a fixed order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.errors import ConvexLearnError
from convexlearn.fit.partitioned.parts import gathered, submitted
from convexlearn.problem.structured import StructuredProblem
from convexlearn.problem.summed import SummedProblem, Usage
from convexlearn.problem.terms import Term

T = TypeVar("T")

# How many answers one task joins.
_FAN_IN = 8
# Several tangents share a round trip, up to this many numbers in all.
_MOST_NUMBERS = 1_000_000
# The most outputs that one call of `outscoring` brings back.
_MOST_OUTSCORING = 200


@dataclass(frozen=True)
class Held:
    problem: StructuredProblem

    def __sizeof__(self) -> int:
        """About. By this Dask spills it, and sends work to it instead of moving it."""
        design, structure = self.problem.design, self.problem.structure
        entries = 8 if isinstance(design, np.ndarray) else 12
        return int(2 * entries * design.size + 200 * structure.shape[0])


class Totals(NamedTuple):
    k: int
    n_columns: int
    n_shared: int
    is_associative: bool
    n_examples: int
    weight_of_items: float
    at_zero: float


def joined(client: Any, answers: list[Any], join: Callable[[list[Any]], T]) -> T:
    """These futures, joined on the workers. The list is emptied, so that they may forget each."""
    while len(answers) > 1:
        some = [answers[i : i + _FAN_IN] for i in range(0, len(answers), _FAN_IN)]
        answers[:] = submitted(client, _joined, some, join)
        del some
    found: T = gathered(client, answers)[0]
    return found


def _joined(answers: list[Any], join: Callable[[list[Any]], Any]) -> Any:
    errors = [each for each in answers if isinstance(each, ConvexLearnError)]
    return errors[0] if errors else join(answers)


def _answer(held: Held | ConvexLearnError, question: Callable[[StructuredProblem], Any]) -> Any:
    with np.errstate(all="ignore"):
        return question(held.problem) if isinstance(held, Held) else held


def _same(question: T) -> T:
    return question


def _added(answers: list[Any]) -> Any:
    return tuple(map(sum, zip(*answers, strict=True)))


def _totals(part: StructuredProblem) -> Totals:
    at_zero = float(part.weight @ part.losses(np.zeros(part.width)))
    shape = part.k, part.n_columns, part.n_shared, part.is_associative
    return Totals(*shape, len(part.weight), part.weight_of_items, at_zero)


def _added_totals(answers: list[Totals]) -> Totals:
    return Totals(*answers[0][:4], *_added([each[4:] for each in answers]))


def _leading(direction: Array, answers: list[Array]) -> Array:
    slopes = np.unique(np.vstack(answers), axis=0)
    return slopes[np.argsort(-(slopes @ direction), kind="stable")[:_MOST_OUTSCORING]]


def _outscoring(part: StructuredProblem, direction: Array, columns: Indices) -> Array:
    return _leading(direction[columns], [part.outscoring(direction, columns)])


def _asked(
    client: Any, parts: list[Any], question: Callable[..., Any], join: Callable[[list[Any]], T]
) -> T:
    # Scattered data have no lineage, and the result of a task has.
    shared = submitted(client, _same, [question]) * len(parts)
    return joined(client, client.map(_answer, parts, shared, pure=False), join)


@dataclass(frozen=True, eq=False)
class OverParts(SummedProblem):
    client: Any
    # Futures of `Held`.
    parts: list[Any]
    totals: Totals
    room: float
    penalties: tuple[Term, ...] = ()
    kind = "crf"

    @classmethod
    def of(cls, client: Any, parts: list[Any], room: float) -> "OverParts":
        return cls(client, parts, _asked(client, parts, _totals, _added_totals), room)

    @property
    def k(self) -> int:
        return self.totals.k

    @property
    def n_columns(self) -> int:
        return self.totals.n_columns

    @property
    def n_shared(self) -> int:
        return self.totals.n_shared

    @property
    def is_exact(self) -> bool:
        return True

    @property
    def is_associative(self) -> bool:
        return self.totals.is_associative

    @property
    def reference(self) -> float:
        return self.totals.at_zero or 1.0

    @property
    def weight_of_items(self) -> float:
        return self.totals.weight_of_items

    def _ask(self, question: Callable[..., Any], join: Callable[[list[Any]], T], **given: Any) -> T:
        return _asked(self.client, self.parts, partial(question, **given), join)

    def tangent(self, image: Array) -> tuple[float, Array]:
        value, slope = self._ask(StructuredProblem.tangent, _added, image=image)
        return value, slope

    def tangents_near(self, image: Array, entries: Indices, steps: Array) -> tuple[Array, Array]:
        count, question = max(_MOST_NUMBERS // len(image), 1), StructuredProblem.tangents_near
        found = [
            self._ask(question, _added, image=image, entries=entries[some], steps=steps[some])
            for some in (slice(i, i + count) for i in range(0, len(steps), count))
        ]
        values, slopes = map(np.concatenate, zip(*found, strict=True))
        return values, slopes

    def usage(self) -> Usage:
        return Usage(*self._ask(StructuredProblem.usage, _added))

    def design_products(self) -> Array:
        return np.asarray(self._ask(StructuredProblem.design_products, sum))

    def largest_score(self, image: Array) -> float:
        return float(self._ask(StructuredProblem.largest_score, np.max, image=image))

    def outscoring(self, direction: Array, columns: Indices) -> Array:
        join = partial(_leading, direction[columns])
        return self._ask(_outscoring, join, direction=direction, columns=columns)
