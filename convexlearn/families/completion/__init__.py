"""Completing a partly observed matrix that is held as factors."""
