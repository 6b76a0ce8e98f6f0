"""Reading a model's uncertainty from its file. Whatever does not fit raises ValueError."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array
from convexlearn.components.values import NonNegative, Positive
from convexlearn.kernels.numeric import LinearKernel
from convexlearn.losses.likelihoods import Law, PoissonLaw
from convexlearn.losses.negative_binomial_law import NegativeBinomial
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.moves import thresholds_of
from convexlearn.model.packing import checked
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import Spec
from convexlearn.spec.tuning import settled
from convexlearn.uncertainty.prediction.base import UncertaintyModel, distance_of, scores_in_a_row
from convexlearn.uncertainty.prediction.coefficient_posterior import (
    GaussianPosterior,
    KernelBasis,
    Posterior,
    SampledPosterior,
)
from convexlearn.uncertainty.prediction.conformal import CalibrationScores, ConformalPredictor
from convexlearn.uncertainty.prediction.distribution import PredictiveDistribution
from convexlearn.uncertainty.prediction.empirical_law import RESIDUALS, EmpiricalLaw
from convexlearn.uncertainty.prediction.gaussian_process import ProcessPosterior
from convexlearn.uncertainty.prediction.outcomes import Outcomes
from convexlearn.uncertainty.prediction.student import Satterthwaite


def at_saved_choices(spec: Spec, result: dict[str, Any]) -> Spec:
    """Return a spec that asks for a search, at the values that the model's search ended at."""
    chosen = (result.get("uncertainty") or {}).get("chosen") or {}
    if chosen and getattr(spec.uncertainty, "searched", ()):
        paths = (name.replace("[", ".").replace("]", "").split(".") for name in chosen)
        keys = [tuple(int(step) if step.isdecimal() else step for step in path) for path in paths]
        with suppress(AttributeError, LookupError):
            return settled(spec, dict(zip(keys, chosen.values(), strict=True)))
    return spec


def with_uncertainty_model(record: ModelState, state: dict[str, Any] | None) -> ModelState:
    """Return the model with the uncertainty that its file holds, if there is any."""
    _require((state is None) == (record.result.uncertainty is None))
    if state is None or (figures := record.result.uncertainty) is None:
        return record
    _require(0 < figures.level < 1)
    reader = {"conformal": _conformal_predictor, "distribution": _distribution}[state["kind"]]
    return replace(record, uncertainty_model=reader(record, state))


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError("the uncertainty does not match the model")


def _shaped(array: Any, *shape: int | None) -> Array:
    """Return the array, which must have this shape. None stands for any length."""
    _require(all(side in (None, actual) for side, actual in zip(shape, array.shape, strict=True)))
    return np.asarray(array, float)


def _ranking(values: Any, fractions: Any) -> CalibrationScores:
    ranking = CalibrationScores(_shaped(values, None), _shaped(fractions, len(values)))
    _require((np.diff(ranking) >= 0).all())
    return ranking


def _conformal_predictor(record: ModelState, state: dict[str, Any]) -> UncertaintyModel:
    count = scores_in_a_row(record) // (len(record.spec.loss.variants()) or 1)
    if record.schema.kind == "classes" or distance_of(record):
        count = 1
    rankings = [_ranking(*each) for each in state["rankings"]]
    _require(len(rankings) in (1, count))
    scales = _shaped(state["scales"], count)
    _require((scales > 0).all())
    return ConformalPredictor(rankings, scales)


def _law(record: ModelState, saved: Any) -> Law:
    """Return a law from its residuals, its noise, or a mapping for overdispersed counts."""
    loss = record.spec.loss
    likelihood = loss.likelihood()
    if isinstance(saved, np.ndarray):
        return EmpiricalLaw(loss=loss, residuals=_shaped(saved, RESIDUALS))
    if not isinstance(saved, dict):
        assert isinstance(likelihood, Law)
        return likelihood.at(checked(Positive, saved))
    _require(isinstance(likelihood, PoissonLaw))
    excess = checked(NonNegative, saved["excess"])
    if "residuals" in saved:
        residuals = _shaped(saved["residuals"], RESIDUALS)
        is_whole = checked(bool, saved.get("is_whole", False))
        return EmpiricalLaw(loss=loss, residuals=residuals, excess=excess, is_whole=is_whole)
    return NegativeBinomial(checked(Positive, saved["noise"]), excess)


def _freedom_by_score(record: ModelState, saved: Any) -> list[float] | None:
    freedom: list[float] | None = checked(list[Positive] | None, saved)
    _require(freedom is None or len(freedom) == scores_in_a_row(record))
    return freedom


def _freedom(record: ModelState, saved: Any, width: int) -> list[float] | Satterthwaite | None:
    if not isinstance(saved, dict):
        return _freedom_by_score(record, saved)
    directions = _shaped(saved["directions"], None, width)
    of_coefficients = _shaped(saved["of_coefficients"], width)
    of_directions = _shaped(saved["of_directions"], len(directions))
    _require(of_coefficients.min() > 0 and of_directions.min() > 0)
    return Satterthwaite(of_coefficients, directions, of_directions)


def _distribution(record: ModelState, state: dict[str, Any]) -> UncertaintyModel:
    laws = tuple(_law(record, each) for each in state["laws"])
    unit_laws = tuple(_law(record, each) for each in state.get("unit_laws", []))
    posterior = _posterior(record, state["spread"]) if state["spread"] else None
    is_real = record.schema.classes is None
    _require(len(laws) in (0, scores_in_a_row(record) if is_real else 0))
    _require(laws or posterior or not is_real)
    _require(len(unit_laws) in (0, len(laws)))
    # Before format 3, outcomes had the degrees of freedom of the coefficients.
    freedom = state.get("freedom", (state["spread"] or {}).get("freedom"))
    outcomes = Outcomes(laws, unit_laws, _freedom_by_score(record, freedom))
    allowed = Literal["average", None] if posterior else Literal["mean", "median", "mode", None]
    predictor = checked(allowed, state["predictor"])
    _require(posterior or laws or predictor is None)
    ranking = _ranking(*state["ranking"]) if state.get("ranking") else None
    return PredictiveDistribution(posterior, outcomes, predictor, ranking)


def _expansion(record: ModelState, saved: dict[str, Any]) -> KernelExpansion:
    spec = record.spec
    if record.predictor.expansion is None:
        spec = spec.model_copy(update={"kernel": LinearKernel()})
    return KernelExpansion.from_state(saved, spec, record.features)


def _posterior(record: ModelState, state: dict[str, Any]) -> Posterior:
    k = record.schema.n_outputs
    basis = None
    _require(record.schema.kind != "matrix")
    if state["kind"] == "process":
        return _process(record, state)
    _require((state["basis"] is None) == (record.predictor.expansion is None))
    if saved_basis := state["basis"]:
        expansion = _expansion(record, saved_basis["machine"])
        basis = KernelBasis(expansion)
        if saved_basis["whitening"] is not None:
            whitening = _shaped(saved_basis["whitening"], len(expansion.support), None)
            basis = KernelBasis(expansion, whitening, np.abs(_shaped(saved_basis["prior"], k)))
    width = k * (1 + (len(record.features.names) if basis is None else basis.width))
    width += len(record.affine.shared_weights) + len(thresholds_of(record))
    freedom = _freedom(record, state.get("freedom"), width)
    unbounded = checked(list[int], state.get("unbounded", []))
    _require(all(0 <= place < width for place in unbounded))
    if state["kind"] == "gaussian":
        factor = _shaped(state["factor"], None, width)
        shift = _shaped(state["shift"], width)
        return GaussianPosterior(factor, shift, basis, freedom, tuple(unbounded))
    values = _shaped(state["draws"], None, width)
    chains = checked(Annotated[int, Field(ge=1)], state["chains"])
    _require(len(values) > 1 and len(values) % chains == 0)
    fitted = values if state["fitted"] is None else _shaped(state["fitted"], *values.shape)
    centre = _shaped(state["centre"], width)
    return SampledPosterior(values, fitted, centre, chains, basis, freedom, tuple(unbounded))


def _process(record: ModelState, state: dict[str, Any]) -> ProcessPosterior:
    spec = record.spec
    expansion = _expansion(record, state["machine"])
    shape = record.schema.n_outputs, len(expansion.support)
    weight = _shaped(state["weight"], *shape)
    y = _shaped(state["y"], *shape)
    noise = checked(list[Positive], state["noise"])
    _require(len(noise) == scores_in_a_row(record))
    _require(weight.min() >= 0 and weight.any(axis=1).all())
    _require(ProcessPosterior.bytes_for(weight) <= 1e9 * spec.solve.memory)
    strength = checked(Positive, state["strength"])
    freedom = _freedom_by_score(record, state.get("freedom"))
    return ProcessPosterior(expansion, weight, y, strength, spec.intercept, noise, freedom)
