"""The last fit of a search on a cluster: over parts, where the problem allows it."""

import time
from dataclasses import replace

from convexlearn.cluster import Connection
from convexlearn.errors import SpecError
from convexlearn.fit.partitioned.compiling import Prepared, _posed
from convexlearn.fit.partitioned.cutting import cut
from convexlearn.fit.partitioned.refusals import check_kind, check_spec
from convexlearn.fit.task import Task

_FOLDS = "The folds ran on the cluster's workers"


def on_cluster(task: Task, link: Connection) -> tuple[Task, str]:
    """With a note that says where it runs."""
    spec, examples = task.spec, {"train": task.training, "test": task.test or task.training}
    try:
        check_spec(spec)
        check_kind(spec, None if spec.structure else task.head.kind)
        samples = {k: cut(link.client, examples[k], rows) for k, rows in task.samples.items()}
        prepared = Prepared(task.head, task.features, task.training, samples, [])
        parted = _posed(spec, link, prepared, time.perf_counter())
    except SpecError:
        return task, f"{_FOLDS}, and the last fit in memory, since it cannot be split into parts."
    return replace(parted, warnings=task.warnings), f"{_FOLDS}, and the last fit over parts."
