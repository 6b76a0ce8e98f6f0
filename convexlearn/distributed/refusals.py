"""What cannot be fitted on a cluster, and why."""

from convexlearn.errors import SpecError
from convexlearn.expansions.base import BoostedExpansion
from convexlearn.families.compiling import family_for
from convexlearn.model.schema import Kind
from convexlearn.spec.spec import Spec, error_in


def refusal(spec: Spec, reason: str, *key: str | int, remedy: str = "Remove it") -> SpecError:
    """Return the error for a key of the spec that does not run on Dask."""
    message = f"This does not run on Dask: {reason}. {remedy}, or set `solve.engine: memory`."
    return error_in(spec, message, *key)


def many_outputs_refusal(spec: Spec) -> SpecError:
    """Return the error for several outputs that are not competing classes."""
    reason = "a model has one output, or classes that compete as in `softmax`"
    key = "loss" if spec.loss.variants() else "outputs"
    return refusal(spec, reason, key, remedy="Fit each output on its own")


def check_spec(spec: Spec) -> None:
    """Refuse what the spec alone shows to need all the rows in one place."""
    outputs = spec.outputs
    if spec.kernel is not None:
        remedy = "Use `expand: random_fourier`"
        raise refusal(spec, "a kernel joins every pair of rows", "kernel", remedy=remedy)
    if spec.uncertainty is not None:
        raise refusal(spec, "its methods need the rows in one place", "uncertainty")
    if outputs.latent or outputs.transductive:
        key = "transductive" if outputs.transductive else "type"
        raise refusal(spec, "every row has unknowns that depend on other rows'", "outputs", key)
    if spec.loss.is_relaxed:
        reason = "the relaxation joins every pair of rows"
        raise refusal(spec, reason, "loss", remedy="Use `huber`")
    if spec.has_oracle and (spec.loss.type != "crf" or spec.structure != "sequence"):
        reason = "of the structures, only chains under `crf` are summed over parts"
        raise refusal(spec, reason, "loss", remedy="Use `crf` with `outputs.type: sequence`")
    if outputs.edge_features:
        raise refusal(spec, "parts hold only the items' features", "outputs", "edge_features")
    for index, block in enumerate(spec.features or ()):
        if any(isinstance(step, BoostedExpansion) for step in block.steps()):
            reason = "boosting searches all the rows for each new feature"
            raise refusal(spec, reason, "features", index, "expand", remedy="Use `spline`")
    if outputs.is_matrix:
        check_kind(spec, "matrix")
    if not family_for(spec).runs_on_dask:
        raise refusal(spec, "this kind of problem needs the rows in one place", "solve", "engine")


def check_expansions(spec: Spec) -> None:
    """Refuse the expansions that cannot be fitted on rows that the workers read."""
    for index, block in enumerate(spec.features or ()):
        for step in (step for factor in block.factors for step in factor.steps()):
            if step.learns == "rows":
                reason = f"`{step.type}` chooses among all the rows, which no process holds"
                remedy = "Use `random_fourier` or `spline`"
                raise refusal(spec, reason, "features", index, "expand", remedy=remedy)


def check_kind(spec: Spec, kind: Kind | None) -> None:
    """Refuse the kinds of output in which each row belongs to one output of many."""
    if kind in ("tasks", "matrix"):
        key = "task" if kind == "tasks" else "type"
        raise refusal(spec, "the rows would have to be regrouped by output", "outputs", key)
