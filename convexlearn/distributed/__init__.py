"""Rows that the workers of a Dask cluster hold: reading, fitting, tuning and predicting.

A cluster is a place where a family's rows live, and no family of its own. `linear` and `chains`
subclass the families that can work from sums over rows, and `task` is the way in.

A partition, which the manual calls a part, is what a worker reads at once: a file, some rows of
one, or a piece of a Dask collection. For solving, a partition is cut into blocks that fit the
cache. The core reaches those only through `held` and `summed` in `convexlearn.remote`.
"""
