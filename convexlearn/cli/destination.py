"""Where `--out` may write. A result replaces only an earlier result of its own kind."""

import csv
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from convexlearn.atomic import has_content
from convexlearn.data.parts import files_among
from convexlearn.errors import ConvexLearnError

# The headings that `predict` writes after those of the predictions themselves.
_BESIDE_A_PREDICTION = re.compile(
    r"(score|p|(mean_)?(std|lower|upper)|variance|entropy|radius|set|survival)(_.*)?", re.DOTALL
)
_CODE = re.compile(r"code_[0-9]+")
# Endings that promise something other than CSV.
_OTHER_FORMATS = {
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".tsv", ".html"),
    *(".npy", ".npz", ".feather", ".arrow", ".pkl", ".h5", ".zip", ".gz", ".bz2", ".xz", ".zst"),
}


def check_output(path: Path, inputs: Iterable[Path | str]) -> None:
    """Refuse, before any work is done, a path that cannot be written or that holds an input."""
    if path.is_dir():
        raise ConvexLearnError(f"{path} is a folder. Give --out a file name.")
    if not os.access(path if path.exists() else path.parent, os.W_OK) or path.parent.is_file():
        raise ConvexLearnError(
            f"{path}: cannot write there. Check that the folder exists and is yours."
        )
    files = map(Path, files_among(inputs))
    if path.is_file() and any(other.exists() and path.samefile(other) for other in files):
        raise ConvexLearnError(f"{path} is an input, and would be lost. Give --out another name.")


def check_ending(path: Path) -> None:
    """Refuse a name for a table that promises a format which we do not write."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ConvexLearnError(
            f"{path}: tables are written as plain CSV or Parquet, and not as {path.suffix}. "
            "End the name in .csv or .parquet."
        )


def check_table(path: Path, kind: str, is_of_kind: Callable[[list[str]], bool]) -> None:
    """Refuse to replace a file unless it is a table whose headings are those of this kind."""
    if has_content(path) and not is_of_kind(_headings(path)):
        raise would_be_lost(path, kind)


def would_be_lost(path: Path, kind: str) -> ConvexLearnError:
    """Return the refusal to replace a file that is not of this kind."""
    return ConvexLearnError(
        f"{path} holds something other than {kind}, and would be lost. Give --out another name, "
        "or remove the file first."
    )


def are_prediction_headings(headings: list[str]) -> bool:
    """Return whether `predict` writes these headings, for a model of any kind."""
    if not headings:
        return False
    if all(map(_CODE.fullmatch, headings)):
        return True
    if headings[:2] in (["prediction"], ["prediction", "score"]):
        n_outputs = 1
    else:
        # Each of several outputs has a score. A name like a formula has gained an apostrophe.
        scored = {name.removeprefix("score_") for name in headings if name.startswith("score_")}
        is_output = [name in scored or name.removeprefix("'") in scored for name in headings]
        n_outputs = [*is_output, False].index(False)
    return n_outputs > 0 and all(map(_BESIDE_A_PREDICTION.fullmatch, headings[n_outputs:]))


def are_path_headings(headings: list[str]) -> bool:
    """Return whether `path` writes these headings."""
    return headings[:1] == ["strength"] and headings[2:5] == ["objective", "gap", "status"]


def _headings(path: Path) -> list[str]:
    """Return the headings of a CSV or Parquet file as we write it, and none for any other."""
    try:
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        if is_parquet:
            import pyarrow.parquet

            return list(pyarrow.parquet.read_schema(path).names)
        with path.open(encoding="utf-8-sig", newline="") as text:
            return next(csv.reader(text), [])
    except (OSError, ValueError, csv.Error):
        return []
