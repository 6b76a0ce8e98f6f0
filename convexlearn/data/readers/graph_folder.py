"""A folder of graphs in the format of the TU Dortmund collection, as a table with a row for each.

Its columns are `graph`, as graph kernels read it, and `label` or `target` if the folder has them.
"""

import re
from pathlib import Path

from convexlearn.data.columns import TextCells, TextColumn
from convexlearn.data.numerals import Notation
from convexlearn.data.paths import expand_home
from convexlearn.data.readers.file_content import as_text, read_bytes
from convexlearn.data.table import Table
from convexlearn.errors import DataError

_NEEDED = ("_graph_indicator.txt", "_A.txt")
_NUMBER = re.compile(r"[0-9]{1,9}")


def _stems(source: str) -> list[str]:
    """Return the paths of the folder's data sets, up to the endings that their files differ in.

    Hidden files, such as macOS leaves beside each one, do not count.
    """
    folder = Path(expand_home(source))
    paths = [path for ending in _NEEDED for path in folder.glob(f"[!.]*{ending}")]
    return list({re.sub(f"({'|'.join(_NEEDED)})$", "", str(path)) for path in paths})


def is_graph_folder(source: str) -> bool:
    """Return whether this is a folder with exactly one set of graphs."""
    try:
        return Path(expand_home(source)).is_dir() and len(_stems(source)) == 1
    except OSError:
        return False


def read_graph_folder(source: str, encoding: str | None) -> Table:
    """Return the folder's graphs as a table."""
    stem = _stems(source)[0]

    def lines(name: str, count: int | None = None) -> list[str]:
        path = f"{stem}_{name}.txt"
        texts = as_text(read_bytes(path), path, encoding).decode().strip().split("\n")
        if count is not None and len(texts) != count:
            raise DataError(
                f"{path} has {len(texts):,} lines where {count:,} are needed. Correct it."
            )
        return [line.strip() for line in texts]

    def numbers(name: str, width: int, most: int | None) -> list[list[int]]:
        """Return a file's rows of numbers counted from zero, where it counts from one."""
        rows = [line.replace(",", " ").split() for line in lines(name)]
        most = most or len(rows)
        for number, row in enumerate(rows, 1):
            if len(row) != width or not all(
                _NUMBER.fullmatch(x) and 0 < int(x) <= most for x in row
            ):
                raise DataError(
                    f"{stem}_{name}.txt, line {number}: expected {width} whole number(s) from 1 to "
                    f"{most:,}. Correct the line."
                )
        return [[int(x) - 1 for x in row] for row in rows]

    graph_of = [graph for (graph,) in numbers("graph_indicator", 1, None)]
    labelled = Path(f"{stem}_node_labels.txt").exists()
    labels = lines("node_labels", len(graph_of)) if labelled else ["0"] * len(graph_of)
    if "" in labels:
        raise DataError(
            f"{stem}_node_labels.txt, line {labels.index('') + 1} is empty. Fill it in."
        )
    nodes: list[list[str]] = [[] for _ in range(max(graph_of) + 1)]
    places = []
    edges = [set[tuple[int, int]]() for _ in nodes]
    for graph, label in zip(graph_of, labels, strict=True):
        places.append(len(nodes[graph]))
        nodes[graph].append(re.sub(r"[\s;]+", "", label) or "0")
    for number, (a, b) in enumerate(numbers("A", 2, len(graph_of)), 1):
        if graph_of[a] != graph_of[b]:
            raise DataError(f"{stem}_A.txt, line {number}: the edge joins two graphs. Remove it.")
        edges[graph_of[a]].add((places[min(a, b)], places[max(a, b)]))
    columns = {"graph": list(map(_graph_text, nodes, edges))}
    for column, name in (("label", "graph_labels"), ("target", "graph_attributes")):
        if Path(f"{stem}_{name}.txt").exists():
            columns[column] = lines(name, len(nodes))
    cells = list(map(TextCells, columns.values()))
    return Table(
        source,
        tuple(columns),
        len(nodes),
        lambda j: TextColumn(cells[j], Notation(), from_file=True),
    )


def _graph_text(labels: list[str], edges: set[tuple[int, int]]) -> str:
    """Return a graph as graph kernels read it, such as "C C O; 0-1 1-2"."""
    pairs = " ".join(f"{a}-{b}" for a, b in sorted(edges))
    return f"{' '.join(labels)}; {pairs}"
