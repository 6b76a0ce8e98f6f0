"""L-BFGS's product with its inverse Hessian (Nocedal 1980)."""

from collections.abc import Callable, Sequence

from convexlearn.arrays import Array


def two_loop(
    gradient: Array, pairs: Sequence[tuple[Array, Array, float]], first: Callable[[Array], Array]
) -> Array:
    """`pairs` has each step s, its change in the gradient y, and s·y, oldest first. `first` is the
    inverse Hessian that they correct."""
    r = gradient.copy()
    shares = []
    for s, y, bend in reversed(pairs):
        shares.append(float(s @ r) / bend)
        r -= shares[-1] * y
    r = first(r)
    for s, y, bend in pairs:
        r += (shares.pop() - float(y @ r) / bend) * s
    return r
