"""Smooth losses that CVXPY has no atom for, and Newton's method around CVXPY to minimise them.

The derivatives are difference quotients of the formula. Nothing here imports convexlearn.
"""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.elementwise import Elementwise

STEP = 1e-4


class Smooth(Elementwise):
    """A convex function of each entry, given in numpy. It has a value, but no conic form."""

    def __init__(self, z, formula):
        self.formula = formula
        super().__init__(z)

    def get_data(self):
        return [self.formula]

    def numeric(self, values):
        return self.formula(np.asarray(values[0], float))

    def sign_from_args(self):
        return True, False

    def is_atom_convex(self):
        return True

    def is_atom_concave(self):
        return False

    def is_incr(self, index):
        return False

    def is_decr(self, index):
        return False

    def _grad(self, values):
        raise NotImplementedError

    def parabola(self):
        """Return its Taylor expansion at the variables' values, or at zero if they have none."""
        z = self.args[0]
        at = np.zeros(z.shape) if z.value is None else z.value
        below, value, above = (self.formula(at + step) for step in (-STEP, 0, STEP))
        if not np.isfinite(below + above).all():
            raise cp.SolverError("the formula has overflowed")
        slope = (above - below) / (2 * STEP)
        curvature = np.maximum((above - 2 * value + below) / STEP**2, 1e-9)
        return value + cp.multiply(slope, z - at) + cp.multiply(curvature / 2, cp.square(z - at))


def smooth_atoms(expression):
    if isinstance(expression, Smooth):
        return [expression]
    return [atom for argument in expression.args for atom in smooth_atoms(argument)]


def minimised(problem, solve):
    """Return `solve(problem)`, which is its optimum, also if it has `Smooth` atoms.

    Each step solves it with parabolas in their place, and is halved until the objective falls.
    """
    objective = problem.objective.expr
    if not (atoms := smooth_atoms(objective)):
        return solve(problem)
    variables = problem.variables()
    for variable in variables:
        variable.value = None
    reached = np.inf
    for _ in range(100):
        before = [variable.value for variable in variables]
        model = objective.tree_copy({id(atom): atom.parabola() for atom in atoms})
        promised = solve(cp.Problem(cp.Minimize(model), problem.constraints))
        if not np.isfinite(promised):
            return promised
        for _ in range(40):
            if reached == np.inf or objective.value <= reached * (1 + 1e-10):
                break
            for variable, old in zip(variables, before, strict=True):
                variable.value = (variable.value + old) / 2
        has_settled = reached - promised <= 1e-10 * abs(promised)
        reached = objective.value
        if has_settled:
            return reached
    raise cp.SolverError("the oracle's Newton steps did not settle")
