"""Which penalties the prox of a sum takes. Asking loads no compiled code."""

from collections.abc import Sequence

from convexlearn.features.operators import Selection
from convexlearn.functions.of_norm import is_of_vector_norm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.spaces import has_short_rows
from convexlearn.problem.terms import Term

# Each long row is searched for with all the other penalties inside.
_MOST_LONG_ROWS = 20


def why_no_prox(penalties: Sequence[Term]) -> str | None:
    """Return why the prox of these penalties' sum cannot be computed, or None if it can."""
    for term in penalties:
        is_norm = is_of_vector_norm(term.function) and isinstance(term.operator, Selection)
        if not (is_norm or isinstance(term.function, Piecewise)):
            return f"`{term.origin}` is neither piecewise nor a vector norm of the coefficients"
    n_long = sum(term.operator.shape[0] for term in penalties if not has_short_rows(term))
    if n_long > _MOST_LONG_ROWS:
        return f"over {_MOST_LONG_ROWS} constraints are sums of many coefficients"
    return None
