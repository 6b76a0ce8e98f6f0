"""CRFsuite. Loading its data and reading its model are outside the timing."""

import tempfile
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from solvers_bench.contestants.base import Contestant, Fit, Library, ladder
from solvers_bench.problems.tasks import Task


def _takes(task: Task) -> bool:
    return task.kind == "sequence" and task.loss == "crf"


def _trainer(task: Task) -> Any:
    import pycrfsuite

    (X, ends) = task.X
    trainer = pycrfsuite.Trainer(verbose=False)
    rows, columns = X.nonzero()
    items = [
        its.astype(str).tolist() for its in np.split(columns, np.flatnonzero(np.diff(rows)) + 1)
    ]
    for start, end in pairwise(ends):
        trainer.append(items[start:end], task.y[start:end].astype(str).tolist())
    return trainer


def _train(every_weight: bool, task: Task) -> Fit:
    """It stops on the norm of the gradient; or with a tolerance of zero, as it does by default."""
    options = {f"feature.possible_{kind}": every_weight for kind in ("states", "transitions")}
    stopping = {"epsilon": task.tolerance, "delta": 0.0} if task.tolerance else {}
    task.prepared.set_params({"c2": task.strength / 2, **options, **stopping})
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model")
        task.prepared.train(str(path))
        return Fit((path.read_bytes(), task.X[0].shape[1], int(task.y.max()) + 1), 0.0)


def _weights(saved: tuple[bytes, int, int]) -> Any:
    import pycrfsuite

    (content, p, k) = saved
    tagger = pycrfsuite.Tagger()
    tagger.open_inmemory(content)
    info = tagger.info()
    found = (np.zeros((p, k)), np.zeros((k, k)))
    for matrix, weights in zip(found, (info.state_features, info.transitions), strict=True):
        for (row, column), value in weights.items():
            matrix[int(row), int(column)] = value
    return found


CRFSUITE = Contestant(
    "crfsuite",
    partial(_train, True),
    Library("python-crfsuite", ("pycrfsuite",)),
    _takes,
    ladder(-1, 6),
    start=2,
    prepare=_trainer,
    read=_weights,
)
# By default it has weights only for what the training labels show, which is another model.
WITH_DEFAULTS = replace(
    CRFSUITE, name="crfsuite-default", call=partial(_train, False), tolerances=(0.0,), start=0
)
