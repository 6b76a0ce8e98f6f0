"""The solvers by name. Each is imported when it is first asked for."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module

from convexlearn.components.plugins import Plugins
from convexlearn.solvers.base import ProblemSolver

# Each solver's module and class within `convexlearn.solvers`, in order of preference.
NATIVE = {
    "least_squares": "native.least_squares.LeastSquares",
    "coordinate_descent": "native.coordinate.descent.CoordinateDescent",
    "dual_block": "native.dual.block.DualBlock",
    "interior_point": "native.interior_point.InteriorPoint",
    "dual_coordinate": "native.dual.coordinate.DualCoordinate",
    "newton": "native.newton.Newton",
    "newton_cg": "native.newton_cg.NewtonCG",
    "quasi_newton": "native.quasi_newton.QuasiNewton",
    "proximal_gradient": "native.proximal_gradient.ProximalGradient",
    "augmented_lagrangian": "native.augmented_lagrangian.AugmentedLagrangian",
    "subsample": "native.subsample.Subsample",
    "working_set": "native.working_set.WorkingSet",
    "multipliers": "native.multipliers.Multipliers",
    "strength_search": "native.strength_search.StrengthSearch",
    "smoothing": "native.smoothing.Smoothing",
    "primal_dual": "native.primal_dual.solver.PrimalDual",
}
CONIC = {
    "clarabel": "conic.clarabel.Clarabel",
    "highs": "conic.highs.HiGHS",
    "ecos": "conic.ecos.ECOS",
    "scs": "conic.scs.SCS",
    "osqp": "conic.osqp.OSQP",
}


@cache
def _load(path: str) -> ProblemSolver:
    module, _, name = path.rpartition(".")
    solver: ProblemSolver = getattr(import_module(f"convexlearn.solvers.{module}"), name)()
    return solver


class _LazySolvers(Mapping[str, ProblemSolver]):
    """The solvers of the explicit form. Listing or testing their names imports none."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._paths = paths

    def __getitem__(self, name: str) -> ProblemSolver:
        return _load(self._paths[name])

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


SOLVERS = _LazySolvers(NATIVE | CONIC)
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


def plugged(name: str) -> ProblemSolver | None:
    """Return the plug-in of this name, if there is one."""
    plugin = SOLVER_PLUGINS.find(name)
    if plugin is None:
        return None
    from convexlearn.solvers.conic.plugin import Plugged

    return Plugged(plugin)
