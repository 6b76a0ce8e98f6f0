"""Random problems on awkward scales, solved by convexlearn and directly in CVXPY.

`python -m tests.differential --cases 5000` runs many; The test suite runs a few.
"""
