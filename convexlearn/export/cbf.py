"""The Conic Benchmark Format, which holds every cone but no quadratic objective."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convexlearn.export.program import ExportedProgram, text_rows, triangle


def write(program: ExportedProgram) -> Iterator[str]:
    """Yield the lines of the file."""
    cones = program.cones
    n = len(program.cost)
    yield from (f"# {comment}" for comment in program.comments)
    yield from ("VER", _version(program))
    exponents = list(dict.fromkeys(cones.power))
    if exponents:
        yield from ("", "POWCONES", f"{len(exponents)} {2 * len(exponents)}")
        for exponent in exponents:
            yield from ("2", str(exponent), str(1 - exponent))
    yield from ("", "OBJSENSE", "MIN", "", "VAR", f"{n} 1", f"F {n}")
    yield from _section("PSDCON", np.array(cones.semidefinite))

    domains = [("L=", cones.zero), ("L+", cones.nonnegative)]
    domains += [("Q", size) for size in cones.second_order]
    domains += [("EXP", 3)] * cones.exponential
    domains += [(f"@{exponents.index(exponent)}:POW", 3) for exponent in cones.power]
    domains = [(name, size) for name, size in domains if size]
    if domains:
        yield from ("", "CON", f"{sum(size for _, size in domains)} {len(domains)}")
        yield from (f"{name} {size}" for name, size in domains)
    has_cost = np.flatnonzero(program.cost)
    yield from _section("OBJACOORD", has_cost, program.cost[has_cost])
    yield from ("", "OBJBCOORD", str(program.constant))
    yield from _constraint_entries(program)


def _version(program: ExportedProgram) -> str:
    """Return the oldest version that has these cones, since readers refuse newer ones."""
    if program.cones.power:
        return "3"
    return "2" if program.cones.exponential else "1"


def _constraint_entries(program: ExportedProgram) -> Iterator[str]:
    """Yield the sections that hold G and h.

    The format lists semidefinite rows apart, and its exponential cone runs the other way round.
    """
    cones = program.cones
    # For each semidefinite cone: its number, and the place and factor of each of its rows.
    triangles = [
        (np.full(side * (side + 1) // 2, number), *triangle(side))
        for number, side in enumerate(cones.semidefinite)
    ]
    first = cones.zero + cones.nonnegative + sum(cones.second_order)
    n_semidefinite = sum(len(each[0]) for each in triangles)
    end = first + n_semidefinite
    # Each other row's number in the file.
    renumbered = np.arange(len(program.h))
    renumbered[first:] -= n_semidefinite
    renumbered[end : end + 3 * cones.exponential] += np.tile([2, 0, -2], cones.exponential)

    rows, columns, values = program.entries()
    in_matrix = (rows >= first) & (rows < end)
    in_G = ~in_matrix & (columns > 0)
    in_h = ~in_matrix & (columns == 0)
    yield from _section("ACOORD", renumbered[rows[in_G]], columns[in_G] - 1, values[in_G])
    yield from _section("BCOORD", renumbered[rows[in_h]], values[in_h])
    if not triangles:
        return
    cone, i, j, factor = (
        np.concatenate(each)[rows[in_matrix] - first] for each in zip(*triangles, strict=True)
    )
    columns = columns[in_matrix]
    values = factor * values[in_matrix]
    yield from _section("HCOORD", *(x[columns > 0] for x in (cone, columns - 1, i, j, values)))
    yield from _section("DCOORD", *(x[columns == 0] for x in (cone, i, j, values)))


def _section(keyword: str, *columns: Any) -> Iterator[str]:
    """Yield a section with a line for each entry of these arrays, or nothing if they are empty."""
    if len(columns[0]):
        yield from ("", keyword, str(len(columns[0])))
        yield from text_rows(*columns)
