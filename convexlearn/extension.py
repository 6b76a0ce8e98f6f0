"""All that a plug-in may rely on: a base class for each kind, and `register`.

Each is a promise to keep it working, with the methods that docs/extending.md names.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, TypeVar

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense
from convexlearn.components.plugins import plugin_errors
from convexlearn.errors import SpecError
from convexlearn.expansions import base as expansions
from convexlearn.expansions.base import Feature, FitContext, State, all_sources
from convexlearn.kernels.base import Points
from convexlearn.kernels.given import CustomKernel, GivenKernel
from convexlearn.kernels.pairs import Pairs
from convexlearn.losses.custom import WrittenLoss
from convexlearn.losses.supplied import SuppliedLoss
from convexlearn.penalties.custom import WrittenConstraint, WrittenRegularizer
from convexlearn.solvers.conic.plugin import Program, Solver
from convexlearn.solvers.registry import SOLVER_PLUGINS
from convexlearn.spec.spec import REGISTRIES

__all__ = [
    "Constraint",
    "Expansion",
    "Kernel",
    "Loss",
    "Program",
    "Regularizer",
    "SmoothLoss",
    "Solver",
    "register",
]
T = TypeVar("T", bound=type)


class Loss(WrittenLoss):
    """A loss in CVXPY: define `expression(z, y)`."""

    extends = "loss"


class SmoothLoss(SuppliedLoss):
    """A loss in numpy: define `value`, `derivatives` and `slopes`, and perhaps `conjugate`."""

    extends = "loss"


class Regularizer(WrittenRegularizer):
    """A regularizer in CVXPY: define `expression(w)`."""

    extends = "regularizer"


class Constraint(WrittenConstraint):
    """A constraint in CVXPY: define `constraints(w)`."""

    extends = "constraint"


class Kernel(GivenKernel):
    """A kernel on features: define `values`. Its matrix is checked to be semidefinite."""

    extends = "kernel"

    @abstractmethod
    def values(self, left: Array, right: Array) -> Array:
        """Return the m × n matrix of the kernel's values between m and n rows of features."""

    def _as_function(self) -> CustomKernel:
        """Return the `custom` kernel that calls `values`, and checks what it returns."""

        def values(left: Any, right: Any) -> Array:
            with plugin_errors("kernel", self.type):
                return np.asarray(self.values(dense(left), dense(right)), float)

        return CustomKernel(function=values, columns=self.columns)

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        return self._as_function().plain_pairs(left, right)

    def plain_diagonal(self, points: Points) -> Array:
        return self._as_function().plain_diagonal(points)

    def plain_formula(self) -> str:
        return f"{self.type}(x, x′)"


class Expansion(expansions.Expansion):
    """A map from features to features: define `transform` and `names`, and perhaps `learn`."""

    extends = "expansion"

    def learn(self, X: Array, weight: Array, random: np.random.Generator) -> State:
        """Return what the model keeps of the training rows: numbers, text, arrays, lists and
        dicts."""
        return {}

    @abstractmethod
    def transform(self, X: Array, state: State) -> Array | SparseMatrix:
        """Return the features of these rows, each computed from its own row alone."""

    @abstractmethod
    def names(self, inputs: list[str], state: State) -> list[str]:
        """Return the names of the features, given those of the columns of X."""

    def fit(self, X: Any, context: FitContext) -> State:
        context.reserve(X.shape[1])
        with plugin_errors("expansion", self.type):
            learnt = self.learn(np.array(dense(X)), context.weight.copy(), context.random)
            names = list(map(str, self.names([each.name for each in context.inputs], learnt)))
            if len(set(names)) < len(names):
                raise ValueError("two of its features have one name")
        context.reserve(len(names))
        return {"own": learnt, "names": names}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        sources = all_sources(inputs)
        return [Feature(str(name), sources) for name in state["names"]]

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        from scipy import sparse

        with plugin_errors("expansion", self.type), np.errstate(all="ignore"):
            features = self.transform(np.array(dense(X)), state["own"])
            if sparse.issparse(features):
                features = sparse.csr_array(features, dtype=float)
            else:
                features = np.array(features, float)
            shape = X.shape[0], len(state["names"])
            if features.shape != shape:
                raise ValueError(f"`transform` gave the shape {features.shape}, not {shape}")
        return features

    def some_input(self, width: int, state: State) -> Array:
        return np.ones((1, width))


def register(cls: T) -> T:
    """Make a plug-in's class known by its name in this process, and return the class.

    An entry point does the same for every process. This function also serves as a decorator.
    """
    kinds = {each.kind: each for each in (SOLVER_PLUGINS, *(r.plugins for r in REGISTRIES))}
    if not isinstance(cls, type) or getattr(cls, "extends", None) not in kinds:
        raise SpecError(f"Register a subclass of a class of convexlearn.extension, not {cls!r}.")
    kinds[cls.extends].add(cls)  # type: ignore[attr-defined]
    return cls
