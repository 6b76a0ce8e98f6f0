"""Chains on real data. Labels are numbered, and there is no intercept."""

import gzip
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from solvers_bench.problems.base import STRUCTURED_TARGET, Problem, Spec, make_spec
from solvers_bench.problems.datasets import locate
from solvers_bench.problems.evaluator import chain_accuracy


@dataclass(frozen=True)
class Chains(Problem):
    """`rows` is at most the number of training sequences, which are spread over the file."""

    target: float = STRUCTURED_TARGET
    family: str = "structured"
    tested: bool = True  # whether test accuracy is reported

    def read(self) -> list[tuple[Any, Any, Any]]:
        """For training and then for testing: the features, the labels, and where sequences end."""
        raise NotImplementedError

    def generate(self, seed: int) -> tuple[Any, Any]:
        X, y, ends = self.read()[0]
        chosen = np.unique(np.linspace(0, len(ends) - 2, min(self.rows, len(ends) - 1)).astype(int))
        rows = np.concatenate([np.arange(ends[i], ends[i + 1]) for i in chosen])
        ends = np.append(0, np.cumsum(np.diff(ends)[chosen]))
        return (X[rows], ends), np.unique(y[rows], return_inverse=True)[1]

    def accuracy(self, coef: Any) -> float | None:
        if not self.tested:
            return None
        (_, known, all_ends), (X, y, ends) = self.read()
        if self.rows < len(all_ends) - 1:
            return None
        number = {label: k for k, label in enumerate(np.unique(known))}
        return chain_accuracy((X, ends), np.array([number.get(label, -1) for label in y]), coef)


@dataclass(frozen=True)
class Handwriting(Chains):
    """Fold 1 of the OCR letters, with a constant feature, and the other nine."""

    def read(self) -> list[tuple[Any, Any, Any]]:
        path = locate("ocr_letters.csv.gz", self.folder)
        table = np.loadtxt(path, delimiter=",", skiprows=1, converters={3: ord}, dtype=np.int16)
        parts = table[table[:, 2] == 1], table[table[:, 2] != 1]
        return [
            (
                np.column_stack([t[:, 4:], np.ones(len(t))]),
                t[:, 3],
                np.append(np.flatnonzero(t[:, 1] == 0), len(t)),
            )
            for t in parts
        ]


@dataclass(frozen=True)
class Chunking(Chains):
    """CoNLL-2000, with the words within one place, the tags within two, and the word's ending."""

    def read(self) -> list[tuple[Any, Any, Any]]:
        from scipy import sparse

        found = []
        places = dict[str, int]()
        for name in ("train", "test"):
            text = gzip.decompress(
                locate(f"conll2000/{name}.txt.gz", self.folder).read_bytes()
            ).decode()
            sentences = [
                list(map(str.split, lines.splitlines())) for lines in text.strip().split("\n\n")
            ]
            items = [_traits(words, t) for words in sentences for t in range(len(words))]
            if name == "train":
                places = {
                    trait: j
                    for j, trait in enumerate(sorted({trait for its in items for trait in its}))
                }
            known = [[places[trait] for trait in its if trait in places] for its in items]
            columns = np.concatenate(known)
            starts = np.cumsum([0, *map(len, known)])
            X = sparse.csr_array(
                (np.ones(len(columns)), columns, starts), (len(items), len(places))
            )
            y = np.array([word[2] for words in sentences for word in words])
            found.append((X.sorted_indices(), y, np.cumsum([0, *map(len, sentences)])))
        return found


def _traits(words: list[list[str]], t: int) -> list[str]:
    def at(step: int, column: int) -> str:
        return words[t + step][column].lower() if 0 <= t + step < len(words) else ""

    traits = [f"word{step} {at(step, 0)}" for step in (-1, 0, 1)] + [f"end {at(0, 0)[-3:]}"]
    return traits + [f"tag{step} {at(step, 1)}" for step in range(-2, 3)]


def chain_spec(loss: str, strength: float) -> Spec:
    return make_spec(loss, "l2", strength, outputs={"type": "sequence"})


_CRF = Handwriting("ocr-crf", chain_spec("crf", 2.0), rows=704)
_M3N = replace(_CRF, name="ocr-m3n", spec=chain_spec("structured_hinge", 10.0))
CHAINS = (
    _CRF,
    replace(_CRF, name="ocr-crf-1e-6", target=1e-6),
    _M3N,
    replace(_M3N, name="ocr-m3n-30-words", rows=30),
    Chunking("chunking-crf", chain_spec("crf", 2.0), rows=8936),
)
