"""A solver's point as named arrays, and those as the start that `Fitter.outcome` takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.task import Task
from convexlearn.families.boosting.problem import Boosting, Ensemble
from convexlearn.families.completion.problem import Completion, LowRankSolution
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.linear.family import LinearState
from convexlearn.families.structured.family import StructuredState
from convexlearn.families.structured.preferences import routes_for
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.structures.base import Outputs
from convexlearn.families.structured.structures.custom import Custom
from convexlearn.features.factors import Factors
from convexlearn.problem.terms import Problem, Solution
from convexlearn.spec.spec import blaming

Point = Mapping[str, Array]
_KERNEL = "kernel/"


def as_arrays(task: Task, state: Any) -> dict[str, Array]:
    """Nothing, if the task could not start from it: it may be a subproblem's, or have run off."""
    if isinstance(state, StructuredState):
        state = state.solution
    if isinstance(state, LinearState):
        point = _named(state.solution) | _named(state.in_kernel_form, _KERNEL)
    elif isinstance(state, np.ndarray):
        point = {"w": state}
    else:
        point = _named(state, _KERNEL if isinstance(state, KernelSolution) else "")
    if task.parts is not None:
        point = {name: point[name] for name in point.keys() & {"w"}}
    try:
        return point if point and start_from(task, point, "") is not None else {}
    except (KeyError, ValueError):
        return {}


def _named(value: Any, prefix: str = "") -> dict[str, Array]:
    if isinstance(value, np.ndarray):
        return {prefix.rstrip("/"): value}
    parts: Mapping[Any, Any] = {}
    if isinstance(value, Solution):
        parts = {"w": value.w, "duals": value.duals}
    elif isinstance(value, list):
        parts = dict(enumerate(value))
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        parts = value._asdict()
    return {k: v for key, part in parts.items() for k, v in _named(part, f"{prefix}{key}/").items()}


def start_from(task: Task, point: Point, solver: str) -> Any:
    """None where its route takes no start. Raises KeyError or ValueError if it does not fit.
    `solver` was running, so those before it have given up."""
    posed = task.posed
    if isinstance(posed, Problem):
        return _linear(task, posed, point, solver)
    if isinstance(posed, KernelProblem):
        found = _in_kernel_form(point, posed.skeleton.shape, posed.skeleton.problem)
        if found.mix is not None and found.mix.shape != (len(posed.grams),):
            raise ValueError("other kernels")
        return found
    if isinstance(posed, Completion):
        left = _floats(point, "factors/left", posed.shape[0], None)
        factors = Factors(left, _floats(point, "factors/right", posed.shape[1], left.shape[1]))
        w = _floats(point, "w", posed.scalar.width)
        return LowRankSolution(factors, w, _floats(point, "dual", len(posed.rows)))
    if isinstance(posed, Boosting):
        return _ensemble(posed, point)
    if isinstance(posed, StructuredProblem):
        with blaming(task.spec, "solve", "solver"):
            routes = sorted(routes_for(posed, task.spec.solve), key=lambda r: r.name != solver)
        return StructuredState(_structured(posed, point), routes, False)
    # Over parts it is the coefficients alone, for `Budget.resumed`.
    return None if task.parts is None else _floats(point, "w", None)


def _floats(point: Point, name: str, *shape: int | None) -> Array:
    """A size of None is any."""
    found = point[name]
    fits = all(size in (None, own) for size, own in zip(shape, found.shape, strict=True))
    if not fits or found.dtype.kind not in "fiu" or not np.isfinite(found).all():
        raise ValueError(name)
    return np.asarray(found, float)


def _places(point: Point, name: str, count: int, length: int | None = None) -> Indices:
    found = _floats(point, name, length)
    if ((found < 0) | (found >= count)).any():
        raise ValueError(name)
    return found.astype(np.intp)


def _solution(point: Point, problem: Problem, prefix: str = "") -> Solution:
    sizes: Sequence[int] = [term.operator.shape[0] for term in problem.terms]
    duals = [_floats(point, f"{prefix}duals/{j}", size) for j, size in enumerate(sizes)]
    return Solution(_floats(point, f"{prefix}w", problem.width), duals)


def _in_kernel_form(point: Point, shape: tuple[int, int], skeleton: Problem) -> KernelSolution:
    own = _solution(point, skeleton, _KERNEL)
    shares, mix = (
        _floats(point, _KERNEL + name, *sizes) if _KERNEL + name in point else None
        for name, sizes in (("shares", (None, shape[1])), ("mix", (None,)))
    )
    return KernelSolution(_floats(point, f"{_KERNEL}coef", *shape), own.w, own.duals, shares, mix)


def _linear(task: Task, problem: Problem, point: Point, solver: str) -> LinearState:
    if f"{_KERNEL}coef" not in point:
        return LinearState(_solution(point, problem), task.coordinates, solver=solver)
    from convexlearn.compiler.formulation import skeleton_of

    skeleton = skeleton_of(task.spec, task.head, task.samples["train"])
    solution = _solution(point, problem) if "w" in point else problem.zero_solution()
    in_kernel_form = _in_kernel_form(point, skeleton.shape, skeleton.problem)
    return LinearState(solution, task.coordinates, in_kernel_form, solver=solver)


def _ensemble(problem: Boosting, point: Point) -> Ensemble | None:
    """The columns of a learner that searches are not kept, and `rounds` count from nothing."""
    if problem.rounds or not problem.learner.is_exact:
        return None
    skeleton, written = problem.skeleton, problem.written.shape[1]
    if f"{_KERNEL}coef" in point:
        A, w, duals, *_ = _in_kernel_form(point, skeleton.shape, skeleton.problem)
        return Ensemble(np.zeros(0, np.intp), np.zeros((written, A.shape[1])), w, duals, A)
    own, chosen = (
        _solution(point, skeleton.problem),
        _places(point, "chosen", problem.learner.count),
    )
    coef = _floats(point, "coef", written + len(chosen), skeleton.shape[1])
    each = _floats(point, "per_example", *skeleton.shape) if "per_example" in point else None
    return Ensemble(chosen, coef, own.w, own.duals, each)


def _structured(problem: StructuredProblem, point: Point) -> StructuredSolution:
    w, structure = _floats(point, "w", problem.width), problem.structure
    # A user's own structure numbers its outputs as it meets them.
    if "masses" not in point or isinstance(structure, Custom):
        return StructuredSolution(w)
    examples = _places(point, "outputs/examples", structure.n_examples)
    parts = _places(point, "outputs/parts", 2**53)
    ends = _places(point, "outputs/ends", len(parts) + 1, len(examples) + 1)
    if (np.diff(ends) < 0).any() or not structure.knows(parts).all():
        raise ValueError("other outputs")
    outputs = Outputs(examples, ends, parts, _floats(point, "outputs/shares", len(parts)))
    return StructuredSolution(w, outputs, _floats(point, "masses", len(examples)))
