"""Measures the figures in docs/performance.md. Run with `make bench`, on an idle machine."""
