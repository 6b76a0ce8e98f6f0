"""Folders of parts, and the check that workers read them as one process does."""

import pickle

import numpy as np

from convexlearn.arrays import dense
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.distributed import task as compiling
from convexlearn.distributed.rows.dataset import EmptyPartition
from convexlearn.pipeline import compile_task
from convexlearn.spec.spec import as_spec


class Here:
    """A client whose futures are their values, which must survive being sent."""

    def __init__(self, memory=0):
        self.memory = memory

    def map(self, function, own, **_):
        return [pickle.loads(pickle.dumps(function(each))) for each in own]

    def gather(self, futures):
        return futures

    def scheduler_info(self, **_):
        return {"workers": {"one": {"memory_limit": self.memory, "nthreads": 1}}}


def write_parts(folder, frame, ending="parquet", cuts=(10, 10, 90, 170)):
    """One is empty, and one has its columns in another order."""
    folder.mkdir(exist_ok=True)
    (folder / "_SUCCESS").touch()
    for j, (start, stop) in enumerate(zip((0, *cuts), (*cuts, len(frame)), strict=True)):
        part = frame.iloc[start:stop, :: -1 if j == 2 else 1]
        getattr(part, f"to_{ending}")(folder / f"part-{5 * j}.{ending}", index=False)
    return str(folder)


def prepared(spec, data, memory=0, **beside):
    with np.errstate(all="ignore"):
        found = compiling._read_on_workers(
            as_spec(spec), FitArguments(data, **beside), Here(memory)
        )
    for samples in found.samples.values():
        for error in (each for each in samples if isinstance(each, Exception)):
            raise error
    return found


def assert_as_in_memory(spec, parts, whole, **beside):
    ours, theirs = (
        prepared(spec, parts, **beside),
        compile_task(as_spec(spec), FitArguments(whole, **beside)),
    )
    assert (ours.features.names, ours.schema) == (theirs.features.names, theirs.schema)
    assert list(map(type, ours.schema.classes or ())) == list(
        map(type, theirs.schema.classes or ())
    )
    for key in ("means", "deviations"):
        if getattr(theirs.features, key) is not None:
            np.testing.assert_allclose(getattr(ours.features, key), getattr(theirs.features, key))
    assert ours.samples.keys() == theirs.samples.keys()
    for name, rows in theirs.samples.items():
        samples = [each for each in ours.samples[name] if not isinstance(each, EmptyPartition)]
        matrix = np.vstack([dense(each.inputs.matrix) for each in samples])
        expected = rows.inputs.matrix @ np.eye(matrix.shape[1])
        np.testing.assert_allclose(matrix, expected, rtol=1e-9, atol=1e-9)
        for key in ("y", "weight", *["offset"] * np.ndim(rows.offset)):
            own = np.concatenate([getattr(each, key) for each in samples])
            np.testing.assert_array_equal(own, getattr(rows, key))
