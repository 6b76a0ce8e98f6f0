"""The parameters that a marginal likelihood chooses, and the values that the data make plausible.

Each parameter gets a grid of values in the data's own units. Those of a kernel's lengths run from
the distance between neighbouring rows to that across all of them.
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
# The lengths of a grid are about this factor apart.
_GRID_RATIO = 1.6
_MOST_GRID_POINTS = 30
# So many of the periodogram's peaks are tried as periods.
_PEAKS = 3


class Parameter(NamedTuple):
    """A number of a kernel that the search may change."""

    key: Key
    value: float
    # The kernel that it belongs to.
    kernel: Kernel


def kernel_parameters(kernel: Kernel, at: Key = ("kernel",)) -> Iterator[Parameter]:
    """Yield the kernel's parameters. The strength stands for the scale of a sum's first part."""
    for name in _KERNEL_PARAMETERS:
        if value := getattr(kernel, name, 0):
            yield Parameter((*at, name), value, kernel)
    for index, part in enumerate(getattr(kernel, "kernels", ())):
        if index and isinstance(kernel, SumKernel):
            yield Parameter((*at, "kernels", index, "scale"), part.scale, kernel)
        yield from kernel_parameters(part, (*at, "kernels", index))


def searchable_parameters(task: CompiledTask) -> Values:
    """Return every parameter that a search may choose, at its value in the spec."""
    values: Values = {
        ("regularizer", index, "strength"): each.strength
        for index, each in enumerate(task.spec.regularizer)
        if each.strength
    }
    if task.kernel is not None:
        values |= {each.key: each.value for each in kernel_parameters(task.kernel)}
    return values


def at_chosen(task: CompiledTask, chosen: dict[str, float]) -> CompiledTask:
    """Return the task at the values that a search chose, by their dotted keys."""
    keys = searchable_parameters(task) if chosen else {}
    values = {key: chosen[dotted(key)] for key in keys if dotted(key) in chosen}
    if not values:
        return task
    changed = recompiled(task, settled(task.spec, values), task.training, task.test)
    return replace(changed, warnings=task.warnings, timings=task.timings, tuning=task.tuning)


def kernel_at(kernel: Kernel, values: Values) -> Kernel:
    """Return the kernel with those of the values that belong to it."""
    of_kernel = {key[1:]: value for key, value in values.items() if key[0] == "kernel"}
    return settled(kernel, of_kernel) if of_kernel else kernel


def balanced_scales(kernel: Kernel, points: Points) -> Values:
    """Return the scales at which each part of a sum has the prior variance of its first."""
    scales: Values = {}
    for key, scale, owner in kernel_parameters(kernel):
        if key[-1] == "scale":
            assert isinstance(owner, SumKernel)
            first, variance = (owner.kernels[j].diagonal(points).mean() for j in (0, int(key[-2])))
            scales[key] = float(scale * first / variance) if first > 0 and variance > 0 else scale
    return scales


def length_grids(kernel: Kernel, points: Points) -> dict[Key, Array]:
    """Return a grid for each parameter that sets how fast the kernel varies, smoothest first."""
    grids = {}
    for key, _, leaf in kernel_parameters(kernel):
        if key[-1] in ("gamma", "length_scale") and len(grid := _grid(leaf, points)):
            grids[key] = grid
    return grids


def _grid(leaf: Kernel, points: Points) -> Array:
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
    n_points = np.clip(np.log(farthest / nearest) / np.log(_GRID_RATIO) + 1, 4, _MOST_GRID_POINTS)
    lengths = np.geomspace(farthest, nearest / 2, round(n_points))
    if isinstance(leaf, MaternKernel):
        return lengths
    return 1 / lengths if isinstance(leaf, LaplacianKernel) else 1 / lengths**2


def likely_periods(leaf: PeriodicKernel, points: Points, residuals: Array) -> Array:
    """Return the periods at the highest peaks of a periodogram, and twice and three times each.

    `residuals` has a row for each output. A peak may be a harmonic of the true period.
    """
    from scipy.signal import lombscargle

    columns = dense(points.numbers(leaf.columns))
    if leaf.in_units is None:
        columns = columns * points.deviations_of(leaf.columns)
    candidates = []
    for column in columns.T:
        if len(distinct := np.unique(column)) < 4:
            continue
        # Frequencies run from one cycle in the range to the Nyquist frequency of the usual gap.
        cycles = min(np.ptp(distinct) / np.median(np.diff(distinct)) / 2, 2 * len(column))
        frequencies = np.arange(1, cycles + 1, 0.125) / np.ptp(distinct)
        powers = np.zeros(len(frequencies))
        for residual in residuals:
            if residual.std() > 0:
                standard = (residual - residual.mean()) / residual.std()
                powers += lombscargle(column - distinct[0], standard, 2 * np.pi * frequencies)
        peaks = troughs(-powers)[:_PEAKS]
        candidates += list(zip(-powers[peaks], 1 / frequencies[peaks], strict=True))
    return np.outer([period for _, period in sorted(candidates)[:_PEAKS]], [1, 2, 3]).ravel()


def troughs(values: Array) -> list[int]:
    """Return the places of the finite local minima, from the lowest up."""
    padded = np.concatenate([[np.inf], values, [np.inf]])
    places = np.flatnonzero((values < padded[:-2]) & (values <= padded[2:]))
    return sorted(places.tolist(), key=lambda place: values[place])
