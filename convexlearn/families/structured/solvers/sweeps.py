"""The compiled inner loops of `frank_wolfe`, on cached cuts.

Each example spreads its weight over its cuts as masses. With a = Σ mass·slope, the weights are a
function of −a, entry by entry: the gradient of the penalty's conjugate. With a kernel, the first
entries of w, which then go label by label, are instead its product with −a.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, step

# The columns of `WeightState.lines`.
GIVE, L1, RATE, LOWER, UPPER = range(5)


class WeightState(NamedTuple):
    # −a, plus the pull of any proximal anchor.
    pull: Array
    w: Array
    # A row for each line of w.
    lines: Array
    k: int
    # Over the strength. It is empty where there is none.
    kernel: Array
    # Zero between uses.
    scratch: Array
    touched: Indices


class CutCache(NamedTuple):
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
def _weight(pull: float, lines: Array, line: int) -> float:
    rate = lines[line, RATE]
    if rate > 0:
        return 2 * pull / (rate * rate - pull * pull)
    shrunk = max(pull - lines[line, L1], 0.0) + min(pull + lines[line, L1], 0.0)
    return min(max(shrunk * lines[line, GIVE], lines[line, LOWER]), lines[line, UPPER])


@compiled
def refresh(s: WeightState, first: int) -> None:
    """Set the weights from this one on, which no kernel acts on."""
    for j in range(first, len(s.w)):
        s.w[j] = _weight(s.pull[j], s.lines, j // s.k)


@step
def _gather(
    c: CutCache, cut: int, amount: float, scratch: Array, touched: Indices, count: int
) -> int:
    """Add a multiple of a slope to `scratch`. Returns how many entries are then in use."""
    indices = c.indices
    data = c.data
    for place in range(c.indptr[cut], c.indptr[cut + 1]):
        j = np.uintp(indices[place])
        touched[count] = j
        count += scratch[j] == 0
        # An entry that cancels must not look unused.
        scratch[j] = (scratch[j] + amount * data[place]) or 1e-300
    return count


@step
def _dot(indptr: Indices, indices: Indices, data: Array, cut: int, w: Array) -> float:
    total = 0.0
    for place in range(np.uintp(indptr[cut]), np.uintp(indptr[cut + 1])):
        total += data[place] * w[np.uintp(indices[place])]
    return total


@compiled
def fill_products(
    c: CutCache,
    s: WeightState,
    old: Array,
    old_starts: Indices,
    old_sizes: Indices,
    source: Indices,
) -> None:
    """`source` has each cut's former position within its example, or −1 for a new one, which is
    last."""
    m = len(s.kernel)
    scratch = s.scratch
    for i in range(len(c.ends) - 1):
        first = c.ends[i]
        size = c.ends[i + 1] - c.ends[i]
        at = c.product_ends[i]
        known = size - (source[first + size - 1] < 0)
        for a in range(known):
            for b in range(known):
                former = old_starts[i] + source[first + a] * old_sizes[i] + source[first + b]
                c.products[at + a * size + b] = old[former]
        if known == size:
            continue
        new = slice(c.indptr[first + known], c.indptr[first + size])
        for j, value in zip(c.indices[new], c.data[new]):  # noqa: B905
            if j < m * s.k:
                start = j - j % m
                row = s.kernel[j % m]
                for t in range(m):
                    scratch[start + t] += value * row[t]
            else:
                scratch[j] += value * s.lines[j // s.k, GIVE]
        for a in range(size):
            product = _dot(c.indptr, c.indices, c.data, first + a, scratch)
            c.products[at + a * size + known] = c.products[at + known * size + a] = product
        for j in c.indices[new]:
            for t in range(j - j % m, j - j % m + m) if j < m * s.k else range(j, j + 1):
                scratch[t] = 0.0


@step
def _trade(products: Array, scores: Array, masses: Array, moved: Array) -> None:
    """Pairwise steps within one example, from a low cut in use to the highest."""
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
                bend = max(row[high] + products[j * size + j] - 2 * row[j], 1e-300)
                amount = min(rise / bend, masses[j])
                slope = max(slope, rise)
                gain = amount * (rise - amount * bend / 2)
                if gain > best:
                    low = j
                    best = gain
        first_slope = max(first_slope, slope)
        if low < 0 or slope < 0.1 * first_slope:
            return
        bend = max(row[high] + products[low * size + low] - 2 * row[low], 1e-300)
        amount = min((scores[high] - scores[low]) / bend, masses[low])
        masses[high], masses[low] = masses[high] + amount, masses[low] - amount
        moved[high], moved[low] = moved[high] + amount, moved[low] - amount
        for j in range(size):
            scores[j] -= amount * (row[j] - products[low * size + j])


@step
def _damped(s: WeightState, count: int, slope: float) -> float:
    """The share of the move in `scratch` that Newton's damped step takes, which stays inside the
    Laplace prior's barrier."""
    bend = 1e-300
    for j in s.touched[:count]:
        rate = s.lines[j // s.k, RATE] ** 2
        give = s.lines[j // s.k, GIVE]
        if rate > 0:
            give = 2 * (rate + s.pull[j] ** 2) / (rate - s.pull[j] ** 2) ** 2
        bend += give * s.scratch[j] ** 2
    return min(max(slope, 0.0) / (bend + abs(slope) * np.sqrt(bend)), 1.0)


@compiled
def sweep(
    c: CutCache, s: WeightState, gaps: Array, least: float, order: Indices, barrier: bool
) -> None:
    """Visit these examples, noting each one's gap over its cuts, and improve those above
    `least`."""
    # Here `np.diff` would take longer to compile than all the rest.
    m = len(s.kernel)
    most = 0
    for i in order:
        most = max(most, c.ends[i + 1] - c.ends[i])
    pull = s.pull
    w = s.w
    scratch = s.scratch
    touched = s.touched
    lines = s.lines
    k = np.uint32(s.k)
    before = np.empty(most)
    scores = np.empty(most)
    moved = np.empty(most)
    for i in order:
        first = c.ends[i]
        size = c.ends[i + 1] - c.ends[i]
        masses = c.masses[first : first + size]
        top = 0.0
        mean = 0.0
        weight = 0.0
        for j in range(size):
            score = c.constants[first + j] + _dot(c.indptr, c.indices, c.data, first + j, w)
            before[j], scores[j], moved[j] = score, score, 0.0
            top = max(top, score)
            mean = mean + masses[j] * score
            weight = weight + masses[j]
        gaps[i] = weight * top - mean
        if gaps[i] <= least:
            continue
        _trade(c.products[c.product_ends[i] : c.product_ends[i + 1]], scores[:size], masses, moved)
        count = 0
        slope = 0.0
        share = 1.0
        for j in range(size):
            if moved[j]:
                count = _gather(c, first + j, moved[j], scratch, touched, count)
                slope = slope + moved[j] * before[j]
        if barrier:
            share = _damped(s, count, slope)
            for j in range(size):
                masses[j] = max(masses[j] - (1 - share) * moved[j], 0.0)
        for place in range(count):
            entry = np.uint32(touched[place])
            change = share * scratch[entry]
            scratch[entry] = 0.0
            pull[entry] -= change
            if entry >= m * k:
                w[entry] = _weight(pull[entry], lines, entry // k)
            else:
                row = s.kernel[entry % m]
                label = w[entry - entry % m :]
                for t in range(m):
                    label[t] -= change * row[t]
