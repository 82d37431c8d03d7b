"""Kernels for continuous variables. State is float64 `[row, lane]`."""
