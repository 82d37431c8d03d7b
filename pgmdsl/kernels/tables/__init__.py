"""Samplers that draw from tables: forward draws and Gibbs chains."""
