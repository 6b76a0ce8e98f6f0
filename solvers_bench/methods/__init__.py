"""The methods that are compared: ours, and the baselines, with one file for each library.

A baseline needs no certificate and may stop at any tolerance: only its coefficients are judged.
Within a group, those likely to be fastest come first, so that the others can be stopped early.
"""

from solvers_bench.methods import (
    adelie,
    celer,
    crfsuite,
    glmnet,
    glum,
    liblinear,
    libsvm,
    ours,
    pinball,
    quantreg,
    rehline,
    scikit_learn,
    skglm,
    statsmodels,
    through_cvxpy,
)
from solvers_bench.methods.base import Method

CVXPY = (*through_cvxpy.DUAL, *through_cvxpy.PRIMAL, *through_cvxpy.BRIDGED)
SPECIALISTS = (
    *pinball.BASELINES,
    *quantreg.BASELINES,
    *liblinear.BASELINES,
    *adelie.BASELINES,
    *celer.BASELINES,
    *rehline.BASELINES,
    *scikit_learn.BASELINES,
    *skglm.BASELINES,
    *glum.BASELINES,
    *glmnet.BASELINES,
    *libsvm.BASELINES,
    *statsmodels.BASELINES,
    crfsuite.CRFSUITE,
)


def our_methods() -> list[Method]:
    """Return `auto` and each of our routes by name."""
    return [ours.AUTO, *ours.routes()]


def all_methods() -> list[Method]:
    """Return our methods, the specialists' and CVXPY's."""
    return [*our_methods(), *SPECIALISTS, *CVXPY]
