"""Chains on real data, and who competes on them. Labels are numbered, and there is no intercept."""

import gzip
import os
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from solvers_bench.contestants import OURS, Contestant, Fit, Task
from solvers_bench.evaluator import chain_accuracy
from solvers_bench.problems import Problem, Spec


@dataclass(frozen=True)
class Chains(Problem):
    """`rows` is at most the number of training sequences, which are spread over the file."""

    folder: Path = Path()
    target: float = 1e-3
    few_rows: int = 2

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
        (_, known, all_ends), (X, y, ends) = self.read()
        if self.rows < len(all_ends) - 1:
            return None
        number = {label: k for k, label in enumerate(np.unique(known))}
        return chain_accuracy((X, ends), np.array([number.get(label, -1) for label in y]), coef)


@dataclass(frozen=True)
class Handwriting(Chains):
    """Fold 1 of the OCR letters, with a constant feature, and the other nine."""

    def read(self) -> list[tuple[Any, Any, Any]]:
        path = self.folder / "ocr_letters.csv.gz"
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

        found, places = [], dict[str, int]()
        for name in ("train", "test"):
            text = gzip.decompress(
                (self.folder / "conll2000" / f"{name}.txt.gz").read_bytes()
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
            columns, starts = np.concatenate(known), np.cumsum([0, *map(len, known)])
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


def _spec(loss: str, strength: float) -> Spec:
    regularizer = [{"type": "l2", "strength": strength}]
    return {"loss": {"type": loss}, "regularizer": regularizer, "outputs": {"type": "sequence"}}


def _convexlearn(solver: str, task: Task) -> Fit:
    import convexlearn as cl

    (X, ends), options = task.X, {"solver": solver, "tolerance": task.tolerance}
    groups = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
    model = cl.solve(task.spec | {"solve": options}, X, task.y, groups=groups)
    (T,) = (model.structure_weights or {}).values()
    return Fit((model.coef, T), 0.0, model.result.status)


def _trainer(task: Task) -> Any:
    import pycrfsuite

    (X, ends), trainer = task.X, pycrfsuite.Trainer(verbose=False)
    rows, columns = X.nonzero()
    items = [
        its.astype(str).tolist() for its in np.split(columns, np.flatnonzero(np.diff(rows)) + 1)
    ]
    for start, end in pairwise(ends):
        trainer.append(items[start:end], task.y[start:end].astype(str).tolist())
    return trainer


def _crfsuite(every_weight: bool, task: Task) -> Fit:
    """It stops on the norm of the gradient; or with a tolerance of zero, as it does by default."""
    options = {f"feature.possible_{kind}": every_weight for kind in ("states", "transitions")}
    stopping = {"epsilon": task.tolerance, "delta": 0.0} if task.tolerance else {}
    task.prepared.set_params(
        {"c2": task.spec["regularizer"][0]["strength"] / 2, **options, **stopping}
    )
    path = Path(tempfile.gettempdir(), f"crfsuite-{os.getpid()}")
    task.prepared.train(str(path))
    content = path.read_bytes()
    path.unlink()
    return Fit((content, task.X[0].shape[1], int(task.y.max()) + 1), 0.0, "finished")


def _weights(saved: tuple[bytes, int, int]) -> Any:
    import pycrfsuite

    (content, p, k), tagger = saved, pycrfsuite.Tagger()
    tagger.open_inmemory(content)
    info, found = tagger.info(), (np.zeros((p, k)), np.zeros((k, k)))
    for matrix, weights in zip(found, (info.state_features, info.transitions), strict=True):
        for (row, column), value in weights.items():
            matrix[int(row), int(column)] = value
    return found


def entries(folder: Path) -> list[tuple[Problem, list[Contestant]]]:
    ours = Contestant(OURS, partial(_convexlearn, "auto"), (1e-3,), "optimal")
    ladder = tuple(10.0**-k for k in range(7))
    crfsuite = Contestant("crfsuite", partial(_crfsuite, True), ladder, None, _trainer, _weights)
    # By default it has weights only for what the training labels show, which is another model.
    default = replace(
        crfsuite, name="crfsuite-default", call=partial(_crfsuite, False), tolerances=(0.0,)
    )
    program = Contestant("clarabel", partial(_convexlearn, "clarabel"), (0.1,))
    crf = Handwriting("ocr-crf", _spec("crf", 2.0), rows=704, folder=folder)
    m3n = replace(crf, name="ocr-m3n", spec=_spec("structured_hinge", 10.0))
    return [
        (crf, [ours, crfsuite, default]),
        (
            replace(crf, name="ocr-crf-1e-6", target=1e-6),
            [replace(ours, tolerances=(1e-6,)), crfsuite],
        ),
        (m3n, [ours]),
        (replace(m3n, name="ocr-m3n-30-words", rows=30), [ours, program]),
        (
            Chunking("chunking-crf", _spec("crf", 2.0), rows=8936, folder=folder),
            [ours, crfsuite, default],
        ),
    ]
