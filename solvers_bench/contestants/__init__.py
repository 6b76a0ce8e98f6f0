"""Who competes: one file for each library.

A peer needs no certificate and may stop at any tolerance: only its coefficients are judged. Within
a group, those likely to be fastest come first, so that the others can be stopped early.
"""

from solvers_bench.contestants import (
    adelie,
    celer,
    crfsuite,
    glum,
    liblinear,
    libsvm,
    ours,
    pinball,
    rehline,
    scikit_learn,
    skglm,
    statsmodels,
    through_cvxpy,
)
from solvers_bench.contestants.base import Contestant

CVXPY = (*through_cvxpy.DUAL, *through_cvxpy.PRIMAL, *through_cvxpy.BRIDGED)
SPECIALISTS = (
    *pinball.CONTESTANTS,
    *liblinear.CONTESTANTS,
    *adelie.CONTESTANTS,
    *celer.CONTESTANTS,
    *rehline.CONTESTANTS,
    *scikit_learn.CONTESTANTS,
    *skglm.CONTESTANTS,
    *glum.CONTESTANTS,
    *libsvm.CONTESTANTS,
    *statsmodels.CONTESTANTS,
    crfsuite.CRFSUITE,
)


def own() -> list[Contestant]:
    return [ours.AUTO, *ours.routes()]


def everybody() -> list[Contestant]:
    return [*own(), *SPECIALISTS, *CVXPY]
