"""Named problems with the RBF kernel. Features have variance 1, and γ is one over their number."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from solvers_bench.problems.base import Array, Problem, Spec, heavy_tailed, make_spec, noisy_labels
from solvers_bench.problems.datasets import locate


@dataclass(frozen=True)
class Curved(Problem):
    """Standard normal features, of which the true score uses the first five."""

    def generate(self, seed: int) -> tuple[Array, Array]:
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((self.rows, self.columns))
        a, b, c, d, e = X.T[np.arange(5) % self.columns]
        return X, self.targets(3 * (a * b + np.sin(2 * c) + d + (1 - e**2) / 2), rng)


@dataclass(frozen=True)
class Spam(Problem):
    """Spambase, standardised."""

    rows: int = 4601
    columns: int = 57

    def generate(self, seed: int) -> tuple[Array, Array]:
        table = np.loadtxt(locate("spam.csv.gz", self.folder), delimiter=",", skiprows=1)
        table = np.random.default_rng(seed).permutation(table)[: self.rows]
        X = table[:, : self.columns]
        return (X - X.mean(axis=0)) / X.std(axis=0), 2 * table[:, 57] - 1


def rbf_spec(loss: Spec, columns: int, strength: float) -> Spec:
    """Return the spec of a loss with a ridge and the RBF kernel on so many columns."""
    return make_spec(loss, "l2", strength, kernel={"type": "rbf", "gamma": 1 / columns})


def svm_problems(folder: Path | None) -> list[Problem]:
    """Return the kernel SVM problems. Those on real data need the folder that holds it."""
    hinge = {"type": "hinge"}
    problems: list[Problem] = [
        Curved("svm-curved", rbf_spec(hinge, 20, 1.0), noisy_labels, 20_000, 20)
    ]
    if folder is not None:
        problems += [
            Spam(f"svm-spam-C{C}", rbf_spec(hinge, 57, 1 / C), folder=folder) for C in (1, 10)
        ]
    return problems


KERNEL_QUANTILE = Curved(
    "kernel-quantile", rbf_spec({"type": "quantile", "tau": 0.9}, 5, 0.1), heavy_tailed, 2000, 5
)
