"""CRFsuite. Loading its data and reading its model are outside the timing."""

import tempfile
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from solvers_bench.methods.base import Fit, Library, Method, tolerance_grid
from solvers_bench.problems.tasks import Task


def _takes(task: Task) -> bool:
    return task.kind == "sequence" and task.loss == "crf"


def _trainer(task: Task) -> Any:
    """Return a trainer that holds the sequences, with each item as the names of its features."""
    import pycrfsuite

    X, ends = task.X
    trainer = pycrfsuite.Trainer(verbose=False)
    rows, columns = X.nonzero()
    items = [
        features.astype(str).tolist()
        for features in np.split(columns, np.flatnonzero(np.diff(rows)) + 1)
    ]
    for start, end in pairwise(ends):
        trainer.append(items[start:end], task.y[start:end].astype(str).tolist())
    return trainer


def _train(every_weight: bool, task: Task) -> Fit:
    """Train until the gradient's norm is within the tolerance, or at zero by CRFsuite's default."""
    options = {f"feature.possible_{kind}": every_weight for kind in ("states", "transitions")}
    stopping = {"epsilon": task.tolerance, "delta": 0.0} if task.tolerance else {}
    task.prepared.set_params({"c2": task.strength / 2, **options, **stopping})
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model")
        task.prepared.train(str(path))
        return Fit((path.read_bytes(), task.X[0].shape[1], int(task.y.max()) + 1), 0.0)


def _weights(saved: tuple[bytes, int, int]) -> Any:
    """Return the weights of the features and of the transitions in a saved model."""
    import pycrfsuite

    content, p, k = saved
    tagger = pycrfsuite.Tagger()
    tagger.open_inmemory(content)
    info = tagger.info()
    matrices = (np.zeros((p, k)), np.zeros((k, k)))
    for matrix, weights in zip(matrices, (info.state_features, info.transitions), strict=True):
        for (row, column), value in weights.items():
            matrix[int(row), int(column)] = value
    return matrices


CRFSUITE = Method(
    "crfsuite",
    partial(_train, True),
    Library("python-crfsuite", ("pycrfsuite",)),
    _takes,
    tolerance_grid(-1, 6),
    start=2,
    prepare=_trainer,
    read=_weights,
)
# By default it has weights only for what the training labels show, which is another model.
WITH_DEFAULTS = replace(
    CRFSUITE, name="crfsuite-default", call=partial(_train, False), tolerances=(0.0,), start=0
)
