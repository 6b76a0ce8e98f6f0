"""Student's t and the normal distribution without SciPy, which a small fit's summary must not load.

Degrees of freedom of None stand for the normal distribution.
"""

import math

_MOST_TERMS = 100_000
_ACCURACY = 1e-15
_BISECTIONS = 60


def two_sided_tail(statistic: float, freedom: float | None) -> float:
    """Return the chance of a value at least this far from zero."""
    square = statistic * statistic
    if freedom is None or not 0 < square < math.inf:
        return math.erfc(abs(statistic) / math.sqrt(2))
    # The chance is the incomplete beta function I_x(a, ½), with x = freedom/(freedom + square).
    a = freedom / 2
    rest = square / (freedom + square)
    log_beta = math.lgamma(a) + math.lgamma(0.5) - math.lgamma(a + 0.5)
    scale = math.sqrt(rest) * math.exp(-a * math.log1p(square / freedom) - log_beta)
    if rest > 1.5 / (a + 2.5):
        return scale * _continued_fraction(a, 0.5, freedom / (freedom + square)) / a
    return 1 - 2 * scale * _continued_fraction(0.5, a, rest)


def _continued_fraction(a: float, b: float, x: float) -> float:
    """Return the continued fraction of the incomplete beta function, by Lentz's method."""
    upper = 1.0
    lower = 1 / (1 - (a + b) * x / (a + 1))
    value = lower
    for m in range(1, _MOST_TERMS):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            lower = 1 / (1 + term * lower)
            upper = 1 + term / upper
            value *= lower * upper
        if abs(lower * upper - 1) < _ACCURACY:
            break
    return value


def half_width(level: float, freedom: float | None) -> float:
    """Return how many standard errors half of an interval at this level spans."""
    low = 0.0
    high = 1.0
    while two_sided_tail(high, freedom) > 1 - level:
        low = high
        high *= 2
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if two_sided_tail(middle, freedom) > 1 - level:
            low = middle
        else:
            high = middle
    return high
