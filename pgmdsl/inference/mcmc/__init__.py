"""Markov chain Monte Carlo: the chain loop, transition kernels, adaptation and tempering."""
