"""Linear models, whose coefficients are all written out.

Start with `family.py`. Its problem, certificate and solvers are the core's packages of those names,
since every other family may be rewritten to this one: `on_design` and `on_variables` do that.
`lambda_max.py` and `strengths.py` serve paths, and `diagnosis/` says why a problem has no solution,
or more than one.
"""
