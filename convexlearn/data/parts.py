"""Which files a folder or a glob stands for, and the warnings that concern them as a whole."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from convexlearn.data.paths import expand_home
from convexlearn.data.readers.compression import COMPRESSED_ENDING
from convexlearn.data.readers.graph_folder import is_graph_folder
from convexlearn.errors import DataError, listing

_ENDINGS = re.compile(
    rf"\.(parquet|parq|pq|csv|tsv|part|jsonl|ndjson|conll|conllu)({COMPRESSED_ENDING})?$",
    re.IGNORECASE,
)
# The names that Spark and Hive give to parts with no ending.
_NUMBERED = re.compile(r"part|\d+_\d+")
# Files that may well hold rows, but are no parts of a folder.
_OTHER_DATA = re.compile(r"\.(xlsx|xlsb|xls|ods|zip|zst|feather|npz|svm|libsvm)$", re.IGNORECASE)
_KEYED = re.compile(r"([^=]+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def part_files(path: str | os.PathLike[str]) -> list[str] | None:
    """Return the files of a folder or a glob, or None if the path is that of one table.

    They are in natural order, so that part 2 is before part 10.
    """
    source = os.fspath(path)
    expanded = expand_home(source)
    if "://" in source or "\0" in source:
        return None
    if os.path.isdir(expanded):  # noqa: PTH112
        files = None if is_graph_folder(source) else _in_folder(expanded)
    elif os.path.lexists(expanded) or not re.search(r"[*?]|\[.+\]", expanded):
        return None
    else:
        files = _matching(expanded)
    return files and sorted(files, key=_natural_key)


def files_among(paths: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """Yield these paths, with a folder or a glob replaced by its parts if it has any."""
    for path in paths:
        try:
            yield from part_files(path) or [os.fspath(path)]
        except DataError:
            continue


def empty_parts(source: object) -> list[str]:
    """Return warnings of rows that may be lost from a folder or a glob.

    They concern parts with no bytes, which Spark leaves but so does a failed write, and a folder's
    files of other formats.
    """
    if not isinstance(source, str | os.PathLike):
        return []
    files = part_files(source)
    if not files:
        return []
    warnings = []
    if empty := [file for file in files if Path(file).is_file() and not Path(file).stat().st_size]:
        others = f", like {len(empty) - 1:,} more part(s)" if len(empty) > 1 else ""
        warnings.append(
            f"{empty[0]} is empty{others}, and is passed over. Check that no rows were lost."
        )
    folder = Path(expand_home(source))
    if folder.is_dir():
        shown = (path for path in folder.iterdir() if _is_shown(path) and str(path) not in files)
        if unread := sorted(path.name for path in shown if _OTHER_DATA.search(path.name)):
            warnings.append(
                f"{source}: {listing(unread)} is in another format than a folder's parts, and is "
                "passed over. To read it, name the files by a glob."
            )
    return warnings


def _is_shown(path: Path) -> bool:
    """Return whether it is none of a writer's own records, such as _SUCCESS and part-0.crc.

    The name of a folder such as _site=a.crc is data, however it begins and ends.
    """
    is_record = path.name.startswith(("_", ".")) or path.name.endswith((".crc", ".checkpoint"))
    if not is_record:
        return True
    is_keyed = bool(_KEYED.fullmatch(path.name)) and not path.name.startswith(".")
    return is_keyed and path.is_dir()


def _in_folder(folder: str) -> list[str]:
    """Return a folder's parts, with those of its folders that are named like year=2024."""
    try:
        entries = list(filter(_is_shown, Path(folder).iterdir()))
        inner = [entry for entry in entries if entry.is_dir() and _holds_parts(entry)]
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {error.strerror}.") from None
    if other := [each.name for each in inner if not _KEYED.fullmatch(each.name)]:
        raise DataError(
            f"{folder} is a directory with data in other folders, such as {min(other)!r}. "
            f"Name the parts by a glob, as in {Path(folder) / '**' / '*.parquet'}."
        )
    files = [entry for entry in entries if not entry.is_dir()]
    files = list(filter(_is_part, files)) or list(filter(_is_numbered, files))
    if not files and not inner:
        raise DataError(f"{folder} is a directory with no Parquet or CSV files in it.")
    return [*map(str, files), *(file for each in inner for file in _in_folder(str(each)))]


def folder_values(source: str, file: str) -> dict[str, str]:
    """Return the columns in the names of a part's folders, as Hive and Spark write them.

    A folder that the source itself spells out is the same for all parts, and gives none.
    """
    common = Path(expand_home(source)).parts
    values = {}
    for folder in Path(file).parent.parts:
        if folder not in common and (match := _KEYED.fullmatch(folder)):
            name, value = match.groups()
            values[unquote(name)] = "" if value == _NO_VALUE else unquote(value)
    return values


def _is_part(path: Path) -> bool:
    return _is_shown(path) and bool(_ENDINGS.search(path.name))


def _is_numbered(path: Path) -> bool:
    return _is_shown(path) and bool(_NUMBERED.match(path.name)) and not path.is_dir()


def _holds_parts(folder: Path) -> bool:
    is_keyed = bool(_KEYED.fullmatch(folder.name))
    return any(_is_part(path) or (is_keyed and _is_numbered(path)) for path in folder.rglob("*"))


def _matching(pattern: str) -> list[str]:
    """Return the files that a glob matches, or else the parts of the folders that it matches."""
    # A folder that exists is meant as it is written, whatever marks its name has.
    base = next((p for p in Path(pattern).parents if os.path.isdir(p)), Path())  # noqa: PTH112
    names = glob.glob(str(Path(pattern).relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207
    shown = [
        base / name
        for name in map(Path, names)
        if all(_is_shown(base / each) for each in (name, *name.parents[:-1]))
    ]
    files = [str(path) for path in shown if not path.is_dir()]
    if not files and "**" not in pattern:
        files = [file for folder in shown for file in _in_folder(str(folder))]
    if not files:
        raise DataError(f"No file matches {pattern}. Check the folder and the pattern.")
    return files


def _natural_key(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if j % 2 else piece for j, piece in enumerate(pieces)], name


def condensed_warnings(warnings: Iterable[str]) -> list[str]:
    """Return the first of any warnings that differ only in place and figures, with a count."""
    alike: dict[str, list[str]] = {}
    for warning in dict.fromkeys(warnings):
        # The place ends before the column's name, or else before the cause.
        rest = re.sub(r"^.*?(?=column '|: | follows )", "", warning, count=1)
        key = re.sub(r"(column '.*?')|\(.*\)|\d[\d,.]*", lambda match: match[1] or "", rest)
        alike.setdefault(key, []).append(warning)
    return [
        first + (f" The like holds in {len(rest):,} more part(s)." if rest else "")
        for first, *rest in alike.values()
    ]
