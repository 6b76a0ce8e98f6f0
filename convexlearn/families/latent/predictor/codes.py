"""A dictionary with the training rows' codes on it, and the predictor that encodes new rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.data import Table
from convexlearn.families.latent.predictor.cells import cells_in, in_own_units
from convexlearn.families.latent.predictor.common import by_feature, corner_table, saved_fields
from convexlearn.families.latent.problem.cell_losses import CellLoss, SeparableLoss, cell_loss
from convexlearn.families.latent.problem.divergences import values_of
from convexlearn.families.latent.solvers.coding import ridge_codes, sparse_code
from convexlearn.losses.base import Loss
from convexlearn.model.capabilities import Reconstructor
from convexlearn.model.metrics import defined
from convexlearn.model.predictor import Headline, ModelSize, Predictor
from convexlearn.model.result import Result
from convexlearn.model.saved import PredictorState, SavedModel
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs, ScoredRows
from convexlearn.model.tables import MAX_OUTPUTS, SummaryTable, TableOptions, rank_notes
from convexlearn.penalties.entrywise import L1
from convexlearn.spec.latent import loss_on_features
from convexlearn.spec.spec import Spec

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart


def has_l1_codes(spec: Spec) -> bool:
    """Return whether the codes are sparse. Otherwise the trace norm makes them few."""
    return isinstance(spec.regularizer[0], L1)


@dataclass(frozen=True)
class FittedCodes:
    """The factorisation that a fit found. The fields' names are keys of the model file."""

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
    def n_features(self) -> int:
        return len(self.intercept) - len(self.scale)

    def check(self, spec: Spec, schema: OutputSchema, n_features: int) -> None:
        """Raise ValueError unless the fields suit this spec, its outputs and its features."""
        n_rows, n_atoms = self.codes.shape
        n_outputs = 0 if schema.kind == "codes" else schema.n_outputs
        width = n_features + n_outputs
        rank = len(self.spectrum) if has_l1_codes(spec) else n_atoms
        expected_shapes = [
            (self.rows, (n_rows,)),
            (self.offset, (n_rows,)),
            (self.dictionary, (n_atoms, width)),
            (self.intercept, (width,)),
            (self.scale, (n_outputs,)),
            (self.spectrum, (rank,)),
        ]
        if any(array.shape != shape for array, shape in expected_shapes):
            raise ValueError("the codes do not match the dictionary")
        if not (self.strength > 0 and np.all(self.spectrum > 0)):
            raise ValueError("sizes are positive")

    def encode(self, spec: Spec, cells: Array, offset: Entrywise) -> Array:
        """Return the best codes for new rows, with the dictionary held fixed."""
        loss = loss_on_features(spec)
        atoms = self.dictionary[:, : self.n_features]
        intercepts = self.intercept[None, : self.n_features]
        # In a transduction, the offset belongs to the outputs.
        if np.ndim(offset) and not len(self.scale):
            intercepts = intercepts + np.reshape(offset, (-1, 1))
        if not has_l1_codes(spec):

            def loss_of(rows: Indices) -> CellLoss:
                return cell_loss(loss, cells[rows], np.ones((len(rows), 1)))

            return ridge_codes(
                loss_of, len(cells), atoms, intercepts, self.strength / self.spectrum
            )
        codes = np.zeros((len(cells), len(atoms)))
        intercepts = np.broadcast_to(intercepts, cells.shape)
        for code, row, intercept in zip(codes, cells, intercepts, strict=True):
            observed = ~np.isnan(row)
            if observed.any():
                row_loss = SeparableLoss(loss, row[None, observed], np.ones((1, 1)), 0.0, False)
                code[:] = sparse_code(
                    row_loss, atoms[:, observed], intercept[observed], self.strength
                )
        return codes

    def feature_scores(self, codes: Array, offset: Entrywise) -> Array:
        """Return the scores that reconstruct the features from these codes."""
        features = slice(self.n_features)
        scores = codes @ self.dictionary[:, features] + self.intercept[features]
        if len(self.scale) or not np.any(offset):
            return scores
        return (scores.T + offset).T

    def output_scores(self, schema: OutputSchema, codes: Array, offset: Entrywise) -> Array:
        """Return the scores that the spec's loss is on, from these codes."""
        if schema.kind == "codes":
            return self.feature_scores(codes, offset)
        outputs = slice(self.n_features, None)
        scores = codes @ self.dictionary[:, outputs] + self.intercept[outputs]
        scores = ((scores * self.scale).T + offset).T
        return scores[:, 0] if schema.kind == "single" else scores


@dataclass(frozen=True, eq=False)
class CodesPredictor(Reconstructor):
    """Gives a row its codes, or in a transduction the targets that those reconstruct."""

    # Its intercept is the predictor's.
    fitted: FittedCodes

    @property
    def _is_transductive(self) -> bool:
        return self.schema.kind != "codes"

    @property
    def predicts_in_parts(self) -> bool:
        return False

    def inputs(self, table: Table) -> Inputs:
        return Inputs(cells_in(self.spec, self.features, table, self.fitted.gappy))

    def scores_at(self, inputs: Inputs, offset: Entrywise) -> Array:
        codes = self.fitted.encode(self.spec, inputs.matrix, offset)
        return self.fitted.output_scores(self.schema, codes, offset)

    def training_scores(self, inputs: Inputs, offset: Entrywise) -> Array:
        if self._is_transductive:
            return self.scores_at(inputs, offset)
        return self.fitted.feature_scores(self.fitted.codes, offset)

    def decision_scores(self, inputs: Inputs, offset: Entrywise) -> Array:
        """Return all the codes, unless they are a way to targets."""
        if self._is_transductive:
            return self.scores_at(inputs, offset)
        return self.fitted.encode(self.spec, inputs.matrix, offset)

    def predictions(self, scores: Array) -> np.ndarray:
        """Return as many codes as the spec asks for, with zeros for any that the fit lacks."""
        if self._is_transductive:
            return super().predictions(scores)
        count = self.schema.n_outputs
        n_lacking = max(count - scores.shape[1], 0)
        return np.pad(scores[:, :count], [(0, 0), (0, n_lacking)])

    def measure(self, rows: ScoredRows) -> dict[str, float | None]:
        if self._is_transductive:
            return super().measure(rows)
        with np.errstate(all="ignore"):
            metrics = _reconstruction_metrics(self.spec.loss, rows.scores, rows.y, rows.weight)
        return defined(metrics)

    def reconstruct(self, inputs: Inputs, offset: Entrywise) -> Array:
        with np.errstate(all="ignore"):
            codes = self.fitted.encode(self.spec, inputs.matrix, offset)
            scores = self.fitted.feature_scores(codes, offset)
        return self._feature_values(scores)

    def reconstruct_training(self) -> Array:
        fitted = self.fitted
        return self._feature_values(fitted.feature_scores(fitted.codes, fitted.offset))

    def _feature_values(self, scores: Array) -> Array:
        return in_own_units(self.features, values_of(loss_on_features(self.spec), scores))

    def labels(self) -> np.ndarray | None:
        """Return a transduction's targets in the completed matrix."""
        if not self._is_transductive:
            return None
        fitted = self.fitted
        return self.predictions(fitted.output_scores(self.schema, fitted.codes, fitted.offset))

    # Parameters.

    def attribute(self, name: str) -> Any:
        match name:
            case "rows":
                return self.fitted.rows
            case "codes":
                return self.fitted.codes
            case "dictionary":
                return self.fitted.dictionary
            case "labels":
                return self.labels()
        return super().attribute(name)

    def edited(self, coef: Array | None, intercept: Entrywise, is_optimal: bool) -> Predictor:
        fitted = replace(self.fitted, intercept=np.asarray(intercept))
        return replace(self, intercept=intercept, fitted=fitted)

    @property
    def intercept_names(self) -> list[str]:
        """The names of the dictionary's columns."""
        if not self._is_transductive:
            return self.features.names
        targets = [f"target {text}" for text in self.schema.texts]
        return self.features.names + (targets or ["(target)"])

    def singular_values(self) -> Array:
        return self.fitted.spectrum

    # Describing.

    def size(self) -> ModelSize:
        return ModelSize("rank", len(self.fitted.spectrum))

    def tables(self, options: TableOptions) -> list[SummaryTable]:
        fitted = self.fitted
        atoms = fitted.dictionary
        heading = ["Dictionary", *(f"atom {k + 1}" for k in range(len(atoms)))]
        notes = [f"{len(atoms):,} atom(s) for {len(fitted.rows):,} rows."]
        if fitted.label_weight is not None:
            notes.append(
                f"Labels have weight {fitted.label_weight:.4g}, scale {fitted.label_scale:.4g}."
            )
        importance = np.linalg.norm(atoms[:MAX_OUTPUTS], axis=0)
        table = corner_table([heading], self.intercept_names, atoms, importance, notes)
        return [table.with_notes(rank_notes(fitted.spectrum))]

    def json_entries(self, is_optimal: bool) -> dict[str, Any]:
        fitted = self.fitted
        entries = super().json_entries(is_optimal)
        if (labels := self.labels()) is not None:
            entries["rows"] = fitted.rows.tolist()
            entries["labels"] = labels.tolist()
        entries["dictionary"] = by_feature(self.intercept_names, fitted.dictionary)
        if fitted.label_weight is not None:
            entries["label_weight"] = fitted.label_weight
            entries["label_scale"] = fitted.label_scale
        return entries

    def headline(self, result: Result, n_rows: int) -> Headline:
        return Headline("Rank", f"{len(self.fitted.spectrum):,}", "Patterns that the columns share")

    def charts(self) -> "list[Chart]":
        from convexlearn.families.latent.predictor import charts

        fitted = self.fitted
        if not len(fitted.dictionary):
            return []
        return [
            charts.reconstruction_spectrum(fitted.spectrum),
            charts.codes_in_the_plane(fitted.codes, self.labels(), self.schema.classes),
            charts.dictionary_heatmap(fitted.dictionary, self.intercept_names),
        ]

    # Saving.

    def state(self) -> PredictorState:
        return PredictorState({"coef": np.zeros(0)}, {"latent": vars(self.fitted)})

    @classmethod
    def from_state(cls, saved: SavedModel) -> "CodesPredictor":
        fitted = FittedCodes(**saved_fields(saved, FittedCodes))
        if not set(fitted.gappy) <= set(saved.features.columns):
            raise ValueError("the gaps are in no column")
        fitted.check(saved.spec, saved.schema, len(saved.features.names))
        return cls(saved.spec, saved.features, saved.schema, fitted.intercept, fitted)


def _reconstruction_metrics(
    loss: Loss, scores: Array, cells: Array, weight: Array
) -> dict[str, Any]:
    """Return the metrics over the cells that are there. r2 measures from each column's mean."""
    gaps = np.isnan(cells)
    actual = np.maximum(cells, 0.0) if loss.classifies else cells

    def column_sums(values: Array) -> Array:
        return weight @ (np.where(gaps, 0.0, values) if gaps.any() else values)

    counts = weight @ ~gaps
    total = counts.sum()
    means = column_sums(actual) / np.maximum(counts, 1e-300)
    errors = values_of(loss, scores) - actual
    squared_error = column_sums(errors**2).sum()
    return {
        "r2": 1 - squared_error / column_sums((actual - means) ** 2).sum(),
        "rmse": np.sqrt(squared_error / total),
        "mae": column_sums(np.abs(errors)).sum() / total,
        "loss": cell_loss(loss, cells, weight[:, None]).value(scores) / total,
    }
