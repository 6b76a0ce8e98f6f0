"""Intervals, prediction sets and posteriors for a fitted model.

`estimation` runs a method after the fit: start at `estimation/stages.py`. `prediction` holds what
the model then keeps, and applies it to new rows: start at `prediction/base.py`.
"""
