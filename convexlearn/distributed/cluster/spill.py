"""One block's values, kept in files while no step runs on it.

Each large array has its own file. Opening the block maps those, and closing it drops the maps. So
only what the steps touch is read, and only the arrays that they made are written. The rest is one
pickle, in the worker's own folder.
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

_LEAST_MAPPED_BYTES = 2**16


class _ArrayFile(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    order: Any


def _array_placeholder(key: int) -> NoReturn:
    """Stand in the pickle for the array that has this key."""
    raise NotImplementedError("a `_Reader` puts the array here")


class _Writer(cloudpickle.Pickler):
    """A pickler that leaves out the large arrays, and lists them by identity.

    The usual hook for that, `persistent_id`, would be asked about every number and string.
    """

    arrays: dict[int, Any]
    dispatch_table = dict(cloudpickle.Pickler.dispatch_table)  # noqa: RUF012

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return super().reducer_override(value)
        if value.nbytes < _LEAST_MAPPED_BYTES or value.dtype.hasobject:
            return NotImplemented
        self.arrays[id(value)] = value
        return _array_placeholder, (id(value),)


class _Reader(pickle.Unpickler):
    """An unpickler that puts back the arrays that a `_Writer` left out."""

    arrays: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _array_placeholder.__name__):
            return self.arrays.__getitem__
        return super().find_class(module, name)


class SpilledBlock:
    """A block's values by slot, in a folder that is made for them."""

    def __init__(self, folder: Path, values: dict[int, Any]) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._names = count()
        self._files = dict[int, _ArrayFile]()
        (folder / "rest").touch()
        self._write(values, {})

    @contextmanager
    def opened(self) -> Iterator[dict[int, Any]]:
        """Provide the values, with large arrays read-only, and save any changes afterwards."""
        arrays = {key: self._map(array_file) for key, array_file in self._files.items()}
        with (self._folder / "rest").open("rb") as file:
            reader = _Reader(file)
            reader.arrays = arrays
            values = reader.load()
        yield values
        self._write(values, {id(array): self._files[key] for key, array in arrays.items()})

    def _map(self, array_file: _ArrayFile) -> Any:
        with open(os.path.join(self._folder, array_file.name), "rb", 0) as file:  # noqa: PTH118, PTH123
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(array_file.shape, array_file.dtype, buffer, order=array_file.order)

    def _write(self, values: dict[int, Any], known: dict[int, _ArrayFile]) -> None:
        """Save the values. `known` has the files of arrays that are saved, by their identity."""
        # Overwritten in place, since some file systems flush a file that has been truncated.
        with (self._folder / "rest").open("r+b") as file:
            writer = _Writer(file)
            writer.arrays = {}
            writer.dump(values)
        files = {key: known.get(key) or self._save(array) for key, array in writer.arrays.items()}
        for array_file in set(self._files.values()) - set(files.values()):
            with suppress(OSError):
                (self._folder / array_file.name).unlink()
        self._files = files

    def _save(self, array: Any) -> _ArrayFile:
        order = "F" if array.flags.f_contiguous else "C"
        array_file = _ArrayFile(str(next(self._names)), array.shape, array.dtype.str, order)
        (self._folder / array_file.name).write_bytes(array.ravel(order).data)
        return array_file
