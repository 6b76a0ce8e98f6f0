"""Plain data for the model file's header, with its arrays set aside by name. Also the features."""

import math
from dataclasses import asdict
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter

from convexlearn.arrays import Array
from convexlearn.data import Label
from convexlearn.data.date_spellings import DateOrder
from convexlearn.errors import ModelFileError
from convexlearn.expansions.base import Expansion
from convexlearn.expansions.working_basis import Demand
from convexlearn.features.columns import Columns
from convexlearn.features.crossed import Crossed, Factor
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import FeaturePart, Features
from convexlearn.spec.sections import Block
from convexlearn.spec.spec import Spec

if TYPE_CHECKING:
    from convexlearn.data.bands import Bands

_ARRAY = "$array"
_SPARSE = "$sparse"
# Sizes that a sparse matrix claims are not backed by bytes in the file.
_LARGEST_SIDE = 100_000_000


def checked(annotation: Any, saved: Any) -> Any:
    """Return saved data as this type. Raise ValueError if they are not of it."""
    return TypeAdapter(annotation).validate_python(saved)


def packed(value: Any, arrays: dict[str, Array]) -> Any:
    """Return a nest of data as JSON can hold it, and add the arrays within it to `arrays`."""
    if isinstance(value, np.ndarray) and value.ndim in (1, 2) and value.dtype.kind in "fiu":
        name = f"state/{len(arrays)}"
        arrays[name] = value.astype(float, copy=False)
        return {_ARRAY: name, "integers": value.dtype.kind != "f"}
    if hasattr(value, "tocsr"):
        matrix = value.tocsr()
        parts = packed([matrix.data, matrix.indices, matrix.indptr], arrays)
        return {_SPARSE: parts, "shape": matrix.shape}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: packed(each, arrays) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [packed(each, arrays) for each in value]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise ModelFileError(
        f"A model file cannot hold a {type(value).__name__}. Have the weak learner's `find` return "
        "numbers, text, arrays, lists or dicts with text keys, and give it `evaluate`."
    )


def unpacked(saved: Any, arrays: dict[str, Array]) -> Any:
    """Return what `packed` was given. Raise ValueError for an array that is unsound."""
    if isinstance(saved, list):
        return [unpacked(each, arrays) for each in saved]
    if not isinstance(saved, dict):
        return saved
    if _ARRAY in saved:
        array = arrays[saved[_ARRAY]]
        if not np.isfinite(array).all():
            raise ValueError("not finite")
        return array.astype(np.intp) if saved["integers"] else array
    if _SPARSE in saved:
        from scipy import sparse

        shape = checked(tuple[int, int], saved["shape"])
        if max(shape) > _LARGEST_SIDE:
            raise ValueError("too large")
        matrix = sparse.csr_array(tuple(unpacked(saved[_SPARSE], arrays)), shape=shape)
        matrix.check_format(full_check=True)
        return matrix
    return {key: unpacked(each, arrays) for key, each in saved.items()}


def features_as_data(features: Features) -> dict[str, Any]:
    """Return fitted features as plain data and arrays."""
    return {
        "parts": [_part_state(part) for part in features.parts],
        "texts": features.texts,
        "composes": features.composes,
        "array_width": features.array_width,
        "first_index": features.first_index,
    }


def _part_state(part: FeaturePart) -> dict[str, Any]:
    if isinstance(part, Columns):
        return columns_state(part)
    if isinstance(part, Crossed):
        return {
            "block": part.block,
            "factors": list(map(_part_state, part.factors)),
            # A cell's number may have more digits than the archive's floats hold.
            "kept": list(part.places_of(part.kept)),
            "fixed": list(part.places_of(part.fixed)),
            "deviations": part.deviations,
            "means": part.means,
        }
    return columns_state(part.inputs) | {"block": part.block, "states": part.states}


def columns_state(columns: Columns) -> dict[str, Any]:
    """Return an encoder of columns as plain data and arrays.

    Mappings from columns are lists of pairs, since a column may be named like the mark of an array.
    """
    return {
        "columns": columns.columns,
        "levels": columns.levels,
        "baselines": sorted(columns.baselines),
        "references": list(columns.references.items()),
        "absent": list(columns.absent.items()),
        "deviations": columns.deviations,
        "means": columns.means,
        "fills": list(columns.fills.items()),
        "dates": list(columns.dates.items()),
        "flagged": sorted(columns.flagged),
        "dropping": sorted(columns.dropping),
        "bands": [[name, asdict(bands)] for name, bands in columns.bands.items()],
        "logs": list(columns.logs.items()),
    }


def features_from(saved: dict[str, Any], spec: Spec) -> Features:
    """Rebuild fitted features, with the spec's expansions. Raise ValueError if they are unsound."""
    # The first models had one block of columns, and no list of parts.
    parts = [_part_from(state, spec) for state in saved.get("parts", [saved])]
    width = checked(Annotated[int, Field(ge=0, le=_LARGEST_SIDE)] | None, saved["array_width"])
    first_index = checked(Literal[0, 1] | None, saved.get("first_index"))
    texts = checked(list[str], saved.get("texts", []))
    return Features(parts, texts, width, first_index, checked(bool, saved.get("composes", False)))


def _part_from(state: dict[str, Any], spec: Spec) -> FeaturePart:
    if "block" not in state:
        return _columns_from(state)
    block = (spec.features or [])[state["block"]]
    return _product_from(state, block) if "factors" in state else _factor_from(state, block)


def _product_from(state: dict[str, Any], block: Block) -> Crossed:
    pairs = zip(state["factors"], block.factors, strict=True)
    factors = [_factor_from(saved, factor) for saved, factor in pairs]
    widths = [len(factor.names) for factor in factors]
    cells = []
    for places in (state["kept"], state["fixed"]):
        is_empty = not math.prod(widths)
        cells.append(places[0][:0] if is_empty else np.ravel_multi_index(places, widths, order="F"))
        if cells[-1].ndim != 1 or (np.diff(cells[-1]) <= 0).any():
            raise ValueError("the cells are not in order")
    kept, fixed = cells
    for scales in (state["deviations"], state["means"]):
        if scales is not None and scales.shape != kept.shape:
            raise ValueError("scales do not match the products")
    return Crossed(factors, state["block"], kept, fixed, state["deviations"], state["means"])


def _factor_from(state: dict[str, Any], block: Block) -> Factor:
    columns = _columns_from(state)
    if "block" not in state:
        return columns
    steps: list[Expansion] = block.steps()
    if len(steps) != len(state["states"]):
        raise ValueError("states do not match the expansions")
    expanded = Expanded(columns, state["block"], steps, state["states"])
    width = len(expanded.names)
    # Any state that does not suit its expansion shows on one row.
    row = steps[0].some_input(len(columns.names), state["states"][0])
    has_user_function = any(callable(value) for _, value in steps[-1])
    if not has_user_function and expanded.through(row).shape != (1, width):
        raise ValueError("states do not match the expansions")
    if (basis := expanded.basis) is not None:
        checked(Demand, basis["demand"])
        if not basis["to_stated"].shape == basis["from_stated"].shape == (width + 1, width):
            raise ValueError("the working basis does not match the features")
    return expanded


def _columns_from(state: dict[str, Any]) -> Columns:
    columns = Columns(
        checked(list[str], state["columns"]),
        checked(dict[str, list[Label]], state["levels"]),
        checked(frozenset[str], state["baselines"]),
        state.get("deviations"),
        state.get("means"),
        dict(checked(list[tuple[str, FiniteFloat]], state.get("fills", []))),
        checked(frozenset[str], state.get("flagged", [])),
        checked(frozenset[str], state.get("dropping", [])),
        dict(checked(list[tuple[str, DateOrder | None]], state.get("dates", []))),
        dict(checked(list[tuple[str, int]], state.get("references", []))),
        dict(checked(list[tuple[str, list[tuple[Label, int]]]], state.get("absent", []))),
        bands=_bands_from(state["bands"]) if state.get("bands") else {},
        logs=dict(checked(list[tuple[str, FiniteFloat]], state.get("logs", []))),
    )
    _check_readings(columns)
    _check_level_positions(columns)
    _check_fills(columns)
    for scales in (columns.deviations, columns.means):
        if scales is not None and scales.shape != (len(columns.names),):
            raise ValueError("scales do not match the columns")
    return columns


def _bands_from(saved: Any) -> "dict[str, Bands]":
    from convexlearn.data.bands import Bands

    return dict(checked(list[tuple[str, Bands]], saved))


def _check_level_positions(columns: Columns) -> None:
    neighbours = [(name, j) for name, absent in columns.absent.items() for _, j in absent]
    for name, position in [*columns.references.items(), *neighbours]:
        if not 0 <= position < len(columns.levels.get(name, ())):
            raise ValueError("a reference or a neighbour is no level")


def _check_readings(columns: Columns) -> None:
    if not columns.logs.keys() <= set(columns.columns) - columns.levels.keys():
        raise ValueError("a logarithm is of no numeric column")
    for name, bands in columns.bands.items():
        rise = all(low < high for low, high in pairwise([-np.inf, *bands.edges, np.inf]))
        if not rise or name not in columns.levels or not {*columns.levels[name]} <= {*bands.names}:
            raise ValueError("the bands do not match the levels")


def _check_fills(columns: Columns) -> None:
    fills = columns.fills
    if not {*columns.flagged, *columns.dropping} <= fills.keys():
        raise ValueError("a column with gaps has no fill")
    if (fills or columns.dates) and not {*fills, *columns.dates} <= set(columns.columns):
        raise ValueError("fills do not match the columns")
    if any(not -1 <= fills.get(name, -1) < len(levels) for name, levels in columns.levels.items()):
        raise ValueError("a fill is no level")
