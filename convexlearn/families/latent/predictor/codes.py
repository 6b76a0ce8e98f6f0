"""A dictionary, the training rows' codes on it, and the way to those of new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.families.latent.problem.cell_losses import CellLoss, SeparableLoss, cell_loss
from convexlearn.families.latent.problem.divergences import values_of
from convexlearn.families.latent.solvers.coding import ridge_codes, sparse_code
from convexlearn.losses.base import Loss
from convexlearn.model.schema import OutputSchema
from convexlearn.penalties.entrywise import L1
from convexlearn.spec.latent import loss_on_features
from convexlearn.spec.spec import Spec


def has_l1_codes(spec: Spec) -> bool:
    return isinstance(spec.regularizer[0], L1)


@dataclass(frozen=True)
class Codes:
    # The positions in the data of the rows that took part, and their offsets.
    rows: Indices
    offset: Array
    codes: Array
    # A row for each atom. Its columns are the features, and then any outputs of a transduction.
    dictionary: Array
    intercept: Array
    # The singular values of √weight·codes·dictionary.
    spectrum: Array
    # β, beside a loss that is summed.
    strength: float
    # The columns whose gaps are left out of the loss.
    gappy: list[str]
    # What turns the last columns into the scores of the outputs.
    scale: Array
    label_weight: float | None
    label_scale: float

    @property
    def width(self) -> int:
        """How many features there are."""
        return len(self.intercept) - len(self.scale)

    def check(self, spec: Spec, schema: OutputSchema, width: int) -> None:
        (n, k) = self.codes.shape
        outputs = schema.n_outputs * (schema.kind != "codes")
        arrays = self.rows, self.offset, self.dictionary, self.intercept, self.scale, self.spectrum
        rank = len(self.spectrum) if has_l1_codes(spec) else k
        shapes = [(n,), (n,), (k, width + outputs), (width + outputs,), (outputs,), (rank,)]
        if [each.shape for each in arrays] != shapes:
            raise ValueError("the codes do not match the dictionary")
        if not (self.strength > 0 and np.all(self.spectrum > 0)):
            raise ValueError("sizes are positive")

    def encode(self, spec: Spec, cells: Array, offset: Entrywise) -> Array:
        loss = loss_on_features(spec)
        atoms = self.dictionary[:, : self.width]
        level = self.intercept[None, : self.width]
        if np.ndim(offset) and not len(self.scale):
            level = level + np.reshape(offset, (-1, 1))
        if not has_l1_codes(spec):

            def of(rows: Indices) -> CellLoss:
                return cell_loss(loss, cells[rows], np.ones((len(rows), 1)))

            return ridge_codes(of, len(cells), atoms, level, self.strength / self.spectrum)
        codes = np.zeros((len(cells), len(atoms)))
        for code, row, its in zip(codes, cells, np.broadcast_to(level, cells.shape), strict=True):
            if (seen := ~np.isnan(row)).any():
                own = SeparableLoss(loss, row[None, seen], np.ones((1, 1)), 0.0, False)
                code[:] = sparse_code(own, atoms[:, seen], its[seen], self.strength)
        return codes

    def of_features(self, codes: Array, offset: Entrywise) -> Array:
        """The scores that reconstruct them."""
        scores = codes @ self.dictionary[:, : self.width] + self.intercept[: self.width]
        return scores if len(self.scale) or not np.any(offset) else (scores.T + offset).T

    def of_outputs(self, schema: OutputSchema, codes: Array, offset: Entrywise) -> Array:
        """The scores that the spec's loss is on."""
        if schema.kind == "codes":
            return self.of_features(codes, offset)
        scores = codes @ self.dictionary[:, self.width :] + self.intercept[self.width :]
        scores = ((scores * self.scale).T + offset).T
        return scores[:, 0] if schema.kind == "single" else scores

    def scores(self, spec: Spec, schema: OutputSchema, cells: Array, offset: Entrywise) -> Array:
        return self.of_outputs(schema, self.encode(spec, cells, offset), offset)


def of_reconstruction(loss: Loss, scores: Array, cells: Array, weight: Array) -> dict[str, Any]:
    """Metrics over the cells that are there. r2 measures from each column's mean."""
    gaps = np.isnan(cells)
    own = cell_loss(loss, cells, weight[:, None])
    actual = np.maximum(cells, 0.0) if loss.classifies else cells

    def sums(values: Array) -> Array:
        return weight @ (np.where(gaps, 0.0, values) if gaps.any() else values)

    counts = weight @ ~gaps
    error = values_of(loss, scores) - actual
    spread = sums((actual - sums(actual) / np.maximum(counts, 1e-300)) ** 2).sum()
    squares = sums(error**2).sum()
    total = counts.sum()
    return {
        "r2": 1 - squares / spread,
        "rmse": np.sqrt(squares / total),
        "mae": sums(np.abs(error)).sum() / total,
        "loss": own.value(scores) / total,
    }
