"""Compiled kernels. This is the only package that imports Numba, and it is imported lazily."""
