"""A structured problem's point, as a model file and a checkpoint keep it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.iterates import floats_in, indices_in
from convexlearn.compiler.outcome import duals_by_origin
from convexlearn.families.structured.predictor import StructuredPredictor
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.structures.base import StructuredOutputs
from convexlearn.families.structured.structures.custom import CustomStructure
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.model.state import ModelState

# The keys under which a model keeps the outputs of its dual point.
_OUTPUTS = [f"loss/{field}" for field in StructuredOutputs._fields]


def duals_to_save(problem: SummedProblem, solution: StructuredSolution) -> dict[str, Array]:
    """Return the penalties' duals by their keys, and the mixture of outputs."""
    saved: dict[str, Any] = {}
    if solution.duals is not None:
        saved = duals_by_origin(
            problem.on_cut(solution.w, 0.0, 1.0), [np.zeros(0), *solution.duals]
        )
    if solution.outputs is not None:
        saved |= dict(zip(_OUTPUTS, solution.outputs, strict=True))
        saved["loss"] = solution.masses
    return {key: np.asarray(values, float) for key, values in saved.items()}


def saved_outputs(model: ModelState, problem: StructuredProblem) -> StructuredOutputs | None:
    """Return the outputs that a model keeps, if they have the right shape."""
    if not all(key in model.duals for key in ("loss", *_OUTPUTS)):
        return None
    *numbers, shares = (model.duals[key] for key in _OUTPUTS)
    examples, ends, parts = (
        np.clip(np.nan_to_num(each), -1, 2**53).astype(np.intp) for each in numbers
    )
    if not len(examples) == len(ends) - 1 == len(model.duals["loss"]):
        return None
    if ends[0] != 0 or (np.diff(ends) < 0).any() or not ends[-1] == len(parts) == len(shares):
        return None
    structure = problem.structure
    predictor = model.predictor
    seen = predictor.dual_outputs if isinstance(predictor, StructuredPredictor) else None
    if isinstance(structure, CustomStructure):
        if (
            not seen
            or len(seen) != len(examples)
            or not np.isin(examples, structure.truth.examples).all()
        ):
            return None
        parts = np.array(list(map(structure.number, examples.tolist(), seen)))
    return StructuredOutputs(examples, ends, parts, shares)


def point_in_checkpoint(
    problem: StructuredProblem, arrays: Mapping[str, Array]
) -> StructuredSolution:
    """Return the weights, and any mixture of outputs, that a checkpoint holds."""
    w = floats_in(arrays, "w", problem.width)
    structure = problem.structure
    # A user's own structure numbers its outputs as it meets them.
    if "masses" not in arrays or isinstance(structure, CustomStructure):
        return StructuredSolution(w)
    examples = indices_in(arrays, "outputs/examples", structure.n_examples)
    parts = indices_in(arrays, "outputs/parts", 2**53)
    ends = indices_in(arrays, "outputs/ends", len(parts) + 1, len(examples) + 1)
    if (np.diff(ends) < 0).any() or not structure.knows(parts).all():
        raise ValueError("other outputs")
    outputs = StructuredOutputs(
        examples, ends, parts, floats_in(arrays, "outputs/shares", len(parts))
    )
    return StructuredSolution(w, outputs, floats_in(arrays, "masses", len(examples)))
