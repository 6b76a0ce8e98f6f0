"""Examples of every registered component, and data that suits each loss.

The lists are built from the registries, so a new component joins every test that uses them. It
needs an entry here only for parameters other than its defaults.
"""

import numpy as np

import convexlearn as cl
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.losses import LOSSES
from convexlearn.penalties import CONSTRAINTS, REGULARIZERS
from convexlearn.penalties.on_scores import OnScores
from convexlearn.pipeline import Observers, compile_task
from convexlearn.pipeline import fit as fit_task
from convexlearn.solvers.registry import SOLVERS
from convexlearn.spec.spec import as_spec

PARAMETERS = {
    "quantile": [{"tau": 0.8}],
    "expectile": [{"tau": 0.8}],
    "tweedie": [{"power": 1.3}],
    "negative_binomial": [{"theta": 1.7}],
    "huber": [{"delta": 0.7}],
    "epsilon_insensitive": [{"epsilon": 0.3}],
    "power": [{"p": 1.5}, {"p": 3}],
    "med": [{"c": 4}],
    "matching": [{"transfer": name} for name in ("identity", "exp", "sigmoid", "tanh", "softmax")],
    "l1": [{}, {"squared": True}],
    "linf": [{}, {"squared": True}],
    "elastic_net": [{"l1_ratio": 0.3}],
    "group_l2": [{"groups": [["x0", "x1"], ["x1", "x2", "x3"], ["x4"]]}],
    "total_variation": [{}, {"order": 2}],
    "relative_entropy": [{"prior": "laplace"}],
    "schatten": [{"p": 1.5}, {"p": 3}],
    "bounds": [{"lower": -0.2, "upper": 0.3}, {"lower": 0.1, "features": ["x1", "x2"]}],
    "linear": [
        {"terms": {"x0": 1, "x2": -2}, "equals": 0.5},
        {"terms": {"x0": 1, "x1": 1, "x3": 3}, "at_least": 2},
    ],
    "monotone": [{"column": "x2", "direction": "decreasing"}],
    "norm_ball": [
        {"norm": norm, "radius": 0.5} for norm in ("l1", "l2", "linf", "total_variation")
    ],
}


def examples(registry):
    return [{"type": name, **keys} for name in registry for keys in PARAMETERS.get(name, [{}])]


_CONVEX = [each for each in examples(LOSSES) if not LOSSES.parse(each).is_relaxed]
# A loss that compares rows has no function of one row, and has laws of its own.
_OF_ROWS = [each for each in _CONVEX if not LOSSES.parse(each).compares_rows]
_OF_SCORES = [each for each in _OF_ROWS if not LOSSES.parse(each).is_structured]
ALL_LOSSES = [each for each in _OF_SCORES if LOSSES.parse(each).across_classes != "always"]
CONIC_LOSSES = [
    each for each in ALL_LOSSES if LOSSES.parse(each).function(np.ones(1), 1.0).needs is not None
]
JOINT_LOSSES = [each for each in _OF_SCORES if LOSSES.parse(each).across_classes != "never"]
MATRIX_REGULARIZERS = [{**each, "strength": 0.8} for each in examples(REGULARIZERS)]
# With one output these norms are others in disguise, which one test checks.
NEED_A_MATRIX = ("l21", "trace", "spectral", "schatten", "induced_l1", "induced_linf")
ALL_REGULARIZERS = [each for each in MATRIX_REGULARIZERS if each["type"] not in NEED_A_MATRIX]
# Those on scores are no functions of the coefficients alone, and have tests of their own.
ALL_CONSTRAINTS = [
    each
    for each in examples(CONSTRAINTS)
    if not issubclass(CONSTRAINTS.classes[each["type"]], OnScores)
]


def label(component):
    if not isinstance(component, dict):
        return str(component)
    shown = ("p", "transfer", "squared", "order", "norm", "equals", "upper", "direction")
    return "-".join(
        [component["type"], *(f"{k}={label(component[k])}" for k in shown if k in component)]
    )


def ball(norm, radius):
    return {"type": "norm_ball", "norm": norm, "radius": radius}


def is_hard(loss):
    return LOSSES.parse(loss).function(np.ones(1), 1.0).is_constraint


def general_solver(loss):
    """A solver that takes any problem with this loss, and that `auto` does not try first."""
    return "clarabel" if loss in CONIC_LOSSES else "augmented_lagrangian"


def data_for(loss, seed=0, n=40, p=5):
    """Rows on which the loss has a minimiser with or without a regularizer."""
    random, parsed = np.random.default_rng(seed), LOSSES.parse(loss)
    if is_hard(loss) and not parsed.classifies:
        n = min(n, p - 1)
    X = random.normal(size=(n, p)) * random.uniform(0.5, 2, p) + random.normal(size=p)
    signal = (X - X.mean(axis=0)) @ (random.normal(size=p) * (np.arange(p) % 3 != 2)) / np.sqrt(p)
    noisy, (low, high) = signal + random.normal(size=n), parsed.target_range()
    if parsed.classifies and is_hard(loss):
        y = np.where(signal > np.median(signal), 1.0, -1.0)
        return X + 0.2 * y[:, None] * np.linalg.lstsq(X - X.mean(axis=0), signal)[0], y
    if parsed.classifies:
        y = np.where(noisy > np.median(noisy), 1.0, -1.0)
        # Some rows appear in both classes, so that nothing separates them.
        twins = min(p + 1, n // 3)
        X[:twins], y[:twins] = X[-twins:], -y[-twins:]
        return X, y
    if np.isfinite(high):
        return X, low + (high - low) * np.clip(0.5 + noisy / 5, 0, 1)
    if low == 0:
        return X, random.poisson(np.exp(0.7 + signal / 2)).astype(float)
    return X, np.exp(noisy / 2) if low > 0 else noisy + 3


def fit(spec, *data, solver="auto", form="auto", **rows):
    """A model that must be certified."""
    options = {"solver": solver, "form": form, **spec.get("solve", {})}
    model = cl.solve({**spec, "solve": options}, *data, **rows)
    assert model.result.status == "optimal", model.result
    return model


def able_solvers(spec, X, y):
    problem = compile_task(as_spec(spec), FitArguments(X, y)).problem
    return [name for name, solver in SOLVERS.items() if solver.why_unsupported(problem) is None]


def solve_task(task, listener=None, keep_after=0.0):
    """Return the record of a compiled task's fit, with a listener to its iterations."""
    return fit_task(task, Observers(listener, keep_after=keep_after)).record
