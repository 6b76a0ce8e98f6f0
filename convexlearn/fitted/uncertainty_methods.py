"""The methods of a `Model` that say how sure it is. They load `uncertainty` when first called."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data import Table
from convexlearn.errors import SpecError
from convexlearn.model.state import ModelState

if TYPE_CHECKING:
    from convexlearn.uncertainty.prediction.base import Forecast, Interval

T = TypeVar("T")
Of = Literal["outcome", "mean"] | None
_DEFAULT_LEVEL = 0.9
# The methods under which the coefficients vary.
_VARYING = "`standard_errors`, `bootstrap`, `gaussian_process`, `laplace` or `mcmc`"


class UncertaintyMethods(ABC):
    """Intervals and sets for new rows, and intervals for the coefficients."""

    _state: ModelState

    @abstractmethod
    def _from_scores(
        self, use: Callable[[ModelState, Table, Array], T], data: Any, offset: Any, groups: Any
    ) -> T:
        """Read and score some rows, return what `use` makes of them, and pass on any warnings."""

    def _open(self, data: Any, groups: Any = None) -> Table:
        """Return rows to predict as a table, also where they are records or a bare text."""
        from convexlearn.fitted.records import from_records

        state = self._state
        # The inputs of a user's own structure may be any objects.
        is_custom = state.spec.structure == "custom"
        return state.open(data if is_custom else from_records(data, state.features), groups)

    # New rows.

    def predict_std(
        self,
        data: Any,
        *,
        of: Of = None,
        offset: Any = None,
        groups: Any = None,
        weight: Any = None,
    ) -> Array:
        """Return the standard deviation of a new `outcome`, with its noise, or of the `mean`.

        By default it is `of` the first that the model has. With no `uncertainty`, it is that of a
        posterior's score. Under `weights: precision`, `weight` gives these rows' precisions or
        names their column.
        """
        from convexlearn.uncertainty.prediction.max_entropy import score_deviations

        if self._state.spec.uncertainty is not None:
            interval = _interval(self._forecast(data, offset, groups, None, weight), of)
            if interval is None or interval.std is None:
                raise self._lacks("such standard deviation", _VARYING)
            return interval.std
        deviations = score_deviations(self._state, self._open(data, groups))
        if deviations is None:
            raise SpecError(
                "This model has no posterior. That needs `uncertainty` in its spec, the loss `med` "
                "with `l2` alone, or the regularizer `relative_entropy` alone."
            )
        return deviations

    def predict_interval(
        self,
        data: Any,
        *,
        level: float | None = None,
        of: Of = None,
        offset: Any = None,
        groups: Any = None,
        weight: Any = None,
    ) -> tuple[Array, Array]:
        """Return the lower and the upper limits of an interval, by default at the spec's level.

        `of` and `weight` are as in `predict_std`.
        """
        interval = _interval(self._forecast(data, offset, groups, level, weight), of)
        if interval is None or interval.lower is None or interval.upper is None:
            needs = f"for outcomes a real target (classes have `predict_set`), for means {_VARYING}"
            raise self._lacks("such intervals", f"`uncertainty`: {needs}")
        return interval.lower, interval.upper

    def predict_set(
        self, data: Any, *, level: float | None = None, offset: Any = None, groups: Any = None
    ) -> Mask:
        """Return whether each of `classes` is in a row's set.

        For many labels, the array is by row, label and class.
        """
        sets = self._forecast(data, offset, groups, level).sets
        if sets is None:
            needs = "classes, and `conformal` or a method on a loss with probabilities"
            raise self._lacks("sets of classes", needs)
        return sets if self._state.schema.kind == "targets" else sets[:, 0]

    def predict_entropy(self, data: Any, *, offset: Any = None, groups: Any = None) -> Array:
        """Return the entropy of each row's predictive distribution, in nats."""
        entropy = self._forecast(data, offset, groups, None).entropy
        if entropy is None:
            raise self._lacks("entropy", "`predictive`, or another method's class probabilities")
        return entropy

    def _forecast(
        self, data: Any, offset: Any, groups: Any, level: float | None, weight: Any = None
    ) -> Forecast:
        """Return all that the model says of some rows, which is nothing without `uncertainty`."""
        from convexlearn.uncertainty.prediction.base import Forecast, uncertainty_model_of
        from convexlearn.uncertainty.prediction.outcomes import stated_precisions

        fitted = self._state
        uncertainty_model = uncertainty_model_of(fitted)
        checked_level = self._level(level)
        if uncertainty_model is None:
            return Forecast([])

        def forecast(_: ModelState, table: Table, scores: Array) -> Forecast:
            if weight is None:
                return uncertainty_model.forecast(fitted, table, scores, checked_level)
            weighted = uncertainty_model.at_precisions(stated_precisions(table, weight, None))
            if weighted is None:
                raise SpecError(
                    "This model's intervals do not depend on a row's weight. That needs a real "
                    "target, and `uncertainty.weights: precision` with any method but `conformal`."
                )
            return weighted.forecast(fitted, table, scores, checked_level)

        return self._from_scores(forecast, data, offset, groups)

    # Coefficients.

    @property
    def coef_std(self) -> Array | None:
        """The standard errors or posterior standard deviations of `coef`, if there are any."""
        from convexlearn.fitted.coefficient_figures import posterior_deviations

        figures = self._std_and_limits("coef")
        return posterior_deviations(self._state) if figures is None else figures[0]

    @property
    def intercept_std(self) -> Any:
        """The standard error or posterior standard deviation of `intercept`, if there is one."""
        figures = self._std_and_limits("intercept")
        return None if figures is None else figures[0]

    def coef_interval(self, level: float | None = None) -> tuple[Array, Array]:
        """Return the lower and the upper limits of `coef`, which are infinite where withheld."""
        figures = self._std_and_limits("coef", level)
        if figures is None:
            raise self._lacks("intervals for coefficients", f"a linear model, and {_VARYING}")
        _, lower, upper = figures
        return lower, upper

    def _std_and_limits(self, part: str, level: float | None = None) -> list[Any] | None:
        """Return the standard deviation and the two limits of "coef" or of "intercept"."""
        from convexlearn.uncertainty.prediction import coefficients

        model = self._state
        posterior = coefficients.coefficient_posterior_of(model)
        if posterior is None:
            return None
        _, interval = posterior.summary(model, self._level(level))
        return [coefficients.split_parameters(model, np.asarray(a))[part][()] for a in interval]

    @property
    def covariance(self) -> Array | None:
        """The covariance of `result.uncertainty.coefficients`, in their order."""
        from convexlearn.uncertainty.prediction.coefficients import coefficient_posterior_of

        model = self._state
        posterior = coefficient_posterior_of(model)
        if posterior is None:
            return None
        first = 0 if model.spec.intercept else model.schema.n_outputs
        return posterior.covariance(model)[first:, first:]

    @property
    def draws(self) -> dict[str, Array] | None:
        """The draws of `mcmc` or `bootstrap` by name, then chain and draw, as ArviZ takes them."""
        from convexlearn.uncertainty.prediction.coefficients import draws_by_name

        return draws_by_name(self._state)

    # Refusals.

    def _level(self, level: float | None) -> float:
        """Return a level that a user gave, or else the spec's. Refuse one that is no chance."""
        from convexlearn.fitted.estimates import checked_level

        if level is None:
            figures = self._state.result.uncertainty
            level = figures.level if figures else _DEFAULT_LEVEL
        return checked_level(level)

    def _lacks(self, what: str, needs: str) -> SpecError:
        """Return the error that says why the model does not give `what`."""
        from convexlearn.uncertainty.prediction.base import distance_of

        figures = self._state.result.uncertainty
        asked = self._state.spec.uncertainty
        if figures is None and asked is not None:
            reason = (
                f"its fit was cut short before `{asked.type}` had a result, or was part of a path. "
                "Solve the spec again, and let it finish"
            )
        elif figures is None:
            reason = f"it was fitted with no `uncertainty`. That needs {needs}"
        elif distance_of(self._state):
            reason = (
                "its set is every output within `result.uncertainty.radius` of the predicted one"
            )
        else:
            reason = f"it has `{figures.method}`. That needs {needs}"
        return SpecError(f"This model gives no {what}: {reason}.")


def _interval(forecast: Forecast, of: Of) -> Interval | None:
    """Return the interval that a user asked for, or by default the first that there is."""
    if of not in ("outcome", "mean", None):
        raise SpecError(f"`of` is 'outcome' or 'mean', not {of!r:.80}.")
    if of is None:
        return forecast.outcome or forecast.mean
    return forecast.outcome if of == "outcome" else forecast.mean
