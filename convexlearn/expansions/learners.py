"""Weak learners that search for a good feature, with no promise of finding the best."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array, Indices, Mask, dense
from convexlearn.components.values import PYTHON_FUNCTION, Count
from convexlearn.errors import SpecError
from convexlearn.expansions.base import (
    BoostedExpansion,
    Feature,
    FitContext,
    Learner,
    State,
    Width,
    all_sources,
    numbered,
)
from convexlearn.expansions.stumps import midpoints


class _RuleExpansion(BoostedExpansion):
    """An expansion whose state is a list of rules, each of which is one feature."""

    rounds: Width = 100

    @abstractmethod
    def searcher(self, X: Any, weight: Array) -> Callable[[Array], Any]:
        """Return a function from a number for each row to a rule whose values follow them."""

    @abstractmethod
    def values(self, rule: Any, X: Any) -> Array:
        """Return the feature that a rule gives these rows."""

    def fit(self, X: Any, context: FitContext) -> State:
        raise SpecError(
            f"`{self.type}` is found by boosting, which takes one such block, `l1`, `l2` or "
            "`elastic_net` on all features, and no kernel or constraint. Use `stumps` otherwise."
        )

    def learner(self, X: Any, context: FitContext) -> Learner:
        context.reserve(self.rounds + 3 * X.shape[1])
        return _RuleLearner(self, dense(X), context.weight)

    def apply(self, X: Any, state: State) -> Array:
        X = dense(X)
        return np.column_stack([X[:, :0], *(self.values(rule, X) for rule in state["rules"])])


class _RuleLearner(Learner):
    """The rules found so far, with a row of training values for each. None is there twice."""

    def __init__(self, expansion: _RuleExpansion, X: Array, weight: Array) -> None:
        self._expansion = expansion
        self._X = X
        self._find = expansion.searcher(X, weight)
        self._rules: list[Any] = []
        self._values = np.zeros((0, len(X)))

    def search(self, G: Array) -> None:
        for g in G.T:
            self.adopt({"rules": [self._find(-g)]})

    def adopt(self, state: State) -> None:
        for rule in state["rules"]:
            values = self._expansion.values(rule, self._X)
            if not any((self._values == sign * values).all(axis=1).any() for sign in (1, -1)):
                self._rules.append(rule)
                self._values = np.vstack([self._values, values])

    @property
    def count(self) -> int:
        return len(self._rules)

    def edges(self, G: Array) -> Array:
        return self._values @ G

    def columns(self, chosen: Indices) -> Array:
        return self._values[chosen].T

    def state(self, chosen: Indices) -> State:
        return {"rules": [self._rules[j] for j in chosen]}


class Trees(_RuleExpansion):
    """Decision trees of this `depth` with leaves of ±1, grown greedily, one for each output in
    each of at most `rounds`."""

    type: Literal["trees"] = "trees"
    depth: Annotated[Count, Field(ge=1, le=8)] = 2
    positional = ("depth", "rounds")

    def searcher(self, X: Any, weight: Array) -> Callable[[Array], Any]:
        order = np.argsort(X.T, axis=1, kind="stable")

        def grow(g: Array, inside: Mask, depth: int) -> Any:
            """Return a leaf's value, or [input, threshold, the tree below, the tree above]."""
            leaf = 1.0 if g[inside].sum() >= 0 else -1.0
            size = np.count_nonzero(inside)
            if depth == 0 or size < 2 or not len(order):
                return leaf
            rows = order[inside[order]].reshape(-1, size)
            x = np.take_along_axis(X.T, rows, axis=1)
            sums = np.cumsum(g[rows], axis=1)
            below = sums[:, :-1]
            above = sums[:, -1:] - sums[:, :-1]
            # The last split is chosen for the edge itself, and earlier ones as in regression.
            gain = np.abs(above - below)
            if depth > 1:
                weights = weight[rows]
                weight_below = np.cumsum(weights, axis=1)[:, :-1]
                weight_above = np.cumsum(weights[:, ::-1], axis=1)[:, :-1][:, ::-1]
                gain = below**2 / weight_below + above**2 / weight_above
            gain = np.where(np.diff(x, axis=1) > 0, gain, -1.0)
            j, last = np.unravel_index(gain.argmax(), gain.shape)
            if gain[j, last] < 0:
                return leaf
            threshold = float(midpoints(x[j, last], x[j, last + 1]))
            is_above = X[:, j] > threshold
            lower = grow(g, inside & ~is_above, depth - 1)
            upper = grow(g, inside & is_above, depth - 1)
            return lower if lower == upper else [int(j), threshold, lower, upper]

        return lambda g: grow(g, np.ones(len(g), bool), self.depth)

    def values(self, rule: Any, X: Any) -> Array:
        if not isinstance(rule, list):
            return np.full(len(X), float(rule))
        j, threshold, below, above = rule
        return np.where(X[:, j] > threshold, self.values(above, X), self.values(below, X))

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        def as_text(rule: Any, used: list[Feature]) -> str:
            """Return a tree as nested conditionals, and add the inputs that it reads to `used`."""
            if not isinstance(rule, list):
                return f"{rule:g}"
            j, threshold, below, above = rule
            used.append(inputs[j])
            condition = f"{inputs[j].name}>{threshold:.6g}"
            return f"({condition} ? {as_text(above, used)} : {as_text(below, used)})"

        features = []
        for number, rule in enumerate(state["rules"], 1):
            used: list[Feature] = []
            features.append(Feature(f"tree{number} {as_text(rule, used)}", all_sources(used)))
        return features


class WeakLearner(_RuleExpansion):
    """Your own, in Python. `find(X, g)` returns a rule whose values on the rows X follow the
    numbers g, and `evaluate(rule, X)` gives those values. Without `evaluate`, the rule is itself a
    function of X; a model file holds only rules that are plain data."""

    type: Literal["weak_learner"] = "weak_learner"
    find: Annotated[Callable[[Array, Array], Any], *PYTHON_FUNCTION]
    evaluate: Annotated[Callable[[Any, Array], Any], *PYTHON_FUNCTION] | None = None
    positional = ("find", "evaluate")

    def searcher(self, X: Any, weight: Array) -> Callable[[Array], Any]:
        return lambda g: self.find(X.copy(), g)

    def values(self, rule: Any, X: Any) -> Array:
        if self.evaluate is None and not callable(rule):
            raise SpecError("The weak learner's rule is not a function. Give `evaluate` too.")
        X = X.view()
        X.flags.writeable = False
        values = np.array(self.evaluate(rule, X) if self.evaluate else rule(X), float)
        if values.shape != (len(X),) or not np.isfinite(values).all():
            gave = f"shape {values.shape}" if values.shape != (len(X),) else "NaN or infinity"
            raise SpecError(
                f"A weak learner's rule must give a finite number for each of the {len(X):,} "
                f"rows. It gave an array with {gave}."
            )
        return values

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        return numbered("rule", len(state["rules"]), inputs)
