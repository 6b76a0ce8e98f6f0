"""What a contestant is. Each imports its library when called, so a process loads only its own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from solvers_bench.problems.base import Array
from solvers_bench.problems.tasks import Layout, Task

Group = Literal["auto", "routes", "cvxpy", "specialists"]
UNLIMITED = 10**8  # iterations
# The words with which a contestant claims success.
SUCCESS = ("optimal", "converged")
SEPARABLE = ("none", "l1", "l2", "elastic_net")


class UnableError(Exception):
    """The contestant cannot express this problem."""


class Fit(NamedTuple):
    """For a path, `coef` and `intercept` have one entry for each strength."""

    coef: Any  # an array, or the two factors of a matrix
    intercept: Any
    # The contestant's own word for how it ended. A warning about convergence takes it back.
    claim: str = "converged"
    predict: Callable[[Array], Any] | None = None  # where prediction is timed too
    route: str = ""
    objective: float | None = None  # the certificate's, where the evaluator cannot read the spec


class Library(NamedTuple):
    """Its contestants share a process."""

    distribution: str
    modules: tuple[str, ...]  # imported before anything is timed
    compiles: bool = False  # with numba


def ladder(loosest: int, tightest: int) -> tuple[float, ...]:
    """From 10^−loosest to 10^−tightest, in half decades."""
    return tuple(10.0 ** (-k / 2) for k in range(2 * loosest, 2 * tightest + 1))


def _as_it_is(given: Any) -> Any:
    return given


def _anything(task: Task) -> bool:
    return True


@dataclass(frozen=True)
class Contestant:
    name: str
    call: Callable[[Task], Fit | None]  # all that is timed; None if it fits nothing
    library: Library
    takes: Callable[[Task], bool] = _anything
    # From loose to tight. With none it runs once, at the problem's target.
    tolerances: tuple[float, ...] = ()
    layout: Layout | None = None  # by default the problem's own
    group: Group = "specialists"
    start: int = 0  # the place among the tolerances at which the sweep starts
    required_claim: str | None = None
    # Neither is timed: putting the data into its own form, and reading the coefficients out of it.
    prepare: Callable[[Task], Any] = _as_it_is
    read: Callable[[Any], Any] = _as_it_is


def is_linear(
    task: Task,
    losses: Collection[str],
    penalties: Collection[str],
    paths: bool = False,
    targets: bool = False,
) -> bool:
    """Whether it is a linear model of these. `paths` allows a path; `targets` asks for several."""
    return (
        task.kind == "linear"
        and task.loss in losses
        and task.penalty in penalties
        and (paths or not task.path)
        and (task.y.ndim > 1) == targets
        and (task.penalty == "none" or task.strength > 0)
    )


def along(task: Task, coefs: Any, intercepts: Any, claim: str = "converged") -> Fit:
    """From an entry for each of the task's strengths, whether or not they are a path."""
    return Fit(coefs, intercepts, claim) if task.path else Fit(coefs[0], intercepts[0], claim)


def by_row(task: Task, support: Any, values: Any) -> Array:
    coef = np.zeros(len(task.y))
    coef[support] = values
    return coef


class Centred(NamedTuple):
    """Least squares without its intercept, for path functions that have none. Sparse data are left
    as they are, and `offsets` tells the function their means."""

    X: Any
    y: Array
    offsets: dict[str, Array]
    x_mean: Array
    y_mean: Any

    @classmethod
    def of(cls, task: Task) -> "Centred":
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
        """`coefs` is features by strengths, or outputs by features by strengths."""
        return along(task, coefs.T, (self.x_mean @ coefs).T * -1 + self.y_mean)


def with_ones(task: Task) -> Any:
    """The features, after a column for the intercept if there is one."""
    return np.column_stack([np.ones(len(task.y)), task.X]) if task.intercept else task.X


def from_ones(task: Task, weights: Array, claim: str = "converged") -> Fit:
    """From the weights on those columns."""
    return Fit(weights[1:], weights[0], claim) if task.intercept else Fit(weights, 0.0, claim)
