"""The engine of Numba kernels."""
