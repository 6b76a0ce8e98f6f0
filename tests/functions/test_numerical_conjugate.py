"""The numerical conjugate is never below a closed form, and hardly above it."""

from decimal import Decimal, getcontext
from typing import Literal

import numpy as np
import pytest

import convexlearn as cl
from convexlearn import extension
from convexlearn.functions import numerical_conjugate
from convexlearn.functions.smooth import Curve
from convexlearn.losses import LOSSES
from tests.support.cases import fit, label

CLOSED = [
    ({"type": "logistic"}, [-1, 1, 0.3, 1e-6]),
    ({"type": "matching", "transfer": "tanh"}, [-1, 1, 0.2]),
    ({"type": "exponential"}, [-1, 1]),
    ({"type": "poisson"}, [0, 1, 7, 1e9]),
    ({"type": "gamma"}, [2]),
    ({"type": "power", "p": 1.5}, [0]),
    ({"type": "power", "p": 3}, [0]),
    ({"type": "expectile", "tau": 0.9}, [0]),
    ({"type": "negative_binomial", "theta": 1.7}, [0, 1, 40]),
]
SIZES = np.concatenate([10.0 ** np.arange(-300, -20, 20), 10.0 ** np.arange(-20, 12, 0.25)])


def slopes_to_try(curve, target):
    """Return slopes of every size, the ends of their range, and points ever nearer to those."""
    lower, upper = (float(np.ravel(end)[0]) for end in curve.slopes(np.array([target])))
    a = [0.0, *SIZES, *-SIZES]
    for end in filter(np.isfinite, (lower, upper)):
        a += [end, np.nextafter(end, 0), *(end * (1 - SIZES))]
    a = np.array(a)
    return a[(a >= lower) & (a <= upper)]


def curves_of(loss, targets):
    function = LOSSES.parse(loss).function(np.array(targets, float), 1.0)
    for target in function.y:
        a = slopes_to_try(function.curve, target)
        yield function.curve, a, np.full(len(a), target)


@pytest.mark.parametrize(("loss", "targets"), CLOSED, ids=lambda each: label(each)[:24])
def test_it_agrees_with_closed_forms_from_above(loss, targets):
    for curve, a, y in curves_of(loss, targets):
        exact = curve.conjugate(a, y)
        excess = Curve.conjugate(curve, a, y) - exact
        # The closed forms add up terms of these sizes, and are rounded too.
        size = np.abs(exact) + np.abs(a) + (np.abs(y) + 1) * 1e-1
        assert (excess >= -4e-15 * size).all(), a[excess.argmin()]
        assert (excess <= 1e-12 * size).all(), a[(excess / size).argmax()]


def test_it_is_never_below_the_exact_value_even_in_the_last_digit():
    getcontext().prec = 700
    ((curve, a, y),) = curves_of({"type": "logistic"}, [-1])
    for slope, bound in zip(a[::3], Curve.conjugate(curve, a, y)[::3], strict=True):
        shares = Decimal(slope), 1 - Decimal(slope)
        assert Decimal(bound) >= sum(share * share.ln() for share in shares if share)


@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        ("probit", [0, 1, 0.4, 1e-9]),
        ("cloglog", [0, 1, 0.4, 1 - 1e-9]),
        *(({"type": "tweedie", "power": p}, [0, 3]) for p in (1.001, 1.3, 1.5, 1.999)),
    ],
    ids=str,
)
def test_without_a_closed_form_it_meets_fenchel_and_young(loss, targets):
    z = np.concatenate([np.linspace(-30, 30, 241), [-500, -100, 100, 500]])
    for curve, a, y in curves_of(loss, targets):
        at = np.full(len(z), y[0])
        with np.errstate(all="ignore"):
            value = curve.value(z, at)
            slope = curve.derivatives(z, at)[0]
            tight = curve.conjugate(slope, at)
            bound = curve.conjugate(a, y)
        size = np.abs(slope * z) + value + 1e-3
        assert (np.abs(tight - (slope * z - value)) <= 1e-12 * size).all()
        assert np.isfinite(bound).all()
        rounding = 1e-15 * (np.abs(a)[:, None] * (1 + np.abs(z)) + value)
        assert (bound[:, None] >= a[:, None] * z - value - rounding).all()


@pytest.mark.parametrize("most_steps", [1, 2, 3, 5])
def test_a_search_that_stops_early_is_still_a_bound(most_steps, monkeypatch):
    monkeypatch.setattr(numerical_conjugate, "_MOST_STEPS", most_steps)
    for curve, a, y in curves_of({"type": "power", "p": 3}, [0]):
        assert (Curve.conjugate(curve, a, y) >= curve.conjugate(a, y) * (1 - 1e-14)).all()


class PseudoHuber(extension.SmoothLoss):
    """Its slope nears its ends only as 1/r². The curvature may be misstated by a factor."""

    type: Literal["bare_pseudo_huber"] = "bare_pseudo_huber"
    delta: float = 1.0
    factor: float = 1.0

    def value(self, z, y):
        return (z - y) ** 2 / (np.hypot(z - y, self.delta) + self.delta)

    def derivatives(self, z, y):
        length = np.hypot(z - y, self.delta)
        return (z - y) / length, self.factor * self.delta**2 / length**3

    def slopes(self, y):
        return -1.0, 1.0


@pytest.mark.parametrize("factor", [1, 0, 1e-6, 30])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_slow_tails_in_any_units_and_with_any_curvature(unit, factor):
    loss = PseudoHuber(delta=unit, factor=factor)
    a = slopes_to_try(loss, 0.0)
    a = a[(a == 0) | (np.abs(a) > 1e-6)]
    y = np.full(len(a), 3 * unit)
    exact = a * y + unit * a**2 / (1 + np.sqrt((1 - a) * (1 + a)))
    excess = (loss.conjugate(a, y) - exact) / unit
    assert excess.min() >= -1e-15
    assert excess[np.abs(a) < 0.999].max() <= 1e-12
    assert excess.max() <= 1e-4


def test_a_conjugate_that_is_infinite_at_an_end_is_not_taken_for_finite():
    class Fair(PseudoHuber):
        def value(self, z, y):
            return np.abs(z - y) - np.log1p(np.abs(z - y))

        def derivatives(self, z, y):
            return (z - y) / (1 + np.abs(z - y)), (1 + np.abs(z - y)) ** -2

    found = Fair().conjugate(np.array([-1.0, 0.5, 1.0]), np.zeros(3))
    assert found == pytest.approx([np.inf, np.log(2) - 0.5, np.inf])


def test_few_evaluations_are_needed():
    function = cl.Probit().function(np.arange(2000) % 2, 1.0)
    slope = function.derivatives(np.random.default_rng(0).normal(size=2000))[0]
    curve, sizes = function.curve, []
    curve.value = lambda z, y: sizes.append(len(z)) or type(curve).value(curve, z, y)
    function.conjugate(slope)
    assert sum(sizes) <= 7 * 2000


@pytest.mark.parametrize("keys", [{"regularizer": "l1"}, {"regularizer": "l2", "kernel": "rbf"}])
def test_a_plug_in_needs_no_conjugate(keys, monkeypatch):
    class WithConjugate(PseudoHuber):
        type: Literal["whole_pseudo_huber"] = "whole_pseudo_huber"

        def conjugate(self, a, y):
            return a * y + 1 - np.sqrt(1 - a**2)

    monkeypatch.setattr(LOSSES.plugins, "loaded", {})
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 3))
    y = 1e4 + X @ [1, -2, 0] + random.standard_t(2, 60)
    bare, whole = (
        fit({"loss": extension.register(each)(), **keys}, X, y).result
        for each in (PseudoHuber, WithConjugate)
    )
    assert bare.lower_bound <= whole.objective
    assert bare.objective == pytest.approx(whole.objective, rel=1e-6)
