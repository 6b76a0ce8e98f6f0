"""A model's features and support vectors as JSON, with their arrays set aside by name."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter

from convexlearn.arrays import Array
from convexlearn.data import Label
from convexlearn.data.date_spellings import DateOrder
from convexlearn.errors import ModelFileError
from convexlearn.expansions.base import Expansion
from convexlearn.expansions.working_basis import Demand
from convexlearn.features.columns import Columns
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import FeaturePart, Features
from convexlearn.kernels import KERNELS
from convexlearn.kernels.base import Kernel, Points
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.spec.spec import Spec

_ARRAY = "$array"
_SPARSE = "$sparse"
# Sizes that a sparse matrix claims are not backed by bytes in the file.
_LARGEST_SIDE = 100_000_000


def checked(shape: Any, saved: Any) -> Any:
    return TypeAdapter(shape).validate_python(saved)


def packed(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray) and value.ndim in (1, 2) and value.dtype.kind in "fiu":
        arrays[name := f"state/{len(arrays)}"] = value.astype(float, copy=False)
        return {_ARRAY: name, "integers": value.dtype.kind != "f"}
    if hasattr(value, "tocsr"):
        rows = value.tocsr()
        return {
            _SPARSE: packed([rows.data, rows.indices, rows.indptr], arrays),
            "shape": rows.shape,
        }
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: packed(each, arrays) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [packed(each, arrays) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    raise ModelFileError(
        f"A model file cannot hold a {type(value).__name__}. Have the weak learner's `find` return "
        "numbers, text, arrays, lists or dicts with text keys, and give it `evaluate`."
    )


def unpacked(saved: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(saved, list):
        return [unpacked(each, arrays) for each in saved]
    if not isinstance(saved, dict):
        return saved
    if _ARRAY in saved:
        if not np.isfinite(array := arrays[saved[_ARRAY]]).all():
            raise ValueError("not finite")
        return array.astype(np.intp) if saved["integers"] else array
    if _SPARSE in saved:
        from scipy import sparse

        if max(shape := checked(tuple[int, int], saved["shape"])) > _LARGEST_SIDE:
            raise ValueError("too large")
        matrix = sparse.csr_array(tuple(unpacked(saved[_SPARSE], arrays)), shape=shape)
        matrix.check_format(full_check=True)
        return matrix
    return {key: unpacked(each, arrays) for key, each in saved.items()}


def features_as_data(features: Features) -> dict[str, Any]:
    def of_part(part: FeaturePart) -> dict[str, Any]:
        own = part if isinstance(part, Columns) else part.inputs
        found: dict[str, Any] = {
            "columns": own.columns,
            "levels": own.levels,
            "baselines": sorted(own.baselines),
            "references": list(own.references.items()),
            "absent": list(own.absent.items()),
        }
        found |= {"deviations": own.deviations, "means": own.means}
        # As pairs, since a column may be named like the mark of an array.
        found |= {"fills": list(own.fills.items()), "dates": list(own.dates.items())}
        found |= {"flagged": sorted(own.flagged), "dropping": sorted(own.dropping)}
        return (
            found
            if isinstance(part, Columns)
            else found | {"block": part.block, "states": part.states}
        )

    parts = list(map(of_part, features.parts))
    unnamed = {"array_width": features.array_width, "first_index": features.first_index}
    return {"parts": parts, "texts": features.texts, "composes": features.composes, **unnamed}


def features_from(saved: dict[str, Any], spec: Spec) -> Features:
    def part(own: dict[str, Any]) -> FeaturePart:
        columns = Columns(
            checked(list[str], own["columns"]),
            checked(dict[str, list[Label]], own["levels"]),
            checked(frozenset[str], own["baselines"]),
            own.get("deviations"),
            own.get("means"),
            dict(checked(list[tuple[str, FiniteFloat]], own.get("fills", []))),
            checked(frozenset[str], own.get("flagged", [])),
            checked(frozenset[str], own.get("dropping", [])),
            dict(checked(list[tuple[str, DateOrder | None]], own.get("dates", []))),
            dict(checked(list[tuple[str, int]], own.get("references", []))),
            dict(checked(list[tuple[str, list[tuple[Label, int]]]], own.get("absent", []))),
        )
        _check_level_positions(columns)
        _check_fills(columns)
        if any(
            v is not None and v.shape != (len(columns.names),)
            for v in (columns.deviations, columns.means)
        ):
            raise ValueError("scales do not match the columns")
        if "block" not in own:
            return columns
        steps: list[Expansion] = (spec.features or [])[own["block"]].steps()
        expanded = Expanded(columns, own["block"], steps, own["states"])
        # Any state that does not suit its expansion shows on one row.
        row = steps[0].some_input(len(columns.names), own["states"][0])
        tried = not any(callable(value) for _, value in steps[-1])
        if len(steps) != len(own["states"]) or (
            tried and expanded.through(row).shape != (1, len(expanded.names))
        ):
            raise ValueError("states do not match the expansions")
        if (basis := expanded.basis) is not None:
            checked(Demand, basis["demand"])
            shape = len(expanded.names) + 1, len(expanded.names)
            if not basis["to_stated"].shape == basis["from_stated"].shape == shape:
                raise ValueError("the working basis does not match the features")
            checked(Demand, basis["demand"])
        return expanded

    parts = [part(own) for own in saved.get("parts", [saved])]
    width = checked(Annotated[int, Field(ge=0, le=_LARGEST_SIDE)] | None, saved["array_width"])
    first = checked(Literal[0, 1] | None, saved.get("first_index"))
    texts = checked(list[str], saved.get("texts", []))
    return Features(parts, texts, width, first, checked(bool, saved.get("composes", False)))


def _check_level_positions(own: Columns) -> None:
    neighbours = [(column, j) for column, absent in own.absent.items() for _, j in absent]
    for column, position in [*own.references.items(), *neighbours]:
        if not 0 <= position < len(own.levels.get(column, ())):
            raise ValueError("a reference or a neighbour is no level")


def _check_fills(own: Columns) -> None:
    named = {*own.fills, *own.dates}
    if not {*own.flagged, *own.dropping} <= own.fills.keys() or (named and named - {*own.columns}):
        raise ValueError("fills do not match the columns")
    if any(not -1 <= own.fills.get(c, -1) < len(levels) for c, levels in own.levels.items()):
        raise ValueError("a fill is no level")


def machine_as_data(machine: KernelExpansion) -> dict[str, Any]:
    support = machine.support
    return {
        "leaves": [leaf.to_dict() for leaf in machine.kernel.leaves()],
        "support": {"matrix": support.matrix, "texts": support.texts, "rows": support.rows},
        "weights": machine.weights,
        "spectrum": machine.spectrum,
    }


def machine_from(saved: dict[str, Any], spec: Spec, features: Features) -> KernelExpansion:
    """The spec's kernel supplies the structure, and any Python functions."""
    if spec.kernel is None or len(saved["leaves"]) != len(spec.kernel.leaves()):
        raise ValueError("the kernel is not the spec's")
    leaves: Iterator[dict[str, Any]] = iter(saved["leaves"])

    def fitted(leaf: Kernel) -> Kernel:
        return KERNELS.parse(next(leaves) | {key: each for key, each in leaf if callable(each)})

    own = saved["support"]
    kernel = spec.kernel.with_leaves(fitted)
    texts = checked(dict[str, list[str]], own["texts"])
    rows = own["rows"].astype(np.intp).ravel()
    support = Points(own["matrix"], texts, rows, features.select, features.deviations)
    machine = KernelExpansion(kernel, support, saved["weights"], saved["spectrum"].ravel())
    selected = (len(kernel.parts()),) if isinstance(kernel, MultipleKernel) else None
    if (None if machine.weights is None else machine.weights.shape) != selected:
        raise ValueError("the weights do not match the kernels")
    lengths = {len(support), support.matrix.shape[0], *map(len, texts.values())}
    if len(lengths) > 1 or support.rows.min(initial=0) < 0 or list(texts) != features.texts:
        raise ValueError("the support vectors do not match")
    if support.matrix.shape[1] != len(features.names) * KernelExpansion.keeps_features(kernel):
        raise ValueError("the support vectors do not match the features")
    for leaf in machine.mixed.leaves():
        if leaf.is_trusted:
            few = support if leaf.takes_text else support.take(np.arange(min(len(support), 1)))
            leaf.pairs(few.take(np.arange(min(len(few), 1))), few)
    return machine
