"""The solvers by name, each list in order of preference."""

from convexlearn.components.plugins import Plugins
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.conic.clarabel import Clarabel
from convexlearn.solvers.conic.ecos import ECOS
from convexlearn.solvers.conic.highs import HiGHS
from convexlearn.solvers.conic.osqp import OSQP
from convexlearn.solvers.conic.plugin import Plugged
from convexlearn.solvers.conic.scs import SCS
from convexlearn.solvers.native.augmented_lagrangian import AugmentedLagrangian
from convexlearn.solvers.native.coordinate.descent import CoordinateDescent
from convexlearn.solvers.native.dual.block import DualBlock
from convexlearn.solvers.native.dual.coordinate import DualCoordinate
from convexlearn.solvers.native.interior_point import InteriorPoint
from convexlearn.solvers.native.least_squares import LeastSquares
from convexlearn.solvers.native.newton import Newton
from convexlearn.solvers.native.newton_cg import NewtonCG
from convexlearn.solvers.native.proximal_gradient import ProximalGradient
from convexlearn.solvers.native.quasi_newton import QuasiNewton
from convexlearn.solvers.native.subsample import Subsample
from convexlearn.solvers.native.working_set import WorkingSet

_GENERAL = [InteriorPoint(), Clarabel(), AugmentedLagrangian()]
NATIVE: list[ProblemSolver] = [
    LeastSquares(),
    CoordinateDescent(),
    DualBlock(),
    InteriorPoint(),
    DualCoordinate(),
    Newton(inner=[LeastSquares(), *_GENERAL]),
    NewtonCG(),
    QuasiNewton(),
    ProximalGradient(),
    AugmentedLagrangian(),
    Subsample(inner=_GENERAL),
    WorkingSet(inner=_GENERAL),
]
CONIC: list[ProblemSolver] = [Clarabel(), HiGHS(), ECOS(), SCS(), OSQP()]
SOLVERS = {solver.name: solver for solver in NATIVE + CONIC}
# Those that ask no more of the rows than sums over them, and a sample.
DISTRIBUTED_SOLVERS = "quasi_newton", "subsample", "newton", "interior_point"


# The names of the families' own solvers, which are loaded only with their family.
KERNEL_SOLVERS = "smo", "kernel_newton"
LEVEL_METHOD = "level_method"
GREEDY = "greedy"
COLUMN_GENERATION = "column_generation"
LOW_RANK = "low_rank"
MOMENT_NEWTON = "moment_newton"
SPLITTING = "splitting"
MIXTURE = "mixture"
_BOOSTING = "boosting: one block of `stumps` or `trees`, under `l1` or `l2` with no constraint"
# The solvers of problems of other shapes, and what each is for.
SPECIALISED = {
    **dict.fromkeys(KERNEL_SOLVERS, "a single kernel, or a linear model that has a kernel form"),
    LEVEL_METHOD: "a selection among listed kernels, `kernel.type: multiple`",
    GREEDY: _BOOSTING,
    COLUMN_GENERATION: _BOOSTING,
    **dict.fromkeys(("frank_wolfe", "cutting_planes", "lbfgs"), "a structured loss"),
    LOW_RANK: "a partly observed matrix, `outputs.type: matrix`",
    MOMENT_NEWTON: "the relaxation of `relaxed_clipping`",
    SPLITTING: "codes, transduction and the relaxation of k-means",
    MIXTURE: "clusters with `method: exemplars`",
}
SOLVER_PLUGINS = Plugins(
    "solver",
    lambda name: name in ("auto", "native", *SOLVERS, *SPECIALISED) or name.startswith("cvxpy:"),
)


def plugged(name: str) -> Plugged | None:
    """The plug-in of this name, if there is one."""
    return (found := SOLVER_PLUGINS.find(name)) and Plugged(found)
