"""What is not fitted over parts, and why."""

from convexlearn.errors import SpecError
from convexlearn.expansions.base import BoostedExpansion
from convexlearn.model.schema import Kind
from convexlearn.spec.spec import Spec, error_in

IN_MEMORY = "set `solve.engine: memory`"


def refusal(spec: Spec, reason: str, *key: str | int, instead: str = "Remove it") -> SpecError:
    message = f"This does not run on Dask: {reason}. {instead}, or {IN_MEMORY}."
    return error_in(spec, message, *key)


def check_spec(spec: Spec) -> None:
    outputs = spec.outputs
    if spec.kernel is not None:
        instead = "Use `expand: random_fourier`"
        raise refusal(spec, "a kernel joins every pair of rows", "kernel", instead=instead)
    if spec.uncertainty is not None:
        raise refusal(spec, "its methods need the rows in one place", "uncertainty")
    if outputs.latent or outputs.transductive:
        key = "transductive" if outputs.transductive else "type"
        raise refusal(spec, "every row has unknowns that depend on other rows'", "outputs", key)
    if spec.loss.is_relaxed:
        reason = "the relaxation joins every pair of rows"
        raise refusal(spec, reason, "loss", instead="Use `huber`")
    if spec.has_oracle and (spec.loss.type != "crf" or spec.structure != "sequence"):
        reason = "of the structures, only chains under `crf` are summed over parts"
        raise refusal(spec, reason, "loss", instead="Use `crf` with `outputs.type: sequence`")
    if outputs.edge_features:
        raise refusal(spec, "parts hold only the items' features", "outputs", "edge_features")
    for index, block in enumerate(spec.features or ()):
        if any(isinstance(step, BoostedExpansion) for step in block.steps()):
            reason = "boosting searches all the rows for each new feature"
            raise refusal(spec, reason, "features", index, "expand", instead="Use `spline`")


def check_expansions(spec: Spec) -> None:
    """For rows that the workers read."""
    for index, block in enumerate(spec.features or ()):
        for step in (step for step in block.steps() if step.learns == "rows"):
            reason = f"`{step.type}` chooses among all the rows, which no process holds"
            instead = "Use `random_fourier` or `spline`"
            raise refusal(spec, reason, "features", index, "expand", instead=instead)


def check_kind(spec: Spec, kind: Kind | None) -> None:
    if kind in ("tasks", "matrix"):
        key = "task" if kind == "tasks" else "type"
        raise refusal(spec, "the rows would have to be regrouped by output", "outputs", key)
