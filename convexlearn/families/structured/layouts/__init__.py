"""Layouts: how a table's rows become structures, and their outputs become rows again.

`base.py` has the interface, and `choice.py` picks the layout that a spec calls for.
"""
