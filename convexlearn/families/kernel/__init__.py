"""Kernel models: a coefficient for each training row, by the representer theorem.

Start with `problem.py` and `family.py`. `certificate.py` needs only products with the kernel, and
`predictor.py` only the support vectors. `solvers/` has SMO, Newton's method, the selection among
kernels, and the route through a factor to any solver of linear models. `linear_form.py` lets a
linear model use these routes. Boosting and matrix completion build on `loss_only.py` and
`implicit_certificate.py` too.
"""
