"""Estimating a model's uncertainty after its fit.

`stages` runs the spec's method, once `suitability` has accepted it. Each method has a module of its
name and returns an `UncertaintyResult`. Most rest on `local_objective`, the objective around its
minimiser, which a family supplies through `HasCurvature`.
"""
