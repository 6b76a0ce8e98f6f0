"""Specs and rows for fits that are stopped and resumed."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 6))
REAL = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] - X[:, 2] + RANDOM.standard_t(3, 120))
BINARY = REAL.assign(y=REAL.y > 0)
L1, L2 = {"type": "l1", "strength": 15}, {"type": "l2", "strength": 0.1}
MEDIAN = {"outputs": {"target": "y"}, "loss": "absolute", "regularizer": L1}
LOGISTIC = MEDIAN | {"loss": "logistic", "regularizer": L2}
TUNED = MEDIAN | {"regularizer": {"type": "l1", "strength": [30, 10, 3, 1]}, "tune": {"folds": 3}}


class Killed(BaseException):
    pass


class Counted:
    """Counts a method's calls, and can end the solve at one of them with no chance to tidy up."""

    def __init__(self, monkeypatch, owner, name):
        self.count, self.fatal, real = 0, math.inf, getattr(owner, name)

        def counting(*arguments, **options):
            self.count += 1
            if self.count > self.fatal:
                raise Killed
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, counting)

    def solve(self, *arguments, **options):
        self.count = 0
        return cl.solve(*arguments, **options), self.count

    def kill(self, after, spec, data=None):
        self.fatal = after
        with pytest.raises(Killed):
            self.solve(spec, data, checkpoint=KEPT, checkpoint_every=0)
        self.fatal = math.inf


KEPT = Path("fit.checkpoint")
