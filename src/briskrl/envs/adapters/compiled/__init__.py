"""`briskrl.compiled_env`: two plain functions, which Numba compiles and kernels call."""
