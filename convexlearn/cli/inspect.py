"""`convexlearn explain`, `export`, `verify` and `evaluate`, which look without solving."""

from dataclasses import asdict
from pathlib import Path

from convexlearn.cli.destination import check_output
from convexlearn.cli.reading import offering_set, stated_in
from convexlearn.cli.terminal import warn
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.fitted import file
from convexlearn.fitted.summary import certificate_lines, evaluation_lines
from convexlearn.pipeline import compile_task
from convexlearn.printable import printable
from convexlearn.spec.spec import files_of, read_spec
from convexlearn.spec.tuning import choices_of
from convexlearn.strict_json import dumps
from convexlearn.verification.verify import verify_model


def explain(path: Path, settings: list[str], as_json: bool) -> None:
    from convexlearn.explain.explanation import explain_task

    explanation = explain_task(compile_task(read_spec(path, settings), FitArguments()))
    warn(explanation.warnings)
    print(dumps(explanation.to_dict()) if as_json else explanation)


def export(path: Path, settings: list[str], out: Path) -> None:
    from convexlearn.export.conic_form import compile_for_program
    from convexlearn.export.files import export_task, format_of

    spec = read_spec(path, settings)
    format_of(out)
    check_output(out, [path, *files_of(spec)])
    task = compile_for_program(spec, FitArguments())
    warn(task.warnings)
    export_task(task, out)


def evaluate(model: Path, data: Path, settings: list[str], as_json: bool) -> None:
    from convexlearn import pipeline

    stated = stated_in(settings)
    with offering_set():
        found = pipeline.evaluate(file.read(model), FitArguments(data), stated)
    warn(found.warnings)
    print(dumps(asdict(found)) if as_json else "\n".join(evaluation_lines(found)))


def verify(model: Path, path: Path, settings: list[str], as_json: bool) -> int:
    record = file.read(model)
    spec = read_spec(path, settings)
    found = verify_model(record, compile_task(spec, FitArguments()))
    print(
        dumps(asdict(found))
        if as_json
        else "\n".join(certificate_lines(found) + list(map(printable, found.notes)))
    )
    if found.status == "optimal":
        return 0
    ours = record.spec.to_dict()
    theirs = spec.to_dict()
    tuned = {key[0] for key in choices_of(spec)}
    changed = [f"`{k}`" for k in ours | theirs if ours.get(k) != theirs.get(k) and k not in tuned]
    hint = f" It was fitted with another {' and '.join(changed)}." if changed else ""
    warn([f"The model is not proved optimal for this spec and its data.{hint}"])
    return 4
