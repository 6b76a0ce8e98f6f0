"""Well-known choices that are not convex: why, and the nearest choice that is."""

_REASONS = {
    "zero_one": (
        "counting mistakes is flat almost everywhere, and minimising the count is NP-hard",
        "the loss `hinge`, or `logistic` for probabilities; `relaxed_clipping` with `base: hinge` "
        "also caps what a mistake costs",
    ),
    "clipped": (
        "min(1, r²) flattens out, so each choice of outliers can be a local minimum",
        "its relaxation, the loss `relaxed_clipping`, or else `huber` or `absolute`",
    ),
    "robust_hinge": (
        "1 − tanh m flattens out for large mistakes, which makes local minima",
        "the loss `relaxed_clipping` with `base: hinge`, or else the plain `hinge`",
    ),
    "l0": (
        "counting nonzero coefficients means a search over subsets, which is NP-hard",
        "the regularizer `l1`",
    ),
    "rank": (
        "the rank counts nonzero singular values, and minimising it is NP-hard",
        "their sum, the `trace` norm",
    ),
}

NOT_CONVEX = {
    name: f"{name!r} is not convex: {reason}. The nearest convex choice is {nearest}."
    for name, (reason, nearest) in _REASONS.items()
}
