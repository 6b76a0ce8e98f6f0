"""Every name that `convexlearn` exports. Each is a promise to keep it working."""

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
from convexlearn.expansions import *  # noqa: F403
from convexlearn.kernels import *  # noqa: F403
from convexlearn.losses import *  # noqa: F403
from convexlearn.losses.custom import CustomLoss
from convexlearn.model.model import Model
from convexlearn.model.path import RegularizationPath
from convexlearn.model.result import Result
from convexlearn.penalties.constraints import *  # noqa: F403
from convexlearn.penalties.custom import CustomConstraint, CustomPenalty
from convexlearn.penalties.regularizers import *  # noqa: F403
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
    Transductive,
)
from convexlearn.spec.sections import Block, Data, Solve
from convexlearn.spec.spec import REGISTRIES, Spec
from convexlearn.spec.tuning import Tune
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
# Registering a component exports its class.
__all__ += [cls.__name__ for registry in REGISTRIES for cls in registry.classes.values()]
