"""A checkpoint on disk: a zip of one JSON header and plain arrays."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convexlearn.arrays import Array
from convexlearn.atomic import replacing
from convexlearn.errors import ConvexLearnError

FORMAT = "convexlearn checkpoint"
FORMAT_VERSION = 1
_HEADER = "checkpoint.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError, OverflowError)
_MISSHAPEN = (ValueError, TypeError, KeyError, AttributeError)


@dataclass
class Saved:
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


def write(saved: Saved, path: Path) -> None:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(saved)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, json.dumps(header | {"point": list(saved.point)}))
        for name, array in saved.point.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read(path: Path) -> Saved:
    try:
        with path.open("rb") as file:
            try:
                return _read(zipfile.ZipFile(file), path)
            except (OSError, *_DAMAGE, *_MISSHAPEN):
                raise ConvexLearnError(
                    f"{path} is not a convexlearn checkpoint, or is damaged. Solve without "
                    "resuming, or name another checkpoint."
                ) from None
    except OSError as error:
        raise ConvexLearnError(f"{path}: cannot read the checkpoint: {error.strerror}.") from None


def _read(archive: zipfile.ZipFile, path: Path) -> Saved:
    header = json.loads(archive.read(_HEADER))
    if header["format"] != FORMAT:
        raise ValueError("another format")
    if header["format_version"] > FORMAT_VERSION:
        raise ConvexLearnError(
            f"{path}: the checkpoint has format {header['format_version']}, and this convexlearn "
            f"reads up to {FORMAT_VERSION}. Upgrade convexlearn, or solve without resuming."
        )
    point = {}
    for name in header["point"]:
        with archive.open(f"{name}.npy") as member:
            point[name] = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is compared at the member's end.
            if member.read(1):
                raise ValueError("more than the array")
    folds = {key: ([*map(float, scores)], int(n)) for key, (scores, n) in header["folds"].items()}
    spec, data, settled, solver = (str(header[k]) for k in ("spec", "data", "settled", "solver"))
    metric = header["metric"] and str(header["metric"])
    return Saved(spec, data, metric, folds, settled, solver, point)
