"""The Conic Benchmark Format, which holds every cone but no quadratic objective."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convexlearn.export.program import Program, lines, triangle


def _section(keyword: str, *columns: Any) -> Iterator[str]:
    if len(columns[0]):
        yield from ("", keyword, str(len(columns[0])))
        yield from lines(*columns)


def write(program: Program) -> Iterator[str]:
    k = program.cones
    n = len(program.cost)
    yield from (f"# {comment}" for comment in program.comments)
    # The oldest version that has these cones, since readers refuse newer ones than they know.
    yield from ("VER", "3" if k.power else "2" if k.exponential else "1")
    exponents = list(dict.fromkeys(k.power))
    if exponents:
        yield from ("", "POWCONES", f"{len(exponents)} {2 * len(exponents)}")
        yield from (line for a in exponents for line in ("2", str(a), str(1 - a)))
    yield from ("", "OBJSENSE", "MIN", "", "VAR", f"{n} 1", f"F {n}")
    yield from _section("PSDCON", np.array(k.semidefinite))

    domains = [("L=", k.zero), ("L+", k.nonnegative), *(("Q", size) for size in k.second_order)]
    first = sum(size for _, size in domains)
    domains += [("EXP", 3)] * k.exponential + [(f"@{exponents.index(a)}:POW", 3) for a in k.power]
    if domains := [(name, size) for name, size in domains if size]:
        yield from ("", "CON", f"{sum(size for _, size in domains)} {len(domains)}")
        yield from (f"{name} {size}" for name, size in domains)
    costly = np.flatnonzero(program.cost)
    yield from _section("OBJACOORD", costly, program.cost[costly])
    yield from ("", "OBJBCOORD", str(program.constant))

    # Semidefinite rows are listed apart, and its exponential cone runs the other way round.
    parts = [(np.full(s * (s + 1) // 2, c), *triangle(s)) for c, s in enumerate(k.semidefinite)]
    apart = sum(len(part[0]) for part in parts)
    places = np.arange(len(program.h)) - apart * (np.arange(len(program.h)) >= first)
    places[first + apart :][: 3 * k.exponential] += np.tile([2, 0, -2], k.exponential)
    rows, columns, values = program.entries()
    in_matrix = (rows >= first) & (rows < first + apart)
    linear = ~in_matrix & (columns > 0)
    constant = ~in_matrix & (columns == 0)
    yield from _section("ACOORD", places[rows[linear]], columns[linear] - 1, values[linear])
    yield from _section("BCOORD", places[rows[constant]], values[constant])
    if parts:
        cone, i, j, factor = (
            np.concatenate(x)[rows[in_matrix] - first] for x in zip(*parts, strict=True)
        )
        columns = columns[in_matrix]
        values = factor * values[in_matrix]
        yield from _section("HCOORD", *(x[columns > 0] for x in (cone, columns - 1, i, j, values)))
        yield from _section("DCOORD", *(x[columns == 0] for x in (cone, i, j, values)))
