"""A belief, back from the model file. Whatever does not fit the model raises ValueError."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array
from convexlearn.components.values import Positive
from convexlearn.kernels.numeric import LinearKernel
from convexlearn.losses.families import Law
from convexlearn.model.machine import Machine
from convexlearn.model.packing import checked, machine_from
from convexlearn.model.record import Record
from convexlearn.model.uncertainty.belief import Belief, distance_of, scores_in_a_row
from convexlearn.model.uncertainty.conformal import Calibrated, Ranking
from convexlearn.model.uncertainty.distribution import Distribution
from convexlearn.model.uncertainty.observed import RESIDUALS, Observed
from convexlearn.model.uncertainty.process import Process
from convexlearn.model.uncertainty.spread import Basis, Draws, Ellipsoid, Spread
from convexlearn.spec.spec import Spec
from convexlearn.spec.tuning import settled


def at_saved_choices(spec: Spec, result: dict[str, Any]) -> Spec:
    """A spec that asks for a search, at the values that the model's search ended at."""
    chosen = (result.get("uncertainty") or {}).get("chosen") or {}
    if chosen and getattr(spec.uncertainty, "searched", ()):
        steps = (name.replace("[", ".").replace("]", "").split(".") for name in chosen)
        keys = [tuple(int(step) if step.isdecimal() else step for step in own) for own in steps]
        with suppress(AttributeError, LookupError):
            return settled(spec, dict(zip(keys, chosen.values(), strict=True)))
    return spec


def with_belief(record: Record, state: dict[str, Any] | None) -> Record:
    _require((state is None) == (record.result.uncertainty is None))
    if state is None or (figures := record.result.uncertainty) is None:
        return record
    _require(0 < figures.level < 1)
    reader = {"conformal": _calibrated, "distribution": _distribution}[state["kind"]]
    return replace(record, belief=reader(record, state))


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError("the uncertainty does not match the model")


def _shaped(array: Any, *shape: int | None) -> Array:
    _require(all(side in (None, own) for side, own in zip(shape, array.shape, strict=True)))
    return np.asarray(array, float)


def _calibrated(record: Record, state: dict[str, Any]) -> Belief:
    count = scores_in_a_row(record) // (len(record.spec.loss.variants()) or 1)
    count = 1 if record.head.kind == "classes" or distance_of(record) else count
    rankings = [Ranking(_shaped(a, None), _shaped(b, len(a))) for a, b in state["rankings"]]
    _require(len(rankings) in (1, count))
    scales = _shaped(state["scales"], count)
    _require((scales > 0).all() and all((np.diff(each) >= 0).all() for each in rankings))
    return Calibrated(rankings, scales)


def _distribution(record: Record, state: dict[str, Any]) -> Belief:
    loss, laws = record.spec.loss, list[Law]()
    for each in state["laws"]:
        if isinstance(each, np.ndarray):
            laws.append(Observed(loss=loss, residuals=_shaped(each, RESIDUALS)))
        else:
            family = loss.family()
            assert isinstance(family, Law)
            laws.append(family.at(checked(Positive, each)))
    spread = state["spread"] and _spread(record, state["spread"])
    is_real = record.head.classes is None
    _require(
        len(laws) in (0, scores_in_a_row(record) * is_real) and (laws or spread or not is_real)
    )
    _require(spread or not any(isinstance(law, Observed) for law in laws))
    allowed = Literal["average", None] if spread else Literal["mean", "median", "mode", None]
    predictor = checked(allowed, state["predictor"])
    _require(spread or laws or predictor is None)
    return Distribution(spread or None, tuple(laws), predictor)


def _machine(record: Record, saved: dict[str, Any]) -> Machine:
    spec = record.spec
    spec = spec if record.machine else spec.model_copy(update={"kernel": LinearKernel()})
    return machine_from(saved, spec, record.features)


def _spread(record: Record, state: dict[str, Any]) -> Spread:
    k, basis = record.head.n_outputs, None
    _require(record.head.kind != "matrix")
    if state["kind"] == "process":
        machine = _machine(record, state["machine"])
        weight, y = (_shaped(state[key], k, len(machine.support)) for key in ("weight", "y"))
        noise = checked(list[Positive], state["noise"])
        _require(
            len(noise) == scores_in_a_row(record) and weight.min() >= 0 and weight.any(1).all()
        )
        _require(Process.bytes_for(weight) <= 1e9 * record.spec.solve.memory)
        strength = checked(Positive, state["strength"])
        return Process(machine, weight, y, strength, record.spec.intercept, noise)
    _require((state["basis"] is None) == (record.machine is None))
    if own := state["basis"]:
        basis = Basis(machine := _machine(record, own["machine"]))
        if own["whitening"] is not None:
            whitening = _shaped(own["whitening"], len(machine.support), None)
            basis = Basis(machine, whitening, np.abs(_shaped(own["prior"], k)))
    width = k * (1 + (len(record.features.names) if basis is None else basis.width))
    width += len(record.structured.shared) if record.structured else 0
    if state["kind"] == "gaussian":
        freedom = checked(list[Positive] | None, state["freedom"])
        _require(freedom is None or len(freedom) == scores_in_a_row(record))
        factor, shift = _shaped(state["factor"], None, width), _shaped(state["shift"], width)
        return Ellipsoid(factor, shift, basis, freedom)
    values = _shaped(state["draws"], None, width)
    chains = checked(Annotated[int, Field(ge=1)], state["chains"])
    _require(len(values) > 1 and len(values) % chains == 0)
    fitted = values if state["fitted"] is None else _shaped(state["fitted"], *values.shape)
    return Draws(values, fitted, _shaped(state["centre"], width), chains, basis)
