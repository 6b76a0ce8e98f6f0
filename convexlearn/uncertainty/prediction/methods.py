"""The methods of a `Model` that say how sure it is."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data import Table
from convexlearn.errors import SpecError
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.base import Forecast, Interval, distance_of
from convexlearn.uncertainty.prediction.coefficient_posterior import SampledPosterior
from convexlearn.uncertainty.prediction.coefficients import (
    coefficient_posterior_of,
    split_parameters,
)
from convexlearn.uncertainty.prediction.outcomes import stated_precisions
from convexlearn.uncertainty.prediction.posterior import coefficient_deviations, score_deviations

T = TypeVar("T")
Of = Literal["outcome", "mean"] | None
_VARYING = "`standard_errors`, `bootstrap`, `gaussian_process`, `laplace` or `mcmc`"


class UncertaintyMethods:
    _record: ModelState

    def _from_scores(
        self, use: Callable[[Table, Array], T], data: Any, offset: Any, groups: Any
    ) -> T:
        raise NotImplementedError

    def _lacks(self, what: str, needs: str) -> SpecError:
        found = self._record.result.uncertainty
        own = "was fitted with no `uncertainty`" if found is None else f"has `{found.method}`"
        if found is None and (asked := self._record.spec.uncertainty) is not None:
            return SpecError(
                f"This model gives no {what}: its fit was cut short before `{asked.type}` had a "
                "result, or was part of a path. Solve the spec again, and let it finish."
            )
        if found is not None and distance_of(self._record):
            return SpecError(
                f"This model gives no {what}: its set is every output within "
                "`result.uncertainty.radius` of the predicted one."
            )
        return SpecError(f"This model gives no {what}: it {own}. That needs {needs}.")

    def _level(self, level: float | None) -> float:
        found = self._record.result.uncertainty
        level = (found.level if found else 0.9) if level is None else level
        if not isinstance(level, float | np.floating) or not 0 < level < 1:
            raise SpecError(f"`level` is a chance between 0 and 1, such as 0.9, not {level!r:.80}.")
        return float(level)

    def _forecast(
        self, data: Any, offset: Any, groups: Any, level: float | None, weight: Any = None
    ) -> Forecast:
        record = self._record
        uncertainty_model = self._record.uncertainty_model
        chance = self._level(level)
        if uncertainty_model is None:
            return Forecast([])

        def forecast(table: Table, scores: Array) -> Forecast:
            if weight is None:
                return uncertainty_model.forecast(record, table, scores, chance)
            weighted = uncertainty_model.at_precisions(stated_precisions(table, weight, None))
            if weighted is None:
                raise SpecError(
                    "This model's intervals do not depend on a row's weight. That needs a real "
                    "target, and `uncertainty.weights: precision` with any method but `conformal`."
                )
            return weighted.forecast(record, table, scores, chance)

        return self._from_scores(forecast, data, offset, groups)

    def _interval(self, found: Forecast, of: Of) -> Interval:
        if of not in ("outcome", "mean", None):
            raise SpecError(f"`of` is 'outcome' or 'mean', not {of!r:.80}.")
        return (getattr(found, of) if of else found.outcome or found.mean) or Interval(None)

    def predict_std(
        self,
        data: Any,
        *,
        of: Of = None,
        offset: Any = None,
        groups: Any = None,
        weight: Any = None,
    ) -> Array:
        """The standard deviation of a new `outcome`, noise included, or of the fitted `mean`; by
        default the first that the model has. With no `uncertainty`, that of a posterior's score.

        Under `weights: precision`, `weight` gives these rows' precisions or names their column.
        """
        if self._record.spec.uncertainty is not None:
            std = self._interval(self._forecast(data, offset, groups, None, weight), of).std
            if std is None:
                raise self._lacks("such standard deviation", _VARYING)
            return std
        deviations = score_deviations(self._record, self._record.open(data, groups))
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
        """The lower and the upper limits of the same, by default at the spec's level."""
        _, lower, upper = self._interval(self._forecast(data, offset, groups, level, weight), of)
        if lower is None or upper is None:
            needs = f"for outcomes a real target (classes have `predict_set`), for means {_VARYING}"
            raise self._lacks("such intervals", f"`uncertainty`: {needs}")
        return lower, upper

    def predict_set(
        self, data: Any, *, level: float | None = None, offset: Any = None, groups: Any = None
    ) -> Mask:
        """Whether each of `classes` is in a row's set; of many labels, by row, label and class."""
        if (sets := self._forecast(data, offset, groups, level).sets) is None:
            needs = "classes, and `conformal` or a method on a loss with probabilities"
            raise self._lacks("sets of classes", needs)
        return sets if self._record.schema.kind == "targets" else sets[:, 0]

    def predict_entropy(self, data: Any, *, offset: Any = None, groups: Any = None) -> Array:
        """That of each row's predictive distribution, in nats."""
        if (entropy := self._forecast(data, offset, groups, None).entropy) is None:
            raise self._lacks("entropy", "`predictive`, or another method's class probabilities")
        return entropy

    def _of_coefficients(self, level: float | None, part: str) -> list[Any] | None:
        if (posterior := coefficient_posterior_of(self._record)) is None:
            return None
        found = posterior.summary(self._record, self._level(level))[1]
        return [split_parameters(self._record, np.asarray(each))[part][()] for each in found]

    @property
    def coef_std(self) -> Array | None:
        """The standard errors or posterior standard deviations of `coef`, if there are any."""
        found = self._of_coefficients(None, "coef")
        return coefficient_deviations(self._record) if found is None else found[0]

    @property
    def intercept_std(self) -> Any:
        return (self._of_coefficients(None, "intercept") or [None])[0]

    def coef_interval(self, level: float | None = None) -> tuple[Array, Array]:
        """Return the lower and the upper limits of `coef`, which are infinite where withheld."""
        if (found := self._of_coefficients(level, "coef")) is None:
            raise self._lacks("intervals for coefficients", f"a linear model, and {_VARYING}")
        return found[1], found[2]

    @property
    def covariance(self) -> Array | None:
        """That of `result.uncertainty.coefficients`, in their order."""
        if (posterior := coefficient_posterior_of(self._record)) is None:
            return None
        first = 0 if self._record.spec.intercept else self._record.schema.n_outputs
        return posterior.covariance(self._record)[first:, first:]

    @property
    def draws(self) -> dict[str, Array] | None:
        """Those of `mcmc` or `bootstrap`, by name and then chain and draw, as ArviZ takes them."""
        record = self._record
        if record.uncertainty_model is None or not isinstance(
            posterior := record.uncertainty_model.posterior, SampledPosterior
        ):
            return None
        found = split_parameters(
            record, posterior.values.reshape(posterior.chains, -1, posterior.values.shape[1])
        )
        if not record.spec.intercept:
            del found["intercept"]
        return {name: values.copy() for name, values in found.items() if values.size}
