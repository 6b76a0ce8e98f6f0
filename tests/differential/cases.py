"""Drawing a random problem from a seed. Nothing here imports convexlearn."""

from dataclasses import dataclass

import numpy as np

RESIDUAL_LOSSES = (
    *["squared"] * 4,
    *["absolute", "quantile", "huber"] * 2,
    "epsilon_insensitive",
    "power",
    "minimax",
    "residual_norm",
)
MARGIN_LOSSES = ("hinge", "hinge", "squared_hinge", "logistic", "logistic", "exponential")
POSITIVE_LOSSES = ("poisson", "gamma")
# Every second run of this many seeds draws a relative of its loss, which takes the same targets.
RUN_OF_SEEDS = 4000
RELATIVES = {
    "squared": [{"type": "expectile", "tau": tau} for tau in (0.05, 0.8)],
    "logistic": [{"type": "probit"}, {"type": "cloglog"}],
    "poisson": [
        *({"type": "tweedie", "power": power} for power in (1.1, 1.5, 1.9)),
        *({"type": "negative_binomial", "theta": theta} for theta in (0.1, 2, 300)),
    ],
}
CLASS_LOSSES = ("softmax", "multiclass_hinge")
LINEAR_TAILS = ("absolute", "quantile", "huber", "epsilon_insensitive")
WHOLE_SAMPLE = ("minimax", "residual_norm")
ENTRYWISE = ("l1", "l2", "elastic_net", "total_variation")
VECTOR_NORMS = (*ENTRYWISE, "l1", "l2", "linf", "frobenius", "group_l2")
MATRIX_NORMS = ("l21", "trace", "spectral", "induced_l1", "induced_linf")


@dataclass
class Case:
    seed: int
    loss: dict
    X: np.ndarray
    # A column for each target. Under a loss on all classes, each class's indicator.
    Y: np.ndarray
    # The targets before one of them was moved very far out.
    tame: np.ndarray
    weight: np.ndarray
    intercept: bool
    standardize: bool
    # That of the last column.
    expansion: dict | None
    regularizers: list[dict]
    constraints: list[dict]
    # Whether two columns differ by more than rounding, but by too little for a proof.
    unresolvable: bool

    @property
    def is_joint(self):
        return self.loss["type"] in CLASS_LOSSES

    @property
    def is_of_residual(self):
        return self.loss["type"] in (*RESIDUAL_LOSSES, "expectile")

    @property
    def n_plain(self):
        return self.X.shape[1] - (self.expansion is not None)

    @property
    def has_independent_outputs(self):
        if self.is_joint or self.loss["type"] in WHOLE_SAMPLE:
            return False
        if any(each["type"] == "norm_ball" for each in self.constraints):
            return False
        return all(each["type"] in ENTRYWISE for each in self.regularizers)

    def spec(self):
        blocks = [{"columns": names_of(range(self.n_plain)), "standardize": self.standardize}]
        if self.expansion:
            blocks.append({"columns": names_of([self.n_plain]), "expand": self.expansion})
        return {
            "features": blocks,
            "intercept": self.intercept,
            "loss": self.loss,
            "regularizer": self.regularizers,
            "constraints": self.constraints,
        }

    def target(self):
        if self.is_joint:
            return self.Y.argmax(axis=1)
        return self.Y[:, 0] if self.Y.shape[1] == 1 else self.Y


def names_of(columns):
    return [f"x{j}" for j in columns]


def pick(random, options):
    return options[random.integers(len(options))]


def magnitude(random, orders, size=None):
    """Return positive numbers within so many orders of magnitude of one."""
    return 10 ** random.uniform(-orders, orders, size)


def draw_case(seed):
    """Return the problem of this seed."""
    random = np.random.default_rng(seed)
    is_wide = random.random() < 0.08
    n = int(random.integers(6, 12) if is_wide else random.integers(20, 70))
    p = int(random.integers(12, 20) if is_wide else random.integers(3, 7))
    kind = pick(random, (*RESIDUAL_LOSSES, *MARGIN_LOSSES, *POSITIVE_LOSSES, *CLASS_LOSSES))
    intercept = bool(random.random() < 0.85)

    standard = random.normal(size=(n, p))
    spreads = magnitude(random, pick(random, (0.3, 3, 9)), p)
    X = standard * spreads
    if intercept and random.random() < 0.25:
        X[:, 0] += spreads[0] * 10 ** random.uniform(1, 5)
    unresolvable = _make_dependent(random, X)
    expansion = _expansion(random, X, standard, intercept) if random.random() < 0.2 else None

    Y, units = _targets(random, kind, standard)
    loss = _loss(random, kind, units.min())
    tame = Y.copy()
    if kind in LINEAR_TAILS and random.random() < 0.25:
        sign = pick(random, (-1, 1))
        tame[0, 0] = sign * 1e3 * units[0]
        Y[0, 0] = sign * 10 ** random.uniform(6, 13) * units[0]
    weight = np.ones(n)
    if kind not in WHOLE_SAMPLE and random.random() < 0.25:
        weight = magnitude(random, 1.5, n) * magnitude(random, 4)

    standardize = bool(random.random() < 0.3)
    case = Case(
        seed, loss, X, Y, tame, weight, intercept, standardize, expansion, [], [], unresolvable
    )
    # The size of a coefficient that moves the scores by about their own spread.
    natural = units.min() / spreads[: case.n_plain]
    for _ in range(pick(random, (1, 1, 2) if is_wide else (0, 1, 1, 2))):
        case.regularizers.append(_regularizer(random, case, natural, units.min()))
    for _ in range(pick(random, (0, 0, 1, 1, 2))):
        case.constraints.append(_constraint(random, natural))
    if seed % (2 * RUN_OF_SEEDS) >= RUN_OF_SEEDS and kind in RELATIVES:
        case.loss = pick(random, RELATIVES[kind])
    return case


def _make_dependent(random, X):
    """Sometimes make the second column depend on the others. Return whether it nearly does."""
    chance = random.random()
    if chance < 0.03:
        X[:, 1] = 3.7 * X[:, 0]
    elif chance < 0.05:
        X[:, 1] = X[0, 1]
    elif chance < 0.10:
        difference = 10 ** random.uniform(-14, -4)
        X[:, 1] = X[:, 0] + difference * np.abs(X[:, 0]).max() * random.normal(size=len(X))
        return difference < 1e-7
    return False


def _expansion(random, X, standard, intercept):
    """Choose an expansion of the last column, and give that column values that suit it."""
    origin = pick(random, (0, 0, 50, 2007)) if intercept else 0
    X[:, -1] = origin + 8 * standard[:, -1]
    kind = pick(random, ("polynomial", "polynomial", "trigonometric", "spline"))
    if kind == "polynomial":
        return {"type": kind, "degree": int(random.integers(2, 7))}
    if kind == "trigonometric":
        return {"type": kind, "period": 24, "harmonics": 2}
    knots = np.quantile(X[:, -1], [0.35, 0.65]).tolist()
    return {"type": kind, "basis": "truncated_power", "knots": knots}


def _targets(random, kind, standard):
    """Return the targets, and the size of each one's scores."""
    n, p = standard.shape
    k = 3 if kind in CLASS_LOSSES else pick(random, (1, 1, 1, 2, 3))
    signal = standard @ (random.normal(size=(p, k)) * (random.random((p, k)) < 0.7)) / np.sqrt(p)
    noisy = signal + pick(random, (0.1, 1, 1)) * random.normal(size=(n, k))
    if kind in CLASS_LOSSES:
        classes = (signal + random.gumbel(size=(n, k))).argmax(axis=1)
        classes[:k] = range(k)
        return np.eye(k)[classes], np.ones(k)
    if kind in MARGIN_LOSSES:
        labels = np.where(signal + random.logistic(size=(n, k)) > 0, 1.0, -1.0)
        labels[:2] = [[-1.0], [1.0]]
        return labels, np.ones(k)
    if kind == "poisson":
        rates = np.exp(signal + random.uniform(0, pick(random, (2, 12)), k))
        return random.poisson(rates).astype(float), np.ones(k)
    if kind == "gamma":
        return np.exp(noisy / 2) * magnitude(random, 3, k), np.ones(k)
    units = magnitude(random, pick(random, (0.3, 3, 6)), k)
    return (noisy + pick(random, (0, 0, 3, 100))) * units, units


def _loss(random, kind, unit):
    parameters = {
        "quantile": {"tau": pick(random, (0.1, 0.3, 0.9))},
        "huber": {"delta": float(unit * magnitude(random, 0.7))},
        "epsilon_insensitive": {"epsilon": float(0.2 * unit * magnitude(random, 0.5))},
        "power": {"p": pick(random, (1.5, 3))},
    }
    return {"type": kind, **parameters.get(kind, {})}


def _regularizer(random, case, natural, unit):
    """Draw a regularizer, with a strength that either matters or was chosen blindly."""
    kinds = VECTOR_NORMS + (MATRIX_NORMS if case.Y.shape[1] > 1 else ())
    found = {"type": pick(random, kinds)}
    plain = names_of(range(case.n_plain))
    if found["type"] == "group_l2":
        found["groups"] = [plain[:2], plain[1:]]
    elif found["type"] == "total_variation" or random.random() < 0.2:
        found["features"] = plain[: random.integers(2, len(plain) + 1)]
    strength = magnitude(random, 2)
    if random.random() < 0.6:
        degree = {"squared": 2, "huber": 2, "power": case.loss.get("p")}.get(case.loss["type"], 1)
        coefficient = unit if case.standardize else pick(random, natural)
        order = 2 if found["type"] == "l2" else 1
        strength *= case.weight.mean() * unit**degree / coefficient**order
    return {**found, "strength": float(strength)}


def _constraint(random, natural):
    """Draw a constraint, with numbers that are either in the coefficients' units or near one."""
    count = random.integers(2, len(natural) + 1)
    columns = np.sort(random.choice(len(natural), count, replace=False))
    features = names_of(columns)
    size = pick(random, (natural[columns].min(), pick(random, natural[columns]), 1.0))
    number = float(size * random.uniform(0.05, 1))
    kind = pick(random, ("bounds", "bounds", "linear", "linear", "simplex", "norm_ball"))
    if kind == "bounds":
        sides = [{"lower": 0}, {"upper": 0}, {"lower": number}, {"lower": -number, "upper": number}]
        return {"type": kind, "features": features, **pick(random, sides)}
    if kind == "linear":
        factors = random.choice([-2, -1, 1, 1, 0.5], count).tolist()
        relation = pick(random, ("equals", "at_least", "at_most"))
        terms = dict(zip(features, factors, strict=True))
        return {"type": kind, "terms": terms, relation: pick(random, (0, number, -number))}
    if kind == "simplex":
        return {"type": kind, "features": features}
    norm = pick(random, ("l1", "l2", "linf"))
    return {"type": kind, "features": features, "norm": norm, "radius": number}
