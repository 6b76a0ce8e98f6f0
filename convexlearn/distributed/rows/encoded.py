"""Rows as numbers, in parts that the workers hold."""

import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.task import EncodedRows
from convexlearn.data import Levels, Table
from convexlearn.data.columns import TagColumn
from convexlearn.data.labels import label_text
from convexlearn.data.places import Places
from convexlearn.distributed.cluster.connection import await_futures
from convexlearn.errors import ConvexLearnError
from convexlearn.families.structured.layouts.base import Truth
from convexlearn.model.state import ModelState
from convexlearn.quiet import ignoring_warnings
from convexlearn.spec.tables import Role


class EncodedPart(EncodedRows):
    """The rows of one part."""

    warnings: Sequence[str] = ()
    # Where they are items of a structure: their examples, which are whole, and their labels.
    places: Places | None = None
    labels: Levels | None = None

    def items(self) -> tuple[Table, Truth]:
        """What a layout takes."""
        assert self.labels is not None
        texts = np.array(list(map(label_text, self.labels.values)), object)[self.labels.codes]
        table = Table("a part", ("label",), len(texts), lambda _: TagColumn(texts.tolist()))
        table.places = self.places
        return table, Truth([Role(table, "label")], self.y)


@dataclass(frozen=True)
class Parts:
    client: Any
    # Futures of a `EncodedPart` each, with no row of weight zero. Dask can compute them anew.
    samples: list[Any]
    sizes: list[int]
    # The sum of the rows' own weights, and whether any is not one.
    total_weight: float = 0.0
    is_weighted: bool = False
    # From a part's `y` and `weight`, the weights in the loss: with those of the classes, and over
    # the divisor of all the parts.
    loss_weights: Callable[[Array, Array], Array] | None = None
    # The cluster lasts as long as this does.
    connection: Any = field(default=None, repr=False)

    def metrics(self, model: ModelState) -> dict[str, float | None]:
        """Return a model's metrics on these rows."""
        from convexlearn.distributed.metrics import metrics_over

        return metrics_over(model, self)

    def absolute_sums(self) -> Array:
        """Return the sum of sizes in each column, then the targets', weights' and offsets'."""
        return np.sum(self.each(_absolute_sums), axis=0)

    def each(self, function: Callable[..., Any], *shared: Any) -> list[Any]:
        """function(sample, *shared) for every part."""
        return gathered(self.client, submitted(self.client, function, self.samples, *shared))


class Sealed:
    """A call whose shared arguments Dask does not search for keys, and sends once in a graph."""

    def __init__(self, function: Callable[..., Any], *shared: Any) -> None:
        self._function = function
        self._shared = shared

    def __call__(self, *own: Any) -> Any:
        """Our errors are returned, since Dask would log them with a traceback."""
        for each in own:
            if isinstance(each, ConvexLearnError):
                return each
        try:
            with np.errstate(all="ignore"):
                return self._function(*own, *self._shared)
        except ConvexLearnError as error:
            return error.with_traceback(None)


def submitted(
    client: Any, function: Callable[..., Any], own: list[Any], *shared: Any, name: str = ""
) -> list[Any]:
    """Futures of function(x, *shared) for each x of `own`, which may be futures themselves."""
    key = f"{(name or function.__name__).strip('_')}-{uuid.uuid4().hex}"
    # Only what is in the graph can be computed again when a worker is lost.
    with ignoring_warnings("Sending large graph"):
        keys = [f"{key}-{j}" for j in range(len(own))]
        return list(client.map(Sealed(function, *shared), own, key=keys, pure=False))


def gathered(client: Any, futures: list[Any]) -> list[Any]:
    """The first part's error is raised, as in one file."""
    # A client without Dask has no workers to lose.
    killed = getattr(sys.modules.get("distributed"), "KilledWorker", ())
    if hasattr(client, "run_on_scheduler"):
        await_futures(client, futures)
    try:
        found = list(client.gather(futures))
    except killed:
        raise ConvexLearnError(
            "Several workers died on the same part, most likely for lack of memory. Write smaller "
            "parts, or give each worker more memory, as by fewer `solve.workers`."
        ) from None
    for each in found:
        if isinstance(each, ConvexLearnError):
            raise each
    return found


def _absolute_sums(rows: EncodedRows) -> Array:
    columns = np.asarray(abs(rows.inputs.matrix).sum(axis=0)).ravel()
    offset = np.broadcast_to(rows.offset, len(rows.weight))
    return np.append(columns, [np.abs(each).sum() for each in (rows.y, rows.weight, offset)])
