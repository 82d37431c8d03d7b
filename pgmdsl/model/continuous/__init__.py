"""Continuous variables, which have no tables: their statements as arithmetic on numbered slots."""
