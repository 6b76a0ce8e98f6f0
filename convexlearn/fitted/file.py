"""The model file: an archive whose header is `model.json`."""

import zipfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.atomic import has_content
from convexlearn.components.base import components_in
from convexlearn.components.plugins import PLUGINS
from convexlearn.data.options import Dialect
from convexlearn.errors import ModelFileError, SpecError
from convexlearn.families.compiling import predictor_for
from convexlearn.model.archive import (
    DAMAGE,
    ArchiveFormat,
    NewerFormatError,
    array_names,
    read_array,
)
from convexlearn.model.nuisance import nuisance_from
from convexlearn.model.packing import checked, features_as_data, features_from, packed, unpacked
from convexlearn.model.predictor import Predictor
from convexlearn.model.result import Result
from convexlearn.model.saved import SavedModel
from convexlearn.model.schema import OutputSchema
from convexlearn.model.state import ModelState
from convexlearn.model.upgrades import FORMAT_VERSION, in_former_units, upgrade
from convexlearn.spec.spec import Spec, as_spec
from convexlearn.strict_json import dumps
from convexlearn.version import __version__

FORMAT = ArchiveFormat("convexlearn-model", FORMAT_VERSION, "model.json", zipfile.ZIP_DEFLATED)
LARGEST_CONTENT = 8 * 2**30
# Every header has these keys, with null for each that its predictor does not write.
_PREDICTOR_KEYS = ("machine", "structure", "latent")


# Writing.


def check_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but a model. A .zip that is no archive is a damaged one."""
    try:
        if not has_content(path):
            return
        with zipfile.ZipFile(path) as archive:
            is_model = FORMAT.header_member in archive.namelist()
    except DAMAGE:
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


def write(model: ModelState, path: Path) -> None:
    """Write a model, and replace an older one whole or not at all."""
    check_replaceable(path)
    schema = model.schema
    state = model.predictor.state()
    uncertainty = model.uncertainty_model
    nuisance = model.predictor.nuisance
    arrays: dict[str, Array] = {}
    header = {
        **FORMAT.identity,
        "written_by": __version__,
        "spec": model.spec.to_dict(),
        "plugins": list(_plugins_in(model.spec)),
        "features": packed(features_as_data(model.features), arrays),
        **dict.fromkeys(_PREDICTOR_KEYS),
        **packed(state.sections, arrays),
        "belief": uncertainty and packed(uncertainty.state(), arrays),
        "classes": schema.two_classes and asdict(schema.two_classes),
        "outputs": {
            "kind": schema.kind,
            "names": schema.names,
            "key": schema.key,
            "layout": schema.layout,
            "levels": schema.levels,
        },
        "nuisance": nuisance and packed(nuisance.state(), arrays),
        "dialect": model.dialect and model.dialect._asdict(),
        "has_offset": model.has_offset,
        "intercept": np.asarray(model.intercept).tolist(),
        "result": asdict(model.result),
    }
    arrays |= state.arrays
    duals = dict(model.duals)
    if model.result.duals is not None:
        duals = model.result.duals.arrays | duals
    arrays |= {f"duals/{origin}": alpha for origin, alpha in duals.items()}
    try:
        FORMAT.write(path, dumps(header), arrays)
    except OSError as error:
        raise _cannot_write(path, error) from None


def _plugins_in(spec: Spec) -> Iterator[dict[str, str | None]]:
    """Yield the kind, name and package of each plug-in within a spec."""
    for _, component in components_in(spec):
        if component.extends:
            package = PLUGINS[component.extends].packages.get(component.type)
            yield {"kind": component.extends, "name": component.type, "package": package}


# Reading.


def read(path: Path, spec: Spec | None = None) -> ModelState:
    """Read and check a model. `spec` supplies the Python objects that a saved spec cannot hold."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_CONTENT:
                raise ModelFileError(
                    f"{path}: a model may hold at most {LARGEST_CONTENT >> 30} GiB."
                )
            header = FORMAT.read_header(archive)
            arrays = {name: _floats(read_array(archive, name)) for name in array_names(archive)}
        upgrade(header)
        return _model_from(header, arrays, spec)
    except OSError as error:
        raise ModelFileError(
            f"{path}: cannot read the model: {error.strerror}. Check the path."
        ) from None
    except NewerFormatError as error:
        raise ModelFileError(
            f"{path}: the model has format {error.version}, and this convexlearn reads up to "
            f"{FORMAT.version}. Upgrade convexlearn."
        ) from None
    except SpecError as error:
        raise ModelFileError(f"{path}: {error}") from None
    except DAMAGE:
        raise ModelFileError(
            f"{path} is not a convexlearn model, or is damaged. "
            "Write one with `convexlearn solve SPEC --out MODEL`."
        ) from None


def _floats(array: np.ndarray) -> Array:
    if array.dtype.kind != "f" or array.ndim not in (1, 2):
        raise ValueError("not a vector or matrix of floats")
    return array.astype(np.float64)


def _model_from(header: dict[str, Any], arrays: dict[str, Array], spec: Spec | None) -> ModelState:
    spec = _saved_spec(header) if spec is None else _supplied_spec(header, spec)
    # The first models kept their columns' deviations as an array of their own.
    state = {"deviations": arrays.get("deviations")} | unpacked(header["features"], arrays)
    duals = {
        name.removeprefix("duals/"): array
        for name, array in arrays.items()
        if name.startswith("duals/") and array.ndim == 1
    }
    saved = SavedModel(spec, features_from(state, spec), _schema(header), header, arrays, duals)
    dialect = checked(Dialect | None, header.get("dialect"))
    predictor = _predictor(saved)
    result = _result(header, spec)
    if result.duals is not None:
        result.duals.attach(duals)
    model = ModelState(predictor, result, duals, bool(header["has_offset"]), dialect)
    if header.get("belief") is None and model.result.uncertainty is None:
        return model
    from convexlearn.uncertainty.prediction.saved import with_uncertainty_model

    return with_uncertainty_model(model, saved.section("belief"))


def _saved_spec(header: dict[str, Any]) -> Spec:
    """Return the file's own spec. Refuse one that needs a plug-in which is not installed."""
    for plugin in header.get("plugins", []):
        kind = plugin["kind"]
        name = plugin["name"]
        if PLUGINS[kind].find(name) is None:
            package = plugin["package"]
            remedy = f"Install {package!r:.80}" if package else "Pass it to `extension.register`"
            raise SpecError(f"the model needs the plug-in {kind} {name!r:.80}. {remedy}.")
    return as_spec(dict(header["spec"]))


def _supplied_spec(header: dict[str, Any], spec: Spec) -> Spec:
    """Return a user's spec as the model was fitted with it. Refuse one that predicts otherwise."""
    if spec.uncertainty is not None:
        from convexlearn.uncertainty.prediction.saved import at_saved_choices

        spec = at_saved_choices(spec, header["result"])
    if header["format_version"] < 3:
        spec = in_former_units(spec, header["spec"])
    supplied = spec.to_dict()
    for key in ("loss", "kernel", "features", "formula"):
        both = [header["spec"].get(key), supplied.get(key)]
        # Of `features`, prediction reads only the expansions from the spec.
        is_read = key != "features" or '"expand"' in dumps(both)
        if both[0] != both[1] and is_read:
            raise SpecError(f"the spec that was supplied has another {key} than the model.")
    return spec


def _schema(header: dict[str, Any]) -> OutputSchema:
    fields = {**header.get("outputs", {}), "two_classes": header["classes"]}
    schema: OutputSchema = checked(OutputSchema, fields)
    if (schema.key is None) == (schema.kind in ("tasks", "matrix")):
        raise ValueError("unknown outputs")
    classes = schema.two_classes
    if classes and (len(classes.labels) != 2 or classes.positive not in (0, 1)):
        raise ValueError("not two classes")
    return schema


def _predictor(saved: SavedModel) -> Predictor:
    predictor = predictor_for(saved).from_state(saved)
    present = {key for key in _PREDICTOR_KEYS if saved.header.get(key) is not None}
    if not present <= predictor.state().sections.keys():
        raise ValueError("the file has parts of another kind of model")
    state = saved.header.get("nuisance") and saved.section("nuisance")
    nuisance = nuisance_from(state, saved.spec, saved.schema)
    return predictor if nuisance is None else replace(predictor, nuisance=nuisance)


def _result(header: dict[str, Any], spec: Spec) -> Result:
    saved = header["result"]
    # Strict JSON has no infinity, which is what a missing figure of the certificate was.
    figures = ["objective", "violation"]
    if spec.outputs.structure is None or spec.outputs.structure.exact:
        figures.append("gap")
    infinite = {name: np.inf for name in figures if saved[name] is None}
    result: Result = checked(Result, saved | infinite)
    names = result.metrics["train"].keys()
    if any(not names <= metrics.keys() for metrics in result.metrics.values()):
        raise ValueError("the metrics differ")
    if (tuning := result.tuning) is not None:
        positions = range(len(tuning.curve))
        if tuning.chosen_index not in positions or tuning.best_index not in positions:
            raise ValueError("the choice is not on the curve")
    return result
