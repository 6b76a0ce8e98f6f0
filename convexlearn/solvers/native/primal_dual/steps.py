"""The compiled iterations of `primal_dual`. Importing this loads numba.

With T one step of the primal-dual hybrid gradient method on z = (w, α), iteration k after a restart
at z₀ is Halpern's on the reflection of T:

    z  ←  (k + 1)/(k + 2) · (2·T(z) − z)  +  z₀/(k + 2).
"""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, step
from convexlearn.solvers.native.primal_dual.saddle import (
    INTERCEPT,
    IS_FIXED,
    IS_MAXIMUM,
    SLOPE,
    THRESHOLD,
)

# Newton's method ends after a few steps on a convex piecewise linear function. This bound only
# keeps rounding from making it cycle.
_MOST_NEWTON_STEPS = 50


class SideState(NamedTuple):
    """One side's rows of the matrix as in CSR, its entrywise function, and its iterates."""

    values: Array
    columns: Any
    starts: Any
    # The force of the other side's entries that are not in the working set.
    fixed_force: Array
    steps: Array
    # The slopes times the step, and 1/(1 + step·softness).
    below: Array
    above: Array
    damping: Array
    lower: Array
    upper: Array
    # The other entries step as if this multiple of the pivot's row had been taken from theirs.
    # There are no `means` where there is no pivot.
    pivot: int
    means: Array
    # This side's part of z₀, z, T(z) and 2·T(z) − z.
    anchor: Array
    point: Array
    image: Array
    reflection: Array


class NormState(NamedTuple):
    """One side's norms, with where each group's entries and each norm's groups end."""

    places: Indices
    weights: Array
    group_ends: Indices
    norm_ends: Indices
    table: Array
    # For each group, step·weight².
    steps: Array
    # For each group, its length before the latest prox and the fraction of it that the prox left.
    lengths: Array
    fractions: Array
    is_conjugate: bool


@step
def _find_threshold(norms: NormState, k: int) -> None:
    """Solve Σ c·max(length − θ·d, 0) = intercept + slope·θ, starting at the last θ.

    For a sum c = 1 and d is the group's step. For a maximum d = 1 and c is one over the step.
    """
    table = norms.table
    is_maximum = table[k, IS_MAXIMUM] != 0
    for _ in range(_MOST_NEWTON_STEPS):
        threshold = table[k, THRESHOLD]
        height = -table[k, INTERCEPT]
        slope = table[k, SLOPE]
        for g in range(norms.norm_ends[k], norms.norm_ends[k + 1]):
            c = 1 / norms.steps[g] if is_maximum else 1.0
            d = 1.0 if is_maximum else norms.steps[g]
            is_beyond = norms.lengths[g] > threshold * d
            height += c * norms.lengths[g] if is_beyond else 0.0
            slope += c * d if is_beyond else 0.0
        table[k, THRESHOLD] = height / slope if height > 0 else 0.0
        if table[k, THRESHOLD] == threshold:
            break


@step
def _shrink(norms: NormState, x: Array) -> None:
    """Apply the norms' prox in place, or that of their conjugates by Moreau's identity."""
    ends = norms.group_ends
    for g in range(len(norms.lengths)):
        square = 0.0
        for e in range(ends[g], ends[g + 1]):
            square += (norms.weights[e] * x[norms.places[e]]) ** 2
        norms.lengths[g] = np.sqrt(square)
    for k in range(len(norms.table)):
        if not norms.table[k, IS_FIXED]:
            _find_threshold(norms, k)
        threshold = norms.table[k, THRESHOLD]
        for g in range(norms.norm_ends[k], norms.norm_ends[k + 1]):
            length = norms.lengths[g]
            if norms.table[k, IS_MAXIMUM]:
                left = min(length, threshold)
            else:
                left = max(length - threshold * norms.steps[g], 0.0)
            fraction = left / length if length > 0 else 0.0
            norms.fractions[g] = fraction
            for e in range(ends[g], ends[g + 1]):
                x[norms.places[e]] *= 1 - fraction if norms.is_conjugate else fraction


@step
def _advance(side: SideState, norms: NormState, other: Array, blend: float) -> None:
    """Take one side's proximal step against the other's entries, reflect it and blend it."""
    image = side.image
    point = side.point
    for i in range(len(image)):
        force = side.fixed_force[i]
        for e in range(side.starts[i], side.starts[i + 1]):
            force += side.values[e] * other[side.columns[e]]
        image[i] = force
    if len(side.means):
        on_pivot = image[side.pivot]
        for i in range(len(image)):
            image[i] -= side.means[i] * on_pivot
    for i in range(len(image)):
        v = point[i] + side.steps[i] * image[i]
        image[i] = v - min(max(v, side.below[i]), side.above[i])
    for i in range(len(image)):
        image[i] = min(max(image[i] * side.damping[i], side.lower[i]), side.upper[i])
    _shrink(norms, image)
    if len(side.means):
        drift = 0.0
        for i in range(len(image)):
            drift += side.means[i] * (image[i] - point[i])
        image[side.pivot] -= drift
    for i in range(len(image)):
        reflected = 2 * image[i] - point[i]
        side.reflection[i] = reflected
        point[i] = side.anchor[i] + blend * (reflected - side.anchor[i])


@compiled
def iterate(
    primal: SideState,
    primal_norms: NormState,
    dual: SideState,
    dual_norms: NormState,
    age: int,
    count: int,
) -> None:
    """Take `count` iterations, after the `age` that have been taken since the restart."""
    for k in range(age, age + count):
        blend = (k + 1) / (k + 2)
        _advance(primal, primal_norms, dual.point, blend)
        _advance(dual, dual_norms, primal.reflection, blend)
