"""The keys of a spec that a formula stands for."""

from typing import Any, NamedTuple

from convexlearn.components.values import listed
from convexlearn.errors import SpecError
from convexlearn.spec.formula.arguments import arguments_of, column_in, label_in
from convexlearn.spec.formula.blocks import blocks_for, right_side
from convexlearn.spec.formula.syntax import Node, parse
from convexlearn.spec.sections import Block


class FormulaKeys(NamedTuple):
    """What a formula says. A key that it does not mention is left to the spec."""

    features: list[Block]
    # The keys of the sections `outputs` and `data`.
    sections: dict[str, dict[str, Any]]
    intercept: bool | None


def keys_of(formula: str) -> FormulaKeys:
    """Return the keys that a formula stands for, or raise SpecError with the fault's place."""
    left, right = parse(formula)
    sections: dict[str, dict[str, Any]] = {"outputs": {} if left is None else _outputs(left)}
    sections["data"] = {}
    side = right_side(right)
    for call in side.roles:
        section, key, column = _role(call)
        if key in sections[section]:
            raise call.fault(f"a model has one {key}. Combine them in one column of the data.")
        sections[section][key] = column
    blocks = [Block(**keys) for keys in blocks_for(side)]
    outcomes = {
        *(listed(sections["outputs"].get("target")) or ()),
        sections["outputs"].get("event"),
    }
    for name in (name for block in blocks for name in block.named_columns if name in outcomes):
        raise SpecError(f"The column {name!r:.80} is on both sides. Remove it from the terms.")
    return FormulaKeys(blocks, sections, side.intercept)


def _outputs(left: Node) -> dict[str, Any]:
    """Return the keys of `outputs` for a left side: y, y1 + y2, or Surv(...)."""
    if left.is_call("Surv"):
        return _survival(left)
    if left.is_call("cbind"):
        raise left.fault(
            "a formula has no cbind(). For successes and failures, fit the share of successes "
            "with the trials as `data.weight`. For several targets, write y1 + y2."
        )
    if not left.is_chain("+") or "-" in left.operators:
        return {"target": column_in(left)}
    names = list(dict.fromkeys(map(column_in, left.children)))
    return {"target": names if len(names) > 1 else names[0]}


def _survival(call: Node) -> dict[str, Any]:
    """Read Surv(time, event) or Surv(start, stop, event). The event may be `column == value`."""
    given = arguments_of(call, "time", "time2", "event")
    if "event" not in given and "time2" in given:
        given["event"] = given.pop("time2")
    if "event" not in given:
        raise call.fault("Surv() needs a time and an event, as in Surv(time, died).")
    outputs = {"target": column_in(given.get("time2", given["time"]))}
    if "time2" in given:
        outputs["start"] = column_in(given["time"])
    event = given["event"]
    if event.is_chain("==") and len(event.children) == 2:
        event, value = event.children
        outputs["positive"] = label_in(value)
    return outputs | {"event": column_in(event)}


def _role(call: Node) -> tuple[str, str, str]:
    """Return the section, the key and the column for offset(k), offset(log(t)) or strata(g)."""
    if len(call.children) > 1:
        raise call.fault(f"{call.text}() takes one column. Combine them in the data.")
    x = arguments_of(call, "x")["x"]
    if call.text == "strata":
        return "outputs", "strata", column_in(x)
    if x.is_call("log", "np.log"):
        return "data", "exposure", column_in(arguments_of(x, "x")["x"])
    return "data", "offset", column_in(x)
