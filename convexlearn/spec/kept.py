"""Keeping what follows from a spec alone, for a program that fits the same one again.

A spec that is given as plain data is validated once, and known again by its text. The later stages
keep what they work out from it and the shape of the data: the family, the names of the features,
the penalties and the first route. Nothing that is kept holds a value of the data, so a fit has the
same result whatever was fitted before it.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from convexlearn.components.base import components_in
from convexlearn.components.section import Section

S = TypeVar("S", bound=Section)
T = TypeVar("T")

_MOST_SPECS = 16
# A spec of more values than this is not worth the memory.
_MOST_VALUES = 50_000
_SCALARS = frozenset({str, int, float, np.float64, bool, type(None)})

_lock = threading.Lock()
_by_text: dict[str, Any] = {}
# By the `id` of each of those specs and the name of a stage: the latest shape and its answer.
_answers: dict[int, dict[str, tuple[Any, Any]]] = {}


def validated_once(given: Any, validate: Callable[[], S]) -> S:
    """Return the spec that equal data gave before, or else validate this one and keep it."""
    if not _is_plain(given):
        return validate()
    text = repr(given)
    spec: S | None = _by_text.get(text)
    if spec is None:
        spec = validate()
        # A plug-in's name may come to stand for another class.
        if not any(component.extends for _, component in components_in(spec)):
            _keep(text, spec)
    return spec


def kept(spec: Section, stage: str, shape: Any, work_out: Callable[[], T]) -> T:
    """Return what `work_out` does, which must depend only on the spec and on `shape`.

    The answer is shared between fits, so it must not be changed.
    """
    answers = _answers.get(id(spec))
    if answers is None:
        return work_out()
    latest = answers.get(stage)
    if latest is None or latest[0] != shape:
        latest = shape, work_out()
        answers[stage] = latest
    answer: T = latest[1]
    return answer


def unshared(spec: S) -> S:
    """Return the spec to hand to a user, who may change its lists without reaching a later fit."""
    return spec.model_copy(deep=True) if id(spec) in _answers else spec


def _keep(text: str, spec: Section) -> None:
    with _lock:
        if text in _by_text:
            return
        if len(_by_text) >= _MOST_SPECS:
            oldest = next(iter(_by_text))
            del _answers[id(_by_text[oldest])]
            del _by_text[oldest]
        _by_text[text] = spec
        _answers[id(spec)] = {}


def _is_plain(given: Any) -> bool:
    """Return whether this is numbers and texts in lists and dicts, and so what `repr` spells."""
    waiting = [given]
    n_values = 0
    while waiting and n_values <= _MOST_VALUES:
        container = waiting.pop()
        if type(container) not in (dict, list):
            return False
        values = [*container, *container.values()] if type(container) is dict else container
        n_values += len(values) + 1
        if not _SCALARS.issuperset(map(type, values)):
            waiting += [value for value in values if type(value) not in _SCALARS]
    return n_values <= _MOST_VALUES
