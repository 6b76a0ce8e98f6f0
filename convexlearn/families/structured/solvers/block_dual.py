"""The dual of a structured hinge over cached outputs, a shard of examples at a time.

A weight that has no square on it is given one about an anchor, which then follows it: the proximal
method of multipliers. With a kernel a shard works on its own block of K, and tells the other rows
afterwards.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from convexlearn.arrays import Array, Indices, ends_of, runs
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import SeparablePenalty
from convexlearn.families.structured.solvers import sweeps
from convexlearn.families.structured.solvers.sweeps import INVERSE_L2, RATE, CutCache, WeightState
from convexlearn.families.structured.structures.base import StructuredOutputs

_USUAL_SHARD = 350
_MOST_SHARDS = 16
# A cut goes when it has had no mass for this many visits of the oracle.
_IDLE_VISITS = 2


class BlockDual:
    """The dual point of all the examples, the weights that it gives, and their running mean."""

    def __init__(self, problem: StructuredProblem, penalty: SeparablePenalty) -> None:
        self.problem = problem
        self.penalty = penalty
        k = problem.k
        l1, l2, rate, lower, upper = (each[:, 0] for each in penalty)
        # The rows of W that have no square on them.
        self._anchored = np.flatnonzero((l2 == 0) & (rate == 0))
        self._anchored = self._anchored[self._anchored >= problem.n_coupled // k]
        inverse_l2 = np.where(rate > 0, 2 / (rate**2 + 1e-300), (l2 > 0) / (l2 + 1e-300))
        inverse_l2[self._anchored] = self._proximal_step(inverse_l2)
        self.has_barrier = bool(rate.any())
        self._anchor = np.zeros((len(self._anchored), k))
        parameters = np.column_stack([inverse_l2, l1, rate, lower, upper])
        width = problem.width
        self.state = WeightState(
            np.zeros(width),
            np.zeros(width),
            parameters,
            k,
            np.zeros((0, 0)),
            np.zeros(width),
            np.empty(width + 1, np.intp),
        )
        sweeps.refresh(self.state, self.problem.n_coupled)
        # The weights jitter from step to step, so the oracle is asked at a mean of them.
        self.mean = self._current()
        self._sum = np.zeros(len(self.mean))
        self._sum_of_weights = 0.0
        self.shards = [Shard(self, examples) for examples in self._partition()]

    def _proximal_step(self, inverse_l2: Array) -> float:
        """Return the anchors' step: about what all the other weights give to one row's score."""
        problem = self.problem
        design = self.problem.design
        if problem.gram is not None:
            return float(problem.gram.diagonal.mean()) / problem.strength / 2 or 1.0
        squares = np.ones(design.shape[0]) @ (design * design) / max(design.shape[0], 1)
        anchored = squares[self._anchored[self._anchored < len(squares)]].sum()
        of_others = float(squares @ inverse_l2[: len(squares)]) or 1 / problem.weight.mean()
        return of_others / (1 + anchored)

    def _partition(self) -> list[Indices]:
        """Divide the examples into shards. With a kernel each one's block must fit in memory."""
        problem = self.problem
        n = self.problem.structure.n_examples
        count = min(max(n // _USUAL_SHARD, 1), _MOST_SHARDS)
        if problem.gram is not None:
            most_rows = math.sqrt(0.25 * problem.memory_budget / 8)
            count = min(math.ceil(problem.gram.shape[0] / most_rows), n)
        shuffled = np.random.default_rng(0).permutation(n)
        return [np.sort(shard) for shard in np.array_split(shuffled, count)]

    def resume(self, start: StructuredSolution) -> None:
        """Begin at these outputs and masses, with the anchors at its weights."""
        problem = self.problem
        theta, w = self.state[:2]
        parameters = self.state.parameters
        theta_by_row = theta.reshape(len(parameters), -1)
        if start.outputs is not None and start.masses is not None:
            used = np.flatnonzero(start.masses > 1e-9 * problem.weight[start.outputs.examples])
            outputs = start.outputs.take(used)
            masses = start.masses[used]
            totals = np.bincount(outputs.examples, masses, len(problem.weight))
            masses = masses / np.maximum(totals / problem.weight, 1.0)[outputs.examples]
            theta[:] = -(masses @ problem.cuts(outputs).slopes)
            # Under a barrier θ must stay short of its rate, which has fallen.
            barred = parameters[:, RATE] > 0
            over = np.abs(theta_by_row[barred]) / parameters[barred, RATE, None]
            shrink = max(over.max(initial=0.0) / 0.95, 1.0)
            theta /= shrink
            for shard in self.shards:
                with shard.entered() as state:
                    shard.resume(outputs, masses / shrink, state)
            if problem.gram is not None:
                coupled = slice(problem.n_coupled)
                w[coupled] = problem.image(theta)[coupled] / problem.strength
        self._anchor = start.w.reshape(len(parameters), -1)[self._anchored]
        theta_by_row[self._anchored] += self._anchor / parameters[self._anchored, INVERSE_L2, None]
        sweeps.refresh(self.state, problem.n_coupled)
        self.mean = self._current()

    def move_anchors(self) -> None:
        """Move the anchors to the mean of the weights."""
        rows = self._anchored
        if not len(rows):
            return
        theta = self.state.theta.reshape(-1, self.state.k)
        W = self.mean.reshape(-1, self.state.k)
        theta[rows] += (W[rows] - self._anchor) / self.state.parameters[rows, INVERSE_L2, None]
        self._anchor = W[rows]
        sweeps.refresh(self.state, self.problem.n_coupled)

    def add_to_mean(self, weight: float) -> None:
        """Count the weights as they stand towards the next mean."""
        self._sum += weight * self._current()
        self._sum_of_weights += weight

    def update_mean(self) -> None:
        """Make `mean` that of the weights added since the last time, or else those that stand."""
        self.mean = self._sum / self._sum_of_weights if self._sum_of_weights else self._current()
        self._sum = np.zeros(len(self.mean))
        self._sum_of_weights = 0.0

    def _current(self) -> Array:
        """Return the image of w, and then any coefficients of the kernel."""
        return np.append(
            self.state.w, self.state.theta[: self.problem.n_coupled] / (self.problem.strength or 1)
        )

    def _penalty(self, point: Array) -> float:
        problem = self.problem
        image, A = np.split(point, [self.problem.width])
        W = image.reshape(-1, problem.k)
        l1 = self.penalty.l1
        of_l1 = float(np.vdot(l1, np.abs(W).sum(axis=1))) if l1.any() else 0.0
        return (
            self.penalty.smooth_part(W)[0]
            + of_l1
            + problem.strength * float(A @ image[: len(A)]) / 2
        )

    def gap(self) -> tuple[float, float]:
        """Return the absolute and the relative gap at the mean, as far as the oracle has told."""
        problem = self.problem
        theta, w = self.state[:2]
        penalty = self._penalty(self.mean)
        gap = sum(float(shard.gaps.sum()) for shard in self.shards)
        if not len(self._anchored):
            # The penalty at the mean is this far above its tangent at the current weights.
            rise = penalty - self._penalty(self._current())
            gap += abs(rise - float(theta @ (self.mean[: len(w)] - w)))
        loss = sum(float(problem.weight[shard.examples] @ shard.losses) for shard in self.shards)
        return gap, gap / max(loss + penalty, 1e-7 * problem.reference)

    def solution(self) -> StructuredSolution:
        """Return the mean of the weights, with the outputs that have mass."""
        outputs, masses = zip(*(shard.in_use() for shard in self.shards), strict=True)
        image, A = np.split(self.mean, [self.problem.width])
        w = np.append(A, image[len(A) :])
        # Steps that cancel leave rounding errors behind.
        w[np.abs(w) < 1e-15 * np.abs(w).max()] = 0.0
        return StructuredSolution(w, StructuredOutputs.joined(outputs), np.concatenate(masses))


class Shard:
    """Some of the examples, with their cached cuts."""

    def __init__(self, dual: BlockDual, examples: Indices) -> None:
        from scipy import sparse

        self.dual = dual
        self.examples = examples
        problem = dual.problem
        n = len(examples)
        self.rows = problem.structure.rows[runs(problem.structure.ends, examples)[0]]
        self._design = problem.design[self.rows]
        self._kernel = np.zeros((0, 0))
        # With a kernel: the entries of w that the shard works on, and their positions among those.
        self._places = np.zeros(0, np.intp)
        self._local_index = np.zeros(0, np.intp)
        if problem.gram is not None:
            cells = (self.rows * problem.k + np.arange(problem.k)[:, None]).ravel()
            self._places = np.append(cells, np.arange(problem.n_coupled, problem.width))
            self._local_index = np.zeros(problem.width, np.intp)
            self._local_index[self._places] = np.arange(len(self._places))
        self._outputs = StructuredOutputs(
            examples, np.zeros(n + 1, np.intp), examples[:0], np.zeros(0)
        )
        self._slopes = sparse.csr_array((n, len(self._places) or problem.width))
        self._idle = np.zeros(n, np.intp)
        one_each = np.arange(n + 1)
        self._cache = self._cached(
            one_each, np.zeros(n), problem.weight[examples], np.zeros(n), one_each
        )
        # At each example's last visit by the oracle, and then by a sweep.
        self.losses = np.zeros(n)
        self.gaps = np.full(n, np.inf)
        self.cached_gaps = np.zeros(n)

    def _cached(
        self, ends: Indices, constants: Array, masses: Array, products: Array, product_ends: Indices
    ) -> CutCache:
        slopes = self._slopes
        indptr = slopes.indptr.astype(np.intp)
        indices = slopes.indices.astype(np.int32, copy=False)
        return CutCache(
            ends, indptr, indices, slopes.data, constants, masses, products, product_ends
        )

    @contextmanager
    def entered(self) -> Iterator[WeightState]:
        """Yield the state to work on. With a kernel it is the shard's part, written back after."""
        whole = self.dual.state
        problem = self.dual.problem
        if problem.gram is None:
            yield whole
            return
        if not self._kernel.size:
            self._kernel = problem.gram.matrix(self.rows, self.rows)
            self._kernel /= problem.strength
        places = self._places
        before = whole.theta[: problem.n_coupled].copy()
        parameters = whole.parameters[len(whole.parameters) - len(places) // whole.k :]
        local = whole._replace(
            theta=whole.theta[places], w=whole.w[places], parameters=parameters, kernel=self._kernel
        )
        yield local
        if len(self.dual.shards) > 1:
            change = np.zeros(problem.width)
            change[places] = local.theta - whole.theta[places]
            whole.w[: len(before)] += problem.image(change)[: len(before)] / problem.strength
            self._kernel = np.zeros((0, 0))
        whole.theta[places] = local.theta
        whole.w[places] = local.w

    def resume(self, outputs: StructuredOutputs, masses: Array, state: WeightState) -> None:
        """Cache those of the outputs that are of its examples, one for each example at a time."""
        remaining = np.flatnonzero(np.isin(outputs.examples, self.examples))
        while len(remaining):
            examples, firsts = np.unique(outputs.examples[remaining], return_index=True)
            positions = np.searchsorted(self.examples, examples)
            layer = remaining[firsts]
            self._add_cuts(outputs.take(layer), positions, state)
            cached = self._cache.masses
            ends = self._cache.ends
            cached[ends[positions + 1] - 1] = masses[layer]
            cached[ends[positions]] = np.maximum(cached[ends[positions]] - masses[layer], 0.0)
            remaining = np.delete(remaining, firsts)

    def ask_oracle(self, state: WeightState, random: np.random.Generator | None) -> None:
        """Ask the oracle about all the examples or a sample, and keep the outputs that are new."""
        chosen = np.arange(len(self.gaps)) if random is None else _sample_by_gap(self.gaps, random)
        problem = self.dual.problem
        cache = self._cache
        weight = self.dual.problem.weight[self.examples]
        image = self.dual.mean[: problem.width]
        z = problem.scores(image, self.rows, self._design)
        local = image[self._places] if problem.gram else image
        outputs, losses = problem.most_violated(z, self.examples[chosen])
        scores = self._slopes @ local + cache.constants
        starts = cache.ends[:-1]
        mixed = np.add.reduceat(cache.masses * scores, starts)[chosen]
        self.losses[chosen] = losses
        self.gaps[chosen] = np.maximum(weight[chosen] * losses - mixed, 0.0)
        best_cached = np.maximum.reduceat(scores, starts)[chosen]
        new = np.flatnonzero(losses > best_cached * (1 + 1e-12) + 1e-12)
        visited = np.repeat(np.isin(np.arange(len(starts)), chosen), np.diff(cache.ends))
        self._idle = (self._idle + visited) * (cache.masses == 0)
        self._idle[starts] = 0
        self._add_cuts(outputs.take(new), chosen[new], state)

    def _add_cuts(self, outputs: StructuredOutputs, positions: Indices, state: WeightState) -> None:
        """Cache a new output for the examples at these positions, and drop the idle cuts."""
        from scipy import sparse

        old = self._cache
        slopes, constants = self.dual.problem.cuts(outputs)
        sizes = np.diff(self._cache.ends)
        if len(self._places):
            parts = slopes.data, self._local_index[slopes.indices], slopes.indptr
            slopes = sparse.csr_array(parts, shape=(len(positions), len(self._places)))
        owners = np.repeat(np.arange(len(sizes)), sizes)
        nothing = np.zeros(len(positions), np.intp)
        source = np.append(np.arange(len(owners)) - old.ends[owners], nothing - 1)
        owners = np.append(owners, positions)
        idle = np.append(self._idle, nothing)
        kept = np.flatnonzero(idle <= _IDLE_VISITS)
        kept = kept[np.argsort(owners[kept], kind="stable")]
        self._slopes = sparse.vstack([self._slopes, slopes], format="csr")[kept]
        self._outputs = StructuredOutputs.joined([self._outputs, outputs]).take(kept)
        self._idle = idle[kept]
        counts = np.bincount(owners[kept])
        constants = np.append(old.constants, constants)[kept]
        masses = np.append(old.masses, np.zeros(len(positions)))[kept]
        squares = ends_of(counts**2)
        self._cache = self._cached(
            ends_of(counts), constants, masses, np.empty(squares[-1]), squares
        )
        sweeps.fill_products(
            self._cache, state, old.products, old.product_ends, sizes, source[kept]
        )

    def sweep(self, state: WeightState, random: np.random.Generator, everywhere: bool) -> float:
        """Pass once over all examples or a sample by their gaps. Return the gap over the cuts."""
        if everywhere:
            chosen = np.arange(len(self.examples))
            least = 0.0
        else:
            chosen = _sample_by_gap(self.cached_gaps, random)
            least = 0.02 * float(self.cached_gaps.mean())
        sweeps.sweep(
            self._cache,
            state,
            self.cached_gaps,
            least,
            random.permutation(chosen),
            self.dual.has_barrier,
        )
        return float(self.cached_gaps.sum())

    def in_use(self) -> tuple[StructuredOutputs, Array]:
        """Return the outputs that have mass, other than the true ones, and their masses."""
        used = np.flatnonzero((self._cache.masses > 0) & (np.diff(self._outputs.ends) > 0))
        return self._outputs.take(used), self._cache.masses[used]


def _sample_by_gap(gaps: Array, random: np.random.Generator) -> Indices:
    """Return a sample in which a larger gap is likelier. No gap is trusted to be zero."""
    probabilities = 0.1 + gaps / (gaps.mean() + 1e-300)
    return np.flatnonzero((random.random(len(gaps)) < probabilities) | (gaps == gaps.max()))
