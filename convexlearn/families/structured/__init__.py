"""Structured outputs: sequences, trees, graphs, matchings and a user's own structures.

The loss is a hinge, a hard margin or a CRF's log loss over whole outputs, and is known through
inference. Start with `structures/base.py`, the interface to inference, and then `problem.py` and
`family.py`. `certificate.py` bounds the optimum by a mixture of outputs, and `solvers/` holds the
routes. `predictor.py` decodes new rows through `layouts/`, which turn a table's rows into
structures and their outputs back into rows.
"""
