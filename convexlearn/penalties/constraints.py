"""The constraints. To add one, write its file and name its class here."""

from convexlearn.components.non_convex import NOT_CONVEX
from convexlearn.components.registry import Registry
from convexlearn.penalties.base import Constraint
from convexlearn.penalties.bounds import Bounds
from convexlearn.penalties.monotone import Monotone
from convexlearn.penalties.norm_ball import NormBall
from convexlearn.penalties.on_scores import Calibration, Covariance
from convexlearn.penalties.polyhedral import Linear, Simplex

CONSTRAINTS = Registry[Constraint]("constraint", NOT_CONVEX)
CONSTRAINTS.register(Bounds, Linear, Simplex, NormBall, Monotone, Covariance, Calibration)
