"""The Fenchel dual, as a conic program.

Dualising a function's conic description gives one of its conjugate, so no loss or regularizer needs
a rule of its own. From  min ½x'Px + q'x,  b − Ax in K,  with P diagonal and u = √P·x where P > 0:

    minimise ½‖u‖² + b'y   subject to   A'y + √P·u + q = 0,   y in the dual cone of K.

Its optimum is minus the primal's. x is minus the multiplier of the equations.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.rewrite.lowering import Cones, ConicProgram

# (u, v, w) is in the exponential cone's dual exactly when (u − v, −u, w) is in that cone.
_FROM_DUAL_EXPONENTIAL = np.array([[1.0, -1, 0], [-1, 0, 0], [0, 0, 1]])


def _into_own_cones(cones: Cones, rows: int) -> SparseMatrix:
    """Return the map of K's dual onto K, without the duals of equations, which are free."""
    self_dual = rows - cones.zero - 3 * (cones.exponential + len(cones.power))
    exponents = np.array(cones.power)
    stretches = np.column_stack([1 / exponents, 1 / (1 - exponents), np.ones(len(exponents))])
    blocks = [
        sparse.eye_array(self_dual, self_dual + cones.zero, k=cones.zero),
        sparse.kron(sparse.eye_array(cones.exponential), _FROM_DUAL_EXPONENTIAL),
        sparse.diags_array(stretches.ravel()),
    ]
    return sparse.block_diag(blocks, format="csr")


def dual_of(program: ConicProgram) -> ConicProgram:
    """Return the dual of a program, whose answers map back to the same problem's solutions."""
    rows, columns = program.A.shape
    roots = np.sqrt(program.P.diagonal())
    curved = sparse.diags_array(roots, format="csc")[:, np.flatnonzero(roots)]
    memberships = -_into_own_cones(program.cones, rows)
    A = sparse.csc_matrix(sparse.block_array([[program.A.T, curved], [memberships, None]]))
    P = sparse.csc_matrix(sparse.diags_array(np.repeat([0.0, 1.0], [rows, curved.shape[1]])))
    for matrix in (A, P):
        matrix.eliminate_zeros()

    def as_primal(x: Array, y: Array) -> tuple[Array, Array]:
        return -y[:columns], x[:rows]

    return replace(
        program,
        P=P,
        q=np.append(program.b, np.zeros(curved.shape[1])),
        A=A,
        b=np.append(-program.q, np.zeros(memberships.shape[0])),
        cones=replace(program.cones, zero=columns),
        constant=-program.constant,
        _as_primal=as_primal,
    )
