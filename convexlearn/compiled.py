"""Compiling the small loops that BLAS cannot do. Importing this loads numba, which is slow.

Neither loading nor compiling counts against a time limit. The cache on disk only saves time: what
cannot be read from it is compiled again, and what cannot be written to it is kept in memory.
"""

import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexlearn import clock

with clock.paused():
    import numba
    from llvmlite import ir
    from numba.core.caching import FunctionCache
    from numba.core.serialize import dumps
    from numba.extending import intrinsic

_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}


class _CheckedFiles:
    """The cache files of one function, with each entry labelled by what it is.

    numba runs whatever machine code a data file holds. It writes its index first, so after a full
    disk, or two processes saving at once, the index can point at the code for other types or an
    older source.
    """

    def __init__(self, files: Any) -> None:
        self._files = files

    def _label(self, key: Any, content: bytes) -> tuple[Any, ...]:
        source = self._files._source_stamp
        return key, source, numba.__version__, hashlib.sha256(content).digest()

    def save(self, key: Any, code: Any) -> None:
        content = dumps(code)
        self._files.save(key, (self._label(key, content), content))

    def load(self, key: Any) -> Any:
        entry = self._files.load(key)
        if entry is None:
            return None
        label, content = entry
        return pickle.loads(content) if label == self._label(key, content) else None

    def flush(self) -> None:
        self._files.flush()


class _DispensableCache(FunctionCache):
    """A cache whose failures cost a compilation and nothing else."""

    _cache_file: Any

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self._cache_file)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            code = super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            code = None
            # An empty index takes the damaged one's place, so that the new code can be saved.
            with suppress(OSError):
                self.flush()
        if code is None:
            _announce()
        return code

    def save_overload(self, signature: Any, code: Any) -> None:
        # Saving reads the index too, which may still be damaged.
        with suppress(Exception):
            super().save_overload(signature, code)


@cache
def _announce() -> None:
    """Say why this run is slow, once."""
    logging.getLogger("convexlearn").warning(
        "Compiling convexlearn's inner loops takes some seconds. Later runs reuse them."
    )


@clock.paused()
def compiled(function: Callable[..., Any]) -> Any:
    """Return the function as numba compiles it at its first call, or finds it in the cache."""
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    # numba raises this where there is no folder that it can write to.
    with suppress(RuntimeError):
        dispatcher._cache = _DispensableCache(function)
    dispatcher.compile = clock.paused()(dispatcher.compile)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """Return a `step` that numba inlines, and so compiles again at each use.

    It is for one so short that handing it its arrays would cost more than its work.
    """
    return step(function, forceinline=True)


@clock.paused()
def step(function: Callable[..., Any], **options: Any) -> Any:
    """Return the function compiled for calls from compiled code only. It must allocate nothing.

    References to its arrays are not counted, since that would cost more than its work.
    """
    return numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS, **options)(function)


def unsigned(indices: NDArray[Any]) -> NDArray[Any]:
    """Return the same indices in a type that spares numba the test for negative ones."""
    return indices.view(np.uint32 if indices.dtype == np.int32 else np.uint64)


@intrinsic
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Start loading the cache line of an array's entry, counted as if the array were flat.

    The entry need not exist.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        word = ir.IntType(32)
        pointer = ir.IntType(8).as_pointer()
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        builder.call(hint, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return numba.void(array, numba.intp), generate


# How many numbers `add_lanes` takes. Wider additions wait longer for the last one to their place.
LANES = 4


@intrinsic
def add_lanes(_: Any, target: Any, place: Any, source: Any, source_place: Any) -> Any:
    """Add `LANES` consecutive floats of one array to another's, counted as if both were flat.

    numba would add them one by one.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(kind: Any, array: Any, offset: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            vector = ir.VectorType(ir.DoubleType(), LANES)
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        sums = address(target, *arguments[:2])
        terms = builder.load(address(source, *arguments[2:]), align=8)
        builder.store(builder.fadd(builder.load(sums, align=8), terms), sums, align=8)
        return context.get_dummy_value()

    return numba.void(target, numba.intp, source, numba.intp), generate
