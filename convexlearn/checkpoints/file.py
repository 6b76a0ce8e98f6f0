"""A checkpoint on disk: an archive whose header is `checkpoint.json`."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from convexlearn.arrays import Array
from convexlearn.errors import ConvexLearnError
from convexlearn.model.archive import DAMAGE, ArchiveFormat, NewerFormatError, read_array

FORMAT = ArchiveFormat("convexlearn checkpoint", 1, "checkpoint.json", zipfile.ZIP_STORED)


@dataclass
class Checkpoint:
    """What a fit has done so far. The fields' names are keys of the header."""

    # The fingerprints of the spec and of the data.
    spec: str = ""
    data: str = ""
    # Of cross-validation: by setting and fold, the scores so far and how many lack a proof.
    metric: str | None = None
    folds: dict[str, tuple[list[float], int]] = field(default_factory=dict)
    # Of the last fit: the fingerprint of its spec after tuning, its solver, and that one's point.
    settled: str = ""
    solver: str = ""
    point: dict[str, Array] = field(default_factory=dict)


def write(checkpoint: Checkpoint, path: Path) -> None:
    """Write a checkpoint, and replace an older one whole or not at all."""
    header = FORMAT.identity | vars(checkpoint) | {"point": list(checkpoint.point)}
    FORMAT.write(path, json.dumps(header), checkpoint.point)


def read(path: Path) -> Checkpoint:
    """Read a checkpoint. Raise a ConvexLearnError if it cannot be opened or is unsound."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise ConvexLearnError(f"{path}: cannot read the checkpoint: {error.strerror}.") from None
    with file:
        try:
            return _checkpoint_in(zipfile.ZipFile(file))
        except NewerFormatError as error:
            raise ConvexLearnError(
                f"{path}: the checkpoint has format {error.version}, and this convexlearn reads up "
                f"to {FORMAT.version}. Upgrade convexlearn, or solve without resuming."
            ) from None
        except (OSError, MemoryError, *DAMAGE):
            raise ConvexLearnError(
                f"{path} is not a convexlearn checkpoint, or is damaged. Solve without resuming, "
                "or name another checkpoint."
            ) from None


def _checkpoint_in(archive: zipfile.ZipFile) -> Checkpoint:
    header = FORMAT.read_header(archive)
    folds = header["folds"].items()
    return Checkpoint(
        spec=str(header["spec"]),
        data=str(header["data"]),
        metric=header["metric"] and str(header["metric"]),
        folds={key: ([*map(float, scores)], int(unproved)) for key, (scores, unproved) in folds},
        settled=str(header["settled"]),
        solver=str(header["solver"]),
        # Solvers write to their start.
        point={name: read_array(archive, name).copy(order="K") for name in header["point"]},
    )
