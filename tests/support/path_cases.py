"""Wide problems with a smooth loss and simple penalties, whose paths go in batches."""

import numpy as np

from tests.support.cases import data_for

N, P = 40, 80
NAMES = [f"x{j}" for j in range(P)]
FOURS = [NAMES[first : first + 4] for first in range(0, P, 4)]
LOSSES = ["squared", "logistic", "poisson", "huber"]
PENALTIES = {
    "l1": ([{"type": "l1"}], None),
    "elastic_net": ([{"type": "elastic_net", "l1_ratio": 0.4}], None),
    "beside_ridge": (
        [{"type": "l1"}, {"type": "l2", "strength": 0.7, "features": NAMES[:9]}],
        None,
    ),
    "two_free": ([{"type": "l1", "features": NAMES[2:]}], None),
    "nonnegative": ([{"type": "l1"}], {"type": "bounds", "lower": 0}),
    "box": ([{"type": "elastic_net"}], {"type": "bounds", "lower": 0.01, "upper": 0.2}),
    "groups": ([{"type": "group_l2", "groups": FOURS}], None),
    "sparse_groups": (
        [{"type": "group_l2", "groups": FOURS}, {"type": "l1", "strength": 0.3}],
        None,
    ),
}


def spec_at(loss, penalty, strength):
    """Return the spec with this strength for its first regularizer."""
    (first, *others), constraints = PENALTIES[penalty]
    regularizers = [first | {"strength": strength}, *others]
    return {"loss": loss, "regularizer": regularizers, "constraints": constraints}


def rows_for(loss, seed=0):
    """Return features of which half are zero, targets, and the rows' weights and offsets."""
    X, y = data_for(loss, seed, N, P)
    X = X * (np.random.default_rng(seed).random(X.shape) < 0.5)
    return X, y, {"weight": 1.0 + np.arange(N) % 3, "offset": np.cos(np.arange(N)) / 5}
