"""What a method is handed: a problem's data, with its strengths worked out."""

from typing import Any, Literal, NamedTuple

import numpy as np

from solvers_bench.problems.base import TARGET, Array, Problem, Spec
from solvers_bench.problems.evaluator import group_columns, indicators
from solvers_bench.problems.frames import column_arrays, one_hot, widths

# C order or CSR; Fortran order or CSC; a frame as its matrix, and any matrix as it is.
Layout = Literal["rows", "columns", "one_hot"]
_SELECTING = ("l1", "elastic_net", "group_l2", "l21")


class Task(NamedTuple):
    """A spec with its data, as a method gets it.

    X is None where the spec names its own files, and only convexlearn can read it.
    """

    spec: Any
    X: Any
    y: Any
    tolerance: float = TARGET
    threads: int = 1
    prepared: Any = None  # what the method's `prepare` made of the data
    path: tuple[float, ...] = ()  # descending strengths of the first regularizer
    weight: Array | None = None  # of each row

    @property
    def loss(self) -> str:
        return self.spec["loss"]["type"]

    @property
    def penalty(self) -> str:
        """The regularizers' types, joined by "+"."""
        return "+".join(term["type"] for term in self.spec.get("regularizer", [])) or "none"

    @property
    def strength(self) -> float:
        return 0.0 if self.penalty == "none" else self.spec["regularizer"][0]["strength"]

    @property
    def strengths(self) -> Array:
        """The strengths of the path, or the only one."""
        return np.array(self.path or [self.strength])

    @property
    def total_weight(self) -> float:
        """What a library that minimises the mean loss divides by."""
        return len(self.y) if self.weight is None else float(self.weight.sum())

    @property
    def l1_ratio(self) -> float:
        if self.penalty in ("none", "l2"):
            return 0.0
        return self.spec["regularizer"][0].get("l1_ratio", 1.0)

    @property
    def pinball(self) -> tuple[float, float]:
        """τ and the strength, with the absolute loss written as that of the median."""
        if self.loss == "absolute":
            return 0.5, self.strength / 2
        return self.spec["loss"]["tau"], self.strength

    @property
    def groups(self) -> list[list[int]]:
        return group_columns(self.spec["regularizer"][0]["groups"])

    @property
    def intercept(self) -> bool:
        return self.spec.get("intercept", self.loss not in ("cox", "ordinal"))

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.X, "nnz")

    @property
    def kind(self) -> str:
        """The kind of model: linear, frame, kernel, sequence, matrix, or files.

        A frame's is a linear model whose data are columns of pandas.
        """
        if self.X is None:
            return "files"
        if hasattr(self.X, "dtypes"):
            return "frame"
        if "kernel" in self.spec:
            return "kernel"
        return self.spec.get("outputs", {}).get("type", "linear")

    def at(self, strength: float) -> Spec:
        """Return the spec at one strength of the path."""
        return _with_regularizer_keys(self.spec, strength=float(strength))

    def arranged(self, layout: Layout | None) -> "Task":
        """Return the task with its features in this layout."""
        if layout == "one_hot":
            return self._replace(X=one_hot(self.X)) if self.kind == "frame" else self
        if layout is None or self.kind not in ("linear", "kernel"):
            return self
        if self.is_sparse:
            return self._replace(X=self.X.tocsr() if layout == "rows" else self.X.tocsc())
        return self._replace(X=np.asarray(self.X, order="C" if layout == "rows" else "F"))

    def size(self) -> str:
        """Return the shape of the data, as a report shows it."""
        if self.X is None:
            return ""
        X = self.X[0] if self.kind == "sequence" else self.X
        outputs = () if self.loss == "cox" else self.y.shape[1:]
        shape = " × ".join(f"{count:,}" for count in (*X.shape, *outputs))
        if self.kind == "frame":
            return f"{shape}, a frame of {sum(widths(X)):,} features"
        return shape + (f", {X.nnz:,} nonzero" if hasattr(X, "nnz") else "")

    def arrays(self) -> list[Any]:
        """Return the arrays that hold the data."""
        if self.kind == "frame":
            weights = [] if self.weight is None else [self.weight]
            return [*column_arrays(self.X), self.y, *weights]
        parts = [*(self.X if isinstance(self.X, tuple) else [self.X]), self.y]
        held = ([p.data, p.indices, p.indptr] if hasattr(p, "nnz") else [p] for p in parts)
        return [array for arrays in held for array in arrays if array is not None]


def _with_regularizer_keys(spec: Spec, **keys: Any) -> Spec:
    first, *others = spec["regularizer"]
    return spec | {"regularizer": [first | keys, *others]}


def lambda_max(task: Task) -> float:
    """Return the least strength at which every coefficient is zero, for a smooth loss.

    It is the penalty's dual norm of the gradient at the best constant.
    """
    y = task.y
    if task.loss == "logistic":
        residual = (y > 0) - (np.mean(y > 0) if task.intercept else 0.5)
    elif task.loss == "cox":
        order = np.argsort(y[:, 0])
        hazards = np.cumsum(y[order, 1] / np.arange(len(y), 0, -1))
        residual = y[:, 1] - hazards[np.argsort(order)]
    elif task.loss == "softmax":
        is_class = indicators(y)
        residual = is_class - (is_class.mean(axis=0) if task.intercept else 1 / is_class.shape[1])
    elif task.loss in ("squared", "residual_norm", "poisson"):
        mean_at_zero = 1.0 if task.loss == "poisson" else 0.0
        residual = y - (y.mean(axis=0) if task.intercept else mean_at_zero)
        if task.loss == "residual_norm":
            residual = residual / np.linalg.norm(residual)
    else:
        raise ValueError(f"the largest useful strength is not known for {task.loss}")
    gradient = task.arranged("one_hot").X.T @ residual
    if task.penalty == "group_l2":
        return max(float(np.linalg.norm(gradient[group])) for group in task.groups)
    if task.penalty == "l21":
        return float(np.linalg.norm(gradient, axis=1).max())
    if task.penalty == "trace":
        return float(np.linalg.norm(gradient, 2))
    return float(np.abs(gradient).max() / task.l1_ratio)


def pose(problem: Problem, seed: int = 0) -> Task:
    """Generate a problem's data, and work out its groups and strengths.

    The features are stored by columns where a penalty selects them, as coordinate descent likes,
    and otherwise by rows.
    """
    task = Task(problem.spec, *problem.generate(seed), weight=problem.weights())
    if task.kind == "files":
        return task
    if size := problem.group_size:
        names = [f"x{j}" for j in range(task.X.shape[1])]
        groups = [names[first : first + size] for first in range(0, len(names), size)]
        task = task._replace(spec=_with_regularizer_keys(task.spec, groups=groups))
    if problem.strength_fraction is not None:
        # Rounded, so that it does not depend on the order in which BLAS adds.
        largest = float(f"{lambda_max(task):.9g}")
        path = largest * np.geomspace(1, problem.strength_fraction, problem.points)
        spec = task.at(largest * problem.strength_fraction)
        task = task._replace(spec=spec, path=tuple(path.tolist()))
    has_kinks = task.loss in ("absolute", "quantile", "hinge", "epsilon_insensitive")
    return task.arranged("columns" if task.penalty in _SELECTING and not has_kinks else "rows")
