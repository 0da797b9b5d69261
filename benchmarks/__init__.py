"""Measures the figures in the manual. Run with `make bench`, on an idle machine."""
