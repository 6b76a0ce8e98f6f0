"""Each parameter of a linear model with its error, interval and test, wherever those come from.

The arrays are laid out as `model.moves` says.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.evaluation.information import is_plain_likelihood
from convexlearn.families.linear.predictor import FeaturePredictor, LinearPredictor
from convexlearn.model.classical import Covariance, identified_std
from convexlearn.model.moves import in_own_units, thresholds_of
from convexlearn.model.state import ModelState
from convexlearn.model.student_t import half_width, two_sided_tail

if TYPE_CHECKING:
    from convexlearn.uncertainty.prediction.coefficient_posterior import CoefficientPosterior

_NOT_IDENTIFIED = "Coefficients with no error are not identified: other values fit as well."


class CoefficientFigures(NamedTuple):
    """Columns of figures by name, of which only "estimate" is always there."""

    columns: dict[str, Array]
    notes: list[str]
    # Whether "statistic" follows Student's t, and not the normal distribution.
    is_student: bool = False


def classical_covariance(model: ModelState) -> Covariance | None:
    """Return the covariance that a plain likelihood fit keeps, if this is one."""
    predictor = model.predictor
    return predictor.covariance() if isinstance(predictor, LinearPredictor) else None


def _posterior_of(model: ModelState) -> CoefficientPosterior | None:
    """Return what the spec's `uncertainty` says of the coefficients, and load nothing otherwise."""
    if model.uncertainty_model is None:
        return None
    from convexlearn.uncertainty.prediction.coefficients import coefficient_posterior_of

    return coefficient_posterior_of(model)


def posterior_deviations(model: ModelState) -> Array | None:
    """Return the coefficients' standard deviations under maximum entropy discrimination."""
    if not model.may_have_uncertainty:
        return None
    from convexlearn.uncertainty.prediction.max_entropy import coefficient_deviations

    return coefficient_deviations(model)


def has_errors(model: ModelState) -> bool:
    """Return whether the coefficients have standard errors or a posterior from some method."""
    return _posterior_of(model) is not None or classical_covariance(model) is not None


def how_to_get_errors(model: ModelState) -> str:
    """Return a note on why a linear model has no errors, and what gives it some."""
    spec = model.spec
    if spec.uncertainty is not None:
        cause = f"`{spec.uncertainty.type}` gave none for the coefficients"
        return f"There are no standard errors, as {cause}. `bootstrap` shows how they vary."
    if is_plain_likelihood(spec, model.schema):
        return (
            "This model has no standard errors. By default, only a single optimal fit of modest "
            "size has them, until it is edited. Solve with `uncertainty: standard_errors`."
        )
    is_held = spec.constraints or any(each.strength for each in spec.regularizer)
    cause = "under a regularizer or constraint" if is_held else "for this loss"
    if spec.has_oracle or spec.loss.is_relaxed or model.features.generated is not None:
        return "There are no standard errors for this kind of model."
    return (
        f"There are no classical standard errors {cause}. Solve with `uncertainty: bootstrap` to "
        "see how the fit varies."
    )


def coefficient_figures(model: ModelState, level: float) -> CoefficientFigures:
    """Return the figures of a linear model, with intervals at this level."""
    predictor = model.predictor
    assert isinstance(predictor, FeaturePredictor)
    coef, intercept = predictor.in_own_units(model.is_optimal)
    intercepts = np.resize(intercept, model.schema.n_outputs)
    # An ordinal model reports no intercept, so its thresholds take up any constant.
    thresholds = thresholds_of(model) - intercepts[0]
    estimate = np.concatenate([intercepts, coef.ravel(), predictor.shared_weights, thresholds])
    if (posterior := _posterior_of(model)) is not None:
        return _of_method(model, posterior, estimate, level)
    if (covariance := classical_covariance(model)) is not None:
        return _classical(model, covariance, estimate, level)
    columns = {"estimate": estimate}
    if (deviations := posterior_deviations(model)) is None:
        return CoefficientFigures(columns, [])
    columns["posterior_std"] = np.full(len(estimate), np.nan)
    columns["posterior_std"][len(intercepts) :][: coef.size] = deviations.ravel()
    return CoefficientFigures(columns, [])


def _statistics(centre: Array, std: Array) -> Array:
    return centre / np.where(std > 0, std, np.nan)


def _classical(
    model: ModelState, covariance: Covariance, estimate: Array, level: float
) -> CoefficientFigures:
    factor, flat, freedom, notes = covariance
    std = identified_std(in_own_units(model, factor), in_own_units(model, flat))
    by_output: list[float | None] = [None] if freedom is None else [*freedom]
    margin = std * np.resize([half_width(level, each) for each in by_output], len(std))
    statistic = _statistics(estimate, std)
    tails = [
        two_sided_tail(value, by_output[j % len(by_output)])
        for j, value in enumerate(statistic.tolist())
    ]
    columns = {
        "estimate": estimate,
        "std_error": std,
        "statistic": statistic,
        "p_value": np.array(tails),
        "lower": estimate - margin,
        "upper": estimate + margin,
    }
    notes = [*notes, _NOT_IDENTIFIED] if np.isnan(std).any() else notes
    return CoefficientFigures(columns, notes, freedom is not None)


def _of_method(
    model: ModelState, posterior: CoefficientPosterior, estimate: Array, level: float
) -> CoefficientFigures:
    """Return the figures that the spec's `uncertainty` gives."""
    figures = model.result.uncertainty
    centre, (std, lower, upper) = posterior.summary(model, level)
    assert figures is not None and std is not None and lower is not None and upper is not None

    def reported(field: str) -> Array:
        """Return a field of `result.uncertainty.coefficients`, which may lack the intercepts."""
        values = np.array([getattr(each, field) for each in figures.coefficients], float)
        return np.append(np.full(len(estimate) - len(values), np.nan), values)

    columns = {"estimate": estimate}
    if figures.sampling is not None:
        columns["posterior_mean"] = centre
    elif figures.resamples is None and posterior.mean_move.any():
        columns["corrected" if figures.covariance else "posterior_mean"] = centre
    columns["std_error"] = std
    if figures.covariance is not None:
        columns |= {"statistic": _statistics(centre, std), "p_value": reported("p_value")}
    is_given = np.isfinite(lower) & np.isfinite(upper)
    columns["lower"] = np.where(is_given, lower, np.nan)
    columns["upper"] = np.where(is_given, upper, np.nan)
    if figures.sampling is not None:
        columns |= {"r_hat": reported("r_hat"), "ess_bulk": reported("ess_bulk")}
    notes = [] if is_given.all() else ["Limits are withheld where the fit is too biased for them."]
    return CoefficientFigures(columns, notes, posterior.freedom is not None)
