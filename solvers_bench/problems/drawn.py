"""Random combinations of a loss, regularizers and a constraint, on wide, tall or sparse data.

Strengths are fractions of the least one that would set every coefficient to zero, and constraints
are tight enough to bind. Each combination has a plain neighbour: the same loss and data under `l1`
if the combination selects features, and otherwise under `l2`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from solvers_bench.problems.base import (
    Array,
    Problem,
    Spec,
    counts,
    heavy_tailed,
    make_spec,
    noisy_labels,
)

SHAPES = "wide", "tall", "sparse"
_RUN = 5
_LOSSES: tuple[Spec, ...] = (
    {"type": "squared"},
    {"type": "huber", "delta": 1.0},
    {"type": "logistic"},
    {"type": "squared_hinge"},
    {"type": "poisson"},
    {"type": "hinge"},
    {"type": "absolute"},
    {"type": "quantile", "tau": 0.8},
)
_SELECTING = "l1", "elastic_net", "groups", "overlaps", "l1+groups", "fused", "l1_ball", "simplex"
# On a fixed menu, these have no constraint.
_PLAIN = "l1", "l2", "elastic_net"
_REGULARIZERS = (*_PLAIN, "groups", "overlaps", "l1+groups", "fused", "total_variation", "linf")
_CONSTRAINTS = "zero_sum", "inequality", "nonnegative", "box", "simplex", "l1_ball", "l2_ball"


@dataclass(frozen=True)
class Drawn(Problem):
    """A problem whose data follow from its own seed, with true coefficients in runs of five."""

    shape: str = "wide"
    seed: int = 0

    def truth(self) -> Array:
        """Return the true coefficients: 20 of a dense design's, or a tenth of a sparse one's."""
        rng = np.random.default_rng([self.seed, 1])
        n_runs = self.columns // _RUN
        n_used = n_runs // 10 if self.shape == "sparse" else 4
        levels = np.zeros(n_runs)
        levels[rng.choice(n_runs, n_used, replace=False)] = rng.standard_normal(n_used)
        size = 2.0 if self.shape == "sparse" else 1.5 / np.linalg.norm(levels) / np.sqrt(_RUN)
        return size * np.repeat(levels, _RUN)

    def generate(self, seed: int) -> tuple[Any, Any]:
        """Return X and y. Columns differ in scale, or if sparse in how many entries they have."""
        from scipy import sparse

        rng = np.random.default_rng([self.seed, 2, seed])
        n, p = self.rows, self.columns
        if self.shape == "sparse":
            frequencies = rng.lognormal(0.0, 0.7, p)
            n_entries = n * int(rng.integers(15, 40))
            columns = rng.choice(p, n_entries, p=frequencies / frequencies.sum())
            places = rng.integers(n, size=n_entries).astype(np.int32), columns.astype(np.int32)
            X = sparse.csr_array((rng.random(n_entries), places), shape=(n, p))
        else:
            X = rng.standard_normal((n, p))
            X[:, 1:] += rng.uniform(0.0, 0.8) * X[:, :-1]
            X *= rng.lognormal(0.0, 0.2, p)
        return X, self.targets(X @ self.truth(), rng)


class Combination(NamedTuple):
    """A problem, and the plain one whose time it is measured in."""

    problem: Problem
    neighbour: Problem


def runs_of_ten(width: int, stride: int) -> list[list[str]]:
    """Return groups of ten neighbouring columns, of which one starts at every `stride`."""
    names = [f"x{j}" for j in range(width)]
    return [names[first : first + 10] for first in range(0, width, stride)]


def _size(shape: str, rng: np.random.Generator) -> tuple[int, int]:
    if shape == "wide":
        return 10 * int(rng.integers(20, 41)), 100 * int(rng.integers(20, 41))
    if shape == "tall":
        return 1000 * int(rng.integers(10, 31)), 10 * int(rng.integers(4, 9))
    return 100 * int(rng.integers(20, 41)), 100 * int(rng.integers(20, 41))


def _targets(loss: Spec) -> Callable[[Array, np.random.Generator], Array]:
    if loss["type"] in ("logistic", "hinge", "squared_hinge"):
        return noisy_labels
    return counts if loss["type"] == "poisson" else heavy_tailed


def _slopes_at_a_constant(loss: Spec, y: Array) -> Array:
    """Return about the loss's slope in each row's score, at the best constant."""
    kind = loss["type"]
    slopes: Any
    if kind == "huber":
        slopes = np.clip(np.median(y) - y, -1, 1)
    elif kind == "absolute":
        slopes = np.sign(np.median(y) - y)
    elif kind == "quantile":
        slopes = 1.0 * (y < np.quantile(y, loss["tau"]))
    else:
        slopes = -y * {"logistic": 0.5, "squared_hinge": 2.0}.get(kind, 1.0)
    return slopes - slopes.mean()


def _regularizers(name: str, gradient: Array, fraction: float, ridge: float) -> list[Spec]:
    """Return the terms of a regularizer, at this fraction of its largest useful strength."""
    largest = np.abs(gradient).max()
    of_groups = np.linalg.norm(gradient.reshape(-1, 10), axis=1).max()
    of_steps = np.abs(np.cumsum(gradient - gradient.mean())).max()

    def term(kind: str, level: float, **keys: Any) -> Spec:
        return {"type": kind, "strength": float(f"{fraction * level:.3g}"), **keys}

    def groups(level: float, stride: int) -> Spec:
        return term("group_l2", level, groups=runs_of_ten(len(gradient), stride))

    return {
        "none": [],
        "l1": [term("l1", largest)],
        "l2": [term("l2", ridge)],
        "elastic_net": [term("elastic_net", 2 * largest, l1_ratio=0.5)],
        "groups": [groups(of_groups, 10)],
        "overlaps": [groups(0.7 * of_groups, 7)],
        "l1+groups": [term("l1", largest / 2), groups(of_groups / 2, 10)],
        "fused": [term("l1", largest / 2), term("total_variation", largest / 2)],
        "total_variation": [term("total_variation", of_steps / 2)],
        "linf": [term("linf", np.abs(gradient).sum())],
    }[name]


def _constraints(name: str, truth: Array) -> list[Spec]:
    """Return a constraint that the true coefficients break."""
    everything = {f"x{j}": 1 for j in range(len(truth))}
    signed = {f"x{j}": int(np.sign(truth[j])) for j in np.flatnonzero(truth)}
    length = round(float(np.abs(truth).sum()) / 4, 2)
    bound = round(float(np.abs(truth).max()) / 4, 3)
    by_name: dict[str, Spec] = {
        "zero_sum": {"type": "linear", "terms": everything, "equals": 0},
        "inequality": {"type": "linear", "terms": signed, "at_most": length},
        "nonnegative": {"type": "bounds", "lower": 0},
        "box": {"type": "bounds", "lower": -bound, "upper": bound},
        "simplex": {"type": "simplex"},
        "l1_ball": {"type": "norm_ball", "norm": "l1", "radius": length},
        "l2_ball": {
            "type": "norm_ball",
            "norm": "l2",
            "radius": round(float(np.linalg.norm(truth)) / 3, 2),
        },
    }
    return [by_name[name]] if name in by_name else []


def draw(seed: int) -> Combination:
    """Return the combination of this seed. The shapes of data take turns."""
    rng = np.random.default_rng([seed, 0])
    shape = SHAPES[seed % len(SHAPES)]
    loss = _LOSSES[rng.integers(len(_LOSSES))]
    regularizer = str(rng.choice(_REGULARIZERS))
    is_constrained = regularizer in _PLAIN or rng.random() < 0.5
    constraint = str(rng.choice(_CONSTRAINTS)) if is_constrained else "none"
    if constraint in ("simplex", "l1_ball", "l2_ball") and regularizer in _PLAIN:
        # These constraints are regularizers in their own right.
        regularizer = "none"
    parts = (part for part in (shape, loss["type"], regularizer, constraint) if part != "none")
    name = "-".join([str(seed), *parts])
    problem = Drawn(name, {}, _targets(loss), *_size(shape, rng), shape=shape, seed=seed)
    X, y = problem.generate(0)
    slopes = _slopes_at_a_constant(loss, y)
    gradient = X.T @ slopes
    fraction = float(np.exp(rng.uniform(np.log(0.1), np.log(0.5))))
    ridge = float((X * X).sum()) / X.shape[1]
    spec = make_spec(loss, constraints=_constraints(constraint, problem.truth()))
    spec["regularizer"] = _regularizers(regularizer, gradient, fraction, ridge)
    plain = "l1" if regularizer in _SELECTING or constraint in _SELECTING else "l2"
    neighbour = make_spec(loss) | {"regularizer": _regularizers(plain, gradient, fraction, ridge)}
    return Combination(
        replace(problem, spec=spec), replace(problem, name=f"{name}-neighbour", spec=neighbour)
    )
