"""The strengths that are worth trying for a regularizer, given the units of the data.

A path starts where the column that the regularizer finds cheapest comes into play. A column on a
smaller scale does so only at a strength that much weaker, and likewise a kernel's smaller
eigenvalues. Where a norm and a square share one strength, the square goes on holding coefficients
down long after the norm has let go, if they are large in the target's units.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.forms import selection_of
from convexlearn.errors import dotted
from convexlearn.penalties.entrywise import ElasticNet
from convexlearn.problem.terms import Problem, Term
from convexlearn.solvers.search import WarmStart
from convexlearn.spec.spec import Spec

# The usual grid of strengths copes with scales that differ by this factor.
USUAL_SPREAD = 10.0

_LARGEST_SPREAD = 1e150


class PathStart(NamedTuple):
    """Where a path begins: λ_max, and the fit there."""

    strength: float
    # Whether the regularizer's argument is exactly zero from there on.
    vanishes: bool = False
    # The null fit, where finding the strength has also found that.
    start: WarmStart[Any] | None = None


class Scales(NamedTuple):
    """How the units of the data stretch the path of a regularizer."""

    # How many times weaker than usual the strengths have to get.
    spread: float
    # The size of a typical coefficient that moves scores by their own unit, as the regularizer
    # sees it.
    coefficient: float = 1.0


def with_strength(spec: Spec, index: int, strength: float) -> Spec:
    """Return the spec with another strength for one regularizer."""
    regularizers = spec.regularizer.copy()
    regularizers[index] = regularizers[index].model_copy(update={"strength": strength})
    return spec.model_copy(update={"regularizer": regularizers})


def scales_from_sizes(spec: Spec, index: int, vanishes: bool, sizes: Array) -> Scales:
    """Return the scales of a regularizer whose coefficients naturally have these sizes."""
    if not len(sizes):
        return Scales(1.0)
    spread = max(sizes.max() / sizes.min() / USUAL_SPREAD, 1.0)
    spread = min(spread, _LARGEST_SPREAD) ** (1 if is_plain_norm(spec, vanishes) else 2)
    regularizer = spec.regularizer[index]
    if isinstance(regularizer, ElasticNet) and regularizer.l1_ratio > 0:
        # What the square charges for the largest coefficient, over what the norm does.
        excess = sizes.max() * (1 - regularizer.l1_ratio) / regularizer.l1_ratio
        spread *= max(excess / USUAL_SPREAD, 1.0)
    return Scales(min(float(spread), _LARGEST_SPREAD), float(np.median(sizes)))


def is_plain_norm(spec: Spec, vanishes: bool) -> bool:
    """Return whether the strength multiplies a norm, and not a square."""
    return vanishes and selection_of(spec) is None


def charges_of(spec: Spec, index: int, penalties: Sequence[Term], width: int) -> Array:
    """Return how much a regularizer sees of each of a problem's variables."""
    origin = "kernel" if selection_of(spec) else dotted(("regularizer", index))
    charges = np.zeros(width)
    for term in penalties:
        if term.origin == origin:
            charges = np.maximum(charges, term.operator.column_norms)
    return charges


def spread_of_price(spec: Spec, problem: Problem) -> float:
    """Return how long a kernel that was worth its price is still held down by the square."""
    selection = selection_of(spec)
    if selection is None or not selection.price:
        return 1.0
    return max(problem.reference / selection.price / USUAL_SPREAD**2, 1.0)
