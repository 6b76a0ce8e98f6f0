"""The memory that a fit with many outputs would take, estimated before its scores are formed.

Every row has a score for every output, and solvers and the certificate each hold several numbers
for each score and each coefficient. The counts here are measured peaks.
"""

from convexlearn.memory import shortage
from convexlearn.model.schema import Kind
from convexlearn.spec.spec import Spec, error_in

# Numbers for each training score: of classes that compete, of separate outputs, and of outputs that
# a constraint on every row keeps in order.
_PER_CONTRAST = 16
_PER_SCORE = 36
_PER_ORDERED_SCORE = 100
# What a kernel adds, whose coefficients are as many as the scores.
_PER_KERNEL_SCORE = 12
_PER_TEST_SCORE = 6
_PER_COEFFICIENT = 25


def bytes_to_fit(
    spec: Spec, kind: Kind, n_outputs: int, n_rows: int, n_test: int = 0, n_features: int = 0
) -> float:
    """Return what the many outputs of one fit take, and zero for other kinds of model."""
    if kind not in ("classes", "shares", "targets", "tasks") or spec.structure:
        return 0.0
    # A row has the score of its own task alone.
    scores = 0 if kind == "tasks" else _per_score(spec, kind) * n_rows + _PER_TEST_SCORE * n_test
    return 8.0 * n_outputs * (scores + _PER_COEFFICIENT * n_features)


def require_room(
    spec: Spec, kind: Kind, n_outputs: int, n_rows: int, n_test: int = 0, n_features: int = 0
) -> None:
    """Refuse a fit that would not fit in memory."""
    needed = bytes_to_fit(spec, kind, n_outputs, n_rows, n_test, n_features)
    if (lack := shortage(needed)) is None:
        return
    is_for_rows = 2 * bytes_to_fit(spec, kind, n_outputs, n_rows, n_test) >= needed
    outputs = {"targets": "outputs", "tasks": "tasks"}.get(kind, "classes")
    count, what = (n_rows, "rows") if is_for_rows else (n_features, "features")
    remedy = f"Use fewer {what} or {outputs}"
    if kind == "targets":
        remedy += ", or fit the outputs a few at a time"
    message = f"A fit of {n_outputs:,} {outputs} on {count:,} {what} would take {lack}. {remedy}."
    raise error_in(spec, message, "outputs")


def _per_score(spec: Spec, kind: Kind) -> int:
    count = _PER_SCORE
    if spec.loss.ordered_variants():
        count = _PER_ORDERED_SCORE
    elif kind != "targets" and spec.loss.across_classes != "never":
        count = _PER_CONTRAST
    return count + (_PER_KERNEL_SCORE if spec.kernel else 0)
