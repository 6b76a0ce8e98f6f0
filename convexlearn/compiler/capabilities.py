"""What only some families can do. Each feature that needs one asks with `isinstance`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.task import EncodedRows
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Problem, Term
from convexlearn.solvers.search import WarmStart

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart
    from convexlearn.model.kernel_expansion import KernelExpansion


@runtime_checkable
class Resumable(Protocol):
    """A family whose fit can go on from a checkpoint."""

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        """Return whatever one of its solvers offered to `Budget.keep` as named arrays."""

    def resume_from(self, arrays: Mapping[str, Array]) -> WarmStart[Any] | Array | None:
        """Return a checkpoint's arrays as a start, or on a cluster as the coefficients alone.

        None means that its routes take no start. Raise KeyError or ValueError if they do not fit.
        """


class DualView(NamedTuple):
    """The terms that a certified dual point belongs to."""

    # Where the coefficients are not written out, this is the loss alone.
    problem: Problem
    # Its penalties, as functions of its own variables at the fitted scores.
    penalties: tuple[Term, ...]
    # For a kernel under constraints: the weights' singular values, and ⟨W, −∇loss⟩.
    spectrum: tuple[Array, float] | None = None


@runtime_checkable
class HasDuals(Protocol):
    """A family whose duals say how much each row and constraint holds the fit."""

    def dual_view(self, outcome: SolveResult) -> DualView | None:
        """Return the terms that the outcome's duals belong to, or None if they cannot be read."""


@runtime_checkable
class Resamplable(Protocol):
    """A family that can be posed on a resample of its rows, with the features as they are."""

    def on_rows(self, training: Dataset, sample: EncodedRows) -> CompiledTask:
        """Return the task on other rows."""

    def design_and_coefficients(self, model: ModelState) -> tuple[Any, Array]:
        """Return the training rows' design matrix, and the model's coefficients on its columns."""


class CurvatureTerms(NamedTuple):
    """What can be said of an objective's derivatives before it is solved."""

    # The terms whose derivatives will be taken. Under a kernel, this is the loss alone.
    problem: Problem
    # Why their curvature would give no posterior, as a phrase that follows a method's name.
    why_no_posterior: str | None = None


class KernelFeatures(NamedTuple):
    """Explicit features for a kernel: its values with some training rows, times `whitening`."""

    expansion: KernelExpansion
    whitening: Array
    # For each output, the prior variance of a weight, which is the inverse of the strength.
    prior: Array


class LocalForm(NamedTuple):
    """A fitted model as the minimiser of a problem whose coefficients are all written out."""

    # Its `coordinates` lead from the problem's variables to coefficients.
    task: CompiledTask
    problem: Problem
    minimiser: Array
    # One for each of the problem's penalties.
    duals: list[Array]
    # A row for each direction that changes no prediction, where the terms do not show these.
    idle_directions: Array | None = None
    kernel_features: KernelFeatures | None = None


@runtime_checkable
class HasCurvature(Protocol):
    """A family whose objective can be differentiated at a fit, for posteriors and their like."""

    def curvature_terms(self) -> CurvatureTerms:
        """Return what decides, before the solve, which uncertainty methods apply."""

    def local_form(self, model: ModelState, max_coefficients: int) -> LocalForm:
        """Return the objective around this model.

        Raise a SpecError if only the fit shows that this takes over `max_coefficients`.
        """


@runtime_checkable
class HasCharts(Protocol):
    """A family with charts for the report that need its problem as well as its predictor."""

    def charts(self, model: ModelState) -> list[Chart]:
        """Return the charts of a model that was fitted to this task."""
