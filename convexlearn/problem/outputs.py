"""Outputs that nothing ties together. Each group of them is a problem of its own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask
from convexlearn.features.operators import Operator, Selection
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.cvxpy_function import CostByOutput
from convexlearn.problem.custom import cone_multipliers_of, with_cone_multipliers
from convexlearn.problem.scale import output_references
from convexlearn.problem.terms import OutputScales, Problem, Solution, Term, memoised

# Groups whose losses start within this factor of each other can share one solver's tolerance.
_LIKE_SIZE = 1e3


class Groups(NamedTuple):
    """The group of each output, and of each entry of each term."""

    of_outputs: Indices
    of_entries: list[Indices]
    # For each group, the loss of good constant scores.
    references: Array

    def sums(self, term: int, values: Array) -> Array:
        """Add up one number for each entry of a term, group by group."""
        return np.bincount(self.of_entries[term], values, len(self.references)).astype(float)

    def of_each_output(self, values: Entrywise) -> Array:
        """Add up one number for each output, group by group."""
        each = np.broadcast_to(values, len(self.of_outputs))
        return np.bincount(self.of_outputs, each).astype(float)

    def of_like_size(self, chosen: Mask) -> list[Mask]:
        """Split the chosen groups into sets whose losses are of like size."""
        ratios = self.references / self.references[chosen].min()
        levels = np.floor(np.log(ratios) / np.log(_LIKE_SIZE))
        return [chosen & (levels == level) for level in np.unique(levels[chosen])]

    def to_solve_apart(self, chosen: Mask) -> list[Mask]:
        """Return the sets in which to solve the chosen groups, none of which holds them all."""
        sets = self.of_like_size(chosen)
        return list(np.eye(len(chosen), dtype=bool)) if sets[0].all() else sets

    @property
    def are_of_like_size(self) -> bool:
        return bool(self.references.max() < _LIKE_SIZE * self.references.min())


@memoised
def independent_groups(problem: Problem) -> Groups | None:
    """Return the groups of outputs that no term ties together, or None if there is only one."""
    design = problem.per_output
    if design is None or problem.output_scales is None:
        return None
    of_outputs = np.arange(design.k)
    for term in problem.terms:
        operator = term.operator
        if not term.function.separable or not isinstance(operator, PerOutput | Selection):
            return None
        if isinstance(operator, PerOutput) and operator.minus is not None:
            pairs = np.unique(operator.outputs * design.k + operator.minus // operator.n)
            for first, second in zip(*np.divmod(pairs, design.k), strict=True):
                of_outputs[of_outputs == of_outputs[first]] = of_outputs[second]
    of_outputs = np.unique(of_outputs, return_inverse=True)[1]
    if not of_outputs.any():
        return None
    of_entries = [of_outputs[_outputs_of(term.operator, design.p)] for term in problem.terms]
    references = np.bincount(of_outputs, output_references(problem)).astype(float)
    return Groups(of_outputs, of_entries, references)


def _outputs_of(operator: Operator, n_features: int) -> Indices:
    if isinstance(operator, Selection):
        return operator.columns // n_features
    assert isinstance(operator, PerOutput)
    return operator.outputs


class Subproblem:
    """The problem of some groups of outputs, and where its solution lies in that of the whole."""

    def __init__(self, whole: Problem, groups: Groups, chosen: Mask) -> None:
        design = whole.per_output
        scales = whole.output_scales
        assert design is not None and scales is not None
        self.outputs = np.flatnonzero(chosen[groups.of_outputs])
        self._columns = (self.outputs[:, None] * design.p + np.arange(design.p)).ravel()
        entries = (np.flatnonzero(chosen[owners]) for owners in groups.of_entries)
        self._entries = {j: kept for j, kept in enumerate(entries) if len(kept)}
        loss, *penalties = (self._term(whole.terms[j], kept) for j, kept in self._entries.items())
        self._custom_loss = whole.loss if isinstance(whole.loss, CostByOutput) else None
        scales = OutputScales(*(each[self.outputs] for each in scales))
        reference = float(groups.references[chosen].sum())
        self.problem = Problem(
            (replace(loss, size=float(scales.sizes.max())),),
            tuple(penalties),
            score_unit=float(scales.units.mean()),
            objective_unit=max(loss.function.value(np.asarray(loss.shift)), reference),
            reference=reference,
            best_constant=lambda: None,
            output_scales=scales,
        )

    def _term(self, term: Term, kept: Indices) -> Term:
        operator = term.operator
        if isinstance(operator, Selection):
            columns = np.searchsorted(self._columns, operator.columns[kept])
            operator = Selection(columns, operator.scale[kept], len(self._columns))
        else:
            assert isinstance(operator, PerOutput)
            operator = operator.of_outputs(kept, self.outputs)
        shift = term.shift[kept] if isinstance(term.shift, np.ndarray) else term.shift
        return Term(term.function.rows(kept), operator, shift, term.origin, term.size)

    def taken_from(self, whole: Solution) -> Solution:
        """Return its part of a solution of the whole problem."""
        duals = [whole.duals[j][kept] for j, kept in self._entries.items()]
        multipliers = cone_multipliers_of(whole)
        if multipliers is None or (loss := self._custom_loss) is None:
            return Solution(whole.w[self._columns], duals)
        if len(multipliers) != loss.n_multipliers:
            multipliers = np.zeros(loss.n_multipliers)
        places = loss.multiplier_places(self._entries[0])
        return with_cone_multipliers(whole.w[self._columns], duals, multipliers[places])

    def put_into(self, whole: Solution, part: Solution) -> Solution:
        """Return a solution of the whole problem with its part replaced."""
        merged = Solution(whole.w.copy(), [alpha.copy() for alpha in whole.duals])
        merged.w[self._columns] = part.w
        for (j, kept), alpha in zip(self._entries.items(), part.duals, strict=True):
            merged.duals[j][kept] = alpha
        if (loss := self._custom_loss) is None:
            return merged
        earlier = cone_multipliers_of(whole)
        multipliers = np.zeros(loss.n_multipliers) if earlier is None else earlier.copy()
        of_part = cone_multipliers_of(part)
        if of_part is not None:
            multipliers[loss.multiplier_places(self._entries[0])] = of_part
        return with_cone_multipliers(merged.w, merged.duals, multipliers)
