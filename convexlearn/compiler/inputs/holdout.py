"""Setting some of the training rows aside to test on."""

from collections.abc import Iterable

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.errors import SpecError
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.tables import Role


def split(spec: Spec, examples: Dataset, alike: list[Role]) -> tuple[Dataset, Dataset]:
    """Return the rows to train on and those that are held out.

    A seeded random fraction is held out: of the groups, or else of each level of the one column in
    `alike`. If there are several columns, every level keeps a row in training. Where folds follow
    time, the latest rows are held out, and those in `tune.gap` before them are in neither part.
    """
    assert spec.data.holdout is not None
    n = examples.table.n_rows
    units = np.arange(n)
    strata = [np.arange(n)]
    tune = spec.tune
    groups = examples.by if tune and tune.has_groups else examples.groups
    if groups is not None:
        units = groups.levels().codes
        strata = [np.arange(units.max() + 1)]
    elif len(alike) == 1:
        codes = alike[0].levels().codes
        strata = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    masks = draw_holdout(spec, map(len, strata))
    held = [members[mask] for members, mask in zip(strata, masks, strict=True)]
    is_test = np.isin(units, np.concatenate(held))
    if tune and tune.split == "time":
        times = examples.times()[np.unique(units, return_index=True)[1]]
        is_test = (times > np.quantile(times, 1 - spec.data.holdout))[units]
    elif len(alike) > 1:
        for column in alike:
            _keep_every_level(column, units, is_test)
    if not is_test.any():
        what = f"{n:,} rows" if groups is None else f"{len(strata[0]):,} group(s)"
        raise nothing_held_out(spec, what)
    is_training = ~is_test
    if tune and tune.gap:
        is_training &= before_gap(spec, times_of(examples), is_test, "the holdout")
    return examples.take(np.flatnonzero(is_training)), examples.take(np.flatnonzero(is_test))


def times_of(examples: Dataset) -> Array:
    """Return each row's time, in the unit of `tune.gap`.

    That is the unit of `tune.by`, or days for dates. Without that column, rows are counted. The
    items of a structure have the time of their example, and then examples are counted.
    """
    times = examples.times()
    if examples.groups is None or examples.table.places is None:
        return times
    _, first_rows, units = np.unique(
        examples.groups.levels().codes, return_index=True, return_inverse=True
    )
    if examples.by is None:
        return np.argsort(np.argsort(first_rows))[units].astype(float)
    return times[first_rows][units]


def before_gap(spec: Spec, times: Array, is_held_out: Mask, what: str) -> Mask:
    """Return which rows are more than `tune.gap` before all that are held out, which are `what`."""
    gap = (spec.tune and spec.tune.gap) or 0.0
    start = times[is_held_out].min()
    # A row that is just the gap before, as 0.3 is 0.1 before 0.4, is left out despite rounding.
    rounding = 4 * np.spacing(max(abs(start), gap)) if gap else 0.0
    is_before = times < start - gap - rounding
    if not is_before.any():
        message = (
            f"A gap of {gap:g} leaves no rows to train on before {what}, which begins "
            f"{start - times.min():g} after the first row. Shorten it, or hold out less."
        )
        raise error_in(spec, message, "tune", "gap")
    return is_before


def _keep_every_level(column: Role, units: Indices, is_test: Mask) -> None:
    """Move a unit back to training, in place, for each level that has no row left there."""
    rows = np.flatnonzero(~column.missing())
    codes = column.take(rows).levels().codes if len(rows) else rows
    for code in np.setdiff1d(codes, codes[~is_test[rows]]):
        first = rows[np.argmax(codes == code)]
        is_test[units == units[first]] = False


def draw_holdout(spec: Spec, sizes: Iterable[int]) -> list[Mask]:
    """Return which members are held out, for each stratum of these sizes.

    That is the spec's fraction of each, but never all of it. The draw depends on the seed and the
    sizes alone, so a cluster holds out the same rows without seeing them.
    """
    random = np.random.default_rng(spec.seed)
    masks = []
    for size in sizes:
        members = np.arange(size, dtype=np.min_scalar_type(size))
        random.shuffle(members)
        n_held = min(round((spec.data.holdout or 0) * size), size - 1)
        is_held = np.zeros(size, bool)
        is_held[members[:n_held]] = True
        masks.append(is_held)
    return masks


def nothing_held_out(spec: Spec, what: str) -> SpecError:
    """Return the error for a holdout that is too small to have any of `what`."""
    message = f"This share of {what} leaves none to test on. Raise it, or remove it."
    return error_in(spec, message, "data", "holdout")
