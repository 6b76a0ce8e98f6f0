"""What a model with a nonlinear kernel keeps of the training rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

from convexlearn.arrays import Array, Indices
from convexlearn.kernels.base import Kernel, Points
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.kernels.given import PrecomputedKernel
from convexlearn.kernels.pairs import Pairs


@dataclass(frozen=True)
class KernelExpansion:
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
        if not KernelExpansion.keeps_features(kernel):
            points = replace(points, matrix=points.matrix[:, :0])
        return KernelExpansion(kernel, points.take(support), weights, spectrum)

    @staticmethod
    def keeps_features(kernel: Kernel) -> bool:
        return not all(k.takes_text or isinstance(k, PrecomputedKernel) for k in kernel.leaves())

    @property
    def mixed(self) -> Kernel:
        if isinstance(self.kernel, MultipleKernel) and self.weights is not None:
            return self.kernel.mixed(self.weights)
        return self.kernel

    def pairs(self, points: Points) -> Pairs:
        return self.mixed.pairs(points, self.support)
