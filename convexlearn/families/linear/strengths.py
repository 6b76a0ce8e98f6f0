"""The same task at another strength of one regularizer, on the data as they already are."""

from dataclasses import replace

import numpy as np

from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.forms import boosting_strengths
from convexlearn.compiler.formulation import Coefficients, formulate, penalty_parts
from convexlearn.compiler.task import Posed, Task
from convexlearn.errors import dotted
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.completion.problem import Completion
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.functions.base import Function
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.balance import initial_scale
from convexlearn.problem.terms import Problem, Term
from convexlearn.spec.spec import Spec

# Columns are scaled to suit the penalties. That is done anew once it is off by this factor.
_DRIFT = 256.0
# What a problem has worked out from its operators alone.
_SAME_AT_ANY_STRENGTH = ("free_columns", "coupling_rows", "units", "n_rows", "memo")


def with_strength(spec: Spec, index: int, strength: float) -> Spec:
    regularizers = spec.regularizer.copy()
    regularizers[index] = regularizers[index].model_copy(update={"strength": strength})
    return spec.model_copy(update={"regularizer": regularizers})


def with_penalties(problem: Problem, penalties: tuple[Term, ...]) -> Problem:
    """These must have the operators that its own have."""
    twin, known = replace(problem, penalties=penalties), vars(problem)
    vars(twin).update((name, known[name]) for name in _SAME_AT_ANY_STRENGTH if name in known)
    return twin


def _times(function: Function, factor: float) -> Function | None:
    if isinstance(function, Piecewise):
        return Piecewise(*function.pieces, weight=factor)
    if isinstance(function, OfNorm):
        return OfNorm(function.norm, Piecewise(*function.outer.pieces, weight=factor))
    return None


class Restater:
    """Strengths are positive: at zero a regularizer has no terms, and other features may be made.
    Tasks share their blocks and operators, and all that solvers have kept on those."""

    def __init__(self, task: Task, index: int) -> None:
        self.index, self.origin = index, dotted(("regularizer", index))
        self._base = self._latest = task

    def at(self, strength: float) -> Task:
        base, spec = self._base, with_strength(self._base.spec, self.index, strength)
        if isinstance(base.posed, Bespoke):
            return base.posed.restated(replace(base, spec=spec))
        factor = strength / base.spec.regularizer[self.index].strength
        if (posed := self._posed(spec, factor)) is not None:
            self._latest = replace(base, spec=spec, posed=posed)
            return self._latest
        rows, table = base.samples["train"], base.training.table
        posed, coordinates = formulate(spec, base.head, rows, base.features, table)
        self._base = self._latest = replace(base, spec=spec, posed=posed, coordinates=coordinates)
        return self._latest

    def _posed(self, spec: Spec, factor: float) -> Posed | None:
        """None where the problem must be formulated anew."""
        posed = self._base.posed
        if factor == 1:
            return posed
        assert not isinstance(posed, Bespoke)
        if isinstance(posed, Completion):
            return replace(posed, strength=spec.regularizer[self.index].strength)
        if isinstance(posed, Boosting):
            strengths = boosting_strengths(spec)
            assert strengths is not None
            return posed.at_strengths(*strengths)
        if isinstance(posed, KernelProblem):
            from convexlearn.families.kernel.formulation import with_spec_penalties

            return with_spec_penalties(posed, spec)
        if isinstance(posed, StructuredProblem):
            return self._structured(posed, spec, factor)
        # The sizes of a problem whose loss is a constraint come from its penalties.
        if posed.loss.is_constraint or all(term.origin != self.origin for term in posed.penalties):
            return None
        problem = with_penalties(self._latest.problem, self._terms(posed.penalties, spec, factor))
        drifted = (factor > _DRIFT and initial_scale(problem).max() >= _DRIFT) or (
            factor < 1 / _DRIFT and _has_shrunk_columns(posed)
        )
        return None if drifted else problem

    def _terms(self, terms: tuple[Term, ...], spec: Spec, factor: float) -> tuple[Term, ...]:
        functions = [_times(t.function, factor) for t in terms if t.origin == self.origin]
        if None in functions:
            base = self._base
            seen = Coefficients(base.features, base.head.n_outputs, base.training.table)
            functions = [p.function for p in penalty_parts(spec, "regularizer", self.index, seen)]
        new = iter(filter(None, functions))
        return tuple(
            replace(t, function=next(new)) if t.origin == self.origin else t for t in terms
        )

    def _structured(self, posed: StructuredProblem, spec: Spec, factor: float) -> StructuredProblem:
        from convexlearn.families.structured.formulation import LineCoordinates, with_spec_penalties

        base, own = self._base, (t for t in posed.penalties if t.origin == self.origin)
        assert isinstance(base.coordinates, LineCoordinates)
        if posed.gram is None and all(_times(term.function, factor) for term in own):
            return replace(posed, penalties=self._terms(posed.penalties, spec, factor))
        return with_spec_penalties(spec, posed, base.coordinates, base.features, base.training)


def _has_shrunk_columns(problem: Problem) -> bool:
    """Whether some are far below the root mean square of one that they would otherwise have."""
    design = problem.per_output
    operators = [block.operator for block in problem.blocks] if design is None else [design.base]
    squares = sum(operator.column_norms**2 for operator in operators)
    return bool(np.any((squares > 0) & (16 * squares < sum(each.shape[0] for each in operators))))
