"""A saved model's metrics on partitioned rows. The cluster that its spec names is never asked."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.compiler.inputs.loading import check_has_target, check_offset
from convexlearn.data.memory import is_lazy
from convexlearn.data.parts import empty_parts, part_files
from convexlearn.data.paths import expand_home
from convexlearn.distributed.cluster.tasks import SerialClient
from convexlearn.distributed.rows.dataset import ReadOptions, open_dataset
from convexlearn.distributed.rows.encoded import collect_partitions
from convexlearn.distributed.rows.sources import is_read_by_workers
from convexlearn.distributed.task import encode_partition
from convexlearn.model.result import Evaluation
from convexlearn.model.state import ModelState
from convexlearn.spec.sections import Data

# Files of fewer bytes in all are read as one table, which takes one pass and not several.
JOINED_BYTES = 100_000_000


def is_evaluated_by_partition(model: ModelState, data: Any) -> bool:
    """Return whether these data are to be evaluated one partition at a time, and can be."""
    spec = model.spec
    is_linear = model.predictor.is_linear and model.uncertainty_model is None
    if not is_linear or model.schema.kind not in ("single", "classes", "shares"):
        return False
    if spec.loss.compares_rows:
        return False
    if spec.structure and (spec.structure != "sequence" or not spec.solve.on_dask):
        return False
    if is_lazy(data):
        return True
    if not is_read_by_workers(spec, data):
        return False
    files = [Path(file) for file in part_files(data) or [expand_home(data)]]
    return sum(file.stat().st_size for file in files if file.exists()) > JOINED_BYTES


def evaluate_by_partition(
    model: ModelState, given: FitArguments, stated: Data | None
) -> Evaluation:
    """Return the model's metrics on labelled rows that no process holds all of."""
    spec = model.spec
    client = _client_for(given.data)
    options = ReadOptions(spec, False, model.dialect, tuple(model.features.columns), stated)
    dataset = open_dataset(client, options, given)
    check_has_target(spec, given, dataset.prototype_table(1))
    check_offset(model.has_offset, given.offset is not None or spec.data.offset is not None)
    futures = dataset.submit(encode_partition, spec, model.schema, model.features, False)
    rows, warnings = collect_partitions(spec, model.schema, client, futures)
    return Evaluation(sum(rows.sizes), rows.metrics(model), warnings + empty_parts(given.data))


def _client_for(data: Any) -> Any:
    """Return the user's client for a Dask collection, if there is one, or else a serial one."""
    if is_lazy(data):
        with suppress(ImportError, ValueError):
            from distributed import default_client

            return default_client()
    return SerialClient()
