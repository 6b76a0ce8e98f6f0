"""The feature expansions. To add one, write its class and name it in the registration below."""

from convexlearn.component import Registry
from convexlearn.expansions.base import Expansion
from convexlearn.expansions.learners import Trees, WeakLearner
from convexlearn.expansions.local import KNN, RBF, Nystroem
from convexlearn.expansions.polynomial import Polynomial
from convexlearn.expansions.random import RandomFourier, RandomLayer
from convexlearn.expansions.stumps import Stumps
from convexlearn.expansions.text import OneHot, Text
from convexlearn.expansions.univariate import Spline, Trigonometric

_NO_SEQUENCES = "This expansion is for sequences, which this version does not have."

EXPANSIONS = Registry[Expansion]("expansion", dict.fromkeys(("window", "token"), _NO_SEQUENCES))
EXPANSIONS.register(Polynomial, Trigonometric, Spline, RBF, KNN, RandomLayer, RandomFourier)
EXPANSIONS.register(Nystroem, OneHot, Text, Stumps, Trees, WeakLearner)
