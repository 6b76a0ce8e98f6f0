"""One folder for each family of problems. `compiling.py` picks the one that a spec calls for."""
