"""The feature expansions. To add one, write its class and name it in the registration below."""

from convexlearn.components.registry import Registry
from convexlearn.expansions.base import Expansion
from convexlearn.expansions.items import Token, Window
from convexlearn.expansions.learners import Trees, WeakLearner
from convexlearn.expansions.local import KNN, RBF, Nystroem
from convexlearn.expansions.polynomial import Polynomial
from convexlearn.expansions.random import RandomFourier, RandomLayer
from convexlearn.expansions.stumps import Stumps
from convexlearn.expansions.text import OneHot, Text
from convexlearn.expansions.univariate import Spline, Trigonometric

EXPANSIONS = Registry[Expansion]("expansion", {})
EXPANSIONS.register(Polynomial, Trigonometric, Spline, RBF, KNN, RandomLayer, RandomFourier)
EXPANSIONS.register(Nystroem, OneHot, Text, Token, Window, Stumps, Trees, WeakLearner)
