"""The losses. To add one, write its file and name its class in the registration below."""

from convexlearn.losses.base import LOSSES
from convexlearn.losses.clipping import RelaxedClipping
from convexlearn.losses.custom import CustomLoss
from convexlearn.losses.exponential import Exponential
from convexlearn.losses.hinge import HardMargin, Hinge, SquaredHinge
from convexlearn.losses.huber import Huber
from convexlearn.losses.log_link import Gamma, Poisson
from convexlearn.losses.logistic import Logistic
from convexlearn.losses.matching import Matching
from convexlearn.losses.med import MED
from convexlearn.losses.multiclass import MulticlassHinge, Softmax
from convexlearn.losses.pinball import Absolute, EpsilonInsensitive, Quantile
from convexlearn.losses.power import Power
from convexlearn.losses.residual_vector import Exact, Minimax, ResidualNorm
from convexlearn.losses.squared import Squared
from convexlearn.losses.structured import CRF, FMeasure, StructuredHinge

LOSSES.register(
    Squared,
    Absolute,
    Quantile,
    Huber,
    EpsilonInsensitive,
    Power,
    Minimax,
    ResidualNorm,
    Exact,
    Hinge,
    SquaredHinge,
    HardMargin,
    Logistic,
    Exponential,
    MED,
    Poisson,
    Gamma,
    Matching,
    Softmax,
    MulticlassHinge,
    StructuredHinge,
    CRF,
    FMeasure,
    RelaxedClipping,
)
LOSSES.register_for_python(CustomLoss)
