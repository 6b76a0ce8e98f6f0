"""The file that a starter spec is for: how to read it, and how to name it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from convexlearn.data import Table
from convexlearn.data.places import SENTENCE
from convexlearn.data.readers.formats import CORPORA
from convexlearn.errors import DataError, SpecError
from convexlearn.spec.overrides import override
from convexlearn.spec.spec import as_spec
from convexlearn.spec.tables import open_table
from convexlearn.spec.yaml_text import Origin


class DataFile(NamedTuple):
    """The opened file, with what the user said about it."""

    table: Table
    # Under the table's own spellings.
    targets: list[str]
    # The user's keys of `data`.
    keys: dict[str, Any]
    is_corpus: bool


def open_source(path: Path, targets: list[str], settings: list[str]) -> DataFile:
    """Open the file as a table, or as annotated text if that is what it holds."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} can be read only once, so a spec cannot name it. Save it first.")
    keys = _data_keys(settings)
    targets = list(dict.fromkeys(targets))

    def open_for(loss: str) -> DataFile:
        spec = as_spec({"data": keys, "outputs": {"target": targets or None}, "loss": loss})
        table = open_table(spec, path, is_training=True)
        columns = list(dict.fromkeys(map(table.find, targets)))
        table.roles.update(columns)
        return DataFile(table, columns, keys, loss == "crf")

    is_corpus = keys.get("format") in CORPORA or "longest" in keys
    # With no target to miss, annotated text might pass for a table.
    has_corpus_ending = not targets and {".conll", ".conllu", ".tree"} & set(path.suffixes)
    if len(targets) < 2 and (is_corpus or has_corpus_ending):
        return open_for("crf")
    if len(targets) == 1 and keys.get("columns") and SENTENCE not in keys["columns"]:
        # With names for its columns, a file with a word on each line reads as a table too.
        with suppress(DataError):
            if _has_sentences_of_words((source := open_for("crf")).table):
                return source
    try:
        return open_for(_stand_in(keys))
    except DataError:
        with suppress(DataError):
            if len(targets) < 2:
                source = open_for("crf")
                if source.table.has(SENTENCE):
                    return source
        raise


def _has_sentences_of_words(table: Table) -> bool:
    """Return whether empty lines part the rows into sentences, and the first column has words."""
    if not table.has(SENTENCE):
        return False
    words = next(name for name in table.names if name != SENTENCE)
    return 1 < len(table.levels(SENTENCE).values) < table.n_rows and not table.is_numeric(words)


def _stand_in(keys: dict[str, Any]) -> str:
    """Return a loss with which these keys of `data` are valid for a table."""
    return "poisson" if keys.get("exposure") else "squared"


def _data_keys(settings: list[str]) -> dict[str, Any]:
    """Return the keys of `data` that `--set` gives, and refuse any others."""
    given: dict[str, Any] = {"data": {}}
    for setting in settings:
        key = setting.partition("=")[0]
        if not key.startswith("data.") or key == "data.train":
            raise SpecError(
                f"--set {setting}: `init` takes keys of `data` other than `train`, as in "
                "data.weight=w. Edit the spec for the others."
            )
        given = override(given, Origin(), setting)
    return given["data"]


def written_keys(source: DataFile, folder: Path | None) -> dict[str, Any]:
    """Return the user's keys as plain values, with any test file named from the spec's folder."""
    loss = "crf" if source.is_corpus else _stand_in(source.keys)
    data = as_spec({"data": source.keys, "loss": loss}).data
    keys = {key: getattr(data, key) for key in source.keys}
    return keys | ({"test": path_from(folder, Path(data.test))} if data.test else {})


def path_from(folder: Path | None, path: Path) -> str:
    """Return a path as a spec in this folder names it, or in full if the folder is unknown.

    The file's own name stays, even that of a link.
    """
    full = path.parent.resolve() / path.name
    if folder is not None:
        with suppress(ValueError):  # On another drive.
            relative = Path(os.path.relpath(full, folder.resolve())).as_posix()
            return f"./{relative}" if relative.startswith("~") else relative
    return full.as_posix()
