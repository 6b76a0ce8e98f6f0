"""Finding data files, and the problems with one output that are read from them."""

import csv
import gzip
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from solvers_bench.problems.base import Array, Problem


class MissingDataError(Exception):
    """A problem's file is in none of the folders."""


def specs_folder() -> Path:
    """Return the folder of the example specs: that of this checkout, or else `./specs`."""
    beside = Path(__file__).parents[2] / "specs"
    return beside if beside.is_dir() else Path("specs").absolute()


def locate(name: str, folder: Path | None) -> Path:
    """Return the path of a data file, compressed or not, in the folder or beside the specs."""
    for place in filter(None, [folder, specs_folder() / "data"]):
        for spelling in (name, name.removesuffix(".gz"), f"{name}.gz"):
            if (place / spelling).exists():
                return place / spelling
    raise MissingDataError(f"needs {name} in --data")


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file that may be compressed."""
    content = path.read_bytes()
    return (gzip.decompress(content) if path.suffix == ".gz" else content).decode().splitlines()


def tfidf(counts: Any) -> Any:
    """Return the counts times their column's smoothed inverse frequency, in rows of length 1."""
    X = counts.tocsr().astype(float)
    X.sum_duplicates()
    n, p = X.shape
    X.data *= (1 + np.log((1 + n) / (1 + np.bincount(X.indices, minlength=p))))[X.indices]
    rows = np.repeat(np.arange(n), np.diff(X.indptr))
    X.data /= np.sqrt(np.bincount(rows, X.data**2))[rows]
    return X


def _signs(labels: Any) -> Array:
    """Return +1 for the last label in sorted order, and −1 for the others."""
    return np.where(np.asarray(labels) == max(labels), 1.0, -1.0)


@dataclass(frozen=True)
class Tabular(Problem):
    """The first `rows` of a CSV file with numeric features. A text target becomes −1 and +1."""

    file: str = ""
    column: str = ""  # the target
    ignored: tuple[str, ...] = ()
    standardised: bool = False

    def generate(self, seed: int) -> tuple[Array, Array]:
        header, *rows = csv.reader(read_lines(locate(self.file, self.folder)))
        table = np.array(rows[: self.rows])
        X = table[:, ~np.isin(header, [self.column, *self.ignored])].astype(float)
        if self.standardised:
            X = (X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        y = table[:, header.index(self.column)]
        return X, _signs(y) if y[0].isalpha() else y.astype(float)


@dataclass(frozen=True)
class Adult(Problem):
    """a9a: the Adult census extract, with binary features."""

    rows: int = 32_561
    columns: int = 123

    def generate(self, seed: int) -> tuple[Any, Array]:
        from scipy import sparse

        lines = [line.split() for line in read_lines(locate("a9a.gz", self.folder))[: self.rows]]
        pairs = np.array([cell.split(":") for line in lines for cell in line[1:]], float)
        starts = np.cumsum([0, *(len(line) - 1 for line in lines)])
        entries = pairs[:, 1].copy(), pairs[:, 0].astype(int) - 1, starts
        X = sparse.csr_matrix(entries, (len(lines), self.columns))
        return X, np.array([line[0] for line in lines], float)


@dataclass(frozen=True)
class Messages(Problem):
    """The SMS Spam Collection as TF-IDF of words and pairs of words. Spam is +1."""

    rows: int = 5574

    def generate(self, seed: int) -> tuple[Any, Array]:
        from scipy import sparse

        _, *rows = csv.reader(read_lines(locate("sms_spam.csv.gz", self.folder)))
        labels, texts = zip(*rows[: self.rows], strict=True)
        column_of = dict[str, int]()
        cells = Counter[tuple[int, int]]()
        for row, text in enumerate(texts):
            words = re.findall(r"\w+", text.lower())
            for term in [*words, *map(" ".join, pairwise(words))]:
                cells[row, column_of.setdefault(term, len(column_of))] += 1
        entries = list(cells.values()), np.transpose(list(cells))
        return tfidf(sparse.coo_matrix(entries, (len(texts), len(column_of)))), _signs(labels)
