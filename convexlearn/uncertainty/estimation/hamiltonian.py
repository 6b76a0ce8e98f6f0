"""Hamiltonian Monte Carlo with a dense metric, trajectories of random length, and reflections.

The posterior is log-concave and its mode is known, so in the coordinates u of d = Ru it is close to
a standard normal, which a quarter turn, of time π/2, takes to an independent point. Warm-up refines
R and the step. Trajectories bounce off linear constraints exactly (Neal 2011, section 5.5.1), and
off a norm ball at the first step outside it (Betancourt 2011). Metropolis's test on the exact
density corrects all the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.solvers.budget import Budget
from convexlearn.uncertainty.estimation.density import Density

_ACCEPTANCE = 0.8
_MOST_STEPS = 128
_MOST_BOUNCES = 2000
# An error in the energy beyond this is a divergence.
_DIVERGED = 1000.0
# The fractions of the warm-up at which the metric is renewed.
_WINDOWS = (0.15, 0.4, 0.75)


class Run(NamedTuple):
    """The draws of all chains, with how often proposals were accepted and diverged."""

    # Changes of the mode, by chain and draw.
    draws: Array
    acceptance: float
    divergences: int


class _Point(NamedTuple):
    u: Array
    value: float
    gradient: Array


class _Sampler:
    """The transition kernel, whose step and metric all chains have in common."""

    def __init__(self, density: Density, random: np.random.Generator) -> None:
        self.density = density
        self.random = random
        self.step = min(1.0, 1.2 * max(density.root.shape[1], 1) ** -0.25)
        self.set_metric(density.root)

    def set_metric(self, root: Array) -> None:
        self.root = root
        self.boundaries = self.density.boundaries @ root

    def point(self, u: Array) -> _Point:
        d = self.root @ u
        return _Point(u, self.density.value(d), self.density.gradient(d) @ self.root)

    def start(self) -> _Point:
        """Return a start twice as far out as a typical draw, so that unmixed chains differ."""
        density = self.density
        u: Array = np.zeros(self.root.shape[1])
        if density.balls:
            inner = np.asarray(np.linalg.lstsq(self.root, 0.02 * density.inward())[0], float)
            u = inner if (self.boundaries @ inner <= density.slack + 1e-12).all() else u
        p = self.random.normal(size=len(u))
        least = density.value(self.root @ u)
        for time in 2.0 ** -np.arange(-1, 30):
            moved = self._drift(u, p, time)
            if moved is None:
                continue
            d = self.root @ moved[0]
            if density.outward(d) is None and density.value(d) < least + 10 * len(u) + 10:
                return self.point(moved[0])
        return self.point(u)

    def _drift(self, u: Array, p: Array, time: float) -> tuple[Array, Array] | None:
        """Return the position and momentum after this time, or None after too many bounces."""
        if not len(self.boundaries):
            return u + time * p, p
        for _ in range(_MOST_BOUNCES):
            rates = self.boundaries @ p
            slack = np.maximum(self.density.slack - self.boundaries @ u, 0)
            times = np.where(rates > 0, slack / rates, np.inf)
            first = times.argmin()
            if not times[first] < time:
                return u + time * p, p
            u = u + times[first] * p
            p = _reflected(p, self.boundaries[first])
            time = time - times[first]
        return None

    def advance(self, start: _Point) -> tuple[_Point, float]:
        """Return the next point, and the error in the energy of the one proposed."""
        density = self.density
        root = self.root
        (jitter, turn, uniform) = self.random.random(3)
        step = self.step * (0.7 + 0.6 * jitter)
        u = start.u
        gradient = start.gradient
        count = min(max(round(math.pi * (0.3 + 0.5 * turn) / step), 1), _MOST_STEPS)
        p = self.random.normal(size=len(u))
        energy = start.value + float(p @ p) / 2
        p = p - step / 2 * gradient
        for steps_left in range(count - 1, -1, -1):
            if (moved := self._drift(u, p, step)) is None:
                return start, _DIVERGED
            (u, p) = moved
            d = root @ moved[0]
            if density.balls and (normal := density.outward(d)) is not None:
                if not steps_left:
                    return start, _DIVERGED
                p = _reflected(p, normal @ root)
                continue
            gradient = density.gradient(d) @ root
            p = p - (step if steps_left else step / 2) * gradient
            if not math.isfinite(p @ p):
                return start, math.inf
        value = density.value(d)
        error = value + float(p @ p) / 2 - energy
        error = math.inf if math.isnan(error) else error
        is_accepted = error < -math.log1p(-uniform)
        return (_Point(u, value, gradient) if is_accepted else start), error


def _reflected(p: Array, normal: Array) -> Array:
    return p - 2 * (p @ normal) / (normal @ normal) * normal


def _acceptance_probability(error: float) -> float:
    return math.exp(-max(error, 0.0))


def _covariance_root(window: Array) -> Array | None:
    """Return a root of the covariance of draws by time and chain, or None if one never moved.

    Correlations count as far as the window's halves agree.
    """
    flat = window.reshape(-1, window.shape[2])
    if not (scale := flat.std(axis=0)).all():
        return None
    halves = np.array_split((flat - flat.mean(axis=0)) / scale, 2)
    first, second = (half.T @ half / len(half) for half in halves)
    first, second = (each - np.diag(each.diagonal()) for each in (first, second))
    both = (len(halves[0]) * first + len(halves[1]) * second) / len(flat)
    trust = np.clip(np.vdot(first, second) / (np.vdot(both, both) or 1.0), 0.0, 0.95)
    return scale[:, None] * np.linalg.cholesky(np.eye(len(scale)) + trust * both)


def _warm_up(sampler: _Sampler, points: list[_Point], length: int, budget: Budget) -> list[_Point]:
    """Adapt the sampler's step and metric, and return where the chains then are."""
    ends = [int(fraction * length) for fraction in _WINDOWS]
    window = []
    steps = []
    for time in range(1, length + 1):
        if budget.spent:
            break
        points, errors = map(list, zip(*map(sampler.advance, points), strict=True))
        window.append([point.u for point in points])
        miss = sum(map(_acceptance_probability, errors)) / len(errors) - _ACCEPTANCE
        sampler.step = min(sampler.step * math.exp(miss / math.sqrt(len(window))), 1.5)
        steps.append(sampler.step)
        if time in ends and (change := _covariance_root(np.array(window))) is not None:
            sampler.set_metric(sampler.root @ change)
            points = [
                sampler.point(np.linalg.solve(change, point.u).astype(float)) for point in points
            ]
            window = []
        budget.report(None)
    sampler.step = math.exp(np.log(steps[-length // 8 :] or [1.0]).mean())
    return points


def sample(
    density: Density, chains: int, warmup: int, draws: int, seed: int, budget: Budget
) -> Run:
    """Warm up and draw. The chains go side by side, so all are as long when the budget is spent."""
    sampler = _Sampler(density, np.random.default_rng([seed, 2]))
    points = _warm_up(sampler, [sampler.start() for _ in range(chains)], warmup, budget)
    positions = np.empty((draws, chains, sampler.root.shape[1]))
    errors = list[float]()
    while len(errors) < draws * chains and not budget.spent:
        points, new_errors = map(list, zip(*map(sampler.advance, points), strict=True))
        positions[len(errors) // chains] = [point.u for point in points]
        errors += new_errors
        budget.report(None)
    acceptance = sum(map(_acceptance_probability, errors)) / max(len(errors), 1)
    kept = positions[: len(errors) // chains].swapaxes(0, 1) @ sampler.root.T
    return Run(kept, acceptance, sum(error > _DIVERGED for error in errors))
