"""The routes to a kernel problem. `preferences.py` puts those for one kernel in order.

`box_dual.py`, `simplex_dual.py` and `smo_steps.py` are the inside of `smo.py`, and `level_cuts.py`
that of `selection.py`.
"""
