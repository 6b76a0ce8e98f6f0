"""Whether a method suits the compiled problem, which is settled before anything is solved."""

from convexlearn.compiler.capabilities import HasCurvature, Resamplable
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.forms import entrywise_strengths, selection_of
from convexlearn.features.operators import Selection
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.losses.likelihoods import Law, Likelihood
from convexlearn.problem.custom import has_custom
from convexlearn.problem.terms import Problem
from convexlearn.spec.uncertainty import (
    MCMC,
    Bootstrap,
    Conformal,
    GaussianProcess,
    Laplace,
    Method,
    Predictive,
    StandardErrors,
)
from convexlearn.uncertainty.estimation.gaussian_process import can_be_stretched
from convexlearn.uncertainty.estimation.local_objective import (
    MOST_COEFFICIENTS,
    is_equation,
    is_twice_differentiable,
    on_few_features,
)
from convexlearn.uncertainty.estimation.marginal_likelihood import by_observed_output
from convexlearn.uncertainty.estimation.mcmc import MOST_SAMPLED
from convexlearn.uncertainty.estimation.result import has_groups, refusal
from convexlearn.uncertainty.estimation.weights import (
    fixes_likelihood,
    kind_of_weights,
    likelihood_of,
)
from convexlearn.uncertainty.prediction.gaussian_process import ProcessPosterior


def require_suitable(task: CompiledTask, method: Method) -> None:
    """Raise a SpecError that says why, if the method does not suit the task."""
    if task.spec.outputs.latent:
        raise refusal(task, "This model predicts no outcome from a score. Remove this key.")
    if (reason := _obstacle(task, method)) is not None:
        raise refusal(task, f"`{method.type}` {reason}.")
    if kind_of_weights(task) is None and _needs_kind_of_weights(task, method):
        raise refusal(
            task,
            f"This use of `{method.type}` depends on what the rows' weights mean. "
            "Set this to `sampling` for survey or importance weights, `precision` for exposures, "
            "numbers of trials or inverse variances, or `frequency` for counts of identical rows.",
            "weights",
        )


def _needs_kind_of_weights(task: CompiledTask, method: Method) -> bool:
    """Return whether the result rests on the likelihood, with no residuals to correct it."""
    if fixes_likelihood(task):
        return True
    if isinstance(method, GaussianProcess):
        return bool(method.searched) or not can_be_stretched(task)
    return isinstance(method, Laplace | MCMC) and task.spec.loss.is_structured


def _obstacle(task: CompiledTask, method: Method) -> str | None:
    """Return why the method does not suit the task, as a phrase that follows its name."""
    if isinstance(method, Conformal):
        return None
    is_sandwich = isinstance(method, StandardErrors) and not method.asks_for_classical
    if isinstance(method, StandardErrors) and not is_sandwich and has_groups(task):
        return "has no classical formula for rows in groups. Remove `covariance` and `noise`"
    needs_likelihood = not is_sandwich and not isinstance(method, Bootstrap)
    needs_likelihood &= not task.spec.loss.compares_rows
    if needs_likelihood and (reason := _obstacle_to_likelihood(task, method, likelihood_of(task))):
        return reason
    if isinstance(method, Predictive):
        return None
    if task.learner is not None:
        remedy = "Remove it" if task.spec.loss.compares_rows else "With boosting use `conformal`"
        return f"needs features that are fixed before the fit. {remedy}"
    if isinstance(method, Bootstrap):
        return _obstacle_to_resampling(task)
    if not isinstance(task, HasCurvature):
        return "needs the objective's curvature, which this kind of model lacks. Use `conformal`"
    if isinstance(method, GaussianProcess):
        return _obstacle_to_process(task, method)
    problem, of_family = task.curvature_terms()
    if task.kernel is not None:
        reason = _obstacle_to_kernel(task)
    else:
        reason = _obstacle_to_width(problem, method)
    return reason or of_family or _obstacle_to_curvature(problem, method)


def _learns_kernel(task: CompiledTask) -> bool:
    return task.kernel is not None and selection_of(task.spec) is not None


def _obstacle_to_resampling(task: CompiledTask) -> str | None:
    if not isinstance(task, Resamplable):
        return "cannot refit this kind of model on resampled rows. Use `conformal`"
    if _learns_kernel(task):
        return "needs a fixed kernel. Use `type: sum`, or `conformal`"
    return None


def _obstacle_to_width(problem: Problem, method: Method) -> str | None:
    limit = MOST_SAMPLED if isinstance(method, MCMC) else MOST_COEFFICIENTS
    if problem.width <= limit:
        return None
    return (
        f"varies at most {limit:,} coefficients, and there are {problem.width:,}. Use fewer "
        "features, or `conformal`"
    )


def _obstacle_to_likelihood(
    task: CompiledTask, method: Method, likelihood: Likelihood
) -> str | None:
    schema = task.schema
    loss = task.spec.loss
    if schema.classes is not None and not likelihood.of_classes:
        return (
            f"needs a likelihood, and the {loss.type} loss is none for classes. Use `logistic` or "
            "`softmax`, or else `conformal`"
        )
    if not isinstance(method, Predictive):
        is_each_alone = schema.kind == "classes" and loss.across_classes == "never"
        reason = "needs one likelihood for all of a row's classes. Use the loss `softmax`"
        return reason if is_each_alone and not loss.is_structured else None
    if schema.classes is None and not isinstance(likelihood, Law):
        return "cannot tell the distribution that your transfer stands for. Use `conformal`"
    if schema.classes is not None and method.predictor not in (None, "mode"):
        return "predicts a class by its mode, and `p_` columns hold the mean. Remove `predictor`"
    return None


def _obstacle_to_kernel(task: CompiledTask) -> str | None:
    l1, l2 = entrywise_strengths(task.spec) or (0.0, 0.0)
    if l1 or not l2:
        return "in kernel form needs `l2` on all features, and nothing else, as its prior. Use that"
    if task.kernel and any(leaf.is_precomputed for leaf in task.kernel.leaves()):
        return "needs k(x, x) of new rows, which a precomputed kernel lacks. Use `conformal`"
    return None


def _obstacle_to_process(task: CompiledTask, method: GaussianProcess) -> str | None:
    if (explicit := on_few_features(task)) is not None:
        terms = explicit.problem.penalties
        if all(as_quadratic(t.function) and isinstance(t.operator, Selection) for t in terms):
            return None
        return "needs a Gaussian prior, which is `l2`. For other regularizers use `mcmc`"
    if reason := _obstacle_to_kernel(task):
        return reason
    if _learns_kernel(task) and set(method.searched) - {"noise"}:
        return "cannot `optimize` a kernel whose weights the fit learns. Use `type: sum`"
    copies = 3 if method.searched else 1.5
    needed = (
        copies * ProcessPosterior.bytes_for(by_observed_output(task, task.training.weight)) / 1e9
    )
    if needed > task.spec.solve.memory:
        return (
            f"needs {needed:,.3g} GB for {task.training.table.n_rows:,} rows. Raise "
            "`solve.memory`, or use `expand: nystroem` in place of a kernel"
        )
    return None


def _obstacle_to_curvature(problem: Problem, method: Method) -> str | None:
    if has_custom(problem):
        return "needs derivatives, which a term written in CVXPY lacks. Use `bootstrap`"
    terms = [term for term in problem.penalties if not is_equation(term)]
    if isinstance(method, Laplace):
        for term in [*problem.blocks[:1], *terms]:
            if not is_twice_differentiable(term.function):
                return f"needs second derivatives, which `{term.origin}` lacks. Use `mcmc`"
    if isinstance(method, StandardErrors):
        if not problem.loss.has_gradient:
            return "needs a smooth loss that is a sum over rows. Use `bootstrap`"
        if terms:
            inequality = terms[0].origin
            return f"does not hold under an inequality, as `{inequality}` is. Use `bootstrap`"
    return None
