"""Inference methods, their selection, and their stopping rules."""
