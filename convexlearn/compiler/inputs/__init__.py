"""From a spec and its tables to rows of numbers: roles, targets, weights and features."""
