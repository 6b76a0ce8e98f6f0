"""`convexlearn init`."""

import os
from pathlib import Path

from convexlearn.atomic import replacing
from convexlearn.cli.destination import check_output
from convexlearn.cli.terminal import warn
from convexlearn.errors import ConvexLearnError
from convexlearn.starter import starter_spec


def run(
    data: Path, targets: list[str], out: Path | None, settings: list[str], clusters: int | None
) -> None:
    """Print a starter spec for the data, or write it to a new file."""
    if targets and clusters:
        raise ConvexLearnError("Clusters have no target. Remove --target or --clusters.")
    if out is not None:
        check_output(out, [data])
        if out.is_file() or (os.path.lexists(out) and not out.exists()):
            raise ConvexLearnError(f"{out} exists already. Remove it, or give --out another name.")
    text, warnings = starter_spec(data, targets, settings, out, clusters)
    warn(warnings)
    if out is None:
        print(text, end="")
    else:
        with replacing(out) as file:
            file.write(text.encode())
