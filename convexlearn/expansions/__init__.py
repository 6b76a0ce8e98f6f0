"""The feature expansions, by the names that a spec gives them.

To add one, write its class and give it a row in the table. A module is imported when one of its
names is first used, so the class is also imported here for type checkers and editors alone.
"""

# ruff: noqa: F401

from __future__ import annotations

from typing import TYPE_CHECKING

from convexlearn.components.registry import Registry

if TYPE_CHECKING:
    from convexlearn.expansions.base import Expansion
    from convexlearn.expansions.items import Token, Window
    from convexlearn.expansions.learners import Trees, WeakLearner
    from convexlearn.expansions.local import KNN, RBF, Nystroem
    from convexlearn.expansions.polynomial import Polynomial
    from convexlearn.expansions.random import RandomFourier, RandomLayer
    from convexlearn.expansions.readings import Bins, Log, OneHot
    from convexlearn.expansions.stumps import Stumps
    from convexlearn.expansions.text import Text
    from convexlearn.expansions.univariate import Spline, Trigonometric

EXPANSIONS: Registry[Expansion] = Registry(
    "expansion",
    {
        "polynomial": "convexlearn.expansions.polynomial:Polynomial",
        "trigonometric": "convexlearn.expansions.univariate:Trigonometric",
        "spline": "convexlearn.expansions.univariate:Spline",
        "rbf": "convexlearn.expansions.local:RBF",
        "knn": "convexlearn.expansions.local:KNN",
        "random_layer": "convexlearn.expansions.random:RandomLayer",
        "random_fourier": "convexlearn.expansions.random:RandomFourier",
        "nystroem": "convexlearn.expansions.local:Nystroem",
        "one_hot": "convexlearn.expansions.readings:OneHot",
        "log": "convexlearn.expansions.readings:Log",
        "bins": "convexlearn.expansions.readings:Bins",
        "text": "convexlearn.expansions.text:Text",
        "token": "convexlearn.expansions.items:Token",
        "window": "convexlearn.expansions.items:Window",
        "stumps": "convexlearn.expansions.stumps:Stumps",
        "trees": "convexlearn.expansions.learners:Trees",
        "weak_learner": "convexlearn.expansions.learners:WeakLearner",
    },
)
