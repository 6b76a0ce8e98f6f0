"""Training and test files, written to a scratch folder, for data sets that do not come as such."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path

from solvers_bench.problems.datasets import read_lines

Files = dict[str, str]
_Pair = tuple[list[str], list[str], set[tuple[int, ...]]]


def _write(path: Path, rows: Iterable[Sequence[object]]) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(path)


def by_column(column: str, training: str) -> Callable[[Path, Path], Files]:
    """Return a function that splits a CSV file by a column, which it leaves out.

    The rows with the value `training` in that column are for training.
    """

    def prepare(source: Path, scratch: Path) -> Files:
        header, *rows = csv.reader(read_lines(source))
        j = header.index(column)
        files = {}
        for name, wanted in (("train", True), ("test", False)):
            kept = [header, *(row for row in rows if (row[j] == training) == wanted)]
            files[name] = _write(scratch / f"{name}.csv", (row[:j] + row[j + 1 :] for row in kept))
        return files

    return prepare


def _pairs(path: Path) -> list[_Pair]:
    """Return each pair of sentences in a file of XL-WA, with its links between words."""
    rows = (line.lower().split("\t") for line in read_lines(path) if line.strip())
    return [
        (a.split(), b.split(), {tuple(map(int, link.split("-"))) for link in links.split()})
        for a, b, links in rows
    ]


def alignments(source: Path, scratch: Path) -> Files:
    """Write a row for every pair of words of XL-WA.

    Dice's coefficient comes from the sentences of its three parts, and from no links. The
    development part is for training, and keeps only one link of a word that has several: the one
    with the highest coefficient. The test part keeps all.
    """
    parts = {name: _pairs(source / name) for name in ("train.tsv.gz", "dev.tsv", "test.tsv")}
    sentences = [(set(a), set(b)) for part in parts.values() for a, b, _ in part]
    left, right = (Counter(word for pair in sentences for word in pair[side]) for side in (0, 1))
    both = Counter(pair for a, b in sentences for pair in product(a, b))

    def dice(a: str, b: str) -> float:
        return 2 * both[a, b] / (left[a] + right[b])

    def rows(part: list[_Pair], one_each: bool) -> Iterable[Sequence[object]]:
        yield (
            "sentence",
            "i",
            "j",
            "dice",
            "before",
            "after",
            "spelling",
            "apart",
            "rarity",
            "linked",
        )
        for number, (a, b, links) in enumerate(part):
            kept: list[tuple[int, ...]] = []
            for _, i, j in sorted((-dice(a[i], b[j]), i, j) for i, j in links):
                if not one_each or all(i != k and j != m for k, m in kept):
                    kept.append((i, j))
            for i, j in product(range(len(a)), range(len(b))):
                near = (dice(a[(i + s) % len(a)], b[(j + s) % len(b)]) for s in (0, -1, 1))
                spelling = SequenceMatcher(None, a[i], b[j]).ratio() ** 2
                apart = abs(i / len(a) - j / len(b))
                yield (
                    number,
                    i,
                    j,
                    *near,
                    spelling,
                    apart,
                    1 / min(left[a[i]], right[b[j]]),
                    int((i, j) in kept),
                )

    return {
        "train": _write(scratch / "train.csv", rows(parts["dev.tsv"], True)),
        "test": _write(scratch / "test.csv", rows(parts["test.tsv"], False)),
    }
