"""How often each method's 90% intervals hold the truth, over simulated data sets.

Posteriors are judged on coefficients drawn from their prior, or have none. Where data are wide, the
penalty biases the coefficients on purpose, and only outcomes are judged.
"""

import time
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from solvers_bench.harness.report import Report
from solvers_bench.problems import simulated
from solvers_bench.problems.base import Spec
from solvers_bench.problems.simulated import NEW_ROWS, Design

if TYPE_CHECKING:
    from solvers_bench.harness.benchmark_run import BenchmarkRun

LEVEL = 0.9


class CoverageCase(NamedTuple):
    """A method of uncertainty on a simulated design, with its number of data sets."""

    design: Design
    spec: Spec
    repeats: int = 200

    @property
    def method(self) -> str:
        """The method with the keys that name a formula or a reading of the weights."""
        keys = self.spec["uncertainty"]
        return " ".join(keys[key] for key in ("type", "covariance", "weights") if key in keys)

    @property
    def is_default(self) -> bool:
        """Whether it names no textbook formula. Those are there for comparison."""
        return self.spec["uncertainty"].get("covariance") not in ("classical", "sandwich")

    @property
    def model(self) -> str:
        """The loss, with any regularizer and kernel."""
        loss = self.spec["loss"]
        parts = [loss if isinstance(loss, str) else loss["type"]]
        parts += [self.spec[key] for key in ("regularizer", "kernel") if self.spec.get(key)]
        return ", ".join(parts)


def _case(
    design: Design, loss: Any, method: str, prior: str | None = None, **keys: Any
) -> CoverageCase:
    """Return a case. Methods that draw get few draws, and fewer data sets."""
    kernel = keys.pop("kernel", None)
    keys |= _FEW_DRAWS.get(method, {})
    spec = {"loss": loss, "regularizer": prior, "kernel": kernel}
    is_slow = method in _FEW_DRAWS or design.features > 3
    return CoverageCase(
        design, spec | {"uncertainty": {"type": method, **keys}}, 100 if is_slow else 200
    )


_FEW_DRAWS: dict[str, dict[str, int]] = {
    "mcmc": {"chains": 2, "draws": 200, "warmup": 60},
    "bootstrap": {"resamples": 50},
}
_PAIR = {"type": "quantile", "tau": [0.05, 0.95]}
_SHARES = {"type": "matching", "transfer": "sigmoid"}

GAUSSIAN = Design("Gaussian", simulated.gaussian, rows=20)
UNEVEN = Design("uneven noise", simulated.uneven)
LAPLACE = Design("Laplace noise", simulated.laplace)
CLASSES = Design("two classes", simulated.classes)
SURVEY = Design("survey weights", simulated.gaussian, weights="survey")
SURVEYED_CLASSES = SURVEY._replace(outcome=simulated.classes)
PRECISIONS = Design("precisions", simulated.gaussian, weights="precision")
COUNTS = Design("overdispersed counts", simulated.counts, effect=0.5)
RATES = COUNTS._replace(name="overdispersed rates, exposures", weights="precision")
SHARES = Design("overdispersed shares, trials", simulated.shares, effect=0.5, weights="precision")
FEW_GROUPS = Design("6 groups of 30", simulated.gaussian, groups=(30,) * 6)
UNBALANCED = Design("10 groups of 5 to 150", simulated.gaussian, groups=(150, 40, 20, *(5,) * 7))
GROUPED_COUNTS = COUNTS._replace(name="counts, 8 groups of 25", groups=(25,) * 8, shift=0.5)
WIDE = Design("60 features", simulated.gaussian, rows=30, features=60)
WIDE_COUNTS = WIDE._replace(outcome=simulated.counts, effect=0.5)
NEARLY_WIDE = Design("50 features", simulated.gaussian, rows=60, features=50)
WIDE_CLASSES = Design("80 features", simulated.classes, rows=400, features=80)

CASES = [
    _case(Design("gamma", simulated.amounts), "gamma", "predictive"),
    _case(GAUSSIAN, "squared", "gaussian_process", "l2", noise=1),
    _case(CLASSES, "logistic", "laplace", "l2"),
    _case(LAPLACE._replace(rows=20), "absolute", "mcmc", "l2", noise=1),
    _case(GAUSSIAN._replace(rows=12), "squared", "standard_errors"),
    _case(UNEVEN, "squared", "standard_errors"),
    _case(UNEVEN._replace(rows=40), "squared", "standard_errors"),
    _case(UNEVEN, "squared", "standard_errors", covariance="sandwich"),
    _case(LAPLACE, "squared", "bootstrap", "l2"),
    _case(UNEVEN, "squared", "conformal", "l1"),
    _case(UNEVEN, _PAIR, "conformal"),
    _case(CLASSES, "hinge", "conformal", "l2"),
    _case(SURVEY, "squared", "predictive"),
    _case(SURVEY, "squared", "gaussian_process", "l2", weights="sampling"),
    _case(SURVEYED_CLASSES, "logistic", "laplace", weights="sampling"),
    _case(SURVEY, "squared", "mcmc", weights="sampling"),
    _case(SURVEY, "squared", "standard_errors"),
    _case(SURVEYED_CLASSES, "logistic", "standard_errors"),
    _case(SURVEY, "squared", "bootstrap"),
    _case(SURVEY, "squared", "conformal"),
    _case(PRECISIONS, "squared", "predictive"),
    _case(PRECISIONS, "squared", "gaussian_process", "l2", weights="precision"),
    _case(PRECISIONS, "squared", "standard_errors"),
    _case(PRECISIONS, "squared", "bootstrap"),
    _case(PRECISIONS, "squared", "conformal"),
    _case(COUNTS, "poisson", "predictive"),
    _case(COUNTS, "poisson", "laplace"),
    _case(COUNTS, "poisson", "mcmc"),
    _case(COUNTS, "poisson", "standard_errors"),
    _case(COUNTS, "poisson", "standard_errors", covariance="classical"),
    _case(COUNTS, "poisson", "bootstrap"),
    _case(RATES, "poisson", "laplace", weights="precision"),
    _case(RATES, "poisson", "standard_errors"),
    _case(SHARES, _SHARES, "laplace", weights="precision"),
    _case(SHARES, _SHARES, "standard_errors"),
    _case(FEW_GROUPS, "squared", "standard_errors"),
    _case(FEW_GROUPS, "squared", "standard_errors", covariance="sandwich"),
    _case(FEW_GROUPS, "squared", "bootstrap"),
    _case(UNBALANCED, "squared", "standard_errors"),
    _case(UNBALANCED, "squared", "bootstrap"),
    _case(GROUPED_COUNTS, "poisson", "standard_errors"),
    _case(GROUPED_COUNTS, "poisson", "bootstrap"),
    _case(WIDE, "squared", "predictive", "l2"),
    _case(WIDE, "squared", "predictive", "l1"),
    _case(WIDE, "squared", "predictive", "l2", kernel="rbf"),
    _case(WIDE, "epsilon_insensitive", "predictive", "l2"),
    _case(WIDE, "squared", "gaussian_process", "l2"),
    _case(WIDE, "absolute", "mcmc", "l2"),
    _case(WIDE._replace(outcome=simulated.classes), "logistic", "predictive", "l2"),
    _case(WIDE_COUNTS, "poisson", "predictive", "l2"),
    _case(WIDE._replace(outcome=simulated.amounts), "gamma", "predictive", "l2"),
    _case(NEARLY_WIDE, "squared", "predictive"),
    _case(NEARLY_WIDE, "squared", "laplace"),
    _case(NEARLY_WIDE, "squared", "standard_errors", covariance="bias_reduced"),
    _case(WIDE_CLASSES, "logistic", "standard_errors"),
    _case(WIDE_CLASSES, "logistic", "standard_errors", covariance="classical"),
]


class Coverage(NamedTuple):
    """The fraction of true values that were covered, as a mean over the data sets."""

    share: float
    standard_error: float
    # Those that were not refused, as one is whose few heaviest rows hold most of the weight.
    data_sets: int


def simulate(case: CoverageCase, repeats: int) -> dict[str, Coverage]:
    """Return the share of outcomes and of coefficients that are covered, with standard errors.

    With groups or survey weights, the coefficient is that of the feature that goes with them.
    Of a model of classes, they are the three that are not zero, since only those are inflated.
    """
    import convexlearn as cl

    design = case.design
    is_biased = design.features > design.rows
    judged = slice(1) if design.groups or design.weights == "survey" else slice(None)
    if design.outcome is simulated.classes and judged == slice(None):
        judged = slice(3)
    coverages: dict[str, list[float]] = {"outcomes": [], "coefficients": []}
    for seed in range(repeats):
        random = np.random.default_rng(seed)
        true = design.coefficients(random)
        rows = design.training(true, random)
        new = design.new(true, random)
        spec = case.spec | {"seed": seed}
        try:
            with warnings.catch_warnings(action="ignore"):
                model = cl.solve(spec, rows.X, rows.y, weight=rows.weight, groups=rows.groups)
        except cl.SpecError:
            continue
        if model.classes is None:
            lower, upper = model.predict_interval(new.X)
            coverages["outcomes"].append(float(np.mean((lower <= new.y) & (new.y <= upper))))
        elif model.coef_std is None:
            sets = model.predict_set(new.X)
            coverages["outcomes"].append(float(sets[np.arange(NEW_ROWS), new.y.astype(int)].mean()))
        if model.coef_std is not None and not is_biased:
            lower, upper = model.coef_interval()
            coverages["coefficients"].append(
                float(np.mean(((lower <= true) & (true <= upper))[judged]))
            )
    return {
        name: Coverage(
            float(np.mean(each)), float(np.std(each, ddof=1) / len(each) ** 0.5), len(each)
        )
        for name, each in coverages.items()
        if each
    }


def coverage(benchmark: "BenchmarkRun") -> Report:
    """Report the coverage of every case."""
    report = Report(f"Coverage of {LEVEL:.0%} intervals and sets, ± one standard error.")
    for case in CASES:
        started = time.perf_counter()
        coverages = simulate(case, case.repeats)
        row = {"data": case.design.name, "rows": str(sum(case.design.groups) or case.design.rows)}
        row |= {"model": case.model, "method": case.method}
        name = "; ".join(row.values())
        fitted = max((each.data_sets for each in coverages.values()), default=0)
        row |= {"data sets": str(fitted), "outcomes": "", "coefficients": ""}
        row |= {
            key: f"{mean:.1%} ± {100 * error:.1f}" for key, (mean, error, _) in coverages.items()
        }
        report.table.append(row)
        report.figures[name] = coverages | {"seconds": time.perf_counter() - started}
    return report
