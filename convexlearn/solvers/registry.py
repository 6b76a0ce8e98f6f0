"""The solvers by name, each list in order of preference."""

from convexlearn.solvers.base import Solver
from convexlearn.solvers.conic.clarabel import Clarabel
from convexlearn.solvers.conic.ecos import ECOS
from convexlearn.solvers.conic.highs import HiGHS
from convexlearn.solvers.conic.osqp import OSQP
from convexlearn.solvers.conic.scs import SCS
from convexlearn.solvers.native.augmented_lagrangian import AugmentedLagrangian
from convexlearn.solvers.native.dual_block import DualBlock
from convexlearn.solvers.native.interior_point import InteriorPoint
from convexlearn.solvers.native.least_squares import LeastSquares
from convexlearn.solvers.native.newton import Newton
from convexlearn.solvers.native.newton_cg import NewtonCG
from convexlearn.solvers.native.proximal_gradient import ProximalGradient

NATIVE: list[Solver] = [
    LeastSquares(),
    DualBlock(),
    InteriorPoint(),
    Newton(inner=[LeastSquares(), InteriorPoint(), Clarabel(), AugmentedLagrangian()]),
    NewtonCG(),
    ProximalGradient(),
    AugmentedLagrangian(),
]
CONIC: list[Solver] = [Clarabel(), HiGHS(), ECOS(), SCS(), OSQP()]
SOLVERS = {solver.name: solver for solver in NATIVE + CONIC}
