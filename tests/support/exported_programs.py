"""Reading an exported program with another library."""

import numpy as np


def read_cbf(path):
    import picos

    problem, variables, *_ = picos.import_cbf(str(path))
    problem.solve(
        solver="cvxopt", abs_prim_fsb_tol=1e-7, rel_prim_fsb_tol=1e-7, rel_ipm_opt_tol=1e-7
    )
    return problem.value, np.ravel(variables[0].value)
