"""The `tune` section, and the parameters of a spec that are still to be chosen."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import Field, field_validator, model_validator

from convexlearn.components.base import Component, components_in
from convexlearn.components.choices import MOST_VALUES, Choice
from convexlearn.components.section import Section
from convexlearn.components.values import Count, Fraction, Name, NonNegative, invalid
from convexlearn.spec.yaml_text import Key

S = TypeVar("S", bound=Section)
Metric = Literal[
    "loss", "mse", "rmse", "mae", "r2", "pinball", "log_loss", "accuracy", "auc", "f1",
    "example_accuracy", "span_f1", "deviance", "deviance_explained", "log_likelihood", "gini",
    "brier", "average_precision", "concordance", "ndcg",
]  # fmt: skip
METRICS: tuple[str, ...] = get_args(Metric)
# Why the other metrics of a model cannot choose among candidates.
_NOT_FOR_TUNING = {
    "aic": "AIC is for the training rows of a fit without a penalty. Use `log_likelihood`, whose "
    "value on held-out rows it estimates.",
    "null_deviance": "The null deviance is the same for every candidate. Use `deviance`.",
    "share_below": "Even a constant has the right share below it. Use `pinball`.",
}


class Tune(Section):
    """How cross-validation chooses among the values that parameters offer."""

    folds: Annotated[Count, Field(ge=2)] = 5
    split: Literal["auto", "kfold", "stratified", "grouped", "time", "given"] = "auto"
    by: Name | None = None
    gap: NonNegative | None = None
    shuffle: bool = True
    metric: Metric | None = None
    rule: Literal["best", "one_se"] = "best"
    count: Annotated[Count, Field(ge=2, le=MOST_VALUES)] | None = None
    ratio: Fraction | None = None
    jobs: Annotated[Count, Field(ge=1, le=256)] | None = None
    positional = ("folds",)

    @field_validator("metric", mode="before")
    @classmethod
    def _can_choose(cls, metric: Any) -> Any:
        for name, reason in _NOT_FOR_TUNING.items():
            if isinstance(metric, str) and metric.startswith(name):
                raise invalid(reason)
        return metric

    @model_validator(mode="after")
    def _has_a_time_for_its_gap(self) -> "Tune":
        if self.gap and self.split != "time":
            raise invalid("A gap lies between the past and the future. Add `split: time`.", "gap")
        if self.gap and self.by is None and self.gap % 1:
            message = "Without `by` the gap counts rows. Give a whole number, or a column of times."
            raise invalid(message, "gap")
        return self

    @model_validator(mode="after")
    def _has_its_column(self) -> "Tune":
        if self.split == "given" and self.by is None:
            raise invalid("Name the column that holds each row's fold, as `by`.", "split")
        if self.split in ("kfold", "stratified") and self.by is not None:
            message = f"A {self.split} split reads no column. Use `grouped`, `time` or `given`."
            raise invalid(message, "by")
        return self

    @property
    def has_groups(self) -> bool:
        """Whether `by` names groups of rows that stay together."""
        return self.by is not None and self.split in ("auto", "grouped")


def choices_of(section: Section) -> dict[Key, Choice]:
    """Return the choice that each tuned parameter offers, by its key, in the spec's order."""
    return {
        (*at, key): choice
        for at, component in components_in(section)
        for key, choice in component._choices.items()
    }


def settled(section: S, values: Mapping[Key, Any]) -> S:
    """Return the section with these values in place of its choices.

    A component that is given any value must be given one for each of its choices.
    """
    return _settled(section, values)


def _settled(node: Any, values: Mapping[Key, Any]) -> Any:
    by_child: dict[Any, dict[Key, Any]] = {}
    for (first, *rest), value in values.items():
        by_child.setdefault(first, {})[tuple(rest)] = value
    if isinstance(node, list):
        return [
            _settled(item, by_child[j]) if j in by_child else item for j, item in enumerate(node)
        ]
    changed = {}
    for key, nested in by_child.items():
        # An empty key means that the value is for this very parameter.
        changed[key] = nested[()] if () in nested else _settled(getattr(node, key), nested)
    if isinstance(node, Component):
        return type(node)(**{key: getattr(node, key) for key in node.model_fields_set} | changed)
    return node.model_copy(update=changed)
