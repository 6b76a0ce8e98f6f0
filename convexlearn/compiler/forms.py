"""Which other forms a spec allows, from the spec alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from convexlearn.expansions.base import BoostedExpansion, Learner
from convexlearn.penalties.on_scores import OnScores
from convexlearn.solvers.registry import COLUMN_GENERATION, GREEDY, KERNEL_SOLVERS
from convexlearn.spec.spec import Spec, error_in

if TYPE_CHECKING:
    from convexlearn.penalties.selection import KernelSelection

_ROTATION_INVARIANT = "`l2`, `frobenius`, `trace`, `spectral` or `schatten`"


def why_no_representer(spec: Spec) -> tuple[str, tuple[str | int, ...]] | None:
    """Return why the representer theorem fails, with the key at fault, or None if it holds."""
    if spec.outputs.is_matrix:
        return "a partly observed matrix has no features", ("outputs",)
    for key in ("regularizer", "constraints"):
        for index, component in enumerate(getattr(spec, key)):
            if (reason := component.why_no_kernel_form()) is not None:
                return reason, (key, index)
    return None


def require_representer(spec: Spec, what: str) -> None:
    """Refuse a spec whose weights need not be a combination of the examples.

    `what` names what is refused, such as "kernel form".
    """
    for index, constraint in enumerate(spec.constraints):
        if isinstance(constraint, OnScores):
            message = (
                f"No {what}: {constraint.why_no_kernel_form()}. Use the primal form, and for a "
                "nonlinear model explicit features, such as `expand: nystroem`."
            )
            raise error_in(spec, message, "constraints", index)
    if (failure := why_no_representer(spec)) is not None:
        reason, key = failure
        raise error_in(
            spec,
            f"No {what}: {reason}, so the representer theorem does not hold. Use "
            f"{_ROTATION_INVARIANT} on all features, or else explicit features, such as "
            "`expand: nystroem`.",
            *key,
        )


def asks_for_kernel_form(spec: Spec) -> bool:
    """Return whether the `solve` section rules out every other form."""
    return spec.solve.form == "kernel" or spec.solve.named_solver in KERNEL_SOLVERS


def check_form(spec: Spec) -> None:
    """Refuse a kernel, or a kernel form, that the spec's other terms rule out."""
    if spec.outputs.latent:
        return
    if spec.kernel is not None:
        require_representer(spec, "kernel")
    elif asks_for_kernel_form(spec):
        require_representer(spec, "kernel form")
    if selection_of(spec) and spec.has_oracle:
        raise error_in(spec, "A structured loss takes fixed kernels. Use `type: sum`.", "kernel")


def entrywise_strengths(spec: Spec) -> tuple[float, float] | None:
    """Return β₁ and β₂, if all that acts on the coefficients is Σ β₁|w| + ½β₂w²."""
    strengths = [regularizer.entrywise() for regularizer in spec.regularizer]
    if spec.constraints or None in strengths:
        return None
    l1 = sum(pair[0] for pair in strengths if pair)
    l2 = sum(pair[1] for pair in strengths if pair)
    return l1, l2


def selection_of(spec: Spec) -> KernelSelection | None:
    """Return the penalty that selects among several kernels, if the spec asks for one."""
    if spec.kernel is None or not spec.kernel.learns_weights:
        return None
    l1, l2 = entrywise_strengths(spec) or (0.0, 0.0)
    if l1 or not l2:
        message = (
            "Kernel selection is jointly convex under `l2` on all features, with no other "
            "regularizer or constraint. Write `regularizer: l2`."
        )
        raise error_in(spec, message, "kernel")
    return spec.kernel.selection_penalty(l2)


def boosting_strengths(spec: Spec) -> tuple[float, float] | None:
    """Return β₁ and β₂ if the spec's features can be generated on demand, and otherwise None."""
    last_steps = [step for block in spec.features or () for step in block.steps()[-1:]]
    n_boosted = sum(isinstance(step, BoostedExpansion) for step in last_steps)
    if n_boosted != 1 or spec.kernel is not None or spec.has_oracle:
        return None
    return entrywise_strengths(spec)


def prefers_written_stumps(
    spec: Spec, expansion: BoostedExpansion, learner: Learner, n_rows: int
) -> bool:
    """Return whether to write out all the weak learners, and not generate them on demand.

    Only with all its columns can a problem be shown infeasible, or without a minimiser.
    """
    l1, l2 = boosting_strengths(spec) or (0.0, 0.0)
    asks_for_generation = spec.solve.named_solver in (GREEDY, COLUMN_GENERATION)
    if not learner.is_exact or expansion.rounds or asks_for_generation:
        return False
    may_lack_solution = spec.loss.is_constraint if l1 else not l2
    return may_lack_solution and 32.0 * n_rows * learner.count <= spec.solve.memory * 1e9
