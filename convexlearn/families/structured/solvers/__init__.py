"""Solvers for structured losses, which know the loss through inference.

`preferences.py` puts them in order. `block_dual.py` and `sweeps.py` are the inside of
`frank_wolfe.py`.
"""
