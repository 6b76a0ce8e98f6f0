"""The methods of a `Model` that say how sure it is."""

from typing import Any

from convexlearn.arrays import Array
from convexlearn.errors import SpecError
from convexlearn.model.posterior import coefficient_deviations, score_deviations
from convexlearn.model.record import Record


class UncertaintyMethods:
    _record: Record

    @property
    def coef_std(self) -> Array | None:
        """Each feature's posterior standard deviation, for a linear model that has a posterior."""
        return coefficient_deviations(self._record)

    def predict_std(self, data: Any, *, groups: Any = None) -> Array:
        """The posterior standard deviation of each row's score."""
        deviations = score_deviations(self._record, self._record.open(data, groups))
        if deviations is None:
            raise SpecError(
                "This model has no posterior. That needs the loss `med` with `l2` alone, or the "
                "regularizer `relative_entropy` alone."
            )
        return deviations
