"""`convexlearn explain`, `export`, `verify` and `evaluate`, which look without solving."""

from dataclasses import asdict
from pathlib import Path

from convexlearn import pipeline
from convexlearn.cli.destination import check_output
from convexlearn.cli.read_options import read_options, suggesting_set
from convexlearn.cli.terminal import warn
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.fitted import file
from convexlearn.model.result_tables import certificate_table, evaluation_table
from convexlearn.model.tables import text_lines
from convexlearn.pipeline import compile_task
from convexlearn.printable import printable
from convexlearn.spec.spec import Spec, files_of, read_spec
from convexlearn.spec.tuning import choices_of
from convexlearn.strict_json import dumps
from convexlearn.verification.verify import verify_model


def explain(path: Path, settings: list[str], as_json: bool) -> None:
    """Print the spec's problem and route."""
    from convexlearn.explain.explanation import explain_task

    explanation = explain_task(compile_task(read_spec(path, settings), FitArguments()))
    warn(explanation.warnings)
    print(dumps(explanation.to_dict()) if as_json else explanation)


def export(path: Path, settings: list[str], out: Path) -> None:
    """Write the spec's conic program to a file."""
    from convexlearn.export.conic_form import compile_for_program
    from convexlearn.export.files import export_task, format_of

    spec = read_spec(path, settings)
    format_of(out)
    check_output(out, [path, *files_of(spec)])
    task = compile_for_program(spec, FitArguments())
    warn(task.warnings)
    export_task(task, out)


def evaluate(model: Path, data: Path, settings: list[str], as_json: bool) -> None:
    """Print a saved model's metrics on the rows of a file."""
    stated = read_options(settings)
    with suggesting_set():
        evaluation = pipeline.evaluate(file.read(model), FitArguments(data), stated)
    warn(evaluation.warnings)
    print(
        dumps(asdict(evaluation))
        if as_json
        else "\n".join(text_lines(evaluation_table(evaluation)))
    )


def verify(model: Path, path: Path, settings: list[str], as_json: bool) -> int:
    """Print a saved model's certificate on the spec's data, and return the exit status."""
    record = file.read(model)
    spec = read_spec(path, settings)
    verification = verify_model(record, compile_task(spec, FitArguments()))
    if as_json:
        print(dumps(asdict(verification)))
    else:
        print(
            "\n".join(
                [*text_lines(certificate_table(verification)), *map(printable, verification.notes)]
            )
        )
    if verification.status == "optimal":
        return 0
    message = "The model is not proved optimal for this spec and its data."
    if changed := _changed_sections(record.spec, spec):
        names = " and ".join(f"`{name}`" for name in changed)
        message += f" It was fitted with another {names}."
    warn([message])
    return 4


def _changed_sections(fitted: Spec, given: Spec) -> list[str]:
    """Return the sections in which the specs differ, other than those that the given one tunes."""
    before = fitted.to_dict()
    now = given.to_dict()
    tuned = {key[0] for key in choices_of(given)}
    return [key for key in before | now if before.get(key) != now.get(key) and key not in tuned]
