"""Rows that this process holds, cut into parts for the workers."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.task import EncodedRows
from convexlearn.data import Levels
from convexlearn.data.places import Places
from convexlearn.distributed.rows.encoded import EncodedPart, submitted
from convexlearn.model.scoring import Inputs

# Numbers in a part.
_MOST_CELLS = 8_000_000


class _Parcel:
    """Dask would take a tuple apart."""

    def __init__(self, sample: EncodedPart) -> None:
        self.sample = sample


def cut(client: Any, examples: Dataset, rows: EncodedRows) -> list[Any]:
    """Futures of their parts. A structure's examples stay whole."""
    matrix = rows.inputs.matrix
    places = examples.table.places
    matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
    threads = max(sum(client.nthreads().values()), 1)
    count = threads * math.ceil((matrix.size + rows.y.size) / _MOST_CELLS / threads)
    ends = np.linspace(0, len(rows.y), count + 1).astype(np.intp)
    if places is not None:
        ends = places.ends[np.searchsorted(places.ends, ends)]
    labels = None if places is None else examples.targets[0].levels()
    rows = rows._replace(inputs=rows.inputs._replace(matrix=matrix))
    parcels = [
        _Parcel(part_of(rows, places, labels, start, stop))
        for start, stop in pairwise(np.unique(ends).tolist())
    ]
    return submitted(client, _sample, parcels)


def part_of(
    rows: EncodedRows, places: Places | None, labels: Levels | None, start: int, stop: int
) -> EncodedPart:
    """Items are counted, and put, in the order of their examples."""
    own: slice | Indices = slice(start, stop) if places is None else places.rows[start:stop]
    output = None if rows.inputs.output is None else rows.inputs.output[own]
    offset = rows.offset[own] if isinstance(rows.offset, np.ndarray) else rows.offset
    inputs = Inputs(rows.inputs.matrix[own], output)
    part = EncodedPart(inputs, rows.y[own], rows.weight[own], offset)
    if places is not None and labels is not None:
        inner = places.ends[(places.ends >= start) & (places.ends <= stop)] - start
        part.places = Places(np.arange(stop - start), inner, places.coordinates[own])
        part.labels = Levels(labels.values, labels.codes[own])
    return part


def _sample(parcel: _Parcel) -> EncodedPart:
    return parcel.sample
