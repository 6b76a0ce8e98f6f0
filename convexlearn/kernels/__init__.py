"""The kernels. To add one, write its class and name it in the registration below."""

from convexlearn.kernels.base import KERNELS as KERNELS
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

KERNELS.register(
    LinearKernel,
    PolynomialKernel,
    RBFKernel,
    LaplacianKernel,
    MaternKernel,
    PeriodicKernel,
    SpectrumKernel,
    SubsequenceKernel,
    SubtreeKernel,
    WeisfeilerLehmanKernel,
    PrecomputedKernel,
    CustomKernel,
    SumKernel,
    ProductKernel,
    MultipleKernel,
)
