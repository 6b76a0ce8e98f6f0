"""A compiler for convex learning problems: any convex model, fast, with a proof of optimality."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convexlearn.version import __version__ as __version__

if TYPE_CHECKING:
    from convexlearn.public import *  # noqa: F403

_LOWER_CASE = ("__all__", "compile", "evaluate", "load", "solve", "solve_path", "to_cvxpy")
# These need scikit-learn, so `import *` leaves them out.
_ESTIMATORS = ("ConvexClassifier", "ConvexClusterer", "ConvexEncoder", "ConvexRegressor")


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `convexlearn --help` needs none of them."""
    if name in _ESTIMATORS:
        return getattr(import_module("convexlearn.estimators"), name)
    if name[0].isupper() or name in _LOWER_CASE:
        public = import_module("convexlearn.public")
        if name == "__all__" or name in public.__all__:
            globals()[name] = getattr(public, name)
            return globals()[name]
    raise AttributeError(f"module 'convexlearn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
