"""One block's values, with their arrays in files between visits.

A visit maps the files and drops the maps when it ends, so it reads only what its steps touch, and
writes only the arrays that they made.
"""

import io
import mmap
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

_LEAST_BYTES = 4096


class _Stored(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    order: Any


class _Writer(cloudpickle.Pickler):
    """Leaves out the large arrays, and lists them by identity."""

    arrays: dict[int, Any]

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not np.ndarray or value.nbytes < _LEAST_BYTES or value.dtype.hasobject:
            return None
        self.arrays[id(value)] = value
        return id(value)


class _Reader(pickle.Unpickler):
    arrays: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.arrays[key]


class Spilled:
    def __init__(self, folder: Path, values: dict[int, Any]) -> None:
        folder.mkdir(parents=True)
        self._folder, self._names, self._files = folder, count(), dict[int, _Stored]()
        self._write(values, {})

    @contextmanager
    def opened(self) -> Iterator[dict[int, Any]]:
        arrays = {key: self._mapped(stored) for key, stored in self._files.items()}
        reader = _Reader(io.BytesIO(self._rest))
        reader.arrays = arrays
        yield (values := reader.load())
        self._write(values, {id(array): self._files[key] for key, array in arrays.items()})

    def _mapped(self, stored: _Stored) -> Any:
        with (self._folder / stored.name).open("rb") as file:
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(stored.shape, stored.dtype, buffer, order=stored.order)

    def _write(self, values: dict[int, Any], known: dict[int, _Stored]) -> None:
        writer = _Writer(rest := io.BytesIO())
        writer.arrays = {}
        writer.dump(values)
        files = {key: known.get(key) or self._saved(array) for key, array in writer.arrays.items()}
        for stored in set(self._files.values()) - set(files.values()):
            with suppress(OSError):
                (self._folder / stored.name).unlink()
        self._rest, self._files = rest.getvalue(), files

    def _saved(self, array: Any) -> _Stored:
        order = "F" if array.flags.f_contiguous else "C"
        stored = _Stored(str(next(self._names)), array.shape, array.dtype.str, order)
        (self._folder / stored.name).write_bytes(array.ravel(order).data)
        return stored
