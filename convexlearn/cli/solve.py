"""`convexlearn solve`."""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

from convexlearn.checkpoints.checkpointer import SUFFIX, Checkpointer
from convexlearn.cli.destination import check_output
from convexlearn.cli.terminal import live_progress, report_no_solution, warn, warn_if_a_part
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.errors import InfeasibleError, UnboundedError
from convexlearn.fitted.as_json import as_json
from convexlearn.fitted.summary import summarise
from convexlearn.functions.conic import program_class
from convexlearn.pipeline import CHECKPOINT_SECONDS, Observers, compile_task, fit
from convexlearn.printable import printable
from convexlearn.spec.spec import files_of, read_spec
from convexlearn.strict_json import dumps


class CheckpointOptions(NamedTuple):
    """`--checkpoint`, `--resume` and `--checkpoint-every`."""

    file: Path | None = None
    resume: bool = False
    every: float | None = None

    def checkpointer(self, spec: Path, out: Path | None, report: Path | None) -> Checkpointer:
        """Return the checkpointer for a solve of this spec, which writes these outputs."""
        path = self.file or _default_checkpoint(spec, out)
        every = CHECKPOINT_SECONDS if self.every is None else self.every
        is_requested = self.file is not None or self.resume
        return Checkpointer(
            path, self.resume, every, lambda text: warn([text]), is_requested, [out, report]
        )


def _default_checkpoint(spec: Path, out: Path | None) -> Path:
    """Return a path beside the model or else the spec, whichever is not a stream."""
    for path in (out, spec):
        if path is None or str(path.parent) in ("/dev", "/dev/fd"):
            continue
        if path.is_file() or not path.exists():
            return Path(f"{path}{SUFFIX}")
    return Path(f"convexlearn{SUFFIX}")


def run(
    path: Path,
    settings: list[str],
    out: Path | None,
    wants_json: bool,
    report: Path | None,
    checkpoints: CheckpointOptions,
    with_duals: bool = False,
) -> int:
    """Fit the spec, write what was asked for, and return the exit status."""
    spec = read_spec(path, settings)
    if out is not None:
        from convexlearn.fitted import file

        check_output(out, [path, *files_of(spec)])
        file.check_replaceable(out)
    if report is not None:
        from convexlearn.report.destination import checked
        from convexlearn.report.history import History

        checked(report, [path, *files_of(spec)], out)
    checkpointer = checkpoints.checkpointer(path, out, report)
    task = compile_task(spec, FitArguments())
    warn(task.warnings)
    started = time.perf_counter()
    n_warned = len(task.warnings)
    try:
        with live_progress() as display:
            history = None if report is None else History(display.listen)
            listener = history or display.listen
            task, record = fit(task, Observers(listener, display.counting_tuning, checkpointer))
    except (InfeasibleError, UnboundedError) as error:
        status = report_no_solution(error)
        if report is not None:
            warn([f"There is no model, so {report} is not written."])
        if wants_json:
            print(
                dumps(_json_without_model(task, status, str(error), time.perf_counter() - started))
            )
        return 3
    warn(record.result.warnings[n_warned:])
    if out is not None:
        file.write(record, out)
        warn_if_a_part(out, files_of(spec))
    print(dumps(as_json(record)) if wants_json else summarise(record, with_duals), flush=True)
    checkpointer.close(record.result.status)
    if checkpointer.is_ours:
        advice = f"--resume goes on from the checkpoint {checkpointer.path}."
        print(printable(advice), file=sys.stderr)
    if report is not None and history is not None:
        from convexlearn.report.page import write_report

        # The path's solvers may print.
        with redirect_stdout(sys.stderr):
            write_report(task, record, history.estimates, report)
    return 0 if record.result.status == "optimal" else 4


def _json_without_model(
    task: CompiledTask, status: str, message: str, seconds: float
) -> dict[str, object]:
    """Return the usual keys of `--json`, for a problem that has no solution."""
    from convexlearn.explain.routes import first_route

    route = first_route(task)
    absent = ("objective", "lower_bound", "gap", "violation", "coefficients", "intercept")
    return {
        "status": status,
        "message": message,
        **dict.fromkeys(absent),
        **({"classes": task.schema.classes} if task.schema.classes else {}),
        "solver": route.solver,
        "form": route.form,
        "program": program_class(task.needs),
        "metrics": {},
        "timings": {**task.timings, "solve": seconds, "certify": 0.0},
        "warnings": task.warnings,
    }
