"""Numba kernels on plain arrays, and the means to call them. They know no network and no RL."""
