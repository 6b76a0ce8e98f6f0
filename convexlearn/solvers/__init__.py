"""Solvers turn a problem into candidate solutions. Each declares what it accepts."""
