"""A task: a spec with its rows and fitted features, before any problem is posed on them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Protocol

from convexlearn.arrays import Array, Entrywise
from convexlearn.compiler.inputs.examples import Dataset
from convexlearn.compiler.inputs.footprint import bytes_to_fit
from convexlearn.expansions.base import Learner
from convexlearn.features.fitted import Features
from convexlearn.kernels.base import Kernel
from convexlearn.model.result import Tuning
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import Spec


class EncodedRows(NamedTuple):
    """Rows as numbers."""

    inputs: Inputs
    y: Array
    weight: Array
    offset: Entrywise


class DistributedRows(Protocol):
    """Rows that the workers of a cluster hold."""

    @property
    def sizes(self) -> list[int]:
        """The number of rows in each part."""

    @property
    def total_weight(self) -> float: ...

    @property
    def is_weighted(self) -> bool: ...

    def metrics(self, model: ModelState) -> dict[str, float | None]:
        """Return a model's metrics on these rows."""

    def absolute_sums(self) -> Array:
        """Return the sum of sizes in each column, then the targets', weights' and offsets'."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """What every family of problems is posed on."""

    spec: Spec
    features: Features
    schema: OutputSchema
    training: Dataset
    test: Dataset | None
    # The rows as numbers: "train", and "test" where there are test rows.
    samples: dict[str, EncodedRows]
    warnings: list[str]
    timings: dict[str, float]
    # A nonlinear kernel, if the features are mapped through one.
    kernel: Kernel | None = None
    # What supplies further features on demand, if they are not all written out.
    learner: Learner | None = None
    # How its parameters were chosen.
    tuning: Tuning | None = None
    # On a cluster, these stand for `samples`, and `training` may have no values.
    distributed_rows: Mapping[str, DistributedRows] | None = None

    def task_fields(self) -> dict[str, Any]:
        """Return the fields above by name, from which to build a family's task."""
        return {field.name: getattr(self, field.name) for field in fields(Task)}

    def without_problem(self) -> "Task":
        """Return the spec and the data alone, on which another problem can be posed."""
        return Task(**self.task_fields())

    def bytes_for_outputs(self) -> float:
        """Return about what a fit takes for its many outputs, if it has them in this process."""
        if self.distributed_rows is not None:
            return 0.0
        schema = self.schema
        n_rows = self.training.table.n_rows
        width = len(self.features.names) if self.kernel is None else 0
        return bytes_to_fit(self.spec, schema.kind, schema.n_outputs, n_rows, n_features=width)
