"""The blocks that a formula compiles to, as a spec would write them."""

from typing import Any

from convexlearn.spec import yaml_text
from convexlearn.spec.sections import Block

_MOST_LINES = 50


def short_keys(block: Block) -> dict[str, Any]:
    """Return a block's keys without their defaults, and with a list of one as its item."""
    keys = block.model_dump(exclude_defaults=True, exclude={"expand", "by"})
    if block.expand:
        keys["expand"] = [
            {"type": step.type} | step.model_dump(exclude_defaults=True) for step in block.expand
        ]
    if block.by:
        factors = map(short_keys, block.by)
        keys["by"] = [each["columns"] if len(each) == 1 else each for each in factors]
    return {
        key: value[0] if key in ("columns", "expand", "by") and len(value) == 1 else value
        for key, value in keys.items()
    }


def block_lines(blocks: list[dict[str, Any]]) -> list[str]:
    """Return a line of YAML for each block, up to as many as can be read."""
    lines = [f"- {yaml_text.one_line(block)}" for block in blocks[:_MOST_LINES]]
    if len(blocks) > _MOST_LINES:
        lines.append(f"and {len(blocks) - _MOST_LINES:,} more")
    return lines
