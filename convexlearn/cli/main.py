"""The commands and their options. Each imports what it needs only when it runs."""

import atexit
import gc
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from convexlearn.cli.bench import bench
from convexlearn.cli.examples import examples
from convexlearn.errors import ConvexLearnError
from convexlearn.printable import printable
from convexlearn.version import __version__

app = typer.Typer(
    name="convexlearn",
    help="Fit any convex learning problem from a spec, with a proof of optimality.",
    epilog=examples("convexlearn") + "\n\nEach command has a --help of its own.\n\n"
    "Exit status: 0 optimal, 2 bad input, 3 infeasible or unbounded, 4 inaccurate or limit.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _solvers() -> list[str]:
    from convexlearn.solvers.registry import SOLVERS, SPECIALISED

    return ["auto", "native", *SOLVERS, *SPECIALISED]


def _forms() -> list[str]:
    return ["auto", "primal", "kernel", "dual"]


SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="A spec in YAML.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from solve --out.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Solver = Annotated[
    str | None,
    typer.Option(
        metavar="S",
        help="auto, native, clarabel, ecos, scs, osqp, highs, cvxpy:NAME, or a native one.",
        autocompletion=_solvers,
    ),
]
Form = Annotated[
    str | None,
    typer.Option(metavar="F", help="auto, primal, kernel or dual.", autocompletion=_forms),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a key, as in loss.tau=0.9. Repeatable."
    ),
]
ReadingSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="How to read DATA, as in data.encoding=cp1250. Repeatable.",
    ),
]


def _settings(settings: list[str] | None, solver: str | None, form: str | None) -> list[str]:
    """Return the settings of `--set`, followed by those that `--solver` and `--form` stand for."""
    flags = {"solve.solver": solver, "solve.form": form}
    return [*(settings or ()), *(f"{key}={value}" for key, value in flags.items() if value)]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"convexlearn {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command(epilog=examples("init"))
def init(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table of examples.")],
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="The column to predict. Repeatable. With none, codes are learnt."
        ),
    ] = None,
    clusters: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="With no target, find N clusters.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="SPEC", help="Write it to this new file.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Set a key of data, as in data.weight=w. Repeatable."
        ),
    ] = None,
) -> None:
    """Print a commented starter spec for a table."""
    from convexlearn.cli.init import run

    run(data, target or [], out, settings or [], clusters)


@app.command(epilog=examples("solve"))
def solve(
    spec: SpecPath,
    as_json: AsJson = False,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page about the fit.")
    ] = None,
    solver: Solver = None,
    form: Form = None,
    settings: Settings = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint of an unfinished solve.")
    ] = False,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Where a long solve keeps its progress; by default beside MODEL, or else SPEC.",
        ),
    ] = None,
    checkpoint_every: Annotated[
        float | None,
        typer.Option(metavar="S", help="Seconds between checkpoints: 30 by default, inf for none."),
    ] = None,
    duals: Annotated[
        bool,
        typer.Option("--duals", help="Also print the rows that hold the fit, and what may enter."),
    ] = False,
) -> None:
    """Fit a spec. Ctrl-C keeps the best model so far."""
    from convexlearn.cli.solve import CheckpointOptions, run

    checkpoints = CheckpointOptions(checkpoint, resume, checkpoint_every)
    overrides = _settings(settings, solver, form)
    raise typer.Exit(run(spec, overrides, out, as_json, report, checkpoints, duals))


@app.command(epilog=examples("path"))
def path(
    spec: SpecPath,
    count: Annotated[int, typer.Option(metavar="N", help="How many strengths.")] = 100,
    ratio: Annotated[
        float | None, typer.Option(metavar="R", help="The last strength over the first.")
    ] = None,
    strengths: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="These, in place of a computed grid.")
    ] = None,
    regularizer: Annotated[
        int, typer.Option(metavar="I", help="Which one to vary, counting from 0.")
    ] = 0,
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write the coefficients.")
    ] = None,
    solver: Solver = None,
    form: Form = None,
    settings: Settings = None,
) -> None:
    """Fit a spec at many strengths of a regularizer."""
    from convexlearn.cli.path import grid_from, run

    grid = grid_from(strengths, count, ratio, regularizer)
    raise typer.Exit(run(spec, _settings(settings, solver, form), grid, out, as_json))


@app.command(epilog=examples("predict"))
def predict(
    model: ModelPath,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table of new rows.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write here, or to a .parquet.")
    ] = None,
    settings: ReadingSettings = None,
    reconstruct: Annotated[
        bool, typer.Option("--reconstruct", help="Write the features as their codes rebuild them.")
    ] = False,
    times: Annotated[
        str | None,
        typer.Option(metavar="T1,T2", help="Add a Cox model's survival at each of these times."),
    ] = None,
) -> None:
    """Write a saved model's predictions as CSV."""
    from convexlearn.cli.predict import run

    run(model, data, out, settings or [], reconstruct, times)


@app.command(epilog=examples("table"))
def table(
    model: ModelPath,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write here, or to a .parquet.")
    ] = None,
    level: Annotated[
        float | None, typer.Option(metavar="P", help="Of the intervals: the spec's, or 0.95.")
    ] = None,
    curve: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Write this column's curve instead.")
    ] = None,
    at: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="Where to take it. Repeatable.")
    ] = None,
    points: Annotated[
        int | None, typer.Option(metavar="N", help="Or at how many points: 100 by default.")
    ] = None,
) -> None:
    """Write a saved model's coefficients and errors as CSV."""
    from convexlearn.cli.table import run

    run(model, out, level, curve, at, points)


@app.command(epilog=examples("evaluate"))
def evaluate(
    model: ModelPath,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Rows with known targets.")],
    as_json: AsJson = False,
    settings: ReadingSettings = None,
) -> None:
    """Print a saved model's metrics on other rows."""
    from convexlearn.cli.inspect import evaluate

    evaluate(model, data, settings or [], as_json)


@app.command(epilog=examples("explain"))
def explain(
    spec: SpecPath,
    as_json: AsJson = False,
    solver: Solver = None,
    form: Form = None,
    settings: Settings = None,
) -> None:
    """Show the objective, rewrites and route, without solving."""
    from convexlearn.cli.inspect import explain

    explain(spec, _settings(settings, solver, form), as_json)


@app.command(epilog=examples("export"))
def export(
    spec: SpecPath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ending in .mps, .cbf or .dat-s.")],
    form: Form = None,
    settings: Settings = None,
) -> None:
    """Write the compiled program for another solver."""
    from convexlearn.cli.inspect import export

    export(spec, _settings(settings, None, form), out)


@app.command(epilog=examples("verify"))
def verify(
    model: ModelPath, spec: SpecPath, as_json: AsJson = False, settings: Settings = None
) -> None:
    """Recompute a saved model's certificate, with no solver."""
    from convexlearn.cli.inspect import verify

    raise typer.Exit(verify(model, spec, settings or [], as_json))


@app.command(epilog=examples("schema"))
def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    from convexlearn.cli.terminal import warn
    from convexlearn.spec.schema import json_schema
    from convexlearn.strict_json import dumps

    with warnings.catch_warnings(record=True) as raised:
        print(dumps(json_schema()))
    warn(str(each.message) for each in raised)


app.command(epilog=examples("bench"))(bench)


def main() -> None:
    """Run the command line, and turn our errors into a message and exit status 2."""
    # Imports make many objects and no garbage, so looking through them at the exit is wasted too.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="convexlearn")
        finally:
            sys.stdout.flush()
    except ConvexLearnError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        # Python would try to flush the same output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print(
            "error: out of memory. Use fewer rows or features, or `solver: auto`.", file=sys.stderr
        )
        sys.exit(2)
