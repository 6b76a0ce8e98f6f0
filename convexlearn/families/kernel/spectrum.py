"""How far a kernel's eigenvalues stretch a path of strengths."""

import numpy as np

from convexlearn.arrays import total
from convexlearn.compiler.strengths import USUAL_SPREAD
from convexlearn.features.gram import Gram

# A kernel's spectrum is taken on about this many rows.
_SPECTRUM_ROWS = 200

# A fall by this factor between neighbouring eigenvalues leaves a level stretch in a path.
_GAP = 1e3

# Eigenvalues below this fraction of the trace are rounding error.
_ROUNDING = 1e-14


def spread_of_spectrum(grams: list[Gram]) -> float:
    """Return how far below the largest eigenvalue of the centred kernels the last wide gap ends."""
    n = grams[0].shape[0]
    rows = np.arange(0, n, -(-n // _SPECTRUM_ROWS))
    matrix = total(gram.block(rows, rows) for gram in grams)
    floor = _ROUNDING * np.trace(matrix)
    matrix = matrix - matrix.mean(axis=0)
    values = np.linalg.eigvalsh(matrix - matrix.mean(axis=1, keepdims=True))[::-1]
    values = values[values > floor]
    after_gaps = values[1:][values[:-1] > _GAP * values[1:]]
    return float(values[0] / after_gaps[-1] / USUAL_SPREAD**2) if len(after_gaps) else 1.0
