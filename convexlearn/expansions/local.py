"""Features that compare a row with chosen training rows.

Choices are made among the sorted distinct rows, so neither order nor repetition changes them.
"""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import TypeAdapter, WrapValidator, model_validator

from convexlearn.arrays import Array, Indices, SparseMatrix, dense, row_squares
from convexlearn.components.values import Positive, invalid
from convexlearn.errors import SpecError
from convexlearn.expansions.base import Expansion, Feature, FitContext, State, Width, numbered
from convexlearn.kernels import KERNELS
from convexlearn.kernels.base import AnyKernel, Kernel, Points
from convexlearn.kernels.distances import GaussianCentres, gaussian, total_variance
from convexlearn.kernels.numeric import RBFKernel

_LLOYD_STEPS = 10


def _dense_inputs(X: Any, context: FitContext) -> Array:
    """Return the inputs as a dense matrix, or refuse them if that would not fit."""
    context.reserve(X.shape[1])
    return dense(X)


def _distinct(X: Any, weight: Array) -> tuple[Indices, Array]:
    """Return one row of each set of equal rows, and the total weight of each set.

    Their order depends on their values alone.
    """
    if isinstance(X, np.ndarray):
        _, first, codes = np.unique(X, axis=0, return_index=True, return_inverse=True)
    else:
        keys = np.random.default_rng(0).random(X.shape[1])
        _, first, codes = np.unique(X @ keys, return_index=True, return_inverse=True)
    return first, np.bincount(codes.ravel(), weight).view(np.float64)


def _k_means(X: Array, weight: Array, count: int, random: np.random.Generator) -> Array:
    """Return the centres of weighted k-means.

    They are seeded as by Arthur and Vassilvitskii (2007), and improved by a few steps of Lloyd's.
    """
    from scipy.cluster.vq import vq

    mean = weight @ X / weight.sum()
    X = X - mean
    odds = weight
    squared_distance = np.full(len(X), np.inf)
    centres = np.empty((count, X.shape[1]))
    for j in range(count):
        centres[j] = X[random.choice(len(X), p=odds / odds.sum())]
        squared_distance = np.minimum(squared_distance, row_squares(X - centres[j]))
        odds = weight * squared_distance + 1e-300
    for _ in range(_LLOYD_STEPS):
        cluster = vq(X, centres, check_finite=False)[0]
        mass = np.bincount(cluster, weight, count)
        sums = np.column_stack([np.bincount(cluster, weight * column, count) for column in X.T])
        np.divide(sums, mass[:, None], out=centres, where=mass[:, None] > 0)
    return centres + mean


def _count_or_all(given: Any, _: Any) -> Any:
    if isinstance(given, str) and given != "all" and not given.isdecimal():
        raise invalid(f"Write a number of centres, or `all`, not {given!r:.80}.")
    return given if given == "all" else TypeAdapter(Width).validate_python(given)


class RBF(Expansion):
    """exp(−γ‖x − c‖²) for each of `centers` found by k-means, or at `all` the training rows. γ has
    the default of the `rbf` kernel."""

    type: Literal["rbf"] = "rbf"
    centers: Annotated[Width | Literal["all"], WrapValidator(_count_or_all)] = 20
    gamma: Positive | None = None
    positional = ("centers", "gamma")

    def fit(self, X: Any, context: FitContext) -> State:
        if self.centers == "all":
            context.reserve(X.shape[0])
            centres = X.copy()
        else:
            first, weight = _distinct(X, context.weight)
            context.reserve(min(self.centers, len(first)))
            centres = _dense_inputs(X[first], context)
            if self.centers < len(first):
                centres = _k_means(centres, weight, self.centers, context.random)
        return {"centres": centres, "gamma": self.gamma or 1 / total_variance(X, context.weight)}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        return numbered("rbf", state["centres"].shape[0], inputs)

    def apply(self, X: Any, state: State) -> Array:
        values = gaussian(X, GaussianCentres.of(state["centres"], state["gamma"])).matrix()
        return np.multiply(values, values > 1e-30, out=values)


class KNN(Expansion):
    """For each training row, one if it is among the `k` nearest, and otherwise zero."""

    type: Literal["knn"] = "knn"
    k: Width = 5
    positional = ("k",)

    def fit(self, X: Any, context: FitContext) -> State:
        if self.k > X.shape[0]:
            raise SpecError(f"`k` is {self.k:,}, but there are {X.shape[0]:,} rows. Lower it.")
        context.reserve(X.shape[0], min(10 * self.k / X.shape[0], 1.0))
        return {"rows": _dense_inputs(X, context).copy()}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        return numbered("near", len(state["rows"]), inputs)

    def apply(self, X: Any, state: State) -> SparseMatrix:
        from scipy import sparse
        from scipy.spatial import KDTree

        nearest = np.sort(KDTree(state["rows"]).query(dense(X), self.k)[1].reshape(-1, self.k))
        csr_arrays = np.ones(nearest.size), nearest.ravel(), self.k * np.arange(len(nearest) + 1)
        return sparse.csr_array(csr_arrays, shape=(len(nearest), len(state["rows"])))

    def times(self, X: Any, state: State, coef: Array) -> Array:
        return self.apply(X, state) @ coef


class Nystroem(Expansion):
    """Features whose inner products approximate a `kernel`, by default `rbf` with this `gamma`,
    through `components` training rows drawn at random."""

    type: Literal["nystroem"] = "nystroem"
    components: Width = 100
    kernel: AnyKernel | None = None
    gamma: Positive | None = None
    positional = ("components", "kernel")

    @model_validator(mode="after")
    def _has_a_plain_kernel(self) -> Self:
        if self.kernel is None:
            return self
        if self.gamma is not None:
            raise invalid("Put `gamma` in the `kernel`.", "gamma")
        leaves = self.kernel.leaves()
        mixes_inputs = len({leaf.takes_text for leaf in leaves}) != 1
        if not all(leaf.is_trusted for leaf in leaves):
            message = "Only built-in kernels are approximated. Use this one as the spec's `kernel`."
            raise invalid(message, "kernel")
        if mixes_inputs or self.kernel.learns_weights or any(leaf.columns for leaf in leaves):
            raise invalid(
                "This takes a built-in kernel on all of the block, all numbers or all text, with "
                "no `columns` or `multiple`. Use a block for each kernel.",
                "kernel",
            )
        return self

    @property
    def takes_text(self) -> bool:  # type: ignore[override]
        return self.kernel is not None and self.kernel.leaves()[0].takes_text

    def check(self, text: str) -> None:
        for leaf in self.kernel.leaves() if self.kernel else ():
            leaf.check(text)

    def some_input(self, width: int, state: State) -> Any:
        return [c[:1] for c in state["landmarks"]] if self.takes_text else np.zeros((1, width))

    def _points(self, X: Any, deviations: Array | None) -> Points:
        """Return the block's inputs as kernels take them."""
        texts = {str(j): column for j, column in enumerate(X)} if self.takes_text else {}
        matrix = np.zeros((len(X[0]), 0)) if texts else X
        rows = np.arange(matrix.shape[0])
        return Points(matrix, texts, rows, lambda _: np.zeros(0, np.intp), deviations)

    def fit(self, X: Any, context: FitContext) -> State:
        points = self._points(X, context.deviations)
        kernel = self.kernel or RBFKernel(gamma=self.gamma)
        kernel = kernel.with_leaves(lambda leaf: leaf.fitted(points, context.weight))
        codes = [
            np.unique(np.array(c, object), return_inverse=True)[1] for c in points.texts.values()
        ]
        first, weight = _distinct(np.column_stack(codes) if codes else X, context.weight)
        count = min(self.components, len(first))
        context.reserve(2 * count)
        drawn = context.random.choice(len(first), count, replace=False, p=weight / weight.sum())
        landmarks = points.take(first[np.sort(drawn)])
        values, vectors = np.linalg.eigh(kernel.pairs(landmarks, landmarks).matrix())
        kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1]
        # The sign of an eigenvector is arbitrary, so it is fixed here.
        signs = np.where(np.cos(np.arange(count)) @ vectors[:, kept] < 0, -1.0, 1.0)
        return {
            "kernel": kernel.to_dict(),
            "landmarks": list(landmarks.texts.values()) or landmarks.matrix,
            "deviations": context.deviations,
            "mixing": vectors[:, kept] * (signs / np.sqrt(values[kept])),
        }

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        return numbered("nystroem", state["mixing"].shape[1], inputs)

    def apply(self, X: Any, state: State) -> Array:
        return self.times(X, state, None)

    def times(self, X: Any, state: State, coef: Array | None) -> Array:
        kernel: Kernel = KERNELS.parse(state["kernel"])
        rows = self._points(X, state["deviations"])
        landmarks = self._points(state["landmarks"], state["deviations"])
        pairs = kernel.pairs(rows, landmarks)
        mixing = state["mixing"].reshape(pairs.shape[1], state["mixing"].shape[1])
        return pairs @ (mixing if coef is None else mixing @ coef)
