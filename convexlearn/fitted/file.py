"""The model file: one zip of `model.json` and `.npy` arrays. Nothing in it is ever executed."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.atomic import has_content, replacing
from convexlearn.components.base import Component
from convexlearn.components.plugins import PLUGINS
from convexlearn.components.section import Section
from convexlearn.data.options import Dialect
from convexlearn.errors import ModelFileError, SpecError
from convexlearn.families.latent.predictor.codes import Codes
from convexlearn.families.latent.predictor.saved import latent_from
from convexlearn.features.factors import Factors
from convexlearn.model.packing import (
    checked,
    features_as_data,
    features_from,
    machine_as_data,
    machine_from,
    packed,
    unpacked,
)
from convexlearn.model.result import Result
from convexlearn.model.schema import OutputSchema
from convexlearn.model.state import ModelState, Structured
from convexlearn.model.upgrades import FORMAT_VERSION, in_former_units, upgrade
from convexlearn.spec.spec import Spec, as_spec
from convexlearn.strict_json import dumps
from convexlearn.uncertainty.prediction.saved import at_saved_choices, with_uncertainty_model
from convexlearn.version import __version__

FORMAT = "convexlearn-model"
_VALUES = "$values"
LARGEST_CONTENT = 8 * 2**30
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    LookupError,
    AssertionError,
    ArithmeticError,
    TypeError,
    ValueError,
    EOFError,
    RuntimeError,
    AttributeError,
)


def check_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but a model. A .zip that is no archive is a damaged one."""
    try:
        if not has_content(path):
            return
        with zipfile.ZipFile(path) as archive:
            is_model = "model.json" in archive.namelist()
    except _DAMAGE:
        is_model = path.resolve().suffix.lower() == ".zip"
    except OSError as error:
        raise _cannot_write(path, error) from None
    if not is_model:
        raise ModelFileError(
            f"{path} holds something other than a model, and would be lost. Give the model "
            "another name, or remove the file first."
        )


def _cannot_write(path: Path, error: OSError) -> ModelFileError:
    return ModelFileError(f"{path}: cannot write the model: {error.strerror}. Check the path.")


def write(record: ModelState, path: Path) -> None:
    check_replaceable(path)
    schema = record.schema
    coef = record.coef
    arrays = dict[str, Array]()
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "spec": record.spec.to_dict(),
        "plugins": list(_plugins_in(record.spec)),
        "features": packed(features_as_data(record.features), arrays),
        "machine": record.machine and packed(machine_as_data(record.machine), arrays),
        "structure": record.structured and _structure_as_data(record.structured, arrays),
        "belief": record.uncertainty_model and packed(record.uncertainty_model.state(), arrays),
        "latent": record.latent and packed(vars(record.latent), arrays),
        "classes": schema.two_classes and asdict(schema.two_classes),
        "outputs": {
            "kind": schema.kind,
            "names": schema.names,
            "key": schema.key,
            "layout": schema.layout,
        },
        "dialect": record.dialect and record.dialect._asdict(),
        "has_offset": record.has_offset,
        "intercept": np.asarray(record.intercept).tolist(),
        "result": asdict(record.result),
    }
    arrays |= coef._asdict() if isinstance(coef, Factors) else {"coef": coef}
    arrays |= {f"duals/{origin}": alpha for origin, alpha in record.duals.items()}
    try:
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("model.json", dumps(header), zipfile.ZIP_DEFLATED)
            for name, array in arrays.items():
                np.save(buffer := io.BytesIO(), array, allow_pickle=False)
                archive.writestr(f"{name}.npy", buffer.getvalue())
    except OSError as error:
        raise _cannot_write(path, error) from None


def _plugins_in(node: Any) -> Iterator[dict[str, str | None]]:
    if isinstance(node, Component) and node.extends:
        package = PLUGINS[node.extends].packages.get(node.type)
        yield {"kind": node.extends, "name": node.type, "package": package}
    if isinstance(node, Section | list):
        for part in vars(node).values() if isinstance(node, Section) else node:
            yield from _plugins_in(part)


def _require_plugins(needed: list[dict[str, Any]]) -> None:
    for kind, name, package in ((each["kind"], each["name"], each["package"]) for each in needed):
        if PLUGINS[kind].find(name) is None:
            remedy = f"Install {package!r:.80}" if package else "Pass it to `extension.register`"
            raise SpecError(f"the model needs the plug-in {kind} {name!r:.80}. {remedy}.")


def _structure_as_data(structured: Structured, arrays: dict[str, Array]) -> dict[str, Any]:
    saved = packed({"state": structured.layout.state(), "shared": structured.shared}, arrays)
    try:
        # As text, since there may be thousands of small arrays.
        seen = json.dumps(structured.seen, allow_nan=False, default=_tagged)
    except (TypeError, ValueError):  # Prediction does not need them, only `verify`.
        seen = "null"
    return {**saved, "seen": seen}


def _tagged(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufU":
        raise TypeError("not plain data")
    return {_VALUES: value.tolist()} if value.ndim else value.item()


def _structure_from(saved: dict[str, Any], spec: Spec, schema: OutputSchema) -> Structured:
    from convexlearn.families.structured.layouts.choice import layout_from

    layout = layout_from(spec, schema, saved["state"])
    shared = saved["shared"]
    if shared.shape != (layout.n_shared,) or layout.schema != schema:
        raise ValueError("the weights do not match the structure")
    seen = json.loads(
        saved["seen"], object_hook=lambda d: np.array(d[_VALUES]) if _VALUES in d else d
    )
    return Structured(layout, shared, seen)


def read(path: Path, spec: Spec | None = None) -> ModelState:
    """`spec` supplies the Python objects that a saved spec cannot hold."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_CONTENT:
                raise ModelFileError(
                    f"{path}: a model may hold at most {LARGEST_CONTENT >> 30} GiB."
                )
            header = json.loads(archive.read("model.json"))
            if header["format"] != FORMAT:
                raise ValueError("another format")
            if header["format_version"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path}: the model has format {header['format_version']}, and this "
                    f"convexlearn reads up to {FORMAT_VERSION}. Upgrade convexlearn."
                )
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            arrays = {name.removesuffix(".npy"): _floats(archive.read(name)) for name in names}
            upgrade(header)
            record = _record(header, arrays, spec)
            return with_uncertainty_model(record, unpacked(header.get("belief"), arrays))
    except OSError as error:
        raise ModelFileError(
            f"{path}: cannot read the model: {error.strerror}. Check the path."
        ) from None
    except SpecError as error:
        raise ModelFileError(f"{path}: {error}") from None
    except _DAMAGE:
        raise ModelFileError(
            f"{path} is not a convexlearn model, or is damaged. "
            "Write one with `convexlearn solve SPEC --out MODEL`."
        ) from None


def _floats(content: bytes) -> Array:
    """Read without trusting the header's length, which could ask for any amount of memory."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind != "f" or len(shape) not in (1, 2):
        raise ValueError("not a vector or matrix of floats")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if by_columns else "C").astype(np.float64)


def _coefficients(
    header: dict[str, Any], arrays: dict[str, Array], n_features: int, schema: OutputSchema
) -> tuple[Array | Factors, Entrywise]:
    shape = (n_features,) if schema.kind == "single" else (n_features, len(schema.names))
    intercept = np.array(header["intercept"], float)
    coef: Array | Factors
    if "coef" in arrays:
        coef = arrays["coef"]
    else:
        coef = Factors(arrays["left"], arrays["right"])
        if (
            schema.kind != "matrix"
            or coef.left.ndim != 2
            or coef.left.shape[1:] != coef.right.shape[1:]
        ):
            raise ValueError("not the factors of a matrix")
    parts = [*(coef if isinstance(coef, Factors) else [coef]), intercept]
    if coef.shape != shape or intercept.shape != (() if schema.kind == "matrix" else shape[1:]):
        raise ValueError("coefficients do not match the features and outputs")
    if not all(np.isfinite(part).all() for part in parts):
        raise ValueError("coefficients are not finite")
    return coef, intercept if intercept.ndim else float(intercept)


def _record(header: dict[str, Any], arrays: dict[str, Array], spec: Spec | None) -> ModelState:
    _require_plugins(header.get("plugins", []) if spec is None else [])
    supplied = spec is not None
    spec = spec or as_spec(dict(header["spec"]))
    spec = at_saved_choices(spec, header["result"]) if supplied else spec
    if supplied and header["format_version"] < 3:
        spec = in_former_units(spec, header["spec"])
    for key in ("loss", "kernel", "features") if supplied else ():
        ours = header["spec"].get(key)
        theirs = spec.to_dict().get(key)
        if ours != theirs and (key != "features" or '"expand"' in dumps([ours, theirs])):
            raise SpecError(f"the spec that was supplied has another {key} than the model.")
    saved = {"deviations": arrays.get("deviations")} | unpacked(header["features"], arrays)
    features = features_from(saved, spec)
    machine = None
    if header.get("machine") is not None or (
        spec.kernel and not spec.kernel.is_linear(features.select)
    ):
        machine = machine_from(unpacked(header["machine"], arrays), spec, features)
    schema = checked(OutputSchema, {**header.get("outputs", {}), "two_classes": header["classes"]})
    classes = schema.two_classes
    if (schema.key is None) == (schema.kind in ("tasks", "matrix")):
        raise ValueError("unknown outputs")
    n_rows = len(features.names) if machine is None else len(machine.support)
    latent = None
    if spec.outputs.latent or schema.kind in ("codes", "clusters") or header.get("latent"):
        saved = unpacked(header["latent"], arrays)
        latent = latent_from(saved, spec, schema, features, machine is not None)
    coef: Array | Factors = np.zeros(0)
    intercept: Entrywise = latent.intercept if isinstance(latent, Codes) else np.zeros(0)
    if latent is None or machine is not None:
        coef, intercept = _coefficients(header, arrays, n_rows, schema)
    if classes and (len(classes.labels) != 2 or classes.positive not in (0, 1)):
        raise ValueError("not two classes")
    # Strict JSON has no infinity, which is what a missing certificate figure was.
    figures = {
        name: np.inf for name in ("objective", "gap", "violation") if header["result"][name] is None
    }
    if spec.outputs.structure is not None and not spec.outputs.structure.exact:
        del figures["gap"]
    result = checked(Result, header["result"] | figures)
    names = result.metrics["train"].keys()
    if any(not names <= each.keys() for each in result.metrics.values()):
        raise ValueError("the metrics differ")
    if (tuning := result.tuning) and not {tuning.chosen_index, tuning.best_index} <= set(
        range(len(tuning.curve))
    ):
        raise ValueError("the choice is not on the curve")
    duals = {
        name.removeprefix("duals/"): a
        for name, a in arrays.items()
        if name.startswith("duals/") and a.ndim == 1
    }
    structured = None
    if spec.structure is not None or header.get("structure") is not None:
        structured = _structure_from(unpacked(header["structure"], arrays), spec, schema)
    has_offset = bool(header["has_offset"])
    dialect = checked(Dialect | None, header.get("dialect"))
    return ModelState(
        spec,
        features,
        schema,
        has_offset,
        coef,
        intercept,
        duals,
        result,
        machine,
        structured,
        dialect,
        latent=latent,
    )
