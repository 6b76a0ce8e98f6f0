"""The regularizers and constraints, by the names that a spec gives them.

To add one, write its class and give it a row in the table. A module is imported when one of its
names is first used, so the class is also imported here for type checkers and editors alone.
"""

# ruff: noqa: F401

from __future__ import annotations

from typing import TYPE_CHECKING

from convexlearn.components.non_convex import NOT_CONVEX
from convexlearn.components.registry import Registry

if TYPE_CHECKING:
    from convexlearn.penalties.base import Constraint, Regularizer
    from convexlearn.penalties.bounds import Bounds
    from convexlearn.penalties.custom import CustomConstraint, CustomPenalty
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
    from convexlearn.penalties.monotone import Monotone
    from convexlearn.penalties.norm_ball import NormBall
    from convexlearn.penalties.on_scores import Calibration, Covariance
    from convexlearn.penalties.polyhedral import Linear, Simplex
    from convexlearn.penalties.total_variation import TotalVariation

REGULARIZERS: Registry[Regularizer] = Registry(
    "regularizer",
    {
        "l2": "convexlearn.penalties.entrywise:L2",
        "l1": "convexlearn.penalties.entrywise:L1",
        "linf": "convexlearn.penalties.entrywise:Linf",
        "elastic_net": "convexlearn.penalties.entrywise:ElasticNet",
        "group_l2": "convexlearn.penalties.group:GroupL2",
        "total_variation": "convexlearn.penalties.total_variation:TotalVariation",
        "frobenius": "convexlearn.penalties.matrix:Frobenius",
        "l21": "convexlearn.penalties.matrix:L21",
        "trace": "convexlearn.penalties.matrix:Trace",
        "spectral": "convexlearn.penalties.matrix:Spectral",
        "schatten": "convexlearn.penalties.matrix:Schatten",
        "induced_l1": "convexlearn.penalties.matrix:InducedL1",
        "induced_linf": "convexlearn.penalties.matrix:InducedLinf",
        "relative_entropy": "convexlearn.penalties.entropy:RelativeEntropy",
    },
    python_only={
        "custom": "convexlearn.penalties.custom:CustomPenalty",
    },
    refused=NOT_CONVEX,
)

CONSTRAINTS: Registry[Constraint] = Registry(
    "constraint",
    {
        "bounds": "convexlearn.penalties.bounds:Bounds",
        "linear": "convexlearn.penalties.polyhedral:Linear",
        "simplex": "convexlearn.penalties.polyhedral:Simplex",
        "norm_ball": "convexlearn.penalties.norm_ball:NormBall",
        "monotone": "convexlearn.penalties.monotone:Monotone",
        "covariance": "convexlearn.penalties.on_scores:Covariance",
        "calibration": "convexlearn.penalties.on_scores:Calibration",
    },
    python_only={
        "custom": "convexlearn.penalties.custom:CustomConstraint",
    },
    refused=NOT_CONVEX,
)
