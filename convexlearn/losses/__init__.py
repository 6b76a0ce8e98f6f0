"""The losses, by the names that a spec gives them.

To add one, write its class and give it a row in the table. A module is imported when one of its
names is first used, so the class is also imported here for type checkers and editors alone.
"""

# ruff: noqa: F401

from __future__ import annotations

from typing import TYPE_CHECKING

from convexlearn.components.non_convex import NOT_CONVEX
from convexlearn.components.registry import Registry
from convexlearn.losses.foreign_names import FOREIGN_NAMES

if TYPE_CHECKING:
    from convexlearn.losses.base import Loss
    from convexlearn.losses.clipping import RelaxedClipping
    from convexlearn.losses.cloglog import Cloglog
    from convexlearn.losses.cox import Cox
    from convexlearn.losses.custom import CustomLoss
    from convexlearn.losses.expectile import Expectile
    from convexlearn.losses.exponential import Exponential
    from convexlearn.losses.hinge import HardMargin, Hinge, SquaredHinge
    from convexlearn.losses.huber import Huber
    from convexlearn.losses.log_link import Gamma, Poisson
    from convexlearn.losses.logistic import Logistic
    from convexlearn.losses.matching import Matching
    from convexlearn.losses.med import MED
    from convexlearn.losses.multiclass import MulticlassHinge, Softmax
    from convexlearn.losses.negative_binomial import NegativeBinomial
    from convexlearn.losses.ordinal import Ordinal
    from convexlearn.losses.pairwise import Pairwise
    from convexlearn.losses.pinball import Absolute, EpsilonInsensitive, Quantile
    from convexlearn.losses.power import Power
    from convexlearn.losses.probit import Probit
    from convexlearn.losses.residual_vector import Exact, Minimax, ResidualNorm
    from convexlearn.losses.squared import Squared
    from convexlearn.losses.structured import CRF, FMeasure, StructuredHinge
    from convexlearn.losses.tweedie import Tweedie

LOSSES: Registry[Loss] = Registry(
    "loss",
    {
        "squared": "convexlearn.losses.squared:Squared",
        "absolute": "convexlearn.losses.pinball:Absolute",
        "quantile": "convexlearn.losses.pinball:Quantile",
        "expectile": "convexlearn.losses.expectile:Expectile",
        "huber": "convexlearn.losses.huber:Huber",
        "epsilon_insensitive": "convexlearn.losses.pinball:EpsilonInsensitive",
        "power": "convexlearn.losses.power:Power",
        "minimax": "convexlearn.losses.residual_vector:Minimax",
        "residual_norm": "convexlearn.losses.residual_vector:ResidualNorm",
        "exact": "convexlearn.losses.residual_vector:Exact",
        "hinge": "convexlearn.losses.hinge:Hinge",
        "squared_hinge": "convexlearn.losses.hinge:SquaredHinge",
        "hard_margin": "convexlearn.losses.hinge:HardMargin",
        "logistic": "convexlearn.losses.logistic:Logistic",
        "probit": "convexlearn.losses.probit:Probit",
        "cloglog": "convexlearn.losses.cloglog:Cloglog",
        "exponential": "convexlearn.losses.exponential:Exponential",
        "med": "convexlearn.losses.med:MED",
        "poisson": "convexlearn.losses.log_link:Poisson",
        "gamma": "convexlearn.losses.log_link:Gamma",
        "tweedie": "convexlearn.losses.tweedie:Tweedie",
        "negative_binomial": "convexlearn.losses.negative_binomial:NegativeBinomial",
        "matching": "convexlearn.losses.matching:Matching",
        "ordinal": "convexlearn.losses.ordinal:Ordinal",
        "cox": "convexlearn.losses.cox:Cox",
        "pairwise": "convexlearn.losses.pairwise:Pairwise",
        "softmax": "convexlearn.losses.multiclass:Softmax",
        "multiclass_hinge": "convexlearn.losses.multiclass:MulticlassHinge",
        "structured_hinge": "convexlearn.losses.structured:StructuredHinge",
        "crf": "convexlearn.losses.structured:CRF",
        "f_measure": "convexlearn.losses.structured:FMeasure",
        "relaxed_clipping": "convexlearn.losses.clipping:RelaxedClipping",
    },
    python_only={
        "custom": "convexlearn.losses.custom:CustomLoss",
    },
    refused=NOT_CONVEX,
    foreign=FOREIGN_NAMES,
    unreserved=(
        "expectile", "probit", "cloglog", "tweedie", "negative_binomial", "ordinal", "cox",
        "pairwise",
    ),
)  # fmt: skip
