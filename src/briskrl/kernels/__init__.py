"""Compiled hot loops. No kernel calls into another file: Numba would cache a stale copy of it."""
