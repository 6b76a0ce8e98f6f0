"""Sets of structured outputs, each with its inference and its conic description.

`base.py` has the interface. `pairwise.py` labels the items of graphs, and `choice.py` picks its
inference. `parses.py`, `matchings.py`, `f_measure.py` and `custom.py` are the other structures.
"""
