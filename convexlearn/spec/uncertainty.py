"""The `uncertainty` section: the methods, their keys, and the specs that each suits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeAlias, get_args

from pydantic import Field, TypeAdapter, WrapValidator

from convexlearn.components.base import Component
from convexlearn.components.registry import Registry
from convexlearn.components.values import Count, Fraction, Name, Positive, invalid, listed
from convexlearn.losses.likelihoods import Gaussian, Likelihood
from convexlearn.spec.tuning import choices_of

if TYPE_CHECKING:
    from convexlearn.spec.spec import Spec

__all__ = [
    "MCMC",
    "Bootstrap",
    "Conformal",
    "GaussianProcess",
    "Laplace",
    "Predictive",
    "StandardErrors",
]

_ANY_MODEL = "`conformal` suits any model"
Weights: TypeAlias = Literal["sampling", "precision", "frequency"]
Quantity: TypeAlias = Literal["noise", "strength", "kernel"]


def _refusal(message: str, *key: str) -> Exception:
    return invalid(message, "uncertainty", *key)


class Method(Component):
    """A way to quantify uncertainty. `level` is the coverage of its intervals or sets."""

    level: Fraction = 0.9
    weights: Weights | None = None
    positional: ClassVar[tuple[str, ...]] = ("level",)
    # Whether rows of one group may depend on each other.
    takes_groups: ClassVar[bool] = False

    def check(self, spec: Spec) -> None:
        """Raise a validation error if the method does not suit the rest of the spec."""
        for key in self._choices:
            raise _refusal("Cross-validation does not choose this. Give one value.", key)
        if getattr(self, "group", None) is not None and spec.structure is not None:
            raise _refusal("A structure's examples are its groups already. Remove it.", "group")
        if spec.structure in ("parse", "custom") and not isinstance(self, Conformal):
            raise _refusal(
                f"`{self.type}` speaks of each row's classes, and outputs of type "
                f"{spec.structure} have none. Use `conformal`."
            )
        if spec.loss.compares_rows:
            self._check_compared(spec)
        else:
            self._check(spec)

    def _check_compared(self, spec: Spec) -> None:
        """Make the checks for a loss that compares rows, which most methods do not take."""
        others = "`standard_errors` or `bootstrap`"
        raise _refusal(
            f"`{self.type}` gives intervals of outcomes, which it cannot work out for the "
            f"{spec.loss.type} loss, as that compares rows. For the coefficients and scores, use "
            f"{'`bootstrap`' if spec.loss.type == 'pairwise' else others}."
        )

    def _check(self, spec: Spec) -> None:
        """Make the checks that are particular to one method."""
        raise NotImplementedError

    def _require_coefficients(self, spec: Spec, takes_crf: bool = False) -> None:
        """Refuse a model that has no vector of coefficients to vary."""
        is_crf = takes_crf and spec.loss.likelihood() is not None and spec.kernel is None
        if spec.outputs.is_matrix or (spec.has_oracle and not is_crf) or spec.loss.is_relaxed:
            if spec.loss.is_relaxed:
                what = "a relaxation"
            elif spec.outputs.is_matrix:
                what = "a completed matrix"
            else:
                what = "this structured model"
            raise _refusal(f"`{self.type}` cannot vary the weights of {what}. {_ANY_MODEL}.")


class OnLikelihood(Method):
    """A method that reads the loss as `noise` times a negative log likelihood."""

    noise: Positive | None = None

    def _require_likelihood(self, spec: Spec) -> Likelihood:
        """Return the likelihood of the spec's loss, and refuse a spec that has none."""
        loss = spec.loss
        likelihood = None if loss.is_relaxed else loss.likelihood()
        if likelihood is None:
            if loss.variants():
                nearest = "one `tau` at a time"
            elif loss.classifies:
                nearest = "`logistic`, `softmax` or `crf`"
            else:
                nearest = "`squared`"
            raise _refusal(
                f"`{self.type}` needs a likelihood, and this {loss.type} loss is none: exp(−loss) "
                f"is no distribution of a row's outcome. Use {nearest}. Or {_ANY_MODEL}."
            )
        if self.noise not in (None, 1) and not likelihood.has_noise:
            raise _refusal(
                f"The {likelihood.name} likelihood has no noise. Remove it, or write 1 to rule out "
                "overdispersion.",
                "noise",
            )
        if spec.outputs.class_weight is not None:
            raise _refusal(
                f"`{self.type}` needs a likelihood, and with `class_weight` the loss is none. "
                "Remove that, or use `bootstrap` or `conformal`."
            )
        return likelihood


class Predictive(OnLikelihood):
    """The likelihood's distribution of an outcome around the fit. The prediction is its mean,
    median or mode if `predictor` says so."""

    type: Literal["predictive"] = "predictive"
    predictor: Literal["mean", "median", "mode"] | None = None

    def _check(self, spec: Spec) -> None:
        self._require_likelihood(spec)


def _flag_or_quantities(given: Any, _: Any) -> Any:
    if isinstance(given, bool) or str(given).lower() in ("true", "false", "yes", "no"):
        return TypeAdapter(bool).validate_python(given)
    return TypeAdapter(list[Quantity]).validate_python(listed(given))


class GaussianProcess(OnLikelihood):
    """The exact posterior of `squared` with `l2`, where `noise` is σ² and the prior N(0, σ²/β).
    `optimize` searches for the highest marginal likelihood."""

    type: Literal["gaussian_process"] = "gaussian_process"
    optimize: Annotated[bool | Quantity | list[Quantity], WrapValidator(_flag_or_quantities)] = (
        False
    )

    @property
    def searched(self) -> tuple[str, ...]:
        """The quantities that the marginal likelihood chooses. Noise that is not given is chosen
        with the rest."""
        asked = get_args(Quantity) if self.optimize is True else tuple(listed(self.optimize or []))
        return (*asked, "noise") if asked and self.noise is None else asked

    def _check(self, spec: Spec) -> None:
        if not isinstance(spec.loss.likelihood(), Gaussian) or spec.constraints:
            raise _refusal(
                "A Gaussian process is the `squared` loss with `l2`, and no constraints. For other "
                "likelihoods use `laplace`, and with constraints `mcmc`."
            )
        self._require_likelihood(spec)
        self._require_coefficients(spec)
        sections = {"strength": "regularizer", "kernel": "kernel"}
        tuned = {key[0] for key in choices_of(spec)}
        for name in [name for name in self.searched if sections.get(name) in tuned]:
            message = f"Cross-validation chooses the {name} too. List only the rest here."
            raise _refusal(message, "optimize")


class Laplace(OnLikelihood):
    """The Gaussian at the posterior's mode, for a loss and regularizers that are twice
    differentiable. Predictions average over it."""

    type: Literal["laplace"] = "laplace"

    def _check(self, spec: Spec) -> None:
        self._require_likelihood(spec)
        self._require_coefficients(spec, takes_crf=True)


class MCMC(OnLikelihood):
    """Draws from the posterior ∝ exp(−objective/noise), by Hamiltonian Monte Carlo. Predictions
    average over them. `draws` and `warmup` are for each chain."""

    type: Literal["mcmc"] = "mcmc"
    chains: Annotated[Count, Field(ge=2, le=64)] = 4
    draws: Annotated[Count, Field(ge=20, le=1_000_000)] = 1000
    warmup: Annotated[Count, Field(ge=50, le=1_000_000)] = 300

    def _check(self, spec: Spec) -> None:
        self._require_likelihood(spec)
        self._require_coefficients(spec, takes_crf=True)


class StandardErrors(OnLikelihood):
    """Confidence intervals for a fit with no penalty. The `covariance` is `bias_reduced`, or
    `classical` where the likelihood's assumptions stand."""

    type: Literal["standard_errors"] = "standard_errors"
    covariance: Literal["classical", "sandwich", "bias_reduced"] | None = None
    group: Name | None = None
    takes_groups = True

    @property
    def asks_for_classical(self) -> bool:
        """Whether the spec names the classical formula, or gives the noise that only it takes."""
        return self.covariance == "classical" or (self.noise is not None and not self.covariance)

    def _require_no_penalty(self, spec: Spec, remedy: str) -> None:
        if any(each.strength for each in spec.regularizer) or spec.kernel is not None:
            raise _refusal(
                "Standard errors are for a fit with no regularizer or kernel, which would bias it. "
                + remedy
            )

    def _check_compared(self, spec: Spec) -> None:
        loss = spec.loss.type
        if loss == "pairwise":
            raise _refusal(
                "The pairwise loss is no likelihood, and its pairs share rows, so it has no "
                "standard errors by formula. Use `bootstrap`."
            )
        self._require_no_penalty(spec, "Use `bootstrap` to see how the fit varies.")
        if self.noise is not None:
            raise _refusal(f"The {loss} loss has no noise. Remove it.", "noise")
        if self.covariance == "bias_reduced":
            message = f"This needs leverages, which the {loss} loss lacks. Use `sandwich`."
            raise _refusal(message, "covariance")
        if self.covariance == "classical" and self.group is not None:
            raise _refusal("This needs independent rows. Remove it.", "covariance")

    def _check(self, spec: Spec) -> None:
        self._require_coefficients(spec)
        self._require_no_penalty(
            spec,
            "Use `laplace` or `mcmc` for a posterior, or `bootstrap` for intervals of outcomes.",
        )
        likelihood = spec.loss.likelihood()
        is_classical = likelihood is not None and likelihood.is_exponential and self.group is None
        if self.covariance == "classical" and not is_classical:
            message = "This needs an exponential family, and independent rows. Remove it."
            raise _refusal(message, "covariance")
        if self.asks_for_classical and is_classical:
            self._require_likelihood(spec)
        elif self.noise is not None:
            raise _refusal("The sandwich takes the noise from the residuals. Remove it.", "noise")


class Bootstrap(Method):
    """Refits on rows, or on whole groups, that are drawn with replacement."""

    type: Literal["bootstrap"] = "bootstrap"
    resamples: Annotated[Count, Field(ge=20, le=100_000)] = 500
    group: Name | None = None
    takes_groups = True

    def _check(self, spec: Spec) -> None:
        self._require_coefficients(spec)

    def _check_compared(self, spec: Spec) -> None:
        if spec.loss.type == "pairwise" and self.group not in (None, spec.outputs.group):
            message = "A ranking is resampled by its `outputs.group`, or else by row. Remove it."
            raise _refusal(message, "group")


class Conformal(Method):
    """Intervals, or sets of classes, for any model. The fraction `calibration` of the training
    rows is kept out of the fit to size them. With `joint` they cover a whole example at once."""

    type: Literal["conformal"] = "conformal"
    calibration: Fraction = 0.25
    joint: bool = False
    group: Name | None = None
    takes_groups = True

    def _check(self, spec: Spec) -> None:
        """Accept any model."""


_AS_COVARIANCE = "Write `uncertainty: {{type: standard_errors, covariance: {}}}`."
METHODS = Registry[Method](
    "uncertainty",
    {
        "predictive": "convexlearn.spec.uncertainty:Predictive",
        "gaussian_process": "convexlearn.spec.uncertainty:GaussianProcess",
        "laplace": "convexlearn.spec.uncertainty:Laplace",
        "mcmc": "convexlearn.spec.uncertainty:MCMC",
        "standard_errors": "convexlearn.spec.uncertainty:StandardErrors",
        "bootstrap": "convexlearn.spec.uncertainty:Bootstrap",
        "conformal": "convexlearn.spec.uncertainty:Conformal",
    },
    refused={
        name: _AS_COVARIANCE.format(name) for name in ("classical", "sandwich", "bias_reduced")
    }
    | {"hc0": _AS_COVARIANCE.format("sandwich")}
    | dict.fromkeys(("robust", "hc2", "cr2", "cluster"), _AS_COVARIANCE.format("bias_reduced"))
    | dict.fromkeys(("nuts", "hmc", "bayes"), "This method is called `mcmc` here.")
    | {"gp": "This method is called `gaussian_process` here."},
)
