"""`convexlearn path`."""

from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.cli.destination import are_path_headings, check_ending, check_output, check_table
from convexlearn.cli.table_output import write_table
from convexlearn.cli.terminal import live_progress, report_no_solution, warn
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.errors import InfeasibleError, SpecError, UnboundedError
from convexlearn.fitted.as_json import as_json
from convexlearn.fitted.path import RegularizationPath
from convexlearn.fitted.summary import path_table
from convexlearn.model.state import ModelState
from convexlearn.model.tables import column_lines
from convexlearn.pipeline import compile_task
from convexlearn.spec.spec import files_of, read_spec
from convexlearn.strict_json import dumps
from convexlearn.tuning.path import TracedPath, spec_for_path, trace
from convexlearn.tuning.strengths import StrengthGrid, grid_of


def grid_from(
    strengths: str | None, count: int, ratio: float | None, regularizer: int
) -> StrengthGrid:
    """Return the grid that the command's options ask for."""
    try:
        given = None if strengths is None else [float(each) for each in strengths.split(",")]
    except ValueError:
        message = f"--strengths takes numbers between commas, as in 10,1,0.1, not {strengths!r}."
        raise SpecError(message) from None
    return grid_of(given, count, ratio, regularizer)


def run(
    path: Path, settings: list[str], grid: StrengthGrid, out: Path | None, wants_json: bool
) -> int:
    """Trace the path, write what was asked for, and return the exit status."""
    spec = read_spec(path, settings)
    if out is not None:
        check_output(out, [path, *files_of(spec)])
        if out.suffix.lower() == ".zip":
            raise SpecError(f"{out}: a path is written as CSV. For a model, use `solve --out`.")
        check_ending(out)
        check_table(out, "a path", are_path_headings)
    task = compile_task(spec_for_path(spec, grid), FitArguments())
    warn(task.warnings)
    try:
        with live_progress() as display, display.counting_path() as counter:
            traced = trace(task, grid, display.listen, on_point=counter)
    except (InfeasibleError, UnboundedError) as error:
        status = report_no_solution(error)
        if wants_json:
            summary = {"status": status, "message": str(error), "regularizer": grid.index}
            print(dumps(summary | {"points": [], "warnings": task.warnings}))
        return 3
    warn(each for each in traced.warnings if each not in task.warnings)
    if out is not None:
        _write_points(traced, out)
    if wants_json:
        print(dumps(_json_of(traced, grid)))
    else:
        print("\n".join(column_lines(path_table(traced.strengths, traced.records))))
    return 0 if traced.status == "optimal" else 4


def _model_size(record: ModelState) -> dict[str, int]:
    """Return the model's rank, support vectors or nonzeros, under the name of that measure."""
    key, value = record.predictor.size()
    return {key: value}


def _json_of(traced: TracedPath, grid: StrengthGrid) -> dict[str, Any]:
    points = [
        {"strength": strength, **as_json(record), **_model_size(record)}
        for strength, record in zip(traced.strengths, traced.records, strict=True)
    ]
    return {
        "status": traced.status,
        "regularizer": grid.index,
        "points": points,
        "warnings": traced.warnings,
    }


def _write_points(traced: TracedPath, out: Path) -> None:
    """Write a row for each point: its figures, its intercepts, and any coefficients."""
    path = RegularizationPath(traced.strengths, traced.models)
    first = traced.models[0].summary()
    metrics = [(sample, name) for sample, known in first.result.metrics.items() for name in known]
    names = ["strength", *_model_size(first), "objective", "gap", "status"]
    names += [f"{sample}_{name}" for sample, name in metrics]
    numbers = path.intercepts.reshape(len(path), -1)
    intercept_names = first.predictor.intercept_names
    if intercept_names is None:
        names += _for_each_output(["intercept"], first, numbers.shape[1])
    else:
        names += [f"intercept[{name}]" for name in intercept_names]
    if path.coefs is not None:
        features = first.features.names
        if first.spec.structure == "custom":
            features = [f"w{j}" for j in range(path.coefs.shape[1])]
        names += _for_each_output(features, first, path.coefs[0, :1].size)
        numbers = np.hstack([numbers, path.coefs.reshape(len(path), -1)])

    def row(strength: float, record: ModelState, values: np.ndarray) -> list[Any]:
        result = record.result
        figures = [
            strength,
            *_model_size(record).values(),
            result.objective,
            result.gap,
            result.status,
        ]
        return figures + [result.metrics[s].get(name) for s, name in metrics] + values.tolist()

    write_table(out, names, map(row, traced.strengths, traced.records, numbers))


def _for_each_output(names: list[str], record: ModelState, count: int) -> list[str]:
    """Return a heading for each name and each of `count` outputs."""
    if count == 1:
        return names
    outputs = record.schema.texts if len(record.schema.texts) == count else range(count)
    return [f"{name}[{output}]" for name in names for output in outputs]
