"""ReHLine: dual coordinate descent for piecewise linear-quadratic losses, with no intercept."""

from solvers_bench.methods.base import UNLIMITED, Fit, Library, Method, is_linear, tolerance_grid
from solvers_bench.problems.tasks import Task

# Its name for each loss, and its names for that loss's parameters.
_LOSSES = {
    "hinge": ("hinge", {}),
    "squared_hinge": ("squared hinge", {}),
    "absolute": ("MAE", {}),
    "quantile": ("QR", {"qt": "tau"}),
    "huber": ("huber", {"tau": "delta"}),
    "epsilon_insensitive": ("SVR", {"epsilon": "epsilon"}),
}


def _takes(task: Task) -> bool:
    return is_linear(task, _LOSSES, ["l2"]) and not task.intercept


def _fit(task: Task) -> Fit:
    from rehline import plqERM_Ridge

    name, parameters = _LOSSES[task.loss]
    loss = {"name": name} | {theirs: task.spec["loss"][ours] for theirs, ours in parameters.items()}
    model = plqERM_Ridge(loss, C=1 / task.strength, tol=task.tolerance, max_iter=UNLIMITED)
    return Fit(model.fit(task.X, task.y).coef_, 0.0)


BASELINES = (
    Method(
        "rehline", _fit, Library("rehline", ("rehline",)), _takes, tolerance_grid(0, 12), "rows"
    ),
)
