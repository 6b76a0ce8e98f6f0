"""Keeping what a long fit has done, so that it can go on after it is killed."""
