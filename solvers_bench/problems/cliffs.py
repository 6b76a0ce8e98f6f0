"""Fixed combinations that stand one term away from a problem on a specialist's menu."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from solvers_bench.problems.base import Array, Problem, Spec, make_spec
from solvers_bench.problems.drawn import Combination, runs_of_ten

_WIDTH = 5000
_SIZES = {"wide": (500, _WIDTH), "tall": (50_000, 100), "sparse": (20_000, 20_000)}
_LEVELS = 5000


@dataclass(frozen=True)
class Cliff(Problem):
    """A problem with Student's noise, whose name's first word says what its data are like."""

    def generate(self, seed: int) -> tuple[Any, Any]:
        """Return X and y. A classifier's target is whether y is above its median."""
        rng = np.random.default_rng(seed)
        by_word = {"sparse": self._scattered, "panel": self._with_fixed_effects}
        X, truth = by_word.get(self.name.partition("-")[0], self._correlated)(rng)
        y = X @ truth + rng.standard_t(3, self.rows)
        is_classifier = self.spec["loss"]["type"] in ("hinge", "logistic")
        return X, np.where(y > np.median(y), 1.0, -1.0) if is_classifier else y

    def _correlated(self, rng: np.random.Generator) -> tuple[Any, Array]:
        """Return Gaussian columns plus half their left neighbour, of which 20 matter."""
        X = rng.standard_normal((self.rows, self.columns))
        X[:, 1:] += X[:, :-1] / 2
        truth = np.zeros(self.columns)
        truth[rng.choice(self.columns, 20, replace=False)] = rng.standard_normal(20)
        return X, truth

    def _scattered(self, rng: np.random.Generator) -> tuple[Any, Array]:
        """Return 0.2% uniform entries, in columns of which a tenth matter."""
        from scipy import sparse

        X = sparse.random_array((self.rows, self.columns), density=0.002, format="csr", rng=rng)
        return X, rng.standard_normal(self.columns) * (rng.random(self.columns) < 0.1)

    def _with_fixed_effects(self, rng: np.random.Generator) -> tuple[Any, Array]:
        """Return a few Gaussian columns, and a category's indicators without its first level."""
        from scipy import sparse

        levels = sparse.eye_array(_LEVELS, format="csr")[rng.integers(_LEVELS, size=self.rows)]
        numbers = rng.standard_normal((self.rows, self.columns - _LEVELS + 1))
        X = sparse.hstack([sparse.csr_array(numbers), levels[:, 1:]], format="csr")
        return X, rng.standard_normal(self.columns)


def _summing_to_zero(spec: Spec, count: int) -> Spec:
    terms = {f"x{j}": 1 for j in range(count)}
    return spec | {"constraints": [{"type": "linear", "terms": terms, "equals": 0}]}


def _in_ball(loss: str, norm: str, radius: float) -> Spec:
    return make_spec(loss, constraints=[{"type": "norm_ball", "norm": norm, "radius": radius}])


def _fused(loss: str, strength: float) -> Spec:
    penalties = [{"type": name, "strength": strength} for name in ("l1", "total_variation")]
    return make_spec(loss, regularizer=penalties)


def _in_tens(loss: str, strength: float, width: int, stride: int) -> Spec:
    penalty = {"type": "group_l2", "strength": strength, "groups": runs_of_ten(width, stride)}
    return make_spec(loss, regularizer=[penalty])


def _combination(name: str, spec: Spec, neighbour: Spec) -> Combination:
    rows, columns = _SIZES.get(name.partition("-")[0], (50_000, _LEVELS + 4))
    problem = Cliff(name, spec, rows=rows, columns=columns)
    return Combination(problem, replace(problem, name=f"{name}-neighbour", spec=neighbour))


def cliffs() -> list[Combination]:
    """Return the fixed combinations, each with its plain neighbour."""
    lasso = make_spec("squared", "l1", 60)
    logistic = make_spec("logistic", "l1", 15)
    median = make_spec("absolute")
    sparse_median = make_spec("absolute", "l1", 30)
    svm = make_spec("hinge", "l2")
    simplex = make_spec("squared", constraints=[{"type": "simplex"}])
    return [
        _combination("wide-lasso-zero-sum", _summing_to_zero(lasso, _WIDTH), lasso),
        _combination("wide-logistic-zero-sum", _summing_to_zero(logistic, _WIDTH), logistic),
        _combination("wide-simplex", simplex, lasso),
        _combination("wide-l1-ball", _in_ball("squared", "l1", 10), lasso),
        _combination("wide-fused-lasso", _fused("squared", 30), lasso),
        _combination("wide-fused-logistic", _fused("logistic", 5), logistic),
        _combination("wide-overlapping-groups", _in_tens("squared", 80, _WIDTH, 7), lasso),
        _combination("wide-hinge-groups", _in_tens("hinge", 30, _WIDTH, 10), sparse_median),
        _combination("tall-median-groups", _in_tens("absolute", 300, 100, 10), median),
        _combination("tall-hinge-l2-ball", _in_ball("hinge", "l2", 2), median),
        _combination("sparse-svm-zero-sum", _summing_to_zero(svm, 500), svm),
        _combination("sparse-hinge-l1", make_spec("hinge", "l1", 2), svm),
        _combination("sparse-median-l1", make_spec("absolute", "l1", 1.5), svm),
        _combination("panel-median", median, make_spec("squared")),
    ]
