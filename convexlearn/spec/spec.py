"""The spec as a whole, how it is read, and errors that point at its keys."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from convexlearn.components.base import Objective, Summand
from convexlearn.components.registry import Registry
from convexlearn.components.section import TOO_DEEP, Section, spec_error
from convexlearn.components.values import Count, invalid, listed
from convexlearn.data.paths import expand_home
from convexlearn.errors import SpecError, dotted
from convexlearn.expansions import EXPANSIONS
from convexlearn.expansions.base import BoostedExpansion
from convexlearn.kernels import KERNELS
from convexlearn.kernels.base import AnyKernel
from convexlearn.losses import LOSSES
from convexlearn.losses.base import Loss
from convexlearn.penalties import CONSTRAINTS, REGULARIZERS
from convexlearn.penalties.base import Constraint, Regularizer
from convexlearn.spec import yaml_text
from convexlearn.spec.comparative import check_comparative
from convexlearn.spec.kept import kept, validated_once
from convexlearn.spec.outputs import Outputs
from convexlearn.spec.sections import Block, Data, Solve
from convexlearn.spec.structured import check_structure, structure_of
from convexlearn.spec.tuning import Tune, choices_of
from convexlearn.spec.uncertainty import METHODS, Method
from convexlearn.spec.yaml_text import Origin

FORMAT_VERSION = 1
REGISTRIES: tuple[Registry[Any], ...] = (
    LOSSES,
    REGULARIZERS,
    CONSTRAINTS,
    EXPANSIONS,
    KERNELS,
    METHODS,
)

# On a structure, the solvers whose tolerance is looser by default.
_LOOSE_SOLVERS = (None, "frank_wolfe", "cutting_planes", "lbfgs", "proximal_gradient")
_NONE_ONE_OR_MANY = BeforeValidator(
    lambda given: [] if given is None or given in ("none", "None") else listed(given)
)


class Spec(Section):
    """Minimise the loss plus the regularizers, within the constraints."""

    version: Count = FORMAT_VERSION
    data: Data = Field(default_factory=Data)
    formula: str | None = None
    features: Annotated[list[Block] | None, BeforeValidator(listed)] = None
    kernel: AnyKernel | None = None
    outputs: Outputs = Field(default_factory=Outputs)
    intercept: bool = True
    loss: Annotated[Loss, *LOSSES.field()]
    regularizer: Annotated[
        list[Annotated[Regularizer, *REGULARIZERS.field()]], _NONE_ONE_OR_MANY
    ] = Field(default_factory=list)
    constraints: Annotated[list[Annotated[Constraint, *CONSTRAINTS.field()]], _NONE_ONE_OR_MANY] = (
        Field(default_factory=list)
    )
    uncertainty: Annotated[Method, *METHODS.field()] | None = None
    tune: Tune | None = None
    solve: Solve = Field(default_factory=Solve)
    seed: Count = 0

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @field_validator("data", "outputs", "solve", mode="before")
    @classmethod
    def _empty_is_default(cls, section: Any) -> Any:
        return {} if section is None else section

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise invalid(f"This convexlearn reads version {FORMAT_VERSION}. Upgrade it.")
        return version

    @model_validator(mode="after")
    def _with_its_formula(self) -> Spec:
        """Set the keys that the formula stands for, before the checks below look at them."""
        if self.formula is not None:
            from convexlearn.spec.formula.in_spec import fill_in

            fill_in(self, self.formula)
        return self

    @model_validator(mode="after")
    def _suits_its_outputs(self) -> Spec:
        self.outputs.check_latent_keys()
        if self.outputs.latent is not None:
            from convexlearn.spec.latent import check_latent

            check_latent(self)
        return self

    @model_validator(mode="after")
    def _suits_a_comparison_of_rows(self) -> Spec:
        """Check the keys of a loss that compares rows, and turn its intercept off."""
        check_comparative(self.loss, self.outputs)
        if self.loss.compares_rows:
            if self.intercept and "intercept" in self.model_fields_set:
                message = f"The {self.loss.type} loss sees only differences between scores."
                raise invalid(f"{message} It has no intercept, so remove this key.", "intercept")
            vars(self)["intercept"] = False
        return self

    @model_validator(mode="after")
    def _suits_its_structure(self) -> Spec:
        """Check the keys of a structure, and set its defaults for intercept and tolerance."""
        if not self.loss.compares_rows:
            check_structure(self.loss, self.outputs)
        if self.data.longest is not None and not self.has_groups:
            raise invalid("This is for examples of several rows. Remove it.", "data", "longest")
        if self.structure is not None:
            if "intercept" not in self.model_fields_set:
                vars(self)["intercept"] = False
            states_tolerance = "tolerance" in self.solve.model_fields_set
            if not states_tolerance and self.solve.named_solver in _LOOSE_SOLVERS:
                vars(self)["solve"] = self.solve.model_copy(update={"tolerance": 1e-3})
        return self

    @model_validator(mode="after")
    def _suits_its_custom_terms(self) -> Spec:
        """Refuse terms in CVXPY where the whole program cannot be written out, as their certificate
        needs."""
        for key in ("regularizer", "constraints") if self.has_oracle else ():
            for index, each in enumerate(getattr(self, key)):
                if each.is_written_in_cvxpy:
                    message = "A structured loss takes no term written in CVXPY. Use a built-in."
                    raise invalid(message, key, index)
        if self.loss.is_written_in_cvxpy:
            remedy = "A loss written in CVXPY needs explicit features. Use"
            if self.kernel is not None:
                raise invalid(f"{remedy} `expand: nystroem` in place of the kernel.", "kernel")
            for index, block in enumerate(self.features or ()):
                if any(isinstance(step, BoostedExpansion) for step in block.steps()):
                    raise invalid(f"{remedy} an expansion such as `spline`.", "features", index)
        return self

    @model_validator(mode="after")
    def _suits_its_exposure(self) -> Spec:
        if self.data.exposure is None:
            return self
        if self.outputs.latent is not None or self.has_oracle:
            message = "An exposure has no meaning for these outputs. Remove it."
            raise invalid(message, "data", "exposure")
        from convexlearn.spec.exposure import check_exposure

        # A formula asks for the logarithm itself, whatever the link.
        if "exposure" in self.data.model_fields_set:
            check_exposure(self.loss)
        return self

    @model_validator(mode="after")
    def _suits_its_uncertainty(self) -> Spec:
        if self.uncertainty is not None:
            self.uncertainty.check(self)
        return self

    @property
    def structure(self) -> str | None:
        """The type of its structured outputs, if it has them."""
        return structure_of(self.loss, self.outputs)

    @property
    def absorbs_constant(self) -> bool:
        """Whether adding one number to every score changes nothing that the fit cannot undo."""
        return self.intercept or self.loss.compares_rows

    @property
    def has_groups(self) -> bool:
        """Whether an example is several rows."""
        return self.structure not in (None, "multilabel", "custom")

    @property
    def has_oracle(self) -> bool:
        """Whether its loss is known through inference."""
        return self.loss.is_structured or self.structure is not None

    @classmethod
    def spell_out(cls, given: Any) -> Any:
        """Expand `objective=loss + regularizers`, as written in Python, into those two keys."""
        objective = given.get("objective") if isinstance(given, Mapping) else None
        if not isinstance(objective, Objective | Summand):
            return given
        summands = (Objective() + objective).summands
        losses = [summand for summand in summands if isinstance(summand, Loss)]
        if len(losses) != 1 or "loss" in given or "regularizer" in given:
            raise invalid(
                "An objective is one loss plus any regularizers, in place of those keys.",
                "objective",
            )
        keys = {key: value for key, value in given.items() if key != "objective"}
        keys["loss"] = losses[0]
        if regularizers := [summand for summand in summands if not isinstance(summand, Loss)]:
            keys["regularizer"] = regularizers
        return keys

    @classmethod
    def from_yaml(cls, text: str) -> Spec:
        """Return the spec in this YAML text. Its paths are relative to the working folder."""
        return _validated(*yaml_text.parse(text, "the spec"))

    def to_dict(self) -> dict[str, Any]:
        """Return plain data shaped like the YAML, with every default spelt out."""
        if self.formula is not None:
            from convexlearn.spec.formula.in_spec import as_written

            return as_written(self, self.formula)
        return self.model_dump(exclude_none=True)

    def to_yaml(self) -> str:
        """Return the spec as YAML text, with every default spelt out."""
        return yaml_text.write(self.to_dict())


SpecLike = Spec | Mapping[str, Any] | str | os.PathLike[str]


def _validated(data: Any, origin: Origin) -> Spec:
    """Return the spec in this plain data. An error names its place in `origin`."""
    if data is None:
        raise SpecError(f"{origin.name}: the spec is empty. It needs at least a `loss`.")
    try:
        spec = Spec.model_validate(data)
    except ValidationError as error:
        raise origin.locate(spec_error(error)) from None
    except RecursionError:
        raise SpecError(TOO_DEEP) from None
    spec._origin = origin
    return spec


def read_spec(path: Path, settings: Sequence[str] = ()) -> Spec:
    """Return the spec in a YAML file, after applying settings of the form `key.path=value`."""
    from convexlearn.spec.overrides import override

    data, origin = yaml_text.read(path)
    for setting in settings:
        data = override(data, origin, setting)
    return _validated(data, origin)


def as_spec(given: SpecLike) -> Spec:
    """Return the spec that is given as itself, as a mapping, or as the path of a YAML file."""
    if isinstance(given, Spec):
        return given
    if isinstance(given, str | os.PathLike):
        return read_spec(Path(given))
    if not isinstance(given, Mapping):
        raise SpecError(f"A spec is a cl.Spec, a dict or a path, not a {type(given).__name__}.")
    return validated_once(given, lambda: _validated(given, Origin()))


def path_in(spec: Spec, name: str) -> str:
    """Return a path that the spec names, resolved against the folder of the spec's file."""
    if "://" in name:
        return name
    beside = spec._origin.folder / name
    if not name.startswith("~/") and os.path.lexists(spec._origin.folder / name.partition("/")[0]):
        return str(beside)
    return str(spec._origin.folder / expand_home(name))


def files_of(spec: Spec) -> list[str]:
    """Return the paths of the training and test data that the spec names."""
    return [path_in(spec, name) for name in (spec.data.train, spec.data.test) if name]


def error_in(spec: Spec, message: str, *key: str | int) -> SpecError:
    """Return an error about a key, for a fault that shows only once the data or the solver is
    known."""
    if spec.formula is not None and key[:1] == ("features",):
        key = ("formula",)
    return spec._origin.locate(SpecError(f"{dotted(key)}: {message}", key))


def require_settled(spec: Spec, purpose: str) -> None:
    """Raise SpecError if any parameter still offers a choice, which `purpose` cannot take."""
    for key in choices_of(spec):
        message = f"{purpose} needs one value here, not a choice. Give the one that `solve` chose."
        raise error_in(spec, message, *key)


@contextmanager
def error_context(spec: Spec, *key: str | int) -> Iterator[None]:
    """Place at this key any SpecError that is raised within."""
    try:
        yield
    except SpecError as error:
        raise error_in(spec, str(error), *key) from None


def is_tuned(spec: Spec) -> bool:
    """Return whether the spec asks for cross-validation."""
    return spec.tune is not None or kept(spec, "choices", (), lambda: bool(choices_of(spec)))
