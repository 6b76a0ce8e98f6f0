"""What the units of the target and the features do to the strengths that are worth trying.

A path starts where the column that the regularizer finds cheapest comes into play. A column on a
smaller scale does so only at a strength that much weaker, and likewise a kernel's smaller
eigenvalues. Where a norm and a square share one strength, the square goes on holding coefficients
down long after the norm has let go, if they are large in the target's units.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.compiler.forms import selection_of
from convexlearn.compiler.task import Task
from convexlearn.errors import dotted
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.structured.summed import SummedProblem
from convexlearn.features.columns import moments_of
from convexlearn.features.gram import Gram
from convexlearn.penalties.entrywise import ElasticNet
from convexlearn.problem.terms import Problem

# The usual grid of strengths copes with scales that differ by this factor.
USUAL_SPREAD = 10.0
_LARGEST_SPREAD = 1e150
# A kernel's spectrum is taken on about this many rows.
_SPECTRUM_ROWS = 200
# A fall by this factor between neighbouring eigenvalues leaves a level stretch in a path.
_GAP = 1e3
# Eigenvalues below this share of the trace are rounding error.
_ROUNDING = 1e-14


class Scales(NamedTuple):
    # How many times weaker than usual the strengths have to get.
    spread: float
    # The size of a typical coefficient that moves scores by their own unit, as the regularizer
    # sees it.
    coefficient: float = 1.0


def scales_of(task: Task, index: int, vanishes: bool) -> Scales:
    """Return the scales for one regularizer, which `vanishes` if it sets coefficients to zero."""
    # Rows that workers hold are within a `Bespoke`.
    posed = getattr(task.posed, "problem", None) if task.parts else task.posed
    if isinstance(posed, KernelProblem):
        spread = _spread_of_spectrum(posed.grams) ** (0.5 if _is_plain_norm(task, vanishes) else 1)
        return Scales(spread * _spread_of_price(task, posed.skeleton.problem))
    if isinstance(posed, SummedProblem) and posed.gram is not None:
        return Scales(_spread_of_spectrum([posed.gram]))
    sizes = _coefficient_sizes(task, posed, index)
    if not len(sizes):
        return Scales(1.0)
    spread = max(sizes.max() / sizes.min() / USUAL_SPREAD, 1.0)
    spread = min(spread, _LARGEST_SPREAD) ** (1 if _is_plain_norm(task, vanishes) else 2)
    regularizer = task.spec.regularizer[index]
    if isinstance(regularizer, ElasticNet) and regularizer.l1_ratio > 0:
        # What the square charges for the largest coefficient, over what the norm does.
        excess = sizes.max() * (1 - regularizer.l1_ratio) / regularizer.l1_ratio
        spread *= max(excess / USUAL_SPREAD, 1.0)
    if isinstance(posed, Problem):
        spread *= _spread_of_price(task, posed)
    return Scales(min(float(spread), _LARGEST_SPREAD), float(np.median(sizes)))


def _is_plain_norm(task: Task, vanishes: bool) -> bool:
    """Return whether the strength multiplies a norm, and not a square."""
    return vanishes and selection_of(task.spec) is None


def _coefficient_sizes(task: Task, posed: object, index: int) -> Array:
    """Return, for each penalised column, the coefficient that moves scores by their own unit."""
    if isinstance(posed, Boosting):
        # Generated features are ±1.
        deviations = np.ones(1)
        if posed.written.shape[1]:
            n = posed.written.shape[0]
            deviations = np.append(deviations, moments_of(posed.written, np.full(n, 1 / n))[1])
        return posed.skeleton.problem.score_unit / deviations[deviations > 0]
    if not isinstance(posed, Problem | SummedProblem):
        return np.zeros(0)
    origin = "kernel" if selection_of(task.spec) else dotted(("regularizer", index))
    charges = np.zeros(posed.width)
    for term in posed.penalties:
        if term.origin == origin:
            charges = np.maximum(charges, term.operator.column_norms)
    if isinstance(posed, SummedProblem):
        # Its scores and columns are of size one.
        return charges[charges > 0]
    lengths = np.sqrt(total(block.operator.column_norms**2 for block in posed.blocks))
    seen = (lengths > 0) & (charges > 0)
    rows = posed.n_rows if posed.per_output is None else posed.per_output.base.shape[0]
    return posed.score_unit * np.sqrt(rows) * charges[seen] / lengths[seen]


def _spread_of_price(task: Task, problem: Problem) -> float:
    """Return how long a kernel that was worth its price is still held down by the square."""
    selection = selection_of(task.spec)
    if selection is None or not selection.price:
        return 1.0
    return max(problem.reference / selection.price / USUAL_SPREAD**2, 1.0)


def _spread_of_spectrum(grams: list[Gram]) -> float:
    """Return how far below the largest eigenvalue of the centred kernels the last wide gap ends."""
    n = grams[0].shape[0]
    rows = np.arange(0, n, -(-n // _SPECTRUM_ROWS))
    matrix = total(gram.block(rows, rows) for gram in grams)
    floor = _ROUNDING * np.trace(matrix)
    matrix = matrix - matrix.mean(axis=0)
    values = np.linalg.eigvalsh(matrix - matrix.mean(axis=1, keepdims=True))[::-1]
    values = values[values > floor]
    after_gaps = values[1:][values[:-1] > _GAP * values[1:]]
    return float(values[0] / after_gaps[-1] / USUAL_SPREAD**2) if len(after_gaps) else 1.0
