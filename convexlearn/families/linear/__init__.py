"""Linear models, whose coefficients are all written out.

Start with `family.py`, and then `predictor.py`. The problem, certificate and solvers are the core's
packages of those names, since other families rewrite their problems to this form, through
`on_design` and `on_variables`. `lambda_max.py` and `strengths.py` serve paths, and `diagnosis/`
says why a problem has no solution, or more than one.
"""
