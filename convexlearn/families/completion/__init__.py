"""Matrix completion under the trace norm, with the matrix held as two factors.

Start with `problem.py` and `family.py`. `solvers.py` descends on the factors and changes their
rank, and `predictor.py` reads cells off them. `certificate.py` needs a bound on a sparse matrix's
spectral norm, which `spectral_bound.py` gives. A small matrix, or one with other penalties, goes to
the linear family instead.
"""
