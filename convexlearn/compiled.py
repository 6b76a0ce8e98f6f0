"""Compiling the small loops that BLAS cannot do. Importing this loads numba, which is slow."""

import logging
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic
from numpy.typing import NDArray

_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Announcer(event.Listener):
    """Says once why the first run is slow. Code that comes from the cache raises no event."""

    said = False

    def on_start(self, happening: Any) -> None:
        # Other libraries' functions come here too, and some have no module.
        module = happening.data["dispatcher"].__module__ or ""
        if not self.said and module.startswith("convexlearn."):
            self.said = True
            logging.getLogger("convexlearn").warning(
                "Compiling convexlearn's inner loops takes some seconds. Later runs reuse them."
            )

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder can be written to.
        return numba.njit(nogil=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For a `step` so short that handing it its arrays would cost more than its work. Each use
    compiles it again."""
    return step(function, forceinline=True)


def step(function: Callable[..., Any], **options: Any) -> Any:
    """For a function that only compiled code calls, and that allocates nothing. Counting references
    to its arrays would cost more than its work."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS, **options)(function)


def unsigned(indices: NDArray[Any]) -> NDArray[Any]:
    """The same indices, in a type that spares numba the test for negative ones."""
    return indices.view(np.uint32 if indices.dtype == np.int32 else np.uint64)


@intrinsic
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Start loading the cache line of an array's entry, counted as if it were flat. The entry need
    not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        builder.call(hint, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return numba.void(array, numba.intp), generate
