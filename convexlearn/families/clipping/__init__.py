"""Relaxed clipping."""
