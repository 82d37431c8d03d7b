"""Readers and writers of models, data and tables of cases."""
