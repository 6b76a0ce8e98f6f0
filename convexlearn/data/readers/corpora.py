"""Annotated text as a table with a row for each word: CoNLL columns, CoNLL-U, and bracketed trees.

Each has the column `sentence`, counted from one.
"""

import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from convexlearn.data.columns import Column, TagColumn, TextCells, TextColumn
from convexlearn.data.numerals import Notation, is_number
from convexlearn.data.options import FileFormat
from convexlearn.data.places import SENTENCE
from convexlearn.data.readers.compression import ending_of
from convexlearn.data.table import Table
from convexlearn.errors import DataError

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
# The Penn Treebank's files may start with lines of this.
_BANNER = "*x*"
# In these, _ says that the word was not annotated.
_ALWAYS_GIVEN = ("upos", "xpos", "head", "deprel")
TREE_TOKEN = re.compile(r"[()]|[^\s()]+")
_TABS = re.compile(" *\t[ \t]*")

# A row's line, whether it starts a sentence, and its cells.
_Words: TypeAlias = Iterator[tuple[int, bool, list[str]]]


def format_of(source: str, data: bytes, names: Sequence[str]) -> FileFormat:
    """Return whether text that may be annotated is CSV, CoNLL, CoNLL-U or trees.

    `names` are columns that a table's header would have.
    """
    ending = ending_of(source)
    if ending in ("csv", "conllu"):
        return "csv" if ending == "csv" else "conllu"
    lines = data[:20_000].decode(errors="ignore").split("\n")
    lines = [line.strip() for line in lines if line.strip() and not line.startswith(("#", _BANNER))]
    if not lines:
        return "csv"
    if re.match(r"1(-\d+)?(\t[^\t]+){9}$", lines[0]):
        return "conllu"
    if re.match(r"\(\s*\(|\([^\s()]+\s*(\(|$)", lines[0]):
        return "trees"
    cells = {
        cell.strip(' "').casefold() for line in lines[:3] for cell in re.split("[,;|\t]", line)
    }
    has_header = len(cells & {name.casefold() for name in names}) >= min(len(set(names)), 2)
    return "csv" if has_header and ending != "conll" else "conll"


def read_corpus(source: str, data: bytes, kind: str, columns: Sequence[str] | None) -> Table:
    """Return the table in annotated text of this kind. `columns` names those of plain CoNLL."""
    lines = data.decode().split("\n")
    reader = {"conll": _conll, "conllu": _conllu, "trees": _trees}[kind]
    words = list(reader(source, lines))
    if not words:
        raise DataError(f"{source} has no words.")
    numbers, starts, rows = zip(*words, strict=True)
    width = len(rows[0])
    usual = {"conllu": _CONLLU, "trees": ("word", "tag", "tree")}.get(kind)
    names = usual or columns or ["word", *(f"column{j + 1}" for j in range(1, width))]
    for number, row in zip(numbers, rows, strict=True):
        if len(row) != width or width > len(names):
            like = (
                f"line {numbers[0]} has {width}"
                if len(row) != width
                else f"`data.columns` names {len(names)}"
            )
            raise DataError(
                f"{source}, line {number}: this word has {len(row)} column(s), but {like}. Correct "
                "that, or if it is a table with a header, set `data.format: csv`."
            )
    cells: dict[str, Sequence[str]] = {SENTENCE: list(map(str, np.cumsum(starts).tolist()))}
    cells |= zip(names, zip(*rows, strict=True), strict=False)

    def load(j: int) -> Column:
        name, texts = list(cells.items())[j]
        if name not in ("word", "form") and all(map(is_number, set(texts))):
            return TextColumn(TextCells(texts), Notation(), True)
        return TagColumn(texts, "_" if kind == "conllu" and name in _ALWAYS_GIVEN else None)

    return Table(source, tuple(cells), len(rows), load, lines=np.array(numbers))


def _conll(source: str, lines: list[str]) -> _Words:
    """Yield the words of plain CoNLL, in which an empty line ends a sentence."""

    def split(line: str) -> list[str]:
        line = line.strip(" \t")
        return _TABS.split(line) if "\t" in line else [cell for cell in line.split(" ") if cell]

    words = (cells for cells in map(split, lines) if cells and cells[0][:1] not in "#-")
    starts = True
    width = len(next(words, []))
    for number, line in enumerate(lines, 1):
        cells = split(line)
        # A word may start with #, but then it has the usual columns, and no equals sign.
        is_comment = starts and line[:1] == "#" and (len(cells) != width or "=" in line)
        if not any(cells) or cells[0] == "-DOCSTART-" or is_comment:
            starts = True
        else:
            yield number, starts, cells
            starts = False


def _conllu(source: str, lines: list[str]) -> _Words:
    """Yield the words of CoNLL-U. Ranges such as 1-2 and empty nodes such as 1.1 are no words."""
    starts = True
    for number, line in enumerate(lines, 1):
        cells = line.rstrip(" \t").split("\t")
        if not line.strip() or line.startswith("#"):
            starts |= not line.strip()
        elif len(cells) != len(_CONLLU) or not re.fullmatch(r"[0-9]+([-.][0-9]+)?", cells[0]):
            raise DataError(
                f"{source}, line {number}: CoNLL-U has a number and nine more columns, with tabs "
                "between them. Correct the line, or set `data.format`."
            )
        elif cells[0].isdecimal():
            yield number, starts, cells
            starts = False


def _trees(source: str, lines: list[str]) -> _Words:
    """Yield the words of bracketed trees, each with its tag and its `tree`.

    That is the brackets around it, as in `(S(NP*` and `*))`. Empty elements go, and so do function
    tags and indices: NP-SBJ-1 is NP.
    """
    words: list[tuple[int, list[str]]] = []
    # For each open bracket: its label, its first word, and its own word if it is a tag's.
    stack: list[tuple[str, int, str | None]] = []
    previous = ""
    opened = 0
    for number, line in enumerate(lines, 1):
        for token in () if line.startswith(_BANNER) else TREE_TOKEN.findall(line):
            label, first, word = stack[-1] if stack else ("", 0, None)
            is_word = token not in "()" and previous != "("
            is_outside = not stack and token != "("
            lacks_tag = (word and token == "(") or (is_word and previous == ")")
            if is_outside or lacks_tag:
                raise DataError(
                    f"{source}, line {number}: {token[:40]!r} is out of place. Give every word a "
                    "tag, and close each tree once, as in (S (NP (NNS dogs)) (VP (VBP bark)))."
                )
            if token == "(":
                opened = opened if stack else number
                stack.append(("", len(words), None))
            elif is_word:
                stack[-1] = (label, first, f"{word} {token}" if word else token)
            elif token != ")":
                stack[-1] = (token, first, None)
            elif stack.pop()[2] is not None:
                if label != "-NONE-":
                    words.append((number, [word or "", label, "*"]))
            elif label and len(words) > first:
                bare = re.sub(r"(?<=.)[-=].*", "", label.replace("*", ""))
                words[first][1][2] = f"({bare}{words[first][1][2]}"
                words[-1][1][2] += ")"
            if not stack:
                yield from ((at, k == 0, cells) for k, (at, cells) in enumerate(words))
                words = []
            previous = token
    if stack:
        raise DataError(
            f"{source}, line {opened}: a bracket of this tree is never closed. Close it."
        )
