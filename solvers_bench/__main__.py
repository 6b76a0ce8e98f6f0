"""The command line. The table goes to standard output, and progress to standard error."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from solvers_bench import machine
from solvers_bench.measure import Run
from solvers_bench.report import summary
from solvers_bench.runner import Limits
from solvers_bench.suites import SUITES, Settings, UnknownNameError


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    for name in ("threads", "time_limit", "memory_limit", "rows"):
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name.replace('_', '-')} must be positive")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    if options.data and not options.data.is_dir():
        parser.error(f"there is no folder {options.data}")

    limits = Limits(options.threads, options.time_limit, options.memory_limit)
    settings = Settings(
        limits, options.only, options.contestants, options.rows, _print_progress, options.data
    )
    try:
        report = SUITES[options.suite](settings)
    except UnknownNameError as error:
        parser.error(str(error))
    conditions = machine.describe() | {
        "Threads": str(limits.threads),
        "Caps": f"{limits.seconds:g} s and {limits.gigabytes:g} GB for each run",
    }
    print(report.markdown(conditions))
    if options.json:
        options.json.write_text(report.json(conditions))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m solvers_bench",
        description="\n".join(f"{name:11} {suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, limits = parser.add_argument, Limits()
    add("suite", choices=SUITES)
    add("--json", type=Path, metavar="FILE", help="also write the table and every run here")
    add("--threads", type=int, default=limits.threads, metavar="N", help="default: %(default)s")
    add(
        "--time-limit", type=float, default=limits.seconds, metavar="S", help="default: %(default)s"
    )
    add(
        "--memory-limit",
        type=float,
        default=limits.gigabytes,
        metavar="GB",
        help="default: %(default)s",
    )
    add("--only", type=_names, default=(), metavar="NAME", help="these problems, comma-separated")
    add("--contestants", type=_names, default=(), metavar="A,B", help="these contestants")
    add("--rows", type=int, metavar="N", help="rows of data; for scaling, the smallest size")
    add("--data", type=Path, metavar="FOLDER", help="data sets that are not distributed with us")
    return parser


def _names(text: str) -> list[str]:
    return text.split(",")


def _print_progress(run: Run) -> None:
    what = f"{run.problem}, {run.rows:,} rows, {run.contestant} at {run.tolerance:.0e}"
    score = f"objective {run.objectives[0]:.10g}" if len(run.objectives) == 1 else ""
    print(f"{what}:", ", ".join(filter(None, [summary(run), score, run.detail])), file=sys.stderr)


if __name__ == "__main__":
    main()
