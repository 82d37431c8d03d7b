"""Expressions, from syntax to tables, vectorised over the iterations of a loop."""
