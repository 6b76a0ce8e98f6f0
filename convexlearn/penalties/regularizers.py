"""The regularizers. To add one, write its file and name its class here."""

from convexlearn.components.non_convex import NOT_CONVEX
from convexlearn.components.registry import Registry
from convexlearn.penalties.base import Regularizer
from convexlearn.penalties.entropy import RelativeEntropy
from convexlearn.penalties.entrywise import L1, L2, ElasticNet, Linf
from convexlearn.penalties.group import GroupL2
from convexlearn.penalties.matrix import (
    L21,
    Frobenius,
    InducedL1,
    InducedLinf,
    Schatten,
    Spectral,
    Trace,
)
from convexlearn.penalties.total_variation import TotalVariation

REGULARIZERS = Registry[Regularizer]("regularizer", NOT_CONVEX)
REGULARIZERS.register(L2, L1, Linf, ElasticNet, GroupL2, TotalVariation, Frobenius)
REGULARIZERS.register(L21, Trace, Spectral, Schatten, InducedL1, InducedLinf, RelativeEntropy)
