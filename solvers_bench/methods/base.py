"""What a method is. Each imports its library when called, so a process loads only its own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from solvers_bench.methods.r_session import R_PREFIX
from solvers_bench.problems.base import Array
from solvers_bench.problems.tasks import Layout, Task

Group = Literal["auto", "routes", "cvxpy", "specialists"]
UNLIMITED = 10**8  # iterations
# The words with which a method claims success.
SUCCESS = ("optimal", "converged")
SEPARABLE = ("none", "l1", "l2", "elastic_net")
# Multiples of a strength, through which a method that is made for paths comes down to it.
APPROACH = (16.0, 8.0, 4.0, 2.0)


class UnableError(Exception):
    """The method cannot express this problem."""


class Fit(NamedTuple):
    """What a method returns. For a path, `coef` and `intercept` have an entry for each strength."""

    coef: Any  # an array, or the two factors of a matrix
    intercept: Any
    # The method's own word for how it ended. A warning about convergence takes it back.
    claim: str = "converged"
    predict: Callable[[Array], Any] | None = None  # where prediction is timed too
    route: str = ""
    objective: float | None = None  # the certificate's, where the evaluator cannot read the spec
    seconds: float | None = None  # by its own clock, where it ran in another process


class Library(NamedTuple):
    """A distribution whose methods share a process."""

    distribution: str
    modules: tuple[str, ...]  # imported before anything is timed
    compiles: bool = False  # with numba

    @property
    def is_in_r(self) -> bool:
        """Whether it is a package of R, and so works in a process of its own."""
        return self.distribution.startswith(R_PREFIX)


def tolerance_grid(loosest: int, tightest: int) -> tuple[float, ...]:
    """Return the tolerances from 10^−loosest to 10^−tightest, in half decades."""
    return tuple(10.0 ** (-k / 2) for k in range(2 * loosest, 2 * tightest + 1))


def _identity(given: Any) -> Any:
    return given


def _takes_any_task(task: Task) -> bool:
    return True


@dataclass(frozen=True)
class Method:
    """One way to solve problems, which the command line calls a contestant."""

    name: str
    call: Callable[[Task], Fit | None]  # all that is timed; None if it fits nothing
    library: Library
    takes: Callable[[Task], bool] = _takes_any_task
    # From loose to tight. With none it runs once, at the problem's target.
    tolerances: tuple[float, ...] = ()
    layout: Layout | None = None  # by default the problem's own
    group: Group = "specialists"
    start: int = 0  # the place among the tolerances at which the sweep starts
    required_claim: str | None = None
    # Neither is timed: putting the data into its own form, and reading the coefficients out of it.
    prepare: Callable[[Task], Any] = _identity
    read: Callable[[Any], Any] = _identity


def is_linear(
    task: Task,
    losses: Collection[str],
    penalties: Collection[str],
    paths: bool = False,
    targets: bool = False,
) -> bool:
    """Return whether a task is a linear model with one of these losses and penalties.

    `paths` allows a path of strengths, and `targets` asks for several targets.
    """
    return (
        task.kind == "linear"
        and task.loss in losses
        and task.penalty in penalties
        and (paths or not task.path)
        and (task.y.ndim > 1) == targets
        and (task.penalty == "none" or task.strength > 0)
    )


def fit_of_strengths(task: Task, coefs: Any, intercepts: Any, claim: str = "converged") -> Fit:
    """Return a fit from an entry for each of the task's strengths, be they a path or one."""
    return Fit(coefs, intercepts, claim) if task.path else Fit(coefs[0], intercepts[0], claim)


def coefficient_by_row(task: Task, support: Any, values: Any) -> Array:
    """Return a dual coefficient for every row, from those of the support vectors."""
    coef = np.zeros(len(task.y))
    coef[support] = values
    return coef


class CentredData(NamedTuple):
    """Least squares without its intercept, for path functions that have none.

    Sparse data are left as they are, and `offsets` tells the function their means.
    """

    X: Any
    y: Array
    offsets: dict[str, Array]
    x_mean: Array
    y_mean: Any

    @classmethod
    def of(cls, task: Task) -> "CentredData":
        """Centre a task's data, if it has an intercept."""
        X = task.X
        y = task.y
        p = task.X.shape[1]
        if not task.intercept:
            return cls(X, np.asfortranarray(y), {}, np.zeros(p), np.zeros(y.shape[1:]))
        mean = np.asarray(X.sum(axis=0)).ravel() / len(y)
        offsets = {"X_offset": mean, "X_scale": np.ones(p)} if task.is_sparse else {}
        X = X if task.is_sparse else X - mean
        return cls(X, np.asfortranarray(y - y.mean(axis=0)), offsets, mean, y.mean(axis=0))

    def fit(self, task: Task, coefs: Array) -> Fit:
        """Return the fit with its intercepts put back.

        `coefs` is features by strengths, or outputs by features by strengths.
        """
        return fit_of_strengths(task, coefs.T, self.y_mean - (self.x_mean @ coefs).T)


def with_intercept_column(task: Task) -> Any:
    """Return the features, after a column of ones if there is an intercept."""
    from scipy import sparse

    if not task.intercept:
        return task.X
    blocks = [np.ones((len(task.y), 1)), task.X]
    return sparse.hstack(blocks) if task.is_sparse else np.hstack(blocks)


def is_quantile_regression(task: Task) -> bool:
    """Return whether a task is a quantile regression that `quantile_design` can write."""
    return is_linear(task, ["absolute", "quantile"], ["none", "l1"])


def quantile_design(task: Task) -> tuple[Any, Array]:
    """Return the design and the targets of a quantile regression with no penalty.

    Under `l1` the design gains two rows for each feature, whose check losses add up to the penalty.
    """
    from scipy import sparse

    X = with_intercept_column(task)
    if task.penalty == "none":
        return X, task.y
    p = task.X.shape[1]
    rows = task.pinball[1] * sparse.eye(p, X.shape[1], k=int(task.intercept))
    rows = sparse.vstack([rows, -rows])
    design = sparse.vstack([X, rows]) if task.is_sparse else np.vstack([X, rows.toarray()])
    return design, np.append(task.y, np.zeros(2 * p))


def fit_with_intercept_first(task: Task, weights: Array, claim: str = "converged") -> Fit:
    """Return a fit from the weights on the columns of `with_intercept_column`."""
    return Fit(weights[1:], weights[0], claim) if task.intercept else Fit(weights, 0.0, claim)
