"""Kernels that bind new parameter values to an existing plan."""
