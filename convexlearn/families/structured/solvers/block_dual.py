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
from convexlearn.families.structured.solvers.sweeps import GIVE, RATE, CutCache, WeightState
from convexlearn.families.structured.structures.base import StructuredOutputs

_USUAL_SHARD = 350
_MOST_SHARDS = 16
# A cut goes when it has had no mass for this many visits of the oracle.
_IDLE_VISITS = 2


class BlockDual:
    def __init__(self, problem: StructuredProblem, penalty: SeparablePenalty) -> None:
        self.problem = problem
        self.penalty = penalty
        k = problem.k
        l1, l2, rate, lower, upper = (each[:, 0] for each in penalty)
        self._loose = np.flatnonzero((l2 == 0) & (rate == 0))
        self._loose = self._loose[self._loose >= problem.n_coupled // k]
        give = np.where(rate > 0, 2 / (rate**2 + 1e-300), (l2 > 0) / (l2 + 1e-300))
        give[self._loose] = self._give_of_anchors(give)
        self.has_barrier, self._anchor = bool(rate.any()), np.zeros((len(self._loose), k))
        lines = np.column_stack([give, l1, rate, lower, upper])
        width = problem.width
        self.space = WeightState(
            np.zeros(width),
            np.zeros(width),
            lines,
            k,
            np.zeros((0, 0)),
            np.zeros(width),
            np.empty(width + 1, np.intp),
        )
        sweeps.refresh(self.space, self.problem.n_coupled)
        # The weights jitter from step to step, so the oracle is asked at a mean of them.
        self.mean = self._state()
        self._sum = np.zeros(len(self.mean))
        self._noted = 0.0
        self.shards = [Shard(self, examples) for examples in self._partition()]

    def _give_of_anchors(self, give: Array) -> float:
        """About as much as all the other weights give to one row's score."""
        problem = self.problem
        design = self.problem.design
        if problem.gram is not None:
            return float(problem.gram.diagonal.mean()) / problem.strength / 2 or 1.0
        squares = np.ones(design.shape[0]) @ (design * design) / max(design.shape[0], 1)
        loose = squares[self._loose[self._loose < len(squares)]].sum()
        return (float(squares @ give[: len(squares)]) or 1 / problem.weight.mean()) / (1 + loose)

    def _partition(self) -> list[Indices]:
        problem = self.problem
        n = self.problem.structure.n_examples
        count = min(max(n // _USUAL_SHARD, 1), _MOST_SHARDS)
        if problem.gram is not None:
            count = min(
                math.ceil(problem.gram.shape[0] / math.sqrt(0.25 * problem.memory_budget / 8)), n
            )
        return [
            np.sort(each) for each in np.array_split(np.random.default_rng(0).permutation(n), count)
        ]

    def resume(self, start: StructuredSolution) -> None:
        """Begin at these outputs and masses, with the anchors at its weights."""
        problem = self.problem
        (pull, w) = self.space[:2]
        lines = self.space.lines
        if start.outputs is not None and start.masses is not None:
            used = np.flatnonzero(start.masses > 1e-9 * problem.weight[start.outputs.examples])
            outputs = start.outputs.take(used)
            masses = start.masses[used]
            totals = np.bincount(outputs.examples, masses, len(problem.weight))
            masses = masses / np.maximum(totals / problem.weight, 1.0)[outputs.examples]
            pull[:] = -(masses @ problem.cuts(outputs).slopes)
            # A barrier's pull must stay short of its rate, which has fallen.
            barred = lines[:, RATE] > 0
            over = np.abs(pull.reshape(len(lines), -1)[barred]) / lines[barred, RATE, None]
            shrink = max(over.max(initial=0.0) / 0.95, 1.0)
            pull /= shrink
            for shard in self.shards:
                with shard.entered() as space:
                    shard.resume(outputs, masses / shrink, space)
            if problem.gram is not None:
                w[: problem.n_coupled] = problem.image(pull)[: problem.n_coupled] / problem.strength
        self._anchor = start.w.reshape(len(lines), -1)[self._loose]
        pull.reshape(len(lines), -1)[self._loose] += self._anchor / lines[self._loose, GIVE, None]
        sweeps.refresh(self.space, problem.n_coupled)
        self.mean = self._state()

    def follow(self) -> None:
        """Move the anchors."""
        if len(self._loose):
            pull, W = (each.reshape(-1, self.space.k) for each in (self.space.pull, self.mean))
            pull[self._loose] += (W[self._loose] - self._anchor) / self.space.lines[
                self._loose, GIVE, None
            ]
            self._anchor = W[self._loose]
            sweeps.refresh(self.space, self.problem.n_coupled)

    def note(self, weight: float) -> None:
        """Count the weights as they stand towards the next mean."""
        self._sum += weight * self._state()
        self._noted += weight

    def settle(self) -> None:
        """Make `mean` that of the weights that were noted since, or else those that stand."""
        self.mean = self._sum / self._noted if self._noted else self._state()
        self._sum = np.zeros(len(self.mean))
        self._noted = 0.0

    def _state(self) -> Array:
        """The image of w, and then any coefficients of the kernel."""
        return np.append(
            self.space.w, self.space.pull[: self.problem.n_coupled] / (self.problem.strength or 1)
        )

    def _penalty(self, state: Array) -> float:
        problem = self.problem
        (image, A) = np.split(state, [self.problem.width])
        W = image.reshape(-1, problem.k)
        l1 = self.penalty.l1
        rough = float(np.vdot(l1, np.abs(W).sum(axis=1))) if l1.any() else 0.0
        return (
            self.penalty.smooth_part(W)[0]
            + rough
            + problem.strength * float(A @ image[: len(A)]) / 2
        )

    def gap(self) -> tuple[float, float]:
        """At the mean, as far as the oracle has been asked: itself, and as a share of the
        objective."""
        problem = self.problem
        (pull, w) = self.space[:2]
        penalty = self._penalty(self.mean)
        beyond_tangent = (
            penalty - self._penalty(self._state()) - float(pull @ (self.mean[: len(w)] - w))
        )
        missing = sum(float(shard.gaps.sum()) for shard in self.shards) + abs(beyond_tangent) * (
            not len(self._loose)
        )
        loss = sum(float(problem.weight[shard.examples] @ shard.losses) for shard in self.shards)
        return missing, missing / max(loss + penalty, 1e-7 * problem.reference)

    def solution(self) -> StructuredSolution:
        outputs, masses = zip(*(shard.in_use() for shard in self.shards), strict=True)
        image, A = np.split(self.mean, [self.problem.width])
        w = np.append(A, image[len(A) :])
        # Steps that cancel leave rounding errors behind.
        w[np.abs(w) < 1e-15 * np.abs(w).max()] = 0.0
        return StructuredSolution(w, StructuredOutputs.joined(outputs), np.concatenate(masses))


class Shard:
    def __init__(self, blocks: BlockDual, examples: Indices) -> None:
        from scipy import sparse

        self.blocks = blocks
        self.examples = examples
        problem = blocks.problem
        n = len(examples)
        self.rows = problem.structure.rows[runs(problem.structure.ends, examples)[0]]
        self._design = problem.design[self.rows]
        self._kernel = np.zeros((0, 0))
        # With a kernel: the entry of w that each of its own is, and the other way.
        self._places = self._own = np.zeros(0, np.intp)
        if problem.gram is not None:
            cells = (self.rows * problem.k + np.arange(problem.k)[:, None]).ravel()
            self._places = np.append(cells, np.arange(problem.n_coupled, problem.width))
            self._own = np.zeros(problem.width, np.intp)
            self._own[self._places] = np.arange(len(self._places))
        self._outputs = StructuredOutputs(
            examples, np.zeros(n + 1, np.intp), examples[:0], np.zeros(0)
        )
        self._slopes = sparse.csr_array((n, len(self._places) or problem.width))
        self._idle = np.zeros(n, np.intp)
        ones = np.arange(n + 1)
        self._cache = self._cached(ones, np.zeros(n), problem.weight[examples], np.zeros(n), ones)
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
        whole = self.blocks.space
        problem = self.blocks.problem
        if problem.gram is None:
            yield whole
            return
        if not self._kernel.size:
            self._kernel = problem.gram.matrix(self.rows, self.rows)
            self._kernel /= problem.strength
        places = self._places
        before = whole.pull[: problem.n_coupled].copy()
        lines = whole.lines[len(whole.lines) - len(places) // whole.k :]
        own = whole._replace(
            pull=whole.pull[places], w=whole.w[places], lines=lines, kernel=self._kernel
        )
        yield own
        if len(self.blocks.shards) > 1:
            change = np.zeros(problem.width)
            change[places] = own.pull - whole.pull[places]
            whole.w[: len(before)] += problem.image(change)[: len(before)] / problem.strength
            self._kernel = np.zeros((0, 0))
        whole.pull[places], whole.w[places] = own.pull, own.w

    def resume(self, outputs: StructuredOutputs, masses: Array, space: WeightState) -> None:
        """Take in those of its own examples, one for each example at a time."""
        left = np.flatnonzero(np.isin(outputs.examples, self.examples))
        while len(left):
            examples, firsts = np.unique(outputs.examples[left], return_index=True)
            positions = np.searchsorted(self.examples, examples)
            layer = left[firsts]
            self._renew(outputs.take(layer), positions, space)
            own = self._cache.masses
            ends = self._cache.ends
            own[ends[positions + 1] - 1] = masses[layer]
            own[ends[positions]] = np.maximum(own[ends[positions]] - masses[layer], 0.0)
            left = np.delete(left, firsts)

    def consult(self, space: WeightState, random: np.random.Generator | None) -> None:
        """Ask the oracle about all the examples or a sample, and keep the outputs that are new."""
        chosen = np.arange(len(self.gaps)) if random is None else _by_gap(self.gaps, random)
        problem = self.blocks.problem
        cache = self._cache
        weight = self.blocks.problem.weight[self.examples]
        image = self.blocks.mean[: problem.width]
        z = problem.scores(image, self.rows, self._design)
        own = image[self._places] if problem.gram else image
        outputs, losses = problem.most_violated(z, self.examples[chosen])
        scores = self._slopes @ own + cache.constants
        starts = cache.ends[:-1]
        mixed = np.add.reduceat(cache.masses * scores, starts)[chosen]
        self.losses[chosen], self.gaps[chosen] = (
            losses,
            np.maximum(weight[chosen] * losses - mixed, 0.0),
        )
        new = np.flatnonzero(
            losses > np.maximum.reduceat(scores, starts)[chosen] * (1 + 1e-12) + 1e-12
        )
        visited = np.repeat(np.isin(np.arange(len(starts)), chosen), np.diff(cache.ends))
        self._idle = (self._idle + visited) * (cache.masses == 0)
        self._idle[starts] = 0
        self._renew(outputs.take(new), chosen[new], space)

    def _renew(self, outputs: StructuredOutputs, positions: Indices, space: WeightState) -> None:
        from scipy import sparse

        old = self._cache
        (slopes, constants) = self.blocks.problem.cuts(outputs)
        sizes = np.diff(self._cache.ends)
        if len(self._places):
            parts = slopes.data, self._own[slopes.indices], slopes.indptr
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
            self._cache, space, old.products, old.product_ends, sizes, source[kept]
        )

    def sweep(self, space: WeightState, random: np.random.Generator, everywhere: bool) -> float:
        """One pass, over all examples or a sample by their gaps. Returns the gap over the cuts."""
        chosen = np.arange(len(self.examples)) if everywhere else _by_gap(self.cached_gaps, random)
        least = 0.0 if everywhere else 0.02 * float(self.cached_gaps.mean())
        sweeps.sweep(
            self._cache,
            space,
            self.cached_gaps,
            least,
            random.permutation(chosen),
            self.blocks.has_barrier,
        )
        return float(self.cached_gaps.sum())

    def in_use(self) -> tuple[StructuredOutputs, Array]:
        used = np.flatnonzero((self._cache.masses > 0) & (np.diff(self._outputs.ends) > 0))
        return self._outputs.take(used), self._cache.masses[used]


def _by_gap(gaps: Array, random: np.random.Generator) -> Indices:
    """A sample in which an example's chance grows with its gap. No gap is trusted to be zero."""
    chances = 0.1 + gaps / (gaps.mean() + 1e-300)
    return np.flatnonzero((random.random(len(gaps)) < chances) | (gaps == gaps.max()))
