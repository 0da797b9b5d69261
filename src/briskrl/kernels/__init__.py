"""Compiled hot loops."""
