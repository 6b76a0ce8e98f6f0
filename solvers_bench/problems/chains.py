"""Chains on real data. Labels are numbered, and there is no intercept."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from solvers_bench.problems.base import STRUCTURED_TARGET, Problem, Spec, make_spec
from solvers_bench.problems.datasets import locate, read_lines
from solvers_bench.problems.evaluator import chain_accuracy

# The columns of each word: in CoNLL-2000 itself, its part of speech and its chunk.
Sentence = list[list[str]]


@dataclass(frozen=True)
class Chains(Problem):
    """Labelled sequences. At most `rows` are used in training, evenly spread over the file."""

    target: float = STRUCTURED_TARGET
    family: str = "structured"
    tested: bool = True  # whether test accuracy is reported

    def read(self) -> list[tuple[Any, Any, Any]]:
        """Return the features, the labels and the sequences' ends, for training and for testing."""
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
        splits = table[table[:, 2] == 1], table[table[:, 2] != 1]
        return [
            (
                np.column_stack([t[:, 4:], np.ones(len(t))]),
                t[:, 3],
                np.append(np.flatnonzero(t[:, 1] == 0), len(t)),
            )
            for t in splits
        ]


@dataclass(frozen=True)
class Chunking(Chains):
    """CoNLL-2000, with the words within one place, the tags within two, and the word's ending."""

    def read(self) -> list[tuple[Any, Any, Any]]:
        from scipy import sparse

        splits = []
        column_of: dict[str, int] = {}
        for name in ("train", "test"):
            sentences = read_sentences(name, self.folder)
            items = [
                word_features(words, t) + tag_features(words, t)
                for words in sentences
                for t in range(len(words))
            ]
            if name == "train":
                vocabulary = sorted({feature for item in items for feature in item})
                column_of = {feature: j for j, feature in enumerate(vocabulary)}
            known = [[column_of[each] for each in item if each in column_of] for item in items]
            columns = np.concatenate(known)
            starts = np.cumsum([0, *map(len, known)])
            shape = len(items), len(column_of)
            X = sparse.csr_array((np.ones(len(columns)), columns, starts), shape)
            y = np.array([word[2] for words in sentences for word in words])
            splits.append((X.sorted_indices(), y, np.cumsum([0, *map(len, sentences)])))
        return splits


def read_sentences(part: str, folder: Path | None) -> list[Sentence]:
    """Return the sentences of CoNLL-2000's part `train` or `test`."""
    text = "\n".join(read_lines(locate(f"conll2000/{part}.txt.gz", folder)))
    return [list(map(str.split, each.splitlines())) for each in text.strip().split("\n\n")]


def _at(words: Sentence, t: int, column: int) -> str:
    return words[t][column].lower() if 0 <= t < len(words) else ""


def word_features(words: Sentence, t: int) -> list[str]:
    """Return the names of the features that the words give position t of a sentence."""
    nearby = [f"word{step} {_at(words, t + step, 0)}" for step in (-1, 0, 1)]
    return [*nearby, f"end {_at(words, t, 0)[-3:]}"]


def tag_features(words: Sentence, t: int) -> list[str]:
    """Return the names of the features that the parts of speech give position t of a sentence."""
    return [f"tag{step} {_at(words, t + step, 1)}" for step in range(-2, 3)]


def chain_spec(loss: str, strength: float) -> Spec:
    """Return the spec of a chain model with this loss and a ridge."""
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
