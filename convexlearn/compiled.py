"""Compiling the small loops that BLAS cannot do. Importing this loads numba, which is slow."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    options: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # No folder can be written to.
        return numba.njit(nogil=True, **options)(function)
