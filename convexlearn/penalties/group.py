"""The group lasso: β Σ_g ‖w_g‖₂, which sets whole groups to zero."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from convexlearn.components.values import invalid
from convexlearn.functions.norms import Norm, group_norm
from convexlearn.penalties.base import CoefficientSelector, FeatureNames, NormRegularizer, View

Groups = Annotated[
    list[FeatureNames],
    Field(min_length=1),
    BeforeValidator(
        lambda given: list(given.values()) if isinstance(given, Mapping) else given,
        json_schema_input_type=list[FeatureNames] | dict[str, FeatureNames],
    ),
]


class GroupL2(NormRegularizer):
    """β Σ‖w_g‖₂. By default each source column is a group, so the levels of a categorical column
    come and go together. `groups` may overlap, and features in none are not penalised."""

    type: Literal["group_l2"] = "group_l2"
    groups: Groups | None = None

    @model_validator(mode="after")
    def _one_scope(self) -> "GroupL2":
        if self.groups and self.features:
            raise invalid("`groups` already says what is covered. Leave `features` out.", "groups")
        return self

    def covered(self) -> list[str] | None:
        return [name for group in self.groups for name in group] if self.groups else self.features

    def norm(self, coefficients: CoefficientSelector) -> tuple[Norm, View]:
        if self.groups:
            groups = [coefficients.select(group) for group in self.groups]
        else:
            groups = coefficients.by_source(coefficients.select(self.features))
        groups = [group for group in groups if len(group)]
        columns = np.concatenate([np.zeros(0, np.intp), *groups])
        return group_norm([len(group) * coefficients.n_outputs for group in groups]), View(columns)

    def symbol(self) -> str:
        return "(Σ_g ‖w_g‖₂)"
