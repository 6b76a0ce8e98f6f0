"""Run many cases, print each that goes wrong, and exit with 1 if any does."""

import argparse
import sys
import time
from collections import Counter

from tests.differential.cases import draw_case
from tests.differential.comparison import compare


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--unproved", action="store_true", help="also list what CVXPY fails too")
    options = parser.parse_args()
    counts = Counter()
    for seed in range(options.first, options.first + options.cases):
        case = draw_case(seed)
        started = time.perf_counter()
        finding = compare(case)
        counts[finding.status] += 1
        counts["false"] += bool(finding.false_claims)
        counts["behind CVXPY"] += finding.behind
        remarks = finding.false_claims + (["CVXPY solves it"] if finding.behind else [])
        if remarks or (options.unproved and finding.status == "inaccurate"):
            terms = (case.loss, case.expansion, *case.regularizers, *case.constraints)
            named = " + ".join(term["type"] for term in terms if term)
            seconds = time.perf_counter() - started
            print(f"seed {seed}: {named}, {case.Y.shape[1]} outputs, {seconds:.1f} s: ", end="")
            print("; ".join([finding.status, *remarks]), flush=True)
    print(", ".join(f"{count:,} {name}" for name, count in counts.items()))
    return int(counts["false"] + counts["behind CVXPY"] > 0)


if __name__ == "__main__":
    sys.exit(main())
