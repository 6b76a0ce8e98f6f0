"""The functions that `convexlearn` exports."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convexlearn.checkpoints.checkpointer import EVERY, Checkpointer
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.errors import ConvexLearnError, ConvexLearnWarning, ModelFileError
from convexlearn.families.compiling import on_stated_features
from convexlearn.fitted import file
from convexlearn.fitted.model import Model
from convexlearn.fitted.path import RegularizationPath
from convexlearn.model.result import Evaluation, VerificationResult
from convexlearn.model.state import ModelState
from convexlearn.pipeline import Fitted, Observers, compile_task, fit, on_fitted_rows
from convexlearn.progress import bar
from convexlearn.report.destination import checked
from convexlearn.report.history import History
from convexlearn.spec.spec import SpecLike, as_spec, files_of, require_settled

if TYPE_CHECKING:
    from convexlearn.explain.explanation import Explanation
    from convexlearn.rewrite.lowering import ConicProgram
    from convexlearn.tuning.strengths import Grid


class Compiled:
    """A spec joined to its data, not yet solved."""

    def __init__(self, task: CompiledTask) -> None:
        self._task = task

    def solve(
        self,
        *,
        progress: bool = False,
        report: str | os.PathLike[str] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        checkpoint_every: float = EVERY,
    ) -> Model:
        """See `solve`."""
        inputs = [self._task.training.table.source, *files_of(self._task.spec)]
        path = None if report is None else checked(report, inputs)
        run = _Run(
            self._task, progress, path, _checkpointer(checkpoint, resume, checkpoint_every, path)
        )
        return run.model_of(fit(self._task, run.observers))

    def path(
        self,
        *,
        strengths: Iterable[float] | None = None,
        count: int = 100,
        ratio: float | None = None,
        regularizer: int = 0,
    ) -> RegularizationPath:
        """See `solve_path`."""
        from convexlearn.tuning.strengths import grid_of

        return _traced(self._task, grid_of(strengths, count, ratio, regularizer))

    def explain(self) -> Explanation:
        """The objective, the rewrites, the program's class and size, and the route."""
        from convexlearn.explain.explanation import explain_task

        return explain_task(self._task)

    def verify(self, model: Model | str | os.PathLike[str]) -> VerificationResult:
        """Recompute a model's or model file's certificate on this problem, with no solver."""
        from convexlearn.verification.verify import verify_model

        if isinstance(model, Model):
            return verify_model(model._current(), self._task)
        try:
            # This is the model that others will load, and predict with.
            loaded = load(model)
        except ModelFileError:
            # Its spec may have held Python functions, which only ours can supply.
            loaded = load(model, self._task.spec)
        return verify_model(loaded._current(), self._task)

    def conic_program(self) -> ConicProgram:
        """Minimise objective_scale·(½x'Px + q'x + constant) subject to b − Ax in the cones."""
        from convexlearn.export.conic_form import conic_form

        require_settled(self._task.spec, "A program")
        return conic_form(on_fitted_rows(self._task))[1]

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the conic program, in your units, as .mps, .cbf or .dat-s."""
        from convexlearn.export.files import export_task

        require_settled(self._task.spec, "A program")
        export_task(self._task, Path(path))

    def to_cvxpy(self) -> Any:
        """A `cvxpy.Problem` with the same optimum. Its `var_dict` has "coef" and "intercept"."""
        from convexlearn.export.conic_form import conic_form
        from convexlearn.export.to_cvxpy import to_cvxpy

        require_settled(self._task.spec, "A program")
        return to_cvxpy(*conic_form(on_stated_features(on_fitted_rows(self._task))))


def _draw(done: int, total: int) -> None:
    print(f"\r{bar(done, total)}" if total else "\n", end="", file=sys.stderr, flush=True)


def _checkpointer(
    path: Any, resume: bool, every: float, report: Path | None
) -> Checkpointer | None:
    if path is None and not resume and every == EVERY:
        return None
    if not isinstance(path, str | os.PathLike):
        raise ConvexLearnError("Give `checkpoint` the name of a file, such as 'fit.checkpoint'.")

    def warn(message: str) -> None:
        warnings.warn(message, ConvexLearnWarning, stacklevel=2)

    return Checkpointer(Path(path), resume, every, warn, eager=True, outputs=[report])


class _Run:
    """What a call of `solve` does around the fit: its warnings, progress and report."""

    def __init__(
        self,
        task: CompiledTask,
        progress: bool,
        report: Path | None,
        checkpointer: Checkpointer | None,
    ) -> None:
        self._report = report
        self._history = History()
        listener = self._history if report else None
        # If every Ctrl-C ended one fit quietly, a loop of quick fits could not be stopped.
        self.observers = Observers(
            listener, _draw if progress else None, checkpointer, keep_after=0.25
        )
        # Those about the data come before the wait.
        self._n_said = len(task.warnings)
        for warning in task.warnings:
            warnings.warn(warning, ConvexLearnWarning, stacklevel=3)

    def model_of(self, fitted: Fitted) -> Model:
        task, record = fitted
        if (checkpointer := self.observers.checkpointer) is not None:
            checkpointer.close(record.result.status)
        failures = _reported(task, record, self._history, self._report) if self._report else []
        for warning in record.result.warnings[self._n_said :] + failures:
            warnings.warn(warning, ConvexLearnWarning, stacklevel=3)
        return Model(record)


def _reported(task: CompiledTask, record: ModelState, history: History, path: Path) -> list[str]:
    """A report that cannot be written must not cost the fit, so that is only a warning."""
    from convexlearn.report.page import write_report

    try:
        write_report(task, record, history.estimates, path)
    except ConvexLearnError as error:
        return [f"No report was written. {error}"]
    return []


def _traced(task: CompiledTask, grid: Grid) -> RegularizationPath:
    from convexlearn.tuning.path import trace

    traced = trace(task, grid, keep_after=0.25)
    for warning in traced.warnings:
        warnings.warn(warning, ConvexLearnWarning, stacklevel=3)
    return RegularizationPath(traced.strengths, traced.records)


def compile(
    spec: SpecLike,
    data: Any = None,
    y: Any = None,
    *,
    weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> Compiled:
    """Check a spec against its data and build its problem. The arguments are those of `solve`."""
    return Compiled(compile_task(as_spec(spec), FitArguments(data, y, weight, offset, groups)))


def solve(
    spec: SpecLike,
    data: Any = None,
    y: Any = None,
    *,
    weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    progress: bool = False,
    report: str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    checkpoint_every: float = EVERY,
) -> Model:
    """Fit a spec: a `Spec`, a dict shaped like the YAML, or a path.

    `data` is a data frame, a dict of columns, an array, a sparse matrix or a CSV path; by default
    the spec's `data.train`. `y`, `weight`, `offset` and `groups` are values for each row or names
    of columns. Rows of one group stay on one side of a holdout, and in one fold. `progress`
    draws a bar on standard error while parameters are tuned. `report` names an HTML file to write
    about the fit. `checkpoint` names a file that is written every `checkpoint_every` seconds and at
    a limit, and removed on success; with `resume` the fit goes on from it.

    An infeasible problem, or one with no minimiser, raises. A model that is not proved optimal
    is returned with a warning.
    """
    valid = as_spec(spec)
    given = FitArguments(data, y, weight, offset, groups)
    path = None if report is None else checked(report, [spec, data, *files_of(valid)])
    checkpointer = _checkpointer(checkpoint, resume, checkpoint_every, path)
    task = compile_task(valid, given)
    run = _Run(task, progress, path, checkpointer)
    return run.model_of(fit(task, run.observers))


def solve_path(
    spec: SpecLike,
    data: Any = None,
    y: Any = None,
    *,
    strengths: Iterable[float] | None = None,
    count: int = 100,
    ratio: float | None = None,
    regularizer: int = 0,
    weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> RegularizationPath:
    """Fit a spec at many strengths of one regularizer, each fit starting from the one before.

    Without `strengths`, `count` of them fall evenly on a log scale, from the largest that is useful
    to `ratio` times that. `regularizer` is a position in the spec's list. The other arguments are
    those of `solve`.

    The spec's time limit is for the whole path. It and Ctrl-C keep the points so far, and warn.
    """
    from convexlearn.tuning.path import spec_for_path
    from convexlearn.tuning.strengths import grid_of

    grid = grid_of(strengths, count, ratio, regularizer)
    given = FitArguments(data, y, weight, offset, groups)
    return _traced(compile_task(spec_for_path(as_spec(spec), grid), given), grid)


def evaluate(
    model: Model | str | os.PathLike[str],
    data: Any,
    y: Any = None,
    *,
    weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> Evaluation:
    """The metrics of a model or model file on rows with known targets, given as to `solve`."""
    from convexlearn import pipeline

    record = (model if isinstance(model, Model) else load(model))._current()
    found = pipeline.evaluate(record, FitArguments(data, y, weight, offset, groups))
    for warning in found.warnings:
        warnings.warn(warning, ConvexLearnWarning, stacklevel=2)
    return found


def to_cvxpy(spec: SpecLike, data: Any = None, y: Any = None, **rows: Any) -> Any:
    """Short for `compile(...).to_cvxpy()`."""
    from convexlearn.export.conic_form import compile_for_program

    return Compiled(compile_for_program(as_spec(spec), FitArguments(data, y, **rows))).to_cvxpy()


def load(path: str | os.PathLike[str], spec: SpecLike | None = None) -> Model:
    """Read a model file. `spec` is needed only if the model's own held Python functions."""
    return Model(file.read(Path(path), None if spec is None else as_spec(spec)))
