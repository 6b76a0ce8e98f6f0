"""`convexlearn path`."""

from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.cli.destination import are_of_a_path, check_ending, check_output, check_table
from convexlearn.cli.solve import told
from convexlearn.cli.table_output import write_table
from convexlearn.cli.terminal import live_progress, warn
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.errors import InfeasibleError, SpecError, UnboundedError
from convexlearn.families.latent.predictor.showing import column_names
from convexlearn.fitted.as_json import as_json
from convexlearn.fitted.path import RegularizationPath
from convexlearn.model.numerals import figure
from convexlearn.model.state import ModelState
from convexlearn.pipeline import compile_task
from convexlearn.spec.spec import files_of, read_spec
from convexlearn.strict_json import dumps
from convexlearn.tuning.path import Traced, spec_for_path, trace
from convexlearn.tuning.strengths import Grid, grid_of

# The table shows the first of these that the model has, and otherwise its first metric.
_HEADLINES = ("pinball", "accuracy", "rmse")


def grid_from(strengths: str | None, count: int, ratio: float | None, regularizer: int) -> Grid:
    try:
        given = None if strengths is None else [float(each) for each in strengths.split(",")]
    except ValueError:
        message = f"--strengths takes numbers between commas, as in 10,1,0.1, not {strengths!r}."
        raise SpecError(message) from None
    return grid_of(given, count, ratio, regularizer)


def run(path: Path, settings: list[str], grid: Grid, out: Path | None, wants_json: bool) -> int:
    spec = read_spec(path, settings)
    if out is not None:
        check_output(out, [path, *files_of(spec)])
        if out.suffix.lower() == ".zip":
            raise SpecError(f"{out}: a path is written as CSV. For a model, use `solve --out`.")
        check_ending(out)
        check_table(out, "a path", are_of_a_path)
    task = compile_task(spec_for_path(spec, grid), FitArguments())
    stage = [""]
    warn(task.warnings)

    def on_point(done: int, count: int) -> None:
        stage[0] = f"{done:,} of {count:,} points done"

    try:
        with live_progress(lambda: stage[0]) as listener:
            traced = trace(task, grid, listener, on_point=on_point)
    except (InfeasibleError, UnboundedError) as error:
        found = {"status": told(error), "message": str(error), "regularizer": grid.index}
        if wants_json:
            print(dumps(found | {"points": [], "warnings": task.warnings}))
        return 3
    warn(each for each in traced.warnings if each not in task.warnings)
    if out is not None:
        _write(traced, out)
    if wants_json:
        pairs = zip(traced.strengths, traced.records, strict=True)
        points = [{"strength": s, **as_json(record), **_size(record)} for s, record in pairs]
        found = {"status": traced.status, "regularizer": grid.index, "points": points}
        print(dumps(found | {"warnings": traced.warnings}))
    else:
        print(_table(traced))
    return 0 if traced.status == "optimal" else 4


def _size(record: ModelState) -> dict[str, int]:
    """How much of the model is in use."""
    if (values := record.singular_values()) is not None:
        return {"rank": len(values)}
    if record.machine is not None:
        return {"support_vectors": len(record.coef)}
    shared = record.structured.shared if record.structured else ()
    return {"nonzeros": int(np.count_nonzero(record.stated_coef()) + np.count_nonzero(shared))}


def _table(traced: Traced) -> str:
    first = traced.records[0]
    known = first.result.metrics["train"]
    metric = next(name for name in (*_HEADLINES, *known, "") if name in known or not name)
    samples = list(first.result.metrics) if metric else []
    size = next(iter(_size(first))).replace("_", " ")
    rows = [["strength", size, "objective", "gap", "status", *(f"{s} {metric}" for s in samples)]]
    for strength, record in zip(traced.strengths, traced.records, strict=True):
        result = record.result
        (used,) = _size(record).values()
        figures = figure(result.objective, ".8g"), figure(result.gap, ".1e"), result.status
        metrics = (figure(result.metrics[sample].get(metric), ".5g") for sample in samples)
        rows.append([figure(strength, ".5g"), f"{used:,}", *figures, *metrics])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.rjust, row, widths)) for row in rows)


def _write(traced: Traced, out: Path) -> None:
    """A row for each point: its figures, its intercepts, and any coefficients."""
    path = RegularizationPath(traced.strengths, traced.records)
    first = traced.records[0]
    metrics = [(sample, name) for sample, its in first.result.metrics.items() for name in its]
    names = ["strength", *_size(first), "objective", "gap", "status"]
    names += [f"{sample}_{name}" for sample, name in metrics]
    numbers = path.intercepts.reshape(len(path), -1)
    if first.latent is None:
        names += _for_each_output(["intercept"], first, numbers.shape[1])
    else:
        names += [f"intercept[{name}]" for name in column_names(first)]
    if path.coefs is not None:
        features = first.features.names
        if first.spec.structure == "custom":
            features = [f"w{j}" for j in range(path.coefs.shape[1])]
        names += _for_each_output(features, first, path.coefs[0, :1].size)
        numbers = np.hstack([numbers, path.coefs.reshape(len(path), -1)])

    def row(strength: float, record: ModelState, values: np.ndarray) -> list[Any]:
        result = record.result
        figures = [strength, *_size(record).values(), result.objective, result.gap, result.status]
        return figures + [result.metrics[s].get(name) for s, name in metrics] + values.tolist()

    write_table(out, names, map(row, traced.strengths, traced.records, numbers))


def _for_each_output(names: list[str], record: ModelState, count: int) -> list[str]:
    if count == 1:
        return names
    outputs = record.schema.texts if len(record.schema.texts) == count else range(count)
    return [f"{name}[{output}]" for name in names for output in outputs]
