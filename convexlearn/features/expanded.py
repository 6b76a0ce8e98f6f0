"""A block of columns that is standardised and then goes through its expansions in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.coded_matrix import CodedMatrix, written_out
from convexlearn.data import Table
from convexlearn.data.places import Places
from convexlearn.errors import DataError, SpecError
from convexlearn.expansions.base import Expansion, Feature, FitContext, Powers, State
from convexlearn.expansions.working_basis import BasisChange, Demand, long_decimals
from convexlearn.features.columns import Columns


@dataclass(frozen=True)
class Expanded:
    """A block's input columns, its expansions, and what each of those learnt from training."""

    inputs: Columns
    # Its position among the spec's blocks, and that one's expansions.
    block: int
    steps: list[Expansion]
    # One for each step that has been fitted.
    states: list[State]

    @property
    def columns(self) -> list[str]:
        return self.inputs.columns

    @property
    def is_polynomial(self) -> bool:
        """Whether it can be written in the columns' own units, however they are standardised."""
        return len(self.steps) == 1 and self.steps[0].is_polynomial

    @cached_property
    def features(self) -> list[Feature]:
        features = self.inputs.features
        if self.inputs.deviations is not None and not self.is_polynomial:
            features = [f if f.is_level else f._replace(name=f"std({f.name})") for f in features]
        for step, state in zip(self.steps, self.states, strict=False):
            features = step.features(features, state)
        return features

    @cached_property
    def names(self) -> list[str]:
        return [each.name for each in self.features]

    @cached_property
    def _with_lookups(self) -> list[State]:
        pairs = zip(self.steps, self.states, strict=False)
        return [step.with_lookups(state) for step, state in pairs]

    def read(self, table: Table) -> Any:
        """Return what the first step takes from these rows: texts, or standardised columns."""
        if self.steps[0].takes_text:
            return [read_texts(table, column, self.steps[0].check) for column in self.columns]
        return self.taken(self.inputs.read(table))

    def taken(self, matrix: Array | SparseMatrix | CodedMatrix) -> Any:
        """Return what its inputs have `read`, standardised and in a form that the steps take."""
        if not (len(self.steps) == 1 and self.steps[0].takes_codes):
            matrix = written_out(matrix)
        return self.inputs.standardised(matrix)

    def through(self, X: Any, count: int | None = None, places: Places | None = None) -> Any:
        """Return X after the first `count` steps, or by default after all that are fitted."""
        with np.errstate(over="ignore", invalid="ignore"):
            for step, state in zip(self.steps[:count], self._with_lookups, strict=False):
                X = step.apply_at(X, state, places)
        return X

    def matrix(self, table: Table) -> Array | SparseMatrix | CodedMatrix:
        """Return the features of these rows."""
        return self.through(self.read(table), places=table.places)

    def times(self, X: Any, coef: Array, places: Places | None = None) -> Array:
        """Return the features of what was read, times `coef`."""
        with np.errstate(over="ignore", invalid="ignore"):
            X = self.through(X, -1, places)
            return self.steps[-1].times_at(X, self._with_lookups[-1], coef, places)

    def with_state(self, state: State) -> Expanded:
        """Return the block with one more step fitted."""
        return replace(self, states=[*self.states, state])

    def setting_of_next(self, setting: FitContext) -> FitContext:
        """Return the context for the first step that is not fitted yet."""
        if not self.features:
            raise SpecError("There is nothing to expand. Name columns that vary.")
        is_last = len(self.states) == len(self.steps) - 1
        if not self.states:
            setting = replace(setting, means=self.inputs.means, deviations=self.inputs.deviations)
        baselines = setting.baselines if is_last else frozenset()
        return replace(setting, inputs=self.features, baselines=baselines)

    def fitted(self, X: Any, setting: FitContext, count: int) -> tuple[Expanded, Any]:
        """Return the block with its first `count` steps fitted, and their output in training.

        X is the output of the steps that are fitted already.
        """
        block = self
        for step in self.steps[len(self.states) : count]:
            step_context = block.setting_of_next(setting)
            with np.errstate(over="ignore", invalid="ignore"):
                block = block.with_state(step.fit(X, step_context))
                X = step.apply_at(X, block.states[-1], setting.places)
            check_finite(X)
        return block, X

    @property
    def basis(self) -> State | None:
        """The working basis that stands for its stated features, if one does."""
        return self.states[-1].get("basis") if isinstance(self.steps[-1], Powers) else None

    @property
    def demand(self) -> Demand | None:
        """What its working basis was made for, if it has one."""
        return None if self.basis is None else Demand(*self.basis["demand"])

    @property
    def has_mixed_kinks(self) -> bool:
        """Whether a term with kinks sees it through the change out of a working basis."""
        return self.demand is not None and self.demand.penalty == "kinks"

    def exact_change(self, anchors: list[Any], demand: Demand) -> BasisChange | None:
        """Return the change to a working basis with these anchors, or None if it is too large."""
        last = self.steps[-1]
        assert isinstance(last, Powers)
        with long_decimals():
            return last.change(self.states[-1], anchors, demand)

    def in_basis(self, anchors: list[Any], demand: Demand) -> Expanded:
        """Return the block in the working basis with these anchors; as stated, if there is none."""
        state = {key: value for key, value in self.states[-1].items() if key != "basis"}
        if anchors and (change := self.exact_change(anchors, demand)):
            state["basis"] = {"anchors": anchors, "demand": list(demand), **change.rounded()}
        return replace(self, states=[*self.states[:-1], state])

    def change_to_stated(self) -> SparseMatrix | None:
        """Return the map from the fitted coefficients to the stated features', if they differ.

        Its last row is what the intercept grows by.
        """
        return None if self.basis is None else self.basis["to_stated"]

    def change_for_regularizers(self) -> SparseMatrix | None:
        """Return the map to the stated coefficients, or None if regularizers cannot notice it."""
        is_rotated = self.demand is not None and self.demand.penalty == "invariant"
        return None if is_rotated else self.change_to_stated()

    def change_of_units(self, back: bool) -> SparseMatrix | None:
        """Return the map to the coefficients that are reported, or the one for the way `back`.

        Those of a polynomial of standardised columns are in the columns' own units. The last row is
        what the intercept grows by.
        """
        working = self.basis and self.basis["from_stated" if back else "to_stated"]
        deviations = self.inputs.deviations
        if deviations is None or not self.is_polynomial:
            return working
        from convexlearn.expansions.polynomial import substitution

        means = 0 * deviations if self.inputs.means is None else self.inputs.means
        if back:
            units = substitution(self.states[0], deviations, means)
        else:
            units = substitution(self.states[0], 1 / deviations, -means / deviations)
        if working is None:
            return units
        return _one_after_another(units, working) if back else _one_after_another(working, units)


def _one_after_another(first: SparseMatrix, second: SparseMatrix) -> SparseMatrix:
    """Return the map of both changes, whose last rows add to the intercept."""
    from scipy import sparse

    both = second @ first[:-1]
    return sparse.vstack([both[:-1], both[[-1]] + first[[-1]]], format="csr")


def reads_own_units(steps: Sequence[Expansion]) -> bool:
    """Return whether a block with these steps takes its columns as they are, even if standardised.

    Waves with a period in the column's own unit are the same at any scale, and standardising
    would only shift their phase and round their arguments. A window merely passes values on.
    """
    first = next((step for step in steps if not step.only_shifts), None)
    return first is not None and first.needs_own_units


def check_finite(X: Array | SparseMatrix | CodedMatrix) -> None:
    """Refuse features that have overflowed."""
    if isinstance(X, CodedMatrix):
        for block in X.blocks:
            check_finite(block.values)
    elif not np.isfinite(X if isinstance(X, np.ndarray) else X.data).all():
        raise SpecError("Its features overflow. Set `standardize: true` on the block.")


def read_texts(table: Table, column: str, *checks: Callable[[str], None]) -> list[str]:
    """Return a column's texts, and refuse the first for which a check raises ValueError."""
    texts: Sequence[str] = table.texts(column)
    for text in dict.fromkeys(texts):
        for check in checks:
            try:
                check(text)
            except ValueError as error:
                raise DataError(
                    f"{table.where(texts.index(text))}, column {column!r}: {error}"
                ) from None
    return list(texts)
