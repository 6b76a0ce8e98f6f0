"""Everything that a fit leaves behind, and what follows from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.data import Table
from convexlearn.data.options import Dialect
from convexlearn.errors import DataError
from convexlearn.families.latent.predictor.cells import cells_in
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.predictor.codes import Codes
from convexlearn.families.structured.layouts.base import Decoded, StructureLayout
from convexlearn.features.factors import Factors
from convexlearn.features.fitted import Features, Unexpanded
from convexlearn.functions.smooth import sigmoid
from convexlearn.kernels.combined import MultipleKernel
from convexlearn.losses.multiclass import Softmax
from convexlearn.memory import shortage
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.result import Result
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs, inputs_of, scores_of
from convexlearn.penalties.bounds import Bounds
from convexlearn.penalties.selection import KernelSelection
from convexlearn.spec.arrangement import arranged, groups_in
from convexlearn.spec.sections import Data
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import open_table, role
from convexlearn.uncertainty.prediction.base import UncertaintyModel

# Singular values below this fraction of the largest do not count towards the rank.
_NEGLIGIBLE = 1e-7
# A prediction holds each score, and two more numbers on the way to its probability.
_BYTES_PER_SCORE = 24.0
# The share of the largest coefficient to which an optimal fit has found the others.
_SOLVED = 1e-6


class Structured(NamedTuple):
    """What turns the rows' scores into whole outputs."""

    layout: StructureLayout
    shared: Array
    # For a user's own structure, the outputs of the dual point.
    seen: list[Any] | None = None

    def decode(self, table: Table, scores: Array) -> Decoded:
        return self.layout.decode(table, scores, self.shared)

    def named(self) -> dict[str, Any]:
        return self.layout.named(self.shared)


@dataclass(frozen=True)
class ModelState:
    spec: Spec
    features: Features
    schema: OutputSchema
    has_offset: bool
    # A vector, or a matrix with a row for each feature and a column for each output.
    coef: Array | Factors
    intercept: Entrywise
    # The dual point behind the lower bound, by the spec's keys, and the arrays of `result.duals`.
    duals: dict[str, Array]
    result: Result
    # With a nonlinear kernel, `coef` has a row for each of its support vectors instead.
    machine: KernelExpansion | None = None
    structured: Structured | None = None
    # How the training file was written.
    dialect: Dialect | None = None
    uncertainty_model: UncertaintyModel | None = None
    # What stands for `coef` where the features themselves are modelled, unless there is a kernel.
    latent: Codes | Clusters | None = None

    def __post_init__(self) -> None:
        if self.result.duals is not None:
            self.result.duals.attach(self.duals)

    def inputs(self, table: Table) -> Inputs:
        if self.latent is not None and self.machine is None:
            gappy = self.latent.gappy if isinstance(self.latent, Codes) else ()
            return Inputs(cells_in(self.spec, self.features, table, gappy))
        return inputs_of(
            self.features, self.schema, table, self.machine.kernel if self.machine else None
        )

    def design(self, rows: Any) -> Any:
        """What `coef` is multiplied by, for the matrix of some inputs."""
        if isinstance(rows, Unexpanded):
            return Unexpanded(self.features, rows.inputs)
        return rows if self.machine is None else self.machine.pairs(rows)

    def scores_at(self, inputs: Inputs, offset: Entrywise) -> Array:
        """Those that the loss is on."""
        if self.latent is not None and self.machine is None:
            return self.latent.scores(self.spec, self.schema, inputs.matrix, offset)
        inputs = inputs._replace(matrix=self.design(inputs.matrix))
        return scores_of(self.schema, inputs, self.coef, self.intercept, offset)

    def offsets(self, table: Table, offset: Any = None) -> Entrywise:
        column = role(table, offset, self.spec.data.offset, "offset")
        if column is None and self.has_offset:
            raise DataError("The model was fitted with an offset. Pass `offset=` for these rows.")
        return 0.0 if column is None else column.numbers()

    def scores(self, table: Table, offset: Any = None) -> Array:
        """Those that predictions follow from, which for codes are all the codes."""
        self._require_room(table)
        inputs = self.inputs(table)
        offsets = self.offsets(table, offset)
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(self.latent, Codes) and self.schema.kind == "codes":
                scores = self.latent.encode(self.spec, inputs.matrix, offsets)
            else:
                scores = self.scores_at(inputs, offsets)
        if len(lost := np.nonzero(np.isnan(scores))[0]):
            raise DataError(
                f"{table.where(int(lost[0]))}: its values are so large that the score overflows. "
                "Correct or remove the row."
            )
        return scores

    def _require_room(self, table: Table) -> None:
        count = self.schema.n_outputs if self.schema.key is None else 1
        if lack := shortage(_BYTES_PER_SCORE * count * table.n_rows):
            raise DataError(
                f"{table.source}: {count:,} scores for each of {table.n_rows:,} rows would take "
                f"{lack}. Predict the rows in batches, or from a folder of parts."
            )

    def open(self, data: Any, groups: Any = None, stated: Data | None = None) -> Table:
        """Rows to predict, perhaps with keys that are `stated` for their file."""
        table = open_table(
            self.spec, data, self.features.columns, dialect=self.dialect, stated=stated
        )
        return arranged(self.spec, table, groups_in(self.spec, table, groups))

    def decode(self, table: Table, scores: Array) -> Decoded:
        """The predictions, and any probabilities."""
        if self.structured is None:
            plain = Decoded(self.predictions(scores), self.probabilities(scores))
        else:
            with parallel.team():
                plain = self.structured.decode(table, scores)
        return (
            self.uncertainty_model.decoded(self, table, scores, plain)
            if self.uncertainty_model
            else plain
        )

    def predicted(self, table: Table, scores: Array) -> np.ndarray:
        """The predictions of `decode`, without the cost of its probabilities."""
        if self.uncertainty_model is not None:
            return self.decode(table, scores).predictions
        if self.structured is None:
            return self.predictions(scores)
        with parallel.team():
            return self.structured.layout.predictions(table, scores, self.structured.shared)

    def chances(self, table: Table, scores: Array) -> Array | None:
        """And the reverse."""
        if self.uncertainty_model is not None or self.structured is None:
            return self.decode(table, scores).chances
        with parallel.team():
            return self.structured.layout.chances(table, scores, self.structured.shared)

    def predictions(self, scores: Array) -> np.ndarray:
        schema = self.schema
        loss = self.spec.loss
        if schema.kind == "codes":
            lacking = max(schema.n_outputs - scores.shape[1], 0)
            return np.pad(scores[:, : schema.n_outputs], [(0, 0), (0, lacking)])
        if schema.kind in ("classes", "clusters"):
            return np.array(schema.names)[scores.argmax(axis=1)]
        if schema.two_classes is not None:
            return np.array(schema.two_classes.negative_and_positive())[(scores > 0).astype(int)]
        shares = self.probabilities(scores)
        return loss.mean(scores) if shares is None else shares

    def probabilities(self, scores: Array) -> Array | None:
        """A column for each class, or for many labels that of each one's positive class."""
        schema = self.schema
        loss = self.spec.loss
        if isinstance(self.latent, Clusters) and self.latent.temperature is not None:
            return Softmax().class_probabilities(scores)
        log_odds = loss.log_odds(scores)
        if schema.kind in ("classes", "shares"):
            if loss.across_classes != "never" or log_odds is None:
                return loss.class_probabilities(scores)
            # Each class against the rest: its sigmoid, over the sum of all.
            logs = -np.logaddexp(0.0, -log_odds)
            return Softmax().class_probabilities(logs)
        if schema.two_classes is None or log_odds is None:
            return None
        if schema.kind == "targets":
            return sigmoid(log_odds)
        signs = (-1, 1) if schema.two_classes.positive == 1 else (1, -1)
        return np.column_stack([sigmoid(sign * log_odds) for sign in signs])

    def dense_coef(self) -> Array:
        return self.coef.dense() if isinstance(self.coef, Factors) else self.coef

    def stated_coef(self) -> Array:
        """Return the coefficients of the features as they are named, out of any working basis."""
        coef = self.dense_coef()
        return coef if self.machine or self.latent else self.features.stated(coef)

    def standardized_coef(self) -> Array | None:
        deviations = self.features.deviations
        if deviations is None or self.machine or self.latent:
            return None
        return (self.stated_coef().T * deviations).T

    def in_own_units(self) -> tuple[Array, Entrywise]:
        """The coefficients and the intercept as they are reported."""
        change = self.features.change_of_units()
        coef = self.dense_coef()
        if change is None or self.machine or self.latent:
            return coef, self.intercept
        reported = self._within_bounds(self.features.stated(coef, in_own_units=True), change.matrix)
        return reported, self.intercept + change.constant @ coef

    def _within_bounds(self, reported: Array, change: SparseMatrix) -> Array:
        """Return them on any bound that they pass only by the error of a change of basis."""
        if self.result.status != "optimal":
            return reported
        error = _SOLVED * abs(change).sum(axis=1) * np.abs(self.dense_coef()).max(initial=0.0)
        found = reported.copy()
        for bounds in (each for each in self.spec.constraints if isinstance(each, Bounds)):
            columns, lower, upper = bounds.box(self.features)
            outside = found[columns].T
            inside = np.clip(outside, lower, upper)
            found[columns] = np.where(abs(inside - outside) <= error[columns], inside, outside).T
        return found

    def kernel_weights(self) -> Array | None:
        kernel = self.spec.kernel
        seen = self.standardized_coef()
        if self.machine is not None or not isinstance(kernel, MultipleKernel):
            return self.machine.weights if self.machine else None
        strength = sum((each.entrywise() or (0, 0))[1] for each in self.spec.regularizer)
        lines = (self.dense_coef() if seen is None else seen).reshape(len(self.features.names), -1)
        return KernelSelection(strength, kernel.selection).weights(np.linalg.norm(lines, axis=1))

    def singular_values(self) -> Array | None:
        """Those of W that count, as the regularizers see it; None if no norm lowers its rank."""
        if self.latent is not None:
            return self.latent.spectrum if isinstance(self.latent, Codes) else None
        balls = [getattr(constraint, "norm", None) for constraint in self.spec.constraints]
        lowering = any(getattr(n, "lowers_rank", False) for n in [*self.spec.regularizer, *balls])
        if self.schema.kind == "single" or not lowering:
            return None
        if isinstance(self.coef, Factors):
            values = self.coef.svd()[1]
        elif self.machine is not None:
            values = self.machine.spectrum
        else:
            seen = self.standardized_coef()
            values = np.asarray(
                np.linalg.svdvals(self.stated_coef() if seen is None else seen), float
            )
        return values[values > _NEGLIGIBLE * values.max(initial=0.0)]

    def selected(self) -> list[str]:
        """The features that some output uses."""
        rows = self.coef.left if isinstance(self.coef, Factors) else self.stated_coef()
        return [self.features.names[j] for j in np.flatnonzero(rows.any(axis=1))]
