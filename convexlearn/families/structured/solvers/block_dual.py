"""The dual of a structured hinge over cached outputs, a shard of examples at a time.

With a kernel a shard works on its own block of K, and tells the other rows afterwards.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from convexlearn.arrays import Array, Indices, ends_of, runs
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import SeparablePenalty
from convexlearn.families.structured.solvers import sweeps
from convexlearn.families.structured.solvers.hinge_dual import HingeDual, sample_by_gap
from convexlearn.families.structured.solvers.sweeps import RATE, CutCache, WeightState
from convexlearn.families.structured.structures.base import StructuredOutputs

_USUAL_SHARD = 350
_MOST_SHARDS = 16
# A cut goes when it has had no mass for this many visits of the oracle.
_IDLE_VISITS = 2
# In this many rounds each shard sees what the one before has learnt.
_ONLINE_ROUNDS = 2
# From this width on, the mean takes in the weights once in a pass, and not after every shard.
_WIDE = 200_000
# Changing shards takes a product with the kernel, so a pass then sweeps each this many times.
KERNEL_SWEEPS = 5


class BlockDual(HingeDual):
    """The masses of the outputs that the oracle has found, for any structure."""

    def __init__(self, problem: StructuredProblem, penalty: SeparablePenalty) -> None:
        super().__init__(problem, penalty)
        self.has_barrier = bool(penalty.rate.any())
        self.shards = [Shard(self, examples) for examples in self._partition()]
        self._online_rounds = _ONLINE_ROUNDS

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
        self._online_rounds = 0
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
            self._pull[:] = 0.0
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
        self._settle(self._masses())
        self._anchor_at(start.w)

    def ask_oracle(self, may_sample: bool) -> bool:
        is_online = self._online_rounds > 0 and not self.is_proximal
        self._online_rounds -= 1
        for shard in self.shards:
            with shard.entered() as state:
                shard.ask_oracle(state, self.random if may_sample else None)
                if is_online:
                    shard.sweep(state, 0)
            if is_online:
                self.update_mean()
        if is_online:
            self._settle_as_it_stands()
        return not may_sample

    def _sweep(self, number: int) -> float:
        repeats = 1 if self.problem.gram is None else KERNEL_SWEEPS
        gap = 0.0
        for shard in self.shards:
            with shard.entered() as state:
                for again in range(repeats):
                    of_shard = shard.sweep(state, number * repeats + again)
            gap += of_shard
            if shard is self.shards[-1] or self.problem.width < _WIDE:
                self.add_to_mean(number + 1)
        return gap

    def _stretch_steps(self, factor: float) -> None:
        super()._stretch_steps(factor)
        for shard in self.shards:
            shard.scale_products(factor)

    def _masses(self) -> Array:
        return np.concatenate([shard.masses for shard in self.shards])

    def _settle(self, masses: Array) -> None:
        ends = np.cumsum([len(shard.masses) for shard in self.shards])
        for shard, of_shard in zip(self.shards, np.split(masses, ends[:-1]), strict=True):
            shard.settled = of_shard

    def _loss_and_gap(self) -> tuple[float, float]:
        weight = self.problem.weight
        loss = sum(float(weight[shard.examples] @ shard.losses) for shard in self.shards)
        return loss, sum(float(shard.gaps.sum()) for shard in self.shards)

    def _mixture(self) -> tuple[StructuredOutputs, Array]:
        outputs, masses = zip(*(shard.in_use() for shard in self.shards), strict=True)
        return StructuredOutputs.joined(outputs), np.concatenate(masses)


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
        # The cuts' masses in the dual point that is to be certified.
        self.settled = self.masses.copy()

    @property
    def masses(self) -> Array:
        return self._cache.masses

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
        chosen = np.arange(len(self.gaps)) if random is None else sample_by_gap(self.gaps, random)
        problem = self.dual.problem
        cache = self._cache
        weight = self.dual.problem.weight[self.examples]
        image = self.dual.mean[: problem.width]
        z = problem.scores(image, self.rows, self._design)
        local = image[self._places] if problem.gram else image
        outputs, losses = problem.most_violated(z, self.examples[chosen])
        scores = self._slopes @ local + cache.constants
        starts = cache.ends[:-1]
        mixed = np.add.reduceat(self.settled * scores, starts)[chosen]
        self.losses[chosen] = losses
        self.gaps[chosen] = np.maximum(weight[chosen] * losses - mixed, 0.0)
        best_cached = np.maximum.reduceat(scores, starts)[chosen]
        new = np.flatnonzero(losses > best_cached * (1 + 1e-12) + 1e-12)
        visited = np.repeat(np.isin(np.arange(len(starts)), chosen), np.diff(cache.ends))
        self._idle = (self._idle + visited) * (cache.masses + self.settled == 0)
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
        self.settled = np.append(self.settled, np.zeros(len(positions)))[kept]
        squares = ends_of(counts**2)
        self._cache = self._cached(
            ends_of(counts), constants, masses, np.empty(squares[-1]), squares
        )
        sweeps.fill_products(
            self._cache, state, old.products, old.product_ends, sizes, source[kept]
        )

    def sweep(self, state: WeightState, number: int) -> float:
        """Make this pass of a round over the examples, and return the gap over the cuts."""
        order, least = self.dual.blocks_to_visit(self.cached_gaps, number)
        sweeps.sweep(self._cache, state, self.cached_gaps, least, order, self.dual.has_barrier)
        return float(self.cached_gaps.sum())

    def scale_products(self, factor: float) -> None:
        """Scale the slopes' inner products, as the steps of all the weights have been."""
        self._cache.products[:] *= factor

    def in_use(self) -> tuple[StructuredOutputs, Array]:
        """Return the outputs that have mass, other than the true ones, and their masses."""
        used = np.flatnonzero((self.settled > 0) & (np.diff(self._outputs.ends) > 0))
        return self._outputs.take(used), self.settled[used]
