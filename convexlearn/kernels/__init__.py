"""The kernels, by the names that a spec gives them.

To add one, write its class and give it a row in the table. A module is imported when one of its
names is first used, so the class is also imported here for type checkers and editors alone.
"""

# ruff: noqa: F401

from __future__ import annotations

from typing import TYPE_CHECKING

from convexlearn.components.registry import Registry

if TYPE_CHECKING:
    from convexlearn.kernels.base import Kernel
    from convexlearn.kernels.combined import MultipleKernel, ProductKernel, SumKernel
    from convexlearn.kernels.given import CustomKernel, PrecomputedKernel
    from convexlearn.kernels.graphs import WeisfeilerLehmanKernel
    from convexlearn.kernels.numeric import (
        LaplacianKernel,
        LinearKernel,
        MaternKernel,
        PeriodicKernel,
        PolynomialKernel,
        RBFKernel,
    )
    from convexlearn.kernels.strings import SpectrumKernel, SubsequenceKernel
    from convexlearn.kernels.trees import SubtreeKernel

KERNELS: Registry[Kernel] = Registry(
    "kernel",
    {
        "linear": "convexlearn.kernels.numeric:LinearKernel",
        "polynomial": "convexlearn.kernels.numeric:PolynomialKernel",
        "rbf": "convexlearn.kernels.numeric:RBFKernel",
        "laplacian": "convexlearn.kernels.numeric:LaplacianKernel",
        "matern": "convexlearn.kernels.numeric:MaternKernel",
        "periodic": "convexlearn.kernels.numeric:PeriodicKernel",
        "spectrum": "convexlearn.kernels.strings:SpectrumKernel",
        "subsequence": "convexlearn.kernels.strings:SubsequenceKernel",
        "subtree": "convexlearn.kernels.trees:SubtreeKernel",
        "weisfeiler_lehman": "convexlearn.kernels.graphs:WeisfeilerLehmanKernel",
        "precomputed": "convexlearn.kernels.given:PrecomputedKernel",
        "custom": "convexlearn.kernels.given:CustomKernel",
        "sum": "convexlearn.kernels.combined:SumKernel",
        "product": "convexlearn.kernels.combined:ProductKernel",
        "multiple": "convexlearn.kernels.combined:MultipleKernel",
    },
    refused={
        "sigmoid": "tanh(γ·x·x′ + c) is not positive semidefinite, so the problem would not be "
        "convex. Use `rbf`, or the expansion `random_layer` with `activation: tanh`.",
        "gaussian": "This kernel is called `rbf` here.",
    },
)
