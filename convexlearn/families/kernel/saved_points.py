"""A point of the kernel form in a checkpoint, also where another family is solved in that form."""

from collections.abc import Mapping
from typing import Any

from convexlearn.arrays import Array
from convexlearn.compiler.iterates import floats_in, named_arrays, solution_in
from convexlearn.families.kernel.loss_only import LossOnlyProblem
from convexlearn.families.kernel.problem import KernelSolution

KERNEL_PREFIX = "kernel/"


def arrays_of(iterate: Any) -> dict[str, Array]:
    """Return an iterate's arrays, under the prefix if it is a point of the kernel form."""
    return named_arrays(iterate, KERNEL_PREFIX if isinstance(iterate, KernelSolution) else "")


def holds_kernel_solution(arrays: Mapping[str, Array]) -> bool:
    """Return whether a checkpoint has a point of the kernel form."""
    return f"{KERNEL_PREFIX}coef" in arrays


def kernel_solution_in(arrays: Mapping[str, Array], loss_only: LossOnlyProblem) -> KernelSolution:
    """Return a checkpoint's point of the kernel form, for a problem with this loss."""

    def optional(name: str, *shape: int | None) -> Array | None:
        key = KERNEL_PREFIX + name
        return floats_in(arrays, key, *shape) if key in arrays else None

    coef = floats_in(arrays, f"{KERNEL_PREFIX}coef", *loss_only.shape)
    of_loss = solution_in(arrays, loss_only.problem, KERNEL_PREFIX)
    shares = optional("shares", None, loss_only.shape[1])
    return KernelSolution(coef, of_loss.w, of_loss.duals, shares, optional("mix", None))
