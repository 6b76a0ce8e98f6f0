"""What a model with a nonlinear kernel keeps of the training rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.features.fitted import Features
from convexlearn.kernels import KERNELS
from convexlearn.kernels.base import Kernel, Points
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.kernels.pairs import Pairs
from convexlearn.model.packing import checked
from convexlearn.spec.spec import Spec


@dataclass(frozen=True)
class KernelExpansion:
    """The kernel k and the support vectors xᵢ of a score Σ aᵢ·k(x, xᵢ)."""

    # With its defaults filled in.
    kernel: Kernel
    # The rows whose coefficients are not zero.
    support: Points
    # Those of the kernels, where they were learnt.
    weights: Array | None
    # The singular values of the weights that the coefficients stand for.
    spectrum: Array

    @staticmethod
    def of(
        kernel: Kernel, points: Points, support: Indices, weights: Array | None, spectrum: Array
    ) -> KernelExpansion:
        """Return the expansion on the training `points` at the positions `support`."""
        if not KernelExpansion.keeps_features(kernel):
            points = replace(points, matrix=points.matrix[:, :0])
        return KernelExpansion(kernel, points.take(support), weights, spectrum)

    @staticmethod
    def keeps_features(kernel: Kernel) -> bool:
        """Return whether the kernel reads its support vectors' numeric features."""
        return not all(k.takes_text or k.is_precomputed for k in kernel.leaves())

    @property
    def is_precomputed(self) -> bool:
        """Whether some of the kernel's values come with the rows, and cannot be computed."""
        return any(leaf.is_precomputed for leaf in self.kernel.leaves())

    @property
    def mixed(self) -> Kernel:
        """The kernel that scores: where several were selected from, their weighted sum."""
        if isinstance(self.kernel, MultipleKernel) and self.weights is not None:
            return self.kernel.mixed(self.weights)
        return self.kernel

    @cached_property
    def _support_with_memo(self) -> Points:
        return replace(self.support, memo={})

    def pairs(self, points: Points) -> Pairs:
        """Return the kernel's values between these points and the support vectors."""
        return self.mixed.pairs(points, self._support_with_memo)

    def state(self) -> dict[str, Any]:
        """Return it as plain data and arrays, for the model file."""
        support = self.support
        return {
            "leaves": [leaf.to_dict() for leaf in self.kernel.leaves()],
            "support": {"matrix": support.matrix, "texts": support.texts, "rows": support.rows},
            "weights": self.weights,
            "spectrum": self.spectrum,
        }

    @staticmethod
    def from_state(state: dict[str, Any], spec: Spec, features: Features) -> KernelExpansion:
        """Rebuild it from a model file. Raise ValueError if the parts do not fit together.

        The spec's kernel supplies the structure, and any Python functions.
        """
        if spec.kernel is None or len(state["leaves"]) != len(spec.kernel.leaves()):
            raise ValueError("the kernel is not the spec's")
        saved_leaves = iter(state["leaves"])

        def fitted(leaf: Kernel) -> Kernel:
            functions = {key: value for key, value in leaf if callable(value)}
            return KERNELS.parse(next(saved_leaves) | functions)

        saved = state["support"]
        texts = checked(dict[str, list[str]], saved["texts"])
        rows = saved["rows"].astype(np.intp).ravel()
        support = Points(saved["matrix"], texts, rows, features.select, features.deviations)
        kernel = spec.kernel.with_leaves(fitted)
        expansion = KernelExpansion(kernel, support, state["weights"], state["spectrum"].ravel())
        expansion._check(features)
        return expansion

    def _check(self, features: Features) -> None:
        kernel = self.kernel
        support = self.support
        expected = (len(kernel.parts()),) if isinstance(kernel, MultipleKernel) else None
        if (None if self.weights is None else self.weights.shape) != expected:
            raise ValueError("the weights do not match the kernels")
        lengths = {len(support), support.matrix.shape[0], *map(len, support.texts.values())}
        if len(lengths) > 1 or support.rows.min(initial=0) < 0:
            raise ValueError("the support vectors do not match")
        width = len(features.names) if self.keeps_features(kernel) else 0
        if support.matrix.shape[1] != width or list(support.texts) != features.texts:
            raise ValueError("the support vectors do not match the features")
        # A kernel that cannot take its support vectors shows that on one row.
        first = support.take(np.arange(min(len(support), 1)))
        for leaf in self.mixed.leaves():
            if leaf.is_trusted:
                leaf.pairs(first, support if leaf.takes_text else first)
