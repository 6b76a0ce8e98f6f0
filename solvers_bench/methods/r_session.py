"""A process of R that holds a peer's data and times its calls, so that no transfer is timed."""

import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from solvers_bench.problems.base import Array

# An R package is listed among the distributions by its name after this prefix.
R_PREFIX = "r-"
_RSCRIPT = ("Rscript", "--no-init-file")
_LIST_VERSIONS = """
for (name in c("base", "glmnet", "quantreg", "doParallel"))
  try(cat(name, format(utils::packageVersion(name)), "\n"))
cat("blas", extSoftVersion()["BLAS"], "\n")
"""


@cache
def r_versions() -> dict[str, str]:
    """Return the versions of R and of the packages that we use, and the path of R's BLAS.

    The keys are such as `r-base`, `r-glmnet` and `r-blas`. Without R there are none.
    """
    command = [*_RSCRIPT, "--default-packages=NULL", "-"]
    try:
        ended = subprocess.run(command, input=_LIST_VERSIONS, capture_output=True, text=True)
    except OSError:
        return {}
    lines = (line.partition(" ") for line in ended.stdout.splitlines())
    return {R_PREFIX + name: version.strip() for name, _, version in lines}


class RSession:
    """Evaluates code in one process of R, which starts when it is first needed.

    A call that is interrupted ends the process, and its variables are lost.
    """

    def __init__(self, setup: str) -> None:
        """Take the code that loads the package in each new process."""
        self._setup = setup
        self._process: subprocess.Popen[bytes] | None = None

    def assign(self, name: str, array: Any) -> None:
        """Give R a variable: a vector, a matrix, or a sparse matrix as a `dgCMatrix`."""
        if hasattr(array, "nnz"):
            matrix = array.tocsc()
            parts = (f"{slot} = receive('double')" for slot in "ipx")
            value = f"do.call(Matrix::sparseMatrix, list({', '.join(parts)}, "
            value += f"dims = c{matrix.shape}, index1 = FALSE))"
            self.run(f"{name} <- {value}", matrix.indices, matrix.indptr, matrix.data)
        elif array.ndim > 1:
            self.run(f"{name} <- matrix(receive('double'), {len(array)})", array)
        else:
            self.run(f"{name} <- receive('double')", array)

    def run(self, code: str, *arrays: Any) -> None:
        """Evaluate code for its effects. It reads each of the arrays with `receive`."""
        self.values(f"{code}\nNULL", *arrays)

    def seconds(self, code: str) -> float:
        """Evaluate code, and return the time that it took by R's clock."""
        return float(self.values(f"timed({{{code}}})")[0])

    def values(self, code: str, *arrays: Any) -> Array:
        """Return the numbers that code evaluates to, a matrix's column by column."""
        if self._process is None:
            command = [*_RSCRIPT, str(Path(__file__).with_suffix(".R"))]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self.run(self._setup)
        try:
            self._send(np.frombuffer(code.encode(), np.uint8))
            for array in arrays:
                self._send(np.ravel(array, order="F").astype(float, copy=False))
            error = self._receive(np.uint8).tobytes().decode(errors="replace")
            values = self._receive(np.float64)
        except BaseException:
            self.close()
            raise
        if error:
            raise RuntimeError(error)
        return values

    def close(self) -> None:
        """End the process, if there is one."""
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def _send(self, vector: Any) -> None:
        assert self._process and self._process.stdin
        self._process.stdin.write(np.int32(len(vector)).tobytes())
        self._process.stdin.write(vector.data)
        self._process.stdin.flush()

    def _receive(self, dtype: Any) -> Any:
        assert self._process and self._process.stdout
        header = self._process.stdout.read(4)
        if not header:
            raise RuntimeError("R ended without an answer")
        size = int(np.frombuffer(header, np.int32)[0]) * np.dtype(dtype).itemsize
        return np.frombuffer(self._process.stdout.read(size), dtype)
