"""The native routes of the three families, as the planner sees them."""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.latent.certificate import certify_codes
from convexlearn.families.latent.problem.clustering import Exemplars, KMeans, KMeansPoint
from convexlearn.families.latent.problem.reconstruction import CodesPoint, Reconstruction
from convexlearn.families.latent.solvers import exemplars, kmeans, splitting
from convexlearn.rewrite.outliers import STRETCHES
from convexlearn.solvers.base import RouteSummary, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import MIXTURE, SPLITTING

# The bytes for extrapolation in each gigabyte of `solve.memory`: half of it.
_BYTES_TO_EXTRAPOLATE = 5e8


class CodesSplitting(Solver[Reconstruction, CodesPoint]):
    """Douglas–Rachford splitting between the loss and the norm."""

    name = SPLITTING

    def __init__(self, gigabytes: float) -> None:
        self.memory_budget = gigabytes * _BYTES_TO_EXTRAPOLATE

    def summary(self, problem: Reconstruction) -> RouteSummary:
        norm = "the rows' lengths" if problem.by_rows else "the trace norm"
        steps = [
            f"Write Z for codes·dictionary. Over all dictionaries, the codes' norm becomes {norm}.",
            "Recover the dictionary and the codes from Z.",
        ]
        rationale = "the loss and the norm each have a quick prox"
        if splitting.curvature_of(problem):
            rationale = "the loss is a sum of squares on every cell, so one thresholding solves it"
        return RouteSummary(steps, self.name, "primal", rationale)

    def solutions(
        self, problem: Reconstruction, tolerance: float, budget: Budget
    ) -> Iterator[CodesPoint]:
        # Any far cells are pulled in first.
        for stretch in STRETCHES:
            nearer = problem.pulled_in(np.zeros(problem.shape), stretch)
            if nearer is problem:
                break
            for point in splitting.solutions(nearer, budget, self.memory_budget, self.start):
                yield point
                if certify_codes(nearer, point).proves(tolerance / 10):
                    break
        yield from splitting.solutions(problem, budget, self.memory_budget, self.start)


class KMeansSplitting(Solver[KMeans, KMeansPoint]):
    """Splitting between the semidefinite and the nonnegative matrices, from a good clustering."""

    name = SPLITTING
    rationale = "Z has low rank, so each projection needs only its leading eigenvectors"

    def __init__(self, first_labels: Indices | None, gigabytes: float) -> None:
        # A route that is only explained has none.
        self.first_labels = first_labels
        self.memory_budget = gigabytes * _BYTES_TO_EXTRAPOLATE

    def rewrites(self, problem: KMeans) -> list[str]:
        return [
            "Write a clustering as the matrix Z that averages within clusters, and keep only its "
            "convex properties.",
            "Round Z by clustering its factor, and improve that by Lloyd's method.",
        ]

    def solutions(self, problem: KMeans, tolerance: float, budget: Budget) -> Iterator[KMeansPoint]:
        assert self.first_labels is not None
        return kmeans.solutions(problem, self.first_labels, tolerance, budget, self.memory_budget)


class MixtureNewton(Solver[Exemplars, Array]):
    """Newton's method on the mixing weights of a working set of exemplars."""

    name = MIXTURE
    rationale = "few rows are exemplars, so Newton's method runs on a working set of them"

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def rewrites(self, problem: Exemplars) -> list[str]:
        return [
            "Offer every row as a centre, so that only the mixture's shares q are unknown.",
            "Round by giving each row its likeliest exemplar, and merging clusters.",
        ]

    def solutions(self, problem: Exemplars, tolerance: float, budget: Budget) -> Iterator[Array]:
        return exemplars.solutions(problem, budget, self.seed)
