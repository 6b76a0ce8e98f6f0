"""Fits over Parquet parts on a cluster of processes: memory, time, traffic, and a cost model."""

import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from convexlearn import pipeline
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.distributed.cluster.connection import Connection, local_cluster
from convexlearn.errors import ConvexLearnError
from convexlearn.pipeline import compile_task
from convexlearn.progress import Progress
from convexlearn.spec.spec import as_spec
from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import BenchmarkRun, check_names
from solvers_bench.harness.report import Report, Table, duration, megabytes, ratio

_ROWS = 5_000_000
_COLUMNS = 50
_PART_ROWS = 65_536
_REPEATS = 3
_BILLION = 10**9
# The data are this many times the workers' memory. A worker's libraries need a floor under that.
_TIMES_MEMORY = 3.05
_LIMIT = 600e6
_LEAST_LIMIT = 450e6
_SECTIONS = "time", "traffic", "memory"
_FEATURES = [f"x{j}" for j in range(_COLUMNS)]


class _ModelCase(NamedTuple):
    loss: dict[str, Any]
    target: str
    # The solver that sends the most in an iteration.
    general: str


_MODELS = {
    "quantile": _ModelCase({"type": "quantile", "tau": 0.9}, "amount", "interior_point"),
    "logistic": _ModelCase({"type": "logistic"}, "label", "newton"),
}


@dataclass
class TimedFit:
    """One fit, timed from the files to the certified model and its metrics."""

    rows: int
    seconds: float
    # Of those, the solver's and the certificate's.
    solving: float
    status: str
    solver: str
    objective: float
    gap: float
    traffic: dict[str, int] = field(default_factory=dict)
    # Round trips and bytes, from one iteration to the next.
    iterations: list[tuple[int, int]] = field(default_factory=list)


def _write_part(folder: Path, index: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng([1, index])
    truth = np.random.default_rng(0)
    columns_first = random.standard_normal((_COLUMNS, _PART_ROWS))
    amount = truth.standard_normal(_COLUMNS) / 5 @ columns_first + random.logistic(size=_PART_ROWS)
    table = pa.table([*columns_first, amount, amount > 0], [*_FEATURES, "amount", "label"])
    pq.write_table(table, folder / f"{index:06}.parquet", use_dictionary=False, compression="none")


class PartFiles:
    """Generated Parquet parts. Smaller data sets link to the first parts of the larger."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._written = 0

    def of(self, rows: float) -> tuple[Path, int]:
        """Return a folder of whole parts with at least so many rows, and how many it has."""
        count = max(math.ceil(rows / _PART_ROWS), 2)
        for index in range(self._written, count):
            _write_part(self._root, index)
        self._written = max(self._written, count)
        if not (folder := self._root / f"first-{count}").exists():
            folder.mkdir()
            for name in (f"{index:06}.parquet" for index in range(count)):
                os.link(self._root / name, folder / name)
        return folder, count * _PART_ROWS


@contextmanager
def _cluster(workers: int, limit: float | None, root: Path) -> Iterator[Any]:
    """Provide a client of a new local cluster. With no limit, the workers divide the memory."""
    import dask
    from distributed import Client

    with local_cluster(workers, int(limit) if limit else None, root) as cluster:
        # Each fit connects by address, and finds the credentials in Dask's configuration.
        credentials = {
            "distributed.comm.tls.ca-file": cluster.security.tls_ca_file,
            "distributed.comm.tls.client.cert": cluster.security.tls_client_cert,
            "distributed.comm.tls.client.key": cluster.security.tls_client_key,
        }
        with dask.config.set(credentials), Client(cluster, set_as_default=False) as client:
            yield client


def _fit(name: str, data: tuple[Path, int], client: Any = None, solver: str = "auto") -> TimedFit:
    """Time one fit, on the client's cluster or else in memory."""
    folder, rows = data
    model = _MODELS[name]
    where = {"scheduler": client.scheduler.address} if client else {"engine": "memory"}
    spec = {
        "data": {"train": str(folder)},
        "features": [{"columns": _FEATURES}],
        "outputs": {"target": model.target},
        "loss": model.loss,
        "solve": where | {"solver": solver},
    }
    started = time.perf_counter()
    seen = []
    task = compile_task(as_spec(spec), FitArguments())
    traffic = vars(task)["executor"].traffic if client else None

    def note(progress: Progress) -> None:
        if traffic and progress.iteration:
            seen.append((traffic.round_trips, traffic.bytes_sent + traffic.bytes_received))

    result = pipeline.fit(task, pipeline.Observers(note)).record.result
    seconds = time.perf_counter() - started
    solving = result.timings["solve"] + result.timings["certify"]
    gap = result.gap or 0.0
    fit = TimedFit(rows, seconds, solving, result.status, result.solver, result.objective, gap)
    if traffic and task.distributed_rows:
        steps = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(seen)]
        fit = replace(fit, traffic=asdict(traffic), iterations=steps)
        connection: Connection = vars(task.distributed_rows["train"])["connection"]
        connection.close()
        _await_release(client)
    label = f"{name}, {rows:,} rows, {'Dask' if client else 'in memory'}, {fit.solver}"
    print(f"{label}: {duration(seconds)}, {fit.status}", file=sys.stderr)
    return fit


def _await_release(client: Any) -> None:
    """Wait for the workers to free a fit's blocks, so that the next does not begin beside them."""
    from convexlearn.distributed.cluster.worker import count_partitions

    deadline = time.monotonic() + 30
    while any(client.run(count_partitions).values()) and time.monotonic() < deadline:
        time.sleep(0.1)


def _median(fit: Callable[[], TimedFit]) -> TimedFit:
    return sorted((fit() for _ in range(_REPEATS)), key=lambda f: f.seconds)[_REPEATS // 2]


def _certificates(*fits: TimedFit) -> str:
    statuses = ", ".join(dict.fromkeys(fit.status for fit in fits))
    return f"{statuses}, gap {max(fit.gap for fit in fits):.0e}"


def _report_time(report: Report, files: PartFiles, rows: int, client: Any) -> dict[str, TimedFit]:
    """Report the times in memory and on the cluster, and return the cluster's fits."""
    data = files.of(rows)
    on_dask = {}
    for name in _MODELS:
        in_memory = _median(lambda: _fit(name, data))  # noqa: B023
        on_cluster = on_dask[name] = _median(lambda: _fit(name, data, client))  # noqa: B023
        report.figures[f"time/{name}"] = {"memory": asdict(in_memory), "dask": asdict(on_cluster)}
        row = {"model": name, "rows": f"{in_memory.rows:,}"}
        row |= {"in memory": duration(in_memory.seconds), "on Dask": duration(on_cluster.seconds)}
        row["ratio"] = ratio(on_cluster.seconds / in_memory.seconds)
        row["solve and certify alone"] = (
            f"{duration(in_memory.solving)}, {duration(on_cluster.solving)}: "
            f"{ratio(on_cluster.solving / in_memory.solving)}"
        )
        row["objectives differ by"] = f"{abs(on_cluster.objective / in_memory.objective - 1):.0e}"
        report.table.append(row | {"certificates": _certificates(in_memory, on_cluster)})
    return on_dask


def _report_traffic(report: Report, files: PartFiles, rows: int, client: Any) -> None:
    """Report the round trips and bytes of an iteration, at several sizes."""
    title = "Traffic between the client and all workers, without Dask's envelopes."
    table = report.sections[title] = []
    for name, model in _MODELS.items():
        for data in dict.fromkeys(files.of(rows / divisor) for divisor in (32, 8, 2)):
            fit = _fit(name, data, client, model.general)
            report.figures[f"traffic/{name}/{fit.rows}"] = asdict(fit)
            trips, sizes = zip(*fit.iterations, strict=True)
            row = {"model": name, "solver": fit.solver, "rows": f"{fit.rows:,}"}
            row["iterations"] = str(len(trips) + 1)
            row["round trips in one (median)"] = f"{statistics.median_low(trips)}"
            row["bytes in one (median)"] = f"{statistics.median_low(sizes):,}"
            table.append(row | {"bytes in one (most)": f"{max(sizes):,}"})


def _report_memory(
    report: Report, files: PartFiles, rows: int, workers: int, root: Path
) -> dict[str, TimedFit]:
    """Report fits on data that are larger than the workers' memory, and return them."""
    limit = max(_LIMIT * rows / _ROWS, _LEAST_LIMIT)
    # Well below the full size the floor applies, and the data are less than that many times it.
    data = files.of(_TIMES_MEMORY * workers * _LIMIT * rows / _ROWS / (8 * _COLUMNS))
    size = 8 * _COLUMNS * data[1]
    table = Table()
    fits = {}
    for name in _MODELS:
        with _cluster(workers, limit, root) as client:
            before = client.run(os.getpid)
            fit = fits[name] = _fit(name, data, client)
            after = client.run(os.getpid)
            peak = max(map(machine.peak_bytes, after.values()))
        lost = len(before.items() - after.items())
        report.figures[f"memory/{name}"] = asdict(fit) | {
            "peak": peak,
            "limit": limit,
            "lost": lost,
        }
        row = {"model": name, "rows": f"{fit.rows:,}", "data": megabytes(size)}
        row["limits"] = f"{workers} × {megabytes(limit)}"
        row["data / limits"] = ratio(size / (workers * limit))
        row |= {"peak of a worker": megabytes(peak), "workers lost": str(lost)}
        table.append(row | {"time": duration(fit.seconds), "certificate": _certificates(fit)})
    report.sections["Beyond the workers' memory. Data are the features, at 8 bytes each."] = table
    return fits


def _cost_model(
    report: Report, series: dict[str, list[TimedFit]], spilled: dict[str, TimedFit], workers: int
) -> None:
    """Fit and report seconds = fixed + rows × per_row / workers, by relative least squares."""
    from scipy.optimize import nnls

    fitted = Table()
    projected = Table()
    for name, fits in series.items():
        rows, seconds = np.array([(fit.rows, fit.seconds) for fit in fits]).T
        design = np.column_stack([np.ones(len(rows)), rows / workers]) / seconds[:, None]
        (fixed, per_row), _ = nnls(design, np.ones(len(rows)))
        rates = {"in memory": per_row}
        if name in spilled:
            rates["on disk"] = (spilled[name].seconds - fixed) * workers / spilled[name].rows
        report.figures[f"model/{name}"] = {"fixed": fixed, "per_row": rates}
        traffic = fits[-1].traffic
        row = {"model": name, "route": fits[-1].solver}
        row["measured"] = "; ".join(f"{f.rows:,}: {duration(f.seconds)}" for f in fits)
        row["fixed"] = duration(fixed)
        row |= {f"for a row {where}": f"{rate * 1e6:.2f} µs" for where, rate in rates.items()}
        row["worst misfit"] = f"{np.abs(design @ [fixed, per_row] - 1).max():.0%}"
        moved = (traffic["bytes_sent"] + traffic["bytes_received"]) / 1e6
        fitted.append(row | {"largest fit": f"{traffic['round_trips']} trips, {moved:.2f} MB"})
        for where, rate in rates.items():
            minutes = {n: (fixed + _BILLION * rate / n) / 60 for n in (workers, 16, 64)}
            cells = {f"{n} workers": f"{each:.3g} min" for n, each in minutes.items()}
            projected.append({"model": name, "rows held": where} | cells)
    report.sections["The cost model: seconds = fixed + rows × (time for a row) / workers."] = fitted
    title = (
        f"PROJECTION, not measured: a billion rows of {_COLUMNS} columns, by that model, if every "
        "worker has a core and a disk as fast as here to itself."
    )
    report.sections[title] = projected


def partitioned(benchmark: BenchmarkRun) -> Report:
    """Report the time, traffic and memory of fits on a local cluster."""
    if machine.version("distributed") is None:
        raise ConvexLearnError("this suite needs Dask, which is convexlearn's extra `[dask]`")
    settings = benchmark.settings
    check_names(settings.only, _SECTIONS)
    wanted = settings.only or _SECTIONS
    rows = settings.rows or _ROWS
    workers = settings.limits.threads
    report = Report(
        f"Parquet parts of {_PART_ROWS:,} × {_COLUMNS}, on {workers} one-thread worker(s). "
        "A time runs from the files to the certified model and its metrics, and is the median of "
        f"{_REPEATS}. It includes connecting to the cluster, but not starting it."
    )
    with (
        tempfile.TemporaryDirectory(prefix="convexlearn-parts-") as folder,
        threadpool_limits(workers),
    ):
        root = Path(folder)
        files = PartFiles(root)
        series = dict[str, list[TimedFit]]()
        if {"time", "traffic"} & set(wanted):
            started = time.perf_counter()
            with _cluster(workers, None, root) as client:
                for name in _MODELS:
                    _fit(name, files.of(0), client)
                warm = duration(time.perf_counter() - started)
                report.summary.append(f"Starting the cluster, with two small fits, took {warm}.")
                if "time" in wanted:
                    smaller = dict.fromkeys(files.of(rows / divisor) for divisor in (8, 4, 2))
                    for name, largest in _report_time(report, files, rows, client).items():
                        series[name] = [*(_fit(name, data, client) for data in smaller), largest]
                if "traffic" in wanted:
                    _report_traffic(report, files, rows, client)
        spilled = _report_memory(report, files, rows, workers, root) if "memory" in wanted else {}
    if series:
        _cost_model(report, series, spilled, workers)
    return report
