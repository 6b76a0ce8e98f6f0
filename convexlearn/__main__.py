"""`python -m convexlearn`."""

from convexlearn.cli.main import main

main()
