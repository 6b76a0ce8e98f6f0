"""Douglas–Rachford splitting for a reconstruction: the loss's prox and the norm's, in turn.

It works on √weight·scores. The norm's prox thresholds singular values, after taking out the
intercepts. The step ρ follows the ratio of how far the dual and the scores have lately moved.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.families.latent.problem.cell_losses import SeparableLoss
from convexlearn.families.latent.problem.reconstruction import CodesPoint, Reconstruction
from convexlearn.families.latent.solvers.anderson import Anderson
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.solvers.budget import Budget

_MOST_ITERATIONS = 20_000
_BETWEEN_OFFERS = 10
# Below this fraction of the largest, a singular value from the Gram matrix has too few digits.
_RESOLVED = 1e-4


def curvature_of(problem: Reconstruction) -> float | None:
    """Return the loss's curvature if it is one sum of squares, which one prox solves, or None."""
    (part, *others) = problem.parts
    if others or not isinstance(part, SeparableLoss) or not part.is_whole:
        return None
    return float(part.weight[0, 0] / problem.weight[0]) if as_quadratic(part.function) else None


def norm_prox(
    problem: Reconstruction, v: Array, threshold: float, bias: Array
) -> tuple[Array, Array, Array]:
    """Return the codes, dictionary and intercepts at the prox of the norm.

    They minimise threshold·norm + ½ Σ weight·(scores − v)². Under `by_rows` the codes are a vector
    of lengths, and `bias` is where the search for the intercepts starts.
    """
    weight = problem.weight
    if problem.by_rows:
        n_steps = 200 if problem.has_intercept else 0
        for _ in range(n_steps):
            robust_weight = weight / np.maximum(np.sqrt(row_squares(v - bias)) / threshold, 1.0)
            move = robust_weight @ (v - bias) / robust_weight.sum()
            bias = bias + move
            if np.abs(move).max() <= 1e-13 * threshold:
                break
        lengths = np.sqrt(row_squares(v - bias))
        return (
            np.maximum(lengths - threshold, 0.0),
            (v - bias) / np.maximum(lengths, threshold)[:, None],
            bias,
        )
    bias = weight @ v / weight.sum() if problem.has_intercept else np.zeros(v.shape[1])
    centred = v - bias
    matrix = centred * problem.root
    is_tall = len(matrix) >= matrix.shape[1]
    squares, vectors = np.linalg.eigh(matrix.T @ matrix if is_tall else matrix @ matrix.T)
    values = np.sqrt(np.maximum(squares[::-1], 0.0))
    vectors = vectors[:, ::-1]
    if threshold < _RESOLVED * values[0] and values[-1] < _RESOLVED * values[0]:
        _, values, atoms = np.linalg.svd(matrix, full_matrices=False)
        atoms = atoms[values > threshold]
    else:
        atoms = np.ascontiguousarray(vectors[:, values > threshold].T)
        atoms = atoms if is_tall else atoms @ matrix / values[: len(atoms), None]
    return (centred @ atoms.T) * (1 - threshold / values[: len(atoms)]), atoms, bias


def as_point(codes: Array, atoms: Array, bias: Array, dual: Array) -> CodesPoint:
    """Return what `norm_prox` gives as a point, with no atom held twice.

    Each atom's largest entry is made positive.
    """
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
    return CodesPoint(codes * signs, atoms * signs[:, None], bias, dual)


def _signs(atoms: Array) -> Array:
    return np.sign(atoms[np.arange(len(atoms)), np.abs(atoms).argmax(axis=1)])


def _scores(codes: Array, atoms: Array, bias: Array) -> Array:
    return (codes[:, None] * atoms if codes.ndim == 1 else codes @ atoms) + bias


def natural_step(problem: Reconstruction) -> float:
    """Return a first step ρ, which is about the loss's curvature in a cell."""
    return problem.reference / (
        problem.weight.sum() * problem.shape[1] * problem.parts[0].unit ** 2
    )


def solutions(
    problem: Reconstruction, budget: Budget, memory_budget: float, start: CodesPoint | None = None
) -> Iterator[CodesPoint]:
    """Yield ever more accurate points. `memory_budget` is the bytes for extrapolation."""
    weight = problem.weight[:, None]
    bias = np.zeros(problem.shape[1])
    if curvature := curvature_of(problem):
        target = -problem.parts[0].argument(np.zeros(problem.shape)).reshape(problem.shape)
        factors = norm_prox(problem, target, problem.strength / curvature, bias)
        budget.report(None)
        yield as_point(*factors, (_scores(*factors) - target) * (curvature * weight))
    rho = natural_step(problem)
    scores = np.zeros(problem.shape)
    alpha = np.zeros(problem.shape)
    if start is not None:
        scores = start.codes @ start.dictionary + start.bias
        alpha = start.dual
        bias = start.bias
    memory = int(min(10, memory_budget // (32 * scores.size)))
    anderson = Anderson(scores.size, memory)
    root = problem.root
    x = root * scores - alpha / (rho * root)
    near = scores
    marked = (scores, alpha)
    epoch = _BETWEEN_OFFERS
    for iteration in range(1, _MOST_ITERATIONS + 1):
        v = x / root
        factors = norm_prox(problem, v, problem.strength / rho, bias)
        scores = _scores(*factors)
        bias = factors[2]
        sigma = rho * weight
        reflected = 2 * scores - v
        alpha = np.hstack(
            [p.prox_slope(reflected[:, s], sigma, near[:, s]) for p, s in problem.spans()]
        )
        near = reflected - alpha / sigma
        if not np.isfinite(near).all():
            return
        budget.iterations += 1
        if iteration % _BETWEEN_OFFERS == 0 or budget.spent:
            yield as_point(*factors, alpha)
        x = anderson.after(x, root * (near - scores))
        if iteration == epoch:
            moved = float(np.linalg.norm(root * (scores - marked[0])))
            dual_moved = float(np.linalg.norm((alpha - marked[1]) / root))
            marked = (scores, alpha)
            epoch = epoch + max(_BETWEEN_OFFERS, epoch // 5)
            factor = (
                np.clip(np.sqrt(dual_moved / moved / rho), 0.1, 10) if moved and dual_moved else 1.0
            )
            if not 0.7 < factor < 1.4:
                rho *= float(factor)
                x = root * scores - alpha / (rho * root)
                anderson.forget()
