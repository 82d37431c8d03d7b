"""Transition kernels, one class per module. Importing one must not import SciPy."""
