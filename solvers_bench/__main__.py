"""`python -m solvers_bench` is `convexlearn bench`."""

import sys

from convexlearn.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "bench")
    main()
