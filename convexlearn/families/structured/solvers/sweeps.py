"""The compiled inner loops of `frank_wolfe`, on cached cuts.

Each example spreads its weight over its cuts as masses. With θ = −Σ mass·slope, the weights are a
function of θ, entry by entry: the gradient of the penalty's conjugate. With a kernel, the first
entries of w, which then go label by label, are instead its product with θ.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, inlined, step

# The columns of `WeightState.parameters`. Under a Laplace prior the first is the inverse of its
# curvature at zero.
INVERSE_L2, L1, RATE, LOWER, UPPER = range(5)


class WeightState(NamedTuple):
    """The weights, the dual sum θ that they follow from, and the loops' workspace."""

    # Any proximal anchor adds itself over its step.
    theta: Array
    w: Array
    # The penalty's, for each row of W.
    parameters: Array
    k: int
    # Divided by the strength. It is empty where there is none.
    kernel: Array
    # Zero between uses.
    scratch: Array
    touched: Indices


class CutCache(NamedTuple):
    """The cached cuts of some examples, with their slopes as a CSR matrix."""

    # The cuts of example i are ends[i]:ends[i + 1], and the first is its true output's.
    ends: Indices
    indptr: Indices
    indices: Indices
    data: Array
    constants: Array
    masses: Array
    # The slopes' inner products within each example, one square after another.
    products: Array
    product_ends: Indices


@step
def weight_at(theta: float, parameters: Array, row: int) -> float:
    """Return the weight that one entry of θ gives."""
    rate = parameters[row, RATE]
    if rate > 0:
        return 2 * theta / (rate * rate - theta * theta)
    shrunk = max(theta - parameters[row, L1], 0.0) + min(theta + parameters[row, L1], 0.0)
    return min(
        max(shrunk * parameters[row, INVERSE_L2], parameters[row, LOWER]), parameters[row, UPPER]
    )


@compiled
def refresh(state: WeightState, first: int) -> None:
    """Set the weights from this one on, which no kernel acts on."""
    for j in range(first, len(state.w)):
        state.w[j] = weight_at(state.theta[j], state.parameters, j // state.k)


@compiled
def move_anchors(
    state: WeightState, pull: Array, strengths: Array, w: Array, fraction: float
) -> None:
    """Move the anchors this fraction of the way to w. `pull` is what they add to θ.

    The rows of W that have anchors are those with a strength.
    """
    for row in range(len(strengths)):
        for j in range(row * state.k, (row + (strengths[row] > 0)) * state.k):
            moved = pull[j] + fraction * (strengths[row] * w[j] - pull[j])
            state.theta[j] += moved - pull[j]
            pull[j] = moved
            state.w[j] = weight_at(state.theta[j], state.parameters, row)


@inlined
def add_to_scratch(scratch: Array, touched: Indices, count: int, j: int, amount: float) -> int:
    """Add to one entry of `scratch`, and return how many entries are then in use."""
    at = np.uintp(j)
    former = scratch[at]
    touched[np.uintp(count)] = j
    # An entry that cancels must not look unused.
    scratch[at] = (former + amount) or 1e-300
    return count + (former == 0)


@step
def _gather(
    cache: CutCache, cut: int, amount: float, scratch: Array, touched: Indices, count: int
) -> int:
    """Add a multiple of a slope to `scratch`, and return how many entries are then in use."""
    indices = cache.indices
    data = cache.data
    for place in range(cache.indptr[cut], cache.indptr[cut + 1]):
        count = add_to_scratch(scratch, touched, count, indices[place], amount * data[place])
    return count


@step
def _dot(indptr: Indices, indices: Indices, data: Array, cut: int, w: Array) -> float:
    total = 0.0
    for place in range(np.uintp(indptr[cut]), np.uintp(indptr[cut + 1])):
        total += data[place] * w[np.uintp(indices[place])]
    return total


@compiled
def fill_products(
    cache: CutCache,
    state: WeightState,
    old: Array,
    old_starts: Indices,
    old_sizes: Indices,
    source: Indices,
) -> None:
    """Fill in the inner products of each example's slopes, reusing the `old` ones.

    `source` has each cut's former position within its example, or −1 for a new one, which is last.
    """
    m = len(state.kernel)
    scratch = state.scratch
    for i in range(len(cache.ends) - 1):
        first = cache.ends[i]
        size = cache.ends[i + 1] - cache.ends[i]
        at = cache.product_ends[i]
        known = size - (source[first + size - 1] < 0)
        for a in range(known):
            for b in range(known):
                former = old_starts[i] + source[first + a] * old_sizes[i] + source[first + b]
                cache.products[at + a * size + b] = old[former]
        if known == size:
            continue
        new = slice(cache.indptr[first + known], cache.indptr[first + size])
        for j, value in zip(cache.indices[new], cache.data[new]):  # noqa: B905
            if j < m * state.k:
                start = j - j % m
                row = state.kernel[j % m]
                for t in range(m):
                    scratch[start + t] += value * row[t]
            else:
                scratch[j] += value * state.parameters[j // state.k, INVERSE_L2]
        for a in range(size):
            product = _dot(cache.indptr, cache.indices, cache.data, first + a, scratch)
            cache.products[at + a * size + known] = cache.products[at + known * size + a] = product
        for j in cache.indices[new]:
            if j < m * state.k:
                for t in range(j - j % m, j - j % m + m):
                    scratch[t] = 0.0
            else:
                scratch[j] = 0.0


@step
def _pairwise_steps(products: Array, scores: Array, masses: Array, moved: Array) -> None:
    """Move mass within one example, from low cuts in use to the highest."""
    size = len(scores)
    first_slope = 0.0
    for _ in range(4 * size):
        high = 0
        low = -1
        best = 0.0
        slope = 0.0
        for j in range(size):
            if scores[j] > scores[high]:
                high = j
        row = products[high * size : (high + 1) * size]
        for j in range(size):
            if masses[j] > 0 and scores[j] < scores[high]:
                rise = scores[high] - scores[j]
                curvature = max(row[high] + products[j * size + j] - 2 * row[j], 1e-300)
                amount = min(rise / curvature, masses[j])
                slope = max(slope, rise)
                gain = amount * (rise - amount * curvature / 2)
                if gain > best:
                    low = j
                    best = gain
        first_slope = max(first_slope, slope)
        if low < 0 or slope < 0.1 * first_slope:
            return
        curvature = max(row[high] + products[low * size + low] - 2 * row[low], 1e-300)
        amount = min((scores[high] - scores[low]) / curvature, masses[low])
        masses[high] += amount
        masses[low] -= amount
        moved[high] += amount
        moved[low] -= amount
        for j in range(size):
            scores[j] -= amount * (row[j] - products[low * size + j])


@step
def _damped_fraction(state: WeightState, count: int, slope: float) -> float:
    """Return the fraction of the move in `scratch` that Newton's damped step takes.

    Such a step stays inside the Laplace prior's barrier.
    """
    curvature = 1e-300
    for j in state.touched[:count]:
        rate = state.parameters[j // state.k, RATE] ** 2
        inverse_curvature = state.parameters[j // state.k, INVERSE_L2]
        if rate > 0:
            inverse_curvature = 2 * (rate + state.theta[j] ** 2) / (rate - state.theta[j] ** 2) ** 2
        curvature += inverse_curvature * state.scratch[j] ** 2
    return min(max(slope, 0.0) / (curvature + abs(slope) * np.sqrt(curvature)), 1.0)


@compiled
def sweep(
    cache: CutCache, state: WeightState, gaps: Array, least: float, order: Indices, barrier: bool
) -> None:
    """Visit these examples, note each one's gap over its cuts, and improve those above `least`."""
    # Here `np.diff` would take longer to compile than all the rest.
    m = len(state.kernel)
    most = 0
    for i in order:
        most = max(most, cache.ends[i + 1] - cache.ends[i])
    theta = state.theta
    w = state.w
    scratch = state.scratch
    touched = state.touched
    parameters = state.parameters
    k = np.uint32(state.k)
    before = np.empty(most)
    scores = np.empty(most)
    moved = np.empty(most)
    for i in order:
        first = cache.ends[i]
        size = cache.ends[i + 1] - cache.ends[i]
        masses = cache.masses[first : first + size]
        top = 0.0
        mean = 0.0
        weight = 0.0
        for j in range(size):
            score = cache.constants[first + j] + _dot(
                cache.indptr, cache.indices, cache.data, first + j, w
            )
            before[j] = score
            scores[j] = score
            moved[j] = 0.0
            top = max(top, score)
            mean = mean + masses[j] * score
            weight = weight + masses[j]
        gaps[i] = weight * top - mean
        if gaps[i] <= least:
            continue
        _pairwise_steps(
            cache.products[cache.product_ends[i] : cache.product_ends[i + 1]],
            scores[:size],
            masses,
            moved,
        )
        count = 0
        slope = 0.0
        fraction = 1.0
        for j in range(size):
            if moved[j]:
                count = _gather(cache, first + j, moved[j], scratch, touched, count)
                slope = slope + moved[j] * before[j]
        if barrier:
            fraction = _damped_fraction(state, count, slope)
            for j in range(size):
                masses[j] = max(masses[j] - (1 - fraction) * moved[j], 0.0)
        for place in range(count):
            entry = np.uint32(touched[place])
            change = fraction * scratch[entry]
            scratch[entry] = 0.0
            theta[entry] -= change
            if entry >= m * k:
                w[entry] = weight_at(theta[entry], parameters, entry // k)
            else:
                row = state.kernel[entry % m]
                label = w[entry - entry % m :]
                for t in range(m):
                    label[t] -= change * row[t]
