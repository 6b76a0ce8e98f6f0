"""Every name that `convexlearn` exports. Each is a promise to keep it working."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from convexlearn.api import Compiled, compile, evaluate, load, solve, solve_path, to_cvxpy
from convexlearn.errors import (
    ConvexLearnError,
    ConvexLearnWarning,
    DataError,
    InfeasibleError,
    ModelFileError,
    SpecError,
    UnboundedError,
)
from convexlearn.fitted.model import Model
from convexlearn.fitted.path import RegularizationPath
from convexlearn.model.result import Result
from convexlearn.spec.outputs import (
    Binary,
    Clusters,
    Codes,
    Matrix,
    Multiclass,
    Multilabel,
    Outputs,
    Real,
    Sequence,
    Structure,
    Survival,
    Transductive,
)
from convexlearn.spec.sections import Block, Data, Solve
from convexlearn.spec.spec import REGISTRIES, Spec
from convexlearn.spec.tuning import Tune

if TYPE_CHECKING:
    from convexlearn.expansions import *  # noqa: F403
    from convexlearn.kernels import *  # noqa: F403
    from convexlearn.losses import *  # noqa: F403
    from convexlearn.losses.custom import CustomLoss
    from convexlearn.penalties import *  # noqa: F403
    from convexlearn.penalties.custom import CustomConstraint, CustomPenalty
    from convexlearn.spec.uncertainty import *  # noqa: F403

__all__ = [
    "Binary",
    "Block",
    "Clusters",
    "Codes",
    "Compiled",
    "ConvexLearnError",
    "ConvexLearnWarning",
    "CustomConstraint",
    "CustomLoss",
    "CustomPenalty",
    "Data",
    "DataError",
    "InfeasibleError",
    "Matrix",
    "Model",
    "ModelFileError",
    "Multiclass",
    "Multilabel",
    "Outputs",
    "Real",
    "RegularizationPath",
    "Result",
    "Sequence",
    "Solve",
    "Spec",
    "SpecError",
    "Structure",
    "Survival",
    "Transductive",
    "Tune",
    "UnboundedError",
    "compile",
    "evaluate",
    "load",
    "solve",
    "solve_path",
    "to_cvxpy",
]
# Registering a component exports its class, which is imported when it is first asked for.
_COMPONENTS = {
    name: path for registry in REGISTRIES for name, path in registry.class_paths().items()
}
__all__ += [name for name in _COMPONENTS if name not in __all__]


def __getattr__(name: str) -> Any:
    """Return the class of a built-in component."""
    if name not in _COMPONENTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(_COMPONENTS[name])
