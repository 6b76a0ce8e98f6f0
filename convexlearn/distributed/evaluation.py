"""A saved model's metrics on rows in parts. The cluster that its spec names is never asked."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from convexlearn.compiler.inputs.dataset import FitArguments, check_has_target, check_offset
from convexlearn.data.memory import is_lazy
from convexlearn.data.parts import empty_parts, part_files
from convexlearn.data.paths import expand_home
from convexlearn.distributed.metrics import metrics_over
from convexlearn.distributed.rows.dataset import Reading, rows_of
from convexlearn.distributed.rows.sources import is_read_by_workers
from convexlearn.distributed.task import parts_of, sampled
from convexlearn.model.result import Evaluation
from convexlearn.model.state import ModelState
from convexlearn.spec.sections import Data

# Files of fewer bytes in all are read as one table, which takes one pass and not several.
JOINED_BYTES = 100_000_000


def is_evaluated_by_partition(record: ModelState, data: Any) -> bool:
    spec = record.spec
    is_linear = not (record.machine or record.latent or record.uncertainty_model)
    if not is_linear or record.schema.kind not in ("single", "classes", "shares"):
        return False
    if spec.structure and (spec.structure != "sequence" or not spec.solve.on_dask):
        return False
    if is_lazy(data) or not is_read_by_workers(spec, data):
        return is_lazy(data)
    files = part_files(data) or [expand_home(data)]
    return sum(Path(file).stat().st_size for file in files if Path(file).exists()) > JOINED_BYTES


def evaluate_by_partition(
    record: ModelState, given: FitArguments, stated: Data | None
) -> Evaluation:
    spec = record.spec
    schema = record.schema
    client = _client(given.data)
    reading = Reading(spec, False, record.dialect, tuple(record.features.columns), stated)
    rows = rows_of(client, reading, given)
    check_has_target(spec, given, rows.outline(1))
    check_offset(record.has_offset, given.offset is not None or spec.data.offset is not None)
    samples = rows.futures(sampled, spec, schema, record.features, False)
    parts, warnings = parts_of(spec, schema, client, samples)
    warnings += empty_parts(given.data)
    return Evaluation(sum(parts.sizes), metrics_over(record, parts), warnings)


def _client(data: Any) -> Any:
    """The user's own, for a collection."""
    if is_lazy(data):
        with suppress(ImportError, ValueError):
            from distributed import default_client

            return default_client()
    return Serial()


class _Later:
    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function = function
        self._arguments = arguments

    def result(self) -> Any:
        return self._function(*map(_resolved, self._arguments))


def _resolved(value: Any) -> Any:
    if type(value) is list:
        return list(map(_resolved, value))
    return value.result() if isinstance(value, _Later) else value


class Serial:
    """A client with no workers. A future is computed here when it is asked for, and not kept."""

    def map(self, function: Callable[..., Any], own: list[Any], **_: Any) -> list[_Later]:
        return [_Later(function, each) for each in own]

    def compute(self, delayed: list[Any]) -> list[_Later]:
        return [_Later(each.compute) for each in delayed]

    def gather(self, futures: list[_Later]) -> list[Any]:
        return [future.result() for future in futures]

    def scheduler_info(self) -> dict[str, Any]:
        return {"workers": {}}
