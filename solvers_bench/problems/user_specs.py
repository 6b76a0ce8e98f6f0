"""A user's own specs as problems.

A plain linear model whose loss and regularizer the evaluator knows becomes arrays: its training
features as the regularizer sees them, and its coded targets. Everybody is handed those. Any other
spec stays in its files, where only convexlearn can read it.
"""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.compiler.task import Task
from convexlearn.functions.conic import program_class
from convexlearn.pipeline import compile_task
from convexlearn.spec.spec import files_of, read_spec
from solvers_bench.problems.base import STRUCTURED_TARGET, TARGET, Problem, Spec
from solvers_bench.problems.evaluator import LOSSES, REGULARIZERS

_ON_CLASSES = ("softmax", "multiclass_hinge")


@dataclass(frozen=True)
class UserProblem(Problem):
    """A user's spec, with its data as arrays if the evaluator knows its model."""

    arrays: tuple[Any, Any] = field(default=(None, None), repr=False)

    def generate(self, seed: int) -> tuple[Any, Any]:
        return self.arrays

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the data, which reach each process once in the tasks, not with every job."""
        return vars(self) | {"arrays": (None, None)}


def from_file(path: Path) -> Problem:
    """Return the problem of a spec file, or raise our usual error if it does not compile."""
    task = compile_task(read_spec(path), FitArguments())
    family = "kernel" if task.kernel else program_class(task.needs) or ""
    problem = UserProblem(str(path), {}, rows=task.training.table.n_rows, family=family)
    if (spec := _plain_spec(task)) and (arrays := _arrays(task)):
        return replace(problem, spec=spec, arrays=arrays)
    digest = hashlib.sha256(path.read_bytes())
    for name in map(Path, files_of(task.spec)):
        for file in sorted(name.rglob("*")) if name.is_dir() else [name]:
            digest.update(file.read_bytes() if file.is_file() else b"")
    problem = replace(problem, spec={"file": path.absolute(), "contents": digest.hexdigest()})
    if task.spec.has_oracle:
        return replace(problem, family="structured", target=STRUCTURED_TARGET)
    return replace(problem, target=TARGET)


def _for_evaluator(
    component: Any, formulas: dict[str, Callable[..., Any]], *also: str
) -> Spec | None:
    """Return a component as the evaluator takes it, or None if it has no formula for it."""
    if component.type not in formulas:
        return None
    parameters = inspect.signature(formulas[component.type]).parameters
    keys = {name: getattr(component, name) for name in parameters if name not in ("z", "y", "w")}
    used = component.model_dump(exclude_defaults=True).keys() - {"type", *keys, *also}
    if used or not all(isinstance(value, int | float) for value in keys.values()):
        return None
    return {"type": component.type, **keys}


def _plain_spec(task: CompiledTask) -> Spec | None:
    """Return the task's spec as the evaluator takes it, or None if it cannot.

    A mean over the rows becomes their sum, with every strength multiplied to match.
    """
    spec = task.spec
    n = task.training.table.n_rows
    loss = _for_evaluator(spec.loss, LOSSES, "reduction")
    penalties = [_for_evaluator(each, REGULARIZERS) for each in spec.regularizer]
    if task.explicit is None or spec.constraints or spec.kernel:
        return None
    # A category's levels are neighbours only of each other, which the evaluator does not know.
    has_chains = any(each.type == "total_variation" for each in spec.regularizer)
    if loss is None or None in penalties or len(penalties) > 1 or has_chains:
        return None
    factor = n if spec.loss.reduction == "mean" else 1
    regularizer = [each | {"strength": each["strength"] * factor} for each in penalties if each]
    return {"loss": loss, "regularizer": regularizer, "intercept": bool(spec.intercept)}


def _arrays(task: Task) -> tuple[Any, Any] | None:
    """Return the features as the regularizer sees them, and the targets, if peers can take them."""
    from scipy import sparse

    rows = task.samples["train"]
    kind = task.schema.kind
    X = rows.inputs.matrix
    y = rows.y
    on_classes = task.spec.loss.type in _ON_CLASSES
    is_matrix = isinstance(X, np.ndarray) or sparse.issparse(X)
    is_weighted = (rows.weight != 1).any() or task.spec.outputs.class_weight is not None
    if not is_matrix or not X.shape[1] or is_weighted or np.any(rows.offset) or np.isnan(y).any():
        return None
    if on_classes:
        if kind != "classes" or y.shape[1] <= 2:
            return None
        y = y.argmax(axis=1)
    elif kind != "single" and (kind, task.spec.loss.type) != ("targets", "squared"):
        return None
    deviations = task.features.deviations
    means = task.features.means
    scales = np.ones(X.shape[1]) if deviations is None else 1 / deviations
    if sparse.issparse(X):
        return sparse.csr_matrix(X @ sparse.diags(scales)), np.array(y, float)
    centre = means if means is not None and task.spec.intercept else 0
    return (X - centre) * scales, np.array(y, float)
