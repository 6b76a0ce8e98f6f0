"""`convexlearn bench`: its options. The harness, `solvers_bench`, is imported only when it runs."""

import math
from pathlib import Path
from typing import Annotated

import typer

_LONGEST_SECONDS = 1e8  # seconds; alarms cannot be set much further ahead


def _positive(value: float | None) -> float | None:
    if value is not None and not value > 0:
        raise typer.BadParameter("it must be positive")
    return value


def _race_factor(value: float) -> float:
    if value != 0 and not 1 <= value < math.inf:
        raise typer.BadParameter("it must be at least 1, or 0 for no race")
    return value


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def bench(
    what: Annotated[
        list[str], typer.Argument(metavar="SUITE | SPEC...", help="A suite, or specs in YAML.")
    ],
    only: Annotated[str, typer.Option(metavar="A,B", help="Only these problems.")] = "",
    contestants: Annotated[
        str,
        typer.Option(
            metavar="A,B",
            help="Only these: names, libraries such as sklearn, or the groups auto, routes, ours, "
            "cvxpy and specialists.",
        ),
    ] = "",
    data: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Data sets that do not come with us.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="For the report, plots and journal; a command goes on from the runs in it. For "
            "quick, full, statistical, held_out and specs the default is in bench-results.",
        ),
    ] = None,
    redo: Annotated[
        str, typer.Option(metavar="A,B", help="Run these contestants again, or all.")
    ] = "",
    json: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the tables and every run here.")
    ] = None,
    time_limit: Annotated[
        float, typer.Option(metavar="S", callback=_positive, help="Seconds for each fit.")
    ] = 60.0,
    memory_limit: Annotated[
        float, typer.Option(metavar="GB", callback=_positive, help="For each process.")
    ] = 8.0,
    threads: Annotated[
        int | None, typer.Option(metavar="N", callback=_positive, help="By default every core.")
    ] = None,
    race: Annotated[
        float,
        typer.Option(
            metavar="FACTOR",
            callback=_race_factor,
            help="Stop a run at this multiple of the fastest time in its group; 0 for never.",
        ),
    ] = 2.0,
    rows: Annotated[
        int | None,
        typer.Option(metavar="N", callback=_positive, help="Of data; for scaling, the fewest."),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Give each problem to a worker of this Dask cluster."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="The same on N workers here, which divide the cores."
        ),
    ] = None,
) -> None:
    """Time our routes against CVXPY and the specialists, on a suite or on your specs.

    \b
    quick       Everybody on eight small problems, in a few minutes.
    full        Everybody on every family of problems; some need --data.
    statistical Tweedie, Cox and ordinal regression, against the specialists.
    held_out    auto against our routes, on problems that it was not tuned on.
    scaling     Our time and peak memory at up to fifty times the size.
    partitioned Parquet parts on Dask: time, traffic, and data beyond the workers' memory.
    first_run   Each example spec from the shell, with nothing compiled yet.
    first_fit   A process's first lasso or CRF, with and without compiling, against warm.
    latency     Predicting one text, sentence or record, against scikit-learn and CRFsuite.
    tuning      Cross-validated lasso and logistic regression, against scikit-learn and glmnet.
    combinations  Constraints and overlapping norms, beside their plain neighbours.
    startup     Whole commands, against importing NumPy and CVXPY.
    speed       Five losses at 20,000 x 50, against CVXPY with each open solver.
    lowering    Arrays to conic matrices, against each of CVXPY's backends.
    small       Time per fit over 2,000 median regressions of 90 x 2.
    matrix      Many outputs, against CVXPY with each open solver.
    classes     Ten classes of digits, against LIBLINEAR and scikit-learn.
    completion  A million cells of a 5,000 x 5,000 matrix.
    svm         The RBF SVM and its predictions, against scikit-learn's SVC.
    quantile    Kernel quantile regression, against CVXPY with each open solver.
    chains      The CRF against CRFsuite, and the max-margin network against its QP.
    accuracy    Test accuracy of nonlinear models on real data.
    coverage    How often intervals and sets cover, in simulation.
    robust      Relaxed clipping against convex losses, with planted outliers.
    unsupervised  Codes, clusters and transduction: time and recovery.
    ocr         Handwritten words, trained on one fold and tested on nine.
    structures  Test accuracy of each structure, beside a model without it.
    """
    from solvers_bench import command
    from solvers_bench.harness import machine
    from solvers_bench.harness.benchmark_run import Cluster, Settings
    from solvers_bench.harness.runner import Limits

    if workers and scheduler is not None:
        raise typer.BadParameter("give it or --scheduler, not both", param_hint="--workers")
    most_workers = min(machine.cores(), 256)
    if workers and workers > most_workers:
        message = f"each needs a core of its own, and at most {most_workers} can"
        raise typer.BadParameter(message, param_hint="--workers")
    if scheduler == "":
        raise typer.BadParameter("it is empty", param_hint="--scheduler")
    settings = Settings(
        Limits(threads or machine.cores(), min(time_limit, _LONGEST_SECONDS), memory_limit),
        _names(only),
        _names(contestants),
        rows,
        data=data,
        out=out,
        redo=_names(redo),
        race=race or None,
        cluster=Cluster(scheduler, workers, threads) if scheduler or workers else None,
    )
    command.run(what, settings, json)
