"""Filling a spec in from its formula, and leaving those keys out again when it is written."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from convexlearn.components.values import invalid
from convexlearn.errors import SpecError
from convexlearn.spec.formula.keys import keys_of

if TYPE_CHECKING:
    from convexlearn.spec.spec import Spec


def fill_in(spec: Spec, formula: str) -> None:
    """Set the keys that the formula stands for, in a spec that is being validated."""
    try:
        features, sections, intercept = keys_of(formula)
    except SpecError as error:
        raise invalid(str(error), "formula") from None
    if spec.features is not None and spec.features != features:
        raise invalid("`formula` stands for the features. Remove one of the two.", "features")
    if {"event", "strata"} & sections["outputs"].keys() and spec.loss.type != "cox":
        raise invalid("Surv() and strata() go with `loss: cox`. Use that loss.", "formula")
    vars(spec)["features"] = features
    for name, keys in sections.items():
        section = getattr(spec, name).model_copy()
        # A section that was taken from another spec still has what that one's formula put in it.
        vars(section).update(dict.fromkeys(vars(section).keys() - section.model_fields_set))
        for key, value in keys.items():
            if getattr(section, key) not in (None, value):
                raise invalid(f"The formula has {value!r:.80} here. Remove this key.", name, key)
        vars(section).update(keys)
        vars(spec)[name] = section
    # A loss that compares rows has no intercept, and as in R needs no `- 1` to say so.
    if intercept is not None and not spec.loss.compares_rows:
        if "intercept" in spec.model_fields_set and spec.intercept != intercept:
            raise invalid("The formula says otherwise. Remove this key.", "intercept")
        vars(spec)["intercept"] = intercept


def as_written(spec: Spec, formula: str) -> dict[str, Any]:
    """Return the spec as plain data, without the keys that its formula stands for.

    If a call has put other columns in their place, the formula is left out and they are kept.
    """
    written = spec.model_dump(exclude_none=True)
    features, sections, intercept = keys_of(formula)
    implied = [(name, key, value) for name, keys in sections.items() for key, value in keys.items()]
    if spec.features != features or any(written[n].get(key) != value for n, key, value in implied):
        del written["formula"]
        return written
    del written["features"]
    for name, key, _ in implied:
        del written[name][key]
    if spec.intercept == (spec.structure is None if intercept is None else intercept):
        del written["intercept"]
    return written
