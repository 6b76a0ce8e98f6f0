"""Free MPS, with a QUADOBJ section for a quadratic objective."""

from collections.abc import Iterator

import numpy as np

from convexlearn.export.program import ExportedProgram


def write(program: ExportedProgram) -> Iterator[str]:
    """Yield the lines of the file."""
    names = program.names + [f"t{j + 1}" for j in range(len(program.cost) - len(program.names))]
    yield from (f"* {comment}" for comment in program.comments)
    yield from ("NAME convexlearn FREE", "ROWS", " N cost")
    yield from (
        f" {'E' if i < program.cones.zero else 'G'} r{i + 1}" for i in range(len(program.h))
    )
    yield "COLUMNS"
    matrix = program.G.tocsc()
    for j, (name, cost) in enumerate(zip(names, program.cost.tolist(), strict=True)):
        yield f" {name} cost {cost}"
        stored = slice(matrix.indptr[j], matrix.indptr[j + 1])
        pairs = zip(matrix.indices[stored].tolist(), matrix.data[stored].tolist(), strict=True)
        yield from (f" {name} r{i + 1} {value}" for i, value in pairs)
    # The objective's right-hand side is minus its constant.
    yield from ("RHS", f" rhs cost {-program.constant}")
    yield from (f" rhs r{i + 1} {-program.h[i]}" for i in np.flatnonzero(program.h))
    yield "BOUNDS"
    yield from (f" FR bound {name}" for name in names)
    curved = np.flatnonzero(program.curvature)
    if len(curved):
        yield "QUADOBJ"
        yield from (f" {names[j]} {names[j]} {program.curvature[j]}" for j in curved)
    yield "ENDATA"
