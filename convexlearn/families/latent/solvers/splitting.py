"""Douglas–Rachford splitting for a reconstruction: the loss's prox and the norm's, in turn.

It works on √weight·scores. The norm's prox thresholds singular values, after taking out the
intercepts. The step ρ follows the ratio of how far the dual and the scores have lately moved.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.families.latent.problem.cell_losses import SeparableLoss
from convexlearn.families.latent.problem.reconstruction import Coded, Reconstruction
from convexlearn.families.latent.solvers.anderson import Anderson
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.solvers.budget import Budget

_MOST_ITERATIONS = 20_000
_BETWEEN_OFFERS = 10
# Below this share of the largest, a singular value from the Gram matrix has too few digits.
_RESOLVED = 1e-4


def curvature_of(problem: Reconstruction) -> float | None:
    """That of the loss, if it is one sum of squares over all the cells. One prox then solves it."""
    (part, *others) = problem.parts
    if others or not isinstance(part, SeparableLoss) or not part.is_whole:
        return None
    return float(part.weight[0, 0] / problem.weight[0]) if as_quadratic(part.function) else None


def shrunk(
    problem: Reconstruction, v: Array, by: float, level: Array
) -> tuple[Array, Array, Array]:
    """The codes, dictionary and intercepts that minimise by·norm + ½ Σ weight·(scores − v)². Under
    `by_rows` the codes are a vector of lengths, and `level` is where the search starts."""
    weight = problem.weight
    if problem.by_rows:
        for _ in range(200 * problem.has_intercept):
            say = weight / np.maximum(np.sqrt(row_squares(v - level)) / by, 1.0)
            level = level + (move := say @ (v - level) / say.sum())
            if np.abs(move).max() <= 1e-13 * by:
                break
        lengths = np.sqrt(row_squares(v - level))
        return np.maximum(lengths - by, 0.0), (v - level) / np.maximum(lengths, by)[:, None], level
    level = weight @ v / weight.sum() * problem.has_intercept
    centred = v - level
    matrix = centred * problem.root
    is_tall = len(matrix) >= matrix.shape[1]
    squares, vectors = np.linalg.eigh(matrix.T @ matrix if is_tall else matrix @ matrix.T)
    values = np.sqrt(np.maximum(squares[::-1], 0.0))
    vectors = vectors[:, ::-1]
    if by < _RESOLVED * values[0] and values[-1] < _RESOLVED * values[0]:
        _, values, atoms = np.linalg.svd(matrix, full_matrices=False)
        atoms = atoms[values > by]
    else:
        atoms = np.ascontiguousarray(vectors[:, values > by].T)
        atoms = atoms if is_tall else atoms @ matrix / values[: len(atoms), None]
    return (centred @ atoms.T) * (1 - by / values[: len(atoms)]), atoms, level


def as_coded(codes: Array, atoms: Array, level: Array, dual: Array) -> Coded:
    """From what `shrunk` gives. An atom's largest entry is positive, and none is held twice."""
    if codes.ndim == 1:
        rows = np.flatnonzero(codes)
        lengths = codes
        atoms = atoms[rows]
        codes = np.zeros((len(lengths), len(rows)))
        codes[rows, np.arange(len(rows))] = lengths[rows]
        signs = _signs(atoms)
        keys = np.round(atoms * signs[:, None], 11) + 0.0
        _, first, kind = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        if len(first) < len(rows):
            codes = np.zeros((len(lengths), len(first)))
            codes[rows, kind.ravel()] = lengths[rows] * signs
            atoms = (atoms * signs[:, None])[first]
    signs = _signs(atoms)
    return Coded(codes * signs, atoms * signs[:, None], level, dual)


def _signs(atoms: Array) -> Array:
    return np.sign(atoms[np.arange(len(atoms)), np.abs(atoms).argmax(axis=1)])


def _scores(codes: Array, atoms: Array, level: Array) -> Array:
    return (codes[:, None] * atoms if codes.ndim == 1 else codes @ atoms) + level


def natural_step(problem: Reconstruction) -> float:
    return problem.reference / (
        problem.weight.sum() * problem.shape[1] * problem.parts[0].unit ** 2
    )


def solutions(
    problem: Reconstruction, budget: Budget, room: float, start: Coded | None = None
) -> Iterator[Coded]:
    """`room` is the bytes for extrapolation."""
    weight = problem.weight[:, None]
    level = np.zeros(problem.shape[1])
    if curvature := curvature_of(problem):
        target = -problem.parts[0].argument(np.zeros(problem.shape)).reshape(problem.shape)
        found = shrunk(problem, target, problem.strength / curvature, level)
        budget.report(None)
        yield as_coded(*found, (_scores(*found) - target) * (curvature * weight))
    rho = natural_step(problem)
    scores = np.zeros(problem.shape)
    alpha = np.zeros(problem.shape)
    if start is not None:
        scores = start.codes @ start.dictionary + start.level
        alpha = start.dual
        level = start.level
    memory = int(min(10, room // (32 * scores.size)))
    anderson = Anderson(scores.size, memory)
    root = problem.root
    x = root * scores - alpha / (rho * root)
    near = scores
    marked = (scores, alpha)
    epoch = _BETWEEN_OFFERS
    for iteration in range(1, _MOST_ITERATIONS + 1):
        v = x / root
        found = shrunk(problem, v, problem.strength / rho, level)
        scores = _scores(*found)
        level = found[2]
        sigma = rho * weight
        mirrored = 2 * scores - v
        alpha = np.hstack([p.pull(mirrored[:, s], sigma, near[:, s]) for p, s in problem.spans()])
        near = mirrored - alpha / sigma
        if not np.isfinite(near).all():
            return
        budget.iterations += 1
        if iteration % _BETWEEN_OFFERS == 0 or budget.spent:
            yield as_coded(*found, alpha)
        x = anderson.after(x, root * (near - scores))
        if iteration == epoch:
            moved = float(np.linalg.norm(root * (scores - marked[0])))
            pulled = float(np.linalg.norm((alpha - marked[1]) / root))
            marked = (scores, alpha)
            epoch = epoch + max(_BETWEEN_OFFERS, epoch // 5)
            factor = np.clip(np.sqrt(pulled / moved / rho), 0.1, 10) if moved and pulled else 1.0
            if not 0.7 < factor < 1.4:
                rho *= float(factor)
                x = root * scores - alpha / (rho * root)
                anderson.forget()
