"""From a spec and its rows to the cells that are modelled, and to their reconstruction."""
