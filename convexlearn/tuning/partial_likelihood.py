"""What a fold's held-out rows add to the partial likelihood of a survival model.

Among themselves, a few held-out rows have tiny risk sets, and a single one has no information. So
they are scored by the partial likelihood of the training and held-out rows together, less that of
the training rows. This is Verweij and van Houwelingen's rule, which glmnet calls `grouped`.
"""

import numpy as np

from convexlearn.arrays import Array, for_each
from convexlearn.compiler.task import Task
from convexlearn.evaluation.measures import outcomes_of
from convexlearn.model.rank_metrics import ComparativeLikelihood, deviance_metrics
from convexlearn.model.scoring import Observations


class AddedLikelihood:
    """Scores one fold's held-out rows in the risk sets that they share with its training rows."""

    def __init__(self, fold: Task) -> None:
        loss = fold.spec.loss
        self._of_training = ComparativeLikelihood(loss, outcomes_of(fold.samples["train"]))
        self._of_all = ComparativeLikelihood(loss, _all_outcomes(fold))

    def metrics(self, training_scores: Array, held_out_scores: Array) -> dict[str, float]:
        """Return the metrics of the likelihood, by name."""
        of_training = self._of_training.metrics(training_scores, None)
        of_all = self._of_all.metrics(np.append(training_scores, held_out_scores), None)
        added = {name: of_all[name] - of_training[name] for name in of_all}
        saturated = added["log_likelihood"] + added["deviance"] / 2
        return deviance_metrics(added["deviance"], added["null_deviance"], saturated)


def _all_outcomes(fold: Task) -> Observations:
    """Return the training rows and then the held-out ones, with strata that are numbered alike."""
    train = fold.samples["train"]
    test = fold.samples["test"]
    y = np.vstack([train.y, test.y])
    assert fold.test is not None
    if (column := fold.test.follow_up.get("strata")) is not None:
        known = fold.schema.levels
        positions = column.table.match(column.name, known)[0]
        # The strata are the last column. Those that training lacks come after the others.
        y[len(train.y) :, -1] = np.where(positions < 0, len(known) + test.y[:, -1], positions)
    offsets = [for_each(rows.offset, len(rows.y)) for rows in (train, test)]
    return Observations(y, np.append(train.weight, test.weight), np.concatenate(offsets))
