"""Named problems with many outputs."""

from dataclasses import dataclass

import numpy as np

from solvers_bench.problems.base import Array, Problem, gaussian, make_spec
from solvers_bench.problems.datasets import locate


@dataclass(frozen=True)
class Digits(Problem):
    """The 8 × 8 handwritten digits, with pixels from 0 to `brightest`."""

    rows: int = 1797
    columns: int = 64
    brightest: float = 16.0

    def generate(self, seed: int) -> tuple[Array, Array]:
        path = locate("digits.csv.gz", self.folder)
        table = np.loadtxt(path, delimiter=",", skiprows=1)[: self.rows]
        return table[:, -1 - self.columns : -1] * (self.brightest / 16), table[:, -1]


@dataclass(frozen=True)
class LowRankRegression(Problem):
    """Standard normal features and noise, and true scores of rank 5 and variance about 5."""

    rows: int = 500
    columns: int = 60
    outputs: int = 30

    def generate(self, seed: int) -> tuple[Array, Array]:
        rng = np.random.default_rng(seed)
        outputs = min(self.outputs, self.columns)
        truth = rng.standard_normal((self.columns, 5)) @ rng.standard_normal((5, outputs))
        X = rng.standard_normal((self.rows, self.columns))
        return X, self.targets(X @ truth / np.sqrt(self.columns) + 1, rng)


@dataclass(frozen=True)
class PlantedMatrix(Problem):
    """Observed cells of a square matrix of rank 10 and variance 10, with standard normal noise.

    There are `rows` different cells. Its side is `columns`, or what it takes to hold them.
    """

    rows: int = 1_000_000
    columns: int = 5000

    def generate(self, seed: int) -> tuple[Array, Array]:
        rng = np.random.default_rng(seed)
        side = max(self.columns, self.rows // 4 if self.rows < 1000 else 0)
        left, right = rng.standard_normal((2, side, 10))
        cells = np.unique(rng.integers(side * side, size=self.rows + self.rows // 8))
        rows, columns = np.divmod(rng.permutation(cells)[: self.rows], side)
        score = sum(left[rows, k] * right[columns, k] for k in range(10))
        return np.column_stack([rows, columns]).astype(float), self.targets(np.asarray(score), rng)


_SVM = make_spec("multiclass_hinge", "l2", 1.0, intercept=False)
_SOFTMAX = make_spec("softmax", "l2", 1.0)

MATRIX_PROBLEMS = (
    Digits("svm-digits", _SVM),
    Digits("svm-digits/16", _SVM, brightest=1.0),
    Digits("svm-digits/16+intercept", make_spec("multiclass_hinge", "l2", 1.0), brightest=1.0),
    Digits("softmax-digits", _SOFTMAX),
    Digits("softmax-digits/16", _SOFTMAX, brightest=1.0),
    LowRankRegression("trace-regression", make_spec("squared", "trace", 300.0), gaussian),
)
COMPLETION = PlantedMatrix(
    "completion", make_spec("squared", "trace", 35.0, outputs={"type": "matrix"}), gaussian
)
