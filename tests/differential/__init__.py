"""Random problems on awkward scales, solved by convexlearn and directly in CVXPY.

`python -m tests.differential --cases 5000` runs many; tests/test_differential.py runs a few.
"""
