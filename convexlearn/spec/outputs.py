"""The `outputs` section, and its short spellings in Python."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    TypeAdapter,
    WrapValidator,
    field_validator,
    model_validator,
)

from convexlearn.components.section import Section
from convexlearn.components.values import (
    PYTHON_FUNCTION,
    Count,
    Fraction,
    Name,
    Names,
    Positive,
    invalid,
    listed,
    one_or_list,
)
from convexlearn.losses import LOSSES
from convexlearn.losses.base import Loss
from convexlearn.spec.sections import Block, Levels


def _class_weights(given: Any, _: Any) -> Any:
    if isinstance(given, Mapping):
        return TypeAdapter(dict[Name, Positive]).validate_python(given)
    if given != "balanced":
        raise invalid(f"Write `balanced`, or a mapping from classes to weights, not {given!r:.80}.")
    return given


# Keys that make no sense with these types.
_TYPES_WITHOUT_KEY = {
    "positive": ("real", "multiclass"),
    "class_weight": ("real",),
    "task": ("multiclass", "multilabel", "matrix"),
    "row": ("real", "binary", "multiclass", "multilabel"),
    "column": ("real", "binary", "multiclass", "multilabel"),
}

# The kinds of latent problem that take each key, and how a spec asks for each kind.
_LATENT_KEYS = {
    "count": ("codes", "clusters"),
    **dict.fromkeys(("method", "temperature", "smoothing"), ("clusters",)),
    **dict.fromkeys(("label_weight", "label_scale", "feature_loss"), ("transduction",)),
}
LATENT_SPELLINGS = {
    "codes": "`type: codes`",
    "clusters": "`type: clusters`",
    "transduction": "`transductive: true`",
}

STRUCTURES = ("sequence", "tree", "graph", "grid", "matching", "parse", "custom")
_Pair = Annotated[list[Name], Field(min_length=2, max_length=2)]
_Function = Annotated[Callable[..., Any], *PYTHON_FUNCTION]


class Forbidden(Section):
    """Labels that may not start a sequence, and pairs of a label and one that may not follow it."""

    starts: Names = Field(default_factory=list)
    transitions: list[_Pair] = Field(default_factory=list)


def _forbidden(given: Any, _: Any) -> Any:
    if isinstance(given, str) and given != "bio":
        raise invalid(f"Write `bio`, or `starts` and `transitions`, not {given!r:.80}.")
    return given if isinstance(given, str) else Forbidden.model_validate(given)


class OwnStructure(Section):
    """A structure given by Python functions."""

    feature_map: _Function
    oracle: _Function
    cost: _Function
    marginals: _Function | None = None
    exact: bool = True


class Outputs(Section):
    """What is predicted. The type follows from the loss and the target unless it is given."""

    type: (
        Literal[
            "real",
            "binary",
            "multiclass",
            "multilabel",
            "ordinal",
            "survival",
            "matrix",
            "sequence",
            "tree",
            "graph",
            "grid",
            "matching",
            "parse",
            "custom",
            "codes",
            "clusters",
        ]
        | None
    ) = None
    target: Annotated[Name | list[Name], WrapValidator(one_or_list(Name))] | None = None
    positive: Name | None = None
    class_weight: (
        Annotated[Literal["balanced"] | dict[Name, Positive], WrapValidator(_class_weights)] | None
    ) = None
    levels: Levels | None = None
    event: Name | None = None
    start: Name | None = None
    strata: Name | None = None
    task: Name | None = None
    row: Name | None = None
    column: Name | None = None
    group: Name | None = None
    order: Name | None = None
    id: Name | None = None
    parent: Name | None = None
    neighbours: Name | None = None
    pairs: Literal["full", "associative", "cut", "none"] | None = None
    edges: list[_Pair] | None = None
    edge_features: Annotated[list[Block] | None, BeforeValidator(listed)] = None
    edge_values: Literal["second", "both", "distance", "similarity"] | None = None
    forbid: Annotated[Literal["bio"] | Forbidden, WrapValidator(_forbidden)] | None = None
    structure: OwnStructure | None = None
    count: Annotated[Count, Field(ge=1)] | None = None
    method: Literal["semidefinite", "exemplars"] | None = None
    temperature: Annotated[Positive, Field(ge=1e-100, le=1e100)] | None = None
    smoothing: Fraction | None = None
    transductive: bool | None = None
    label_weight: Annotated[Positive, Field(ge=1e-100, le=1e100)] | None = None
    label_scale: Annotated[Positive, Field(ge=1e-50, le=1e50)] | None = None
    feature_loss: Annotated[Loss, *LOSSES.field()] | None = None
    positional = ("target",)

    @field_validator("target")
    @classmethod
    def _one_is_no_list(cls, target: str | list[str] | None) -> str | list[str] | None:
        return target[0] if isinstance(target, list) and len(target) == 1 else target

    @property
    def latent(self) -> str | None:
        """What is learnt from the features themselves: "codes", "clusters" or "transduction"."""
        if self.transductive:
            return "transduction"
        return self.type if self.type in ("codes", "clusters") else None

    @property
    def is_unsupervised(self) -> bool:
        """Whether there is no target."""
        return self.type in ("codes", "clusters")

    @property
    def is_matrix(self) -> bool:
        """Whether the rows are the observed cells of a matrix that is to be completed."""
        has_coordinates = self.row is not None or self.column is not None
        return self.type == "matrix" or (has_coordinates and self.type not in STRUCTURES)

    def check_latent_keys(self) -> None:
        """Refuse a key that belongs to a kind of latent problem that this is not."""
        for key, kinds in _LATENT_KEYS.items():
            if getattr(self, key) is not None and self.latent not in kinds:
                spellings = " or ".join(LATENT_SPELLINGS[kind] for kind in kinds)
                message = f"This goes with {spellings}. Add that, or remove it."
                raise invalid(message, "outputs", key)

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> "Outputs":
        kind = self.type or ("matrix" if self.is_matrix else None)
        for key, types in _TYPES_WITHOUT_KEY.items():
            if getattr(self, key) is not None and kind in types:
                raise invalid(f"A {kind} target has no `{key}`. Remove one of the two.", key)
        return self


def Real(target: str | list[str] | None = None, task: str | None = None) -> Outputs:
    """A number to predict, or several. With `task`, that column says which output a row has."""
    return Outputs(type="real", target=target, task=task)


def Binary(target: str | None = None, positive: Any = None, class_weight: Any = None) -> Outputs:
    """One of two classes to predict. The later in sorted order is positive unless named."""
    return Outputs(type="binary", target=target, positive=positive, class_weight=class_weight)


def Multiclass(target: str | list[str] | None = None, class_weight: Any = None) -> Outputs:
    """One of several classes, or from several columns each class's share."""
    return Outputs(type="multiclass", target=target, class_weight=class_weight)


def Multilabel(target: list[str] | None = None, class_weight: Any = None) -> Outputs:
    """Several columns that each hold one of two classes."""
    return Outputs(type="multilabel", target=target, class_weight=class_weight)


def Survival(target: str | None = None, event: str | None = None, **keys: Any) -> Outputs:
    """A time that ends in an `event` or is censored. The keys are `start`, `strata`, `positive`."""
    return Outputs(type="survival", target=target, event=event, **keys)


def Matrix(target: str | None = None, row: str | None = None, column: str | None = None) -> Outputs:
    """The cells of a partly observed matrix, from (row, column, value) triples."""
    return Outputs(type="matrix", target=target, row=row, column=column)


def Codes(count: int | None = None) -> Outputs:
    """No target: each row's codes on a dictionary that is learnt, or the leading `count`."""
    return Outputs(type="codes", count=count)


def Clusters(count: int | None = None, **keys: Any) -> Outputs:
    """No target: each row's cluster. The keys are `method`, `temperature` and `smoothing`."""
    return Outputs(type="clusters", count=count, **keys)


def Transductive(target: str | list[str] | None = None, **keys: Any) -> Outputs:
    """Targets that some rows lack. Those rows take part too."""
    return Outputs(target=target, transductive=True, **keys)


def Sequence(target: str | None = None, group: str | None = None, **keys: Any) -> Outputs:
    """A label for each item of a sequence. Rows that share `group` are one example."""
    return Outputs(type="sequence", target=target, group=group, **keys)


def Structure(
    feature_map: Callable[[Any, Any], Any],
    oracle: Callable[[Any, Any, Any], Any],
    cost: Callable[[Any, Any], float],
    *,
    marginals: Callable[[Any, Any], tuple[float, Any]] | None = None,
    exact: bool = True,
) -> Outputs:
    """Your own structure, with the score w·feature_map(x, y) and Δ = cost(true, y).

    `oracle(x, w, true)` returns the y of the highest score plus Δ, or if `true` is None of the
    highest score. For `crf`, `marginals(x, w)` returns log Σ exp(score) and the mean of the feature
    map. An oracle that may miss the best is not `exact`, and gives no certificate.
    """
    functions = OwnStructure(
        feature_map=feature_map, oracle=oracle, cost=cost, marginals=marginals, exact=exact
    )
    return Outputs(type="custom", structure=functions)
