"""Regularizers that treat each coefficient alike: l2, l1, their mixture, and linf."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import WrapValidator

from convexlearn.arrays import Indices
from convexlearn.components.choices import AUTO
from convexlearn.components.values import Name, NonNegative, Proportion, mapping_or_list
from convexlearn.errors import SpecError
from convexlearn.functions.norms import MaxNorm, Norm, SumNorm, group_norm
from convexlearn.penalties.base import (
    CoefficientSelector,
    FeatureSelector,
    NormRegularizer,
    Part,
    Regularizer,
    View,
)

_ByName = dict[Name, NonNegative]
_InOrder = list[NonNegative]


class _WeightedNorm(NormRegularizer):
    """A norm in which each feature may have a weight, given by name or in order."""

    weights: (
        Annotated[_ByName | _InOrder, WrapValidator(mapping_or_list(_ByName, _InOrder))] | None
    ) = None

    @property
    def has_zero_weights(self) -> bool:
        if isinstance(self.weights, dict):
            return 0 in self.weights.values()
        return 0 in (self.weights or ())

    def penalised(self, features: FeatureSelector) -> Indices:
        return self._view(features, 1.0).columns

    def _view(self, coefficients: FeatureSelector, power: float) -> View:
        """Return the view of the covered coefficients, times their weights to this power."""
        columns = coefficients.select(self.features)
        if self.weights is None:
            return View(columns)
        if isinstance(self.weights, dict):
            weights = np.ones(len(columns))
            for name, weight in self.weights.items():
                try:
                    named = np.isin(columns, coefficients.select([name], narrow=True))
                except SpecError:
                    is_baseline = coefficients.column_with_baseline(name) is not None
                    if coefficients.is_fold or (is_baseline and not weight * self.strength):
                        continue
                    raise
                if not named.any():
                    raise SpecError(f"`weights` names {name!r}, which `features` leaves out.")
                weights[named] = weight
        elif len(self.weights) == len(columns):
            weights = np.array(self.weights)
        else:
            listed = coefficients.with_baselines(columns)
            if len(self.weights) != len(listed):
                raise SpecError(
                    f"`weights` lists {len(self.weights)} numbers for {len(listed)} features. "
                    "Give one for each, or a mapping from names to numbers."
                )
            weights = np.array(self.weights)[listed >= 0]
        return View(columns[weights > 0], weights[weights > 0] ** power)

    @property
    def _is_plain(self) -> bool:
        """Whether it covers all the features, with equal weights."""
        return self.weights is None and self.features is None

    def _weighted(self, symbol: str) -> str:
        return symbol if self.weights is None else f"(weighted {symbol})"


class L2(_WeightedNorm):
    """Ridge: (β/2) Σ weightⱼ·wⱼ²."""

    type: Literal["l2"] = "l2"
    squared: bool = True

    def norm(self, coefficients: CoefficientSelector) -> tuple[Norm, View]:
        view = self._view(coefficients, 0.5)
        return group_norm([len(view) * coefficients.n_outputs]), view

    def entrywise(self) -> tuple[float, float] | None:
        return (0.0, self.strength) if self._is_plain and self.squared else super().entrywise()

    @property
    def is_rotation_invariant(self) -> bool:
        return True

    def why_no_kernel_form(self) -> str | None:
        if self.weights is not None and self.strength > 0:
            return "`l2` has `weights` for single features"
        return super().why_no_kernel_form()

    def symbol(self) -> str:
        return self._weighted("‖w‖₂")


class L1(_WeightedNorm):
    """Lasso: β Σ weightⱼ·|wⱼ|, which sets coefficients to zero."""

    type: Literal["l1"] = "l1"

    def norm(self, coefficients: CoefficientSelector) -> tuple[Norm, View]:
        return SumNorm(), self._view(coefficients, 1.0)

    def entrywise(self) -> tuple[float, float] | None:
        return (self.strength, 0.0) if self._is_plain and not self.squared else super().entrywise()

    def symbol(self) -> str:
        return self._weighted("‖w‖₁")


class ElasticNet(Regularizer):
    """`l1` at strength βρ plus `l2` at strength β(1 − ρ), with ρ the `l1_ratio`."""

    type: Literal["elastic_net"] = "elastic_net"
    l1_ratio: Proportion = 0.5

    @property
    def leaves_ratio_open(self) -> bool:
        """Whether `strength: auto` may also choose `l1_ratio`, because the spec gives none."""
        return self._choices.get("strength") == AUTO and "l1_ratio" not in self.model_fields_set

    def to_dict(self) -> dict[str, Any]:
        keys = super().to_dict()
        if self.leaves_ratio_open:
            del keys["l1_ratio"]
        return keys

    def _l1_and_l2(self) -> tuple[L1, L2]:
        l1 = L1(strength=self.strength * self.l1_ratio, features=self.features)
        l2 = L2(strength=self.strength * (1 - self.l1_ratio), features=self.features)
        return l1, l2

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        return [part for term in self._l1_and_l2() for part in term.parts(coefficients)]

    def entrywise(self) -> tuple[float, float] | None:
        l1, l2 = self._l1_and_l2()
        return (l1.strength, l2.strength) if self.features is None else super().entrywise()

    @property
    def is_rotation_invariant(self) -> bool:
        return self.l1_ratio == 0

    def formula(self) -> str:
        return " + ".join(term.formula() for term in self._l1_and_l2())


class Linf(NormRegularizer):
    """β max|wⱼ|."""

    type: Literal["linf"] = "linf"

    def norm(self, coefficients: CoefficientSelector) -> tuple[Norm, View]:
        return MaxNorm(), View(coefficients.select(self.features))

    def symbol(self) -> str:
        return "‖w‖∞"
