"""The named problems of the suites that compare all methods.

Each has a free intercept, unless its spec leaves it out for the sake of peers that would penalise
it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from solvers_bench.problems.base import (
    Array,
    Problem,
    Spec,
    claim_costs,
    counts,
    gaussian,
    heavy_tailed,
    make_spec,
    noisy_labels,
)
from solvers_bench.problems.chains import CHAINS, Handwriting
from solvers_bench.problems.datasets import Adult, Messages, Tabular
from solvers_bench.problems.frames import Frame
from solvers_bench.problems.generated import Correlated, Scattered, Text
from solvers_bench.problems.insurance import CarInsurance
from solvers_bench.problems.kernels import Curved, Spam, rbf_spec
from solvers_bench.problems.matrices import Digits, LowRankRegression


def _amounts(score: Array, rng: np.random.Generator) -> Array:
    return rng.gamma(2, np.exp(score / 4) / 2)


def _four_classes(score: Array, rng: np.random.Generator) -> Array:
    return np.digitize(gaussian(score, rng), [-1, 1, 3]).astype(float)


def _in_family(family: str, *problems: Problem) -> list[Problem]:
    return [replace(problem, family=family) for problem in problems]


_LASSO = make_spec("squared", "l1")
_SPARSE_LOGISTIC = make_spec("logistic", "l1")
_ELASTIC = [{"type": "elastic_net", "strength": 1.0, "l1_ratio": 0.5}]
_SVM = make_spec("hinge", "l2")
_PLAIN_SVM = make_spec("hinge", "l2", intercept=False)
_UPPER = {"type": "quantile", "tau": 0.9}
_HUBER = {"type": "huber", "delta": 1.0}


def _frames(
    name: str, rows: int, numbers: int, levels: Sequence[int], **strengths: float
) -> list[Problem]:
    """Return Poisson regressions on one frame, under each regularizer at its strength."""
    return [
        Frame(
            f"poisson-{penalty}-frame-{name}",
            make_spec("poisson", penalty, strength),
            counts,
            rows,
            numbers,
            rival="glum",
            levels=tuple(levels),
        )
        for penalty, strength in strengths.items()
    ]


def _tweedie(power: float, penalty: str | None = None, strength: float = 1.0) -> Spec:
    return make_spec({"type": "tweedie", "power": power}, penalty, strength)


_ALL_TERMS = ("agecat", "area", "veh_value", "veh_body", "veh_age", "gender")
_TWEEDIE_PROBLEMS = (
    CarInsurance("tweedie-cars", _tweedie(1.5)),
    CarInsurance("tweedie-l2-cars", _tweedie(1.5, "l2", 1000.0), terms=_ALL_TERMS),
    CarInsurance("tweedie-l1-cars", _tweedie(1.5, "l1", 1000.0), terms=_ALL_TERMS),
    Problem("tweedie-1.2-dense", _tweedie(1.2, "l2"), claim_costs, rows=100_000, columns=60),
    Frame(
        "tweedie-1.8-l1-frame",
        _tweedie(1.8, "l1", 30.0),
        claim_costs,
        rows=300_000,
        columns=3,
        levels=(6, 50, 500),
    ),
)
TWEEDIE = tuple(replace(each, family="EXP", rival="glum") for each in _TWEEDIE_PROBLEMS)


def _weak_logistic(name: str, rows: int, columns: int, density: float, strength: float) -> Problem:
    """Return a sparse `l1` logistic regression, at a strength that keeps most coefficients."""
    spec = make_spec("logistic", "l1", strength)
    problem = Scattered(f"logistic-l1-weak-{name}", spec, noisy_labels, rows, columns)
    return replace(problem, density=density, rival="liblinear-official")


def _tiny(
    model: str, loss: str, penalty: str, targets: Callable[..., Array], strength: float
) -> list[Problem]:
    """Return a model on three tiny data sets: at this strength, a stronger and a weaker one."""
    problems = (
        Problem("200x10", make_spec(loss, penalty, strength), targets, 200, 10),
        Correlated("50x40", make_spec(loss, penalty, 5 * strength), targets, 50, 40, relevant=5),
        Scattered("sparse", make_spec(loss, penalty, strength / 5), targets, 400, 60, density=0.05),
    )
    return [
        replace(each, name=f"tiny-{model}-{each.name}", rival="scikit-learn") for each in problems
    ]


FULL = (
    *_in_family(
        "LP",
        Problem("median-5k", make_spec("absolute"), rows=5000, columns=20),
        Problem("quantile-l1", make_spec(_UPPER, "l1", 50.0), rows=20_000, columns=50),
        Problem("quantile-1m", make_spec(_UPPER), rows=1_000_000, columns=20),
    ),
    *_in_family(
        "QP",
        Correlated("lasso", _LASSO, gaussian, strength_fraction=0.05),
        Correlated("lasso-path", _LASSO, gaussian, strength_fraction=0.01, points=100),
        Messages("lasso-sms", _LASSO, strength_fraction=0.02),
        Messages("lasso-path-sms", _LASSO, strength_fraction=0.01, points=100),
        Text("lasso-text", _LASSO, gaussian, strength_fraction=0.02),
        Text("lasso-path-text", _LASSO, gaussian, strength_fraction=0.01, points=100),
        Correlated(
            "elastic-net",
            _LASSO | {"regularizer": _ELASTIC},
            gaussian,
            200,
            2000,
            strength_fraction=0.05,
        ),
        Adult("svm-a9a", _PLAIN_SVM),
        Adult("svm-a9a-intercept", _SVM, rows=8000),
        Text("svm-text", _PLAIN_SVM, noisy_labels),
        Problem("huber", make_spec(_HUBER), rows=20_000, columns=50),
        *_tiny("ridge", "squared", "l2", gaussian, 1.0),
        *_tiny("lasso", "squared", "l1", gaussian, 10.0),
        *_tiny("svm", "hinge", "l2", noisy_labels, 1.0),
    ),
    *_in_family(
        "SOCP",
        Correlated(
            "group-lasso",
            make_spec("squared", "group_l2"),
            gaussian,
            rows=300,
            columns=2000,
            strength_fraction=0.05,
            group_size=10,
            relevant=8,
        ),
        Correlated(
            "multitask-l21",
            make_spec("squared", "l21"),
            gaussian,
            rows=150,
            columns=600,
            strength_fraction=0.1,
            relevant=20,
            outputs=10,
        ),
        Correlated(
            "sqrt-lasso",
            make_spec("residual_norm", "l1"),
            gaussian,
            300,
            1000,
            strength_fraction=0.2,
            relevant=20,
        ),
    ),
    *_in_family(
        "SDP",
        LowRankRegression(
            "trace-norm", make_spec("squared", "trace", 150.0), gaussian, 300, 30, outputs=15
        ),
    ),
    *_in_family(
        "EXP",
        Tabular(
            "logistic-l1-golub",
            _SPARSE_LOGISTIC,
            rows=72,
            strength_fraction=0.05,
            file="golub_leukemia.csv.gz",
            column="leukemia",
            ignored=("split",),
            standardised=True,
        ),
        Text("logistic-l1-text", _SPARSE_LOGISTIC, noisy_labels, strength_fraction=0.02),
        _weak_logistic("15k", 15_000, 8000, density=0.004, strength=1.0),
        _weak_logistic("40k", 40_000, 1000, density=0.02, strength=5.0),
        _weak_logistic("6k", 6000, 4000, density=0.002, strength=0.2),
        Adult("logistic-a9a", make_spec("logistic", "l2")),
        *_tiny("logistic", "logistic", "l2", noisy_labels, 1.0),
        Tabular(
            "poisson-randhie",
            make_spec("poisson"),
            rows=20_190,
            file="randhie.csv.gz",
            column="mdvis",
        ),
        Problem("poisson-200k", make_spec("poisson"), counts, rows=200_000, columns=50),
        *_frames("1m", 1_000_000, 8, [5, 10, 20, 50, 100, 300, 1000], l2=100.0, l1=100.0),
        *_frames("200k", 200_000, 2, [4, 40, 2000], l2=1.0, l1=5.0),
        *_frames("30k", 30_000, 20, range(3, 23), l2=1000.0, l1=30.0),
        Digits("softmax-digits", make_spec("softmax", "l2"), brightest=1.0),
    ),
    *_in_family(
        "kernel",
        Curved("kernel-svm-1500", rbf_spec({"type": "hinge"}, 20, 1.0), noisy_labels, 1500, 20),
        Spam("kernel-svm-spam", rbf_spec({"type": "hinge"}, 57, 1.0)),
        Curved("kernel-quantile", rbf_spec(_UPPER, 5, 0.1), heavy_tailed, 1000, 5),
    ),
    Handwriting("crf-ocr", CHAINS[0].spec, rows=704, tested=False),
)


def _smaller(name: str, new_name: str, rows: int, columns: int | None = None) -> Problem:
    """Return one of the full problems at a smaller size, under a new name."""
    (problem,) = (each for each in FULL if each.name == name)
    return replace(problem, name=new_name, rows=rows, columns=columns or problem.columns)


# They need no files from --data.
QUICK = (
    _smaller("median-5k", "median-2k", 2000, 10),
    _smaller("lasso", "lasso-100x500", 100, 500),
    replace(_smaller("lasso-path", "lasso-path-50x200", 50, 200), points=20),
    _smaller("svm-text", "svm-text-500", 500, 1000),
    _smaller("group-lasso", "group-lasso-100x400", 100, 400),
    _smaller("trace-norm", "trace-norm-200x15", 200, 15),
    _smaller("poisson-200k", "poisson-3k", 3000, 10),
    _smaller("kernel-svm-1500", "kernel-svm-600", 600),
)

# Nothing in convexlearn is to be tuned on these.
HELD_OUT = (
    *_in_family(
        "LP",
        Problem(
            "quantile-0.25", make_spec({"type": "quantile", "tau": 0.25}), rows=150_000, columns=8
        ),
        Correlated("hinge-l1", make_spec("hinge", "l1", 8.0), noisy_labels, 1200, 150, relevant=15),
    ),
    *_in_family(
        "QP",
        Correlated(
            "lasso-tall", _LASSO, gaussian, 6000, 300, strength_fraction=0.003, correlation=0.9
        ),
        Correlated(
            "lasso-very-wide",
            _LASSO,
            gaussian,
            120,
            15_000,
            strength_fraction=0.15,
            correlation=0.3,
        ),
        Text("huber-l1-text", make_spec(_HUBER, "l1", 2.0), heavy_tailed, 4000, 9000, words=25),
        Text(
            "squared-hinge-text",
            make_spec("squared_hinge", "l2", 0.3),
            noisy_labels,
            7000,
            3000,
            words=30,
        ),
        Correlated("svm-dense", make_spec("hinge", "l2", 20.0), noisy_labels, 3000, 400),
        Text(
            "svr-text",
            make_spec({"type": "epsilon_insensitive", "epsilon": 0.5}, "l2", 0.5),
            gaussian,
            rows=2500,
            columns=12_000,
            words=150,
        ),
    ),
    *_in_family(
        "EXP",
        Correlated(
            "logistic-elastic",
            _SPARSE_LOGISTIC | {"regularizer": _ELASTIC},
            noisy_labels,
            rows=1500,
            columns=900,
            strength_fraction=0.03,
        ),
        Correlated(
            "logistic-groups",
            make_spec("logistic", "group_l2"),
            noisy_labels,
            rows=700,
            columns=1200,
            strength_fraction=0.15,
            group_size=4,
            relevant=10,
        ),
        Text(
            "poisson-l1-text",
            make_spec("poisson", "l1"),
            counts,
            9000,
            4000,
            strength_fraction=0.08,
            words=15,
        ),
        Problem("gamma-ridge", make_spec("gamma", "l2", 5.0), _amounts, rows=30_000, columns=120),
        Correlated(
            "softmax-l21",
            make_spec("softmax", "l21"),
            _four_classes,
            400,
            700,
            strength_fraction=0.2,
            relevant=10,
        ),
    ),
)
