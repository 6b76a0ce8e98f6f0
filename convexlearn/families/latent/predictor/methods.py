"""What a model offers whose outputs are codes or clusters, or that is transductive."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Table
from convexlearn.errors import ConvexLearnWarning, SpecError
from convexlearn.families.latent.predictor.cells import in_own_units
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.predictor.codes import Codes
from convexlearn.families.latent.problem.divergences import values_of
from convexlearn.spec.latent import loss_on_features

if TYPE_CHECKING:
    from convexlearn.model.state import ModelState


def labels_of(record: ModelState) -> np.ndarray | None:
    if isinstance(own := record.latent, Codes) and record.schema.kind != "codes":
        return record.predictions(own.of_outputs(record.schema, own.codes, own.offset))
    return own.labels if isinstance(own, Clusters) else None


def centres_of(record: ModelState) -> Array | None:
    if not isinstance(own := record.latent, Clusters) or record.machine:
        return None
    return in_own_units(record.features, values_of(record.spec.loss, own.centres))


def reconstruction(record: ModelState, table: Table | None, offset: Any = None) -> Array:
    if not isinstance(own := record.latent, Codes):
        raise SpecError(
            "This model reconstructs nothing. That needs `outputs.type: codes`, or "
            "`outputs.transductive: true`."
        )
    if table is None:
        scores = own.of_features(own.codes, own.offset)
    else:
        cells = record.inputs(table).matrix
        offsets = record.offsets(table, offset)
        with np.errstate(all="ignore"):
            scores = own.of_features(own.encode(record.spec, cells, offsets), offsets)
    return in_own_units(record.features, values_of(loss_on_features(record.spec), scores))


class LatentMethods:
    """Each property is None for a model that has no such thing."""

    _record: ModelState

    def _current(self) -> ModelState:
        raise NotImplementedError

    @property
    def rows(self) -> Indices | None:
        """The positions in the data of the rows that `codes` and `labels` are for."""
        return self._record.latent.rows if self._record.latent else None

    @property
    def codes(self) -> Array | None:
        """Those of the training rows, of shape (rows, atoms)."""
        return own.codes if isinstance(own := self._record.latent, Codes) else None

    @property
    def dictionary(self) -> Array | None:
        """Atoms of length one, of shape (atoms, features). A transduction's outputs come last."""
        return own.dictionary if isinstance(own := self._record.latent, Codes) else None

    @property
    def labels(self) -> np.ndarray | None:
        """The training rows' clusters, or their targets in the completed matrix."""
        return labels_of(self._current())

    @property
    def centres(self) -> Array | None:
        """In the columns' own units, of shape (clusters, features). A kernel gives none."""
        return centres_of(self._record)

    @property
    def exemplars(self) -> Indices | None:
        """The position in the data of each cluster's exemplar."""
        return own.exemplars if isinstance(own := self._record.latent, Clusters) else None

    def reconstruct(self, data: Any = None, *, offset: Any = None) -> Array:
        """The features of these rows from their codes, in the columns' own units and with no gaps.
        Without `data`, those of the training rows."""
        table = None if data is None else self._record.open(data)
        found = reconstruction(self._current(), table, offset)
        for warning in table.warnings if table else ():
            warnings.warn(warning, ConvexLearnWarning, stacklevel=2)
        return found
