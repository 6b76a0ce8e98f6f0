"""The parameters that a marginal likelihood chooses, and the values that the data make plausible.

Each parameter gets a *ladder* of values in the data's own units. Those of a kernel's lengths run
from the distance between neighbouring rows to that across all of them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, dense, row_squares
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import dotted
from convexlearn.families.compiling import recompiled
from convexlearn.kernels.base import Kernel, Points
from convexlearn.kernels.combined import SumKernel
from convexlearn.kernels.distances import exact_distances
from convexlearn.kernels.numeric import (
    LaplacianKernel,
    MaternKernel,
    PeriodicKernel,
    PolynomialKernel,
)
from convexlearn.spec.tuning import settled
from convexlearn.spec.yaml_text import Key

Values = dict[Key, float]
_KERNEL_PARAMETERS = ("gamma", "length_scale", "period", "coef0")
# The lengths of a ladder are about this factor apart.
_RUNG = 1.6
_MOST_RUNGS = 30
# So many of the periodogram's peaks are tried as periods.
_PEAKS = 3


class Parameter(NamedTuple):
    key: Key
    value: float
    # The kernel that it belongs to.
    kernel: Kernel


def kernel_parameters(kernel: Kernel, at: Key = ("kernel",)) -> Iterator[Parameter]:
    """Yield the kernel's. The strength stands for the scale of a sum's first part."""
    for name in _KERNEL_PARAMETERS:
        if value := getattr(kernel, name, 0):
            yield Parameter((*at, name), value, kernel)
    for index, part in enumerate(getattr(kernel, "kernels", ())):
        if index and isinstance(kernel, SumKernel):
            yield Parameter((*at, "kernels", index, "scale"), part.scale, kernel)
        yield from kernel_parameters(part, (*at, "kernels", index))


def parameters_of(task: CompiledTask) -> Values:
    """Return all that a search may choose, as they stand."""
    found: Values = {
        ("regularizer", index, "strength"): each.strength
        for index, each in enumerate(task.spec.regularizer)
        if each.strength
    }
    if task.kernel is not None:
        found |= {each.key: each.value for each in kernel_parameters(task.kernel)}
    return found


def at_chosen(task: CompiledTask, chosen: dict[str, float]) -> CompiledTask:
    """Return the task at the values that a search chose, by their dotted keys."""
    keys = parameters_of(task) if chosen else {}
    if not (values := {key: chosen[dotted(key)] for key in keys if dotted(key) in chosen}):
        return task
    own = recompiled(task, settled(task.spec, values), task.training, task.test)
    return replace(own, warnings=task.warnings, timings=task.timings, tuning=task.tuning)


def kernel_at(kernel: Kernel, values: Values) -> Kernel:
    own = {key[1:]: value for key, value in values.items() if key[0] == "kernel"}
    return settled(kernel, own) if own else kernel


def balanced_scales(kernel: Kernel, points: Points) -> Values:
    """Return the scales at which each part of a sum has the prior variance of its first."""
    found: Values = {}
    for key, scale, owner in kernel_parameters(kernel):
        if key[-1] == "scale":
            assert isinstance(owner, SumKernel)
            first, own = (owner.kernels[j].diagonal(points).mean() for j in (0, int(key[-2])))
            found[key] = float(scale * first / own) if first > 0 and own > 0 else scale
    return found


def ladders_of(kernel: Kernel, points: Points) -> dict[Key, Array]:
    """Return those of the parameters that set how fast the kernel varies, from smooth to rough."""
    found = {}
    for key, _, leaf in kernel_parameters(kernel):
        if key[-1] in ("gamma", "length_scale") and len(ladder := _ladder(leaf, points)):
            found[key] = ladder
    return found


def _ladder(leaf: Kernel, points: Points) -> Array:
    if isinstance(leaf, PeriodicKernel):
        return np.geomspace(4, 0.1, 5)
    matrix = points.numbers(leaf.columns)
    if isinstance(leaf, PolynomialKernel):
        size = float(row_squares(matrix).mean())
        return np.geomspace(1e-3, 1e2, 6) * (leaf.coef0 or 1.0) / (size or 1.0)
    metric = "cityblock" if isinstance(leaf, LaplacianKernel) else "euclidean"
    distances = exact_distances(matrix[:: len(points) // 100 + 1], matrix, metric).matrix()
    if not distances.any():
        return np.zeros(0)
    nearest = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))
    farthest = 2 * np.median(distances.max(axis=1))
    rungs = np.clip(np.log(farthest / nearest) / np.log(_RUNG) + 1, 4, _MOST_RUNGS)
    lengths = np.geomspace(farthest, nearest / 2, round(rungs))
    if isinstance(leaf, MaternKernel):
        return lengths
    return 1 / lengths if isinstance(leaf, LaplacianKernel) else 1 / lengths**2


def likely_periods(leaf: PeriodicKernel, points: Points, residuals: Array) -> Array:
    """Return the periods at the highest peaks of a periodogram, and twice and three times each.

    `residuals` has a line for each output. A peak may be a harmonic of the true period.
    """
    from scipy.signal import lombscargle

    columns = dense(points.numbers(leaf.columns))
    if leaf.in_units is None:
        columns = columns * points.deviations_of(leaf.columns)
    found = []
    for column in columns.T:
        if len(distinct := np.unique(column)) < 4:
            continue
        # Frequencies run from one cycle in the range to the Nyquist frequency of the usual gap.
        cycles = min(np.ptp(distinct) / np.median(np.diff(distinct)) / 2, 2 * len(column))
        frequencies = np.arange(1, cycles + 1, 0.125) / np.ptp(distinct)
        powers = np.zeros(len(frequencies))
        for line in residuals:
            if line.std() > 0:
                standard = (line - line.mean()) / line.std()
                powers += lombscargle(column - distinct[0], standard, 2 * np.pi * frequencies)
        peaks = troughs(-powers)[:_PEAKS]
        found += list(zip(-powers[peaks], 1 / frequencies[peaks], strict=True))
    return np.outer([period for _, period in sorted(found)[:_PEAKS]], [1, 2, 3]).ravel()


def troughs(values: Array) -> list[int]:
    """Return the places of the finite local minima, from the lowest up."""
    padded = np.concatenate([[np.inf], values, [np.inf]])
    places = np.flatnonzero((values < padded[:-2]) & (values <= padded[2:]))
    return sorted(places.tolist(), key=lambda place: values[place])
