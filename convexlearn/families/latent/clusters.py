"""What the two relaxations of clustering share: their outcome, and its verification."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from convexlearn.arrays import Array, Indices, dense
from convexlearn.certificate.denominator import FLOOR
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.outcome import Outcome
from convexlearn.compiler.task import Task
from convexlearn.families.latent.certificate import FAILED
from convexlearn.families.latent.family import Found, Latent
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.model.head import Head
from convexlearn.model.machine import Machine
from convexlearn.model.record import Record
from convexlearn.model.relaxation import Relaxation
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import error_in

P = TypeVar("P")
_NOTE = "The certificate is that of the convex relaxation, from which the clusters are rounded."


class Reached(NamedTuple):
    """What a saved model is worth on the data, from its proof and its labels."""

    certificate: Certificate
    # The hard objective.
    rounded: float
    # Those that it should give the rows.
    scores: Array


@dataclass(frozen=True, eq=False)
class Clustering(Latent[P]):
    # Each row as a centre; with a kernel, its k(x, x).
    centres: Any

    @property
    def side(self) -> int:
        return int(self.centres.shape[0])

    @property
    @abstractmethod
    def reference(self) -> float:
        """The objective of one cluster, without what wild rows add."""

    def restated(self, task: Task) -> NoReturn:
        raise error_in(task.spec, "Clusters have no strength to vary.", "outputs")

    def largest_strength(self, task: Task, index: int, budget: Budget) -> NoReturn:
        self.restated(task)

    @abstractmethod
    def reached(self, model: Record, task: Task, own: Clusters) -> Reached:
        """For a model that has a label for each row, and as many clusters as the spec asks."""

    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        own, said = model.latent, model.result.relaxation
        assert isinstance(own, Clusters)
        table, count = task.training.table, task.spec.outputs.count
        if len(own.labels) != self.side or count not in (None, model.head.n_outputs):
            return FAILED, False
        found, rounded, expected = self.reached(model, task, own)
        scores, T = model.scores_at(model.inputs(table), 0.0), own.temperature or 1.0
        halves = np.zeros(1) if task.kernel is None else self.centres[:, None] / (2 * T)
        scale = max(rounded, FLOOR * self.reference) or 1.0
        # It predicts by the clusters that were judged, and gives each row its own.
        room = 1e-5 * (np.abs(expected).max() or 1.0) + 1e-12 * np.abs(halves).max()
        predicts = np.abs(scores - halves - expected).max() <= room and np.all(
            expected[np.arange(self.side), own.labels] >= expected.max(axis=1) - room
        )
        is_honest = (
            said is not None
            and abs(rounded - said.rounded) <= 1e-6 * scale
            and said.bound - found.lower_bound <= 1e-6 * scale
            and said.gap >= (rounded - found.lower_bound) / scale - 2e-6
        )
        return found, bool(predicts and is_honest)

    def _outcome(
        self,
        task: Task,
        found: Found[P],
        proof: dict[str, Array],
        own: Clusters,
        mixtures: Array,
        lengths: Array,
        hard: tuple[str, float],
    ) -> Outcome:
        """The centres are these `mixtures` of the rows. Under a kernel they have these squared
        `lengths`."""
        coef, intercept, machine = np.zeros(0), np.zeros(0), None
        if task.kernel is None:
            own = replace(own, centres=np.ascontiguousarray(dense(self.centres.T @ mixtures).T))
        else:
            if (kept := task.kept_space) is not None:
                mixtures = kept @ (kept.T @ mixtures)
            support, T = np.flatnonzero(mixtures.any(axis=1)), own.temperature or 1.0
            points = task.samples["train"].inputs.matrix
            machine = Machine.of(task.kernel, points, support, None, np.zeros(0))
            coef, intercept = mixtures[support] / T, own.log_shares - lengths / (2 * T)
        (of, rounded), bound = hard, min(found.certificate.lower_bound, hard[1])
        scale = max(rounded, FLOOR * self.reference) or 1.0
        return Outcome(
            found.certificate,
            True,
            coef,
            intercept,
            proof,
            found.finder,
            found.certify_seconds,
            notes=[_NOTE, *self.defaults(task)],
            machine=machine,
            relaxation=Relaxation(of, bound, rounded, (rounded - bound) / scale),
            latent=own,
            head=Head("clusters", list(range(mixtures.shape[1]))),
        )

    def _distance(self, task: Task) -> str:
        if task.kernel is not None:
            return f"d = ½k(x, x) + ½k(x′, x′) − k(x, x′), with k = {task.kernel.formula()}"
        return f"d is the sum over the columns of {task.spec.loss.formula()}"


def by_size(labels: Indices, weight: Array, count: int) -> Indices:
    """The clusters from the heaviest down, and equals by their first row."""
    firsts = (labels[:, None] == np.arange(count)).argmax(axis=0)
    return np.lexsort((firsts, -np.round(np.bincount(labels, weight / weight.sum(), count), 12)))
