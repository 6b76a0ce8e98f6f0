"""The functions that `convexlearn` exports.

Each imports what only it needs when it runs, so that a plain fit loads little.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convexlearn import pipeline
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.errors import ConvexLearnError, ConvexLearnWarning, ModelFileError
from convexlearn.families.compiling import on_stated_features
from convexlearn.fitted.model import Model
from convexlearn.fitted.path import RegularizationPath
from convexlearn.model.result import Evaluation, VerificationResult
from convexlearn.pipeline import CHECKPOINT_SECONDS, Observers, compile_task, fit, on_fitted_rows
from convexlearn.spec.spec import SpecLike, as_spec, files_of, require_settled

if TYPE_CHECKING:
    from convexlearn.checkpoints.checkpointer import Checkpointer
    from convexlearn.explain.explanation import Explanation
    from convexlearn.rewrite.lowering import ConicProgram
    from convexlearn.tuning.strengths import StrengthGrid

# Before this many seconds Ctrl-C raises. If it always ended one fit quietly, a loop of quick fits
# could not be stopped.
_KEEP_AFTER = 0.25


class Compiled:
    """A spec joined to its data, not yet solved. `compile` makes one."""

    def __init__(self, task: CompiledTask) -> None:
        self._task = task

    def solve(
        self,
        *,
        progress: bool = False,
        report: str | os.PathLike[str] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        checkpoint_every: float = CHECKPOINT_SECONDS,
    ) -> Model:
        """Fit the problem, and return its model. The parameters are those of `cl.solve`."""
        inputs = [self._task.training.table.source, *files_of(self._task.spec)]
        report_path = _report_path(report, inputs)
        checkpointer = _checkpointer(checkpoint, resume, checkpoint_every, report_path)
        return _solve_task(self._task, progress, report_path, checkpointer)

    def path(
        self,
        *,
        strengths: Iterable[float] | None = None,
        count: int = 100,
        ratio: float | None = None,
        regularizer: int = 0,
    ) -> RegularizationPath:
        """Fit the problem at many strengths. The parameters are those of `cl.solve_path`."""
        from convexlearn.tuning.strengths import grid_of

        return _trace_path(self._task, grid_of(strengths, count, ratio, regularizer))

    def explain(self) -> Explanation:
        """Return the objective, the rewrites, the program's class and size, and the route."""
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
        """Return the problem as the matrices of a conic program.

        It minimises objective_scale·(½x'Px + q'x + constant), with b − Ax in the cones.
        """
        from convexlearn.export.conic_form import conic_form

        require_settled(self._task.spec, "A program")
        return conic_form(on_fitted_rows(self._task))[1]

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the conic program, in your units, as .mps, .cbf or .dat-s."""
        from convexlearn.export.files import export_task

        require_settled(self._task.spec, "A program")
        export_task(self._task, Path(path))

    def to_cvxpy(self) -> Any:
        """Return a `cvxpy.Problem` with the same optimum.

        Its `var_dict` has "coef" and "intercept".
        """
        from convexlearn.export.conic_form import conic_form
        from convexlearn.export.to_cvxpy import to_cvxpy

        require_settled(self._task.spec, "A program")
        task = on_stated_features(on_fitted_rows(self._task))
        return to_cvxpy(*conic_form(task))


def compile(
    spec: SpecLike,
    data: Any = None,
    y: Any = None,
    *,
    weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> Compiled:
    """Check a spec against its data and build its problem, without solving it.

    Parameters
    ----------
    spec, data, y, weight, offset, groups
        As for `solve`.

    Returns
    -------
    Compiled
        The problem, to explain, solve, export, or verify a model against.

    Examples
    --------
    >>> import convexlearn as cl
    >>> problem = cl.compile({"loss": "absolute"}, [[0], [1], [2], [3]], [1, 3, 5, 20])
    >>> problem.explain().program
    'LP'
    >>> problem.verify(problem.solve()).status
    'optimal'
    """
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
    checkpoint_every: float = CHECKPOINT_SECONDS,
) -> Model:
    """Fit a spec to data, and return the model with its proof of optimality.

    Parameters
    ----------
    spec
        A `Spec`, a dict shaped like the YAML, or the path of a YAML file.
    data
        A data frame, a dict of columns, an array, a sparse matrix or the path of a file. By
        default it is the spec's `data.train`.
    y, weight, offset, groups
        The targets, the rows' weights, a term added to each score, and the rows' groups. Each is
        a value for every row, or the name of a column. Rows of one group stay on one side of a
        holdout, and in one fold.
    progress
        Whether to show the progress of tuning and solving on standard error.
    report
        The name of an HTML file to write about the fit.
    checkpoint
        The name of a file that keeps the progress of a long fit. It is written now and then and
        at a limit, and removed on success.
    resume
        Whether to go on from the checkpoint.
    checkpoint_every
        The seconds between checkpoints.

    Returns
    -------
    Model
        Its `result` has the status and the certificate. A model that is not proved optimal is
        returned with a warning.

    Raises
    ------
    SpecError, DataError
        If the spec or the data cannot be used.
    InfeasibleError, UnboundedError
        If no coefficients satisfy the constraints, or no minimiser exists.

    Examples
    --------
    >>> import convexlearn as cl
    >>> lasso = {"loss": "squared", "regularizer": {"type": "l1", "strength": 1}}
    >>> model = cl.solve(lasso, [[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.result.status
    'optimal'
    >>> model.coef.round(3)
    array([1.8])
    """
    valid_spec = as_spec(spec)
    report_path = _report_path(report, [spec, data, *files_of(valid_spec)])
    checkpointer = _checkpointer(checkpoint, resume, checkpoint_every, report_path)
    task = compile_task(valid_spec, FitArguments(data, y, weight, offset, groups))
    return _solve_task(task, progress, report_path, checkpointer)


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

    The spec's time limit is for the whole path. It and Ctrl-C keep the points so far, and warn.

    Parameters
    ----------
    spec, data, y, weight, offset, groups
        As for `solve`.
    strengths
        The strengths to fit at. By default they fall evenly on a log scale, from the largest that
        is useful.
    count
        How many strengths there are, unless they are given.
    ratio
        The last strength over the first, unless they are given. By default it suits the data.
    regularizer
        The position, in the spec's list, of the regularizer to vary.

    Returns
    -------
    RegularizationPath
        A model for each strength, from the strongest to the weakest.

    Examples
    --------
    >>> import convexlearn as cl
    >>> lasso = {"loss": "squared", "regularizer": "l1"}
    >>> path = cl.solve_path(lasso, [[0], [1], [2], [3]], [1, 3, 5, 7], strengths=[20, 5, 1])
    >>> path.coefs.ravel().round(3)
    array([0. , 1. , 1.8])
    """
    from convexlearn.tuning.path import spec_for_path
    from convexlearn.tuning.strengths import grid_of

    grid = grid_of(strengths, count, ratio, regularizer)
    given = FitArguments(data, y, weight, offset, groups)
    task = compile_task(spec_for_path(as_spec(spec), grid), given)
    return _trace_path(task, grid)


def evaluate(
    model: Model | str | os.PathLike[str],
    data: Any,
    y: Any = None,
    *,
    weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> Evaluation:
    """Return a model's metrics on rows whose targets are known.

    Parameters
    ----------
    model
        A `Model`, or the path of a model file.
    data, y, weight, offset, groups
        The rows, given as to `solve`.

    Returns
    -------
    Evaluation
        The metrics that suit the model's outputs.

    Examples
    --------
    >>> import convexlearn as cl
    >>> model = cl.solve({"loss": "squared"}, [[0], [1], [2]], [1, 3, 5])
    >>> round(cl.evaluate(model, [[3], [4]], [8, 8]).metrics["rmse"], 3)
    1.0
    """
    loaded = model if isinstance(model, Model) else load(model)
    given = FitArguments(data, y, weight, offset, groups)
    evaluation = pipeline.evaluate(loaded._current(), given)
    _warn(evaluation.warnings, stacklevel=2)
    return evaluation


def to_cvxpy(spec: SpecLike, data: Any = None, y: Any = None, **rows: Any) -> Any:
    """Return a spec and its data as a `cvxpy.Problem` with the same optimum.

    Parameters
    ----------
    spec, data, y
        As for `solve`.
    **rows
        Any of `weight`, `offset` and `groups`, as for `solve`.

    Returns
    -------
    cvxpy.Problem
        Its `var_dict` has "coef" and "intercept", in the columns' own units.

    Examples
    --------
    >>> import convexlearn as cl
    >>> problem = cl.to_cvxpy({"loss": "squared"}, [[0], [1], [2]], [1, 3, 5])
    >>> _ = problem.solve()
    >>> problem.var_dict["coef"].value.round(3)
    array([2.])
    """
    from convexlearn.export.conic_form import compile_for_program

    task = compile_for_program(as_spec(spec), FitArguments(data, y, **rows))
    return Compiled(task).to_cvxpy()


def load(path: str | os.PathLike[str], spec: SpecLike | None = None) -> Model:
    """Read a model file.

    Parameters
    ----------
    path
        A file that `Model.save` or `convexlearn solve --out` wrote.
    spec
        The model's spec. It is needed only if that held Python functions, which no file keeps.

    Returns
    -------
    Model
        It predicts as the saved one did.

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.solve({"loss": "squared"}, [[0], [1], [2]], [1, 3, 5]).save("model.zip")
    >>> cl.load("model.zip").predict([[3]]).round(3)
    array([7.])
    """
    from convexlearn.fitted import file

    return Model(file.read(Path(path), None if spec is None else as_spec(spec)))


def _warn(messages: Iterable[str], stacklevel: int) -> None:
    """Warn of each message, with `stacklevel` counted as if the caller warned."""
    for message in messages:
        warnings.warn(message, ConvexLearnWarning, stacklevel=stacklevel + 1)


def _report_path(report: Any, inputs: list[Any]) -> Path | None:
    """Return where any report goes. A path that would cost one of the `inputs` is refused."""
    if report is None:
        return None
    from convexlearn.report.destination import checked

    return checked(report, inputs)


def _checkpointer(
    path: Any, resume: bool, every: float, report: Path | None
) -> Checkpointer | None:
    """Return the checkpointer that the arguments of `solve` ask for, if they ask for one."""
    if path is None and not resume and every == CHECKPOINT_SECONDS:
        return None
    if not isinstance(path, str | os.PathLike):
        raise ConvexLearnError("Give `checkpoint` the name of a file, such as 'fit.checkpoint'.")
    from convexlearn.checkpoints.checkpointer import Checkpointer

    def warn(message: str) -> None:
        _warn([message], stacklevel=2)

    return Checkpointer(Path(path), resume, every, warn, eager=True, outputs=[report])


def _solve_task(
    task: CompiledTask, progress: bool, report: Path | None, checkpointer: Checkpointer | None
) -> Model:
    """Run the pipeline, with the warnings, progress and report that `solve` adds to it."""
    # Those about the data come before the wait.
    _warn(task.warnings, stacklevel=3)
    n_warned = len(task.warnings)
    observers = Observers(checkpointer=checkpointer, keep_after=_KEEP_AFTER)
    with ExitStack() as stack:
        if progress:
            from convexlearn.progress.display import ProgressDisplay

            display = stack.enter_context(ProgressDisplay(is_requested=True))
            observers = observers._replace(
                listener=display.listen, counting_tuning=display.counting_tuning
            )
        if report is not None:
            from convexlearn.report.history import History

            history = History(observers.listener)
            observers = observers._replace(listener=history)
        task, record = fit(task, observers)
    if checkpointer is not None:
        checkpointer.close(record.result.status)
    messages = record.result.warnings[n_warned:]
    if report is not None:
        from convexlearn.report.page import write_report

        try:
            write_report(task, record, history.estimates, report)
        except ConvexLearnError as error:
            # A report that cannot be written must not cost the fit.
            messages.append(f"No report was written. {error}")
    _warn(messages, stacklevel=3)
    return Model(record)


def _trace_path(task: CompiledTask, grid: StrengthGrid) -> RegularizationPath:
    from convexlearn.tuning.path import trace

    traced = trace(task, grid, keep_after=_KEEP_AFTER)
    _warn(traced.warnings, stacklevel=3)
    return RegularizationPath(traced.strengths, traced.models)
