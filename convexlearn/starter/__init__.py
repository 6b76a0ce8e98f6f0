"""From a table to a commented spec that solves: `convexlearn init`."""

from convexlearn.starter.draft import starter_spec

__all__ = ["starter_spec"]
