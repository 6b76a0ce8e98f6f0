"""`convexlearn solve`."""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

from convexlearn.checkpoints.checkpointer import EVERY, SUFFIX, Checkpointer
from convexlearn.cli.destination import check_output
from convexlearn.cli.terminal import live_progress, warn, warn_if_a_part
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.errors import InfeasibleError, UnboundedError
from convexlearn.fitted.as_json import as_json
from convexlearn.fitted.summary import summarise
from convexlearn.functions.conic import program_class
from convexlearn.pipeline import Observers, compile_task, fit
from convexlearn.printable import printable
from convexlearn.progress import bar
from convexlearn.report.destination import checked
from convexlearn.report.history import History
from convexlearn.spec.spec import files_of, read_spec
from convexlearn.strict_json import dumps


class Checkpoints(NamedTuple):
    file: Path | None = None
    resume: bool = False
    every: float | None = None

    def checkpointer(self, spec: Path, out: Path | None, report: Path | None) -> Checkpointer:
        """By default beside the model or the spec, whichever is not a stream."""
        files = (p for p in (out, spec) if p and (p.is_file() or not p.exists()))
        beside = next((p for p in files if str(p.parent) not in ("/dev", "/dev/fd")), "convexlearn")
        path = self.file or Path(f"{beside}{SUFFIX}")
        every = self.every
        every = EVERY if every is None else every
        eager = self.file is not None or self.resume
        return Checkpointer(
            path, self.resume, every, lambda text: warn([text]), eager, [out, report]
        )


def run(
    path: Path,
    settings: list[str],
    out: Path | None,
    wants_json: bool,
    report: Path | None,
    checkpoints: Checkpoints,
) -> int:
    spec = read_spec(path, settings)
    if out is not None:
        from convexlearn.fitted import file

        check_output(out, [path, *files_of(spec)])
        file.check_replaceable(out)
    if report is not None:
        checked(report, [path, *files_of(spec)], out)
    checkpointer = checkpoints.checkpointer(path, out, report)
    task = compile_task(spec, FitArguments())
    warn(task.warnings)
    started = time.perf_counter()
    said = len(task.warnings)
    stage = [""]

    def count(done: int, total: int) -> None:
        stage[0] = bar(done, total) if total else ""

    try:
        with live_progress(lambda: stage[0]) as listener:
            history = History(listener)
            task, record = fit(
                task, Observers(history if report else listener, count, checkpointer)
            )
    except (InfeasibleError, UnboundedError) as error:
        status = told(error)
        if report is not None:
            warn([f"There is no model, so {report} is not written."])
        if wants_json:
            print(dumps(_no_model(task, status, str(error), time.perf_counter() - started)))
        return 3
    warn(record.result.warnings[said:])
    if out is not None:
        file.write(record, out)
        warn_if_a_part(out, files_of(spec))
    print(dumps(as_json(record)) if wants_json else summarise(record), flush=True)
    checkpointer.close(record.result.status)
    if checkpointer.is_ours:
        print(
            printable(f"--resume goes on from the checkpoint {checkpointer.path}."), file=sys.stderr
        )
    if report is not None:
        from convexlearn.report.page import write_report

        # The path's solvers may print.
        with redirect_stdout(sys.stderr):
            write_report(task, record, history.estimates, report)
    return 0 if record.result.status == "optimal" else 4


def told(error: InfeasibleError | UnboundedError) -> str:
    """Say why there is no solution, and return the status."""
    print(printable(str(error)), file=sys.stderr)
    return "infeasible" if isinstance(error, InfeasibleError) else "unbounded"


def _no_model(task: CompiledTask, status: str, message: str, seconds: float) -> dict[str, object]:
    """The usual keys, for a problem that has no solution."""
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
