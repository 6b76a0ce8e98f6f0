"""One block's values, in files between visits.

Each large array has its own. A visit maps those and drops the maps when it ends, so it reads only
what its steps touch, and writes only the arrays that they made. The rest is one pickle, in the
worker's own folder.
"""

import mmap
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

_LEAST_BYTES = 2**16


class _Stored(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    order: Any


def _left_out(key: int) -> NoReturn:
    raise NotImplementedError("a `_Reader` puts the array here")


class _Writer(cloudpickle.Pickler):
    """Leaves out the large arrays, and lists them by identity. `persistent_id` would be asked
    about every number and string."""

    arrays: dict[int, Any]
    dispatch_table = dict(cloudpickle.Pickler.dispatch_table)  # noqa: RUF012

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return super().reducer_override(value)
        if value.nbytes < _LEAST_BYTES or value.dtype.hasobject:
            return NotImplemented
        self.arrays[id(value)] = value
        return _left_out, (id(value),)


class _Reader(pickle.Unpickler):
    arrays: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _left_out.__name__):
            return self.arrays.__getitem__
        return super().find_class(module, name)


class Spilled:
    def __init__(self, folder: Path, values: dict[int, Any]) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._names = count()
        self._files = dict[int, _Stored]()
        (folder / "rest").touch()
        self._write(values, {})

    @contextmanager
    def opened(self) -> Iterator[dict[int, Any]]:
        arrays = {key: self._mapped(stored) for key, stored in self._files.items()}
        with (self._folder / "rest").open("rb") as file:
            reader = _Reader(file)
            reader.arrays = arrays
            values = reader.load()
        yield values
        self._write(values, {id(array): self._files[key] for key, array in arrays.items()})

    def _mapped(self, stored: _Stored) -> Any:
        with open(os.path.join(self._folder, stored.name), "rb", 0) as file:  # noqa: PTH118, PTH123
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(stored.shape, stored.dtype, buffer, order=stored.order)

    def _write(self, values: dict[int, Any], known: dict[int, _Stored]) -> None:
        # Overwritten in place, since some file systems flush a file that has been truncated.
        with (self._folder / "rest").open("r+b") as file:
            writer = _Writer(file)
            writer.arrays = {}
            writer.dump(values)
        files = {key: known.get(key) or self._saved(array) for key, array in writer.arrays.items()}
        for stored in set(self._files.values()) - set(files.values()):
            with suppress(OSError):
                (self._folder / stored.name).unlink()
        self._files = files

    def _saved(self, array: Any) -> _Stored:
        order = "F" if array.flags.f_contiguous else "C"
        stored = _Stored(str(next(self._names)), array.shape, array.dtype.str, order)
        (self._folder / stored.name).write_bytes(array.ravel(order).data)
        return stored
