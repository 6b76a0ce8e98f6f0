"""Fitting in the kernel form."""
