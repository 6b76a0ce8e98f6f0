"""Which other forms a spec allows, from the spec alone."""

from convexlearn.expansions.base import BoostedExpansion, Learner
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.penalties.on_scores import OnScores
from convexlearn.penalties.selection import KernelSelection
from convexlearn.solvers.registry import COLUMN_GENERATION, GREEDY, KERNEL_SOLVERS
from convexlearn.spec.spec import Spec, error_in

_ROTATION_INVARIANT = "`l2`, `frobenius`, `trace`, `spectral` or `schatten`"


def why_no_representer(spec: Spec) -> tuple[str, tuple[str | int, ...]] | None:
    """Why the weights need not be a combination of the examples, and the key at fault."""
    if spec.outputs.is_matrix:
        return "a partly observed matrix has no features", ("outputs",)
    for key in ("regularizer", "constraints"):
        for index, component in enumerate(getattr(spec, key)):
            if (reason := component.why_no_kernel_form()) is not None:
                return reason, (key, index)
    return None


def require_representer(spec: Spec, what: str) -> None:
    for index, constraint in enumerate(spec.constraints):
        if isinstance(constraint, OnScores):
            message = (
                f"No {what}: {constraint.why_no_kernel_form()}. Use the primal form, and for a "
                "nonlinear model explicit features, such as `expand: nystroem`."
            )
            raise error_in(spec, message, "constraints", index)
    if (obstacle := why_no_representer(spec)) is not None:
        reason, key = obstacle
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
    """β₁ and β₂, if all that acts on the coefficients is Σ β₁|w| + ½β₂w²."""
    each = [regularizer.entrywise() for regularizer in spec.regularizer]
    if spec.constraints or None in each:
        return None
    return sum(pair[0] for pair in each if pair), sum(pair[1] for pair in each if pair)


def selection_of(spec: Spec) -> KernelSelection | None:
    if not isinstance(spec.kernel, MultipleKernel):
        return None
    l1, l2 = entrywise_strengths(spec) or (0.0, 0.0)
    if l1 or not l2:
        message = (
            "Kernel selection is jointly convex under `l2` on all features, with no other "
            "regularizer or constraint. Write `regularizer: l2`."
        )
        raise error_in(spec, message, "kernel")
    return KernelSelection(l2, spec.kernel.selection)


def boosting_strengths(spec: Spec) -> tuple[float, float] | None:
    """β₁ and β₂, where features can be generated on demand."""
    last_steps = [step for block in spec.features or () for step in block.steps()[-1:]]
    alone = sum(isinstance(step, BoostedExpansion) for step in last_steps) == 1
    return (
        entrywise_strengths(spec) if alone and spec.kernel is None and not spec.has_oracle else None
    )


def prefers_written_stumps(
    spec: Spec, generator: BoostedExpansion, learner: Learner, n_rows: int
) -> bool:
    """Only with all its columns can a problem be shown infeasible, or without a minimiser."""
    l1, l2 = boosting_strengths(spec) or (0.0, 0.0)
    if (
        not learner.is_exact
        or generator.rounds
        or spec.solve.named_solver in (GREEDY, COLUMN_GENERATION)
    ):
        return False
    doubtful = spec.loss.is_constraint if l1 else not l2
    return doubtful and 32.0 * n_rows * learner.count <= spec.solve.memory * 1e9
