"""Models on real data, judged on rows that they did not see. Nothing is tuned on those rows."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from solvers_bench.harness.report import duration
from solvers_bench.harness.stopwatch import timed
from solvers_bench.problems.base import Spec
from solvers_bench.problems.datasets import MissingDataError, locate
from solvers_bench.suites.data_files import Files

_SHOWN = {
    "accuracy": "test accuracy",
    "example_accuracy": "whole examples",
    "span_f1": "F1",
    "f1": "F1",
}


class AccuracyCase(NamedTuple):
    """A model on a real data set."""

    data: str
    model: str
    # Its files are named relative to the data folder.
    spec: Spec
    # A column whose equal values stay on one side of a split.
    groups: str | None = None
    # From its `train` and a scratch folder to the files that take its place.
    prepare: Callable[[Path, Path], Files] | None = None
    # Those of `l2` to choose from, by accuracy on a quarter of the training examples.
    strengths: tuple[float, ...] = ()


def accuracy_row(case: AccuracyCase, folder: Path | None, seconds: float) -> dict[str, str]:
    """Fit a case within so many seconds, and return its row of the table."""
    row = {"data": case.data, "model": case.model}
    data = dict(case.spec["data"])
    for key in sorted({"train", "test"} & data.keys()):
        try:
            data[key] = str(locate(data[key], folder))
        except MissingDataError as error:
            return row | {"status": str(error)}
    spec = case.spec | {"solve": case.spec.get("solve", {}) | {"time_limit": seconds}}
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        if case.prepare:
            data |= case.prepare(Path(data["train"]), Path(scratch))
        if case.strengths:
            held_out = spec | {"data": {"train": data["train"], "holdout": 0.25}}
            tried = {
                s: _result(held_out | _l2(s), case.groups).metrics["test"] for s in case.strengths
            }
            strength = max(tried, key=lambda s: tried[s]["accuracy"])
            spec = spec | _l2(strength)
            row["strength"] = f"{strength:g}"
        groups = case.groups if "holdout" in data else None
        elapsed, result = timed(lambda: _result(spec | {"data": data}, groups))
    row["status"] = result.status
    if result.status != "optimal":
        row["status"] += f" ({result.gap:.0e})"
    row["time"] = duration(elapsed)
    metrics = result.metrics["test"]
    return row | {
        shown: f"{metrics[key]:.1%}"
        for key, shown in _SHOWN.items()
        if metrics.get(key) is not None
    }


def _l2(strength: float) -> Spec:
    return {"regularizer": {"type": "l2", "strength": strength}}


def _result(spec: Spec, groups: str | None) -> Any:
    import convexlearn as cl

    return cl.solve(spec, groups=groups).result
