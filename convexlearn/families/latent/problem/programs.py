"""The reconstruction and both clusterings as sums of terms, for conic solvers and for export."""

import numpy as np

from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.families.latent.problem.cell_losses import (
    CellLoss,
    JointLoss,
    ScaledLoss,
    SeparableLoss,
)
from convexlearn.families.latent.problem.clustering import Exemplars, KMeans
from convexlearn.families.latent.problem.reconstruction import Reconstruction
from convexlearn.features.operators import Dense, Selection, Sparse
from convexlearn.functions import of_norm
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ConicForm, side_of
from convexlearn.functions.norms import group_norm
from convexlearn.functions.piecewise import Piecewise, at_least, equal_to
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.functions.spectral import schatten_norm
from convexlearn.problem.terms import Problem, Term


def on_scores(part: CellLoss) -> tuple[SparseMatrix, Array, Function]:
    """Return a matrix, a shift and a function f, with the loss f(matrix·scores + shift).

    The scores are flattened row by row.
    """
    from scipy import sparse

    if isinstance(part, ScaledLoss):
        matrix, shift, function = on_scores(part.inner)
        return matrix / part.factor, shift, function
    cells = sparse.eye_array(part.observed.size, format="csr")
    if isinstance(part, JointLoss):
        places = part.rows * part.observed.shape[1] + part.order
        references = np.broadcast_to(places[0], places[1:].shape)
        matrix = cells[places[1:].ravel()] - cells[references.ravel()]
        return matrix, part.argument(np.zeros(part.observed.shape)), part.function
    assert isinstance(part, SeparableLoss)
    return cells[np.flatnonzero(part.observed)], part.shift[part.observed], part.on_observed()


def of_reconstruction(problem: Reconstruction) -> Problem:
    """Return the explicit form, whose w holds each column of Z in turn, and then its intercept."""
    from scipy import sparse

    (n, p) = problem.shape
    has_intercept = problem.has_intercept
    width = (n + has_intercept) * p
    blocks = []
    places = np.arange(n)[:, None] + (n + has_intercept) * np.arange(p)
    every = sparse.eye_array(width, format="csr")
    for part, span in problem.spans():
        scores = every[places[:, span].ravel()]
        if has_intercept:
            scores = scores + every[np.tile(places[0, span] + n, n)]
        matrix, shift, function = on_scores(part)
        blocks.append(Term(function, Sparse(matrix @ scores), shift))
    norm = group_norm([p] * n) if problem.by_rows else schatten_norm((n, p), 1)
    scale = np.repeat(problem.weight if problem.by_rows else problem.root, p)
    of_z = Selection(places.ravel(), scale, width)
    penalty = Term(of_norm.scaled(norm, problem.strength), of_z, origin="regularizer[0]")
    size = problem.reference
    return Problem(tuple(blocks), (penalty,), problem.parts[0].unit, size, size, lambda: size)


class _OverSemidefinite(Function):
    """cost·z, over the packed semidefinite matrices. Its problem has a certificate of its own."""

    needs = frozenset({"semidefinite"})

    def __init__(self, cost: Array) -> None:
        self.cost = cost
        self.cone_sides = [side_of(len(cost))]

    def value(self, z: Array) -> float:
        return float(self.cost @ z)

    def conjugate(self, alpha: Array) -> float:
        return 0.0

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return -np.inf, np.inf

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        return Face(np.zeros(len(z), bool), z)

    def describe(self, form: ConicForm, z: Affine) -> None:
        form.semidefinite(z)
        form.add_linear(z * self.cost)


def of_kmeans(problem: KMeans) -> Problem:
    """Return the explicit form, whose w is the lower triangle of Z, row by row.

    Its first penalty is Z ≥ 0.
    """
    from scipy import sparse

    u = problem.u
    n = len(problem.u)
    i, j = np.tril_indices(n)
    places = np.arange(len(i))
    every = Selection(places, np.ones(len(i)), len(i))
    sums = sparse.csr_array((u[j] / u[i], (i, places)))
    sums += sparse.csr_array(((i != j) * u[i] / u[j], (j, places)))
    trace = sparse.csr_array([(i == j) / problem.count])
    penalties = (
        Term(Piecewise(at_least(0.0)), every),
        Term(Piecewise(equal_to(1.0)), Sparse(sparse.vstack([sums, trace], format="csr"))),
    )
    block = Term(_OverSemidefinite(problem.cost[i, j] * (1 + (i != j))), every)
    size = problem.reference or 1.0
    return Problem((block,), penalties, problem.count / n, size, size, lambda: size)


class _Surprise(Curve):
    """max(0, −log z)."""

    def value(self, z: Array, y: Array) -> Array:
        return -np.log(np.minimum(z, 1.0))

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        return (z < 1) / -z, (z < 1) / z**2

    def conjugate(self, a: Array, y: Array) -> Array:
        return np.maximum(a, -1.0) - np.log(np.maximum(-a, 1.0))

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return -np.inf, 0.0

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        bound = form.variable(np.ones(len(y)))
        form.nonnegative(bound)
        form.exponential(-bound, z)
        return bound


def of_exemplars(problem: Exemplars) -> Problem:
    """Return the explicit form, whose w is the mixing weights."""
    n = len(problem.weight)
    weight = problem.temperature * problem.weight
    block = Term(CurveSum(_Surprise(), np.zeros(n), weight), Dense(problem.similarity))
    penalties = (
        Term(Piecewise(at_least(0.0)), Selection(np.arange(n), np.ones(n), n)),
        Term(Piecewise(equal_to(1.0)), Dense(np.ones((1, n)))),
    )
    size = float(weight.sum())
    constant = float(problem.weight @ problem.nearest)
    return Problem((block,), penalties, 1.0, size, size, lambda: size, constant)
