"""The regularizers. To add one, write its file and name its class here."""

from convexlearn.component import Registry
from convexlearn.penalties.base import Regularizer
from convexlearn.penalties.entrywise import L1, L2, ElasticNet, Frobenius, Linf
from convexlearn.penalties.group import GroupL2
from convexlearn.penalties.total_variation import TotalVariation
from convexlearn.traps import NOT_CONVEX

REGULARIZERS = Registry[Regularizer]("regularizer", NOT_CONVEX)
REGULARIZERS.register(L2, L1, Linf, ElasticNet, GroupL2, TotalVariation, Frobenius)
