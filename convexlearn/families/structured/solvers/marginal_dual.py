"""The dual of a structured hinge on labelled forests, in local marginals.

A long example is in doubt at many places at once, and a mixture of whole outputs needs a new one
for each combination of them. Its marginals need only the labels that compete at each place.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import SeparablePenalty
from convexlearn.families.structured.solvers import lattice_steps
from convexlearn.families.structured.solvers.hinge_dual import HingeDual
from convexlearn.families.structured.solvers.lattice import (
    Forest,
    LocalMarginals,
    lattice_over,
    less_the_truth,
    marginals_of,
    outputs_of,
)
from convexlearn.families.structured.solvers.lattice_steps import Scoring
from convexlearn.families.structured.structures.base import StructuredOutputs
from convexlearn.families.structured.structures.forest import ForestLabelling
from convexlearn.solvers.budget import Budget

# A label leaves the working set when it has had no share for this many visits of the oracle.
_IDLE_VISITS = 2
# Moving the usual mass of an item in doubt changes its scores by at most this many mistakes' Δ. A
# longer step slows the passes, and a shorter one the anchors.
_STEP_IN_MISTAKES = 2.0
# Under `l1` alone the anchors' pace sets how far the dual point is from feasible.
_STEP_IN_MISTAKES_WITHOUT_SQUARE = 5.0
# The step stands while it is within this factor of that, and changes by at most the second.
_STEP_SLACK = 1.5
_MOST_STEP_CHANGE = 3.0
# Before this many rounds the masses have had no time to grow.
_ROUNDS_BEFORE_ADAPTING = 3
# The certificate levels the slope on unpenalised weights by changing the outputs' masses, so it
# gets about this many outputs for each such weight, and at most so many for one example.
_OUTPUTS_PER_FREE_WEIGHT = 32
_MOST_OUTPUTS = 64
# An interior-point method leaves less than this share on the parts that are not in use.
_TRACE = 1e-4
# The barriers on small shares, as fractions of a segment's gap for each of its nodes. The passes
# take them in turn, so that long steps are not all that is tried.
_BARRIERS = 0.3, 0.03, 0.003


class MarginalDual(HingeDual):
    """The marginals of all the examples, on a lattice that the oracle widens."""

    def __init__(self, problem: StructuredProblem, penalty: SeparablePenalty) -> None:
        from scipy import sparse

        super().__init__(problem, penalty)
        structure = problem.structure
        assert isinstance(structure, ForestLabelling)
        graphs = structure.graphs
        self._structure = structure
        self._forest = Forest.of(structure)
        self._design = sparse.csr_array(problem.design, copy=True)
        self._design.eliminate_zeros()
        self._design.indices = self._design.indices.astype(np.int32, copy=False)
        self._edge_features = sparse.hstack([graphs.forward, graphs.backward], format="csr")
        self._loss = 0.0
        # The visit of the oracle at which each label of each item was last in use.
        self._visits = _IDLE_VISITS + 1
        self._last_used = np.zeros((graphs.n_items, structure.k), np.int32)
        everything = np.ones(structure.n_examples)
        self._rebuild(marginals_of(structure, self._forest, structure.truth, everything))
        self._mistake = problem.reference / problem.weight_of_items
        self._limit_step(self._step_for(self._mistake * float(problem.weight.mean())))

    def _step_for(self, cost: float) -> float:
        """Return the longest step, where an item in doubt has this much Δ times mass."""
        has_square = np.count_nonzero(self.penalty.l2 == 0) <= 1
        mistakes = _STEP_IN_MISTAKES if has_square else _STEP_IN_MISTAKES_WITHOUT_SQUARE
        return mistakes * self._mistake**2 / (cost * (1 + self._squares.sum()))

    def _adapt_step(self) -> None:
        """Fit the step to the masses, which are tiny where the examples are nearly separable."""
        costs = np.add.reduceat(self._costs(), self._lattice.block_ends[:-1])
        if not costs @ costs > 0:
            return
        ratio = self._step_for(costs @ costs / costs.sum()) / self._longest
        if not 1 / _STEP_SLACK < ratio < _STEP_SLACK:
            change = min(max(ratio, 1 / _MOST_STEP_CHANGE), _MOST_STEP_CHANGE)
            self._limit_step(change * self._longest)

    def improve(self, passes: int, enough: float, budget: Budget) -> None:
        if self._rounds >= _ROUNDS_BEFORE_ADAPTING:
            self._adapt_step()
        self._rebuild(self._lattice.marginals())
        super().improve(passes, enough, budget)

    def resume(self, start: StructuredSolution) -> None:
        problem = self.problem
        structure = self._structure
        if (
            start.outputs is not None
            and start.masses is not None
            and self._is_sparse(start.outputs)
        ):
            used = np.flatnonzero((start.masses > 0) & structure.admits(start.outputs))
            outputs = start.outputs.take(used)
            totals = np.bincount(outputs.examples, start.masses[used], structure.n_examples)
            whole = np.maximum(totals, problem.weight) + 1e-300
            fractions = start.masses[used] / whole[outputs.examples]
            masses = fractions * problem.weight[outputs.examples]
            self.state.theta[:] = self._pull - masses @ problem.cuts(outputs).slopes
            with_truth = StructuredOutputs.joined([outputs, structure.truth])
            rest = 1 - totals / whole
            fractions = np.append(fractions, rest * (rest > lattice_steps.DUST))
            self._rebuild(marginals_of(structure, self._forest, with_truth, fractions))
        self._anchor_at(start.w)

    def _is_sparse(self, outputs: StructuredOutputs) -> bool:
        """Return whether outputs are free of an interior point's traces, which take a step each."""
        return int(np.count_nonzero(outputs.shares < _TRACE)) <= self._structure.graphs.n_items

    def ask_oracle(self, may_sample: bool) -> bool:
        problem = self.problem
        labels, losses = self._structure.most_violated_labels(problem.scores(self.mean))
        self._loss = float(problem.weight @ losses)
        self._visits += 1
        self._last_used[np.arange(len(labels)), labels] = self._visits
        return True

    def _rebuild(self, marginals: LocalMarginals) -> None:
        """Make the lattice that of the labels in recent use, with these marginals."""
        marginals = marginals.in_use()
        self._last_used[marginals.items, marginals.labels] = self._visits
        parents = self._forest.parents[marginals.items]
        self._last_used[parents[parents >= 0], marginals.parent_labels[parents >= 0]] = self._visits
        allowed = self._last_used >= self._visits - _IDLE_VISITS
        self._lattice = lattice_over(self._forest, allowed, marginals, self.random)
        self._scoring = self._scoring_of_lattice()
        self._workspace = lattice_steps.workspace(self._lattice)
        self._gaps = np.zeros(len(self._lattice.segment_ends) - 1)
        self._settle(self._lattice.shares)

    def _scoring_of_lattice(self) -> Scoring:
        structure = self._structure
        lattice = self._lattice
        graphs = structure.graphs
        rows = structure.rows[lattice.items]
        spans = self._design.indptr[np.column_stack([rows, rows + 1])].astype(np.uintp)
        # What an item with one label scores is the same in every labelling.
        spans[np.diff(lattice.label_ends) == 1] = 0
        edges = self._forest.edges[lattice.items]
        kinds = graphs.kinds[edges[edges >= 0]]
        edge_spans = np.zeros((len(edges), 2), np.intp)
        edge_spans[edges >= 0] = self._edge_features.indptr[np.column_stack([kinds, kinds + 1])]
        columns = self._edge_features.indices.astype(np.intp)
        directions, features = np.divmod(columns, max(graphs.forward.shape[1], 1))
        items, parent_labels, labels, _ = lattice.marginals()
        slots = structure.labels.slots
        return Scoring(
            spans,
            self._design.indices.view(np.uint32),
            self._design.data,
            edge_spans,
            self.problem.first_shared + features * structure.n_slots,
            self._edge_features.data,
            directions,
            np.array([slots, slots.T]),
            structure.joint_costs(items, self._forest.edges[items], parent_labels, labels),
            self.problem.weight[self._forest.examples[lattice.items]],
        )

    def _sweep(self, number: int) -> float:
        if len(self._gaps):
            order, least = self.blocks_to_visit(self._gaps, number)
            barrier = _BARRIERS[number % len(_BARRIERS)]
            lattice_steps.sweep(
                self._lattice,
                self._scoring,
                self.state,
                self._workspace,
                self._gaps,
                least,
                order,
                barrier,
            )
        self.add_to_mean(number + 1)
        return float(self._gaps.sum())

    def _masses(self) -> Array:
        return self._lattice.shares

    def _settle(self, masses: Array) -> None:
        self._shares = masses

    def _costs(self) -> Array:
        """Return each entry's Δ times its mass, in the dual point that is to be certified."""
        masses = self._shares * np.repeat(self._scoring.weights, np.diff(self._lattice.block_ends))
        return masses * np.where(masses > 0, self._scoring.costs, 0.0)

    def _loss_and_gap(self) -> tuple[float, float]:
        cut = self._costs().sum() - self.theta @ self.mean
        return self._loss, max(self._loss - float(cut), 0.0)

    def _mixture(self) -> tuple[StructuredOutputs, Array]:
        weight = self.problem.weight
        n_free = int(np.count_nonzero(self.problem.free))
        count = 1
        if n_free:
            count = min(2 + _OUTPUTS_PER_FREE_WEIGHT * n_free // len(weight), _MOST_OUTPUTS)
        lattice = self._lattice._replace(shares=self._shares)
        lattice, left = less_the_truth(self._structure, self._forest, lattice)
        outputs = outputs_of(self._structure, self._forest, lattice, count)
        masses = (weight * left * (left > lattice_steps.DUST) / count)[outputs.examples]
        used = np.flatnonzero(masses)
        return outputs.take(used), masses[used]
