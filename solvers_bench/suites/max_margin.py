"""Max-margin networks on real data, each beside the nearest problem that was always quick."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solvers_bench.harness.benchmark_run import Settings
from solvers_bench.harness.report import duration, ratio
from solvers_bench.harness.stopwatch import timed
from solvers_bench.problems.base import Spec, make_spec
from solvers_bench.problems.chains import Handwriting, chain_spec
from solvers_bench.problems.datasets import MissingDataError, locate
from solvers_bench.suites.cases import STRUCTURED

# Fits a spec, and returns its result.
_Fit = Callable[[Spec], Any]

_WORDS_IN_FOLD = 704
# The limit on the fit that loads the compiled loops, which is not timed.
_WARM_UP_SECONDS = 1.0


class _Comparison(NamedTuple):
    """A spec, and the one whose time it is measured in."""

    spec: Spec
    neighbour: Spec
    # From the data folder and any limit on the examples to a fit on that data.
    load: Callable[[Path | None, int | None], _Fit]


def _corpus(data: Spec, folder: Path | None, _: int | None) -> _Fit:
    """Return a fit from the files to the test metrics."""
    import convexlearn as cl

    located = data | {key: str(locate(data[key], folder)) for key in ("train", "test")}
    return lambda spec: cl.solve(spec | {"data": located}).result


def _handwriting(words: int, folder: Path | None, most: int | None) -> _Fit:
    """Return a fit on so many words of the handwriting, which are in memory."""
    import convexlearn as cl

    problem = Handwriting("ocr", {}, rows=min(words, most or words), folder=folder)
    (X, ends), y = problem.generate(0)
    groups = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
    return lambda spec: cl.solve(spec, X, y, groups=groups).result


def _beside_crf(data: str) -> _Comparison:
    specs = {case.model: case.spec for case in STRUCTURED if case.data == data}
    crf = specs["chain CRF"]
    return _Comparison(specs["chain M³N"], crf, partial(_corpus, crf["data"]))


_M3N = chain_spec("structured_hinge", 10.0)
_COMPARISONS = {
    "m3n-tagging": _beside_crf("tagging"),
    "m3n-chunking": _beside_crf("chunking"),
    "m3n-messages-30-words": _Comparison(
        _M3N | {"solve": {"solver": "interior_point", "tolerance": 1e-3}},
        _M3N,
        partial(_handwriting, 30),
    ),
    "m3n-l1-handwriting": _Comparison(
        make_spec("structured_hinge", "l1", 1.0, outputs={"type": "sequence"}),
        _M3N,
        partial(_handwriting, _WORDS_IN_FOLD),
    ),
}
NAMES = tuple(_COMPARISONS)


def _limited(spec: Spec, time_limit: float) -> Spec:
    return spec | {"solve": spec.get("solve", {}) | {"time_limit": time_limit}}


def _row(name: str, settings: Settings) -> dict[str, str]:
    """Time one fit of a problem and one of its neighbour, each after a short one to warm up."""
    spec, neighbour, load = _COMPARISONS[name]
    try:
        fit = load(settings.data, settings.rows)
    except MissingDataError as error:
        return {"problem": name, "status": str(error)}

    def warm(each: Spec) -> tuple[float, Any]:
        with warnings.catch_warnings(action="ignore"):
            fit(_limited(each, _WARM_UP_SECONDS))
            return timed(partial(fit, _limited(each, settings.limits.seconds)))

    seconds, result = warm(spec)
    row = {"problem": name, "route": result.solver, "status": result.status}
    if result.status != "optimal":
        return row
    row["time"] = duration(seconds)
    of_neighbour, result = warm(neighbour)
    if result.status != "optimal":
        return row | {"neighbour": result.status}
    return row | {"neighbour": duration(of_neighbour), "ratio": ratio(seconds / of_neighbour)}


def max_margin_rows(settings: Settings) -> list[dict[str, str]]:
    """Return a row of the table for each of `NAMES` that the settings ask for."""
    return [_row(name, settings) for name in NAMES if not settings.only or name in settings.only]
